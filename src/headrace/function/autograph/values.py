"""Checks and stand-ins for the values that pass through a graph's branches and loops."""

from __future__ import annotations

import reprlib
from typing import Any

from headrace.core import dtypes, nest
from headrace.core.convert import convert_to_tensor
from headrace.core.spec import CompositeTensor, TensorSpec, TypeSpec, type_spec_from_value
from headrace.ops import creation


def as_graph_value(value: Any, label: str, construct: str) -> Any:
    """A leaf as a tensor or composite. Raises TypeError if it is something that only Python can hold."""
    if isinstance(value, CompositeTensor):
        return value
    try:
        return convert_to_tensor(value)
    except (TypeError, ValueError):
        raise TypeError(
            f"{label} is {reprlib.repr(value)}, which cannot be a tensor, so it cannot depend on {construct} "
            "whose condition is a tensor. Compute tensors there, or use a Python condition."
        ) from None


def check_structure(label: str, first: Any, second: Any, sides: tuple[str, str]) -> None:
    """Raise unless two values are nested alike, with None in the same places."""
    if (first is None) == (second is None):
        try:
            nest.assert_same_structure(first, second)
        except (TypeError, ValueError) as error:
            raise TypeError(
                f"{label} must have the same structure {sides[0]} and {sides[1]}. {error}"
            ) from None
    for a, b in [(first, second), *zip(nest.flatten(first), nest.flatten(second))]:
        if (a is None) != (b is None):
            where, other = sides if a is None else sides[::-1]
            raise ValueError(f"{label} is None {where}, but not {other}. Give it a tensor in both.")


def common_type(label: str, first: Any, second: Any, sides: tuple[str, str]) -> TypeSpec:
    """The narrowest spec for two leaves. Raises TypeError if there is none."""
    specs = type_spec_from_value(first), type_spec_from_value(second)
    common = specs[0].most_specific_common_supertype(specs[1:])
    if common is None:
        a, b = (
            f"dtype {spec.dtype.name}" if isinstance(spec, TensorSpec) else f"type {spec}" for spec in specs
        )
        raise TypeError(
            f"{label} has {a} {sides[0]}, but {b} {sides[1]}. "
            "Give it one type: write 0.0 for a float, or use tf.cast."
        )
    return common


def filler(like: Any, label: str) -> Any:
    """Zeros in the form of a leaf, to start a loop whose body replaces them."""
    if like is None:
        return None
    if isinstance(like, CompositeTensor):
        parts = [filler(part, label) for part in nest.flatten(like, expand_composites=True)]
        return nest.pack_sequence_as(like, parts, expand_composites=True)
    if like.dtype is dtypes.resource or like.dtype is dtypes.variant:
        raise ValueError(f"{label} must have a value before this loop, whose length depends on a tensor.")
    return creation.zeros([extent or 0 for extent in like._shape or ()], like.dtype)
