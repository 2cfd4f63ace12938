"""Arrays to `TensorProto` messages, and back."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.convert import to_array
from headrace.core.dtypes import DType, as_dtype
from headrace.core.shape import TensorShape
from headrace.core.tensor import Array

# The field that lists a dtype's values, and the NumPy type of the numbers in it.
_FIELDS: dict[str, tuple[str, Any]] = {
    "float16": ("half_val", np.uint16),
    "bfloat16": ("half_val", np.uint16),
    "float32": ("float_val", np.float32),
    "float64": ("double_val", np.float64),
    "complex64": ("scomplex_val", np.float32),
    "complex128": ("dcomplex_val", np.float64),
    "int64": ("int64_val", np.int64),
    "uint32": ("uint32_val", np.uint32),
    "uint64": ("uint64_val", np.uint64),
    "bool": ("bool_val", np.bool_),
    "string": ("string_val", object),
}


def _field(dtype: DType) -> tuple[str, Any]:
    if dtype in (dtypes.resource, dtypes.variant):
        raise TypeError(f"A {dtype.name} tensor cannot be kept in a TensorProto.")
    return _FIELDS.get(dtype.name, ("int_val", dtype.numpy))


def to_proto(array: Array, dtype: DType, shape: Any = None, listed: bool = False) -> Any:
    """A message that holds numbers as raw bytes, or as a list if `listed`. Strings are always listed."""
    from headrace.wire import protos

    dims = [{"size": size} for size in (array.shape if shape is None else shape)]
    proto = protos.TensorProto(dtype=dtype.as_datatype_enum, tensor_shape={"dim": dims})
    name, stored = _field(dtype)
    if dtype is dtypes.string:
        proto.string_val.extend(array.ravel().tolist())
    elif listed:
        getattr(proto, name).extend(array.ravel().view(stored).tolist())
    else:
        proto.tensor_content = array.tobytes()
    return proto


def make_tensor_proto(
    values: Any,
    dtype: Any = None,
    shape: Any = None,
    verify_shape: bool = False,
    allow_broadcast: bool = False,
) -> Any:
    """A `TensorProto` of `values`. If `shape` has more elements, the last value stands for the rest."""
    if verify_shape and allow_broadcast:
        raise ValueError("Pass only one of verify_shape and allow_broadcast.")
    if type(values).__name__ == "TensorProto":
        return values
    if values is None:
        raise ValueError("A TensorProto cannot hold None.")
    array, dtype = to_array(values, None if dtype is None else as_dtype(dtype), read_tensors=True)
    dims: Any = array.shape if shape is None else tuple(TensorShape(shape).as_list())
    size = math.prod(dims)
    if (verify_shape and dims != array.shape) or (allow_broadcast and array.size not in (1, size)):
        raise TypeError(f"Values of shape {array.shape} do not fit the shape {dims}.")
    if array.size > size and not allow_broadcast:
        raise ValueError(f"{array.size} values are too many for the shape {dims}.")
    is_raw = array.size == size > 1 and not (dtype.is_complex or dtype.is_bool)
    return to_proto(array, dtype, dims, listed=not is_raw)


def make_ndarray(tensor: Any) -> Array:
    """The array in a `TensorProto`, whichever library made the message."""
    dtype = as_dtype(tensor.dtype)
    shape = [dim.size for dim in tensor.tensor_shape.dim]
    name, stored = _field(dtype)
    if min(shape, default=0) < 0:
        raise ValueError(f"A TensorProto cannot have the shape {shape}.")
    if (content := tensor.tensor_content) and dtype is not dtypes.string:
        return np.frombuffer(content, dtype.numpy).reshape(shape).copy()
    size = math.prod(shape)
    values = np.array(list(getattr(tensor, name)), stored).view(dtype.numpy)
    if content:
        values = np.array(_unpack_strings(content, size), object)
    if len(values) >= size:
        return values.reshape(shape)
    filled = np.empty(size, dtype.numpy)
    filled[: len(values)] = values
    filled[len(values) :] = values[-1] if len(values) else (b"" if dtype is dtypes.string else 0)
    return filled.reshape(shape)


def _unpack_strings(content: bytes, count: int) -> list[bytes]:
    """Strings that are stored as all their lengths, in varints, and then all their bytes."""
    lengths: list[int] = []
    position = length = shift = 0
    while len(lengths) < count and position < len(content):
        length |= (content[position] & 0x7F) << shift
        shift += 7
        if content[position] < 0x80:
            lengths.append(length)
            length = shift = 0
        position += 1
    if len(lengths) < count or position + sum(lengths) != len(content):
        raise ValueError(f"The TensorProto does not hold {count} strings.")
    return [content[position : (position := position + length)] for length in lengths]
