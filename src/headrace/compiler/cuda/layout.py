"""Where a plan's buffers lie on the GPU."""

from __future__ import annotations

from headrace.compiler.cuda.card import MAILBOX_BYTES
from headrace.compiler.cuda.point import ceiling
from headrace.compiler.cuda.schedule import Call, Launch, Loop, Schedule, Wait
from headrace.compiler.plan import Plan
from headrace.compiler.steps import Buffer

_ALIGNMENT = 256  # bytes
_LARGEST_APART = 128 << 20  # up to here no buffers share space, so that their steps need not wait
_LARGEST_MAILED = 256
_FEW_LAUNCHES = 3  # up to here a graph saves less than moving the arguments into its arena costs


def _rounded(size: int, alignment: int = _ALIGNMENT) -> int:
    return ceiling(max(size, 1), alignment) * alignment


class Layout:
    """A graph has addresses built in, so a plan that `replays` has its arguments and results in the arena.

    `offsets` has the buffers in the arena, and `mailed` the results that kernels write to the host's memory.
    """

    def __init__(self, plan: Plan, schedule: Schedule, is_single_op: bool) -> None:
        items, steps = schedule.everything, plan.steps
        is_long = not is_single_op and sum(isinstance(item, Launch | Call) for item in items) > _FEW_LAUNCHES
        self.replays = is_long or any(isinstance(item, Loop) for item in items)
        self.written = {buffer for step in steps for buffer in step.writes + step.updates}
        used = dict.fromkeys(each for step in steps for each in step.reads + step.writes + step.updates)
        served = {item.step for item in items if isinstance(item, Wait) and item.step}
        on_card = {each for step in steps if step not in served for each in step.reads} | self.written

        def at_home(home: str) -> list[Buffer]:
            return [buffer for buffer in used if buffer.home == home and not buffer.boxed]

        self.arguments = [buffer for buffer in at_home("argument") if buffer in on_card]
        self.constants = [buffer for buffer in at_home("constant") if buffer in on_card]
        self.variables = sorted(at_home("variable"), key=self.written.__contains__)
        self.read_only = sum(buffer not in self.written for buffer in self.variables)
        self.mailed = {} if served else _mailed(plan, at_home("result"))
        self.results = [buffer for buffer in at_home("result") if buffer not in self.mailed]

        arena = at_home("arena")
        self.is_apart = sum(_rounded(buffer.nbytes) for buffer in arena) <= _LARGEST_APART
        self.offsets = {} if self.is_apart else {buffer: buffer.offset for buffer in arena}
        self.size = 0 if self.is_apart else _rounded(plan.arena_bytes)
        self._append(arena * self.is_apart + (self.arguments + self.results) * self.replays)
        start = end = self.size
        for _, copies in schedule.checks:  # only one of them is ever filled
            self.size = start
            self._append(list(copies.values()))
            end = max(end, self.size)
        self.size = end

    def _append(self, buffers: list[Buffer]) -> None:
        for buffer in buffers:
            self.offsets[buffer] = self.size
            self.size += _rounded(buffer.nbytes)


def _mailed(plan: Plan, results: list[Buffer]) -> dict[Buffer, int]:
    """Small results that no step reads back, such as a loss, with their offsets in the mailbox."""
    needed = {each for step in plan.steps for each in step.reads + step.updates}
    needed.update(each for step in plan.steps if step.kind == "host" for each in step.writes)
    mailed, end = {}, 16  # the number of a failed check comes first
    for buffer in results:
        if buffer not in needed and buffer.nbytes <= min(_LARGEST_MAILED, MAILBOX_BYTES - end - 16):
            mailed[buffer] = end
            end += _rounded(buffer.nbytes, 16)
    return mailed
