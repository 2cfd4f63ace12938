"""Variables while a graph is lowered: a read sees the latest value that is known in its block."""

from __future__ import annotations

from dataclasses import dataclass, field

from headrace.compiler.ir import Block, Value
from headrace.compiler.program import Program
from headrace.core.dtypes import DType
from headrace.core.tensor import Tensor


@dataclass(eq=False)
class Variable:
    """A numeric variable of fixed shape, which native code reads and writes in place."""

    handle: int | Tensor  # the position of its handle among the arguments, or the handle itself
    shape: tuple[int, ...]
    size: int
    dtype: DType


@dataclass
class Writes:
    """What a stretch of the program may have changed."""

    variables: set[Variable] = field(default_factory=set)
    anything: bool = False  # Python ran, and might have assigned any variable

    def __contains__(self, variable: Variable) -> bool:
        return self.anything or variable in self.variables

    def __or__(self, other: Writes) -> Writes:
        return Writes(self.variables | other.variables, self.anything or other.anything)


class Memory:
    """The variables as one block sees them."""

    def __init__(self, program: Program, block: Block, outer: Memory | None, repeated: Writes) -> None:
        self.program, self.block, self.outer = program, block, outer
        self.repeated = repeated  # by earlier iterations of this block
        self.writes = Writes()
        self.current: dict[Variable, Value] = {}
        self.last_change: Value | None = None

    def read(self, variable: Variable) -> Value:
        if variable not in self.current:
            if self.outer is not None and variable not in self.writes and variable not in self.repeated:
                return self.outer.read(variable)
            attr = variable, self.last_change
            self.current[variable] = self.program.node(
                "load", (), attr, variable.size, variable.dtype, block=self.block
            )
        return self.current[variable]

    def write(self, variable: Variable, value: Value) -> None:
        self.block.effects.append(self.program.node("store", (value,), variable))
        self.writes.variables.add(variable)
        self.current[variable] = value

    def happen(self, effect: Value, writes: Writes) -> None:
        """Add a host call, loop or branch to the block's effects."""
        self.block.effects.append(effect)
        if writes.anything or writes.variables:
            self.writes |= writes
            self.current = {
                variable: value for variable, value in self.current.items() if variable not in writes
            }
            self.last_change = effect

    def snapshot(self) -> tuple[int, dict[Variable, Value], Value | None]:
        return len(self.block.effects), dict(self.current), self.last_change

    def restore(self, snapshot: tuple[int, dict[Variable, Value], Value | None]) -> None:
        count, self.current, self.last_change = snapshot
        del self.block.effects[count:]
