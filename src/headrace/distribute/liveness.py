"""Ends the job, with a message that names the worker, rather than let it hang.

A thread in each worker sends beats: the chief's go to all the others, and theirs go to the chief. A beat
says how many collectives the worker has entered, and whether its program has ended.
"""

from __future__ import annotations

import atexit
import dataclasses
import os
import sys
import threading
import time
from typing import Any, NamedTuple

from headrace.core.tensor import Array

_BEAT, _ANNOUNCEMENT = 1, 2  # message tags
_TICK = 0.25  # seconds between beats
_NAP = 0.0005  # between looks at what may take long, so that waiting costs no core


class _Peer(NamedTuple):
    entered: int = 0
    has_ended: bool = False
    silent: int = 0  # ticks, not seconds, so that suspending the whole job does no harm
    behind: int = 0


@dataclasses.dataclass(eq=False)
class _Write:
    entered: int  # collectives, before the chief began it
    path: str
    is_done: bool = False


class Watch:
    """Watches the other workers from the moment it is made until this process exits."""

    def __init__(self, mpi: Any, communicator: Any, names: list[str], entered: Array) -> None:
        self._mpi, self._communicator, self._names, self._entered = mpi, communicator, names, entered
        self._name, self._pid = names[communicator.rank], os.getpid()
        self._peers = dict.fromkeys([0] if communicator.rank else range(1, communicator.size), _Peer())
        self._sends: list[Any] = []
        self._writes: list[_Write] = []
        self._lock, self._stop, self._has_ended = threading.Lock(), threading.Event(), False
        self._silence = float(os.environ.get("HEADRACE_WORKER_TIMEOUT") or 120)
        self.timeout: float | None = None  # how long a worker may wait in a collective
        self._thread = threading.Thread(target=self._run, name="headrace-watch", daemon=True)
        self._thread.start()
        self._report, sys.excepthook = sys.excepthook, self._fail
        atexit.register(self._finish)

    def _abort(self, problem: str) -> None:
        sys.stdout.flush()
        sys.stderr.write(f"headrace: {problem}. Ending the job.\n")
        sys.stderr.flush()
        time.sleep(0.1)  # the launcher may drop what it has not yet passed on
        self._mpi.COMM_WORLD.Abort(1)

    def _fail(self, kind: type[BaseException], error: BaseException, traceback: Any) -> None:
        self._report(kind, error, traceback)
        if os.getpid() == self._pid:
            self._abort(f"{self._name} failed with {kind.__name__}")

    def _send(self, message: Any, tag: int) -> None:
        with self._lock:
            self._sends = [request for request in self._sends if not request.Test()]
            self._sends += [self._communicator.isend(message, peer, tag) for peer in self._peers]

    def _receive_beats(self) -> None:
        status = self._mpi.Status()
        while message := self._communicator.improbe(tag=_BEAT, status=status):
            entered, has_ended = message.recv()
            before = self._peers[status.source]
            behind = before.behind if entered == before.entered else 0
            self._peers[status.source] = _Peer(entered, has_ended, 0, behind)

    def _run(self) -> None:
        while not self._stop.wait(_TICK):
            entered = int(self._entered[0])
            self._send((entered, self._has_ended), _BEAT)
            self._receive_beats()
            for rank, peer in self._peers.items():
                behind = peer.behind + 1 if peer.entered < entered else 0
                self._peers[rank] = peer._replace(silent=peer.silent + 1, behind=behind)
                self._judge(self._names[rank], self._peers[rank])

    def _judge(self, name: str, peer: _Peer) -> None:
        if peer.has_ended and peer.behind:
            self._abort(
                f"{name} has ended while {self._name} waits for it. All workers must run the same steps, "
                "and read metrics together"
            )
        if peer.silent * _TICK > self._silence:
            self._abort(f"{name} has not answered for {self._silence:g} s (HEADRACE_WORKER_TIMEOUT)")
        if self.timeout and (peer.behind - 1) * _TICK > self.timeout:
            self._abort(f"{name} has kept {self._name} waiting for {self.timeout:g} s (`timeout_seconds`)")

    def wait(self, request: Any) -> None:
        """Wait for an MPI request without spinning."""
        while not request.Test():
            time.sleep(_NAP)

    def announce(self, path: str | None) -> None:
        """On the chief: tell the others that it begins to write `path`, or with None that it is done."""
        self._send((int(self._entered[0]), path), _ANNOUNCEMENT)

    def _receive_announcements(self) -> None:
        while self._communicator.iprobe(0, _ANNOUNCEMENT):
            entered, path = self._communicator.recv(source=0, tag=_ANNOUNCEMENT)
            if path is not None:
                self._writes.append(_Write(entered, path))
            elif self._writes:
                self._writes[-1].is_done = True

    def write_of_chief(self, path: str) -> _Write | None:
        """The chief's write of `path` since the last collective, or None if it goes on without one."""
        entered = self._entered[0]
        while True:
            has_gone_on = self._peers[0].has_ended or self._peers[0].entered > entered
            self._receive_announcements()
            self._writes = [write for write in self._writes if write.entered >= entered]
            found = next((write for write in self._writes if write.path == path), None)
            if found or has_gone_on:
                return found
            time.sleep(_NAP)

    def wait_for_chief(self, write: _Write) -> None:
        """Return when the chief has finished a write."""
        while not write.is_done:
            time.sleep(_NAP)
            self._receive_announcements()
        self._writes.remove(write)

    def _finish(self) -> None:
        """Go on watching until all programs have ended. Then leave no message behind, as MPI asks."""
        if os.getpid() != self._pid or self._mpi.Is_finalized():
            return
        sys.stdout.flush()
        self._has_ended = True
        self.wait(self._communicator.Ibarrier())
        self._stop.set()
        self._thread.join()
        self._send(None, _BEAT)
        for peer in self._peers:
            while self._communicator.recv(source=peer) is not None:
                pass
        self._mpi.Request.Waitall(self._sends)
