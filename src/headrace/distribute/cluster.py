"""`tf.train.ClusterSpec`: the jobs of a cluster, and the address of each of their tasks."""

from __future__ import annotations

import functools
from typing import Any


@functools.cache
def _cluster_def() -> Any:
    from headrace.wire import schema

    schema.define(
        "cluster", {"JobDef": "name=1:string tasks=2:{int32}string", "ClusterDef": "job=1:JobDef[]"}
    )
    return schema.message_class("ClusterDef")


def _numbered(job: str, tasks: Any) -> dict[int, str]:
    if not isinstance(tasks, list | tuple | dict):
        raise TypeError(f"The tasks of the job {job!r} must be a list or a dict of addresses, not {tasks!r}.")
    numbered = (
        sorted((int(index), task) for index, task in tasks.items()) if isinstance(tasks, dict) else None
    )
    found = dict(enumerate(tasks) if numbered is None else numbered)
    if not isinstance(job, str) or not all(isinstance(address, str) for address in found.values()):
        raise TypeError(f"A job's name and addresses must be strings, unlike those of {job!r}: {tasks!r}.")
    return found


class ClusterSpec:
    """Made from a dict of each job's addresses (a list, or a dict by index), or from a `ClusterDef`."""

    def __init__(self, cluster: Any) -> None:
        if isinstance(cluster, ClusterSpec):
            cluster = cluster._jobs
        elif type(cluster).__name__ == "ClusterDef":
            cluster = {job.name: dict(job.tasks) for job in cluster.job}
        if not isinstance(cluster, dict):
            raise TypeError(f"`cluster` must be a dict from job names to addresses, not {cluster!r}.")
        self._jobs: dict[str, dict[int, str]] = {job: _numbered(job, tasks) for job, tasks in cluster.items()}

    @property
    def jobs(self) -> list[str]:
        """The names of the jobs."""
        return list(self._jobs)

    def _tasks(self, job_name: str) -> dict[int, str]:
        if job_name not in self._jobs:
            raise ValueError(f"The cluster has no job {job_name!r}, only {self.jobs}.")
        return self._jobs[job_name]

    def num_tasks(self, job_name: str) -> int:
        """How many tasks a job has."""
        return len(self._tasks(job_name))

    def task_indices(self, job_name: str) -> list[int]:
        """The indices of a job's tasks, in order."""
        return list(self._tasks(job_name))

    def task_address(self, job_name: str, task_index: int) -> str:
        """The address of one task."""
        if task_index not in self._tasks(job_name):
            raise ValueError(f"The job {job_name!r} has no task {task_index!r}.")
        return self._jobs[job_name][task_index]

    def job_tasks(self, job_name: str) -> list[str | None]:
        """A job's addresses by index, with None for an index that is not in use."""
        tasks = self._tasks(job_name)
        return [tasks.get(index) for index in range(max(tasks, default=-1) + 1)]

    def as_dict(self) -> dict[str, Any]:
        """Each job's addresses: a list, or a dict if its indices have gaps."""
        return {
            job: list(tasks.values()) if tasks and max(tasks) == len(tasks) - 1 else dict(tasks)
            for job, tasks in self._jobs.items()
        }

    def as_cluster_def(self) -> Any:
        """The cluster as a `ClusterDef` message."""
        return _cluster_def()(job=[{"name": job, "tasks": self._jobs[job]} for job in sorted(self._jobs)])

    def __bool__(self) -> bool:
        return bool(self._jobs)

    def __eq__(self, other: object) -> bool:
        return self._jobs == (other._jobs if isinstance(other, ClusterSpec) else other)

    def __repr__(self) -> str:
        return f"ClusterSpec({dict(sorted(self.as_dict().items()))})"
