"""Starts a program's workers through `mpiexec`. It imports nothing heavy, as each worker's parent runs it.

That parent gives the worker its cores and its TF_CONFIG, and says which worker it was if it dies.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import signal
import sys
import time
from collections.abc import Sequence
from typing import Any

from headrace.core.cores import allowed_cores

# What launchers call a process's rank, and the number of processes.
_RANKS = ("PMI_RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "SLURM_PROCID")
_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_HOST = re.compile(r"(\w[\w.-]*)(?::([1-9]\d*))?", re.ASCII)
_LOCAL = "localhost"
_SET_PARENT_DEATH_SIGNAL = 1  # Linux's PR_SET_PDEATHSIG
# On one machine, MPI has no reason to listen on the network.
SHARED_MEMORY_ONLY = {"UCX_TLS": "self,sm", "FI_TCP_IFACE": "lo", "FI_SOCKETS_IFACE": "lo"}


def rank_and_size() -> tuple[int, int]:
    """This process's number among those that MPI's launcher has started, and how many they are."""
    rank = next((int(os.environ[name]) for name in _RANKS if name in os.environ), 0)
    return rank, next((int(os.environ[name]) for name in _SIZES if name in os.environ), 1)


def tf_config(hosts: Sequence[str], rank: int) -> dict[str, Any]:
    """The TF_CONFIG of one worker. Nothing listens at its addresses, whose ports just tell tasks apart."""
    addresses = [f"{host}:{number}" for number, host in enumerate(hosts)]
    return {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": rank}}


def workers_per_host(count: int, hosts: str | None) -> dict[str, int]:
    """How many workers each of "a,b" or "a:3,b:1" runs. Raises ValueError."""
    if count < 1:
        raise ValueError(f"the number of workers must be at least 1, not {count}")
    matches = [_HOST.fullmatch(entry.strip()) for entry in (_LOCAL if hosts is None else hosts).split(",")]
    asked = {match[1]: int(match[2] or 0) for match in matches if match}
    if len(asked) < len(matches):
        raise ValueError(f"--hosts must be different names, as in a,b or a:3,b:1, not {hosts!r}")
    open_hosts, left = [host for host in asked if not asked[host]], count - sum(asked.values())
    if left < len(open_hosts) or (left and not open_hosts):
        raise ValueError(f"--hosts {hosts} does not fit {count} workers")
    for position, host in enumerate(open_hosts):
        asked[host] = len(range(position, left, len(open_hosts)))
    return asked


def find_mpiexec() -> str | None:
    """The `mpiexec` of this Python's environment, as it goes with mpi4py's library; or else any."""
    import shutil
    import sysconfig

    return shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or shutil.which("mpiexec")


def command(mpiexec: str, hosts: dict[str, int], arguments: Sequence[str]) -> list[str]:
    """The command that runs Python with `arguments` as each worker."""
    places = ",".join(f"{host}:{count}" for host, count in hosts.items())
    parent = [sys.executable, "-m", __name__, places]
    # MPICH's usual launcher listens on every network address, even for one machine. This one opens no port.
    forker = f"{mpiexec}.gforker"
    is_local = list(hosts) == [_LOCAL] and sys.platform == "linux" and os.access(forker, os.X_OK)
    count = ["-n", str(sum(hosts.values()))]
    launcher = [forker, *count] if is_local else [mpiexec, *count, "-host", places]
    return [*launcher, *parent, *arguments]


def own_cores(cores: Sequence[int], position: int, count: int) -> Sequence[int]:
    """The cores of one among `count` workers on a machine."""
    start = position * len(cores) // count
    return cores[start : max((position + 1) * len(cores) // count, start + 1)]


def _environment(hosts: list[str], rank: int) -> dict[str, str]:
    """Take this worker's cores, and return its environment."""
    cores, neighbours = allowed_cores(), hosts.count(hosts[rank])
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, own_cores(cores, hosts[:rank].count(hosts[rank]), neighbours))
    defaults = dict(SHARED_MEMORY_ONLY) if neighbours == len(hosts) else {}
    if neighbours > len(cores):  # a worker that spins while it waits would hold up the one that it waits for
        defaults["MPIR_CVAR_CH4_PROGRESS_THROTTLE"] = "1"
    return defaults | dict(os.environ) | {"TF_CONFIG": json.dumps(tf_config(hosts, rank))}


def _die_with_parent() -> None:
    """The forking launcher ends only its own children, and a worker left behind would spin for ever."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)


def _supervise(places: str, arguments: Sequence[str]) -> int:
    import subprocess

    rank, size = rank_and_size()
    hosts = [host for host, count in workers_per_host(size, places).items() for _ in range(count)]
    program = [sys.executable, "-m", "headrace", "run", *arguments]
    # The launcher's connection to the worker is among the files that it inherits.
    _die_with_parent()
    environment = _environment(hosts, rank)
    worker = subprocess.Popen(program, env=environment, close_fds=False, preexec_fn=_die_with_parent)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the worker gets it too
    # The forking launcher reports success if its children die of a signal, so stay to give it a status.
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, lambda number, _: worker.send_signal(number))
    code = worker.wait()
    status = code if code >= 0 else 128 - code
    if status:
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
        sys.stderr.write(f"headrace: worker {rank} (on {hosts[rank]}, process {worker.pid}) {how}.\n")
        _end_job(status)
    return status


def _end_job(status: int) -> None:
    """MPICH's launcher would let the others wait for ever for a worker that failed before it joined them."""
    if "PMI_FD" in os.environ:
        time.sleep(0.1)  # the launcher drops output that it has not yet passed on
        with contextlib.suppress(OSError):  # it has hung up if the worker left MPI in good order
            os.write(int(os.environ["PMI_FD"]), f"cmd=abort exitcode={status}\n".encode())


if __name__ == "__main__":
    sys.exit(_supervise(sys.argv[1], sys.argv[2:]))
