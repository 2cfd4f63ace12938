"""A finished recording as plain data, from which the trace, the page and the summary are written."""

from __future__ import annotations

import itertools
import linecache
import sys
from typing import Any, NamedTuple

from headrace.compiler.cpu.journal import Event
from headrace.compiler.cpu.limits import Limits, limits_of
from headrace.compiler.cpu.runtime import runtime_for
from headrace.profiler.places import Place
from headrace.profiler.plans import PlanRecord
from headrace.profiler.recording import KINDS, MOST_SITES, MOST_STEPS, OTHERS, Recording

_LONGEST_LINE = 200
Entry = dict[str, Any]


class Occurrence(NamedTuple):
    """A bar on the timeline. Times are nanoseconds, from the start of the profile."""

    lane: int
    begin: int
    duration: int
    site: int
    note: int


class Findings:
    """`sites` has the totals of each op, function and so on for each line, and of each step of each plan.

    Other tables refer to a site, a lane or a note by its position.
    """

    def __init__(self, recording: Recording) -> None:
        self.title = " ".join(getattr(sys, "argv", [])[:1])
        self.duration = recording.ended - recording.began
        self._began = recording.began
        ran = [plan for plan in recording.plans[:] if plan.calls]
        self.limits: Limits | None = limits_of(ran[-1].target) if ran else None
        self.sites: list[Entry] = []
        self.plans: list[Entry] = []
        self.events: list[Occurrence] = []
        self.notes: list[dict[str, str]] = [{}]
        self.dropped: list[str] = []
        self.lanes: list[Entry] = []
        self._lane_of: dict[int, int] = {}

        for lane in list(recording.lanes.values()):
            self._add_lane(
                lane.ident, lane.name, {kind: time for kind, time in lane.spent.items() if time > 0}
            )
        for target in dict.fromkeys(plan.target for plan in ran):
            for number, ident in enumerate(runtime_for(target).worker_idents, 1):
                self._add_lane(ident, f"kernel thread {number}", {})
        self._add_kernel_events(recording, ran)
        self._add_spans(recording)
        self.events.sort(key=lambda event: (event.lane, event.begin, -event.duration))
        if recording.unlisted_plans:
            self.dropped.append(
                f"The kernels of {recording.unlisted_plans:,} plans are not listed, as a profile holds "
                f"{MOST_STEPS:,} steps. Their time is in each thread's total."
            )

    def _add_lane(self, ident: int, name: str, spent: dict[str, int]) -> None:
        self._lane_of[ident % 2**64] = len(self.lanes)
        self.lanes.append({"name": name, "spent": spent})

    def _add_plan(self, plan: PlanRecord) -> dict[int, int]:
        """Returns the site of each step, by the number that events give it."""
        site_of = dict(zip(plan.steps, itertools.count(len(self.sites))))
        for position, step in plan.steps.items():
            total, count = int(plan.ledger.nanoseconds[position]), int(plan.ledger.runs[position])
            site = {key: step[key] for key in ("kind", "name", "detail", "scope", "ops")} | _where(
                step["place"]
            )
            site |= {"count": count, "total": total, "own": total, "plan": len(self.plans)}
            site["inputs"] = [site_of[each] for each in step["inputs"]]
            if count and step["kind"] == "kernel":
                work = step["work"]
                share, limit = work.share_of_peak(total / count, limits_of(plan.target))
                site |= {"flops": work.flops, "bytes": work.bytes, "share": round(share, 4), "limit": limit}
            self.sites.append(site)
        total = int(plan.ledger.nanoseconds.sum())
        self.plans.append(
            {"name": plan.name, "signature": plan.signature, "calls": plan.calls, "total": total}
        )
        return {plan.first + position: site for position, site in site_of.items()}

    def _add_kernel_events(self, recording: Recording, plans: list[PlanRecord]) -> None:
        site_of: dict[int, int] = {}
        for plan in plans:
            plan.describe(recording.callers)
            site_of |= self._add_plan(plan)
        events = recording.journal.events()[:, [Event.STEP, Event.THREAD, Event.BEGIN, Event.END]].tolist()
        for step, ident, begin, end in events:
            self._add_event(site_of.get(step), ident, begin, end, 0)
        if recording.journal.dropped:
            self._note_dropped("kernel", len(events), recording.journal.dropped, events[-1][-1])

    def _add_spans(self, recording: Recording) -> None:
        site_of = {}
        for tally in list(recording.tallies.values()):
            site_of[tally] = len(self.sites)
            kind, name, detail, place = tally.site
            totals = {"count": tally.count, "total": tally.total, "own": tally.own}
            self.sites.append({"kind": kind, "name": name, "detail": detail} | _where(place) | totals)
        note_numbers: dict[str, int] = {"None": 0}
        for kind, events in recording.events.items():
            for tally, ident, begin, end, note in events[:]:
                number = note_numbers.setdefault(repr(note or None), len(self.notes))
                if number == len(self.notes):
                    self.notes.append(note if isinstance(note, dict) else {"input shapes": _shapes(note)})
                self._add_event(site_of.get(tally), ident, begin, end, number)
            if recording.dropped[kind]:
                self._note_dropped(kind, len(events), recording.dropped[kind], events[-1][3])
        if any(tally.site[1] == OTHERS for tally in site_of):
            self.dropped.append(f"Names and lines after the first {MOST_SITES:,} are counted as {OTHERS}.")

    def _add_event(self, site: int | None, ident: int, begin: int, end: int, note: int) -> None:
        lane = self._lane_of.get(ident % 2**64)
        if site is not None and lane is not None:  # else a call that outlasted the profile has just made it
            self.events.append(Occurrence(lane, begin - self._began, end - begin, site, note))

    def _note_dropped(self, kind: str, kept: int, dropped: int, last: int) -> None:
        self.dropped.append(
            f"For {KINDS[kind]}, the timeline holds the first {kept:,} events, up to "
            f"{(last - self._began) / 1e9:.3f} s, and drops {dropped:,}. The totals count them all."
        )

    def breakdown(self) -> dict[str, int]:
        """The nanoseconds of the starting thread by kind, largest first. They add up to the duration."""
        spent = self.lanes[0]["spent"]
        spent = spent | {"other": max(0, self.duration - sum(spent.values()))}
        return dict(sorted(spent.items(), key=lambda item: -item[1]))

    def costliest(self, kind: str) -> list[Entry]:
        sites = (site for site in self.sites if site["kind"] == kind and site["count"])
        return sorted(sites, key=lambda site: -site["total"])


def _where(place: Place) -> Entry:
    file, line = place
    return {"file": file, "line": line, "code": linecache.getline(file, line).strip()[:_LONGEST_LINE]}


def _shapes(shapes: list[Any]) -> str:
    return ", ".join("?" if shape is None else str(list(shape)) for shape in shapes)
