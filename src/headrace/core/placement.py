"""Which device runs an eager op, and the tensors that live on devices other than the CPU.

None of this is reached until a program uses a device other than CPU:0, or asks for a log.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from headrace.core import dtypes, errors
from headrace.core.context import CPU, GPU, context, override
from headrace.core.device import devices, resolve
from headrace.core.dtypes import DType
from headrace.core.errors import Invalid, NotKnown
from headrace.core.graph import SMALL, Const, graphs_in
from headrace.core.op import OPS, Call, Op, out_of_scope
from headrace.core.signature import WrongType
from headrace.core.tensor import Array, EagerTensor, Handle, SymbolicTensor, Tensor
from headrace.core.variable import new_handle


class Device(Protocol):
    """What `headrace.register_device` takes. It keeps values in "payloads": any objects with a `shape`.

    It may also have:
      pack(tensors) and unpack(payload): join several tensors into one payload, and part them again.
      new_variable(payload, handle_data): the payload of a new variable's handle, with that `handle_data`.
        Without it, variables stay on the CPU.
      takes_host_tensors: if true, `execute` gets inputs that are not on the device as tensors, uncopied.
    """

    def copy_in(self, array: Array) -> Any:
        """A payload with the value of a read-only NumPy array."""

    def copy_out(self, payload: Any) -> Array:
        """The value as a NumPy array that will never change."""

    def execute(self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> Any:
        """A list with a payload for each of the op's outputs, or `NotImplemented`."""


class DeviceTensor(EagerTensor):
    """A tensor whose value a custom device keeps. Code that needs it on the host gets a copy."""

    __module__ = EagerTensor.__module__

    def __init__(self, payload: Any, dtype: DType, device: str) -> None:
        self.payload, self.dtype, self.device = payload, dtype, device

    @functools.cached_property
    def _storage(self) -> Array:  # type: ignore[override]
        with override(placed=True):
            return np.asarray(devices.custom[self.device].copy_out(self.payload), self.dtype.numpy)

    @property
    def _known(self) -> Array | None:
        with contextlib.suppress(errors.InvalidArgumentError):  # the device has no one value to give
            return self._storage
        return None

    @property
    def _shape(self) -> Any:
        return None if self.payload.shape is None else tuple(self.payload.shape)

    @property
    def handle_data(self) -> Handle | None:
        return getattr(self.payload, "handle_data", None)

    def _twin(self) -> EagerTensor:
        return DeviceTensor(self.payload, self.dtype, self.device)

    def _sender(self) -> Any:
        """For DLPack: the payload if it is another library's array of our dtype, else a copy on the host."""
        payload = self.payload
        is_array = hasattr(payload, "__dlpack__") and not isinstance(payload, np.ndarray)
        return payload if is_array and payload.dtype == self.dtype.numpy else on_cpu(self)

    def __dlpack__(self, **options: Any) -> Any:
        return self._sender().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._sender().__dlpack_device__()

    def __len__(self) -> int:
        return self._shape[0] if self._shape and self._shape[0] is not None else super().__len__()

    def __repr__(self) -> str:
        return (
            f"<tf.Tensor: shape={self.shape}, dtype={self.dtype.name}, value={self.payload!r}, "
            f"device={self.device!r}>"
        )

    __str__ = __repr__


def on_cpu(tensor: Tensor, name: str = CPU) -> EagerTensor:
    """A new tensor with the value of `tensor`, on one of the logical CPUs."""
    placed = EagerTensor(tensor._storage, tensor.dtype)
    placed.device = name
    return placed


def moved(tensor: Tensor, name: str) -> Tensor:
    """`tensor` on the device with this full name. Tapes do not see the move."""
    if tensor.device == name:
        return tensor
    if name not in devices.custom:
        return on_cpu(tensor, name)
    array = tensor.__array__(copy=False)
    with override(placed=True):
        placed = DeviceTensor(devices.custom[name].copy_in(array), tensor.dtype, name)
    if array.size <= SMALL:  # shapes and axes are read on the host
        placed._storage = array
    return placed


def _default() -> str:
    return GPU if devices.gpu else CPU


def _requested() -> str:
    return CPU if context.placed else resolve(context.device) if context.device else _default()


def place_constant(tensor: EagerTensor) -> Tensor:
    """A new constant, on the device that is asked for."""
    name = _requested()
    device = devices.custom.get(name)
    is_host = device is None and name != GPU
    is_kept = is_host or _is_numeric(tensor) or getattr(device, "takes_host_tensors", False)
    return moved(tensor, name) if is_kept else tensor


def place_variable(value: Tensor, handle_data: Handle) -> Tensor:
    """The handle of a new variable."""
    name = value.device if isinstance(value, DeviceTensor) and not context.device else _requested()
    device = devices.custom.get(name)
    if device is not None and hasattr(device, "new_variable"):
        payload = moved(value, name).payload
        with override(placed=True):
            return DeviceTensor(device.new_variable(payload, handle_data), dtypes.resource, name)
    if device is not None and not devices.soft:
        problem = f"{name} keeps no variables, and soft placement is off. Make this one on the CPU."
        raise errors.InvalidArgumentError(None, None, problem)
    handle = new_handle(value._storage, handle_data.dtype, handle_data.shape, handle_data.owner)
    return moved(handle, name) if device is None and (name != GPU or _is_numeric(value)) else handle


def run(op: Op, inputs: Sequence[Any], attrs: dict[str, Any], on_host: Any = None) -> list[Any] | None:
    """The outputs of an op, computed where it belongs; or None if `Op.run` should go on by itself.

    `on_host(inputs)` takes the place of the op's kernel on the CPU.
    """
    if context.placed or context.graph is not None:
        return None
    name = _device_for(op, inputs)
    is_heard_inside = bool(context.recorders) and (op.kernel_rule is None or op.on_tensors)
    if name == GPU and (outputs := _on_gpu(op, inputs, attrs, is_heard_inside)) is not None:
        return outputs
    if name in devices.custom:
        if op is Const:
            return [moved(EagerTensor(attrs["value"], attrs["dtype"]), name)]
        outputs = None if is_heard_inside else _execute(name, op, inputs, attrs)
        if outputs is not None:
            return outputs
        if op.name == "Identity" and _is_numeric(inputs[0]):
            return [moved(inputs[0], name)._twin()]
        if is_heard_inside or op.kernel_rule is None or graphs_in(attrs):
            return _run_parts(name, op, inputs, attrs)
        if not devices.soft and not any(map(_is_host_handle, inputs)):
            problem = f"{name} does not run this op, and soft placement is off. Put it in tf.device('CPU')."
            raise op.failure(errors.InvalidArgumentError, problem, inputs)
        name = CPU
    elif is_heard_inside or (name == CPU and not devices.log and DeviceTensor not in map(type, inputs)):
        return None
    _log(op, attrs, name)
    with override(placed=True):
        inputs = [on_cpu(tensor) if isinstance(tensor, DeviceTensor) else tensor for tensor in inputs]
        outputs = op.run(inputs, attrs) if on_host is None else on_host(inputs)
    return outputs if name == CPU else [_tagged(tensor, name) for tensor in outputs]


@contextlib.contextmanager
def beside(call: Call, cotangents: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """A block in which the gradient of an eager call runs where the call did. Gives the cotangents there."""
    name = call.outputs[0].device
    is_custom = name in devices.custom or _requested() in devices.custom
    if context.graph is not None or not (is_custom or DeviceTensor in map(type, cotangents)):
        yield cotangents
        return
    brought = [
        moved(each, name) if isinstance(each, Tensor) and _is_numeric(each) else each for each in cotangents
    ]
    for old, new in zip(cotangents, brought):
        for recorder in context.recorders if old is not new else ():
            recorder.record(OPS["Identity"], [old], [new], {})
    with override(device=name):
        yield brought


def _tagged(tensor: Tensor, name: str) -> Tensor:
    stays = tensor.dtype is dtypes.resource or (name == GPU and not _is_numeric(tensor))
    return tensor if stays else on_cpu(tensor, name)


def _is_numeric(tensor: Tensor) -> bool:
    return not tensor.dtype.numpy.hasobject


def _is_host_handle(tensor: Tensor) -> bool:
    return not tensor.dtype.is_numpy_compatible and not isinstance(tensor, DeviceTensor)


def _device_for(op: Op, inputs: Sequence[Tensor]) -> str:
    """A variable's device; else the one that is asked for; else the custom device that holds the inputs."""
    held = set()
    for tensor in inputs:
        if type(tensor) is EagerTensor:
            continue
        if isinstance(tensor, DeviceTensor):
            if not tensor.dtype.is_numpy_compatible:
                return tensor.device
            held.add(tensor.device)
        elif isinstance(tensor, SymbolicTensor):
            raise out_of_scope(tensor)
    if op.is_host_only:
        return CPU
    if len(held) > 1 and not context.device:
        problem = f"its inputs are on {' and '.join(sorted(held))}. Choose a device with tf.device."
        raise op.failure(errors.InvalidArgumentError, problem, inputs)
    name = resolve(context.device) if context.device else held.pop() if held else _default()
    if name not in devices.custom and inputs and inputs[0].dtype is dtypes.resource and not op.on_tensors:
        return inputs[0].device
    return name


def _on_gpu(
    op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any], is_heard_inside: bool
) -> list[Any] | None:
    """The outputs from the GPU, or None if the host should compute them in its name."""
    gpu = devices.physical_gpu
    if not is_heard_inside:
        if (outputs := gpu.execute(op, inputs, attrs)) is not None:
            _log(op, attrs, GPU)
        return outputs
    if not any(map(gpu.holds, inputs)):
        return None
    try:  # `Op.run` would fetch the inputs
        op.output_types(inputs, attrs)
        if op.shape_rule is not None and not op.kernel_validates:
            op.shape_rule(*inputs, **attrs)
    except (Invalid, WrongType):
        return None
    return _run_parts(GPU, op, inputs, attrs)


def _execute(name: str, op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any]) -> list[Any] | None:
    """The outputs from a custom device, or None if it leaves the op to others."""
    device = devices.custom[name]
    try:
        types = op.output_types(inputs, attrs)
        if op.shape_rule is not None and all(map(_is_numeric, inputs)):
            with contextlib.suppress(NotKnown):
                op.shape_rule(*inputs, **attrs)
        if getattr(device, "takes_host_tensors", False):
            operands = [tensor.payload if tensor.device == name else tensor for tensor in inputs]
        elif all(tensor.device == name or _is_numeric(tensor) for tensor in inputs):
            operands = [moved(tensor, name).payload for tensor in inputs]
        else:
            return None
        with override(placed=True, recorders=()):
            payloads = device.execute(op, operands, attrs)
    except (Invalid, WrongType) as error:
        raise op.failure(errors.InvalidArgumentError, error, inputs) from None
    if payloads is NotImplemented:
        return None
    is_list = isinstance(payloads, list | tuple)
    flat_types = op.signature.spread_outputs(types, len(payloads)) if is_list else []
    if not is_list or len(flat_types) != len(payloads):
        problem = f"`execute` of {name} must return a list with a payload for each output, not {payloads!r}."
        raise op.failure(errors.InternalError, problem, inputs)
    _log(op, attrs, name)
    return [DeviceTensor(payload, dtype, name) for payload, dtype in zip(payloads, flat_types)]


def _run_parts(name: str, op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any]) -> list[Any]:
    """Run an op that is made of others, each of which the device is offered."""
    try:
        op.output_types(inputs, attrs)
        with override(device=name):
            return op.as_list((op.kernel_rule or op._missing_kernel())(*inputs, **attrs))
    except (Invalid, WrongType) as error:
        raise op.failure(errors.InvalidArgumentError, error, inputs) from None


def _log(op: Op, attrs: dict[str, Any], name: str) -> None:
    if devices.log:
        what = f"function {attrs['f'].name}" if op.name == "PartitionedCall" else f"op {op.name}"
        sys.stderr.write(f"Executing {what} in device {name}\n")
