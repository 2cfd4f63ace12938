"""The one protocol by which a value made of tensors is taken apart and rebuilt."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from headrace.core.shape import TensorShape


class CompositeTensor:
    """A value made of tensors, such as `IndexedSlices`. Its `_type_spec` takes it apart and rebuilds it."""

    __module__ = "tensorflow.python.framework.composite_tensor"

    @property
    def _type_spec(self) -> TypeSpec:
        raise NotImplementedError(f"{type(self).__name__} must define _type_spec")


class TypeSpec:
    """The static type of a tensor or composite value.

    A subclass defines `value_type`, `_serialize`, `_component_specs`, `_to_components` and
    `_from_components`. Equality, compatibility and subtyping all follow from `_serialize`.
    """

    __module__ = "tensorflow.python.framework.type_spec"
    __slots__ = ()

    @property
    def value_type(self) -> Any:
        """The Python class of the values that this spec describes."""
        raise NotImplementedError(f"{type(self).__name__} must define value_type")

    @property
    def _component_specs(self) -> Any:
        """A nest of specs, arranged like the result of `_to_components`."""
        raise NotImplementedError(f"{type(self).__name__} must define _component_specs")

    def _to_components(self, value: Any) -> Any:
        """`value` as a nest of tensors and composite tensors."""
        raise NotImplementedError(f"{type(self).__name__} must define _to_components")

    def _from_components(self, components: Any) -> Any:
        """The inverse of `_to_components`."""
        raise NotImplementedError(f"{type(self).__name__} must define _from_components")

    def _serialize(self) -> tuple[Any, ...]:
        """The constructor's arguments: shapes, dtypes, specs, plain values and nests of them."""
        raise NotImplementedError(f"{type(self).__name__} must define _serialize")

    @classmethod
    def _deserialize(cls, serialization: Sequence[Any]) -> Self:
        return cls(*serialization)

    def is_compatible_with(self, spec_or_value: Any) -> bool:
        """Whether one value could have both this type and the given type (or the given value's)."""
        other = spec_or_value
        if not isinstance(other, TypeSpec):
            from headrace.core.spec import type_spec_from_value

            other = type_spec_from_value(other)
        return self._combine(other, _require_compatible) is not None

    def is_subtype_of(self, other: Any) -> bool:
        """Whether every value of this type also has the type `other`."""
        return self._combine(other, _require_subtype) is not None

    def most_specific_common_supertype(self, others: Sequence[Any]) -> Self | None:
        """The narrowest spec that covers this one and all of `others`, or None if there is none."""
        result = self
        for other in others:
            serialization = result._combine(other, _supertype)
            if serialization is None:
                return None
            result = self._deserialize(serialization)
        return result

    def most_specific_compatible_type(self, other: TypeSpec) -> Self:
        """Like `most_specific_common_supertype`, but raises ValueError if there is none."""
        result = self.most_specific_common_supertype([other])
        if result is None:
            raise ValueError(f"No TypeSpec is compatible with both {self} and {other}")
        return result

    def _combine(self, other: Any, combine: Callable[[Any, Any], Any]) -> Any:
        if type(other) is not type(self):
            return None
        try:
            return _zip_fields(self._serialize(), other._serialize(), combine)
        except _MismatchError:
            return None

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TypeSpec) or type(other) is not type(self):
            return False
        return bool(_hashable(self._serialize()) == _hashable(other._serialize()))

    def __hash__(self) -> int:
        return hash(_hashable(self._serialize()))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._serialize()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self._serialize()))})"


class _MismatchError(Exception):
    pass


def _require_compatible(a: Any, b: Any) -> Any:
    if not a.is_compatible_with(b):
        raise _MismatchError
    return a


def _require_subtype(a: Any, b: Any) -> Any:
    if not a.is_subtype_of(b):
        raise _MismatchError
    return a


def _supertype(a: Any, b: Any) -> Any:
    result = a.most_specific_common_supertype([b])
    if result is None:
        raise _MismatchError
    return result


def _zip_fields(a: Any, b: Any, combine: Callable[[Any, Any], Any]) -> Any:
    """Combines the shapes and specs of two serializations, whose other parts must be equal."""
    if isinstance(a, TensorShape | TypeSpec) and type(a) is type(b):
        return combine(a, b)
    if isinstance(a, list | tuple) and isinstance(b, list | tuple) and len(a) == len(b):
        fields = [_zip_fields(x, y, combine) for x, y in zip(a, b, strict=True)]
        return type(a)(*fields) if hasattr(a, "_fields") else type(a)(fields)
    if isinstance(a, Mapping) and isinstance(b, Mapping) and a.keys() == b.keys():
        return {key: _zip_fields(a[key], b[key], combine) for key in a}
    if _hashable(a) != _hashable(b):
        raise _MismatchError
    return a


def _hashable(field: Any) -> Any:
    if isinstance(field, TensorShape):
        return TensorShape, field._dims
    if isinstance(field, list | tuple):
        return tuple(map(_hashable, field))
    if isinstance(field, Mapping):
        return frozenset((key, _hashable(value)) for key, value in field.items())
    if isinstance(field, np.ndarray):
        return np.ndarray, field.shape, tuple(field.ravel().tolist())
    return field
