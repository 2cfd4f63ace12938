"""Moves a stage's work to other threads, once that work has proved slow enough to repay them."""

from __future__ import annotations

import atexit
import collections
import os
import threading
import weakref
from collections.abc import Callable
from time import perf_counter

from headrace.core import errors
from headrace.core.context import context
from headrace.data.pieces import AUTOTUNE, Block, Failure, Piece, Stream, size_of

# Handing a piece to another thread costs tens of microseconds, and so does each op or element that only
# keeps Python busy. Work beyond that is long kernels and waiting, during which other threads can run.
_SECONDS_PER_PIECE = 200e-6
_SECONDS_PER_STEP = 25e-6
_SLOW_IN_A_ROW = 2  # one slow piece may be a first use, which imports or compiles


def cores() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _is_slow(started: float, steps: int) -> bool:
    return perf_counter() - started > _SECONDS_PER_PIECE + steps * _SECONDS_PER_STEP


def _require_process(owner: int) -> None:
    if os.getpid() != owner:
        message = "This iterator's threads stayed in the parent process. Make a new iterator after a fork."
        raise errors.FailedPreconditionError(None, None, message)


def in_parallel(work: Callable[[Piece], list[Piece]], stream: Stream, workers: int, ops: int) -> Stream:
    """The results of `work`, which runs `ops` ops, on each piece, in order."""
    slow = 0
    for piece in stream:
        started = perf_counter()
        results = work(piece)
        slow = slow + 1 if _is_slow(started, ops + size_of(piece)) else 0
        yield from results
        if slow == _SLOW_IN_A_ROW and workers > 1:
            yield from _on_threads(work, stream, workers)
            return


def _stay_on_host() -> None:
    """A pipeline's threads run their ops on the CPU, whatever the default device."""
    context.placed = True


def _on_threads(work: Callable[[Piece], list[Piece]], stream: Stream, workers: int) -> Stream:
    from concurrent.futures import Future, ThreadPoolExecutor

    pool, owner = ThreadPoolExecutor(workers, "headrace-map", _stay_on_host), os.getpid()
    running: collections.deque[Future[list[Piece]]] = collections.deque()
    try:
        for piece in stream:
            running.append(pool.submit(work, piece))
            while running and (len(running) > workers or running[0].done()):
                for result in running.popleft().result():
                    yield result
                    _require_process(owner)
        while running:
            _require_process(owner)
            yield from running.popleft().result()
    finally:
        if os.getpid() == owner:
            pool.shutdown(wait=False, cancel_futures=True)


def ahead(stream: Stream, depth: int) -> Stream:
    """The same stream, computed up to `depth` elements before they are asked for."""
    slow = 0
    while slow < _SLOW_IN_A_ROW:
        started = perf_counter()
        piece = next(stream, None)
        if piece is None:
            return
        slow = slow + 1 if _is_slow(started, size_of(piece)) else 0
        if slow < _SLOW_IN_A_ROW:
            yield piece
    producer = _Producer(stream, max(2, cores()) if depth == AUTOTUNE else depth)
    try:
        producer.start()
        while piece is not None:
            yield piece
            piece = producer.take()
    finally:
        producer.stop()


class _Producer(threading.Thread):
    """Fills a bounded queue from a stream, until that ends or nobody is left to read it."""

    def __init__(self, stream: Stream, depth: int) -> None:
        super().__init__(name="headrace-prefetch", daemon=True)
        self.stream, self.depth, self.owner = stream, depth, os.getpid()
        self.queue: collections.deque[Piece | None] = collections.deque()
        self.queued = 0  # elements and failures
        self.changed = threading.Condition()
        self.stopped = False
        _producers.add(self)

    def run(self) -> None:
        _stay_on_host()
        try:
            for piece in self.stream:
                if not self._put(piece):
                    break
        except BaseException as error:
            self._put(Failure(error))
        finally:
            self.stream = iter(())  # which stops the threads further up
            self._put(None)

    def _put(self, piece: Piece | None) -> bool:
        with self.changed:
            self.queue.append(piece)
            self.queued += _weight(piece)
            self.changed.notify()
            while piece is not None and self.queued >= self.depth and not self.stopped:
                self.changed.wait()
        return not self.stopped

    def take(self) -> Piece | None:
        _require_process(self.owner)
        with self.changed:
            while not self.queue:
                self.changed.wait()
            piece = self.queue.popleft()
            self.queued -= _weight(piece)
            self.changed.notify()
        return piece

    def stop(self) -> None:
        if os.getpid() == self.owner:
            with self.changed:
                self.stopped = True
                self.changed.notify()


def _weight(piece: Piece | None) -> int:
    return piece.size if type(piece) is Block else 1


_producers: weakref.WeakSet[_Producer] = weakref.WeakSet()


@atexit.register
def _stop_producers() -> None:
    """Let running kernels finish before Python frees what they use, but give up on a blocked generator."""
    producers, deadline = list(_producers), perf_counter() + 1
    for producer in producers:
        producer.stop()
    for producer in producers:
        if producer.is_alive():
            producer.join(max(0, deadline - perf_counter()))
