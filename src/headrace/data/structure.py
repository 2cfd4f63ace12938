"""Elements as users see them, nested, and as pipelines carry them, flat."""

from __future__ import annotations

import itertools
import operator
import reprlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from headrace.core import nest
from headrace.core.convert import convert_to_tensor
from headrace.core.indexed_slices import IndexedSlices
from headrace.core.spec import CompositeTensor, NoneTensorSpec, TensorSpec, TypeSpec, type_spec_from_value
from headrace.core.tensor import Tensor

Packer = Callable[[Sequence[Tensor]], Any]


def is_structure(value: Any) -> bool:
    """Whether tf.data looks inside `value`. A list is not a structure here, but the rows of one tensor."""
    return nest.is_nested(value) and not isinstance(value, list | range)


def leaves(value: Any) -> list[Any]:
    """Like `nest.flatten`, but lists are leaves."""
    return (
        [leaf for child in nest.children_of(value) for leaf in leaves(child)]
        if is_structure(value)
        else [value]
    )


def leaves_like(spec: Any, value: Any, what: str) -> list[Any]:
    """The parts of `value` that stand where `spec` has leaves. Raises TypeError if it is nested otherwise."""
    if not nest.is_nested(spec):
        return [value]
    if nest.is_mapping(spec):
        fits = nest.is_mapping(value) and set(spec) == set(value)
    else:
        fits = nest.is_nested(value) and not nest.is_mapping(value)
        fits = fits and len(nest.children_of(spec)) == len(nest.children_of(value))
    if not fits:
        raise TypeError(f"{what} must be nested like {spec}, but is {reprlib.repr(value)}.")
    return [
        leaf
        for pair in zip(nest.children_of(spec), nest.children_of(value))
        for leaf in leaves_like(*pair, what)
    ]


def normalize(value: Any) -> Any:
    """`value` with a tensor, a composite tensor or None for each leaf."""
    if isinstance(value, IndexedSlices):
        return convert_to_tensor(value)
    if value is None or isinstance(value, Tensor | CompositeTensor):
        return value
    if is_structure(value):
        return nest.sequence_like(value, [normalize(child) for child in nest.children_of(value)])
    return convert_to_tensor(value)


def spec_of(value: Any) -> Any:
    """The element spec of a normalized value."""
    return nest.map_structure(type_spec_from_value, value)


def tensors_of(value: Any) -> list[Tensor]:
    """The tensors in a normalized value."""
    return [convert_to_tensor(part) for part in nest.flatten(value, True) if part is not None]


def flat_specs(spec: Any) -> list[TensorSpec]:
    """A spec for each array of an element."""
    return [part for part in nest.flatten(spec, True) if part is not None]


def spans(spec: Any) -> list[tuple[Any, slice]]:
    """Each leaf of an element spec, and where its arrays lie in an element."""
    found, start = [], 0
    for leaf in nest.flatten(spec):
        stop = start + len(flat_specs(leaf))
        found.append((leaf, slice(start, stop)))
        start = stop
    return found


def is_dense(spec: Any) -> bool:
    """Whether elements are made of plain tensors and None alone."""
    return all(isinstance(leaf, TensorSpec | NoneTensorSpec) for leaf in nest.flatten(spec))


def is_uniform(spec: Any) -> bool:
    """Whether any two elements can be stacked, array by array."""
    return all(part.shape.is_fully_defined() for part in flat_specs(spec))


def common_spec(specs: Sequence[Any], what: str) -> Any:
    """The narrowest element spec that covers all of `specs`. Raises TypeError if there is none."""

    def common(first: TypeSpec, *others: TypeSpec) -> TypeSpec:
        found = _unnamed(first).most_specific_common_supertype([_unnamed(other) for other in others])
        if found is None:
            raise TypeError
        return found

    try:
        return nest.map_structure(common, *specs)
    except (TypeError, ValueError):
        listed = " and ".join(map(str, specs))
        raise TypeError(f"{what} must have one structure and the same dtypes, but are {listed}.") from None


def _unnamed(spec: TypeSpec) -> TypeSpec:
    return TensorSpec(spec.shape, spec.dtype) if isinstance(spec, TensorSpec) else spec


def packer(spec: Any) -> Packer:
    """A function from the tensors of an element to its nested value."""
    if type(spec) is tuple and all(isinstance(leaf, TensorSpec) for leaf in spec):
        return tuple
    return _packer(spec, itertools.count())


def _packer(spec: Any, positions: Iterator[int]) -> Packer:
    if spec is None:
        return lambda tensors: None
    if isinstance(spec, TensorSpec):
        return operator.itemgetter(next(positions))
    if isinstance(spec, TypeSpec):
        components = _packer(spec._component_specs, positions)
        return lambda tensors: spec._from_components(components(tensors))
    parts = [_packer(child, positions) for child in nest.children_of(spec)]
    if type(spec) is tuple:
        return lambda tensors: tuple([part(tensors) for part in parts])
    if type(spec) is dict:
        by_key = dict(zip(sorted(spec), parts))
        ordered = [(key, by_key[key]) for key in spec]
        return lambda tensors: {key: part(tensors) for key, part in ordered}
    return lambda tensors: nest.sequence_like(spec, [part(tensors) for part in parts])
