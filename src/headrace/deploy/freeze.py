"""Makes a plan stand alone: nothing is left for Python, and what the weights decide is computed now."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.compiler.arena import lay_out
from headrace.compiler.cpu.runner import Runner
from headrace.compiler.cpu.table import Table
from headrace.compiler.cpu.target import current_target
from headrace.compiler.plan import Plan
from headrace.compiler.sizes import Templates
from headrace.compiler.steps import Buffer, Step
from headrace.core.tensor import Array, Tensor
from headrace.deploy.interface import CannotBuild

_MOST_LISTED = 10


def buffers_of(steps: Sequence[Step]) -> list[Buffer]:
    """The buffers that these steps use, in the order of their first use."""
    return list(dict.fromkeys(buffer for step in steps for buffer in step.reads + step.writes + step.updates))


def refuse_host_steps(plan: Plan) -> None:
    """Raise if any step needs Python, other than to report a failed check."""
    reasons: dict[str, str] = {}
    for step in plan.steps:
        if step.kind == "host" and (step.detail[0].reason or step.is_direct_call):
            reason = step.detail[0].reason or "its kernel is a function of this process"
            reasons.setdefault(step.origins[0].op, reason)
    if reasons:
        lines = [f"  {op}: {reason}" for op, reason in reasons.items()]
        if len(lines) > _MOST_LISTED:
            lines[_MOST_LISTED:] = [f"  and {len(lines) - _MOST_LISTED} more"]
        advice = "Export the model without them, and do that work in the program that calls it."
        raise CannotBuild("\n".join(["These ops need Python at run time:", *lines, advice]))


def freeze(plan: Plan, arguments: Sequence[Tensor]) -> Plan:
    """The plan without its prologue. It takes over `plan`'s buffers.

    The prologue's results, and the variables that are only read, become constants. The `source` of a
    variable that is assigned becomes its present array.
    """
    split = plan.steps.index(plan.start)
    prologue, steps = plan.steps[: split + 1], _observable(plan.steps[split:])
    buffers = buffers_of(steps)
    kept = [buffer for buffer in buffers if buffer.is_kept and buffer.home == "arena"]
    for buffer, array in zip(
        kept, _run_prologue(plan._replace(steps=prologue), kept, arguments), strict=True
    ):
        buffer.home, buffer.source = "constant", array

    assigned = {buffer for step in steps for buffer in step.writes + step.updates}
    for buffer in buffers:
        if buffer.home == "variable":
            handle = buffer.source.handle
            buffer.source = (arguments[handle] if type(handle) is int else handle)._storage[()].read()
            buffer.home = "variable" if buffer in assigned else "constant"
    return plan._replace(steps=steps, arena_bytes=lay_out(steps, buffers, reuse=True))


def _observable(steps: list[Step]) -> list[Step]:
    """The steps that can affect a result or a check, in this call or a later one.

    C cannot read variables, so the seed that Keras advances for a dropout that is off need not be state.
    """
    kept = {step for step in steps if not step.writes + step.updates}
    needed = {buffer for buffer in buffers_of(steps) if buffer.home == "result"}
    needed.update(buffer for step in kept for buffer in step.reads)
    settled = False
    while not settled:
        settled = True
        for step in reversed(steps):
            if step not in kept and not needed.isdisjoint(step.writes + step.updates):
                kept.add(step)
                needed.update(step.reads + step.updates)
                settled = False
    return [step for step in steps if step in kept]


def _run_prologue(plan: Plan, wanted: list[Buffer], arguments: Sequence[Tensor]) -> list[Array]:
    """Kernels are the same on every processor, so this one can compute for the target."""
    if not wanted:
        return []
    for buffer in wanted:
        buffer.home = "result"
    plan = plan._replace(outputs=[(buffer, (buffer.size,)) for buffer in wanted])
    runner = Runner(plan, Table(plan, current_target(), Templates(), threaded=False), [])
    return [tensor._storage for tensor in runner(arguments, runner.cells(arguments))]
