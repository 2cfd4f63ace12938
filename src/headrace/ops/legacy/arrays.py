"""TensorFlow 1's tensor arrays and stacks: resources that change in place, ordered by a dummy `flow`.

These kernels run only in graphs that hold the gradient of a loop. Elsewhere the arrays are lowered to
tensor lists, which compile.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.core.dtypes import ANY, DType
from headrace.core.errors import Invalid
from headrace.core.op import REQUIRED, Effect, Op
from headrace.core.shape import Shape, is_static
from headrace.core.tensor import Array, boxed
from headrace.ops.creation import zeros_array


class _Items:
    """The elements of one array. If it holds the gradient of `forward`, writes add up."""

    def __init__(self, size: int, dtype: DType, shape: Shape, grows: bool, forward: Any = None) -> None:
        self.size, self.dtype, self.shape, self.grows, self.forward = size, dtype, shape, grows, forward
        self.written: dict[int, Array] = {}
        self.gradients: dict[str, _Items] = {}

    def _check(self, index: int) -> None:
        if not 0 <= index < self.size:
            raise Invalid(f"index {index} is outside the array, which has {self.size} elements.")

    def write(self, index: int, value: Array) -> None:
        self.size = max(self.size, index + 1) if self.grows else self.size
        self._check(index)
        if index in self.written and self.forward is None:
            raise Invalid(f"element {index} has been written already.")
        self.written[index] = self.written[index] + value if index in self.written else value.copy()

    def read(self, index: int) -> Array:
        self._check(index)
        if index in self.written:
            return self.written[index]
        if self.forward is not None:
            return np.zeros_like(self.forward.read(index))
        return self.blank(())

    def blank(self, leading: tuple[int, ...]) -> Array:
        shape: Any = next((item.shape for item in self.written.values()), self.shape)
        if not is_static(shape):
            raise Invalid("nothing has been written, so the shape of an element is not known.")
        return zeros_array([*leading, *shape], self.dtype.numpy)


def _op(signature: str, shapes: Any, **attrs: Any) -> Op:
    allowed: dict[str, Any] = {name: ANY for name in ("T", "dtype", "elem_type") if f": {name}" in signature}
    op = Op(signature, attrs=attrs, effect=Effect.WRITES, **allowed)
    op.shape(lambda *inputs, **attrs: shapes)
    return op


TensorArrayV3 = _op(
    "TensorArrayV3(size: int32) -> handle: resource, flow: float32",
    [(), ()],
    dtype=REQUIRED,
    element_shape=None,
    dynamic_size=False,
    clear_after_read=True,
    identical_element_shapes=False,
    tensor_array_name="",
)
TensorArrayGradV3 = _op(
    "TensorArrayGradV3(handle: resource, flow_in: float32) -> grad_handle: resource, flow_out: float32",
    [(), ()],
    source=REQUIRED,
)
TensorArrayReadV3 = _op(
    "TensorArrayReadV3(handle: resource, index: int32, flow_in: float32) -> value: dtype",
    None,
    dtype=REQUIRED,
)
TensorArrayWriteV3 = _op(
    "TensorArrayWriteV3(handle: resource, index: int32, value: T, flow_in: float32) -> flow_out: float32", ()
)
TensorArrayGatherV3 = _op(
    "TensorArrayGatherV3(handle: resource, indices: int32, flow_in: float32) -> value: dtype",
    None,
    dtype=REQUIRED,
    element_shape=None,
)
TensorArrayScatterV3 = _op(
    "TensorArrayScatterV3(handle: resource, indices: int32, value: T, flow_in: float32) -> flow_out: float32",
    (),
)
TensorArrayConcatV3 = _op(
    "TensorArrayConcatV3(handle: resource, flow_in: float32) -> value: dtype, lengths: int64",
    [None, (None,)],
    dtype=REQUIRED,
    element_shape_except0=None,
)
TensorArraySplitV3 = _op(
    "TensorArraySplitV3(handle: resource, value: T, lengths: int64, flow_in: float32) -> flow_out: float32",
    (),
)
TensorArraySizeV3 = _op("TensorArraySizeV3(handle: resource, flow_in: float32) -> size: int32", ())
TensorArraySizeV3.kernel(lambda handle, flow: _held(handle, _Items).size)

StackV2 = _op("StackV2(max_size: int32) -> handle: resource", (), elem_type=REQUIRED, stack_name="")
StackV2.kernel(lambda max_size, **attrs: boxed([]))
StackPushV2 = _op("StackPushV2(handle: resource, elem: T) -> output: T", None, swap_memory=False)
StackPushV2.shape(lambda handle, elem, swap_memory: elem._shape)
StackPopV2 = _op("StackPopV2(handle: resource) -> elem: elem_type", None, elem_type=REQUIRED)
StackPopV2.kernel(lambda handle, elem_type: _held(handle, list).pop())


def _held(handle: Array, kind: type) -> Any:
    if not isinstance(held := handle.item(), kind):
        raise Invalid("the handle belongs to another kind of resource.")
    return held


@StackPushV2.kernel
def _push(handle: Array, elem: Array, swap_memory: bool) -> Array:
    _held(handle, list).append(elem.copy())
    return elem


@TensorArrayV3.kernel
def _create(size: Array, dtype: DType, element_shape: Shape, dynamic_size: bool, **hints: Any) -> list[Any]:
    return [boxed(_Items(int(size), dtype, element_shape, dynamic_size)), 0.0]


@TensorArrayGradV3.kernel
def _gradient_array(handle: Array, flow: Array, source: str) -> list[Any]:
    items = _held(handle, _Items)
    fresh = _Items(items.size, items.dtype, items.shape, False, items)
    return [boxed(items.gradients.setdefault(source, fresh)), flow]


@TensorArrayReadV3.kernel
def _read(handle: Array, index: Array, flow: Array, dtype: DType) -> Array:
    return _held(handle, _Items).read(int(index))


@TensorArrayWriteV3.kernel
def _write(handle: Array, index: Array, value: Array, flow: Array) -> Array:
    _held(handle, _Items).write(int(index), value)
    return flow


@TensorArrayGatherV3.kernel
def _gather(handle: Array, indices: Array, flow: Array, **attrs: Any) -> Array:
    items = _held(handle, _Items)
    return np.stack([items.read(index) for index in indices.tolist()]) if indices.size else items.blank((0,))


@TensorArrayScatterV3.kernel
def _scatter(handle: Array, indices: Array, value: Array, flow: Array) -> Array:
    if indices.shape != value.shape[:1]:
        raise Invalid(f"there are {indices.size} indices, but the value has shape {value.shape}.")
    for row, index in enumerate(indices.tolist()):
        _held(handle, _Items).write(index, value[row, ...])
    return flow


@TensorArrayConcatV3.kernel
def _concat(handle: Array, flow: Array, **attrs: Any) -> list[Any]:
    items = _held(handle, _Items)
    pieces = [items.read(index) for index in range(items.size)]
    return [np.concatenate(pieces), [len(piece) for piece in pieces]]


@TensorArraySplitV3.kernel
def _split(handle: Array, value: Array, lengths: Array, flow: Array) -> Array:
    if lengths.sum() != len(value):
        raise Invalid(f"the lengths add up to {lengths.sum()}, but the value has {len(value)} rows.")
    for index, piece in enumerate(np.split(value, np.cumsum(lengths)[:-1])):
        _held(handle, _Items).write(index, piece)
    return flow
