"""Batches of ragged and sparse tensors, made and taken apart on the arrays of their components."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.core import nest
from headrace.core.dtypes import as_dtype
from headrace.core.errors import Invalid
from headrace.core.shape import Shape, TensorShape, compatible
from headrace.core.spec import TensorSpec
from headrace.core.tensor import Array
from headrace.data import batching
from headrace.data.batching import Dense, Stacker
from headrace.data.pieces import Element
from headrace.ops.ragged.spec import RaggedTensorSpec
from headrace.ops.sparse.tensor import SparseTensorSpec


def _splits(lengths: Any, dtype: Any) -> Array:
    return np.concatenate([[0], np.cumsum(lengths)]).astype(dtype)


class _Ragged(Dense):
    """The arrays are the flat values, then the row splits from the outermost in."""

    @staticmethod
    def stack(leaf: Any, parts: Sequence[Element]) -> Element:
        if leaf.ragged_rank < 0:
            return Dense.stack(leaf, parts)
        values, *levels = zip(*parts)
        if len(inner := {array.shape[1:] for array in values}) > 1 or not values[0].ndim:
            raise Invalid(f"Cannot batch ragged tensors whose values have the inner shapes {sorted(inner)}.")
        counts = [len(splits) - 1 for splits in levels[0]] if levels else list(map(len, values))
        lengths = [counts, *(np.concatenate([np.diff(splits) for splits in level]) for level in levels)]
        return [np.concatenate(values), *(_splits(each, leaf.row_splits_dtype.numpy) for each in lengths)]

    @staticmethod
    def rows(leaf: Any, arrays: Element) -> list[Element]:
        if leaf.ragged_rank <= 0:
            return Dense.rows(leaf, arrays)
        values, outer, *levels = arrays
        found: list[Element] = []
        for start, stop in itertools.pairwise(outer.tolist()):
            kept = []
            for splits in levels:
                kept.append(splits[start : stop + 1] - splits[start])
                start, stop = splits[start], splits[stop]
            found.append([values[start:stop], *kept])
        return found


class _Sparse(Dense):
    """The arrays are the indices, the values and the dense shape."""

    @staticmethod
    def stack(leaf: Any, parts: Sequence[Element]) -> Element:
        indices, values, shapes = zip(*parts)
        if len(ranks := set(map(len, shapes))) > 1:
            raise Invalid(f"Cannot batch sparse tensors of the ranks {sorted(ranks)}.")
        rows = np.repeat(np.arange(len(parts), dtype=np.int64), list(map(len, values)))
        shape = np.array([len(parts), *np.max(shapes, 0)], np.int64)
        return [np.column_stack([rows, np.concatenate(indices)]), np.concatenate(values), shape]

    @staticmethod
    def rows(leaf: Any, arrays: Element) -> list[Element]:
        indices, values, shape = arrays
        if not len(shape):
            raise Invalid("A sparse scalar has no rows.")
        if len(indices) and not 0 <= indices[:, 0].min() <= indices[:, 0].max() < shape[0]:
            raise Invalid(f"A sparse tensor of shape {shape.tolist()} has an index outside its rows.")
        order = np.argsort(indices[:, 0], kind="stable")
        indices, values = indices[order], values[order]
        bounds = np.searchsorted(indices[:, 0], np.arange(shape[0] + 1)).tolist()
        return [[indices[a:b, 1:], values[a:b], shape[1:]] for a, b in itertools.pairwise(bounds)]


def rules_for(leaf: Any) -> type[Dense]:
    """How values of a composite spec are batched."""
    if isinstance(leaf, RaggedTensorSpec):
        return _Ragged
    if isinstance(leaf, SparseTensorSpec):
        return _Sparse
    raise TypeError(f"Only dense, ragged and sparse tensors can be batched or sliced, not {leaf}.")


def _stack_as_ragged(ragged: RaggedTensorSpec, parts: Sequence[Element]) -> Element:
    depth, dtype = ragged.ragged_rank, ragged.row_splits_dtype.numpy

    def components(array: Array) -> Element:
        sizes = array.shape
        levels = [
            np.arange(math.prod(sizes[:axis]) + 1, dtype=dtype) * sizes[axis] for axis in range(1, depth + 1)
        ]
        return [array.reshape(math.prod(sizes[: depth + 1]), *sizes[depth + 1 :]), *levels]

    return _Ragged.stack(ragged, [components(part[0]) for part in parts])


def ragged_batching(spec: Any, row_splits_dtype: Any, size: int | None) -> tuple[Any, Stacker]:
    """The spec of a ragged batch, and how it is made."""
    specs, stackers = [], []
    for leaf in nest.flatten(spec):
        if isinstance(leaf, TensorSpec) and leaf.shape.rank and not leaf.shape.is_fully_defined():
            depth = max(axis for axis, extent in enumerate(leaf.shape) if extent is None)
            specs.append(RaggedTensorSpec(leaf.shape, leaf.dtype, depth, as_dtype(row_splits_dtype)))
            stackers.append(functools.partial(_stack_as_ragged, specs[-1]))
        else:
            specs.append(leaf)
            stackers.append(batching.leaf_stacker(leaf))  # type: ignore[arg-type]
    return batching.batch_spec(nest.pack_sequence_as(spec, specs), size), batching.by_leaf(spec, stackers)


def _stack_as_sparse(row_shape: Shape, parts: Sequence[Element]) -> Element:
    assert row_shape is not None
    rows = []
    for (array,) in parts:
        shape = [own if extent is None else extent for extent, own in zip(row_shape, array.shape)]
        if not compatible((None,) * array.ndim, row_shape) or np.any(np.less(shape, array.shape)):
            raise Invalid(f"An element of shape {array.shape} does not fit in {TensorShape(row_shape)}.")
        rows.append([np.argwhere(np.ones(array.shape, bool)), array.reshape(-1), np.array(shape, np.int64)])
    return _Sparse.stack(None, rows)


def sparse_batching(spec: Any, row_shape: Any) -> tuple[Any, Stacker]:
    """The spec of a sparse batch of dense elements, and how it is made."""
    if not isinstance(spec, TensorSpec):
        raise TypeError(f"sparse_batch takes a dataset of single dense tensors, not of {spec}.")
    shape = tuple(None if extent is None or extent < 0 else int(extent) for extent in row_shape)
    stack = batching.by_leaf(spec, [functools.partial(_stack_as_sparse, shape)])
    return SparseTensorSpec((None, *shape), spec.dtype), stack
