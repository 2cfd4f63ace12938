"""Devices, ops and graph passes of one's own, and the plug-ins that bring them."""

from headrace.core.placement import Device
from headrace.extend.devices import DebugInfo, debug_info, pack, register_device, unpack
from headrace.extend.loading import INTERFACE_VERSION, PluginWarning, plugins
from headrace.extend.ops import register_op
from headrace.extend.parallel import ParallelDevice
from headrace.extend.passes import register_graph_pass, rewrite

__all__ = [
    "INTERFACE_VERSION",
    "DebugInfo",
    "Device",
    "ParallelDevice",
    "PluginWarning",
    "debug_info",
    "pack",
    "plugins",
    "register_device",
    "register_graph_pass",
    "register_op",
    "rewrite",
    "unpack",
]
