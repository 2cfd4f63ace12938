"""Attribute values, between the engine's form and `AttrValue` messages."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from headrace.core.dtypes import DType, as_dtype
from headrace.core.graph import Graph
from headrace.core.shape import Shape, as_dims
from headrace.core.tensor import Array
from headrace.wire import graph_protos, tensors

_REFERENCE = 100  # added to a dtype's number, it means a reference to such a tensor
_LARGEST_CONSTANT = 1 << 31  # bytes, as for any message. A few listed values can stand for any number.

# A Python value does not tell which of these an attribute is.
_SHAPES = frozenset({"shape", "element_shape", "value_shape"})
_FLOATS = frozenset(
    """
    acceptable_fraction alpha area_range aspect_ratio_range beta bias boundaries distortion epsilon
    exponential_avg_factor extrapolation_value lower_frequency_limit max min unigrams upper_frequency_limit
    """.split()
)


class FunctionName(NamedTuple):
    """An attribute that names a function of the graph's library."""

    name: str


def read_dtype(number: int) -> DType:
    """The dtype with this number. That of a reference is the dtype referred to."""
    return as_dtype(number % _REFERENCE)


def read_shape(proto: Any) -> Shape:
    """The shape in a `TensorShapeProto`."""
    return None if proto.unknown_rank else tuple(None if dim.size < 0 else dim.size for dim in proto.dim)


def shape_proto(shape: Any) -> dict[str, Any]:
    """The fields of the `TensorShapeProto` for a shape."""
    dims = as_dims(shape)
    if dims is None:
        return {"unknown_rank": True}
    return {"dim": [{"size": -1 if size is None else size} for size in dims]}


def read_array(proto: Any) -> Array:
    """The array in a `TensorProto` from a file. Raises ValueError before it would fill the memory."""
    shape = [dim.size for dim in proto.tensor_shape.dim]
    if math.prod(shape) * read_dtype(proto.dtype).numpy.itemsize > _LARGEST_CONSTANT:
        raise ValueError(f"A constant of shape {shape} is too large for a graph.")
    return tensors.make_ndarray(proto)


_READERS: dict[str, Callable[[Any], Any]] = {
    "s": lambda text: text.decode(errors="surrogateescape"),
    "i": int,
    "f": float,
    "b": bool,
    "type": read_dtype,
    "shape": read_shape,
    "tensor": read_array,
    "func": lambda function: FunctionName(function.name),
}


def from_proto(proto: Any) -> Any:
    """The value in an `AttrValue`: lists are tuples, and strings are `str`."""
    kind = proto.WhichOneof("value")
    if kind in _READERS:
        return _READERS[kind](getattr(proto, kind))
    if kind == "placeholder":
        raise ValueError(f"The attribute refers to `{proto.placeholder}` of a function template.")
    return tuple(_READERS[field.name](item) for field, items in proto.list.ListFields() for item in items)


def to_proto(name: str, value: Any, function_name: Callable[[Graph], str] | None = None) -> Any:
    """The `AttrValue` for the attribute `name`. `function_name` puts a graph into the library."""
    if name in _SHAPES:
        return graph_protos.AttrValue(shape=shape_proto(value))
    if name.endswith("_shapes"):
        return graph_protos.AttrValue(list={"shape": [shape_proto(shape) for shape in value]})
    if isinstance(value, FunctionName) or not isinstance(value, tuple | list):
        return graph_protos.AttrValue(**dict([_field(name, value, function_name)]))
    fields = [_field(name, item, function_name) for item in value]
    return graph_protos.AttrValue(list={fields[0][0]: [item for _, item in fields]} if fields else {})


def _field(name: str, value: Any, function_name: Callable[[Graph], str] | None) -> tuple[str, Any]:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str | bytes):
        return "s", value.encode(errors="surrogateescape") if isinstance(value, str) else value
    if isinstance(value, bool):
        return "b", value
    if isinstance(value, int | float):
        return "f" if name in _FLOATS or isinstance(value, float) else "i", value
    if isinstance(value, DType):
        return "type", value.as_datatype_enum
    if isinstance(value, np.ndarray):
        dtype = as_dtype(value.dtype)
        return "tensor", tensors.to_proto(value, dtype, listed=value.size == 1)
    if isinstance(value, FunctionName):
        return "func", {"name": value.name}
    if isinstance(value, Graph) and function_name is not None:
        return "func", {"name": function_name(value)}
    raise ValueError(f"The attribute `{name}` is a {type(value).__name__}, which no graph file can hold.")
