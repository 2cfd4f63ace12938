"""The static types of tensors, and the type of any value."""

from __future__ import annotations

from typing import Any

from headrace.core.composite import CompositeTensor, TypeSpec
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import DType, as_dtype, float32
from headrace.core.shape import TensorShape, refines
from headrace.core.tensor import Tensor

__all__ = ["CompositeTensor", "NoneTensorSpec", "TensorSpec", "TypeSpec", "type_spec_from_value"]


class TensorSpec(TypeSpec):
    """The dtype and static shape of a dense tensor, with an optional name."""

    __module__ = "tensorflow.python.framework.tensor"
    __slots__ = ("_dtype", "_name", "_shape")

    # A tensor is its own only component, so `nest` must stop here.
    _has_components = False

    def __init__(self, shape: Any, dtype: Any = float32, name: str | None = None) -> None:
        self._shape = TensorShape(shape)
        self._dtype = as_dtype(dtype)
        self._name = name

    @classmethod
    def from_spec(cls, spec: Any, name: str | None = None) -> TensorSpec:
        """A spec with the shape and dtype of `spec`, and its name unless one is given."""
        return cls(spec.shape, spec.dtype, name or spec.name)

    @classmethod
    def from_tensor(cls, tensor: Tensor, name: str | None = None) -> TensorSpec:
        """The spec that describes `tensor`."""
        if not isinstance(tensor, Tensor):
            raise ValueError(f"`tensor` should be a tf.Tensor, but got type {type(tensor)}.")
        return cls(tensor.shape, tensor.dtype, name)

    @property
    def shape(self) -> TensorShape:
        """What is known of the shape."""
        return self._shape

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._dtype

    @property
    def name(self) -> str | None:
        """The name, if one was given."""
        return self._name

    @property
    def value_type(self) -> Any:
        """`tf.Tensor`."""
        return Tensor

    def is_compatible_with(self, spec_or_tensor: Any) -> bool:
        """Whether the given spec or tensor has this dtype and a compatible shape."""
        return (
            isinstance(spec_or_tensor, TensorSpec | Tensor)
            and self._dtype == spec_or_tensor.dtype
            and self._shape.is_compatible_with(spec_or_tensor.shape)
        )

    def is_subtype_of(self, other: Any) -> bool:
        """Whether every tensor of this spec also fits `other`. A spec with no name fits any name."""
        return (
            isinstance(other, TensorSpec)
            and (not self._name or self._name == other._name)
            and self._dtype == other._dtype
            and refines(self._shape._dims, other._shape._dims)
        )

    @property
    def _component_specs(self) -> TensorSpec:
        return self

    def _to_components(self, value: Any) -> Any:
        return value

    def _from_components(self, components: Any) -> Any:
        return components

    def _serialize(self) -> tuple[Any, ...]:
        return self._shape, self._dtype, self._name

    def _batch(self, batch_size: int | None) -> TensorSpec:
        return TensorSpec(TensorShape([batch_size]) + self._shape, self._dtype)

    def _unbatch(self) -> TensorSpec:
        return TensorSpec(self._shape.with_rank_at_least(1)[1:], self._dtype)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorSpec) and self._serialize() == other._serialize()

    def __hash__(self) -> int:
        return hash((self._shape._dims, self._dtype))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={self._shape}, dtype={self._dtype!r}, name={self._name!r})"


class NoneTensorSpec(TypeSpec):
    """The type of None, which has no components."""

    __module__ = "tensorflow.python.framework.none_tensor"

    @property
    def value_type(self) -> Any:
        """The class of None."""
        return type(None)

    @property
    def _component_specs(self) -> list[TypeSpec]:
        return []

    def _to_components(self, value: Any) -> list[Tensor]:
        return []

    def _from_components(self, components: Any) -> None:
        return None

    def _serialize(self) -> tuple[Any, ...]:
        return ()


def type_spec_from_value(value: Any) -> TypeSpec:
    """The spec that describes a tensor, a composite value, or anything that converts to a tensor."""
    if value is None:
        return NoneTensorSpec()
    if not isinstance(value, Tensor):
        spec = getattr(value, "_type_spec", None)
        if spec is not None:
            return spec
        try:
            value = convert_to_tensor(value)
        except (TypeError, ValueError) as error:
            raise TypeError(f"Could not build a TypeSpec for {value!r} of type {type(value)}") from error
    return TensorSpec(value.shape, value.dtype)
