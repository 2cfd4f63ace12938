"""Consecutive host steps that only run an array kernel, served by one loop with all else worked out ahead."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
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
_FAILURES = Invalid, WrongType, OpError, ValueError, IndexError, OverflowError, MemoryError
_storage_of = operator.attrgetter("_storage")


@dataclass(slots=True)
class _Prepared:
    call: KernelCall
    kernel: Callable[..., Any]
    check: Callable[..., Any] | None
    weight: int
    returns_one: bool
    from_boxes: list[tuple[int, Buffer]]  # each with its place among the op's inputs
    from_arguments: list[tuple[int, int]]
    from_memory: list[tuple[int, Buffer, Any, bool]]  # also its shape, and whether it will be overwritten
    to_boxes: list[tuple[int, Buffer, Any]]  # each with its place among the op's outputs, and NumPy's dtype
    to_memory: list[tuple[int, Buffer, Any]]  # with its shape


def _prepare(step: Step, table: Table) -> _Prepared:
    host, wanted = step.detail
    call, op = host.run, host.run.op
    reads = list(zip(call.places, step.reads, host.input_shapes, strict=True))
    writes = list(zip(wanted, step.writes, strict=True))

    def with_attrs(rule: Any) -> Any:
        return functools.partial(rule, **call.attrs) if call.attrs and rule else rule

    return _Prepared(
        call,
        with_attrs(op.kernel_rule),
        None if op.kernel_validates else with_attrs(op.shape_rule),
        int(op.weight or 0),
        op.signature.returns_one,
        [(at, buffer) for at, buffer, _ in reads if buffer.boxed and buffer.home != "argument"],
        [(at, buffer.source) for at, buffer, _ in reads if buffer.boxed and buffer.home == "argument"],
        [
            (at, buffer, shape, buffer.home == "arena" or buffer in table.written)
            for at, buffer, shape in reads
            if not buffer.boxed
        ],
        [(at, buffer, buffer.dtype.numpy) for at, buffer in writes if buffer.boxed],
        [(at, buffer, host.output_shapes[at]) for at, buffer in writes if not buffer.boxed],
    )


class KernelRuns:
    """Serves a table's kernel calls. The run that starts at a position is prepared when first reached."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._runs: dict[int, list[_Prepared]] = {}

    def serve(self, position: int, arguments: Sequence[Tensor], boxes: Boxes, view: View) -> int:
        """Do the kernel calls from `position` on, and give the position of the first step left undone."""
        run = self._runs.get(position)
        if run is None:
            steps = map(self._table.python_steps.get, itertools.count(position))
            calls = itertools.takewhile(_is_kernel_call, steps)
            run = self._runs[position] = [_prepare(step, self._table) for step in calls]  # type: ignore[arg-type]
        return position + QUIET.copy().run(_serve, run, arguments, boxes, view) if run else position


def _is_kernel_call(step: Step | None) -> bool:
    return step is not None and step.kind == "host" and isinstance(step.detail[0].run, KernelCall)


def _serve(run: list[_Prepared], arguments: Sequence[Tensor], boxes: Boxes, view: View) -> int:
    """The number of steps done. One that fails is left undone, for `Op.run` to say why."""
    for done, step in enumerate(run):
        inputs = step.call.constants.copy()
        for at, buffer in step.from_boxes:
            inputs[at] = boxes[buffer]
        for at, position in step.from_arguments:
            inputs[at] = arguments[position]
        for at, buffer, shape, is_overwritten in step.from_memory:
            array = view(buffer).reshape(shape)
            inputs[at] = EagerTensor(array.copy() if is_overwritten else array, buffer.dtype)
        try:
            is_large = step.weight and inputs[0]._storage.size + inputs[-1]._storage.size >= step.weight
            if is_large and (tensors := settings.run_large(step.call.op, inputs, step.call.attrs)):
                results = list(map(_storage_of, tensors))
            else:
                if step.check is not None:
                    step.check(*inputs)
                results = step.kernel(*map(_storage_of, inputs))
                if step.returns_one:
                    results = [results]
        except _FAILURES:
            return done
        for at, _, shape in step.to_memory:
            if np.shape(results[at]) != shape:
                return done
        for at, buffer, dtype in step.to_boxes:
            boxes[buffer] = EagerTensor(np.asarray(results[at], dtype), buffer.dtype)
        for at, buffer, shape in step.to_memory:
            view(buffer).reshape(shape)[...] = np.asarray(results[at], buffer.dtype.numpy)
    return len(run)
