"""The devices that a program can see, and the process-wide switches of `tf.config`."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from headrace.core.context import GPU, settings
from headrace.core.device import devices as _devices
from headrace.core.device import resolve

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
    gpu_parts: list[LogicalDeviceConfiguration] | None = None
    memory_growth: bool | None = None
    synchronous = True
    device_policy = "silent"
    filter_tracebacks = True


_hints = _Hints()
_PHYSICAL_CPU = PhysicalDevice("/physical_device:CPU:0", "CPU")
_PHYSICAL_GPU = PhysicalDevice("/physical_device:GPU:0", "GPU")


def list_physical_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    """The hardware that headrace can use: one CPU, and a GPU if HEADRACE_GPU asks for it."""
    found = [_PHYSICAL_CPU] + [_PHYSICAL_GPU] * bool(_devices.physical_gpu)
    return [device for device in found if device_type in (None, device.device_type)]


def list_logical_devices(device_type: str | None = None) -> list[LogicalDevice]:
    """The devices that ops can be placed on."""
    return [
        LogicalDevice(f"/device:{each.device_type}:{each.device_index}", str(each.device_type))
        for each in _devices.specs()
        if device_type in (None, each.device_type)
    ]


def get_visible_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    """The physical devices that are not hidden."""
    return [each for each in list_physical_devices(device_type) if each == _PHYSICAL_CPU or _devices.gpu]


def _require_known(device: Any) -> None:
    if device not in list_physical_devices():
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
    if _PHYSICAL_CPU not in visible and device_type in (None, "CPU"):
        raise ValueError("The CPU cannot be hidden. To hide GPUs, call set_visible_devices([], 'GPU').")
    if _devices.physical_gpu and device_type in (None, "GPU"):
        _devices.gpu = _devices.physical_gpu if _PHYSICAL_GPU in visible else None
        _devices.changed()


def set_logical_device_configuration(
    device: PhysicalDevice, logical_devices: Sequence[LogicalDeviceConfiguration]
) -> None:
    """Splits the CPU into a device for each of `logical_devices`. They share its memory and cores.

    The GPU takes one configuration, whose `memory_limit` is in megabytes.
    """
    _require_known(device)
    if device == _PHYSICAL_GPU:
        return _configure_gpu(list(logical_devices))
    if any(each != LogicalDeviceConfiguration() for each in logical_devices):
        raise ValueError("A logical CPU takes no memory limit, priority or ordinal. Leave them out.")
    _hints.cpu_parts = list(logical_devices) or None
    _devices.cpus = len(logical_devices) or 1
    _devices.changed()


def _configure_gpu(parts: list[LogicalDeviceConfiguration]) -> None:
    if len(parts) > 1:
        raise NotImplementedError("The GPU cannot be split. Give one configuration, with a memory limit.")
    if parts and (parts[0].memory_limit is None or parts[0].memory_limit <= 0):
        raise ValueError("The configuration of a GPU needs a positive `memory_limit`, in megabytes.")
    _hints.gpu_parts = parts or None
    _devices.physical_gpu.limit_memory(parts[0].memory_limit if parts else None)


def get_logical_device_configuration(device: PhysicalDevice) -> list[LogicalDeviceConfiguration] | None:
    """What `set_logical_device_configuration` was given, if it was called."""
    _require_known(device)
    parts = _hints.gpu_parts if device == _PHYSICAL_GPU else _hints.cpu_parts
    return parts and list(parts)


def set_memory_growth(device: PhysicalDevice, enable: bool) -> None:
    """A hint with no effect, as a GPU's memory is always taken as it is needed. The CPU refuses it."""
    _require_known(device)
    if device != _PHYSICAL_GPU:
        raise ValueError(f"Memory growth can only be set on a GPU, not on {device.name}.")
    _hints.memory_growth = enable


def get_memory_growth(device: PhysicalDevice) -> bool | None:
    """The hint that was last set. The CPU has none."""
    _require_known(device)
    return _hints.memory_growth if device == _PHYSICAL_GPU else None


def get_device_details(device: PhysicalDevice) -> dict[str, Any]:
    """A GPU's name and compute capability. The CPU has no details."""
    _require_known(device)
    return _devices.physical_gpu.details() if device == _PHYSICAL_GPU else {}


def _measured(device: str) -> Any:
    if resolve(device) != GPU:
        raise ValueError(
            f"Memory is only counted on a GPU, and {device!r} is not one that is in use. "
            "Measure the process with tracemalloc or resource."
        )
    return _devices.gpu


def get_memory_info(device: str) -> dict[str, int]:
    """The bytes in use on a GPU such as "GPU:0": now as `current`, and at most as `peak`."""
    return _measured(device).memory_info()


def get_memory_usage(device: str) -> int:
    """The bytes now in use on a GPU."""
    return get_memory_info(device)["current"]


def reset_memory_stats(device: str) -> None:
    """Starts a GPU's `peak` again from what is in use now."""
    _measured(device).memory_info(resets_peak=True)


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
    """Allows or forbids TensorFloat-32, which only large products and convolutions on a GPU use."""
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
