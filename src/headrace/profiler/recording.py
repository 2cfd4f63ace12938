"""What one profile holds while it is taken. Every part is bounded, and totals outlast the timeline."""

from __future__ import annotations

import collections
import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from headrace.compiler.cpu.journal import Journal, now
from headrace.compiler.cpu.runner import Runner
from headrace.core.graph import Graph, Node
from headrace.core.tensor import Tensor
from headrace.profiler.places import NOWHERE, Place, current_place
from headrace.profiler.plans import PlanRecord

MOST_SITES = 20_000
MOST_STEPS = 50_000  # in all plans together
OTHERS = "(others)"

# The kinds of span. Whatever runs inside the last three counts as part of them.
KINDS = {
    "kernel": "native kernels",
    "collective": "collectives",
    "step": "Python steps",
    "op": "eager ops",
    "call": "function calls",
    "mark": "your traces",
    "python": "Python functions",
    "input": "waits for input",
    "trace": "tracing",
    "compile": "compiling",
}
_PHASES = frozenset(["input", "trace", "compile"])

Site = tuple[str, str, str, Place]  # kind, name, detail, place


@dataclass(eq=False, slots=True)
class Tally:
    """All spans of one site. `own` leaves out the nanoseconds of the spans inside them."""

    site: Site
    count: int = 0
    total: int = 0
    own: int = 0


class Lane:
    """A thread."""

    def __init__(self) -> None:
        self.ident, self.name = threading.get_ident(), threading.current_thread().name
        self.open: Span | None = None
        self.spent: dict[str, int] = dict.fromkeys(KINDS, 0)


class Recording:
    """The timeline keeps the first `most_events` of each kind. It begins in `delay` nanoseconds."""

    def __init__(self, most_events: int, delay: int = 0) -> None:
        self.most_events, self.journal = most_events, Journal(most_events)
        self.lanes: dict[int, Lane] = {}
        self.tallies: dict[Site, Tally] = {}
        self.events: dict[str, list[tuple[Tally, int, int, int, Any]]] = {kind: [] for kind in KINDS}
        self.dropped: collections.Counter[str] = collections.Counter()
        self.plans: list[PlanRecord] = []
        self.unlisted_plans = self.steps = 0
        # For a node that a library made, the user's line that led to it.
        self.callers: weakref.WeakKeyDictionary[Node, Place] = weakref.WeakKeyDictionary()
        self._plan_of: weakref.WeakKeyDictionary[Runner, PlanRecord | None] = weakref.WeakKeyDictionary()
        self._lock = threading.Lock()
        self.lane()  # the starting thread comes first
        self.began = self.ended = now() + delay

    def end(self) -> None:
        self.ended = max(now(), self.began)

    def lane(self) -> Lane:
        ident = threading.get_ident()
        return self.lanes.get(ident) or self.lanes.setdefault(ident, Lane())

    def add(self, site: Site, lane: Lane, begin: int, end: int, own: int, note: Any = None) -> None:
        """Count a span. Its `note` is a dict of texts, or a list of the shapes of its inputs."""
        if begin < self.began:
            return
        kind, tally = site[0], self.tallies.get(site)
        if tally is None:
            site = site if len(self.tallies) < MOST_SITES else (kind, OTHERS, "", NOWHERE)
            tally = self.tallies.setdefault(site, Tally(site))
        tally.count += 1
        tally.total += end - begin
        tally.own += own
        if len(events := self.events[kind]) < self.most_events:
            events.append((tally, lane.ident, begin, end, note))
        else:
            self.dropped[kind] += 1

    def here_and_now(self) -> tuple[Place, Lane, int]:
        return current_place(), self.lane(), now()

    def add_until_now(self, site: Site, lane: Lane, begin: int, note: Any = None) -> None:
        """Count a span that need not nest with the others, and takes no time from them."""
        self.add(site, lane, begin, now(), 0, note)

    def plan(self, runner: Runner, span: Span | None, arguments: Sequence[Tensor]) -> PlanRecord | None:
        """The record of a plan, which is named after the span in which it is first seen."""
        try:
            return self._plan_of[runner]
        except KeyError:
            pass
        with self._lock:
            record, rows = None, len(runner.table.rows)
            if self.steps + rows > MOST_STEPS:
                self.unlisted_plans += 1
            else:
                name, graph = (span.name, span.graph) if span else ("function", None)
                record = PlanRecord(name, graph, runner, arguments, self.journal, self.steps)
                self.plans.append(record)
                self.steps += rows
            return self._plan_of.setdefault(runner, record)


class Span:
    """A block that is timed. One with no name only counts towards its thread's time."""

    __slots__ = "begin detail end graph inside kind lane name note outer phase place recording".split()

    def __init__(self, recording: Recording, kind: str, name: str = "", place: Place | None = None) -> None:
        self.recording, self.kind, self.name = recording, kind, name
        self.place = place or (current_place() if name else NOWHERE)
        self.detail, self.inside = "", 0
        self.note: Any = None
        self.graph: Graph | None = None

    def __enter__(self) -> Span:
        self.lane = lane = self.recording.lane()
        self.outer = outer = lane.open
        self.phase: str = self.kind if self.kind in _PHASES else outer.phase if outer else ""
        lane.open, self.begin = self, now()
        return self

    def __exit__(self, *exception: object) -> None:
        self.end = end = now()
        self.lane.open, own = self.outer, end - self.begin - self.inside
        if self.outer:
            self.outer.inside += end - self.begin
        self.lane.spent[self.phase or self.kind] += own
        if self.name:
            site = self.kind, self.name, self.detail, self.place
            self.recording.add(site, self.lane, self.begin, end, own, self.note)
