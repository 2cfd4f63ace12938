"""Kernels as plain data: scalar instructions over loop counters. Back ends choose how to run them."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from headrace.compiler.index import Axis, Computed, Index
from headrace.core.dtypes import DType

MOST_WINOGRAD_CHANNELS = 128  # that one convolution kernel sums over


class Varying(int):
    """A number that the kernel is given at run time. Its value here is only a typical one, to plan by."""

    slot: int

    def __new__(cls, typical: int, slot: int) -> Varying:
        number = super().__new__(cls, typical)
        number.slot = slot
        return number

    def __eq__(self, other: object) -> bool:
        return type(other) is Varying and (int(self), self.slot) == (int(other), other.slot)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash((int(self), self.slot))

    def __repr__(self) -> str:
        return f"Varying({int(self)}, {self.slot})"


class Instruction(NamedTuple):
    """One scalar value. `operands` are earlier instructions. Beyond the elementwise ops there are:

    const   `attr` holds its bits
    iota    `attr` is an Index, and that is its value
    load    `attr` is an Access
    dot     `attr` is two Accesses: the sum of their product over the reduced axes
    """

    op: str
    dtype: DType
    operands: tuple[int, ...] = ()
    attr: Any = None


class Parts(NamedTuple):
    """Partial results, `stride` apart, that a load folds in order. Floats are added in float64."""

    count: int  # type: ignore[assignment]
    stride: int
    combine: str
    is_loose: bool


class Access(NamedTuple):
    buffer: int  # the position among the kernel's arguments
    index: Index  # type: ignore[assignment]
    parts: Parts | None = None


class Limit(NamedTuple):
    """Cuts a sum's last block short: `axis` takes at most `steps`, which depends on the block's number."""

    axis: int
    steps: Index
    is_loose: bool


class Store(NamedTuple):
    """Writes an instruction's value. The kinds are:

    set       each value in its place
    update    `combine` it with what is there
    reduce    fold it over the reduced axes, and write the total
    scan      the same, writing each running total
    """

    target: Access
    value: int
    kind: str = "set"
    combine: str | None = None


class Kernel(NamedTuple):
    """At each point of `axes`, all instructions are computed before anything is stored."""

    axes: tuple[Axis, ...]
    instructions: tuple[Instruction, ...]
    stores: tuple[Store, ...]
    buffers: int
    in_order: bool = False  # stores may collide, so points must be visited in row-major order
    has_separate_rows: bool = False  # though `in_order`, no two positions on the first axis collide
    repeats: int = 1  # each point is independent of the others, and is computed this often in a row
    pattern: str | None = None  # of its dot (see `ir.Dot`); a back end may ignore it
    limit: Limit | None = None

    @property
    def points(self) -> int:
        return math.prod(axis.extent for axis in self.axes)

    @property
    def dot(self) -> Instruction | None:
        first = self.instructions[0]
        return first if first.op == "dot" else None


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


def neutral(combine: str, dtype: DType) -> Any:
    """The total of no elements."""
    if combine in ("max", "min"):
        low, high = (-math.inf, math.inf) if dtype.is_floating else (dtype.min, dtype.max)
        return low if combine == "max" else high
    return int(combine in ("mul", "and"))
