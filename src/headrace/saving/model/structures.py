"""Nests of specs and plain values, to and from `StructuredValue` messages."""

from __future__ import annotations

import collections
import functools
import importlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from headrace.core import dtypes, nest
from headrace.core.convert import from_array
from headrace.core.dtypes import DType
from headrace.core.shape import TensorShape
from headrace.core.spec import TensorSpec, TypeSpec
from headrace.core.tensor import EagerTensor
from headrace.saving.graphs import attributes
from headrace.wire import graph_protos, tensors

# By their number in `TypeSpecProto`.
_SPEC_CLASSES = {
    1: ("headrace.ops.sparse.tensor", "SparseTensorSpec"),
    2: ("headrace.core.indexed_slices", "IndexedSlicesSpec"),
    3: ("headrace.ops.ragged.spec", "RaggedTensorSpec"),
}
_SPEC_NUMBERS = {name: number for number, (_, name) in _SPEC_CLASSES.items()}
_PLAIN_FIELDS = {bool: "bool_value", int: "int64_value", float: "float64_value", str: "string_value"}


class NotEncodable(ValueError):
    """A value has no form in a SavedModel, or its form is one that we cannot read."""


def encode(value: Any) -> Any:
    """The `StructuredValue` for `value`."""
    return graph_protos.StructuredValue(**_fields(value))


def _fields(value: Any) -> dict[str, Any]:
    if value is None:
        return {"none_value": {}}
    for kind, field in _PLAIN_FIELDS.items():
        if isinstance(value, kind):
            return {field: value}
    if isinstance(value, TensorShape):
        return {"tensor_shape_value": attributes.shape_proto(value)}
    if isinstance(value, DType):
        return {"tensor_dtype_value": value.as_datatype_enum}
    if isinstance(value, TensorSpec):
        shape, dtype = attributes.shape_proto(value.shape), value.dtype.as_datatype_enum
        return {"tensor_spec_value": {"name": value.name or "", "shape": shape, "dtype": dtype}}
    if isinstance(value, TypeSpec) and type(value).__name__ in _SPEC_NUMBERS:
        spec = {
            "type_spec_class": _SPEC_NUMBERS[type(value).__name__],
            "type_spec_class_name": type(value).__name__,
            "type_state": encode(value._serialize()),
            "num_flat_components": len(nest.flatten(value, expand_composites=True)),
        }
        return {"type_spec_value": spec}
    if isinstance(value, EagerTensor) and value.dtype.is_numpy_compatible:
        return {"tensor_value": tensors.to_proto(value._storage, value.dtype)}
    if isinstance(value, np.ndarray):
        return {"numpy_value": tensors.make_tensor_proto(value)}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        pairs = [{"key": key, "value": encode(item)} for key, item in zip(value._fields, value)]
        return {"named_tuple_value": {"name": type(value).__name__, "values": pairs}}
    if isinstance(value, tuple | list):
        return {
            "tuple_value" if isinstance(value, tuple) else "list_value": {"values": [*map(encode, value)]}
        }
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {"dict_value": {"fields": {key: encode(item) for key, item in value.items()}}}
    raise NotEncodable(f"A SavedModel cannot describe {value!r}.")


def decode(proto: Any) -> Any:
    """The value in a `StructuredValue`."""
    kind = proto.WhichOneof("kind")
    if kind in (None, "none_value"):
        return None
    value = getattr(proto, kind)
    match kind:
        case "tensor_shape_value":
            return TensorShape(attributes.read_shape(value))
        case "tensor_dtype_value":
            return attributes.read_dtype(value)
        case "tensor_spec_value" | "bounded_tensor_spec_value":
            shape, dtype = attributes.read_shape(value.shape), attributes.read_dtype(value.dtype)
            return TensorSpec(shape, dtype, value.name or None)
        case "type_spec_value":
            return _decode_spec(value)
        case "tensor_value":
            return from_array(attributes.read_array(value), dtypes.as_dtype(value.dtype))
        case "numpy_value":
            return attributes.read_array(value)
        case "list_value":
            return [decode(item) for item in value.values]
        case "tuple_value":
            return tuple(decode(item) for item in value.values)
        case "dict_value":
            return {key: decode(value.fields[key]) for key in sorted(value.fields)}
        case "named_tuple_value":
            cls = _named_tuple(value.name, tuple(pair.key for pair in value.values))
            return cls(*(decode(pair.value) for pair in value.values))
    return value


@functools.lru_cache(maxsize=256)
def _named_tuple(name: str, fields: tuple[str, ...]) -> Any:
    return collections.namedtuple(name, fields)  # it takes nothing but identifiers


def _decode_spec(proto: Any) -> TypeSpec:
    if proto.type_spec_class not in _SPEC_CLASSES:
        raise NotEncodable(
            f"headrace cannot load a function that takes or returns a {proto.type_spec_class_name}. "
            "Export it with dense, sparse or ragged tensors."
        )
    module, name = _SPEC_CLASSES[proto.type_spec_class]
    return getattr(importlib.import_module(module), name)._deserialize(decode(proto.type_state))
