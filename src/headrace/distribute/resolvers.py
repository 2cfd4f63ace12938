"""Cluster resolvers, which tell a process what its cluster is and which task of it it is."""

from __future__ import annotations

import abc
import collections
import json
import os
from typing import Any

from headrace.distribute import launching
from headrace.distribute.cluster import ClusterSpec


class ClusterResolver(abc.ABC):
    """A source of a `ClusterSpec`, and of this process's `task_type` and `task_id` in it."""

    task_type: str | None = None
    task_id: int | None = None
    environment: str | None = ""

    @abc.abstractmethod
    def cluster_spec(self) -> ClusterSpec:
        """The cluster as it is now."""

    @abc.abstractmethod
    def master(self, task_type: Any = None, task_id: Any = None, rpc_layer: Any = None) -> str:
        """The address of a task."""

    def num_accelerators(self, task_type: Any = None, task_id: Any = None, config_proto: Any = None) -> Any:
        """How many accelerators of each kind a task has: none."""
        return collections.defaultdict(int)


def _url(address: str, rpc_layer: str | None) -> str:
    return f"{rpc_layer}://{address}" if rpc_layer else address


class SimpleClusterResolver(ClusterResolver):
    """Answers with what it was given."""

    def __init__(
        self,
        cluster_spec: ClusterSpec,
        master: str = "",
        task_type: str | None = None,
        task_id: int | None = None,
        environment: str = "",
        num_accelerators: dict[str, int] | None = None,
        rpc_layer: str | None = None,
    ) -> None:
        if not isinstance(cluster_spec, ClusterSpec):
            raise TypeError(f"`cluster_spec` must be a tf.train.ClusterSpec, not {cluster_spec!r}.")
        if not isinstance(master, str):
            raise TypeError(f"`master` must be a string, not {master!r}.")
        self._cluster_spec, self._master, self._accelerators = cluster_spec, master, num_accelerators
        self.task_type, self.task_id = task_type, task_id
        self.environment, self.rpc_layer = environment, rpc_layer

    def cluster_spec(self) -> ClusterSpec:
        return self._cluster_spec

    def master(self, task_type: Any = None, task_id: Any = None, rpc_layer: Any = None) -> str:
        is_named = task_type is not None and task_id is not None
        address = self._cluster_spec.task_address(task_type, task_id) if is_named else self._master
        return _url(address, rpc_layer or self.rpc_layer)

    def num_accelerators(self, task_type: Any = None, task_id: Any = None, config_proto: Any = None) -> Any:
        return self._accelerators or {}


def _tf_config() -> dict[str, Any]:
    """TF_CONFIG. Under a plain `mpiexec` or `srun`, it is what `headrace launch` would have set."""
    text = os.environ.get("TF_CONFIG", "").strip()
    if not text:
        rank, size = launching.rank_and_size()
        return launching.tf_config(["unknown"] * size, rank) if size > 1 else {}
    try:
        config = json.loads(text)
    except ValueError as error:
        raise ValueError(f"TF_CONFIG is not JSON: {error}. It is {text!r}.") from None
    if not isinstance(config, dict) or not isinstance(config.get("task", {}), dict):
        raise ValueError(f'TF_CONFIG must be like {{"cluster": {{...}}, "task": {{...}}}}, but is {text!r}.')
    return config


class TFConfigClusterResolver(ClusterResolver):
    """Reads the variable TF_CONFIG at each question. Arguments take the place of what it says."""

    def __init__(
        self,
        task_type: str | None = None,
        task_id: int | None = None,
        rpc_layer: str | None = None,
        environment: str | None = None,
    ) -> None:
        self._given: dict[str, Any] = {"task_type": task_type, "task_id": task_id, "rpc_layer": rpc_layer}
        self.environment = environment

    @property
    def task_type(self) -> str | None:
        return self._given["task_type"] or _tf_config().get("task", {}).get("type")

    @task_type.setter
    def task_type(self, value: str | None) -> None:
        self._given["task_type"] = value

    @property
    def task_id(self) -> int | None:
        index = self._given["task_id"]
        index = _tf_config().get("task", {}).get("index") if index is None else index
        return None if index is None else int(index)

    @task_id.setter
    def task_id(self, value: int | None) -> None:
        self._given["task_id"] = value

    @property
    def rpc_layer(self) -> str | None:
        return self._given["rpc_layer"] or _tf_config().get("rpc_layer")

    @rpc_layer.setter
    def rpc_layer(self, value: str | None) -> None:
        self._given["rpc_layer"] = value

    def cluster_spec(self) -> ClusterSpec:
        return ClusterSpec(_tf_config().get("cluster", {}))

    def master(self, task_type: Any = None, task_id: Any = None, rpc_layer: Any = None) -> str:
        if (named := _tf_config().get("session_master")) is not None:
            return named
        cluster = self.cluster_spec()
        if sum(map(cluster.num_tasks, cluster.jobs)) <= 1:
            return ""
        index: Any = self.task_id if task_id is None else task_id
        return _url(
            cluster.task_address(task_type or self.task_type or "", index), rpc_layer or self.rpc_layer
        )


class UnionResolver(ClusterResolver):
    """The jobs of several resolvers together. Other questions go to the first of them."""

    def __init__(
        self, *args: ClusterResolver, task_type: Any = None, task_id: Any = None, rpc_layer: Any = None
    ) -> None:
        if not args:
            raise ValueError("A UnionResolver needs at least one resolver.")
        if not all(isinstance(each, ClusterResolver) for each in args):
            raise TypeError(f"A UnionResolver takes cluster resolvers, not {args!r}.")
        self._resolvers, first = args, args[0]
        self.task_type = task_type or first.task_type
        self.task_id = first.task_id if task_id is None else task_id
        self.rpc_layer = rpc_layer or getattr(first, "rpc_layer", None)
        self.environment = first.environment

    def cluster_spec(self) -> ClusterSpec:
        parts = collections.defaultdict(list)
        for resolver in self._resolvers:
            for job, tasks in resolver.cluster_spec().as_dict().items():
                parts[job].append(tasks)
        return ClusterSpec({job: _united(job, tasks) for job, tasks in parts.items()})

    def master(self, task_type: Any = None, task_id: Any = None, rpc_layer: Any = None) -> str:
        if task_type is None or task_id is None:
            return self._resolvers[0].master(rpc_layer=rpc_layer)
        return _url(self.cluster_spec().task_address(task_type, task_id), rpc_layer or self.rpc_layer)

    def num_accelerators(self, task_type: Any = None, task_id: Any = None, config_proto: Any = None) -> Any:
        return self._resolvers[0].num_accelerators(task_type, task_id, config_proto)


def _united(job: str, parts: list[Any]) -> Any:
    """Lists of addresses follow each other. If any part is a dict, all keep their indices."""
    if all(isinstance(part, list) for part in parts):
        return [address for part in parts for address in part]
    pairs = [pair for part in parts for pair in (part.items() if isinstance(part, dict) else enumerate(part))]
    if len(dict(pairs)) < len(pairs):
        raise KeyError(f"The resolvers give the same index to different tasks of the job {job!r}.")
    return dict(pairs)


def experimental_connect_to_cluster(
    cluster_spec_or_resolver: Any,
    job_name: str = "localhost",
    task_index: int = 0,
    protocol: str | None = None,
    make_master_device_default: bool = True,
    cluster_device_filters: Any = None,
) -> None:
    """Returns for a resolver whose master is this process, as there is nothing to connect to. Else raises."""
    given = cluster_spec_or_resolver
    if not isinstance(given, ClusterResolver | ClusterSpec):
        raise ValueError(f"Expected a ClusterSpec or a ClusterResolver, not {given!r}.")
    if isinstance(given, ClusterSpec) or given.master() not in ("", "local"):
        raise NotImplementedError(
            "headrace cannot run ops in other processes. Run the program on each machine with "
            "`headrace launch`, under tf.distribute.MultiWorkerMirroredStrategy."
        )


class TPUClusterResolver:
    """Raises ValueError, as it does on any machine without a TPU, so programs take their fallback."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise ValueError("TPUs are left out of headrace. Use tf.distribute.get_strategy() instead.")

    @classmethod
    def connect(cls, *args: Any, **kwargs: Any) -> TPUClusterResolver:
        """Raises ValueError too."""
        return cls(*args, **kwargs)
