"""The devices that a program can see, and the process-wide switches of `tf.config`."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from headrace.core.context import settings
from headrace.core.device import devices as _devices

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


class LogicalDeviceConfiguration(NamedTuple):
    """One of the logical devices that a physical one is split into. Its fields apply to GPUs alone."""

    memory_limit: float | None = None
    experimental_priority: int | None = None
    experimental_device_ordinal: int | None = None


class _Hints:
    """Switches that change nothing here, kept so that a program reads back what it set."""

    inter_op_threads = 0
    tensor_float_32 = True
    determinism = False
    jit = ""
    optimizer_options: dict[str, Any] = {"disable_model_pruning": False, "disable_meta_optimizer": False}
    cpu_parts: list[LogicalDeviceConfiguration] | None = None
    synchronous = True
    device_policy = "silent"
    filter_tracebacks = True


_hints = _Hints()
_PHYSICAL_CPU = PhysicalDevice("/physical_device:CPU:0", "CPU")


def list_physical_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    """The hardware that headrace can use, which is one CPU."""
    return [_PHYSICAL_CPU] if device_type in (None, "CPU") else []


def list_logical_devices(device_type: str | None = None) -> list[LogicalDevice]:
    """The devices that ops can be placed on."""
    return [
        LogicalDevice(f"/device:{each.device_type}:{each.device_index}", str(each.device_type))
        for each in _devices.specs()
        if device_type in (None, each.device_type)
    ]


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


def set_logical_device_configuration(
    device: PhysicalDevice, logical_devices: Sequence[LogicalDeviceConfiguration]
) -> None:
    """Splits the CPU into a device for each of `logical_devices`. They share its memory and cores."""
    _require_known(device)
    if any(each != LogicalDeviceConfiguration() for each in logical_devices):
        raise ValueError("A logical CPU takes no memory limit, priority or ordinal. Leave them out.")
    _hints.cpu_parts = list(logical_devices) or None
    _devices.cpus = len(logical_devices) or 1
    _devices.changed()


def get_logical_device_configuration(device: PhysicalDevice) -> list[LogicalDeviceConfiguration] | None:
    """What `set_logical_device_configuration` was given, if it was called."""
    _require_known(device)
    return _hints.cpu_parts and list(_hints.cpu_parts)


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


def disable_op_determinism() -> None:
    """Takes back `enable_op_determinism`."""
    _hints.determinism = False


def is_op_determinism_enabled() -> bool:
    """Whether `enable_op_determinism` is in force."""
    return _hints.determinism


def set_jit(enabled: bool | str) -> None:
    """A tuning hint with no effect: functions are always compiled."""
    _hints.jit = "autoclustering" if enabled in (True, "autoclustering") else ""


def get_jit() -> str:
    """The hint that was last set."""
    return _hints.jit


def set_experimental_options(options: dict[str, Any]) -> None:
    """Tuning hints for TensorFlow's graph optimizer, with no effect here. Mixed precision is refused."""
    if any(value for name, value in options.items() if name.startswith("auto_mixed_precision")):
        raise NotImplementedError(
            "Graphs are not rewritten to mixed precision. Use keras.mixed_precision.set_global_policy."
        )
    _hints.optimizer_options = _hints.optimizer_options | options


def get_experimental_options() -> dict[str, Any]:
    """The hints that have been set."""
    return dict(_hints.optimizer_options)


def set_synchronous_execution(enable: bool | None) -> None:
    """A tuning hint with no effect: an op has always finished when it returns."""
    _hints.synchronous = enable is None or bool(enable)


def get_synchronous_execution() -> bool:
    """The hint that was last set."""
    return _hints.synchronous


def set_device_policy(device_policy: str | None) -> None:
    """Says what to do about copies between devices, of which there are none."""
    policies = ("silent", "silent_for_int32", "warn", "explicit")
    if device_policy not in (None, *policies):
        raise ValueError(f"The device policy must be one of {policies}, not {device_policy!r}.")
    _hints.device_policy = device_policy or "silent"


def get_device_policy() -> str:
    """The policy that was last set."""
    return _hints.device_policy


def enable_traceback_filtering() -> None:
    """Lets libraries that ask, such as Keras, hide their frames. headrace hides none of its own."""
    _hints.filter_tracebacks = True


def disable_traceback_filtering() -> None:
    """Asks libraries to show all frames of a traceback."""
    _hints.filter_tracebacks = False


def is_traceback_filtering_enabled() -> bool:
    """Whether libraries may hide frames."""
    return _hints.filter_tracebacks


def get_logger() -> logging.Logger:
    """The logger named "tensorflow". headrace itself never writes to it."""
    import logging

    return logging.getLogger("tensorflow")
