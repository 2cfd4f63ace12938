"""The strategies that programs construct."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from headrace.core import config
from headrace.core.context import CPU
from headrace.core.device import DeviceSpec, device
from headrace.distribute import keras_support
from headrace.distribute.collectives import BUCKET_BYTES
from headrace.distribute.group import Group
from headrace.distribute.options import (
    CommunicationImplementation,
    CommunicationOptions,
    CrossDeviceOps,
)
from headrace.distribute.replicated import Replicated
from headrace.distribute.resolvers import ClusterResolver, TFConfigClusterResolver
from headrace.distribute.strategy import Callback, Strategy


def _full_name(name: Any) -> str:
    wanted = name if isinstance(name, DeviceSpec) else DeviceSpec.from_string(getattr(name, "name", name))
    spec = DeviceSpec.from_string(CPU).make_merged_spec(wanted)
    if (spec.job, spec.task) != ("localhost", 0):
        raise ValueError(
            f"The device {name!r} is in another process. For several, use MultiWorkerMirroredStrategy."
        )
    return spec.to_string()


class OneDeviceStrategy(Replicated):
    """One replica, with ordinary variables, on the given device."""

    def __init__(self, device: Any) -> None:
        super().__init__(Group([_full_name(device)]))

    def _create_variable(self, next_creator: Callback, **kwargs: Any) -> Any:
        variable = next_creator(**kwargs)
        variable._distribute_strategy = self
        return variable

    @contextlib.contextmanager
    def _entered(self) -> Iterator[None]:
        with super()._entered(), device(self._group.devices[0]):
            yield


class MirroredStrategy(Replicated):
    """A replica on each of `devices` in this process, by default on each logical CPU."""

    def __init__(self, devices: Sequence[Any] | None = None, cross_device_ops: Any = None) -> None:
        names = [_full_name(each) for each in devices or config.list_logical_devices("CPU")]
        if len(set(names)) < len(names):
            raise AssertionError(f"`devices` names a device twice: {names}.")
        if cross_device_ops is not None and (
            not isinstance(cross_device_ops, CrossDeviceOps)
            or type(cross_device_ops).__module__ != CrossDeviceOps.__module__
        ):
            raise NotImplementedError(
                f"`cross_device_ops` must be one of tf.distribute's own, not {cross_device_ops!r}. To add in "
                "a way of your own, pass ReductionToOneDevice(accumulation_fn=...)."
            )
        super().__init__(Group(names, accumulate=getattr(cross_device_ops, "accumulation_fn", None)))


class MultiWorkerMirroredStrategy(Replicated):
    """A replica in each process that `headrace launch`, `mpiexec` or `srun` has started."""

    def __init__(
        self,
        cluster_resolver: ClusterResolver | None = None,
        communication_options: CommunicationOptions | None = None,
    ) -> None:
        from headrace.distribute.workers import join

        options = communication_options or CommunicationOptions()
        if not isinstance(options, CommunicationOptions):
            raise ValueError(f"`communication_options` must be CommunicationOptions, not {options!r}.")
        resolver = self.cluster_resolver = cluster_resolver or TFConfigClusterResolver()
        if not isinstance(resolver, ClusterResolver):
            raise ValueError(f"`cluster_resolver` must be a ClusterResolver, not {resolver!r}.")
        workers = join(resolver, options.timeout_seconds)
        name = f"/job:{resolver.task_type}/replica:0/task:{resolver.task_id}/device:CPU:0" if workers else CPU
        super().__init__(Group([CPU], workers, options.bytes_per_pack or BUCKET_BYTES), [name])

    @property
    def num_replicas_in_sync(self) -> int:
        return keras_support.loss_divisor() or self._group.count

    def scope(self) -> contextlib.AbstractContextManager[Strategy]:
        if self._group.workers:
            keras_support.adapt_callbacks(self._group.workers)
        return super().scope()

    def _notice_user(self) -> None:
        if self._group.workers:
            keras_support.adapt_new_model()


class ExperimentalMultiWorkerMirroredStrategy(MultiWorkerMirroredStrategy):
    """`MultiWorkerMirroredStrategy`, with the parameters that it had at first."""

    def __init__(
        self,
        communication: CommunicationImplementation = CommunicationImplementation.AUTO,
        cluster_resolver: ClusterResolver | None = None,
    ) -> None:
        super().__init__(cluster_resolver, CommunicationOptions(implementation=communication))
