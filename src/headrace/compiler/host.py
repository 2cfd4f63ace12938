"""What every back end does alike when it leaves a step to Python."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from headrace.compiler.steps import Buffer, Step
from headrace.core import errors
from headrace.core.source import explain_failure
from headrace.core.storage import Cell
from headrace.core.tensor import Tensor


def cells_of(handles: Sequence[int | Tensor], arguments: Sequence[Tensor]) -> list[Cell]:
    """The variables behind handles, each given as it is or by its position among the arguments."""
    return [(arguments[each] if isinstance(each, int) else each)._storage[()] for each in handles]


def unbox(buffer: Buffer, arguments: Sequence[Tensor], boxes: Mapping[Buffer, Tensor]) -> Tensor:
    """The tensor that Python holds for a boxed buffer."""
    return arguments[buffer.source] if buffer.home == "argument" else boxes[buffer]


def run_in_python(step: Step, inputs: list[Tensor], released: Any = None) -> Sequence[Tensor]:
    """A tensor for each buffer that a host step, or a copy of boxed values, writes.

    `released` is a lock that the caller holds, and that is free meanwhile.
    """
    if step.kind == "copy":
        return inputs
    call, wanted = step.detail
    if released is not None:  # user code may wait for another thread that needs a variable
        released.release()
    try:
        outputs = call.run(inputs)
    finally:
        if released is not None:
            released.acquire()
    for position in wanted:
        expected, found = call.output_shapes[position], outputs[position]._shape
        if expected is not None and expected != found:
            name, source = step.origins[0]
            problem = f"its result has shape {list(found)}, but {list(expected)} was declared while tracing."
            raise errors.InvalidArgumentError(None, None, explain_failure(name, problem, inputs, source))
    return [outputs[position] for position in wanted]
