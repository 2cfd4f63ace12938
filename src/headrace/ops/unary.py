"""Elementwise functions of one tensor."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core import dispatch
from headrace.core.context import OPERATORS
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import FLOATS, INEXACT, NUMERIC, SIGNED
from headrace.core.op import OPS, Call, Op
from headrace.core.tensor import Array, Tensor
from headrace.ops import arithmetic, casts, creation
from headrace.ops.elementwise import Cotangents, chain_rule, elementwise_op, scipy_kernel, unary_op, widened

_ERF_SLOPE = 2 / math.sqrt(math.pi)


def _conjugate(x: Tensor) -> Tensor:
    # A type checker cannot follow the families' import cycle from inside a lambda.
    return casts.conj(x)


def _softplus(x: Array) -> Any:
    x = widened(x)
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _predicate(name: str, kernel: Callable[[Array], Any]) -> Op:
    return elementwise_op(f"{name}(x: T) -> y: bool", kernel, differentiable=False, T=FLOATS)


def _formula_op(signature: str, formula: Callable[[Any, Any], Any]) -> Op:
    """An op whose one formula serves as the kernel, on arrays, and as the body, on tensors."""
    op = elementwise_op(signature, formula, T=INEXACT)
    op.composite(formula)
    return op


def _conj(x: Any) -> Any:
    if isinstance(x, Tensor):
        return casts.conj(x)
    return x.conjugate() if x.dtype.kind == "c" else x


Neg = unary_op("Neg", INEXACT | SIGNED, np.negative)
Abs = unary_op("Abs", FLOATS | SIGNED, np.abs)
Sign = unary_op("Sign", INEXACT | SIGNED, np.sign)
Square = unary_op("Square", NUMERIC, np.square)
Sqrt = unary_op("Sqrt", INEXACT, np.sqrt)
Rsqrt = unary_op("Rsqrt", INEXACT, lambda x: 1 / np.sqrt(widened(x)))
Reciprocal = unary_op("Reciprocal", INEXACT, lambda x: 1 / x)
Exp = unary_op("Exp", INEXACT, np.exp)
Expm1 = unary_op("Expm1", INEXACT, np.expm1)
Log = unary_op("Log", INEXACT, np.log)
Log1p = unary_op("Log1p", INEXACT, np.log1p)
Tanh = unary_op("Tanh", INEXACT, np.tanh)
Sigmoid = unary_op("Sigmoid", INEXACT, lambda x: 1 / (1 + np.exp(-widened(x))))
Softplus = elementwise_op("Softplus(features: T) -> activations: T", _softplus, T=FLOATS)
Erf = unary_op("Erf", FLOATS, scipy_kernel("erf"))
Erfc = unary_op("Erfc", FLOATS, scipy_kernel("erfc"))
Sin = unary_op("Sin", INEXACT, np.sin)
Cos = unary_op("Cos", INEXACT, np.cos)
Tan = unary_op("Tan", INEXACT, np.tan)
Asin = unary_op("Asin", INEXACT, np.arcsin)
Acos = unary_op("Acos", INEXACT, np.arccos)
Atan = unary_op("Atan", INEXACT, np.arctan)
Sinh = unary_op("Sinh", INEXACT, np.sinh)
Cosh = unary_op("Cosh", INEXACT, np.cosh)
Asinh = unary_op("Asinh", INEXACT, np.arcsinh)
Acosh = unary_op("Acosh", INEXACT, np.arccosh)
Atanh = unary_op("Atanh", INEXACT, np.arctanh)
Floor = unary_op("Floor", FLOATS, np.floor, differentiable=False)
Ceil = unary_op("Ceil", FLOATS, np.ceil, differentiable=False)
Rint = unary_op("Rint", FLOATS, np.rint, differentiable=False)
Round = unary_op("Round", FLOATS | SIGNED, differentiable=False)
IsNan = _predicate("IsNan", np.isnan)
IsInf = _predicate("IsInf", np.isinf)
IsFinite = _predicate("IsFinite", np.isfinite)

TanhGrad = _formula_op("TanhGrad(y: T, dy: T) -> z: T", lambda y, dy: dy * (1.0 - y * y))
SigmoidGrad = _formula_op("SigmoidGrad(y: T, dy: T) -> z: T", lambda y, dy: dy * y * (1.0 - y))
SqrtGrad = _formula_op("SqrtGrad(y: T, dy: T) -> z: T", lambda y, dy: 0.5 * dy / _conj(y))
RsqrtGrad = _formula_op("RsqrtGrad(y: T, dy: T) -> z: T", lambda y, dy: -0.5 * dy * _conj(y) * _conj(y * y))
ReciprocalGrad = _formula_op("ReciprocalGrad(y: T, dy: T) -> z: T", lambda y, dy: -dy * _conj(y * y))
SoftplusGrad = elementwise_op("SoftplusGrad(gradients: T, features: T) -> backprops: T", T=FLOATS)

Square.composite(lambda x: x * x)
Rsqrt.composite(lambda x: 1.0 / Sqrt(x))
Reciprocal.composite(lambda x: 1.0 / x)
Softplus.composite(lambda x: arithmetic.maximum(x, 0.0) + Log1p(Exp(-Abs(x))))
SoftplusGrad.composite(lambda gradients, features: gradients * Sigmoid(features))
Round.composite(lambda x: x + 0 if x.dtype.is_integer else Rint(x))
IsInf.composite(lambda x: OPS["Equal"](Abs(x), math.inf))
IsFinite.composite(lambda x: Abs(x) < math.inf)


@Sign.gradient
def _sign_gradient(call: Call, grad: Tensor) -> Cotangents:
    if not grad.dtype.is_complex:
        return [creation.zeros_like(grad)]
    x, y = call.inputs[0], call.outputs[0]
    return [arithmetic.DivNoNan(grad - y * y * casts.conj(grad), casts.cast(2.0 * abs(x), x.dtype))]


Neg.gradient(lambda call, grad: [-grad])
Sqrt.gradient(lambda call, grad: [SqrtGrad(call.outputs[0], grad)])
Rsqrt.gradient(lambda call, grad: [RsqrtGrad(call.outputs[0], grad)])
Reciprocal.gradient(lambda call, grad: [ReciprocalGrad(call.outputs[0], grad)])
Tanh.gradient(lambda call, grad: [TanhGrad(_conjugate(call.outputs[0]), grad)])
Sigmoid.gradient(lambda call, grad: [SigmoidGrad(_conjugate(call.outputs[0]), grad)])
Log.gradient(lambda call, grad: [grad / _conjugate(call.inputs[0])])
Log1p.gradient(lambda call, grad: [grad / (1.0 + _conjugate(call.inputs[0]))])
chain_rule(Abs, lambda x, y: Sign(x))
chain_rule(Square, lambda x, y: x * 2.0)
chain_rule(Exp, lambda x, y: y)
chain_rule(Expm1, lambda x, y: Exp(x))
chain_rule(Softplus, lambda x, y: Sigmoid(x))
chain_rule(Erf, lambda x, y: _ERF_SLOPE * Exp(-Square(x)))
chain_rule(Erfc, lambda x, y: -_ERF_SLOPE * Exp(-Square(x)))
chain_rule(Sin, lambda x, y: Cos(x))
chain_rule(Cos, lambda x, y: -Sin(x))
chain_rule(Tan, lambda x, y: 1.0 + Square(y))
chain_rule(Asin, lambda x, y: Rsqrt(1.0 - Square(x)))
chain_rule(Acos, lambda x, y: -Rsqrt(1.0 - Square(x)))
chain_rule(Atan, lambda x, y: Reciprocal(1.0 + Square(x)))
chain_rule(Sinh, lambda x, y: Cosh(x))
chain_rule(Cosh, lambda x, y: Sinh(x))
chain_rule(Asinh, lambda x, y: Reciprocal(Cosh(y)))
chain_rule(Acosh, lambda x, y: Reciprocal(Sinh(y)))
chain_rule(Atanh, lambda x, y: Reciprocal(1.0 - Square(x)))


def abs(x: Any, name: str | None = None) -> Tensor:
    """The magnitude, which is real also for complex `x`.

    >>> tf.abs([3 - 4j]).numpy()
    array([5.])
    """
    try:
        x = convert_to_tensor(x)
    except dispatch.NotDenseError as error:
        return error.redirect(abs, (x,), {})
    if x.dtype.is_complex:
        return casts.ComplexAbs(x, Tout=x.dtype.real_dtype, name=name)
    return Abs(x, name=name)


@dispatch.elementwise()
def round(x: Any, name: str | None = None) -> Tensor:
    """The nearest integer, and the even one of two equally near."""
    x = convert_to_tensor(x)
    return x if x.dtype.is_integer else Round(x, name=name)


def reciprocal_no_nan(x: Any, name: str | None = None) -> Tensor:
    """`1 / x`, but 0 where `x` is 0."""
    return arithmetic.DivNoNan(1, x, name=name)


def softplus(features: Any, name: str | None = None) -> Tensor:
    """`log(1 + exp(features))`, without overflow."""
    return Softplus(features, name=name)


def log_sigmoid(x: Any, name: str | None = None) -> Tensor:
    """`log(sigmoid(x))`, without underflow."""
    return Neg(Softplus(Neg(x)), name=name)


def negative(x: Any, name: str | None = None) -> Tensor:
    """`-x`."""
    return Neg(x, name=name)


def sign(x: Any, name: str | None = None) -> Tensor:
    """-1, 0 or 1 by the sign of `x`, and `x / abs(x)` for complex `x`."""
    return Sign(x, name=name)


def square(x: Any, name: str | None = None) -> Tensor:
    """`x * x`.

    >>> tf.square([-3, 4]).numpy()
    array([ 9, 16], dtype=int32)
    """
    return Square(x, name=name)


def sqrt(x: Any, name: str | None = None) -> Tensor:
    """The square root.

    >>> tf.sqrt([9.0, 0.25]).numpy()
    array([3. , 0.5], dtype=float32)
    """
    return Sqrt(x, name=name)


def rsqrt(x: Any, name: str | None = None) -> Tensor:
    """`1 / sqrt(x)`."""
    return Rsqrt(x, name=name)


def reciprocal(x: Any, name: str | None = None) -> Tensor:
    """`1 / x`."""
    return Reciprocal(x, name=name)


def exp(x: Any, name: str | None = None) -> Tensor:
    """e to the power `x`.

    >>> tf.exp([0.0, -float('inf')]).numpy()
    array([1., 0.], dtype=float32)
    """
    return Exp(x, name=name)


def expm1(x: Any, name: str | None = None) -> Tensor:
    """`exp(x) - 1`, accurate near zero."""
    return Expm1(x, name=name)


def log(x: Any, name: str | None = None) -> Tensor:
    """The natural logarithm.

    >>> tf.math.log([1.0, 0.0]).numpy()
    array([  0., -inf], dtype=float32)
    """
    return Log(x, name=name)


def log1p(x: Any, name: str | None = None) -> Tensor:
    """`log(1 + x)`, accurate near zero."""
    return Log1p(x, name=name)


def tanh(x: Any, name: str | None = None) -> Tensor:
    """The hyperbolic tangent."""
    return Tanh(x, name=name)


def sigmoid(x: Any, name: str | None = None) -> Tensor:
    """`1 / (1 + exp(-x))`."""
    return Sigmoid(x, name=name)


def erf(x: Any, name: str | None = None) -> Tensor:
    """The error function."""
    return Erf(x, name=name)


def erfc(x: Any, name: str | None = None) -> Tensor:
    """`1 - erf(x)`, accurate for large `x`."""
    return Erfc(x, name=name)


def sin(x: Any, name: str | None = None) -> Tensor:
    """The sine of an angle in radians."""
    return Sin(x, name=name)


def cos(x: Any, name: str | None = None) -> Tensor:
    """The cosine of an angle in radians."""
    return Cos(x, name=name)


def tan(x: Any, name: str | None = None) -> Tensor:
    """The tangent of an angle in radians."""
    return Tan(x, name=name)


def asin(x: Any, name: str | None = None) -> Tensor:
    """The inverse of `sin`."""
    return Asin(x, name=name)


def acos(x: Any, name: str | None = None) -> Tensor:
    """The inverse of `cos`."""
    return Acos(x, name=name)


def atan(x: Any, name: str | None = None) -> Tensor:
    """The inverse of `tan`."""
    return Atan(x, name=name)


def sinh(x: Any, name: str | None = None) -> Tensor:
    """The hyperbolic sine."""
    return Sinh(x, name=name)


def cosh(x: Any, name: str | None = None) -> Tensor:
    """The hyperbolic cosine."""
    return Cosh(x, name=name)


def asinh(x: Any, name: str | None = None) -> Tensor:
    """The inverse of `sinh`."""
    return Asinh(x, name=name)


def acosh(x: Any, name: str | None = None) -> Tensor:
    """The inverse of `cosh`."""
    return Acosh(x, name=name)


def atanh(x: Any, name: str | None = None) -> Tensor:
    """The inverse of `tanh`."""
    return Atanh(x, name=name)


def floor(x: Any, name: str | None = None) -> Tensor:
    """`x` rounded down."""
    return Floor(x, name=name)


def ceil(x: Any, name: str | None = None) -> Tensor:
    """`x` rounded up."""
    return Ceil(x, name=name)


def rint(x: Any, name: str | None = None) -> Tensor:
    """As `round`, for floating-point dtypes only."""
    return Rint(x, name=name)


def is_nan(x: Any, name: str | None = None) -> Tensor:
    """Which elements are NaN."""
    return IsNan(x, name=name)


def is_inf(x: Any, name: str | None = None) -> Tensor:
    """Which elements are infinite."""
    return IsInf(x, name=name)


def is_finite(x: Any, name: str | None = None) -> Tensor:
    """Which elements are neither infinite nor NaN."""
    return IsFinite(x, name=name)


def _round_to_places(x: Tensor, places: int) -> Tensor:
    from headrace.ops.numpy_api.ufuncs import around

    return around(x, places)


OPERATORS.update(neg=Neg, abs=abs, round=_round_to_places)
