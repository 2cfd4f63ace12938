"""Groups the realized values of each block into kernels, and puts these in order."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from headrace.compiler.index import Window
from headrace.compiler.ir import Block, Value
from headrace.compiler.prune import Live
from headrace.compiler.realize import NOTHING, Expression, Realization

_LARGEST_KERNEL = 900  # in expression cost; LLVM's time grows faster than a block's size
_MOST_BUFFERS = 20  # beyond this, the streams evict one another and the pointers leave the registers
_SMALL = 1 << 13  # elements: kernels up to this size are merged even if they share nothing


@dataclass(eq=False)
class Job:
    """Writes `source` to `target`: as a whole, or as the part of a place or scatter that `window` gives."""

    target: Value
    source: Value
    expression: Expression
    window: Window | None = None

    @property
    def kind(self) -> str:
        """`map`, `fill` (the start of a place or scatter), `part`, `reduce`, `scan` or `dot`."""
        if self.window is not None:
            return "part"
        if self.target.op in ("place", "scatter"):
            return "fill"
        return self.target.op if self.target.op in ("reduce", "scan", "dot") else "map"

    @property
    def in_order(self) -> bool:
        return self.kind == "part" and self.target.op == "scatter" and self.target.attr.collides


@dataclass(eq=False)
class Unit:
    """One step: a kernel of `jobs`, or else `node`, which is a load, store, host call, loop or branch."""

    position: tuple[int, int]
    node: Value | None = None
    jobs: list[Job] = field(default_factory=list)
    expression: Expression = NOTHING
    is_followed: bool = False  # something relies on coming after it, so it may not move

    @property
    def lead(self) -> Job:
        """The job that sets the kernel's loops."""
        return next((job for job in self.jobs if job.kind in ("reduce", "scan", "dot")), self.jobs[0])


class Fusion:
    """`units` holds each block's steps, and `written` the values that must reach memory."""

    def __init__(
        self, prologue: Block, root: Block, live: Live, realization: Realization, group: bool
    ) -> None:
        self.live, self.realization, self.group = live, realization, group
        self.units: dict[Block, list[Unit]] = {}
        self.written = set(realization.in_memory)
        read = {*_BlockFusion(self, root).outer_reads, *root.results}
        self.steady = [value for value in read if value.block is prologue]  # what outlives the prologue
        _BlockFusion(self, prologue)


class _BlockFusion:
    """Takes a block's values in order, and joins each to an earlier kernel if it can."""

    def __init__(self, fusion: Fusion, block: Block) -> None:
        self.fusion, self.block, self.realization = fusion, block, fusion.realization
        self.units: list[Unit] = []
        self.producers: dict[Value, list[Unit]] = defaultdict(list)
        self.readers: dict[Value, list[Unit]] = defaultdict(list)
        self.by_size: dict[int, list[Unit]] = defaultdict(list)
        self.fence: list[Unit] = []  # the last step that may raise
        self.clock = itertools.count(1)
        values = fusion.live.by_block[block]
        self.replaces = self._replacements(values)
        for value in values:
            if value in self.realization.realized:
                self._add(value)
        fusion.units[block] = sorted(self.units, key=lambda unit: unit.position)
        self.outer_reads = [value for value in self.readers if value.block is not block]

    def _replacements(self, values: list[Value]) -> dict[Value, Value]:
        """For each new value of a variable or loop variable, the old one, whose memory it should take."""
        replaces, current = {}, {}
        for value in values:
            if value.op == "carry":
                replaces[self.block.results[value.attr]] = value
            elif value.op == "load":
                current[value.attr[0]] = value
            elif value.op == "store":
                replaces[value.inputs[0]] = current.get(value.attr, value)
                current[value.attr] = value.inputs[0]
        return replaces

    def _add(self, value: Value) -> None:
        operand = self.realization.operand
        if value.op in ("const", "input", "carry"):
            return
        if value.op == "result":
            self.producers[value] = self.producers[value.inputs[0]]
        elif value.op == "load":
            after = self.producers[value.attr[1]]  # as early as it can be, so that it holds no kernel back
            self._new(value, Unit((after[0].position[0] if after else 0, next(self.clock)), value))
        elif value.op in ("store", "host", "loop", "branch") or not (value.inputs or value.op == "iota"):
            self._add_node(value)
        elif value.op in ("place", "scatter"):
            self._add_parts(value)
        elif value.op == "dot":
            self._place(Job(value, value, Expression(dict.fromkeys(value.inputs, False), 0, False)))
        elif value.op in ("reduce", "scan"):
            self._place(Job(value, value.inputs[0], operand(value.inputs[0])))
        else:
            self._place(Job(value, value, self.realization.expressions[value]))

    def _add_node(self, node: Value) -> None:
        reads = self.fusion.live.operands(node)
        for block in [node.attr.body] if node.op == "loop" else node.attr if node.op == "branch" else []:
            reads += _BlockFusion(self.fusion, block).outer_reads
        unit = self._new(node, Unit((next(self.clock), 0), node))
        self._note_reads(unit, (value for value in reads if value.block.depth <= self.block.depth))
        if node.op in ("host", "loop", "branch"):
            self.fence = [unit]

    def _add_parts(self, value: Value) -> None:
        base, *rest = value.inputs
        operand, start = self.realization.operand, NOTHING
        after: list[Unit] = []
        if self.realization.is_read(base) and not is_covered(value):
            start = Expression({base: False}, 0, False)
            after = [*self.readers[base]]  # so that the old array is dead, and can be overwritten
        elif not is_covered(value):
            after = [self._place(Job(value, base, operand(base)))]
        if value.op == "scatter":
            self._place(
                Job(value, rest[0], start + operand(rest[0]) + operand(rest[1]), value.attr.window), after
            )
        else:
            for piece, window in zip(rest, value.attr, strict=True):
                self._place(Job(value, piece, start + operand(piece), window), after)

    def _new(self, value: Value, unit: Unit) -> Unit:
        self.units.append(unit)
        self.producers[value].append(unit)
        return unit

    def _note_reads(self, unit: Unit, values: Iterable[Value]) -> None:
        for value in values:
            self.readers[value].append(unit)
            if self.producers[value] != [unit]:
                self.fusion.written.add(value)
            for producer in self.producers[value]:
                producer.is_followed |= producer is not unit

    def _place(self, job: Job, after: Iterable[Unit] = ()) -> Unit:
        strictly_after, not_before = set(after), set[Unit]()
        for value, pointwise in job.expression.reads.items():
            in_registers = pointwise and value.op not in ("place", "scatter", "reduce", "scan")
            (not_before if in_registers else strictly_after).update(self.producers[value])
        if (old := self.replaces.get(job.target)) is not None:
            strictly_after.update(self.fence)
            for reader in self.readers[old]:
                (not_before if reader.expression.reads.get(old) else strictly_after).add(reader)
        needed = strictly_after | not_before
        latest = max((unit.position for unit in needed), default=(0, 0))
        for unit in self._candidates(job) if self.fusion.group else ():
            if (
                unit not in strictly_after
                and (unit.position >= latest or not unit.is_followed)
                and _fits(job, unit)
            ):
                if unit.position < latest:
                    unit.position = next(self.clock), 0
                self.producers[job.target].append(unit)
                break
        else:
            unit = self._new(job.target, Unit((next(self.clock), 0)))
            self.by_size[job.source.size].append(unit)
        unit.jobs.append(job)
        unit.expression += job.expression
        for other in needed - {unit}:
            other.is_followed = True
        self._note_reads(unit, job.expression.reads)
        return unit

    def _candidates(self, job: Job) -> list[Unit]:
        """Kernels worth joining, best first: those that make the job's inputs, then those that read them."""
        size, reads = job.source.size, job.expression.reads
        makers = [unit for value in reads if reads[value] for unit in self.producers[value]]
        makers.sort(key=lambda unit: unit.position, reverse=True)
        siblings = [unit for value in reads if value.size >= size for unit in self.readers[value][:-4:-1]]
        if size <= _SMALL:
            siblings += self.by_size[size][-8:] if size == 1 else self.by_size[size][:-4:-1]
        plain = [
            unit for unit in siblings if unit.jobs and unit.lead.kind != "dot" and not unit.expression.strided
        ]
        return makers + ([] if job.expression.strided else plain)


def _fits(job: Job, unit: Unit) -> bool:
    if not unit.jobs or job.kind in ("dot", "scan") or job.in_order:
        return False
    lead = unit.lead
    if lead.source.size != job.source.size or lead.kind == "scan" or lead.in_order:
        return False
    buffers = len(
        (unit.expression.reads.keys() | job.expression.reads.keys()) - {each.target for each in unit.jobs}
    )
    if unit.expression.cost + job.expression.cost > _LARGEST_KERNEL or (
        buffers > _MOST_BUFFERS and job.source.size > 1
    ):
        return False
    if lead.kind == "dot":
        return job.kind != "reduce" and not job.expression.strided and _runs_along_rows(job.window)
    return job.kind != "reduce" or lead.kind != "reduce" or lead.target.attr[1:] == job.target.attr[1:]


def _runs_along_rows(window: Window | None) -> bool:
    return window is None or not window.dims or window.dims[-1][1] == 1


def is_covered(value: Value) -> bool:
    """Whether a place's pieces leave nothing of its first input."""
    return value.op == "place" and sum(piece.size for piece in value.inputs[1:]) == value.size
