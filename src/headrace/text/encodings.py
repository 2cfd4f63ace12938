"""Tensors to bytes and back: raw numbers, TensorProto, base64 and compression."""

from __future__ import annotations

import base64
import io
import re
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.dispatch import elementwise as takes_ragged
from headrace.core.dtypes import DType, as_dtype
from headrace.core.errors import Invalid
from headrace.core.op import REQUIRED
from headrace.core.shape import Shape
from headrace.core.static import static_value
from headrace.core.tensor import Array, Tensor
from headrace.text.kernels import batch_first_input, each, elementwise, host_op, items, require_scalar, shown
from headrace.transforms.batching import RULES
from headrace.wire import files, streams, tensors

_RAW: dict[str, Any] = {
    "attrs": {"out_type": REQUIRED, "little_endian": True},
    "out_type": dtypes.NUMERIC | dtypes.BOOL,
}
STORABLE = dtypes.ANY - {dtypes.resource, dtypes.variant}
DecodeRaw = host_op("DecodeRaw(bytes: string) -> output: out_type", **_RAW)
DecodePaddedRaw = host_op(
    "DecodePaddedRaw(input_bytes: string, fixed_length: int32) -> output: out_type", **_RAW
)
SerializeTensor = host_op("SerializeTensor(tensor: T) -> serialized: string", T=STORABLE)
ParseTensor = host_op(
    "ParseTensor(serialized: string) -> output: out_type", attrs={"out_type": REQUIRED}, out_type=STORABLE
)
EncodeBase64 = elementwise("EncodeBase64(input: string) -> output: string", attrs={"pad": False})
DecodeBase64 = elementwise("DecodeBase64(input: string) -> output: string")
DecodeCompressed = elementwise(
    "DecodeCompressed(bytes: string) -> output: string", attrs={"compression_type": ""}
)
DecodeJSONExample = elementwise("DecodeJSONExample(json_examples: string) -> binary_examples: string")
RULES[DecodePaddedRaw.name] = batch_first_input

DecodeRaw.shape(lambda strings, **attrs: None if strings._shape is None else (*strings._shape, None))
SerializeTensor.shape(lambda tensor: ())


def _numbers(strings: list[bytes], shape: Any, length: int, dtype: DType, little_endian: bool) -> Array:
    if length % dtype.size:
        raise Invalid(f"{length} bytes are not a whole number of {dtype.name}, which takes {dtype.size}.")
    numbers = np.frombuffer(b"".join(strings), np.uint8 if dtype.is_bool else dtype.numpy)
    numbers = numbers if little_endian else numbers.byteswap()
    return numbers.reshape(*shape, length // dtype.size)


@DecodeRaw.kernel
def _raw_kernel(strings: Array, out_type: DType, little_endian: bool) -> Array:
    lengths = set(map(len, items(strings)))
    if len(lengths) > 1:
        raise Invalid(f"the strings have from {min(lengths)} to {max(lengths)} bytes. Pass `fixed_length`.")
    return _numbers(items(strings), strings.shape, max(lengths, default=0), out_type, little_endian)


@DecodePaddedRaw.shape
def _padded_shape(strings: Tensor, fixed_length: Tensor, out_type: DType, little_endian: bool) -> Shape:
    require_scalar(fixed_length, "fixed_length")
    length = static_value(fixed_length)
    if length is not None and length <= 0:
        raise Invalid(f"`fixed_length` must be positive, not {length}.")
    count = None if length is None else int(length) // out_type.size
    return None if strings._shape is None else (*strings._shape, count)


@DecodePaddedRaw.kernel
def _padded_kernel(strings: Array, fixed_length: Array, out_type: DType, little_endian: bool) -> Array:
    length = int(fixed_length)
    fitted = [string[:length].ljust(length, b"\0") for string in items(strings)]
    return _numbers(fitted, strings.shape, length, out_type, little_endian)


@SerializeTensor.kernel
def serialize_array(array: Array) -> bytes:
    """An array as a serialized `TensorProto`."""
    return tensors.to_proto(array, as_dtype(array.dtype)).SerializeToString()


@ParseTensor.shape
def _parse_shape(serialized: Tensor, out_type: DType) -> None:
    require_scalar(serialized, "serialized")


def parse_array(serialized: bytes, out_type: DType) -> Array:
    """The array in a serialized `TensorProto`."""
    from google.protobuf.message import DecodeError

    from headrace.wire import protos

    try:
        proto = protos.TensorProto.FromString(serialized)
        held = as_dtype(proto.dtype)
    except (DecodeError, TypeError):
        raise Invalid(f"{shown(serialized)} is not a serialized tensor.") from None
    if held is not out_type:
        raise Invalid(f"the serialized tensor is {held.name}, but `out_type` is {out_type.name}.")
    return tensors.make_ndarray(proto)


ParseTensor.kernel(lambda serialized, out_type: parse_array(serialized.item(), out_type))


@EncodeBase64.kernel
def _encode_base64_kernel(strings: Array, pad: bool) -> Array:
    return each(lambda string: base64.urlsafe_b64encode(string).rstrip(b"" if pad else b"="), strings)


_BASE64 = re.compile(rb"(?:[\w-]{4})*+(?:[\w-]{2}(?:==)?|[\w-]{3}=?)?")


def _from_base64(string: bytes) -> bytes:
    if not _BASE64.fullmatch(string):
        raise Invalid(f"{shown(string)} is not web-safe base64, which has - and _ for + and /.")
    return base64.urlsafe_b64decode(string + b"==")


DecodeBase64.kernel(lambda strings: each(_from_base64, strings))


@DecodeCompressed.kernel
def _decompress_kernel(strings: Array, compression_type: str) -> Array:
    compression = files.check_compression(compression_type)
    if not compression:
        return strings
    return each(
        lambda string: b"".join(streams.inflate(io.BytesIO(string), compression, "The string")), strings
    )


def _example_from_json(text: bytes) -> bytes:
    from google.protobuf import json_format

    from headrace.wire import protos

    try:
        return json_format.Parse(text, protos.Example()).SerializeToString(deterministic=True)
    except json_format.ParseError as error:
        raise Invalid(f"{shown(text)} is not an Example in JSON. {error}") from None


DecodeJSONExample.kernel(lambda texts: each(_example_from_json, texts))


def decode_raw(
    input_bytes: Any,
    out_type: Any,
    little_endian: bool = True,
    fixed_length: Any = None,
    name: str | None = None,
) -> Tensor:
    """The bytes of each string as numbers along a new last axis, cut or padded to `fixed_length` bytes."""
    options: dict[str, Any] = {"out_type": as_dtype(out_type), "little_endian": little_endian, "name": name}
    if fixed_length is None:
        return DecodeRaw(input_bytes, **options)
    return DecodePaddedRaw(input_bytes, fixed_length, **options)


def serialize_tensor(tensor: Any, name: str | None = None) -> Tensor:
    """A tensor as a serialized `TensorProto`."""
    return SerializeTensor(tensor, name=name)


def parse_tensor(serialized: Any, out_type: Any, name: str | None = None) -> Tensor:
    """The tensor in a serialized `TensorProto`, whose dtype must be `out_type`."""
    return ParseTensor(serialized, out_type=as_dtype(out_type), name=name)


@takes_ragged()
def encode_base64(input: Any, pad: bool = False, name: str | None = None) -> Tensor:
    """Each string in web-safe base64."""
    return EncodeBase64(input, pad=pad, name=name)


@takes_ragged()
def decode_base64(input: Any, name: str | None = None) -> Tensor:
    """Each string from web-safe base64, padded or not."""
    return DecodeBase64(input, name=name)


@takes_ragged()
def decode_compressed(bytes: Any, compression_type: str = "", name: str | None = None) -> Tensor:
    """Each string decompressed, from "GZIP" or "ZLIB"."""
    return DecodeCompressed(bytes, compression_type=compression_type, name=name)


def decode_json_example(json_examples: Any, name: str | None = None) -> Tensor:
    """Each `Example` in JSON as a serialized one."""
    return DecodeJSONExample(json_examples, name=name)
