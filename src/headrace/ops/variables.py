"""Reading and assigning whole variables. `variable_parts.py` has the ops on rows and slices."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.core.convert import constant
from headrace.core.dtypes import ANY, INDEX, NUMERIC, DType, int32
from headrace.core.errors import Invalid
from headrace.core.op import REQUIRED, Call, Effect, Op
from headrace.core.shape import Shape, TensorShape, compatible, is_static
from headrace.core.tensor import Array, EagerTensor, Tensor
from headrace.ops import arithmetic, shapes

ReadVariableOp = Op(
    "ReadVariableOp(resource: resource) -> value: dtype",
    attrs={"dtype": REQUIRED},
    effect=Effect.READS,
    dtype=ANY,
)
AssignVariableOp = Op(
    "AssignVariableOp(resource: resource, value: dtype)",
    attrs={"validate_shape": False},
    effect=Effect.WRITES,
    differentiable=False,
    dtype=ANY,
)
VariableShape = Op(
    "VariableShape(input: resource) -> output: out_type",
    attrs={"out_type": int32},
    effect=Effect.READS,
    differentiable=False,
    out_type=INDEX,
)
VarIsInitializedOp = Op(
    "VarIsInitializedOp(resource: resource) -> is_initialized: bool",
    effect=Effect.READS,
    differentiable=False,
)


def held_shape(resource: Tensor, dtype: DType) -> Shape:
    """The declared shape of the variable behind a handle. Raises `Invalid` unless it holds `dtype`."""
    held = resource.handle_data
    if held is None:
        if isinstance(resource, EagerTensor) and not hasattr(resource._storage.item(), "read"):
            raise Invalid("the handle does not belong to a variable.")
        return None
    if held.dtype is not dtype:
        raise Invalid(f"the variable holds {held.dtype.name}, not {dtype.name}.")
    return held.shape


@ReadVariableOp.shape
def _read_shape(resource: Tensor, dtype: DType) -> Shape:
    return held_shape(resource, dtype)


@ReadVariableOp.kernel
def _read_kernel(resource: Array, dtype: DType) -> Array:
    return resource.item().read()


@ReadVariableOp.gradient
def _read_gradient(call: Call, cotangent: Any) -> list[Any]:
    return [cotangent]


_read_gradient.accepts_slices = True  # type: ignore[attr-defined]


def _require_fit(held: Shape, given: Shape) -> None:
    if held != given and not compatible(held, given):
        raise Invalid(
            f"the variable has shape {TensorShape(held)}, but the value has shape {TensorShape(given)}. "
            "Updates do not broadcast: use tf.broadcast_to."
        )


@AssignVariableOp.shape
def _assign_shape(resource: Tensor, value: Tensor, validate_shape: bool = False) -> None:
    _require_fit(held_shape(resource, value.dtype), value._shape)


@AssignVariableOp.kernel
def _assign_kernel(resource: Array, value: Array, validate_shape: bool) -> None:
    cell = resource.item()
    if validate_shape:
        _require_fit(cell.read().shape, value.shape)
    cell.replace(value)


def _accumulating(name: str, ufunc: np.ufunc, combine: Any) -> Op:
    op = Op(
        f"{name}(resource: resource, value: dtype)", effect=Effect.WRITES, differentiable=False, dtype=NUMERIC
    )
    op.shape(_assign_shape)

    @op.kernel
    def kernel(resource: Array, value: Array) -> None:
        cell = resource.item()
        with cell.lock:
            _require_fit(cell.array.shape, value.shape)
            array = cell.writable()
            ufunc(array, value, out=array)
            del array  # or the next holder of the lock would take it for a reader, and copy

    @op.composite
    def body(resource: Tensor, value: Tensor) -> None:
        current = ReadVariableOp(resource, dtype=value.dtype)
        _require_fit(current._shape, value._shape)
        AssignVariableOp(resource, combine(current, value))

    return op


AssignAddVariableOp = _accumulating("AssignAddVariableOp", np.add, lambda x, y: arithmetic.add(x, y))
AssignSubVariableOp = _accumulating(
    "AssignSubVariableOp", np.subtract, lambda x, y: arithmetic.subtract(x, y)
)


@VariableShape.composite
def _variable_shape(input: Tensor, out_type: DType) -> Tensor:
    held = input.handle_data
    if held is None:
        raise Invalid("the handle does not belong to a variable.")
    if is_static(held.shape):
        return constant(held.shape, out_type)
    return shapes.shape(ReadVariableOp(input, dtype=held.dtype), out_type)


@VarIsInitializedOp.composite
def _is_initialized(resource: Tensor) -> Tensor:
    return constant(True)
