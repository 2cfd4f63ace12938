"""A kernel's instructions at one place in its loops. Each is emitted in the outermost loop that allows it."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from headrace.compiler.cpu import arithmetic
from headrace.compiler.cpu.builder import I32, I64, POINTER, Code, Val
from headrace.compiler.index import Computed, Index, Quotient
from headrace.compiler.kernel import Access, Kernel, Store
from headrace.core.dtypes import DType

ENTRY = "kernel"


class Launch(NamedTuple):
    """How a compiled kernel is run: on any split of range(items), which takes about this long on one core."""

    items: int
    nanoseconds: float
    chunks: int = 1  # worth making for each thread


@contextlib.contextmanager
def entry(code: Code, kernel: Kernel, vector_axis: int) -> Iterator[tuple[Point, Val]]:
    """The kernel's function, `(addresses, picks, begin, end)`. Yields the outermost point and the item."""
    with code.function(ENTRY, None, POINTER, POINTER, I64, I64) as (addresses, picks, begin, end):
        pointers = [
            addresses.offset(POINTER, picks.offset(I64, position).load(I64)).load(POINTER)
            for position in range(kernel.buffers)
        ]
        point = Point(code, kernel, pointers, vector_axis).at({})
        with code.loop(begin, end) as item:
            yield point, item


def unflatten(position: Val, extents: Sequence[int]) -> list[Val]:
    """The counters for a row-major position."""
    counters = []
    for extent in reversed(extents[1:]):
        position, counter = divmod(position, extent)
        counters.append(counter)
    return [position, *reversed(counters)] if extents else []


def axes_used(kernel: Kernel) -> list[frozenset[int]]:
    """For each instruction, the axes that its value depends on."""
    used: list[frozenset[int]] = []
    for op, _, operands, attr in kernel.instructions:
        axes = frozenset().union(*(used[operand] for operand in operands))
        if op == "dot":
            axes = frozenset(number for number, axis in enumerate(kernel.axes) if not axis.reduced)
        for leaf in (attr.index if op == "load" else attr).leaves() if op in ("load", "iota") else ():
            axes |= used[leaf.instruction] if isinstance(leaf, Computed) else {leaf}
        used.append(axes)
    return used


class Point:
    def __init__(self, code: Code, kernel: Kernel, pointers: list[Val], vector_axis: int) -> None:
        self.code, self.kernel, self.pointers, self.vector_axis = code, kernel, pointers, vector_axis
        self.used = axes_used(kernel)
        self.counters: dict[int, Val] = {}
        self.values: dict[int, Val] = {}
        self.lanes = 1
        self.mask: Val | None = None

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
                point = point.at(
                    {axis: stack.enter_context(self.code.loop(0, self.kernel.axes[axis].extent))}
                )
            yield point

    def _compute(self, number: int) -> Val:
        op, dtype, operands, attr = self.kernel.instructions[number]
        if op == "const":
            return arithmetic.from_bits(self.code, attr, dtype)
        if op == "load":
            return self.load(attr, dtype)
        if op == "iota":
            return self._index(attr).convert(arithmetic.stored_type(dtype))
        source = self.kernel.instructions[operands[0]].dtype
        return arithmetic.compute(op, dtype, [self.values[operand] for operand in operands], source)

    def _index(self, index: Index, first_lane: bool = False) -> Val:
        total = self.code.constant(I64, index.constant)
        for atom, coefficient in index.terms:
            if isinstance(atom, int):
                term = self.counters[atom]
                if atom == self.vector_axis and self.lanes > 1 and not first_lane:
                    term += self.code.vector(I64, range(self.lanes))
            elif isinstance(atom, Computed):
                term = self.values[atom.instruction]
            else:
                term = divmod(self._index(atom.index), atom.divisor)[0 if isinstance(atom, Quotient) else 1]
            total += term * coefficient
        return total

    def address(self, access: Access, dtype: DType) -> tuple[Val, int]:
        """A pointer or a vector of them, and how many lanes it stands for."""
        element = arithmetic.stored_type(dtype)
        first = self.pointers[access.buffer].offset(element, self._index(access.index, first_lane=True))
        stride = access.index.stride(self.vector_axis) if self.lanes > 1 else 0
        if stride == 0 or (stride == 1 and first.type.lanes == 1):
            return first, self.lanes if stride else first.type.lanes
        narrow = I32 if abs(stride) * self.lanes < 2**31 else I64
        return first.offset(
            element, self.code.vector(narrow, range(0, stride * self.lanes, stride))
        ), self.lanes

    def load(self, access: Access, dtype: DType) -> Val:
        pointer, lanes = self.address(access, dtype)
        value = pointer.load(arithmetic.stored_type(dtype).of(lanes), self.mask if lanes > 1 else None)
        return arithmetic.from_stored(value, dtype)

    def write(self, store: Store, value: Val) -> None:
        dtype = self.kernel.instructions[store.value].dtype
        if store.kind == "update" and store.combine:
            value = arithmetic.combine(store.combine, self.load(store.target, dtype), value)
        pointer, lanes = self.address(store.target, dtype)
        pointer.store(arithmetic.to_stored(value).splat(lanes), self.mask if lanes > 1 else None)

    def write_all(self) -> None:
        """The stores that need no running total."""
        for store in self.kernel.stores:
            if store.kind in ("set", "update"):
                self.write(store, self.values[store.value])


def first_lanes(code: Code, count: int | Val, lanes: int) -> Val | None:
    """The mask of the first `count` lanes; None if that is known to be all."""
    if isinstance(count, Val):
        return code.vector(I32, range(lanes)) < count.at_most(lanes).convert(I32)
    return None if count >= lanes else code.vector(arithmetic.BOOL, [lane < count for lane in range(lanes)])


def point_nanoseconds(kernel: Kernel, vector_axis: int, lanes: int) -> float:
    """Roughly how long one vector of points takes, a dot aside."""

    def moving(access: Access) -> float:
        is_along = access.index.stride(vector_axis) in (0, 1)
        return 3 if is_along else 2 * lanes

    total = sum(moving(store.target) for store in kernel.stores)
    for (op, dtype, _, attr), axes in zip(kernel.instructions, axes_used(kernel), strict=True):
        if vector_axis in axes and op != "dot":
            total += moving(attr) if op == "load" else arithmetic.cost(op, dtype)
    return total / 7
