"""Rebuilds a function's nested result from its flat outputs, without walking the nest on each call."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

from headrace.core import nest
from headrace.core.spec import CompositeTensor
from headrace.core.tensor import Tensor

Packer = Callable[[list[Tensor]], Any]


def packer(structure: Any) -> Packer:
    """A function from one tensor for each in `structure` to a structure like it."""
    if type(structure) in (tuple, list) and all(isinstance(item, Tensor) for item in structure):
        return type(structure)
    return _packer(structure, itertools.count())


def _packer(structure: Any, positions: Iterator[int]) -> Packer:
    if structure is None:
        return lambda outputs: None
    if isinstance(structure, Tensor):
        return operator.itemgetter(next(positions))
    if isinstance(structure, CompositeTensor):
        spec = structure._type_spec
        components = _packer(spec._to_components(structure), positions)
        return lambda outputs: spec._from_components(components(outputs))
    parts = {label: _packer(child, positions) for label, child in nest.items_of(structure)}
    if type(structure) is dict:
        ordered = [(key, parts[key]) for key in structure]
        return lambda outputs: {key: part(outputs) for key, part in ordered}
    kind = type(structure)
    build: Callable[..., Any] = (
        kind if kind in (tuple, list) else functools.partial(nest.sequence_like, structure)
    )
    return lambda outputs: build([part(outputs) for part in parts.values()])
