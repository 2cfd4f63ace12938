"""The tensors of a gRPC request, checked before any memory is spent on them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import DType
from headrace.core.tensor import Array
from headrace.serve.failures import brief, invalid
from headrace.serve.signature import MOST_DIMENSIONS, Arrays, Signature
from headrace.wire.tensors import make_ndarray

_DTYPE_NAMES = {dtype.as_datatype_enum: dtype.name for dtype in dtypes.ANY}


def read_inputs(tensors: Any, signature: Signature, limit: int) -> Arrays:
    """The arrays in a map of `TensorProto`s. Together they may take `limit` bytes."""
    signature.check_names(tensors)
    if sum(_size(name, tensor, signature.dtypes[name]) for name, tensor in tensors.items()) > limit:
        raise invalid(f"The inputs' shapes are over the limit of {limit:,} bytes (--max_request_bytes).")
    return signature.complete({name: _array(name, tensor) for name, tensor in tensors.items()})


def _size(name: str, tensor: Any, dtype: DType) -> int:
    """The bytes that a tensor stands for. A short message can claim many, as its last value repeats."""
    if tensor.dtype != dtype.as_datatype_enum:
        given = _DTYPE_NAMES.get(tensor.dtype, tensor.dtype)
        raise invalid(f"The input {name!r} must be {dtype.name}, not {given}.")
    if len(tensor.tensor_shape.dim) > MOST_DIMENSIONS:
        raise invalid(f"The input {name!r} has more than {MOST_DIMENSIONS} dimensions.")
    shape = [dim.size for dim in tensor.tensor_shape.dim]
    if tensor.tensor_shape.unknown_rank or min(shape, default=0) < 0:
        raise invalid(f"The input {name!r} must have a known shape, not {brief(shape)}.")
    # An empty tensor counts too: a model may well make something of each of its rows.
    count = math.prod(size or 1 for size in shape)
    if dtype is dtypes.string and (listed := tensor.string_val):
        return count * np.dtype(object).itemsize + max(count - len(listed), 0) * len(listed[-1])
    return count * np.dtype(dtype.numpy).itemsize


def _array(name: str, tensor: Any) -> Array:
    try:
        array = make_ndarray(tensor)
    except (OverflowError, TypeError, ValueError) as error:
        raise invalid(f"The values of the input {name!r} do not fit its shape and dtype: {error}") from None
    # Compiled code counts on a true byte being 1.
    return np.asarray(array.view(np.uint8) != 0) if array.dtype == bool else array
