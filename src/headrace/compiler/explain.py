"""Describes a plan in words, and times its steps."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.compiler.cpu.journal import Journal, Ledger
from headrace.compiler.cpu.limits import Limits, limits_of, work_of
from headrace.compiler.cpu.runner import Runner, Workspace
from headrace.compiler.cpu.walker import Frame
from headrace.compiler.ir import Origin
from headrace.compiler.kernel import Kernel
from headrace.compiler.steps import Step
from headrace.core.tensor import Tensor

Timings = dict[Step, tuple[float, int]]


def time_steps(runner: Runner, arguments: Sequence[Tensor], calls: int) -> Timings:
    """Each step's nanoseconds in a call (lower quartile), and its runs. Variables are put back."""
    cells = runner.cells(arguments)
    values = [cell.read() for cell in cells[runner.read_only :]]
    ledgers = [Ledger(Journal(0), len(runner.table.rows)) for _ in range(calls + 1)]
    space = Workspace()
    timed = Runner(runner.plan, runner.table, [space])
    timed.sharing = None
    space.move_in(timed)
    try:
        for ledger in ledgers:
            space.frames[timed][Frame.LEDGER] = ledger.address
            timed(arguments, cells)
    finally:
        for cell, value in zip(cells[runner.read_only :], values, strict=True):
            cell.replace(value)
    times, runs = np.quantile([(each.nanoseconds, each.runs) for each in ledgers[1:]], 0.25, axis=0)
    return {
        step: (time, int(count)) for step, time, count in zip(runner.table.steps, times, runs) if count >= 1
    }


def describe(name: str, runner: Runner, timings: Timings | None = None) -> str:
    steps = runner.plan.steps
    kernels = [step for step in steps if step.kind == "kernel"]
    lines = [
        f"{name}: {len(kernels)} kernels, an arena of {runner.plan.arena_bytes:,} bytes, "
        f"{len(runner.table.exits)} steps that leave native code"
    ]
    if not timings:
        return "\n".join(lines + [line for _, line in _step_lines(runner)])
    limits = limits_of(runner.table.target)
    heading = f"{'us':>9} {'GFLOP/s':>8} {'KB':>8} {'GB/s':>6} {'share of peak':>14}"
    lines += [f"peak: {limits}", heading]
    for step, line in _step_lines(runner):
        lines.append(
            (_speed(step, *timings[step], limits) if step in timings else "").ljust(len(heading)) + line
        )
    lines.append(f"{sum(time for time, _ in timings.values()) / 1e3:9.1f} in all")
    return "\n".join(lines)


def _speed(step: Step, nanoseconds: float, runs: int, limits: Limits) -> str:
    work, each = work_of(step), max(nanoseconds / runs, 1)
    rate = f"{work.flops / each:.0f}" if work.flops else ""
    share, limit = work.share_of_peak(each, limits)
    speed = f"{nanoseconds / 1e3:9.1f} {rate:>8} {work.bytes / 1e3:8.0f} {work.bytes / each:6.0f}"
    return speed if step.kind == "host" else f"{speed} {share:6.0%} {limit}"


def _step_lines(runner: Runner) -> list[tuple[Any, str]]:
    steps = runner.plan.steps
    lines: list[tuple[Any, str]] = []
    open_blocks: list[Step] = []  # the label at which each ends
    positions = {step: position for position, step in enumerate(steps)}
    loop_heads = {
        step.detail for step in steps if step.kind == "jump" and positions[step.detail] < positions[step]
    }
    for previous, step in zip([None, *steps], steps, strict=False):
        indent = "  " * (1 + len(open_blocks))
        if step is runner.plan.start and lines:
            lines.append((step, indent + "(the steps above run only after a variable has changed)"))
        elif step.kind == "unless":
            lines.append((step, indent + ("loop:" if previous in loop_heads else "if:")))
            open_blocks.append(step.detail)
        elif step.kind == "jump" and step.detail not in loop_heads:
            open_blocks[-1] = step.detail
            lines.append((step, indent[2:] + "else:"))
        elif step.kind == "label" and open_blocks and step is open_blocks[-1]:
            open_blocks.pop()
            if lines[-1][0].kind == "jump":
                lines.pop()
        elif step.kind in ("kernel", "copy", "host"):
            lines.append((step, indent + describe_step(step, runner)))
    return lines


def describe_step(step: Step, runner: Runner) -> str:
    if step.is_direct_call:
        return f"call {step.detail[0].direct.call.name}: {_ops(step.origins)}"
    if step.kind == "host":
        reason = step.detail[0].reason
        return f"PYTHON {_ops(step.origins)}: {reason}" if reason else f"raise from {_ops(step.origins)}"
    if step.kind == "copy" and step.writes[0].boxed:
        return "PYTHON moves a value that it holds"
    threads = f" on {runner.table.threads} threads" if runner.table.is_shared(step) else ""
    if step.kind == "copy":
        return f"copy {step.writes[0].nbytes:,} bytes{threads}"
    return f"{describe_loops(step.detail)}{threads}: {_ops(step.origins)}"


def describe_loops(kernel: Kernel) -> str:
    """Such as `product [128, 512] over [784]`."""
    kinds = {store.kind for store in kernel.stores}
    product = "Winograd product" if kernel.pattern else "product"
    kind = product if kernel.dot else next((each for each in ("reduce", "scan") if each in kinds), "map")
    kept, reduced = (
        [axis.extent for axis in kernel.axes if axis.reduced is wanted] for wanted in (False, True)
    )
    return f"{kind} {kept}" + (
        f" over {reduced}" if reduced else f" {kernel.repeats} times" * (kernel.repeats > 1)
    )


def _ops(origins: tuple[Origin, ...]) -> str:
    counts = Counter(origin.op for origin in origins)
    names = ", ".join(name if count == 1 else f"{name} x{count}" for name, count in counts.items())
    source = origins[0].source
    return f"{names} ({os.path.basename(source.file)}:{source.line})"
