"""Registering a custom device, packing tensors on it, and asking how a tensor is laid out."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from headrace.core import errors
from headrace.core.context import context, override
from headrace.core.convert import convert_to_tensor
from headrace.core.device import HOST, DeviceSpec, devices, existing
from headrace.core.dtypes import ANY, DType
from headrace.core.op import Call, Op
from headrace.core.placement import Device, DeviceTensor
from headrace.core.tensor import EagerTensor, Tensor
from headrace.transforms.backprop import zeros_for

_REQUIRED = ("copy_in", "copy_out", "execute")

# As tapes record them. They never stand in a graph.
_Pack = Op("_PackOnDevice(parts: T[]) -> packed: T", T=ANY)
_Unpack = Op("_UnpackFromDevice(packed: T) -> parts: T[]", T=ANY)


def register_device(name: str, device: Device) -> str:
    """Add a device under a name such as "SIM:0", for `tf.device` to choose. Returns its full name."""
    found = re.fullmatch(r"(?:/?device:|/)?([A-Z][A-Z0-9_]*):(\d+)", name)
    if found is None or found[1] == "CPU":
        raise ValueError(f"A device needs a name such as 'SIM:0', of a type other than CPU, not {name!r}.")
    full_name = HOST.make_merged_spec(
        DeviceSpec(device_type=found[1], device_index=int(found[2]))
    ).to_string()
    if missing := [member for member in _REQUIRED if not callable(getattr(device, member, None))]:
        raise TypeError(f"The device {name} lacks the methods {', '.join(missing)}.")
    if full_name in devices.custom:
        raise errors.AlreadyExistsError(None, None, f"There is already a device named {full_name}.")
    devices.custom[full_name] = device
    devices.changed()
    return full_name


def _method(device_name: str, method: str) -> Any:
    if context.graph is not None:
        raise NotImplementedError(f"Call `{method}` outside tf.function, on its arguments or results.")
    if not hasattr(devices.custom.get(device_name), method):
        raise errors.UnimplementedError(None, None, f"The device {device_name} has no `{method}`.")
    return getattr(devices.custom[device_name], method)


def pack(device_name: str, tensors: Sequence[Any]) -> Tensor:
    """One tensor that a device makes of several, which have one dtype. Gradients flow back to each."""
    name = existing(device_name)
    join = _method(name, "pack")
    with override(device=""):
        parts = [convert_to_tensor(tensor) for tensor in tensors]
    if len({part.dtype for part in parts}) != 1:
        raise ValueError(f"`pack` needs tensors of one dtype, but got {[part.dtype.name for part in parts]}.")
    devices.begin_placing()
    packed = DeviceTensor(join(parts), parts[0].dtype, name)
    for recorder in context.recorders:
        recorder.record(_Pack, parts, [packed], {})
    return packed


def unpack(tensor: Tensor) -> list[Tensor]:
    """The tensors that a packed one consists of."""
    parts = [part._twin() for part in _method(tensor.device, "unpack")(tensor.payload)]
    for recorder in context.recorders:
        recorder.record(_Unpack, [tensor], parts, {})
    return parts


@_Pack.gradient
def _pack_gradient(call: Call, cotangent: Tensor) -> list[Tensor]:
    return unpack(cotangent)


@_Unpack.gradient
def _unpack_gradient(call: Call, *cotangents: Tensor | None) -> Tensor:
    parts = [zeros_for(part) if each is None else each for part, each in zip(call.outputs, cotangents)]
    return pack(call.inputs[0].device, parts)


class DebugInfo(NamedTuple):
    """How a tensor lies on its device."""

    device: str
    dtype: DType
    shape: tuple[int | None, ...] | None
    strides: tuple[int, ...] | None  # in bytes, if the device tells them
    is_row_major: bool | None  # and without gaps
    parts: tuple[DebugInfo, ...] = ()  # of a packed tensor


def debug_info(tensor: Tensor) -> DebugInfo:
    """The shape and layout of an eager tensor on its device. Nothing is copied."""
    if not isinstance(tensor, EagerTensor):
        raise TypeError(f"Only an eager tensor lies on a device, and {tensor!r} is not one.")
    held = tensor.payload if isinstance(tensor, DeviceTensor) else tensor._storage
    split = getattr(devices.custom.get(tensor.device), "unpack", None)
    return DebugInfo(
        tensor.device,
        tensor.dtype,
        tensor._shape,
        getattr(held, "strides", None),
        getattr(getattr(held, "flags", None), "c_contiguous", None),
        () if split is None else tuple(map(debug_info, split(held))),
    )
