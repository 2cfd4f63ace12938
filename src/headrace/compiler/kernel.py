"""Kernels as plain data: scalar instructions over loop counters. Back ends choose how to run them."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from headrace.compiler.index import Axis, Index
from headrace.core.dtypes import DType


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


class Access(NamedTuple):
    buffer: int  # the position among the kernel's arguments
    index: Index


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

    @property
    def points(self) -> int:
        return math.prod(axis.extent for axis in self.axes)

    @property
    def dot(self) -> Instruction | None:
        first = self.instructions[0]
        return first if first.op == "dot" else None


def neutral(combine: str, dtype: DType) -> Any:
    """The total of no elements."""
    if combine in ("max", "min"):
        low, high = (-math.inf, math.inf) if dtype.is_floating else (dtype.min, dtype.max)
        return low if combine == "max" else high
    return int(combine in ("mul", "and"))
