"""Plug-ins: modules that installed packages name in the entry-point group `headrace.plugins`."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

from headrace.core import plugins as trigger
from headrace.core.context import override
from headrace.core.device import devices
from headrace.core.op import CUSTOM, OPS
from headrace.extend import passes
from headrace.extend.devices import register_device
from headrace.extend.ops import CustomOp
from headrace.extend.passes import PluginWarning

INTERFACE_VERSION = 1
_MEMBERS = ("devices", "ops", "graph_passes")


class Plugin(NamedTuple):
    """An installed plug-in."""

    name: str
    package: str
    problem: str | None  # why it was left out


_found: list[Plugin] = []


def plugins() -> list[Plugin]:
    """The installed plug-ins, which are loaded now if they have not been."""
    trigger.load()
    return list(_found)


def load_all() -> None:
    """Load each plug-in whole or not at all, and then warn of the broken ones."""
    from importlib.metadata import entry_points

    for entry in sorted(entry_points(group=trigger.GROUP), key=lambda entry: entry.name):
        problem = None
        before = set(OPS), set(devices.custom), set(passes.registered)
        try:
            with override(graph=None, recorders=(), device="", name_scope=""):
                _install(entry.load())
        except (Exception, SystemExit) as error:
            problem = f"{type(error).__name__}: {error}"
            _take_back(*before)
        _found.append(Plugin(entry.name, entry.dist.name if entry.dist else entry.module, problem))
    for name, package, problem in _found:
        if problem is not None:
            message = f"The plug-in {name!r} of the package {package} is left out. {problem}"
            warnings.warn(message, PluginWarning, stacklevel=2)


def _install(plugin: Any) -> None:
    version = getattr(plugin, "interface_version", None)
    if version != INTERFACE_VERSION:
        raise ValueError(
            f"Its `interface_version` is {version!r}, and this headrace has {INTERFACE_VERSION}."
        )
    if not any(hasattr(plugin, member) for member in _MEMBERS):
        raise ValueError(f"It has none of {', '.join(_MEMBERS)}.")
    if not all(isinstance(op, CustomOp) for op in getattr(plugin, "ops", ())):
        raise TypeError("Its `ops` must be a list of what headrace.register_op has returned.")
    for member, register in (("devices", register_device), ("graph_passes", passes.register_graph_pass)):
        named = getattr(plugin, member, {})
        if not isinstance(named, Mapping):
            raise TypeError(f"Its `{member}` must be a dict by name, not {named!r}.")
        for name, item in named.items():
            register(name, item)


def _take_back(op_names: set[str], device_names: set[str], pass_names: set[str]) -> None:
    for name in OPS.keys() - op_names:
        if name.startswith(CUSTOM):  # the others are ours, which its imports have loaded
            del OPS[name]
    for name in devices.custom.keys() - device_names:
        del devices.custom[name]
    for name in passes.registered.keys() - pass_names:
        del passes.registered[name]
    devices.changed()
