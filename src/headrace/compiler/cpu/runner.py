"""Runs a plan: builds its table of steps, binds each call's arrays, and serves its host steps."""

from __future__ import annotations

import operator
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.compiler.cpu import jit
from headrace.compiler.cpu.point import ENTRY, Launch
from headrace.compiler.cpu.runtime import runtime_for
from headrace.compiler.cpu.target import Target
from headrace.compiler.cpu.walker import Frame, Kind, Row
from headrace.compiler.plan import Plan
from headrace.compiler.steps import Buffer, Step
from headrace.core import errors, storage
from headrace.core.source import explain_failure
from headrace.core.storage import ALIGNMENT, aligned_empty
from headrace.core.tensor import Array, EagerTensor, Tensor

_WORTH_SHARING = 2_500  # nanoseconds: below this, handing over costs more than a second thread saves
_COPY_BYTES_PER_NANOSECOND = 40

_array_of, _is_owned = operator.attrgetter("array"), operator.attrgetter("owned")


class _Frame:
    """One call's memory. Calls that overlap, from threads or through py_function, each get their own."""

    def __init__(self, runner: Runner) -> None:
        try:
            self.arena = np.empty(runner.plan.arena_bytes + ALIGNMENT, np.uint8)
        except (MemoryError, ValueError):
            raise _out_of_memory(runner.plan.arena_bytes) from None
        self.start = -self.arena.ctypes.data % ALIGNMENT
        addresses = [
            self.arena.ctypes.data + self.start + buffer.offset
            if buffer.home == "arena"
            else runner.constants[buffer].ctypes.data
            for buffer in list(runner.numbers)[runner.bound :]
        ]
        header = [runner.table.ctypes.data, runner.runtime.pool.ctypes.data, runner.bound, 0]
        assert len(header) == Frame.ADDRESSES
        self.words = np.array([*header, *[0] * runner.bound, *addresses], np.int64)
        self.address = self.words.ctypes.data


class Runner:
    def __init__(self, plan: Plan, target: Target, threaded: bool) -> None:
        self.plan, self.runtime = plan, runtime_for(target)
        self.libraries = {
            step: jit.compile_kernel(step.detail, target) for step in plan.steps if step.kind == "kernel"
        }
        self._number_buffers()
        self.threads = target.threads if threaded else 1
        self.python_steps: dict[int, Step] = {}
        self.table = self._build_table()
        self.end = len(self.table) - 1
        self.is_parallel = bool(self.table[:, Row.CHUNKS].any())
        self._frames: list[_Frame] = []
        self._outputs = [self._how_to_return(output) for output in plan.outputs]

    def _number_buffers(self) -> None:
        """Those that each call brings come first: arguments, results, then variables, the written ones last."""
        steps, outputs = (
            self.plan.steps,
            [output for output in self.plan.outputs if isinstance(output, tuple)],
        )
        written = {buffer for step in steps for buffer in step.writes + step.updates}
        used = dict.fromkeys(buffer for step in steps for buffer in step.reads + step.writes + step.updates)
        homes = ["argument", "result", "variable", "constant", "arena"]
        ordered = sorted((b for b in used if not b.boxed), key=lambda b: (homes.index(b.home), b in written))
        self.numbers = {buffer: number for number, buffer in enumerate(ordered)}
        self.bound = sum(buffer.home in homes[:3] for buffer in ordered)
        self.positions = [buffer.source for buffer in ordered if buffer.home == "argument"]
        shapes = dict(outputs)
        self.results = [(shapes[buffer], buffer.dtype.numpy) for buffer in ordered if buffer.home == "result"]
        variables = [buffer for buffer in ordered if buffer.home == "variable"]
        self.handles = [buffer.source.handle for buffer in variables]
        self.read_only = sum(buffer not in written for buffer in variables)
        self.writes_variables = self.read_only < len(variables)
        self.constants = {buffer: _aligned(buffer.source) for buffer in ordered if buffer.home == "constant"}

    def launch(self, step: Step) -> Launch:
        if step.kind == "kernel":
            return self.libraries[step].launch
        return Launch(step.writes[0].nbytes, step.writes[0].nbytes / _COPY_BYTES_PER_NANOSECOND)

    def is_shared(self, step: Step) -> bool:
        launch = self.launch(step)
        return self.threads > 1 and launch.items > 1 and launch.nanoseconds >= _WORTH_SHARING

    def _build_table(self) -> Array:
        positions, steps = {}, []
        for step in self.plan.steps:
            positions[step] = len(steps)
            if step.kind not in ("label", "undefined"):
                steps.append(step)
        self.rows = steps
        table = np.zeros((len(steps) + 1, Row.SIZE), np.int64)
        table[:, Row.KIND] = Kind.LEAVE
        picks: list[int] = []
        for position, (step, row) in enumerate(zip(steps, table, strict=False)):
            row[Row.MAY_PAUSE], row[Row.COST] = step.may_pause, 2
            if step.kind == "host" or (step.kind == "copy" and step.writes[0].boxed):
                self.python_steps[position] = step
            elif step.kind == "jump":
                row[Row.KIND], row[Row.NEXT] = Kind.JUMP, positions[step.detail]
            elif step.kind == "unless":
                row[Row.KIND], row[Row.NEXT] = Kind.UNLESS, positions[step.detail]
                row[Row.PICKS] = self.numbers[step.reads[0]]
            else:
                launch, is_copy = self.launch(step), step.kind == "copy"
                code = (
                    self.runtime.library.addresses["copy"]
                    if is_copy
                    else self.libraries[step].addresses[ENTRY]
                )
                row[Row.KIND], row[Row.FUNCTION], row[Row.PICKS] = Kind.RUN, code, 8 * len(picks)
                row[Row.ITEMS], row[Row.COST] = launch.items, launch.nanoseconds + 2
                row[Row.CHUNKS] = launch.chunks if self.is_shared(step) else 0
                picks += [self.numbers[buffer] for buffer in step.arguments or step.reads + step.writes]
        self._picks = np.array(picks, np.int64)
        table[table[:, Row.KIND] == Kind.RUN, Row.PICKS] += self._picks.ctypes.data
        return table

    def _how_to_return(self, output: Any) -> Any:
        """A function from (arguments, results, boxes) to one of the call's outputs."""
        if isinstance(output, EagerTensor):
            return lambda arguments, results, boxes: EagerTensor(output._storage, output.dtype)
        buffer, shape = output
        dtype = buffer.dtype
        if buffer.boxed:
            return lambda arguments, results, boxes: EagerTensor(
                _unbox(buffer, arguments, boxes)._storage, dtype
            )
        if buffer.home == "argument":
            return lambda arguments, results, boxes: EagerTensor(
                arguments[buffer.source]._storage.reshape(shape), dtype
            )
        if buffer.home == "constant":
            return lambda arguments, results, boxes: EagerTensor(buffer.source.reshape(shape), dtype)
        number = self.numbers[buffer] - len(self.positions)
        if self.results[number][0] == shape:
            return lambda arguments, results, boxes: EagerTensor(results[number], dtype)
        return lambda arguments, results, boxes: EagerTensor(results[number].reshape(shape), dtype)

    def cells(self, arguments: Sequence[Tensor]) -> list[storage.Cell]:
        """The variables that the plan uses, for these arguments."""
        return [
            (arguments[handle] if type(handle) is int else handle)._storage[()] for handle in self.handles
        ]

    def __call__(self, arguments: Sequence[Any], cells: list[storage.Cell]) -> list[Tensor]:
        arrays = [np.asarray(arguments[position]._storage, order="C") for position in self.positions]
        try:
            results = [np.empty(shape, dtype) for shape, dtype in self.results]
        except MemoryError:
            raise _out_of_memory(
                sum(np.prod(shape) * dtype.itemsize for shape, dtype in self.results)
            ) from None
        arrays += results
        try:
            frame = self._frames.pop()
        except IndexError:
            frame = _Frame(self)
        if self.is_parallel and not self.runtime.has_workers:
            self.runtime.start_workers()
        boxes: dict[Buffer, Tensor] = {}
        try:
            if self.writes_variables:
                with storage.lock:
                    self._walk(frame, arguments, arrays, cells, boxes)
            else:
                self._walk(frame, arguments, arrays, cells, boxes)
        finally:
            self._frames[1:] = []  # the arenas of overlapping calls are not kept
            self._frames.append(frame)
        return [output(arguments, results, boxes) for output in self._outputs]

    def time_steps(self, arguments: Sequence[Tensor], calls: int) -> dict[Step, tuple[float, int]]:
        """Each native step's nanoseconds in a call (the lower quartile), and how often it runs. Variables are put back."""
        cells = self.cells(arguments)
        values = [cell.read() for cell in cells]
        clocks = np.zeros((calls + 1, len(self.table), 2), np.int64)
        self._frames[:] = [frame := _Frame(self)]
        try:
            for clock in clocks:
                frame.words[Frame.CLOCKS] = clock.ctypes.data
                self(arguments, cells)
        finally:
            frame.words[Frame.CLOCKS] = 0
            for cell, value in zip(cells, values, strict=True):
                cell.replace(value)
        typical = np.quantile(clocks[1:], 0.25, axis=0)
        return {
            step: (time, int(runs)) for step, (time, runs) in zip(self.rows, typical, strict=False) if runs
        }

    def _walk(
        self,
        frame: _Frame,
        arguments: Sequence[Tensor],
        arrays: list[Array],
        cells: list[storage.Cell],
        boxes: Any,
    ) -> None:
        position, walk = 0, self.runtime.walk
        while True:
            bound = (*arrays, *self._bind(cells)) if cells else tuple(arrays)
            position = walk(frame.address, position, bound)
            if position == self.end:
                return
            if step := self.python_steps.get(position):  # else it paused, for signal handlers to run
                inputs = self._host_inputs(step, frame, arguments, bound, boxes)
                del bound  # Python may assign a variable, and should not have to copy it first
                outputs = self._in_python(step, inputs)
                self._keep(step, outputs, frame, arrays, cells, boxes)
                position += 1
            bound = ()

    def _bind(self, cells: list[storage.Cell]) -> list[Array]:
        """The variables' arrays: contiguous, and nobody else's if the plan writes them."""
        with storage.lock:
            if all(map(_is_owned, cells)):
                arrays = list(map(_array_of, cells))
                if (
                    not self.writes_variables
                    or max(map(sys.getrefcount, arrays[self.read_only :])) == _UNSHARED
                ):
                    return arrays
                del arrays
            return [
                cell.array if cell.owned and number < self.read_only else cell.writable()
                for number, cell in enumerate(cells)
            ]

    def _view(self, buffer: Buffer, frame: _Frame, bound: Sequence[Array]) -> Array:
        if buffer.home == "arena":
            return np.ndarray(buffer.size, buffer.dtype.numpy, frame.arena, frame.start + buffer.offset)
        return buffer.source if buffer.home == "constant" else bound[self.numbers[buffer]].reshape(-1)

    def _host_inputs(
        self, step: Step, frame: _Frame, arguments: Sequence[Tensor], bound: Sequence[Array], boxes: Any
    ) -> list[Tensor]:
        inputs = []
        for number, buffer in enumerate(step.reads):
            if buffer.boxed:
                inputs.append(_unbox(buffer, arguments, boxes))
            else:
                array = self._view(buffer, frame, bound).reshape(step.detail[0].input_shapes[number])
                changes = buffer.home not in ("argument", "constant")
                inputs.append(EagerTensor(array.copy() if changes else array, buffer.dtype))
        return inputs

    def _in_python(self, step: Step, inputs: list[Tensor]) -> Sequence[Tensor]:
        if step.kind == "copy":
            return inputs
        call, wanted = step.detail
        releases = self.writes_variables and call.touches_variables
        if releases:  # user code may wait for another thread that needs a variable
            storage.lock.release()
        try:
            outputs = call.run(inputs)
        finally:
            if releases:
                storage.lock.acquire()
        for position in wanted:
            expected, found = call.output_shapes[position], outputs[position]._shape
            if expected is not None and expected != found:
                problem = (
                    f"its result has shape {list(found)}, but {list(expected)} was declared while tracing."
                )
                raise errors.InvalidArgumentError(
                    None, None, explain_failure(*step.origins[0][:1], problem, inputs, step.origins[0].source)
                )
        return [outputs[position] for position in wanted]

    def _keep(
        self,
        step: Step,
        outputs: Sequence[Tensor],
        frame: _Frame,
        arrays: list[Array],
        cells: Any,
        boxes: Any,
    ) -> None:
        for buffer, tensor in zip(step.writes, outputs, strict=True):
            if buffer.boxed:
                boxes[buffer] = tensor
            else:
                bound = [*arrays, *self._bind(cells)] if buffer.home == "variable" else arrays
                self._view(buffer, frame, bound)[:] = tensor._storage.reshape(-1)


def _unbox(buffer: Buffer, arguments: Sequence[Tensor], boxes: dict[Buffer, Tensor]) -> Tensor:
    return arguments[buffer.source] if buffer.home == "argument" else boxes[buffer]


def _aligned(array: Array) -> Array:
    copy = aligned_empty(array.shape, array.dtype)
    copy[...] = array
    return copy


def _out_of_memory(nbytes: Any) -> errors.ResourceExhaustedError:
    return errors.ResourceExhaustedError(
        None, None, f"Out of memory: this function needs {nbytes:,} bytes at once."
    )


def _references_when_unshared() -> int:
    holder = [np.empty(1)]  # stands for the cell
    arrays = list(holder)
    return max(map(sys.getrefcount, arrays[:]))


_UNSHARED = _references_when_unshared()
