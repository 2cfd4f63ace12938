"""Feature crosses: in each row, every way to take one value from each input."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from headrace.core import dtypes
from headrace.core.tensor import Tensor
from headrace.ops import bitwise, casts, gather
from headrace.ops.ragged import conversions, partition, rows
from headrace.ops.ragged.tensor import RaggedTensor, as_tensor_or_ragged, assemble, row_count
from headrace.ops.sparse.tensor import SparseTensor
from headrace.text import hashing, numbers, strings

_DEFAULT_KEY = 0xDECAFCAFFE
_MULTIPLIER = 0xC6A4A7935BD1E995


def _as_rows(x: Any) -> RaggedTensor:
    x = x if isinstance(x, SparseTensor) else as_tensor_or_ragged(x)
    if not (x.dtype.is_integer or x.dtype is dtypes.string):
        raise ValueError(f"A cross takes integers and strings, not {x.dtype.name}.")
    partition.require(x.shape.rank in (2, None), "The inputs of a cross must have rank 2.")
    x = conversions.rows_of_sparse(x) if isinstance(x, SparseTensor) else x
    return rows.with_ragged_rank(x, 1, dtypes.int64)


def _combinations(inputs: Sequence[Any], encode: Any) -> tuple[list[Tensor], partition.RowPartition]:
    """For each input, its encoded value in every combination; the last input varies fastest."""
    if not isinstance(inputs, list | tuple):
        raise TypeError(f"`inputs` must be a list of tensors, not a {type(inputs).__name__}.")
    if not inputs:
        raise ValueError("A cross needs at least one input.")
    first, *others = features = list(map(_as_rows, inputs))
    counts = first.row_lengths()
    for x in others:
        partition.require(
            row_count(x) == row_count(first), "The inputs of a cross differ in their batch size."
        )
        counts *= x.row_lengths()
    level = partition.of_lengths(counts)
    ids = level.value_rowids()
    columns, number = [], level._offsets(ids)
    for x in reversed(features):
        lengths = gather.gather(x.row_lengths(), ids)
        columns.append(gather.gather(encode(x.values), gather.gather(x.row_splits, ids) + number % lengths))
        number //= lengths
    return columns[::-1], level


def _as_text(values: Tensor) -> Tensor:
    return values if values.dtype is dtypes.string else numbers.as_string(values)


def _as_hash(values: Tensor) -> Tensor:
    if values.dtype is dtypes.string:
        return casts.bitcast(hashing.fingerprint(values), dtypes.uint64)
    return casts.bitcast(casts.cast(values, dtypes.int64), dtypes.uint64)


def _mixed(bits: Tensor) -> Tensor:
    return bitwise.bitwise_xor(bits, bitwise.right_shift(bits, 47))


def _chained(state: Any, item: Tensor) -> Tensor:
    """FingerprintCat64, by which TensorFlow joins two fingerprints."""
    state = bitwise.bitwise_xor(
        bitwise.bitwise_xor(_mixed(item * _MULTIPLIER) * _MULTIPLIER, _MULTIPLIER), state
    )
    return _mixed(_mixed(state * _MULTIPLIER) * _MULTIPLIER)


def _joined(inputs: Sequence[Any], separator: str, name: str | None) -> RaggedTensor:
    columns, level = _combinations(inputs, _as_text)
    return assemble(strings.join(columns, separator, name), [level])


def ragged_cross(inputs: Sequence[Any], name: str | None = None) -> RaggedTensor:
    """Each combination of the values in a row of the dense, sparse or ragged inputs, as "a_X_b"."""
    return _joined(inputs, "_X_", name)


def ragged_cross_hashed(
    inputs: Sequence[Any], num_buckets: int = 0, hash_key: int | None = None, name: str | None = None
) -> RaggedTensor:
    """Like `cross`, but each combination is an int64 hash: below `num_buckets`, unless that is 0."""
    if num_buckets < 0:
        raise ValueError(f"`num_buckets` cannot be negative, but is {num_buckets}.")
    columns, level = _combinations(inputs, _as_hash)
    state: Any = (hash_key or _DEFAULT_KEY) % 2**64
    for column in columns:
        state = _chained(state, column)
    return assemble(casts.cast(state % (num_buckets or 2**63 - 1), dtypes.int64, name), [level])


def _sparse_first(inputs: Sequence[Any]) -> Sequence[Any]:
    if not isinstance(inputs, list | tuple) or not all(isinstance(x, SparseTensor | Tensor) for x in inputs):
        raise TypeError("`inputs` must be a list of tensors and SparseTensors.")
    return sorted(inputs, key=lambda x: not isinstance(x, SparseTensor))


def sparse_cross(
    inputs: Sequence[Any], name: str | None = None, separator: str | None = None
) -> SparseTensor:
    """Each combination of the values in a row of the inputs, as "a_X_b". Sparse inputs come first."""
    return _joined(_sparse_first(inputs), "_X_" if separator is None else separator, name).to_sparse()


def sparse_cross_hashed(
    inputs: Sequence[Any], num_buckets: int = 0, hash_key: int | None = None, name: str | None = None
) -> SparseTensor:
    """Like `cross`, but each combination is an int64 hash: below `num_buckets`, unless that is 0."""
    return ragged_cross_hashed(_sparse_first(inputs), num_buckets, hash_key, name).to_sparse()
