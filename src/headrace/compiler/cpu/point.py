"""A kernel's instructions at one place in its loops. Each is emitted in the outermost loop that allows it."""

from __future__ import annotations

import contextlib
import copy
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from headrace.compiler.cpu import arithmetic
from headrace.compiler.cpu.builder import BYTE, F64, I32, I64, POINTER, Code, Slot, Val
from headrace.compiler.index import Computed, Index, Quotient
from headrace.compiler.kernel import Access, Kernel, Parts, Store, Varying, axes_used
from headrace.core.dtypes import DType

ENTRY = "kernel"
WHOLE = 1 << 20  # a kernel is called for the part of its work between two multiples of 1 / WHOLE

_NEAR_STRIDES = (-1, 2, 3, 4)  # a few masked accesses and shuffles beat a gather

Size = Any  # an int, or a Val if it varies from call to call


class Launch(NamedTuple):
    nanoseconds: float  # roughly, on one core
    chunks: int  # worth making for each thread; 0 if the work cannot be divided


def buffer_pointer(addresses: Val, picks: Val, position: int) -> Val:
    """`picks` holds the number of an address and an offset in bytes for each buffer, and then the sizes."""
    number, offset = (picks.offset(I64, 2 * position + at).load(I64) for at in (0, 1))
    return addresses.offset(POINTER, number).load(POINTER).offset(BYTE, offset)


def share_of(count: Size, fraction: Val) -> Val:
    return fraction * count // WHOLE


@contextlib.contextmanager
def entry(code: Code, kernel: Kernel, vector_axis: int) -> Iterator[Point]:
    """The kernel's function, `(addresses, picks, begin, end)`. Yields the outermost point."""
    with code.function(ENTRY, None, POINTER, POINTER, I64, I64) as (addresses, picks, begin, end):
        pointers = [buffer_pointer(addresses, picks, position) for position in range(kernel.buffers)]
        yield Point(code, kernel, pointers, vector_axis, picks, (begin, end)).at({})


def unflatten(position: Val, extents: Sequence[Size]) -> list[Val]:
    """The counters for a row-major position."""
    counters = []
    for extent in reversed(extents[1:]):
        counters.append(position % extent)
        position //= extent
    return [position, *reversed(counters)] if extents else []


def pieces(extent: Size, size: int) -> Size:
    """How many pieces of `size` it takes to cover `extent`."""
    return (extent + (size - 1)) // size


def smaller(first: Size, second: Size) -> Size:
    if isinstance(first, Val) or isinstance(second, Val):
        return first.at_most(second) if isinstance(first, Val) else second.at_most(first)
    return min(first, second)


class Point:
    def __init__(
        self,
        code: Code,
        kernel: Kernel,
        pointers: list[Val],
        vector_axis: int,
        picks: Val,
        part: tuple[Val, Val],
    ) -> None:
        self.code, self.kernel, self.pointers, self.vector_axis = code, kernel, pointers, vector_axis
        self._picks, self._part = picks, part
        self._sizes: dict[int, Val] = {}
        self.used = axes_used(kernel)
        self.counters: dict[int, Val] = {}
        self.values: dict[int, Val] = {}
        self.lanes = 1
        self.mask: Val | None = None

    def size(self, number: int) -> Size:
        """One of the kernel's numbers, as the generated code must use it."""
        if not isinstance(number, Varying):
            return number
        if number.slot not in self._sizes:
            self._sizes[number.slot] = self.code.argument(self._picks, 2 * self.kernel.buffers + number.slot)
        return self._sizes[number.slot]

    def extent(self, axis: int) -> Size:
        """Once a block of a split sum is fixed, this is how far `axis` runs in that block."""
        extent, limit = self.size(self.kernel.axes[axis].extent), self.kernel.limit
        if limit and limit.axis == axis and self.counters.keys() >= set(limit.steps.leaves()):
            return self._index(limit.steps).at_most(extent)
        return extent

    @contextlib.contextmanager
    def items(self, extents: Sequence[Size]) -> Iterator[list[Val]]:
        """Loop over this call's part of a grid, and yield the counters."""
        first, last = (share_of(math.prod(extents), edge) for edge in self._part)
        with self.code.loop(first, last) as item:
            yield unflatten(item, extents)

    def at(self, counters: dict[int, Val], given: dict[int, Val] | None = None) -> Point:
        """The point with more counters fixed. Whatever these settle is computed, unless it is `given`."""
        point = copy.copy(self)
        point.counters, point.values = self.counters | counters, self.values | (given or {})
        for number, axes in enumerate(self.used):
            if number not in point.values and axes <= point.counters.keys():
                point.values[number] = point._compute(number)
        return point

    def vector(self, start: Val, lanes: int, mask: Val | None) -> Point:
        """The point for `lanes` positions from `start` on the vector axis. Call `at` on it to compute."""
        point = copy.copy(self)
        point.counters, point.lanes, point.mask = self.counters | {self.vector_axis: start}, lanes, mask
        return point

    @contextlib.contextmanager
    def loops(self, axes: Sequence[int]) -> Iterator[Point]:
        point = self
        with contextlib.ExitStack() as stack:
            for axis in axes:
                point = point.at({axis: stack.enter_context(self.code.loop(0, self.extent(axis)))})
            yield point

    def _compute(self, number: int) -> Val:
        op, dtype, operands, attr = self.kernel.instructions[number]
        if op == "const":
            return arithmetic.from_bits(self.code, self.size(attr), dtype)
        if op == "load":
            return self.load(attr, dtype)
        if op == "iota":
            return self._index(attr).convert(arithmetic.stored_type(dtype))
        source = self.kernel.instructions[operands[0]].dtype
        return arithmetic.compute(op, dtype, [self.values[operand] for operand in operands], source)

    def _index(self, index: Index, first_lane: bool = False) -> Val:
        total = self.code.constant(I64, 0) + self.size(index.constant)
        for atom, coefficient in index.terms:
            if isinstance(atom, int):
                term = self.counters[atom]
                if atom == self.vector_axis and self.lanes > 1 and not first_lane:
                    term += self.code.vector(I64, range(self.lanes))
            elif isinstance(atom, Computed):
                term = self.values[atom.instruction]
            else:
                dividend, divisor = self._index(atom.index), self.size(atom.divisor)
                term = dividend // divisor if isinstance(atom, Quotient) else dividend % divisor
            total += term * self.size(coefficient)
        return total

    def address(self, access: Access, dtype: DType) -> tuple[Val, int]:
        """A pointer or a vector of them, and how many lanes it stands for."""
        element = arithmetic.stored_type(dtype)
        first = self.pointers[access.buffer].offset(element, self._index(access.index, first_lane=True))
        stride = access.index.stride(self.vector_axis) if self.lanes > 1 else 0
        if stride == 0 or (stride == 1 and first.type.lanes == 1):
            return first, self.lanes if stride else first.type.lanes
        if isinstance(stride, Varying):
            return first.offset(
                element, self.code.vector(I64, range(self.lanes)) * self.size(stride)
            ), self.lanes
        narrow = I32 if abs(stride) * self.lanes < 2**31 else I64
        return first.offset(
            element, self.code.vector(narrow, range(0, stride * self.lanes, stride))
        ), self.lanes

    def _near_lanes(self, access: Access, dtype: DType) -> tuple[Val, list[int], Val] | None:
        """If the lanes lie a few elements apart: one run that holds them, their places in it, its mask."""
        stride = access.index.stride(self.vector_axis)
        if self.lanes == 1 or dtype.size < 4 or isinstance(stride, Varying) or stride not in _NEAR_STRIDES:
            return None
        element, lowest = arithmetic.stored_type(dtype), min(0, stride * (self.lanes - 1))
        start = self.pointers[access.buffer].offset(
            element, self._index(access.index, first_lane=True) + lowest
        )
        if start.type.lanes > 1:
            return None
        places = [lane * stride - lowest for lane in range(self.lanes)]
        mask = self.mask or self.code.constant(arithmetic.BOOL.of(self.lanes), 1)
        return start, places, _spread(mask, places)

    def _total(self, access: Access, parts: Parts, dtype: DType) -> Val:
        element, access = arithmetic.stored_type(dtype), access._replace(parts=None)
        first = self.load(access, dtype)
        running = F64 if dtype.is_floating and parts.combine == "add" else first.type
        total, moved = Slot(first.convert(running)), copy.copy(self)
        with self.code.loop(1, self.size(parts.count)) as part:
            moved.pointers = self.pointers.copy()
            moved.pointers[access.buffer] = self.pointers[access.buffer].offset(
                element, part * self.size(parts.stride)
            )
            total.set(
                arithmetic.combine(parts.combine, total.get(), moved.load(access, dtype).convert(running))
            )
        return total.get().convert(first.type)

    def load(self, access: Access, dtype: DType) -> Val:
        if access.parts:
            return self._total(access, access.parts, dtype)
        element = arithmetic.stored_type(dtype)
        if near := self._near_lanes(access, dtype):
            start, places, mask = near
            run = start.load(element.of(mask.type.lanes), mask)
            return run.shuffle(run, places)
        pointer, lanes = self.address(access, dtype)
        return arithmetic.from_stored(
            pointer.load(element.of(lanes), self.mask if lanes > 1 else None), dtype
        )

    def write(self, store: Store, value: Val) -> None:
        dtype = self.kernel.instructions[store.value].dtype
        if store.kind == "update" and store.combine:
            value = arithmetic.combine(store.combine, self.load(store.target, dtype), value)
        if near := self._near_lanes(store.target, dtype):
            start, places, mask = near
            start.store(_spread(value.splat(self.lanes), places), mask)
        else:
            pointer, lanes = self.address(store.target, dtype)
            pointer.store(arithmetic.to_stored(value).splat(lanes), self.mask if lanes > 1 else None)

    def write_all(self) -> None:
        """The stores that need no running total."""
        for store in self.kernel.stores:
            if store.kind in ("set", "update"):
                self.write(store, self.values[store.value])


def _spread(vector: Val, places: list[int]) -> Val:
    """A longer vector with each lane at its place, and zeros between."""
    picks = [places.index(at) if at in places else len(places) for at in range(1 << max(places).bit_length())]
    return vector.shuffle(vector.code.constant(vector.type, 0), picks)


def lanes_for(code: Code, extent: int, itemsize: int) -> int:
    """A whole vector, or a narrower one if that always covers the extent."""
    widest = code.target.vector_bytes // itemsize
    return widest if isinstance(extent, Varying) else min(widest, 1 << (extent - 1).bit_length())


def first_lanes(code: Code, count: int | Val, lanes: int) -> Val | None:
    """The mask of the first `count` lanes; None if that is known to be all."""
    if lanes == 1:
        return None
    if isinstance(count, Val):
        return code.vector(I32, range(lanes)) < count.at_most(lanes).at_least(0).convert(I32)
    if count >= lanes:
        return None
    if code.target.vector_bytes <= 16:  # with no masked moves, a constant mask saves a branch for each lane
        return code.vector(arithmetic.BOOL, [lane < count for lane in range(lanes)])
    # Given a constant mask, LLVM makes some masked moves wider than the mask allows.
    return code.vector(I32, range(lanes)) < code.hidden(count)


def point_nanoseconds(kernel: Kernel, vector_axis: int, lanes: int) -> float:
    """Roughly how long one vector of points takes, a dot aside."""

    def moving(access: Access) -> float:
        stride = access.index.stride(vector_axis)
        each = 3 if stride in (0, 1) else 10 if stride in _NEAR_STRIDES else 2 * lanes
        return each * (2 * access.parts.count if access.parts else 1)

    total = sum(moving(store.target) for store in kernel.stores)
    for (op, dtype, _, attr), axes in zip(kernel.instructions, axes_used(kernel), strict=True):
        if vector_axis in axes and op != "dot":
            total += moving(attr) if op == "load" else arithmetic.cost(op, dtype)
    return total / 7
