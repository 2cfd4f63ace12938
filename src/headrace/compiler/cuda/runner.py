"""Runs a plan on the GPU: binds each call's tensors, launches graphs or kernels, and serves host steps."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from headrace.compiler.cpu.memory import constant_identity
from headrace.compiler.cuda import values
from headrace.compiler.cuda.api import driver
from headrace.compiler.cuda.card import Memory, card
from headrace.compiler.cuda.graphs import Graph
from headrace.compiler.cuda.layout import Layout
from headrace.compiler.cuda.point import THREADS
from headrace.compiler.cuda.schedule import (
    FLAG,
    Branch,
    Call,
    Item,
    Launch,
    Loop,
    Schedule,
    Stretch,
    Wait,
    in_stretches,
)
from headrace.compiler.cuda.values import GpuTensor, held
from headrace.compiler.host import cells_of, run_in_python, unbox
from headrace.compiler.plan import Plan
from headrace.compiler.steps import Buffer, Step
from headrace.core import errors, storage
from headrace.core.storage import Cell
from headrace.core.tensor import EagerTensor, Tensor

_MOST_GRAPHS = 8  # of one stretch: one for each arena and set of variables that it has met
_LARGEST_FETCHED = 64 << 10  # bytes: a host step's larger operands stay on the GPU until it reads them

_constants: weakref.WeakValueDictionary[Hashable, Memory] = weakref.WeakValueDictionary()


class Workspace:
    """The arena of one call at a time. All plans of a function take turns in it."""

    def __init__(self) -> None:
        self.arena: Memory | None = None
        self.tenant: Layout | None = None
        self.addresses: dict[Buffer, int] = {}
        self.variables: tuple[int, ...] | None = None  # their addresses, as `addresses` has them
        self.staged: dict[Buffer, weakref.ref[Tensor]] = {}  # the argument that each place still holds
        self.versions: list[int] | None = None  # of the variables from which the prologue was computed

    def move_in(self, layout: Layout, fixed: dict[Buffer, int]) -> None:
        self.tenant, self.variables, self.staged, self.versions = None, None, {}, None
        if self.arena is None or self.arena.size < layout.size:
            self.arena = None  # so that both are not held at once
            self.arena = Memory(layout.size)
        start = self.arena.address
        self.addresses = fixed | {buffer: start + offset for buffer, offset in layout.offsets.items()}
        self.tenant = layout


class Runner:
    """`idle` holds the function's workspace between calls. Calls that overlap each get their own."""

    def __init__(
        self, plan: Plan, schedule: Schedule, layout: Layout, idle: list[Workspace], side_by_side: bool
    ) -> None:
        self.plan, self.schedule, self.layout, self.idle = plan, schedule, layout, idle
        self.side_by_side = side_by_side and layout.is_apart
        schedule.load()
        parts = schedule.prologue, schedule.body
        self.prologue, self.body = map(in_stretches, parts) if layout.replays else parts
        self._constants = {buffer: _constant(buffer.source) for buffer in layout.constants}
        self.fixed = {buffer: memory.address for buffer, memory in self._constants.items()}
        self.fixed |= {buffer: card().mailbox_address + offset for buffer, offset in layout.mailed.items()}

    def cells(self, arguments: Sequence[Tensor]) -> list[Cell]:
        """The variables that the plan uses, for these arguments."""
        return cells_of([buffer.source.handle for buffer in self.layout.variables], arguments)

    def __call__(self, arguments: Sequence[Tensor], cells: list[Cell]) -> list[Tensor]:
        with storage.lock:
            space = self.idle.pop() if self.idle else Workspace()
            try:
                return _Run(self, space, arguments, cells).outputs()
            finally:
                self.idle[:] = [space]


def _constant(array: Any) -> Memory:
    key = constant_identity(array)
    memory = _constants.get(key)
    if memory is None:
        memory = _constants[key] = Memory(array.nbytes)
        card().upload(memory.address, array)
    return memory


class _Run:
    """One call. Work is put on the stream without waiting, until Python needs to know something."""

    def __init__(self, runner: Runner, space: Workspace, arguments: Sequence[Any], cells: list[Cell]) -> None:
        self.runner, self.space, self.arguments, self.cells = runner, space, arguments, cells
        self.card, self.layout = card(), runner.layout
        if space.tenant is not self.layout:
            space.move_in(self.layout, runner.fixed)
        self.addresses = space.addresses
        self.boxes: dict[Buffer, Tensor] = {}
        self.memories: dict[Buffer, Memory] = {}
        self.is_bound = self.may_have_failed = False

    def outputs(self) -> list[Tensor]:
        runner, layout, space = self.runner, self.layout, self.space
        self._place_arguments()
        try:
            if runner.prologue:
                versions = [cell.version for cell in self.cells[: layout.read_only]]
                if versions != space.versions:
                    space.versions = None
                    self._walk(runner.prologue)
                    space.versions = versions
            self._walk(runner.body)
            for buffer in layout.results if layout.replays else ():
                self.memories[buffer] = self._copy_of(buffer)
            if layout.mailed or self.may_have_failed:
                self._wait()
        finally:
            if self.may_have_failed:  # it was interrupted, and must leave no flag for the next call
                self.card.wait()
                self.card.clear_failure()
        return [self._output(output) for output in runner.plan.outputs]

    def _place_arguments(self) -> None:
        layout, staged = self.layout, self.space.staged
        if not layout.replays:
            self.memories = {each: values.memory_of(self.arguments[each.source]) for each in layout.arguments}
            self.memories |= {buffer: Memory(buffer.nbytes) for buffer in layout.results}
            self.addresses.update((buffer, memory.address) for buffer, memory in self.memories.items())
            return
        for buffer in layout.arguments:
            tensor, last = self.arguments[buffer.source], staged.pop(buffer, None)
            if last is None or last() is not tensor:  # a tensor never changes
                values.write(self.addresses[buffer], tensor)
            staged[buffer] = weakref.ref(tensor)

    def _bind(self) -> None:
        found = values.bind(self.cells, self.layout.read_only)
        if found != self.space.variables:
            self.addresses.update(zip(self.layout.variables, found, strict=True))
            self.space.variables = found
        self.is_bound = True

    def _walk(self, items: list[Item]) -> None:
        for item in items:
            if not self.is_bound:
                self._bind()
            if isinstance(item, Stretch):
                self._replay(item)
            elif isinstance(item, Launch):
                self.may_have_failed |= FLAG in item.writes
                grid, parameters = (item.blocks, 1, 1, THREADS, 1, 1), item.parameters(self.addresses)
                driver.cuLaunchKernel(item.function, *grid, 0, self.card.stream, parameters, None)
            elif isinstance(item, Call):
                item.run(self.addresses)
            elif isinstance(item, Loop):
                while self._holds(item.condition):
                    self._walk(item.body)
            elif isinstance(item, Branch):
                self._walk(item.sides[not self._holds(item.condition)])
            elif isinstance(item, Wait):
                if self.may_have_failed:
                    self._wait()
                if item.step is not None:
                    self._serve(item.step)

    def _replay(self, stretch: Stretch) -> None:
        key = self.space.arena.address, self.space.variables  # type: ignore[union-attr]
        if key not in stretch.graphs:
            if len(stretch.graphs) >= _MOST_GRAPHS:
                del stretch.graphs[next(iter(stretch.graphs))]
            stretch.graphs[key] = self._build(stretch)
        if (graph := stretch.graphs[key]) is None:
            return self._walk(stretch.items)
        self.may_have_failed |= bool(self.runner.schedule.checks)
        driver.cuGraphLaunch(graph.handle, self.card.stream)

    def _build(self, stretch: Stretch) -> Graph | None:
        try:
            return Graph(stretch.items, self.addresses, self.runner.side_by_side)
        except errors.InternalError as error:  # a library may record what a loop's body cannot hold
            message = f"CUDA refused a graph, so its kernels are launched one by one: {error.message}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
            return None

    def _wait(self) -> None:
        """Until the work so far is done. Raises the error of a check that has failed."""
        self.card.wait()
        if number := self.card.failure.value:
            self.card.clear_failure()
            self.may_have_failed = False
            step, copies = self.runner.schedule.checks[number - 1]
            run_in_python(step, self._inputs(step, copies))
        self.may_have_failed = False

    def _holds(self, condition: Buffer) -> bool:
        if not self.is_bound:
            self._bind()
        if self.may_have_failed:
            self._wait()
        return bool(self._tensor(condition, ())._storage)

    def _copy_of(self, buffer: Buffer) -> Memory:
        memory = Memory(buffer.nbytes)
        self.card.copy(memory.address, self.addresses[buffer], buffer.nbytes)
        return memory

    def _tensor(self, buffer: Buffer, shape: Any) -> Tensor:
        """A buffer's present value."""
        if buffer.boxed:
            return unbox(buffer, self.arguments, self.boxes)._twin()
        if buffer.home == "argument":
            return values.reshaped(self.arguments[buffer.source], shape)
        if buffer.home == "constant":
            return held(buffer.source.reshape(shape), buffer.dtype)
        if buffer.nbytes > _LARGEST_FETCHED:
            return GpuTensor(self._copy_of(buffer), shape, buffer.dtype)
        return held(self.card.download(self.addresses[buffer], shape, buffer.dtype.numpy), buffer.dtype)

    def _inputs(self, step: Step, copies: dict[Buffer, Buffer]) -> list[Tensor]:
        shapes = step.detail[0].input_shapes if step.kind == "host" else [None]
        return [
            self._tensor(copies.get(each, each), shape)
            for each, shape in zip(step.reads, shapes, strict=True)
        ]

    def _serve(self, step: Step) -> None:
        if step.is_direct_call:
            inputs = [np.ascontiguousarray(self._tensor(each, (each.size,))._storage) for each in step.reads]
            *arrays, status = (np.empty(each.size, each.dtype.numpy) for each in step.writes)
            status[0] = step.detail[0].direct.call.status(inputs + arrays)
            results: Any = map(EagerTensor, [*arrays, status], (each.dtype for each in step.writes))
        else:
            # As on the CPU, other threads get at the variables unless this plan is in the midst of updates.
            is_updating = self.layout.read_only < len(self.cells)
            releases = step.kind == "host" and (step.detail[0].touches_variables or not is_updating)
            results = run_in_python(step, self._inputs(step, {}), storage.lock if releases else None)
            self.card = card()
            if releases:
                self._bind()
        for buffer, tensor in zip(step.writes, results, strict=True):
            if buffer.boxed:
                self.boxes[buffer] = tensor
            else:
                values.write(self.addresses[buffer], tensor)

    def _output(self, output: Any) -> Tensor:
        if isinstance(output, EagerTensor):
            return held(output._storage, output.dtype)
        buffer, shape = output
        if (offset := self.layout.mailed.get(buffer)) is not None:
            return held(np.ndarray(shape, buffer.dtype.numpy, self.card.mailbox, offset).copy(), buffer.dtype)
        if buffer.home == "result" and not buffer.boxed:
            return GpuTensor(self.memories[buffer], shape, buffer.dtype)
        return self._tensor(buffer, shape)
