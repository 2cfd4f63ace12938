"""The devices that a program can see, and the process-wide switches of `tf.config`."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from headrace.core.context import settings

if TYPE_CHECKING:
    import logging


class PhysicalDevice(NamedTuple):
    """A piece of hardware."""

    name: str
    device_type: str


class LogicalDevice(NamedTuple):
    """A device that `tf.device` can name."""

    name: str
    device_type: str


class _Hints:
    """Switches that change nothing here, kept so that a program reads back what it set."""

    inter_op_threads = 0
    tensor_float_32 = True
    determinism = False
    jit = ""


_hints = _Hints()
_PHYSICAL_CPU = PhysicalDevice("/physical_device:CPU:0", "CPU")


def list_physical_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    """The hardware that headrace can use, which is one CPU."""
    return [_PHYSICAL_CPU] if device_type in (None, "CPU") else []


def list_logical_devices(device_type: str | None = None) -> list[LogicalDevice]:
    """The devices that ops can be placed on."""
    return [LogicalDevice("/device:CPU:0", "CPU")] if device_type in (None, "CPU") else []


def get_visible_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    """The physical devices that are not hidden."""
    return list_physical_devices(device_type)


def _require_known(device: Any) -> None:
    if device != _PHYSICAL_CPU:
        raise ValueError(f"Unrecognized device: {device!r}. Use one from tf.config.list_physical_devices().")


def set_visible_devices(
    devices: Sequence[PhysicalDevice] | PhysicalDevice, device_type: str | None = None
) -> None:
    """Hides the other devices of `device_type`. The CPU cannot be hidden."""
    visible = [devices] if isinstance(devices, PhysicalDevice) else list(devices)
    for device in visible:
        _require_known(device)
        if device_type not in (None, device.device_type):
            raise ValueError(f"{device!r} is not of type {device_type!r}.")
    if not visible and device_type in (None, "CPU"):
        raise ValueError("The CPU cannot be hidden. To hide GPUs, call set_visible_devices([], 'GPU').")


def set_memory_growth(device: PhysicalDevice, enable: bool) -> None:
    """Applies to GPUs alone, so it raises ValueError for the CPU."""
    _require_known(device)
    raise ValueError(f"Memory growth can only be set on a GPU, not on {device.name}.")


def get_memory_growth(device: PhysicalDevice) -> bool | None:
    """None, since the CPU has no such setting."""
    _require_known(device)
    return None


def get_device_details(device: PhysicalDevice) -> dict[str, Any]:
    """Facts about a device. The CPU has none."""
    _require_known(device)
    return {}


def run_functions_eagerly(run_eagerly: bool) -> None:
    """Makes every tf.function run as plain Python, for debugging."""
    settings.run_eagerly = bool(run_eagerly)


def functions_run_eagerly() -> bool:
    """Whether tf.function is switched off."""
    return settings.run_eagerly


def _thread_count(num_threads: int) -> int:
    if operator.index(num_threads) < 0:
        raise ValueError(f"num_threads must be positive, or 0 for all cores, not {num_threads}.")
    return int(num_threads)


def set_intra_op_parallelism_threads(num_threads: int) -> None:
    """Sets how many threads compiled code may use; 0 means one for each available core."""
    settings.threads = _thread_count(num_threads)


def get_intra_op_parallelism_threads() -> int:
    """How many threads compiled code may use; 0 means one for each available core."""
    return settings.threads


def set_inter_op_parallelism_threads(num_threads: int) -> None:
    """A tuning hint with no effect: kernels run one after another, each on all threads."""
    _hints.inter_op_threads = _thread_count(num_threads)


def get_inter_op_parallelism_threads() -> int:
    """The hint that was last set."""
    return _hints.inter_op_threads


def enable_tensor_float_32_execution(enabled: bool) -> None:
    """Allows or forbids TensorFloat-32, which the CPU never uses."""
    _hints.tensor_float_32 = bool(enabled)


def tensor_float_32_execution_enabled() -> bool:
    """Whether TensorFloat-32 is allowed."""
    return _hints.tensor_float_32


def enable_op_determinism() -> None:
    """Asks for ops that give the same bits on every run, which they always do here."""
    _hints.determinism = True


def is_op_determinism_enabled() -> bool:
    """Whether `enable_op_determinism` was called."""
    return _hints.determinism


def set_jit(enabled: bool | str) -> None:
    """A tuning hint with no effect: functions are always compiled."""
    _hints.jit = "autoclustering" if enabled in (True, "autoclustering") else ""


def get_jit() -> str:
    """The hint that was last set."""
    return _hints.jit


def get_logger() -> logging.Logger:
    """The logger named "tensorflow". headrace itself never writes to it."""
    import logging

    return logging.getLogger("tensorflow")
