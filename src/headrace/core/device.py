"""Device names, and the scope that requests one."""

from __future__ import annotations

import dataclasses
from typing import Any

from headrace.core import config, errors
from headrace.core.context import CPU, context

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


class _Placement:
    soft = True


_placement = _Placement()
_HOST = DeviceSpec.from_string(CPU)


def set_soft_device_placement(enabled: bool) -> None:
    """Chooses whether a request for an absent device falls back to the CPU (the default) or raises."""
    _placement.soft = bool(enabled)


def get_soft_device_placement() -> bool:
    """Whether a request for an absent device falls back to the CPU."""
    return _placement.soft


def _exists(request: DeviceSpec) -> bool:
    indices = range(len(config.list_logical_devices()))
    return _HOST.make_merged_spec(request) in [_HOST.replace(device_index=index) for index in indices]


class _DeviceScope:
    def __init__(self, request: str | None) -> None:
        self._request = request
        self._outer: list[str] = []

    def __enter__(self) -> None:
        name = ""
        if self._request is not None:
            outer = DeviceSpec.from_string(context.device)
            merged = outer.make_merged_spec(DeviceSpec.from_string(self._request))
            name = merged.to_string()
            if not _placement.soft and not _exists(merged):
                message = f"There is no device {name}, and soft placement is off. The only device is {CPU}."
                raise errors.InvalidArgumentError(None, None, message)
        self._outer.append(context.device)
        context.device = name

    def __exit__(self, *exception: object) -> None:
        context.device = self._outer.pop()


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
