"""Lays a plan's buffers out in one block of memory, reusing space once a buffer is dead."""

from __future__ import annotations

from collections import defaultdict

from headrace.compiler.coalesce import live_after
from headrace.compiler.steps import Buffer, Step
from headrace.core.storage import ALIGNMENT

_PAGE = 4096


def lay_out(steps: list[Step], buffers: list[Buffer], reuse: bool) -> int:
    """Set the offset of each arena buffer, and return the arena's size in bytes."""
    first: dict[Buffer, int] = {}
    last: dict[Buffer, int] = {}
    labels: dict[Step, int] = {}
    for position, (step, live) in enumerate(zip(steps, live_after(steps, buffers), strict=True)):
        used = step.reads + step.writes + step.updates
        if step.kind == "label":
            labels[step] = position
        elif step.kind == "jump" and step.detail in labels:
            used = [buffer for buffer in first if live >> buffer.number & 1]  # needed by the next iteration
        for buffer in used:
            if buffer.home == "arena" and not buffer.boxed:
                first.setdefault(buffer, position)
                last[buffer] = len(steps) if buffer.is_kept else position

    born, dying = defaultdict(list), defaultdict(list)
    for buffer, position in first.items():
        born[position].append(buffer)
        dying[last[buffer]].append(buffer)
    heap = _Heap()
    for position in range(len(steps)):
        for buffer in born[position]:
            buffer.offset = heap.take(_footprint(buffer))
        for buffer in dying[position] if reuse else ():
            heap.give(buffer.offset, _footprint(buffer))
    return heap.top


def _footprint(buffer: Buffer) -> int:
    size = max(-(-buffer.nbytes // ALIGNMENT), 1) * ALIGNMENT
    # Streams a whole number of pages apart would compete for the same cache sets.
    return size + 5 * ALIGNMENT if size % _PAGE == 0 else size


class _Heap:
    """Best fit, with neighbouring holes joined."""

    def __init__(self) -> None:
        self.top = 0
        self.holes: dict[int, int] = {}  # end by start, the most recently freed last

    def take(self, size: int) -> int:
        fitting = [start for start in reversed(self.holes) if self.holes[start] - start >= size]
        if fitting:
            start = min(fitting, key=lambda start: self.holes[start] - start)
        else:
            start = next((start for start, end in self.holes.items() if end == self.top), self.top)
        end = self.holes.pop(start, start)
        if start + size < end:
            self.holes[start + size] = end
        self.top = max(self.top, start + size)
        return start

    def give(self, start: int, size: int) -> None:
        end = self.holes.pop(start + size, start + size)
        start = next((before for before, until in self.holes.items() if until == start), start)
        self.holes.pop(start, None)
        self.holes[start] = end
