"""Device names, the devices that exist, and the scope that requests one."""

from __future__ import annotations

import dataclasses
import functools
import importlib
from typing import TYPE_CHECKING, Any

from headrace.core import errors, plugins
from headrace.core.context import CPU, GPU, context, settings

if TYPE_CHECKING:
    from headrace.core.placement import Device

_SHORT_FORMS = ("CPU", "GPU", "TPU", "CUSTOM", "EPU")


@dataclasses.dataclass(frozen=True, repr=False)
class DeviceSpec:
    """A device's name, any part of which may be left open."""

    job: str | None = None
    replica: int | None = None
    task: int | None = None
    device_type: str | None = None
    device_index: int | None = None

    def __post_init__(self) -> None:
        for field in ("replica", "task", "device_index"):
            if getattr(self, field) is not None:
                object.__setattr__(self, field, int(getattr(self, field)))
        if self.device_type in ("cpu", "gpu"):
            object.__setattr__(self, "device_type", self.device_type.upper())

    @classmethod
    def from_string(cls, spec: str) -> DeviceSpec:
        """Parses a name such as `/job:worker/task:1/device:GPU:0` or `cpu:0`."""
        fields: dict[str, Any] = {}
        for part in filter(None, (spec or "").split("/")):
            match part.split(":"):
                case ["job" | "replica" | "task" as field, value]:
                    fields[field] = value
                    continue
                case ["device", kind, index]:
                    pass
                case [kind, *rest] if kind.upper() in _SHORT_FORMS and len(rest) <= 1:
                    kind, index = kind.upper(), rest[0] if rest else "*"
                case [kind, *rest] if len(rest) <= 1 and _find(f"/device:{kind}:*"):  # a custom device's
                    index = rest[0] if rest else "*"
                case _:
                    raise ValueError(f"Unknown attribute {part!r} in the device name {spec!r}. Try '/CPU:0'.")
            if "device_type" in fields:
                raise ValueError(f"The device name {spec!r} has more than one device type.")
            fields.update(device_type=kind, device_index=None if index == "*" else index)
        return cls(**fields)

    def parse_from_string(self, spec: str) -> DeviceSpec:
        """The same as `from_string`."""
        return self.from_string(spec)

    def to_string(self) -> str:
        """The canonical name, without the parts that are open."""
        fields = {"job": self.job, "replica": self.replica, "task": self.task}
        name = "".join(f"/{field}:{value}" for field, value in fields.items() if value is not None)
        if self.device_type is not None:
            name += f"/device:{self.device_type}:{'*' if self.device_index is None else self.device_index}"
        return name

    def replace(self, **kwargs: Any) -> DeviceSpec:
        """A copy with the given parts changed."""
        return dataclasses.replace(self, **kwargs)

    def make_merged_spec(self, dev: DeviceSpec) -> DeviceSpec:
        """A copy in which the parts that `dev` sets take the place of ours."""
        return self.replace(**{field: value for field, value in vars(dev).items() if value is not None})

    def __repr__(self) -> str:
        return f"DeviceSpec.from_string({self.to_string()!r})"


class _Devices:
    """The devices of this process, and how ops are placed on them."""

    def __init__(self) -> None:
        self.cpus = 1
        self.custom: dict[str, Device] = {}  # by full name
        self.physical_gpu: Any = None  # see the package `gpu`
        self.gpu: Any = None  # the same, unless it is hidden
        self.soft = True
        self.log = False

    def specs(self) -> list[DeviceSpec]:
        plugins.load()
        cpus = [HOST.replace(device_index=index) for index in range(self.cpus)]
        return cpus + [DeviceSpec.from_string(name) for name in [GPU] * bool(self.gpu) + [*self.custom]]

    def changed(self) -> None:
        _find.cache_clear()
        if self.log or self.gpu:
            self.begin_placing()
        elif self.cpus == 1 and not self.custom:
            settings.placement = None

    def begin_placing(self) -> None:
        """Ops skip placement until a device other than CPU:0 is first used."""
        if settings.placement is None:
            settings.placement = importlib.import_module("headrace.core.placement")


devices = _Devices()
HOST = DeviceSpec.from_string(CPU)


def set_soft_device_placement(enabled: bool) -> None:
    """Chooses whether a request for an absent device falls back to the CPU (the default) or raises."""
    devices.soft = bool(enabled)


def get_soft_device_placement() -> bool:
    """Whether a request for an absent device falls back to the CPU."""
    return devices.soft


def set_log_device_placement(enabled: bool) -> None:
    """Writes a line to standard error for each eager op and each call of a function, with its device."""
    devices.log = bool(enabled)
    devices.changed()


def get_log_device_placement() -> bool:
    """Whether placements are logged."""
    return devices.log


@functools.lru_cache(maxsize=1024)
def _merge(outer: str, request: str) -> str:
    return DeviceSpec.from_string(outer).make_merged_spec(DeviceSpec.from_string(request)).to_string()


@functools.lru_cache(maxsize=1024)
def _find(request: str) -> str | None:
    wanted = DeviceSpec.from_string(request)
    return next((each.to_string() for each in devices.specs() if each.make_merged_spec(wanted) == each), None)


def resolve(request: str) -> str:
    """The full name of the first device that fits a name. Without one, soft placement gives the CPU."""
    return _find(request) or (CPU if devices.soft else existing(request))


def existing(request: str) -> str:
    """The full name of the first device that fits a name. Raises InvalidArgumentError if none does."""
    found = _find(request)
    if found is None:
        names = ", ".join(each.to_string() for each in devices.specs())
        message = (
            f"There is no device {request}. The devices are {names}. For more CPUs, call "
            "tf.config.set_logical_device_configuration."
        )
        raise errors.InvalidArgumentError(None, None, message)
    return found


class _DeviceScope:
    def __init__(self, request: str | None) -> None:
        self._request = request
        self._outer: list[tuple[str, bool]] = []

    def __enter__(self) -> None:
        name = "" if self._request is None else _merge(context.device, self._request)
        found = resolve(name) if self._request else CPU
        if found != CPU:
            devices.begin_placing()
        if found in devices.custom and context.graph is not None:
            raise NotImplementedError(
                f"A function runs on one device, so {name} cannot be chosen inside it. Put tf.device around "
                "the call."
            )
        self._outer.append((context.device, context.placed))
        context.device, context.placed = name, False

    def __exit__(self, *exception: object) -> None:
        context.device, context.placed = self._outer.pop()


def device(device_name: Any) -> _DeviceScope:
    """Requests a device for a block. Ops run on the CPU when it is absent; None clears the request."""
    if isinstance(device_name, DeviceSpec):
        return _DeviceScope(device_name.to_string())
    if callable(device_name):
        raise RuntimeError("tf.device does not take a function. Pass a name such as '/CPU:0'.")
    if hasattr(device_name, "device_type"):  # one of tf.config's device records
        device_name = device_name.name
    if device_name is not None and not isinstance(device_name, str):
        raise ValueError(f"tf.device needs a name such as '/CPU:0', not {device_name!r}.")
    return _DeviceScope(device_name)
