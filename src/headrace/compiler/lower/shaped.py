"""A flat value seen with a shape: the small NumPy in which lowerings are written."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.compiler.index import Window, row_major_strides
from headrace.compiler.ir import Scatter, Value
from headrace.compiler.program import Program
from headrace.core import dtypes
from headrace.core.dtypes import DType
from headrace.core.errors import NotKnown
from headrace.core.tensor import Array

_FILL_BORDERS_FROM = 1 << 14  # elements; below it, one kernel fills all and the inside is overwritten


class Shaped:
    def __init__(
        self, program: Program, value: Value, shape: Sequence[int], known: Array | None = None
    ) -> None:
        self.program, self.value, self.shape, self.dtype = program, value, tuple(shape), value.dtype
        self.known = known  # the elements, with None for those that only the run will tell

    @classmethod
    def full(cls, program: Program, shape: Sequence[int], number: Any, dtype: DType) -> Shaped:
        return cls(program, program.fill(number, math.prod(shape), dtype), shape)

    @classmethod
    def iota(cls, program: Program, shape: Sequence[int], axis: int, dtype: DType = dtypes.int64) -> Shaped:
        """Each element's position along `axis`."""
        line = cls(program, program.pure("iota", (), None, shape[axis], dtype), [shape[axis]])
        return line.strided(shape, [int(each == axis) for each in range(len(shape))])

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self.value.size

    @property
    def strides(self) -> list[int]:
        return row_major_strides(self.shape)

    def partial(self) -> Any:
        """The elements as Python values, with None for unknown ones."""
        return (np.full(self.shape, None) if self.known is None else self.known).tolist()

    def static(self) -> Any:
        """The elements as Python values. Raises `NotKnown` unless all are constant."""
        if self.known is None or self.known.dtype == object:
            raise NotKnown("an argument that must be constant is only known at run time")
        return self.known.tolist()

    def like(self, value: Value, shape: Sequence[int] | None = None) -> Shaped:
        return Shaped(self.program, value, self.shape if shape is None else shape)

    def reshape(self, shape: Sequence[int]) -> Shaped:
        return self.like(self.value, shape)

    def strided(
        self, shape: Sequence[int], strides: Sequence[int], offset: int = 0, shift: Shaped | None = None
    ) -> Shaped:
        """A view. `shift` is added to each element's position, and must keep it inside."""
        if not self.size:  # reached only after a failed index check
            return Shaped.full(self.program, shape, 0, self.dtype)
        shifts = None if shift is None else shift.broadcast(shape).value
        return self.like(self.program.view(self.value, Window.of(shape, strides, offset), shifts), shape)

    def transpose(self, order: Sequence[int]) -> Shaped:
        strides = self.strides
        return self.strided([self.shape[axis] for axis in order], [strides[axis] for axis in order])

    def broadcast_strides(self, shape: Sequence[int]) -> list[int]:
        own = [stride if extent != 1 else 0 for extent, stride in zip(self.shape, self.strides, strict=True)]
        return [0] * (len(shape) - self.rank) + own

    def broadcast(self, shape: Sequence[int]) -> Shaped:
        return self if self.shape == tuple(shape) else self.strided(shape, self.broadcast_strides(shape))

    def take(self, axis: int, start: int, length: int, step: int = 1) -> Shaped:
        shape, strides = list(self.shape), self.strides
        offset = start * strides[axis]
        shape[axis], strides[axis] = length, strides[axis] * step
        return self.strided(shape, strides, offset)

    def at(self, axis: int, position: int) -> Shaped:
        axis %= self.rank
        return self.take(axis, position, 1).reshape(self.shape[:axis] + self.shape[axis + 1 :])

    def reverse(self, axis: int) -> Shaped:
        return self.take(axis, self.shape[axis] - 1, self.shape[axis], -1)

    def window(self, shape: Sequence[int], starts: Sequence[int]) -> Window:
        """The box of this array that has `shape` and begins at `starts`."""
        offset = sum(start * stride for start, stride in zip(starts, self.strides, strict=True))
        return Window.of(shape, self.strides, offset)

    def place(self, pieces: Sequence[tuple[Window, Shaped]]) -> Shaped:
        return self.like(self.program.place(self.value, [(window, piece.value) for window, piece in pieces]))

    def scatter(
        self,
        updates: Shaped,
        strides: Sequence[int],
        shift: Shaped,
        combine: str | None = None,
        collides: bool = False,
        offset: int = 0,
    ) -> Shaped:
        """This array with `updates` written where `strided` would have read them."""
        if not (updates.size and self.size):
            return self
        attr = Scatter(Window.of(updates.shape, strides, offset), combine, collides)
        inputs = self.value, updates.value, shift.broadcast(updates.shape).value
        return self.like(self.program.pure("scatter", inputs, attr, self.size, self.dtype))

    def pad(self, pads: Sequence[Sequence[int]], fill: Any = 0) -> Shaped:
        """Add (before, after) elements on each axis. Negative amounts cut."""
        inside = self
        for axis, (before, after) in enumerate(pads):
            if min(before, after) < 0:
                start = max(-before, 0)
                inside = inside.take(axis, start, max(inside.shape[axis] - start + min(after, 0), 0))
        shape = [extent + before + after for extent, (before, after) in zip(self.shape, pads, strict=True)]
        starts = [max(before, 0) for before, _ in pads]
        filler = self.coerce(fill)
        result = filler.broadcast(shape)
        pieces = [(result.window(inside.shape, starts), inside)]
        for axis in range(self.rank if result.size >= _FILL_BORDERS_FROM and inside.size else 0):
            end = starts[axis] + inside.shape[axis]
            for start, length in ((0, starts[axis]), (end, shape[axis] - end)):
                box = [*inside.shape[:axis], length, *shape[axis + 1 :]]
                corner = [*starts[:axis], start] + [0] * (self.rank - axis - 1)
                pieces.append((result.window(box, corner), filler.broadcast(box)))
        return result.place(pieces)

    def coerce(self, other: Any) -> Shaped:
        return other if isinstance(other, Shaped) else Shaped.full(self.program, (), other, self.dtype)

    def apply(self, op: str, *others: Any) -> Shaped:
        """An elementwise op, with broadcasting. Halves are computed in float32 and rounded back."""
        operands = [self, *map(self.coerce, others)]
        if self.dtype in dtypes.HALVES and op != "copy":
            first, *rest = (operand.cast(dtypes.float32) for operand in operands)
            result = first.apply(op, *rest)
            return result if result.dtype.is_bool else result.cast(self.dtype)
        shapes = {operand.shape for operand in operands if operand.shape}
        shape = np.broadcast_shapes(*shapes) if len(shapes) > 1 else next(iter(shapes), ())
        values = [operand.broadcast(shape).value for operand in operands]
        return self.like(self.program.apply(op, *values), shape)

    def select(self, if_true: Shaped, if_false: Any) -> Shaped:
        return self.apply("select", if_true, if_true.coerce(if_false))

    def cast(self, dtype: DType) -> Shaped:
        if dtype is self.dtype:
            return self
        if {self.dtype, dtype} & dtypes.HALVES and dtypes.float32 not in (self.dtype, dtype):
            return self.cast(dtypes.float32).cast(dtype)
        if (number := self.value.uniform) is not None and self.dtype in dtypes.HALVES:
            return Shaped.full(self.program, self.shape, number, dtype)
        return self.like(self.program.apply("cast", self.value, dtype=dtype))

    def widened(self) -> Shaped:
        """In the dtype that sums of it accumulate in."""
        return self.cast(dtypes.float32) if self.dtype in dtypes.HALVES else self

    def __add__(self, other: Any) -> Shaped:
        return self.apply("add", other)

    def __sub__(self, other: Any) -> Shaped:
        return self.apply("sub", other)

    def __mul__(self, other: Any) -> Shaped:
        return self.apply("mul", other)

    def __and__(self, other: Any) -> Shaped:
        return self.apply("and", other)

    def __or__(self, other: Any) -> Shaped:
        return self.apply("or", other)

    def __xor__(self, other: Any) -> Shaped:
        return self.apply("xor", other)

    def __lt__(self, other: Any) -> Shaped:
        return self.apply("lt", other)

    def __gt__(self, other: Any) -> Shaped:
        return self.coerce(other).apply("lt", self)


def concatenate(parts: Sequence[Shaped], axis: int) -> Shaped:
    first = parts[0]
    shape = list(first.shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    result = Shaped.full(first.program, shape, 0, first.dtype)
    pieces, corner = [], [0] * first.rank
    for part in parts:
        pieces.append((result.window(part.shape, corner), part))
        corner[axis] += part.shape[axis]
    return result.place(pieces)
