"""The methods that are swapped for timed ones while a profile is taken, and so cost nothing otherwise."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any

from headrace.compiler.cpu.journal import now
from headrace.compiler.cpu.kernel_runs import KernelRuns
from headrace.compiler.cpu.runner import Runner, Workspace
from headrace.compiler.cpu.walker import Frame
from headrace.compiler.executable import Executable
from headrace.compiler.steps import Step
from headrace.core.context import context
from headrace.core.graph import Node
from headrace.core.op import Op
from headrace.core.tensor import Tensor
from headrace.data.iterator import Position
from headrace.function.polymorphic import Function
from headrace.profiler.places import current_place, owner_of
from headrace.profiler.plans import is_collective, step_detail, step_name, step_place
from headrace.profiler.recording import Recording, Span

Method = Callable[..., Any]
_MOST_SHAPES = 4
_LONGEST_REASON = 2000


def _run_op(recording: Recording, run: Method, op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> Any:
    outer = recording.lane().open
    if context.graph is not None or (outer and outer.phase == "compile"):  # constants are being folded
        return run(op, inputs, attrs)
    span = Span(recording, "collective" if is_collective(op.name) else "op", op.name)
    span.note = [tensor._shape for tensor in inputs[:_MOST_SHAPES]]
    with span:
        return run(op, inputs, attrs)


def _call(recording: Recording, call: Method, executable: Executable, *arguments: Any) -> Any:
    with Span(recording, "call", executable.graph.name or "function") as span:
        span.graph = executable.graph
        return call(executable, *arguments)


def _trace(recording: Recording, add_trace: Method, function: Function, *arguments: Any) -> Any:
    with Span(recording, "trace", str(getattr(function, "__qualname__", function.__name__))) as span:
        span.detail = "it raised an error"
        concrete = add_trace(function, *arguments)
        span.detail = concrete.trace_reason[:_LONGEST_REASON]
        return concrete


def _make_node(recording: Recording, initialize: Method, node: Node, *arguments: Any) -> None:
    initialize(node, *arguments)
    if context.source is None and owner_of(node.source.file) != "user":
        recording.callers[node] = current_place()


def _compile(
    recording: Recording, compile: Method, executable: Executable, arguments: Sequence[Tensor], *rest: Any
) -> Any:
    with Span(recording, "compile", executable.graph.name or "function") as span:
        span.graph = executable.graph
        runner = compile(executable, arguments, *rest)
        if isinstance(runner, Runner) and (plan := recording.plan(runner, span, arguments)):
            plan.describe(
                recording.callers
            )  # now, so that the recording does not keep a finished model alive
            span.detail = plan.signature
        return runner


def _walk(
    recording: Recording, walk: Method, runner: Runner, space: Workspace, arguments: Any, *rest: Any
) -> Any:
    frame = space.frames[runner]
    # `headrace.explain` brings a ledger of its own.
    plan = None if frame[Frame.LEDGER] else recording.plan(runner, recording.lane().open, arguments)
    span = Span(recording, "kernel")
    if plan is None:
        with span:
            return walk(runner, space, arguments, *rest)
    plan.calls += 1
    frame[Frame.LEDGER], before = plan.ledger.address, plan.time_in_collectives()
    try:
        with span:
            return walk(runner, space, arguments, *rest)
    finally:
        frame[Frame.LEDGER] = 0
        if not span.phase and (waited := plan.time_in_collectives() - before):
            span.lane.spent["kernel"] -= waited
            span.lane.spent["collective"] += waited


def _serve(
    recording: Recording, serve: Method, runner: Runner, step: Step, arguments: Any, *rest: Any
) -> Any:
    span = Span(recording, "step", step_name(step), step_place(step))
    span.detail = step_detail(step)
    with span:
        result = serve(runner, step, arguments, *rest)
    if plan := recording.plan(runner, None, arguments):
        plan.ledger.nanoseconds[runner.table.positions[step]] += span.end - span.begin
        plan.ledger.runs[runner.table.positions[step]] += 1
    return result


def _serve_none(recording: Recording, serve: Method, runs: KernelRuns, position: int, *rest: Any) -> int:
    """Leaves each step of a run to `Runner._serve`, where it is timed by itself."""
    return position


def _next_element(recording: Recording, advance: Method, position: Position) -> Any:
    with Span(recording, "input", "wait for input"):
        return advance(position)


_HOOKS: list[tuple[type, str, Method, int]] = [  # and the least `host_tracer_level` for each
    (Op, "run", _run_op, 2),
    (Executable, "__call__", _call, 1),
    (Executable, "compile", _compile, 1),
    (Function, "_add_trace", _trace, 1),
    (Node, "__init__", _make_node, 1),
    (Runner, "_walk", _walk, 1),
    (Runner, "_serve", _serve, 1),
    (KernelRuns, "serve", _serve_none, 1),
    (Position, "_advance", _next_element, 1),
]


def _as_method(hook: Method, recording: Recording, original: Method) -> Method:
    def method(*args: Any, **kwargs: Any) -> Any:
        if now() < recording.began:
            return original(*args, **kwargs)
        return hook(recording, functools.partial(original, **kwargs) if kwargs else original, *args)

    return method


@contextlib.contextmanager
def engine_recorded(recording: Recording, level: int) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for owner, name, hook, least_level in _HOOKS:
            if level >= least_level:
                original = vars(owner)[name]
                undo.callback(setattr, owner, name, original)
                setattr(owner, name, _as_method(hook, recording, original))
        yield


@contextlib.contextmanager
def python_recorded(recording: Recording) -> Iterator[None]:
    """Records this thread's calls of the user's own functions."""
    earlier, lane, is_on = sys.getprofile(), recording.lane(), True
    begun: list[int] = []

    def listen(frame: FrameType, event: str, _: Any) -> None:
        code = frame.f_code
        if not is_on:  # only this thread can take its listener away, and another may have ended the block
            sys.setprofile(earlier if callable(earlier) else None)
        elif event == "call" and owner_of(code.co_filename) == "user":
            begun.append(now())
        elif event == "return" and begun and owner_of(code.co_filename) == "user":
            site = "python", code.co_qualname, "", (code.co_filename, code.co_firstlineno)
            recording.add_until_now(site, lane, begun.pop())

    sys.setprofile(listen)
    try:
        yield
    finally:
        is_on = False
