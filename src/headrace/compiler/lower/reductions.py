"""Lowerings of reductions and scans."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.compiler.ir import Fold
from headrace.compiler.kernel import neutral
from headrace.compiler.lower import blocks
from headrace.compiler.lower.rules import Site, lowering
from headrace.compiler.lower.shaped import Shaped
from headrace.core import dtypes

_LONGEST_ROW, _LONGEST_COLUMN = 4096, 256  # longer sums go in blocks


def reduce(x: Shaped, combine: str, axes: Sequence[int]) -> Shaped:
    """Fold `axes` away."""
    kept = [axis for axis in range(x.rank) if axis not in axes]
    shape = [x.shape[axis] for axis in kept]
    length = math.prod(x.shape[axis] for axis in axes)
    if not x.size:
        return Shaped.full(x.program, shape, neutral(combine, x.dtype), x.dtype)
    last = max((axis for axis in axes if x.shape[axis] > 1), default=0)
    before, after = [axis for axis in kept if axis < last], [axis for axis in kept if axis >= last]
    inner = math.prod(x.shape[axis] for axis in after)
    arranged = x.transpose([*before, *sorted(axes), *after]).reshape(
        [x.size // length // inner, length, inner]
    )
    return (
        _fold(arranged.widened(), combine, [x.shape[axis] for axis in sorted(axes)])
        .cast(x.dtype)
        .reshape(shape)
    )


def is_short(length: int, inner: int) -> bool:
    """Whether a fold is better written out as elementwise ops, which fuse with what follows."""
    return length <= (9 if inner >= 8 else 4 if inner == 1 else 2)


def _fold(x: Shaped, combine: str, extents: Sequence[int]) -> Shaped:
    """Over the middle of three axes. `extents` are those that it was made of, which blocks should respect."""
    outer, length, inner = x.shape
    is_loose = x.program.varies("fold", length, outer * inner) and length > 1
    if is_short(length, inner) and not is_loose:
        join = functools.partial(functools.reduce, lambda a, b: a.apply(combine, b))
        rows = [x.at(1, row) for row in range(length)]
        # In the order that a kernel takes, which joins the two halves of a vector.
        return join([join(rows[at::2]) for at in range(min(length, 2))] if inner == 1 else rows)
    split = blocks.split(extents, _LONGEST_ROW if inner == 1 else _LONGEST_COLUMN, is_loose)
    shape = [split.slots, outer, inner] if split else [outer, inner]
    fold = Fold(combine, outer, length, inner, split)
    result = x.like(x.program.pure("reduce", (x.value,), fold, math.prod(shape), x.dtype), shape)
    return blocks.total(result, combine, split.parts, is_loose) if split else result


def any_of(x: Shaped) -> Shaped:
    if x.value.uniform is not None:
        return Shaped.full(x.program, (), x.value.uniform, x.dtype)
    return reduce(x, "or", range(x.rank))


_COMBINE = {"Sum": "add", "Prod": "mul", "Max": "max", "Min": "min", "All": "and", "Any": "or"}


@lowering(*_COMBINE)
def _reduction(site: Site, x: Shaped, axes: Shaped, keep_dims: bool) -> Shaped:
    return reduce(
        x, _COMBINE[site.op.name], sorted({axis % x.rank for axis in np.ravel(axes.static()).tolist()})
    )


@lowering("ArgMax", "ArgMin")
def _position_of_extreme(site: Site, x: Shaped, dimension: Shaped, output_type: Any) -> Shaped:
    axis = dimension.static() % x.rank
    x = x.cast(dtypes.uint8) if x.dtype.is_bool else x
    combine = "max" if site.op.name == "ArgMax" else "min"

    def ranked(x: Shaped) -> Shaped:
        """NaN never wins."""
        return x.apply("eq", x).select(x, neutral(combine, x.dtype)) if x.dtype.is_floating else x

    if is_short(x.shape[axis], math.prod(x.shape[axis + 1 :])):
        best, *others = (x.at(axis, position) for position in range(x.shape[axis]))
        best, found = ranked(best), Shaped.full(x.program, best.shape, 0, dtypes.uint8)
        for position, other in enumerate(others, 1):
            wins = other > best if combine == "max" else other < best
            best, found = wins.select(other, best), wins.select(found.coerce(position), found)
        return found.cast(site.dtype)
    x = ranked(x)
    best = reduce(x, combine, [axis])
    hit = x.apply("eq", best.reshape([*x.shape[:axis], 1, *x.shape[axis + 1 :]]))
    counter = dtypes.int32 if x.shape[axis] < 2**31 else dtypes.int64
    positions = hit.select(Shaped.iota(x.program, x.shape, axis, counter), x.shape[axis] - 1)
    return reduce(positions, "min", [axis]).cast(site.dtype)


@lowering("Cumsum", "Cumprod")
def _running_total(site: Site, x: Shaped, axis: Shaped, exclusive: bool, reverse: bool) -> Shaped:
    combine, along = "add" if site.op.name == "Cumsum" else "mul", axis.static() % x.rank
    fold = Fold(combine, math.prod(x.shape[:along]), x.shape[along], math.prod(x.shape[along + 1 :]))
    lines = x.reshape(fold[1:4]).widened()
    if x.dtype.is_floating and combine == "add" and fold.length > _LONGEST_COLUMN:
        lines = lines.cast(dtypes.float64)  # a running sum cannot go in blocks
    lines = lines.reverse(1) if reverse else lines
    totals = lines.like(x.program.pure("scan", (lines.value,), fold, x.size, lines.dtype)).cast(x.dtype)
    if exclusive:
        totals = totals.pad([(0, 0), (1, -1), (0, 0)], neutral(combine, x.dtype))
    return totals.reverse(1) if reverse else totals
