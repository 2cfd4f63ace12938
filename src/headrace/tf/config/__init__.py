"""tf.config: devices and process-wide switches."""

from headrace.core.config import (
    LogicalDevice,
    LogicalDeviceConfiguration,
    PhysicalDevice,
    functions_run_eagerly,
    get_logical_device_configuration,
    get_visible_devices,
    list_logical_devices,
    list_physical_devices,
    run_functions_eagerly,
    set_logical_device_configuration,
    set_visible_devices,
)
from headrace.core.config import functions_run_eagerly as experimental_functions_run_eagerly
from headrace.core.config import run_functions_eagerly as experimental_run_functions_eagerly
from headrace.core.device import get_soft_device_placement, set_soft_device_placement
from headrace.distribute.resolvers import experimental_connect_to_cluster
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
