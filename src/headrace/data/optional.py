"""A value that may be absent."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.core import dtypes, errors
from headrace.core.context import context
from headrace.core.spec import CompositeTensor, TensorSpec, TypeSpec
from headrace.core.tensor import Array, EagerTensor, Tensor, boxed
from headrace.data import staging, structure

_PRESENT, _ABSENT = (EagerTensor(np.array(truth), dtypes.bool_) for truth in (True, False))


class Optional(CompositeTensor):
    """Either a nested value or nothing. In a graph, which of the two is known only when it runs."""

    # Its variant holds the value's arrays, or None.
    def __init__(self, variant: Tensor, element_spec: Any) -> None:
        self._variant_tensor, self._element_spec = variant, element_spec

    @staticmethod
    def empty(element_spec: Any) -> Optional:
        """An optional with no value."""
        return Optional(staging.call(staging.Inspect, _nothing, [], [staging.VARIANT])[0], element_spec)

    @staticmethod
    def from_value(value: Any) -> Optional:
        """An optional that holds `value`."""
        value = structure.normalize(value)
        (variant,) = staging.call(staging.Inspect, _wrap, structure.tensors_of(value), [staging.VARIANT])
        return Optional(variant, structure.spec_of(value))

    @property
    def element_spec(self) -> Any:
        """The specs of the value, nested like it."""
        return self._element_spec

    def has_value(self, name: str | None = None) -> Tensor:
        """Whether there is a value, as a boolean scalar."""
        return staging.call(staging.Inspect, _is_present, [self._variant_tensor], [staging.BOOL])[0]

    def get_value(self, name: str | None = None) -> Any:
        """The value. Raises InvalidArgumentError if there is none."""
        specs = structure.flat_specs(self._element_spec)
        tensors = staging.call(staging.Inspect, _unwrap, [self._variant_tensor], specs)
        return structure.packer(self._element_spec)(tensors)

    @property
    def _type_spec(self) -> OptionalSpec:
        return OptionalSpec(self._element_spec)


def _nothing() -> list[Array]:
    return [boxed(None)]


def _wrap(*arrays: Array) -> list[Array]:
    return [boxed(arrays)]


def _is_present(variant: Array) -> list[Array]:
    return [np.array(staging.unbox(variant) is not None)]


def _unwrap(variant: Array) -> Sequence[Array]:
    if staging.unbox(variant) is None:
        raise errors.InvalidArgumentError(None, None, "The optional has no value. Check has_value() first.")
    return staging.unbox(variant)


class Fetched(Optional):
    """What an eager iterator returns. A training loop makes one at each step, so it runs no op."""

    def __init__(self, element: Sequence[Array] | None, value: Any, element_spec: Any) -> None:
        self._element, self._value, self._element_spec = element, value, element_spec

    @property
    def _variant_tensor(self) -> Tensor:  # type: ignore[override]
        return EagerTensor(boxed(self._element), dtypes.variant)

    def has_value(self, name: str | None = None) -> Tensor:
        """Whether there is a value, as a boolean scalar."""
        return _ABSENT if self._element is None else _PRESENT

    def get_value(self, name: str | None = None) -> Any:
        """The value. Raises InvalidArgumentError if there is none."""
        return self._value if self._element is not None and context.graph is None else super().get_value()


class OptionalSpec(TypeSpec):
    """The type of an optional whose value has the specs `element_spec`."""

    def __init__(self, element_spec: Any) -> None:
        self._element_spec = element_spec

    @staticmethod
    def from_value(value: Optional) -> OptionalSpec:
        """The spec of an optional."""
        return OptionalSpec(value.element_spec)

    @property
    def value_type(self) -> Any:
        """The class of optionals."""
        return Optional

    @property
    def _component_specs(self) -> list[TensorSpec]:
        return [staging.VARIANT]

    def _to_components(self, value: Optional) -> list[Tensor]:
        return [value._variant_tensor]

    def _from_components(self, components: Sequence[Tensor]) -> Optional:
        return Optional(components[0], self._element_spec)

    def _serialize(self) -> tuple[Any, ...]:
        return (self._element_spec,)
