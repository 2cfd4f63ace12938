"""Consecutive host steps that only run an array kernel, written out as one Python function.

Most such kernels take a microsecond or two, and a loop over descriptions of the steps would take as long.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any

import numpy as np

from headrace.compiler.cpu.table import Table
from headrace.compiler.lower.kernel_call import KernelCall
from headrace.compiler.steps import Buffer, Step
from headrace.core.context import settings
from headrace.core.errors import Invalid, OpError
from headrace.core.op import QUIET
from headrace.core.signature import WrongType
from headrace.core.tensor import Array, EagerTensor, Tensor

Boxes = dict[Buffer, Tensor]
View = Callable[[Buffer], Array]
Run = Callable[[Sequence[Tensor], Boxes, View], int]

# It gives the position of the first step left undone. One that fails is left, for `Op.run` to say why.
_TEMPLATE = """
def run(arguments, boxes, view):
    try:
        {body}
    except FAILURES:
        return position
    return {end}
"""


class KernelRuns:
    """Serves a table's kernel calls. The run that starts at a position is written when first reached."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._runs: dict[int, Run | None] = {}

    def serve(self, position: int, arguments: Sequence[Tensor], boxes: Boxes, view: View) -> int:
        """Do the kernel calls from `position` on, and give the position of the first step left undone."""
        if position not in self._runs:
            self._runs[position] = _Writer(self._table).function(position)
        run = self._runs[position]
        return QUIET.copy().run(run, arguments, boxes, view) if run else position


class _Writer:
    """The source holds only names and integers of its own. Every value reaches it as a global."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.lines: list[str] = []
        self.values: dict[str, Any] = {
            "FAILURES": (Invalid, WrongType, OpError, ValueError, IndexError, OverflowError, MemoryError),
            "EagerTensor": EagerTensor,
            "asarray": np.asarray,
            "run_large": _run_large,
        }

    def name(self, value: Any) -> str:
        name = f"value{len(self.values)}"
        self.values[name] = value
        return name

    def function(self, start: int) -> Run | None:
        for position in itertools.count(start):
            step = self.table.python_steps.get(position)
            if step is None or step.kind != "host" or not isinstance(step.detail[0].run, KernelCall):
                break
            self.lines.append(f"position = {position}")
            self.call(step.detail[0].run, self.load(step))
            self.store(step)
        if not self.lines:
            return None
        exec(_compiled(_TEMPLATE.format(body="\n        ".join(self.lines), end=position)), self.values)
        return self.values.pop("run")

    def load(self, step: Step) -> list[tuple[str, str]]:
        """For each of the op's inputs, an expression for its array and one for its tensor."""
        host = step.detail[0]
        inputs = {
            at: (self.name(constant._storage), self.name(constant))
            for at, constant in enumerate(host.run.constants)
            if constant is not None
        }
        for at, buffer, shape in zip(host.run.places, step.reads, host.input_shapes, strict=True):
            name = f"input{at}"
            if buffer.boxed:
                place = f"arguments[{buffer.source}]" if buffer.home == "argument" else None
                self.lines.append(f"{name} = {place or f'boxes[{self.name(buffer)}]'}")
                inputs[at] = f"{name}._storage", name
            else:
                copy = ".copy()" if buffer.home == "arena" or buffer in self.table.written else ""
                self.lines.append(f"{name} = view({self.name(buffer)}).reshape({self.name(shape)}){copy}")
                inputs[at] = name, f"EagerTensor({name}, {self.name(buffer.dtype)})"
        return [inputs[at] for at in sorted(inputs)]

    def call(self, call: KernelCall, inputs: list[tuple[str, str]]) -> None:
        """Set `results`, as `Op.run` would."""
        op, attrs = call.op, f"**{self.name(call.attrs)}" if call.attrs else ""
        arrays, tensors = ("".join(f"{pair[part]}, " for pair in inputs) for part in range(2))
        lines = [f"results = {self.name(op.kernel_rule)}({arrays}{attrs}){',' * op.signature.returns_one}"]
        if op.shape_rule is not None and not op.kernel_validates:
            lines.insert(0, f"{self.name(op.shape_rule)}({tensors}{attrs})")
        if op.weight:
            is_small = f"{inputs[0][0]}.size + {inputs[-1][0]}.size < {int(op.weight)}"
            condition = f"if {is_small} or (results := run_large({self.name(call)}, [{tensors}])) is None:"
            lines = [condition, *(f"    {line}" for line in lines)]
        self.lines += lines

    def store(self, step: Step) -> None:
        """Nothing is stored until all has gone well, as a result may take the memory of an input."""
        (host, wanted), stores = step.detail, []
        for at, buffer in zip(wanted, step.writes, strict=True):
            name, target = f"output{at}", self.name(buffer)
            self.lines.append(f"{name} = asarray(results[{at}], {self.name(buffer.dtype.numpy)})")
            if buffer.boxed:
                stores.append(f"boxes[{target}] = EagerTensor({name}, {self.name(buffer.dtype)})")
            else:
                self.lines.append(f"if {name}.shape != {self.name(host.output_shapes[at])}: return position")
                stores.append(f"view({target})[:] = {name}.ravel()")
        self.lines += stores


@functools.lru_cache(256)
def _compiled(source: str) -> CodeType:
    """A function's plans for different shapes mostly have the same source."""
    return compile(source, f"{__file__} (a run)", "exec")


def _run_large(call: KernelCall, inputs: list[Tensor]) -> list[Array] | None:
    tensors = settings.run_large(call.op, inputs, call.attrs)
    return None if tensors is None else [tensor._storage for tensor in tensors]
