"""The compiler's own graph: pure functions of flat arrays, in nested blocks with a few effects.

Values have sizes but no shapes, so a reshape is nothing at all. The ops, and their `attr`:

    const       a NumPy array
    input       the position among the call's arguments
    iota        0, 1, 2, ...
    view        a Window of inputs[0], shifted elementwise by inputs[1] if there is one
    place       a Window for each of inputs[1:], where it replaces part of inputs[0]; they never overlap
    scatter     a Scatter: inputs[1] goes into inputs[0] at a window shifted by inputs[2]
    reduce      a Fold of the middle axis of [outer, length, inner]
    scan        the same, keeping each running total
    dot         a Dot: a sum of products, with strided operands
    total       a Parts: it folds the partial results of a reduce or dot that has a Split
    load        (variable, the effect after which it is read or None)
    store       the variable
    host        a HostCall: Python runs it, or a C function
    loop        a Loop
    branch      two Blocks, for true and false
    carry       which loop variable, as the body sees it
    result      which output of the host call, loop or branch in inputs[0]

Any other op is elementwise, on operands of its own size.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from headrace.compiler.index import Window
from headrace.core.dtypes import DType
from headrace.core.native import NativeCall
from headrace.core.source import Source
from headrace.core.tensor import Tensor

STRUCTURAL = frozenset(
    """const input iota view place scatter reduce scan dot total
    load store host loop branch carry result""".split()
)


class Origin(NamedTuple):
    """The op that the user called, and where."""

    op: str
    source: Source


@dataclass(eq=False, slots=True, repr=False)
class Value:
    op: str
    inputs: tuple[Value, ...]
    attr: Any
    size: int
    dtype: DType
    block: Block
    order: float  # in which values were made; topological
    origin: Origin
    boxed: bool = False  # an eager tensor that Python holds, because native code cannot
    bounds: tuple[int, int] | None = None  # of an integer's elements, where known

    @property
    def is_elementwise(self) -> bool:
        return self.op not in STRUCTURAL

    @property
    def uniform(self) -> Any:
        """The constant that every element equals, or None."""
        source = self.inputs[0] if self.op == "view" else self
        return source.attr[0] if source.op == "const" and source.size == 1 else None

    def __repr__(self) -> str:
        return f"%{self.order} = {self.op}({', '.join(f'%{value.order}' for value in self.inputs)})"


@dataclass(eq=False)
class Block:
    """A function's body, a loop's or a branch's. It runs its effects in order and yields `results`."""

    parent: Block | None
    is_loop: bool = False
    is_open: bool = True
    effects: list[Value] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)
    depth: int = 0


@dataclass(eq=False)
class Loop:
    """Runs `body` while the first loop variable is true. They start as the node's inputs."""

    body: Block
    count: int | None  # of its iterations, if that is a constant


class Scatter(NamedTuple):
    window: Window
    combine: str | None  # the elementwise op that joins old and new; None replaces
    collides: bool  # two updates may hit one element, so they must go in order


class Split(NamedTuple):
    """A sum in blocks, the last of which may be short. Its value is [slots, *results]."""

    parts: int
    block: int
    is_loose: bool  # the sum's length differs between plans, and one kernel should serve them all

    @property
    def slots(self) -> int:
        """Loops of one step vanish, so a loose sum is laid out for two parts even if it has one."""
        return max(self.parts, 1 + self.is_loose)


class Fold(NamedTuple):
    combine: str
    outer: int
    length: int
    inner: int
    split: Split | None = None


class Dot(NamedTuple):
    """Windows over [results, terms]. The last result axis is contiguous in the right operand only."""

    left: Window
    right: Window
    terms: int
    split: Split | None = None
    pattern: str | None = None  # a 3x3 "convolution" or "filter gradient", which Winograd's method suits
    loops: tuple[int, ...] = ()  # with a pattern: the extents that show it, three of terms last


class Direct(NamedTuple):
    """A C function that fills all of `results`, wanted or not. The last is its status."""

    call: NativeCall
    results: list[Value]


@dataclass(eq=False)
class HostCall:
    """`run` takes and returns eager tensors. Native operands have the given shapes."""

    run: Callable[[list[Tensor]], Sequence[Tensor]]
    input_shapes: list[tuple[int, ...] | None]
    output_shapes: list[tuple[int, ...] | None]
    reason: str
    touches_variables: bool = False
    direct: Direct | None = None  # what to call instead of `run`
