"""The processes of a job, joined by MPI."""

from __future__ import annotations

import contextlib
import ctypes
import socket
from collections.abc import Iterator
from typing import Any

import numpy as np

from headrace.core.errors import Invalid
from headrace.core.extras import how_to_install
from headrace.core.native import Data, NativeCall
from headrace.core.tensor import Array
from headrace.distribute import launching
from headrace.distribute.liveness import Watch
from headrace.distribute.resolvers import ClusterResolver
from headrace.saving import turns

_MOST_ELEMENTS = 2**31 - 1  # MPI counts in C's int

_joined: Workers | None = None


class Workers:
    """This process among the others. All must make the same calls in the same order. Rank 0 is the chief."""

    def __init__(self, mpi: Any, communicator: Any, names: list[str]) -> None:
        from mpi4py.util import pkl5

        self._mpi, self._communicator = mpi, communicator
        self._objects = pkl5.Intracomm(communicator)  # sends arrays uncopied, and past 2 GB
        self._library = ctypes.CDLL(mpi.__file__)  # finds the symbols of whichever MPI mpi4py has loaded
        self.rank, self.size = communicator.rank, communicator.size
        self._entered, self._one = np.zeros(1, np.int64), np.ones(1, np.int64)
        self.watch = Watch(mpi, communicator.Dup(), names, self._entered)

    def __repr__(self) -> str:
        return f"<{self.size} workers>"

    def tally(self) -> None:
        """Count the collective that comes next, so that the watch can tell who waits for whom."""
        self._entered[0] += 1

    def _native(self, name: str, *arguments: Any) -> NativeCall:
        address = ctypes.cast(getattr(self._library, name), ctypes.c_void_p).value or 0
        return NativeCall(name, address, tuple(getattr(each, "handle", each) for each in arguments), self)

    def native_tally(self) -> NativeCall:
        """`tally` for compiled code."""
        addresses = self._one.ctypes.data, self._entered.ctypes.data
        return self._native("MPI_Reduce_local", *addresses, 1, self._mpi.INT64_T, self._mpi.SUM)

    def native_sum(self, count: int, dtype: np.dtype[Any]) -> NativeCall:
        """The call that adds up the workers' arrays of `count` elements."""
        if count > _MOST_ELEMENTS:
            raise Invalid(f"MPI adds up at most {_MOST_ELEMENTS} elements at once, not {count}.")
        handles = self._mpi.Datatype.fromcode(dtype.char), self._mpi.SUM, self._communicator
        return self._native("MPI_Allreduce", Data(0), Data(1), count, *handles)

    def add_up(self, array: Array) -> Array:
        """The sum of the workers' arrays. The caller tallies it."""
        total = np.empty(array.shape, array.dtype)
        try:
            self._communicator.Allreduce(np.require(array, requirements=["C", "A"]), total)
        except self._mpi.Exception as error:
            raise Invalid(f"the workers are not at the same step with the same shapes. {error}") from None
        return total

    def counted_sum(self, number: int) -> int:
        """The sum of the workers' numbers."""
        self.tally()
        return int(self.add_up(np.array(number, np.int64)))

    def collect(self, value: Any) -> list[Any]:
        """Each worker's value."""
        self.tally()
        return self._objects.allgather(value)

    def broadcast(self, value: Any) -> Any:
        """The chief's value."""
        self.tally()
        received = self._objects.bcast(value if self.rank == 0 else None)
        return received if self.rank else value

    def barrier(self) -> None:
        """Wait for all workers, without spinning."""
        self.tally()
        self.watch.wait(self._communicator.Ibarrier())

    @contextlib.contextmanager
    def writing(self, path: str) -> Iterator[bool]:
        """Whether this worker is to write `path`. If the chief does, the others leave when it is done.

        The chief waits for nobody, as a program may well save on the chief alone.
        """
        if self.rank == 0:
            self.watch.announce(path)
            try:
                yield True
            finally:
                self.watch.announce(None)
            return
        theirs = self.watch.write_of_chief(path)
        yield theirs is None
        if theirs is not None:
            self.watch.wait_for_chief(theirs)


def _training_tasks(resolver: ClusterResolver) -> list[tuple[str, int]]:
    """The tasks that train, with the chief first."""
    cluster = resolver.cluster_spec()
    if others := sorted(set(cluster.jobs) - {"chief", "worker", "evaluator"}):
        raise ValueError(
            f"MultiWorkerMirroredStrategy has a chief and workers, but no jobs such as {others}."
        )
    jobs = [job for job in ("chief", "worker") if job in cluster.jobs]
    return [(job, index) for job in jobs for index in cluster.task_indices(job)]


def _start_mpi(size: int) -> Any:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise ImportError(f"Several workers need MPI ({error}). {how_to_install('mpi')}") from None
    if MPI.COMM_WORLD.size != size:
        raise RuntimeError(
            f"{size} workers were started, but MPI has joined {MPI.COMM_WORLD.size}. The launcher must be "
            "that of the MPI which mpi4py loads. With srun, choose --mpi=pmi2 or --mpi=pmix to suit."
        )
    if MPI.Query_thread() < MPI.THREAD_MULTIPLE:
        raise RuntimeError("Workers watch each other from a thread, so MPI must offer MPI_THREAD_MULTIPLE.")
    return MPI


def join(resolver: ClusterResolver, timeout: float | None) -> Workers | None:
    """This process's fellow workers, or None if it is meant to train alone."""
    global _joined
    tasks, own = _training_tasks(resolver), (resolver.task_type, resolver.task_id)
    size = launching.rank_and_size()[1]
    if size == 1 and (len(tasks) <= 1 or own[0] == "evaluator"):
        return None
    if size != len(tasks):
        started = "this process was not started by MPI" if size == 1 else f"MPI has started {size}"
        raise RuntimeError(
            f"The cluster (TF_CONFIG) has {len(tasks)} tasks that train, but {started}. headrace's workers "
            f"talk through MPI, not at the cluster's addresses. Start them with "
            f"`headrace launch -n {max(len(tasks), size)} PROGRAM`, or with mpiexec or srun."
        )
    if _joined is None:
        mpi = _start_mpi(size)
        claims = dict(mpi.COMM_WORLD.allgather((own, socket.gethostname())))
        if claims.keys() != set(tasks):
            raise ValueError(
                f"Each of the tasks {tasks} must be one process, but these say that they are {list(claims)}. "
                "Leave TF_CONFIG to the launcher."
            )
        names = [f"{job} {index} (on {claims[job, index]})" for job, index in tasks]
        _joined = Workers(mpi, mpi.COMM_WORLD.Split(0, tasks.index(own)), names)  # type: ignore[arg-type]
        turns.share(_joined.writing)
    _joined.watch.timeout = timeout or None
    return _joined
