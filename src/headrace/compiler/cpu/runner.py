"""Runs a plan: binds each call's arrays, calls the walker, and serves the steps that need Python."""

from __future__ import annotations

import functools
import operator
import sys
import weakref
from collections.abc import Callable, Sequence
from time import perf_counter_ns
from typing import Any

import numpy as np

from headrace.compiler.cpu.kernel_runs import Boxes, KernelRuns
from headrace.compiler.cpu.memory import aligned_constant, new_block, new_result, release_kept
from headrace.compiler.cpu.sharing import SHORT, Sharing
from headrace.compiler.cpu.table import Table
from headrace.compiler.cpu.walker import Frame, Row
from headrace.compiler.host import cells_of, run_in_python, unbox
from headrace.compiler.plan import Plan
from headrace.compiler.steps import Buffer, Step
from headrace.core import guard, storage
from headrace.core.storage import Cell
from headrace.core.tensor import Array, EagerTensor, Tensor

_array_of, _is_owned, _version_of = map(operator.attrgetter, ("array", "owned", "version"))
_NO_LOCK = storage.lock_for(())


class Workspace:
    """The memory of one call at a time. All plans of a function take turns in it."""

    def __init__(self) -> None:
        self.arena = np.empty(0, np.uint8)
        self.frames: weakref.WeakKeyDictionary[Runner, Array] = weakref.WeakKeyDictionary()
        self.tenant: Table | None = None
        self.views: dict[Buffer, Array] = {}  # of the tenant's arena buffers, as Python has needed them
        self.address = 0  # of the tenant's frame
        self.versions: list[int] | None = None  # of the variables from which its prologue was computed

    def move_in(self, runner: Runner) -> None:
        self.views = {}
        if runner.plan.arena_bytes > len(self.arena):
            self.tenant, self.arena = None, np.empty(0, np.uint8)
            self.frames.clear()
            release_kept()  # a new function is starting, and what the last ones left would add to its peak
            block, start = new_block(runner.plan.arena_bytes)
            self.arena = block[start:][: runner.plan.arena_bytes]
        if runner not in self.frames:
            self.frames[runner] = runner.new_frame(self.arena.ctypes.data)
        if guard.side:  # each buffer lies between guard pages, in place of the arena
            self.views = {
                each: guard.empty((each.size,), each.dtype.numpy) for each in runner.table.at_home("arena")
            }
            frame = self.frames[runner]
            frame[len(frame) - len(self.views) :] = [array.ctypes.data for array in self.views.values()]
        if guard.side or not (runner.start and self.tenant and self.tenant.prologue == runner.table.prologue):
            self.versions = None
        self.tenant, self.address = runner.table, self.frames[runner].ctypes.data


class Runner:
    """`idle` holds the function's workspace between calls. Calls that overlap each get their own."""

    def __init__(self, plan: Plan, table: Table, idle: list[Workspace]) -> None:
        self.plan, self.table, self.idle, self.runtime = plan, table, idle, table.runtime
        self.start, self.end = table.start, len(table.steps)
        shared_costs = table.rows[table.rows[:, Row.CHUNKS] > 0, Row.COST]
        self.is_parallel = bool(len(shared_costs))
        self.sharing = Sharing() if (shared_costs < SHORT).any() else None
        self.positions = [buffer.source for buffer in table.at_home("argument")]
        shapes = dict(output for output in plan.outputs if isinstance(output, tuple))
        self.results = [(shapes[buffer], buffer.dtype.numpy) for buffer in table.at_home("result")]
        variables = table.at_home("variable")
        self.handles = [buffer.source.handle for buffer in variables]
        self.read_only = sum(buffer not in table.written for buffer in variables)  # these come first
        self.writes_variables = self.read_only < len(variables)
        self._constants = [aligned_constant(buffer.source) for buffer in table.at_home("constant")]
        self._kernel_runs = KernelRuns(table)
        self._outputs = [self._how_to_return(output) for output in plan.outputs]

    def new_frame(self, arena: int) -> Array:
        bound = len(self.positions) + len(self.results) + len(self.handles)
        header = {
            Frame.TABLE: self.table.rows.ctypes.data,
            Frame.POOL: self.runtime.pool.ctypes.data,
            Frame.BOUND: bound,
        }
        words = [header.get(Frame(field), 0) for field in range(Frame.ADDRESSES)] + [0] * bound
        words += [constant.ctypes.data for constant in self._constants]
        return np.array(words + [arena + buffer.offset for buffer in self.table.at_home("arena")], np.int64)

    def _how_to_return(self, output: Any) -> Callable[[Sequence[Any], list[Array], Boxes], Tensor]:
        """A function from (arguments, results, boxes) to an output. Tapes need each to be a new object."""
        if isinstance(output, EagerTensor):
            return lambda *_: EagerTensor(output._storage, output.dtype)
        buffer, shape = output
        dtype = buffer.dtype
        if buffer.boxed:
            return lambda arguments, _, boxes: EagerTensor(unbox(buffer, arguments, boxes)._storage, dtype)
        if buffer.home == "argument":
            return lambda arguments, *_: EagerTensor(arguments[buffer.source]._storage.reshape(shape), dtype)
        if buffer.home == "constant":
            return lambda *_: EagerTensor(buffer.source.reshape(shape), dtype)
        number = self.table.numbers[buffer] - len(self.positions)
        if self.results[number][0] == shape:
            return lambda arguments, results, boxes: EagerTensor(results[number], dtype)
        return lambda arguments, results, boxes: EagerTensor(results[number].reshape(shape), dtype)

    def cells(self, arguments: Sequence[Tensor]) -> list[Cell]:
        """The variables that the plan uses, for these arguments."""
        return cells_of(self.handles, arguments)

    def __call__(self, arguments: Sequence[Any], cells: list[Cell]) -> list[Tensor]:
        results = [new_result(shape, dtype) for shape, dtype in self.results]
        arrays = [
            np.asarray(arguments[position]._storage, order="C") for position in self.positions
        ] + results
        if guard.side:
            arrays[: len(self.positions)] = map(guard.copy, arrays[: len(self.positions)])
        if self.is_parallel and not self.runtime.has_workers:
            self.runtime.start_workers()
        boxes: Boxes = {}
        idle = self.idle
        try:
            space = idle.pop()
        except IndexError:
            space = Workspace()
        try:
            if space.tenant is not self.table:
                space.move_in(self)
            lock = storage.lock_for(cells) if cells else _NO_LOCK
            if self.writes_variables:
                with lock:
                    self._walk(space, arguments, arrays, cells, boxes, lock)
            else:
                self._walk(space, arguments, arrays, cells, boxes, lock)
        finally:
            if len(idle) < self.table.threads:
                idle.append(space)
        return [output(arguments, results, boxes) for output in self._outputs]

    def _walk(
        self,
        space: Workspace,
        arguments: Sequence[Tensor],
        arrays: list[Array],
        cells: list[Cell],
        boxes: Boxes,
        lock: Any,
    ) -> None:
        if cells:
            with lock:
                bound = (*arrays, *self._bind(cells))
                versions = list(map(_version_of, cells[: self.read_only])) if self.start else None
        else:
            bound, versions = tuple(arrays), [] if self.start else None
        position, space.versions = self.start if versions == space.versions else 0, None
        sharing, began = self.sharing, perf_counter_ns()
        while True:
            position = self.runtime.walk(space.address, position, bound, sharing.threshold if sharing else 0)
            if position == self.end:
                if sharing:
                    sharing.observe(perf_counter_ns() - began)
                space.versions = versions
                return
            left_at = position
            position = self._kernel_runs.serve(
                position, arguments, boxes, functools.partial(self._view, space, bound, (), lock)
            )
            step = self.table.python_steps.get(position)
            if step is None and position > left_at:
                continue  # kernels change no variable
            del bound  # or the variables would seem to be shared, and be copied
            view = functools.partial(self._view, space, arrays, cells, lock)
            # With no step to serve, it paused for signal handlers to run.
            while step is not None:
                self._serve(step, arguments, boxes, view, lock)
                position = self._kernel_runs.serve(position + 1, arguments, boxes, view)
                step = self.table.python_steps.get(position)
            with lock:
                bound = (*arrays, *self._bind(cells))

    def _bind(self, cells: list[Cell]) -> list[Array]:
        """The variables' arrays: contiguous, and nobody else's if the plan writes them. Hold their lock."""
        if self.writes_variables:
            version = next(storage.versions)
            for cell in cells[self.read_only :]:
                cell.version = version
        if all(map(_is_owned, cells)):
            arrays = list(map(_array_of, cells))
            if not self.writes_variables or max(map(sys.getrefcount, arrays[self.read_only :])) == _UNSHARED:
                return arrays
            del arrays
        return [
            cell.array if cell.owned and at < self.read_only else cell.writable()
            for at, cell in enumerate(cells)
        ]

    def _view(
        self, space: Workspace, arrays: Sequence[Array], cells: Any, lock: Any, buffer: Buffer
    ) -> Array:
        """A buffer's memory. `cells` are the variables whose arrays do not yet follow in `arrays`."""
        if buffer in space.views:
            return space.views[buffer]
        if buffer.home == "arena":
            space.views[buffer] = np.ndarray(buffer.size, buffer.dtype.numpy, space.arena, buffer.offset)
            return space.views[buffer]
        if buffer.home == "constant":
            return buffer.source
        if cells and buffer.home == "variable":
            with lock:
                arrays = [*arrays, *self._bind(cells)]
        return arrays[self.table.numbers[buffer]].reshape(-1)

    def _serve(
        self,
        step: Step,
        arguments: Sequence[Tensor],
        boxes: Boxes,
        view: Callable[[Buffer], Array],
        lock: Any,
    ) -> None:
        inputs = []
        for position, buffer in enumerate(step.reads):
            if buffer.boxed:
                inputs.append(unbox(buffer, arguments, boxes))
                continue
            array = view(buffer).reshape(step.detail[0].input_shapes[position])
            # A variable that the plan only reads is copied on write, as after any other read.
            is_overwritten = buffer.home == "arena" or buffer in self.table.written
            array = array.copy() if is_overwritten else array
            inputs.append(EagerTensor(array, buffer.dtype))
        releases = self.writes_variables and step.kind == "host" and step.detail[0].touches_variables
        for buffer, tensor in zip(
            step.writes, run_in_python(step, inputs, lock if releases else None), strict=True
        ):
            if buffer.boxed:
                boxes[buffer] = tensor
            else:
                view(buffer)[:] = tensor._storage.reshape(-1)


def _references_when_unshared() -> int:
    holder = [np.empty(1)]  # stands for the cell
    arrays = list(holder)
    return max(map(sys.getrefcount, arrays[:]))


_UNSHARED = _references_when_unshared()
