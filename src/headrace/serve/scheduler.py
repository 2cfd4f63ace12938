"""Runs a model's requests on threads, alone or joined into batches.

The compiler makes a plan for each new set of shapes, which takes far longer than a call. So batches are
padded to a few sizes, and work with new shapes waits in a lane of its own, where it holds up nothing else.
"""

from __future__ import annotations

import asyncio
import bisect
import collections
import contextlib
import ctypes
import dataclasses
import queue
import threading
import time
from collections.abc import Callable, Hashable

import numpy as np

from headrace.compiler.cpu.target import current_target
from headrace.serve.config import Batching
from headrace.serve.failures import unavailable
from headrace.serve.signature import Arrays, Shapes, Signature, shapes_of

_MOST_NEW_SHAPES = 64  # that may wait for the compiler
_IDLE_SECONDS = 60  # after which a thread ends, so that a model that is taken away leaves none
_ABANDONED_SECONDS = 30  # for which a call goes on with nobody waiting; it may be making a plan worth having


class _Abandoned(BaseException):
    """Stops a call, as Ctrl-C would."""


@dataclasses.dataclass(slots=True)
class _Job:
    arrays: Arrays
    rows: int  # 0 if it cannot be batched
    future: asyncio.Future[Arrays]


@dataclasses.dataclass(slots=True)
class _Batch:
    """Jobs that run in one call. It takes more of them until a thread starts on it."""

    signature: Signature
    jobs: list[_Job]
    rows: int
    key: Hashable = None
    due: float = 0

    @property
    def is_abandoned(self) -> bool:
        return all(job.future.cancelled() for job in self.jobs)


class _Lane:
    """A queue of batches, and up to `threads` threads that pass each to `work`."""

    def __init__(self, work: Callable[[_Batch], None], threads: int) -> None:
        self._work, self._most = work, threads
        self.waiting: queue.SimpleQueue[_Batch] = queue.SimpleQueue()
        self._threads, self._lock = 0, threading.Lock()

    def put(self, batch: _Batch) -> None:
        with self._lock:
            self.waiting.put(batch)
            if self._threads < self._most:
                threading.Thread(target=self._serve, name="headrace-serve", daemon=True).start()
                self._threads += 1

    def _serve(self) -> None:
        while True:
            try:
                self._work(self.waiting.get(timeout=_IDLE_SECONDS))
            except queue.Empty:
                with self._lock:
                    if self.waiting.empty():
                        self._threads -= 1
                        return


class Scheduler:
    """`observe` is told the number of rows in each batch."""

    def __init__(self, batching: Batching | None, observe: Callable[[int], None]) -> None:
        self._batching, self._observe = batching, observe
        self._sizes = batching.sizes if batching else []
        self._alone = _Lane(self._start, max(2, current_target().threads))
        self._batches = _Lane(self._close_and_start, batching.num_batch_threads if batching else 0)
        self._new_shapes = _Lane(self._plan, 1)
        self._lock = threading.Lock()
        self._filled = threading.Condition(self._lock)
        self._open: dict[Hashable, _Batch] = {}
        self._unplanned: collections.Counter[Hashable] = collections.Counter()
        self._running: dict[int, tuple[_Batch, float]] = {}  # by thread, with the time that it began

    async def run(self, signature: Signature, arrays: Arrays) -> Arrays:
        """The signature's outputs for one request."""
        try:
            return await self._run(signature, arrays)
        except asyncio.CancelledError:
            asyncio.get_running_loop().call_later(_ABANDONED_SECONDS * 1.1, self._stop_abandoned)
            raise

    def _stop_abandoned(self) -> None:
        """An input can make a model loop without end, which must not cost a thread for good."""
        with self._lock:
            for thread, (batch, began) in list(self._running.items()):
                if batch.is_abandoned and time.monotonic() - began > _ABANDONED_SECONDS:
                    del self._running[thread]
                    _raise_in(thread, _Abandoned)

    async def _run(self, signature: Signature, arrays: Arrays) -> Arrays:
        rows = signature.rows(arrays) if self._batching else 0
        if not rows or rows <= self._sizes[-1]:
            return await self._submit(signature, arrays, rows)
        # One piece at a time, so that other requests get their turns.
        pieces = []
        for start in range(0, rows, self._sizes[-1]):
            count = min(self._sizes[-1], rows - start)
            pieces.append(await self._submit(signature, _slice(arrays, start, count), count))
            if not _has_rows(pieces[-1], count) or _row_shapes(pieces[-1]) != _row_shapes(pieces[0]):
                return await self._submit(signature, arrays, 0)
        return _join(pieces, rows)

    def _submit(self, signature: Signature, arrays: Arrays, rows: int) -> asyncio.Future[Arrays]:
        job = _Job(arrays, rows, asyncio.get_running_loop().create_future())
        if not rows or self._batching is None:
            self._alone.put(_Batch(signature, [job], 0))
            return job.future
        key = signature, _row_shapes(arrays)
        with self._lock:
            batch = self._open.get(key)
            if batch is not None and batch.rows + rows <= self._sizes[-1]:
                batch.jobs.append(job)
                batch.rows += rows
            else:
                if self._batches.waiting.qsize() == self._batching.max_enqueued_batches:
                    raise unavailable("The queue of batches is full (max_enqueued_batches). Try again later.")
                due = time.monotonic() + self._batching.batch_timeout_micros / 1e6
                self._open[key] = _Batch(signature, [job], rows, key, due)
                self._batches.put(self._open[key])
            if batch is not None and self._batching.batch_timeout_micros and self._is_full(batch):
                self._filled.notify_all()
        return job.future

    def _is_full(self, batch: _Batch) -> bool:
        return batch.rows == self._sizes[-1] or self._open.get(batch.key) is not batch

    def _close_and_start(self, batch: _Batch) -> None:
        with self._lock:
            self._filled.wait_for(lambda: self._is_full(batch), batch.due - time.monotonic())
            if self._open.get(batch.key) is batch:
                del self._open[batch.key]
        self._observe(batch.rows)
        self._start(batch)

    def _padded(self, rows: int) -> int:
        return self._sizes[bisect.bisect_left(self._sizes, rows)]

    def _shapes(self, batch: _Batch) -> Shapes:
        arrays = batch.jobs[0].arrays
        if not batch.rows:
            return shapes_of(arrays)
        return tuple([(self._padded(batch.rows), *shape) for shape in _row_shapes(arrays)])

    def _start(self, batch: _Batch) -> None:
        shapes = self._shapes(batch)
        if batch.signature.is_planned(shapes):
            return self._execute(batch)
        batch.key = batch.signature, shapes
        with self._lock:
            if batch.key in self._unplanned or len(self._unplanned) < _MOST_NEW_SHAPES:
                self._unplanned[batch.key] += 1
                return self._new_shapes.put(batch)
        problem = "Too many requests with new shapes are waiting. Try again later, or pad to fewer shapes."
        _deliver(batch.jobs, [unavailable(problem) for _ in batch.jobs])

    def _plan(self, batch: _Batch) -> None:
        self._execute(batch)
        with self._lock:
            self._unplanned -= collections.Counter([batch.key])

    def _execute(self, batch: _Batch) -> None:
        if batch.is_abandoned:
            return
        thread = threading.get_ident()
        with contextlib.suppress(_Abandoned):
            self._running[thread] = batch, time.monotonic()
            outcomes = self._outcomes(batch.signature, batch.jobs)
            with self._lock:
                if self._running.pop(thread, None) is None:
                    _raise_in(thread, None)  # it was stopped just as it ended
            _deliver(batch.jobs, outcomes)

    def _outcomes(self, signature: Signature, jobs: list[_Job]) -> list[Arrays | Exception]:
        """Each job's outputs, or its error. One bad request never fails the others in its batch."""
        rows = sum(job.rows for job in jobs)
        try:
            if rows:
                size = self._padded(rows)
                outputs = signature(_join([job.arrays for job in jobs], size))
                if _has_rows(outputs, size):
                    return _split(outputs, jobs)
                signature.can_batch = False
            if len(jobs) == 1:
                return [signature(jobs[0].arrays)]
        except Exception as error:
            if len(jobs) == 1:
                return [error]
        half = len(jobs) // 2
        return self._outcomes(signature, jobs[:half]) + self._outcomes(signature, jobs[half:])


def warm_up(signature: Signature, arrays: Arrays, batching: Batching | None) -> None:
    """Make the plans that requests like this one will need."""
    if batching is None or not signature.rows(arrays):
        signature(arrays)
        return
    for size in reversed(batching.sizes):  # the largest first, as the others then fit in its memory
        batch = _join([_slice(arrays, 0, size)], size)
        if size == batching.max_batch_size or not signature.is_planned(shapes_of(batch)):
            signature(batch)


def _raise_in(thread: int, exception: type[BaseException] | None) -> None:
    """Have a thread raise an exception when it next runs Python. None takes that back."""
    pending = None if exception is None else ctypes.py_object(exception)
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), pending)


def _row_shapes(arrays: Arrays) -> Shapes:
    return tuple([array.shape[1:] for array in arrays.values()])


def _has_rows(arrays: Arrays, rows: int) -> bool:
    return all(array.shape[:1] == (rows,) for array in arrays.values())


def _slice(arrays: Arrays, start: int, count: int) -> Arrays:
    return {name: array[start : start + count] for name, array in arrays.items()}


def _join(parts: list[Arrays], size: int) -> Arrays:
    """The parts' rows, and then the first row again up to `size`: unlike zeros, it is a valid input."""
    joined = {}
    for name, first in parts[0].items():
        pieces = [part[name] for part in parts]
        pieces += [first[:1]] * (size - sum(map(len, pieces)))
        joined[name] = np.concatenate(pieces) if len(pieces) > 1 else first
    return joined


def _split(outputs: Arrays, jobs: list[_Job]) -> list[Arrays | Exception]:
    parts: list[Arrays | Exception] = []
    start = 0
    for job in jobs:
        parts.append(_slice(outputs, start, job.rows))
        start += job.rows
    return parts


def _deliver(jobs: list[_Job], outcomes: list[Arrays | Exception]) -> None:
    by_loop = collections.defaultdict(list)
    for job, outcome in zip(jobs, outcomes):
        by_loop[job.future.get_loop()].append((job.future, outcome))
    for loop, pairs in by_loop.items():
        with contextlib.suppress(RuntimeError):  # the loop has closed, so nobody waits
            loop.call_soon_threadsafe(_settle, pairs)


def _settle(pairs: list[tuple[asyncio.Future[Arrays], Arrays | Exception]]) -> None:
    for future, outcome in pairs:
        if future.cancelled():
            continue
        if isinstance(outcome, Exception):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)
