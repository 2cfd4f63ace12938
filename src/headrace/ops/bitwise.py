"""Ops on the bits of integers, and the operators that they share with logic."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.core import dispatch
from headrace.core.context import OPERATORS
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import INTEGERS
from headrace.core.tensor import Array, Tensor
from headrace.ops import arithmetic, comparison
from headrace.ops.elementwise import binary_op, unary_op


def _clamped(count: Array) -> Any:
    return np.clip(count, 0, 8 * count.itemsize - 1)


BitwiseAnd = binary_op("BitwiseAnd", INTEGERS, np.bitwise_and, differentiable=False)
BitwiseOr = binary_op("BitwiseOr", INTEGERS, np.bitwise_or, differentiable=False)
BitwiseXor = binary_op("BitwiseXor", INTEGERS, np.bitwise_xor, differentiable=False)
LeftShift = binary_op("LeftShift", INTEGERS, lambda x, y: x << _clamped(y), differentiable=False)
RightShift = binary_op("RightShift", INTEGERS, lambda x, y: x >> _clamped(y), differentiable=False)
Invert = unary_op("Invert", INTEGERS, np.invert, differentiable=False)


def bitwise_and(x: Any, y: Any, name: str | None = None) -> Tensor:
    """The bits that are set in both."""
    return BitwiseAnd(x, y, name=name)


def bitwise_or(x: Any, y: Any, name: str | None = None) -> Tensor:
    """The bits that are set in either."""
    return BitwiseOr(x, y, name=name)


def bitwise_xor(x: Any, y: Any, name: str | None = None) -> Tensor:
    """The bits that are set in just one."""
    return BitwiseXor(x, y, name=name)


def left_shift(x: Any, y: Any, name: str | None = None) -> Tensor:
    """`x` shifted up by `y` bits. The count is held between 0 and the width less one."""
    return LeftShift(x, y, name=name)


def right_shift(x: Any, y: Any, name: str | None = None) -> Tensor:
    """`x` shifted down by `y` bits, keeping its sign. The count is held as in `left_shift`."""
    return RightShift(x, y, name=name)


def invert(x: Any, name: str | None = None) -> Tensor:
    """`x` with every bit flipped."""
    return Invert(x, name=name)


@dispatch.elementwise("x", "y")
def _and_operator(x: Any, y: Any) -> Tensor:
    x, y = arithmetic.operands(x, y)
    return comparison.LogicalAnd(x, y) if x.dtype.is_bool else BitwiseAnd(x, y)


@dispatch.elementwise("x", "y")
def _or_operator(x: Any, y: Any) -> Tensor:
    x, y = arithmetic.operands(x, y)
    return comparison.LogicalOr(x, y) if x.dtype.is_bool else BitwiseOr(x, y)


@dispatch.elementwise("x", "y")
def _xor_operator(x: Any, y: Any) -> Tensor:
    x, y = arithmetic.operands(x, y)
    return comparison.logical_xor(x, y) if x.dtype.is_bool else BitwiseXor(x, y)


@dispatch.elementwise()
def _invert_operator(x: Any) -> Tensor:
    x = convert_to_tensor(x)
    return comparison.LogicalNot(x) if x.dtype.is_bool else Invert(x)


OPERATORS.update({"and": _and_operator, "or": _or_operator, "xor": _xor_operator, "invert": _invert_operator})
