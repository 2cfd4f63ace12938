"""Hashes of strings, bit for bit TensorFlow's."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.dispatch import elementwise as takes_ragged
from headrace.core.errors import Invalid
from headrace.core.op import REQUIRED
from headrace.core.shape import Shape
from headrace.core.tensor import Array, Tensor
from headrace.ops import machine_code
from headrace.text.kernels import each, elementwise, host_op, require_scalar, shown

_BUCKETS = {"num_buckets": REQUIRED}
StringToHashBucket = elementwise("StringToHashBucket(string_tensor: string) -> output: int64", attrs=_BUCKETS)
StringToHashBucketFast = elementwise("StringToHashBucketFast(input: string) -> output: int64", attrs=_BUCKETS)
StringToHashBucketStrong = elementwise(
    "StringToHashBucketStrong(input: string) -> output: int64", attrs=_BUCKETS | {"key": REQUIRED}
)
Fingerprint = host_op(
    "Fingerprint(data: T, method: string) -> fingerprint: uint8",
    T=dtypes.NUMERIC | {dtypes.bool_, dtypes.string},
)

_WORD = (1 << 64) - 1
_MURMUR_FACTOR, _MURMUR_SEED = 0xC6A4A7935BD1E995, 0xDECAFCAFFE


def murmur(data: bytes) -> int:
    """MurmurHash64A."""
    whole = len(data) // 8
    state = _MURMUR_SEED ^ (len(data) * _MURMUR_FACTOR & _WORD)
    for word in struct.unpack_from(f"<{whole}Q", data):
        word = word * _MURMUR_FACTOR & _WORD
        word = (word ^ word >> 47) * _MURMUR_FACTOR & _WORD
        state = (state ^ word) * _MURMUR_FACTOR & _WORD
    if tail := data[8 * whole :]:
        state = (state ^ int.from_bytes(tail, "little")) * _MURMUR_FACTOR & _WORD
    state = (state ^ state >> 47) * _MURMUR_FACTOR & _WORD
    return state ^ state >> 47


def _buckets(hashes: Array, count: int) -> Array:
    if count < 1:
        raise Invalid(f"`num_buckets` must be at least 1, not {count}.")
    # NumPy divides by a scalar several times faster than it takes a remainder.
    return hashes % count if hashes.size < 1024 else hashes - hashes // count * count


@StringToHashBucket.kernel
def _murmur_kernel(strings: Array, num_buckets: int) -> Array:
    return _buckets(each(murmur, strings, np.uint64), num_buckets)


def _fingerprints(strings: Array) -> Array:
    from farmhash import fingerprint64

    if strings.size >= machine_code.MANY:
        return machine_code.loops("strings").fingerprints(strings, fingerprint64)
    return each(fingerprint64, strings, np.uint64)


StringToHashBucketFast.kernel(lambda strings, num_buckets: _buckets(_fingerprints(strings), num_buckets))


@StringToHashBucketStrong.kernel
def _strong_kernel(strings: Array, num_buckets: int, key: Sequence[int]) -> Array:
    from siphashc import siphash

    if len(key) != 2:
        raise Invalid(f"`key` must be two integers, not {list(key)}.")
    secret = struct.pack("<QQ", *(half & _WORD for half in key))
    return _buckets(each(lambda string: siphash(secret, string), strings, np.uint64), num_buckets)


@Fingerprint.shape
def _fingerprint_shape(data: Tensor, method: Tensor) -> Shape:
    require_scalar(method, "method")
    if data._shape == ():
        raise Invalid("`data` needs a batch axis, but is a scalar.")
    return data._shape[0] if data._shape else None, 8


@Fingerprint.kernel
def _fingerprint_kernel(data: Array, method: Array) -> Array:
    from farmhash import fingerprint64

    if method.item() != b"farmhash64":
        raise Invalid(f"the only method is 'farmhash64', not {shown(method.item())}.")
    has_one_string_a_row = data.dtype == object and data.size == len(data)
    if data.dtype == object:
        data = _fingerprints(data)
    if not has_one_string_a_row:
        data = np.array([fingerprint64(row.tobytes()) for row in data], np.uint64)
    return data.reshape(-1, 1).view(np.uint8)


@takes_ragged()
def to_hash_bucket(input: Any, num_buckets: int, name: str | None = None) -> Tensor:
    """Each string's MurmurHash, modulo `num_buckets`."""
    return StringToHashBucket(input, num_buckets=int(num_buckets), name=name)


@takes_ragged()
def to_hash_bucket_fast(input: Any, num_buckets: int, name: str | None = None) -> Tensor:
    """Each string's FarmHash fingerprint, modulo `num_buckets`."""
    return StringToHashBucketFast(input, num_buckets=int(num_buckets), name=name)


@takes_ragged()
def to_hash_bucket_strong(
    input: Any, num_buckets: int, key: Sequence[int], name: str | None = None
) -> Tensor:
    """Each string's SipHash under a `key` of two integers, modulo `num_buckets`."""
    return StringToHashBucketStrong(input, num_buckets=int(num_buckets), key=tuple(map(int, key)), name=name)


def fingerprint(data: Any, method: Any = "farmhash64", name: str | None = None) -> Tensor:
    """Eight bytes of hash for each row of `data`."""
    return Fingerprint(data, method, name=name)
