"""A plan as the walker reads it: compiled kernels, and a row of words for each step."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Hashable

import numpy as np

from headrace.compiler.cpu import jit
from headrace.compiler.cpu.direct import adapt
from headrace.compiler.cpu.memory import constant_identity
from headrace.compiler.cpu.point import ENTRY
from headrace.compiler.cpu.runtime import runtime_for
from headrace.compiler.cpu.target import Target
from headrace.compiler.cpu.walker import Kind, Row
from headrace.compiler.plan import Plan
from headrace.compiler.sizes import Templates, without_offsets
from headrace.compiler.steps import Buffer, Step

_WORTH_SHARING = 2_500  # nanoseconds: below this, handing over costs more than a second thread saves
_COPY_BYTES_PER_NANOSECOND = 40
_HOMES = ["argument", "result", "variable", "constant", "arena"]  # each call brings the first three


class Table:
    def __init__(self, plan: Plan, target: Target, templates: Templates, threaded: bool) -> None:
        self.runtime, self.target = runtime_for(target), target
        self.threads = target.threads if threaded else 1
        self.written = {buffer for step in plan.steps for buffer in step.writes + step.updates}
        used = dict.fromkeys(
            buffer for step in plan.steps for buffer in step.reads + step.writes + step.updates
        )
        in_memory = (buffer for buffer in used if not buffer.boxed)
        self.buffers = sorted(
            in_memory, key=lambda buffer: (_HOMES.index(buffer.home), buffer in self.written)
        )
        self.numbers = {buffer: number for number, buffer in enumerate(self.buffers)}

        self.steps: list[Step] = []
        self.positions: dict[Step, int] = {}
        for step in plan.steps:
            self.positions[step] = len(self.steps)
            if step.kind not in ("label", "undefined"):
                self.steps.append(step)
        self.start = self.positions[plan.start]
        self.python_steps: dict[int, Step] = {}
        self._libraries: list[jit.Library] = []  # keeps their code mapped
        self._generalize = templates.for_plan()
        picks: list[int] = []
        rows = [self._row(step, picks) for step in self.steps] + [{Row.KIND: Kind.LEAVE}]
        self.rows = np.array([[row.get(field, 0) for field in range(Row.SIZE)] for row in rows], np.int64)  # type: ignore[call-overload]
        self._picks = np.array([word % 2**64 for word in picks], np.uint64)
        self.rows[self.rows[:, Row.KIND] == Kind.RUN, Row.PICKS] += self._picks.ctypes.data

    def at_home(self, home: str) -> list[Buffer]:
        return [buffer for buffer in self.buffers if buffer.home == home]

    @property
    def nanoseconds(self) -> int:
        """An estimate of the time that one thread needs to run each step after the prologue once."""
        return int(self.rows[self.start :, Row.COST].sum())

    @property
    def exits(self) -> list[Step]:
        """The steps that leave native code, other than to raise."""
        return [step for step in self.python_steps.values() if step.kind == "copy" or step.detail[0].reason]

    @functools.cached_property
    def prologue(self) -> Hashable:
        """Equal for two plans only if their prologues leave the same things in the same places."""
        variables = {buffer: at for at, buffer in enumerate(self.at_home("variable"))}

        def place(buffer: Buffer) -> Hashable:
            if buffer.home == "constant":
                return constant_identity(buffer.source)
            return buffer.home, variables.get(buffer, buffer.offset), buffer.nbytes, buffer.is_kept

        steps = [
            (step.detail, *map(place, step.arguments or step.reads + step.writes))
            for step in self.steps[: self.start]
        ]
        return hashlib.sha256(repr(steps).encode()).digest()

    def is_shared(self, step: Step) -> bool:
        return bool(self.rows[self.positions[step], Row.CHUNKS])

    def _row(self, step: Step, picks: list[int]) -> dict[Row, int]:
        common = {Row.MAY_PAUSE: int(step.may_pause), Row.COST: 2}
        if (step.kind == "host" and not step.is_direct_call) or (
            step.kind == "copy" and step.writes[0].boxed
        ):
            self.python_steps[self.positions[step]] = step
            return {Row.KIND: Kind.LEAVE}
        if step.kind == "jump":
            return common | {Row.KIND: Kind.JUMP, Row.NEXT: self.positions[step.detail]}
        if step.kind == "unless":
            flag = self.numbers[step.reads[0]]
            return common | {Row.KIND: Kind.UNLESS, Row.NEXT: self.positions[step.detail], Row.PICKS: flag}

        if step.kind == "copy":
            buffers, offsets, sizes = step.reads + step.writes, [0, 0], [step.writes[0].nbytes]
            function = self.runtime.library.addresses["copy"]
            nanoseconds, chunks = sizes[0] / _COPY_BYTES_PER_NANOSECOND, 1
        elif step.is_direct_call:
            buffers = step.reads + step.writes
            library, sizes = adapt(step.detail[0].direct.call, len(buffers), self.target)
            self._libraries.append(library)
            function, (nanoseconds, chunks) = library.addresses[ENTRY], library.launch
            offsets = [0] * len(buffers)
        else:
            buffers = step.arguments
            kernel, offsets = without_offsets(step.detail, [buffer.dtype.size for buffer in buffers])
            template, sizes = self._generalize(kernel, step.origins)
            self._libraries.append(library := jit.compile_kernel(template, self.target))
            function, (nanoseconds, chunks) = library.addresses[ENTRY], library.launch
            nanoseconds *= kernel.points * kernel.repeats / (template.points * template.repeats)
        row = {
            Row.KIND: Kind.RUN,
            Row.FUNCTION: function,
            Row.PICKS: 8 * len(picks),
            Row.COST: int(nanoseconds) + 2,
        }
        row[Row.CHUNKS] = chunks if self.threads > 1 and nanoseconds >= _WORTH_SHARING else 0
        for buffer, offset in zip(buffers, offsets, strict=True):
            picks += self.numbers[buffer], offset
        picks += sizes
        return common | row
