"""Greedy non-max suppression: each candidate in turn is kept unless it overlaps one that was."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from headrace.compiler.cpu.builder import F32, I32, I64, Code, Slot, Val
from headrace.core.tensor import Array
from headrace.loops import native
from headrace.loops.native import word

_LANES = 16


@contextlib.contextmanager
def _each_candidate(code: Code, candidates: Val, count: Val, kept: Val, limit: Val) -> Iterator[Any]:
    """Yields a candidate, how many are kept, and the label that drops it. The loop gives the final number."""
    found, drop = Slot(code.constant(I64, 0)), code.label()
    with code.loop(0, count) as at:
        with code.when(found.get().equals(limit)):
            code.give(limit)
        index = word(candidates, at).load(I64)
        yield index, found.get(), drop
        word(kept, found.get()).store(index)
        found.set(found.get() + 1)
        code.start(drop)
    code.give(found.get())


def _existing(start: Val, found: Val) -> Val:
    return start.code.vector(I32, range(_LANES)) < (found - start).convert(I32)


def _emit_by_boxes(
    code: Code, candidates: Val, count: Val, kept: Val, limit: Val, threshold: Val, boxes: Val, table: Val
) -> None:
    """`table` has a row of `limit` for each of the kept boxes' top, left, bottom, right and area."""
    with _each_candidate(code, candidates, count, kept, limit) as (index, found, drop):
        y1, x1, y2, x2 = (boxes.offset(F32, index * 4 + corner).load(F32) for corner in range(4))
        top, left, bottom, right = y1.at_most(y2), x1.at_most(x2), y2.at_least(y1), x2.at_least(x1)
        area = (bottom - top) * (right - left)
        for row, value in enumerate((top, left, bottom, right, area)):
            table.offset(F32, limit * row + found).store(value)
        with code.loop(0, found, _LANES) as start:
            exists = _existing(start, found)
            tops, lefts, bottoms, rights, areas = (
                table.offset(F32, limit * row + start).load(F32.of(_LANES), exists) for row in range(5)
            )
            height = (bottoms.at_most(bottom) - tops.at_least(top)).at_least(0)
            shared = height * (rights.at_most(right) - lefts.at_least(left)).at_least(0)
            overlap = shared / (areas + area - shared)  # NaN for empty boxes
            with code.when(((overlap > threshold.load(F32)) & exists).any()):
                code.jump(drop)


def _emit_by_overlaps(
    code: Code, candidates: Val, count: Val, kept: Val, limit: Val, threshold: Val, overlaps: Val, width: Val
) -> None:
    with _each_candidate(code, candidates, count, kept, limit) as (index, found, drop):
        row = overlaps.offset(F32, index * width)
        with code.loop(0, found, _LANES) as start:
            exists = _existing(start, found)
            overlap = row.offset(F32, word(kept, start).load(I64.of(_LANES), exists)).load(
                F32.of(_LANES), exists
            )
            with code.when(((overlap > threshold.load(F32)) & exists).any()):
                code.jump(drop)


def _run(emit: Callable[..., None], candidates: Array, limit: int, threshold: Array, *more: object) -> Array:
    kept, order = np.empty(limit, np.int64), np.ascontiguousarray(candidates, np.int64)
    return kept[: native.run(emit, order, len(order), kept, limit, np.array(threshold, np.float32), *more)]


def by_boxes(boxes: Array, candidates: Array, limit: int, threshold: Array) -> Array:
    """Up to `limit` of `candidates`, which are rows of `boxes`, by intersection over union."""
    limit, corners = min(limit, len(candidates)), np.ascontiguousarray(boxes, np.float32)
    return _run(_emit_by_boxes, candidates, limit, threshold, corners, np.empty((5, limit), np.float32))


def by_overlaps(overlaps: Array, candidates: Array, limit: int, threshold: Array) -> Array:
    """Likewise, by a square matrix."""
    limit, matrix = min(limit, len(candidates)), np.ascontiguousarray(overlaps, np.float32)
    return _run(_emit_by_overlaps, candidates, limit, threshold, matrix, len(matrix))
