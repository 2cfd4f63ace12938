"""When each step of a plan ran, and on which thread: what the walker writes, and how Python reads it.

A journal is a buffer of events of a fixed size, which all threads share. Each plan that writes to it has
a ledger, with totals that go on counting when the buffer is full.
"""

from __future__ import annotations

import enum
import functools
import time

import numpy as np

from headrace.compiler.cpu.builder import I32, I64, POINTER, Code, Val
from headrace.core.tensor import Array

now = functools.partial(time.clock_gettime_ns, time.CLOCK_MONOTONIC)  # the walker's clock


class Event(enum.IntEnum):
    """THREAD is what `threading.get_ident` gives. END is written last, and is zero until then."""

    STEP, THREAD, BEGIN, END, SIZE = range(5)


class _Journal(enum.IntEnum):
    OFFERED, CAPACITY, EVENTS = range(3)


class _Ledger(enum.IntEnum):
    """Events give a row's position plus FIRST. TOTALS has the nanoseconds and the runs of each row."""

    JOURNAL, FIRST, TOTALS = range(3)


class Journal:
    """Keeps the first `capacity` events. Its pages take no memory until they are written."""

    def __init__(self, capacity: int) -> None:
        self.words = np.zeros(_Journal.EVENTS + capacity * Event.SIZE, np.int64)
        self.words[_Journal.CAPACITY] = self.capacity = capacity

    @property
    def dropped(self) -> int:
        return max(0, int(self.words[_Journal.OFFERED]) - self.capacity)

    def events(self) -> Array:
        """A row for each, with the columns of `Event`."""
        events = self.words[_Journal.EVENTS :].reshape(-1, Event.SIZE)[: self.words[_Journal.OFFERED]]
        return events[events[:, Event.END] > 0]


class Ledger:
    """A frame that holds its `address` is recorded."""

    def __init__(self, journal: Journal, rows: int, first: int = 0) -> None:
        self._journal, self._words = journal, np.zeros(_Ledger.TOTALS + 2 * rows, np.int64)
        self._words[_Ledger.JOURNAL], self._words[_Ledger.FIRST] = journal.words.ctypes.data, first
        self.address = self._words.ctypes.data
        self.nanoseconds, self.runs = self._words[_Ledger.TOTALS :].reshape(rows, 2).T


def read_clock(code: Code) -> Val:
    clock = code.scratch(I64, 2)
    code.call(I32, "@clock_gettime", code.constant(I32, time.CLOCK_MONOTONIC), clock)
    return clock.load(I64) * 10**9 + clock.offset(I64, 1).load(I64)


def write_event(ledger: Val, position: Val, begin: Val, end: Val) -> None:
    code, journal = ledger.code, ledger.offset(I64, _Ledger.JOURNAL).load(POINTER)
    number = _fetch_add(journal.offset(I64, _Journal.OFFERED), code.constant(I64, 1))
    with code.when(number < journal.offset(I64, _Journal.CAPACITY).load(I64)):
        event = journal.offset(I64, number * Event.SIZE + _Journal.EVENTS)
        event.offset(I64, Event.STEP).store(ledger.offset(I64, _Ledger.FIRST).load(I64) + position)
        event.offset(I64, Event.THREAD).store(code.call(I64, "@pthread_self"))
        event.offset(I64, Event.BEGIN).store(begin)
        code.emit(f"store atomic {end}, {event.offset(I64, Event.END)} release, align 8")


def add_to_totals(ledger: Val, position: Val, nanoseconds: Val) -> None:
    totals = ledger.offset(I64, position * 2 + _Ledger.TOTALS)
    _fetch_add(totals, nanoseconds)
    _fetch_add(totals.offset(I64, 1), ledger.code.constant(I64, 1))


def _fetch_add(word: Val, amount: Val) -> Val:
    return word.code.value(I64, f"atomicrmw add {word}, {amount} monotonic")
