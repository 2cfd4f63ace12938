"""Comparisons, logic, and selection by a condition."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.context import OPERATORS
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import ANY, NUMERIC, REAL
from headrace.core.errors import Invalid
from headrace.core.op import Call, Op
from headrace.core.shape import Shape, compatible, merge
from headrace.core.static import require_rank
from headrace.core.tensor import Array, Tensor
from headrace.ops import arithmetic, creation, machine_code, reductions, shapes
from headrace.ops.elementwise import Cotangents, Kernel, broadcast_shape, elementwise_op


def _ordering(name: str, kernel: Kernel) -> Op:
    return elementwise_op(f"{name}(x: T, y: T) -> z: bool", kernel, differentiable=False, T=REAL)


def _broadcastable(x: Tensor, y: Tensor) -> bool:
    try:
        broadcast_shape(x, y)
    except Invalid:
        return False
    return True


def _equal_strings(x: Array, y: Array) -> Array | None:
    """From machine code, or None unless there are many strings and no broadcast but a scalar's."""
    x, y = (x, y) if x.ndim else (y, x)
    if x.size < 4 * machine_code.MANY or y.shape not in ((), x.shape):
        return None
    return machine_code.loops("strings").equal(x, y)


def _equality(name: str, compare: Kernel, if_incompatible: bool) -> Op:
    """Without `incompatible_shape_error`, shapes that do not broadcast give the scalar `if_incompatible`."""

    def kernel(x: Array, y: Array, incompatible_shape_error: bool) -> Any:
        if x.dtype.hasobject and (equal := _equal_strings(x, y)) is not None:
            return equal if compare is np.equal else ~equal
        try:
            return compare(x, y)
        except ValueError:
            if incompatible_shape_error:
                raise
            return if_incompatible

    def shape(x: Tensor, y: Tensor, incompatible_shape_error: bool) -> Shape:
        return broadcast_shape(x, y) if incompatible_shape_error or _broadcastable(x, y) else ()

    op = elementwise_op(
        f"{name}(x: T, y: T) -> z: bool",
        kernel,
        attrs={"incompatible_shape_error": True},
        differentiable=False,
        T=NUMERIC | {dtypes.bool_, dtypes.string},
    )
    op.shape(shape)
    op.known(lambda x, y, incompatible_shape_error: None if _broadcastable(x, y) else if_incompatible)
    return op


Equal = _equality("Equal", np.equal, if_incompatible=False)
NotEqual = _equality("NotEqual", np.not_equal, if_incompatible=True)
Less = _ordering("Less", np.less)
LessEqual = _ordering("LessEqual", np.less_equal)
Greater = _ordering("Greater", np.greater)
GreaterEqual = _ordering("GreaterEqual", np.greater_equal)
LogicalAnd = elementwise_op("LogicalAnd(x: bool, y: bool) -> z: bool", np.logical_and, differentiable=False)
LogicalOr = elementwise_op("LogicalOr(x: bool, y: bool) -> z: bool", np.logical_or, differentiable=False)
LogicalNot = elementwise_op("LogicalNot(x: bool) -> y: bool", np.logical_not, differentiable=False)
SelectV2 = elementwise_op("SelectV2(condition: bool, t: T, e: T) -> output: T", np.where, T=ANY)
Select = Op("Select(condition: bool, t: T, e: T) -> output: T", T=ANY)


@SelectV2.gradient
def _select_v2_gradient(call: Call, grad: Tensor) -> Cotangents:
    condition, t, e = call.inputs
    return [
        None,
        arithmetic.unbroadcast(SelectV2(condition, grad, 0.0), t) if call.needs[1] else None,
        arithmetic.unbroadcast(SelectV2(condition, 0.0, grad), e) if call.needs[2] else None,
    ]


@Select.shape
def _select_shape(condition: Tensor, t: Tensor, e: Tensor) -> Shape:
    if not compatible(t._shape, e._shape):
        raise Invalid(f"both branches must have one shape, but have {t.shape} and {e.shape}.")
    shape, mask = merge(t._shape, e._shape), condition._shape
    if mask and shape is not None and not compatible(mask, shape[:1] if len(mask) == 1 else shape):
        raise Invalid(f"the condition must be a scalar, or match the rows or the whole of {t.shape}.")
    return shape


@Select.composite
def _select_body(condition: Tensor, t: Tensor, e: Tensor) -> Tensor:
    if require_rank(condition) == 1:
        condition = shapes.reshape(condition, shapes.dims(condition) + [1] * (require_rank(t) - 1))
    return SelectV2(condition, t, e)


@Select.gradient
def _select_gradient(call: Call, grad: Tensor) -> Cotangents:
    condition, zeros = call.inputs[0], creation.zeros_like(grad)
    return [None, Select(condition, grad, zeros), Select(condition, zeros, grad)]


def equal(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Where `x` equals `y`."""
    return Equal(x, y, name=name)


def not_equal(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Where `x` differs from `y`."""
    return NotEqual(x, y, name=name)


def less(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Where `x < y`."""
    return Less(x, y, name=name)


def less_equal(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Where `x <= y`."""
    return LessEqual(x, y, name=name)


def greater(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Where `x > y`."""
    return Greater(x, y, name=name)


def greater_equal(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Where `x >= y`."""
    return GreaterEqual(x, y, name=name)


def logical_and(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Where both are true."""
    return LogicalAnd(x, y, name=name)


def logical_or(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Where either is true."""
    return LogicalOr(x, y, name=name)


def logical_xor(x: Any, y: Any, name: str | None = "LogicalXor") -> Tensor:
    """Where just one is true."""
    return LogicalAnd(LogicalOr(x, y), LogicalNot(LogicalAnd(x, y)), name=name)


def logical_not(x: Any, name: str | None = None) -> Tensor:
    """Where `x` is false."""
    return LogicalNot(x, name=name)


def _neighbours(x: Any) -> tuple[Tensor, Tensor]:
    flat = shapes.reshape(convert_to_tensor(x), [-1])
    return flat[:-1], flat[1:]


def is_non_decreasing(x: Any, name: str | None = None) -> Tensor:
    """Whether no element, in row-major order, is below the one before it."""
    return reductions.reduce_all(LessEqual(*_neighbours(x)), name=name)


def is_strictly_increasing(x: Any, name: str | None = None) -> Tensor:
    """Whether each element, in row-major order, is above the one before it."""
    return reductions.reduce_all(Less(*_neighbours(x)), name=name)


def _equal_operator(x: Any, y: Any) -> Any:
    return False if y is None else Equal(x, y, incompatible_shape_error=False)


def _not_equal_operator(x: Any, y: Any) -> Any:
    return True if y is None else NotEqual(x, y, incompatible_shape_error=False)


OPERATORS.update(
    eq=_equal_operator, ne=_not_equal_operator, lt=Less, le=LessEqual, gt=Greater, ge=GreaterEqual
)
