"""tf.config.experimental: device memory and numerics."""

from headrace.core.config import LogicalDeviceConfiguration as VirtualDeviceConfiguration
from headrace.core.config import (
    enable_op_determinism,
    enable_tensor_float_32_execution,
    get_device_details,
    get_device_policy,
    get_memory_growth,
    get_memory_info,
    get_memory_usage,
    get_synchronous_execution,
    get_visible_devices,
    list_logical_devices,
    list_physical_devices,
    reset_memory_stats,
    set_device_policy,
    set_memory_growth,
    set_synchronous_execution,
    set_visible_devices,
    tensor_float_32_execution_enabled,
)
from headrace.core.config import get_logical_device_configuration as get_virtual_device_configuration
from headrace.core.config import set_logical_device_configuration as set_virtual_device_configuration
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
