"""Special functions. Those on SciPy leave compiled code to run."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from headrace.core import dispatch, dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import FLOATS, INEXACT
from headrace.core.op import Call
from headrace.core.tensor import Array, Tensor
from headrace.ops import arithmetic, casts, comparison, creation, reductions, unary
from headrace.ops.elementwise import Cotangents, binary_op, chain_rule, elementwise_op, scipy_kernel, unary_op

_WIDE = frozenset({dtypes.float32, dtypes.float64})


def _polygamma(order: Array, x: Array) -> Any:
    return np.where(order == np.floor(order), scipy_kernel("polygamma")(order, x), np.nan)


def _igamma_slope_in_a(a: Array, x: Array) -> Any:
    """A five-point difference in float64, of whichever tail is smaller. SciPy has no such function."""
    a, x = a.astype(np.float64), x.astype(np.float64)
    step = 1e-3 * np.minimum(a, np.sqrt(a))

    def at(steps: int) -> Any:
        moved = a + steps * step
        return np.where(x < a, scipy_kernel("gammainc")(moved, x), -scipy_kernel("gammaincc")(moved, x))

    return (8 * (at(1) - at(-1)) - (at(2) - at(-2))) / (12 * step)


Lgamma = unary_op("Lgamma", FLOATS, scipy_kernel("gammaln"))
Digamma = unary_op("Digamma", FLOATS, scipy_kernel("digamma"))
Erfinv = unary_op("Erfinv", FLOATS, scipy_kernel("erfinv"))
Ndtri = unary_op("Ndtri", FLOATS, scipy_kernel("ndtri"))
BesselI0 = unary_op("BesselI0", FLOATS, scipy_kernel("i0"))
BesselI1 = unary_op("BesselI1", FLOATS, scipy_kernel("i1"))
BesselI0e = unary_op("BesselI0e", FLOATS, scipy_kernel("i0e"))
BesselI1e = unary_op("BesselI1e", FLOATS, scipy_kernel("i1e"))
BesselJ0 = unary_op("BesselJ0", FLOATS, scipy_kernel("j0"))
BesselJ1 = unary_op("BesselJ1", FLOATS, scipy_kernel("j1"))
BesselY0 = unary_op("BesselY0", FLOATS, scipy_kernel("y0"))
BesselY1 = unary_op("BesselY1", FLOATS, scipy_kernel("y1"))
BesselK0 = unary_op("BesselK0", FLOATS, scipy_kernel("k0"))
BesselK1 = unary_op("BesselK1", FLOATS, scipy_kernel("k1"))
BesselK0e = unary_op("BesselK0e", FLOATS, scipy_kernel("k0e"))
BesselK1e = unary_op("BesselK1e", FLOATS, scipy_kernel("k1e"))
Dawsn = unary_op("Dawsn", FLOATS, scipy_kernel("dawsn"))
Expint = unary_op("Expint", FLOATS, lambda x: np.where(x < 0, np.nan, scipy_kernel("expi")(x)))
FresnelCos = unary_op("FresnelCos", FLOATS, lambda x: scipy_kernel("fresnel")(x)[1])
FresnelSin = unary_op("FresnelSin", FLOATS, lambda x: scipy_kernel("fresnel")(x)[0])
Spence = unary_op("Spence", FLOATS, scipy_kernel("spence"))
Polygamma = elementwise_op("Polygamma(a: T, x: T) -> z: T", _polygamma, T=_WIDE)
Zeta = elementwise_op("Zeta(x: T, q: T) -> z: T", scipy_kernel("zeta"), T=_WIDE)
Igamma = elementwise_op("Igamma(a: T, x: T) -> z: T", scipy_kernel("gammainc"), T=FLOATS)
Igammac = elementwise_op("Igammac(a: T, x: T) -> z: T", scipy_kernel("gammaincc"), T=FLOATS)
IgammaGradA = elementwise_op("IgammaGradA(a: T, x: T) -> z: T", _igamma_slope_in_a, T=FLOATS)
Betainc = elementwise_op("Betainc(a: T, b: T, x: T) -> z: T", scipy_kernel("betainc"), T=_WIDE)
NextAfter = elementwise_op("NextAfter(x1: T, x2: T) -> output: T", np.nextafter, T=_WIDE)
Xlogy = binary_op("Xlogy", INEXACT)
Xlog1py = binary_op("Xlog1py", INEXACT)
Xdivy = binary_op("Xdivy", INEXACT)


def _unless_zero(x: Tensor, value: Tensor) -> Tensor:
    return comparison.SelectV2(comparison.Equal(x, 0.0), 0.0, value)


Xlogy.composite(lambda x, y: _unless_zero(x, x * unary.Log(y)))
Xlog1py.composite(lambda x, y: _unless_zero(x, x * unary.Log1p(y)))
Xdivy.composite(lambda x, y: _unless_zero(x, x / y))


def _bessel_slope(x: Tensor, order_0: Tensor, order_1: Tensor) -> Tensor:
    """`I0 - I1 / x`, which tends to 1/2 at zero."""
    return comparison.SelectV2(comparison.Equal(x, 0.0), 0.5, order_0 - arithmetic.DivNoNan(order_1, x))


def _ratio(numerator: Tensor, denominator: Tensor, limit: float) -> Tensor:
    """The quotient, and its `limit` where both are 0."""
    at_limit = denominator == 0
    return comparison.SelectV2(at_limit, limit, numerator / comparison.SelectV2(at_limit, 1, denominator))


chain_rule(Lgamma, lambda x, y: Digamma(x))
chain_rule(Digamma, lambda x, y: casts.cast(Polygamma(1.0, casts.widen(x)), x.dtype))
chain_rule(Erfinv, lambda x, y: math.sqrt(math.pi) / 2 * unary.Exp(y * y))
chain_rule(Ndtri, lambda x, y: math.sqrt(2 * math.pi) * unary.Exp(y * y / 2.0))
chain_rule(BesselI0, lambda x, y: BesselI1(x))
chain_rule(BesselI1, lambda x, y: _bessel_slope(x, BesselI0(x), y))
chain_rule(BesselI0e, lambda x, y: BesselI1e(x) - unary.Sign(x) * y)
chain_rule(BesselI1e, lambda x, y: _bessel_slope(x, BesselI0e(x), y) - unary.Sign(x) * y)
chain_rule(BesselJ0, lambda x, y: -BesselJ1(x))
chain_rule(BesselJ1, lambda x, y: BesselJ0(x) - _ratio(y, x, 0.5))
chain_rule(BesselY0, lambda x, y: -BesselY1(x))
chain_rule(BesselY1, lambda x, y: BesselY0(x) - y / x)
chain_rule(BesselK0, lambda x, y: -BesselK1(x))
chain_rule(BesselK1, lambda x, y: -BesselK0(x) - y / x)
chain_rule(BesselK0e, lambda x, y: y - BesselK1e(x))
chain_rule(BesselK1e, lambda x, y: y - BesselK0e(x) - y / x)
chain_rule(Dawsn, lambda x, y: 1 - 2 * x * y)
chain_rule(Expint, lambda x, y: unary.exp(x) / x)
chain_rule(FresnelCos, lambda x, y: unary.cos(math.pi / 2 * x * x))
chain_rule(FresnelSin, lambda x, y: unary.sin(math.pi / 2 * x * x))
chain_rule(Spence, lambda x, y: _ratio(unary.log(x), 1 - x, -1))


@Polygamma.gradient
def _polygamma_gradient(call: Call, grad: Tensor) -> Cotangents:
    order, x = call.inputs
    return [None, arithmetic.unbroadcast(grad * Polygamma(order + 1.0, x), x, order)]


@Zeta.gradient
def _zeta_gradient(call: Call, grad: Tensor) -> Cotangents:
    x, q = call.inputs
    return [None, arithmetic.unbroadcast(grad * -x * Zeta(x + 1.0, q), q, x)]


@Igamma.gradient
@Igammac.gradient
def _igamma_gradient(call: Call, grad: Tensor) -> Cotangents:
    a, x = call.inputs
    signed = grad if call.op is Igamma else -grad
    return arithmetic.both_cotangents(
        call,
        lambda: signed * IgammaGradA(a, x),
        lambda: signed * unary.Exp(Xlogy(a - 1.0, x) - x - Lgamma(a)),
    )


@Betainc.gradient
def _betainc_gradient(call: Call, grad: Tensor) -> Cotangents:
    a, b, x = call.inputs
    log_beta = Lgamma(a) + Lgamma(b) - Lgamma(a + b)
    density = unary.Exp(Xlog1py(b - 1.0, -x) + Xlogy(a - 1.0, x) - log_beta)
    return [None, None, arithmetic.unbroadcast(grad * density, x)]


NextAfter.gradient(
    lambda call, grad: arithmetic.both_cotangents(call, lambda: grad, lambda: creation.zeros_like(grad))
)


@Xlogy.gradient
@Xlog1py.gradient
def _xlogy_gradient(call: Call, grad: Tensor) -> Cotangents:
    x, y = map(casts.conj, call.inputs)
    log, argument = (unary.Log, y) if call.op is Xlogy else (unary.Log1p, y + 1.0)
    return arithmetic.both_cotangents(call, lambda: grad * log(y), lambda: grad * Xdivy(x, argument))


@Xdivy.gradient
def _xdivy_gradient(call: Call, grad: Tensor) -> Cotangents:
    x, y = map(casts.conj, call.inputs)
    is_defined = comparison.NotEqual(x, 0.0) | comparison.NotEqual(y, 0.0)
    return arithmetic.both_cotangents(
        call, lambda: grad * Xdivy(casts.cast(is_defined, x.dtype), y), lambda: grad * Xdivy(-x, y * y)
    )


@dispatch.elementwise()
def erfcinv(x: Any, name: str | None = None) -> Tensor:
    """The inverse of `erfc`."""
    return arithmetic.multiply(Ndtri(0.5 * convert_to_tensor(x)), -math.sqrt(0.5), name)


def lbeta(x: Any, name: str | None = None) -> Tensor:
    """The logarithm of the multivariate beta function of the last axis."""
    total = reductions.reduce_sum(x, -1)
    return arithmetic.subtract(reductions.reduce_sum(Lgamma(x), -1), Lgamma(total), name)


def lgamma(x: Any, name: str | None = None) -> Tensor:
    """The logarithm of the magnitude of the gamma function."""
    return Lgamma(x, name=name)


def digamma(x: Any, name: str | None = None) -> Tensor:
    """The derivative of `lgamma`."""
    return Digamma(x, name=name)


def erfinv(x: Any, name: str | None = None) -> Tensor:
    """The inverse of `erf`."""
    return Erfinv(x, name=name)


def ndtri(x: Any, name: str | None = None) -> Tensor:
    """The quantiles of the standard normal distribution."""
    return Ndtri(x, name=name)


def bessel_i0(x: Any, name: str | None = None) -> Tensor:
    """The modified Bessel function of the first kind, of order 0."""
    return BesselI0(x, name=name)


def bessel_i1(x: Any, name: str | None = None) -> Tensor:
    """The modified Bessel function of the first kind, of order 1."""
    return BesselI1(x, name=name)


def bessel_i0e(x: Any, name: str | None = None) -> Tensor:
    """`bessel_i0(x) * exp(-abs(x))`, without overflow."""
    return BesselI0e(x, name=name)


def bessel_i1e(x: Any, name: str | None = None) -> Tensor:
    """`bessel_i1(x) * exp(-abs(x))`, without overflow."""
    return BesselI1e(x, name=name)


def bessel_j0(x: Any, name: str | None = None) -> Tensor:
    """The Bessel function of the first kind and order 0."""
    return BesselJ0(x, name=name)


def bessel_j1(x: Any, name: str | None = None) -> Tensor:
    """The Bessel function of the first kind and order 1."""
    return BesselJ1(x, name=name)


def bessel_y0(x: Any, name: str | None = None) -> Tensor:
    """The Bessel function of the second kind and order 0."""
    return BesselY0(x, name=name)


def bessel_y1(x: Any, name: str | None = None) -> Tensor:
    """The Bessel function of the second kind and order 1."""
    return BesselY1(x, name=name)


def bessel_k0(x: Any, name: str | None = None) -> Tensor:
    """The modified Bessel function of the second kind and order 0."""
    return BesselK0(x, name=name)


def bessel_k1(x: Any, name: str | None = None) -> Tensor:
    """The modified Bessel function of the second kind and order 1."""
    return BesselK1(x, name=name)


def bessel_k0e(x: Any, name: str | None = None) -> Tensor:
    """`exp(x) * bessel_k0(x)`, without underflow."""
    return BesselK0e(x, name=name)


def bessel_k1e(x: Any, name: str | None = None) -> Tensor:
    """`exp(x) * bessel_k1(x)`, without underflow."""
    return BesselK1e(x, name=name)


def dawsn(x: Any, name: str | None = None) -> Tensor:
    """`exp(-x**2)` times the integral of `exp(t**2)` from 0 to `x`."""
    return Dawsn(x, name=name)


def expint(x: Any, name: str | None = None) -> Tensor:
    """The integral of `exp(t) / t` up to `x`."""
    return Expint(x, name=name)


def fresnel_cos(x: Any, name: str | None = None) -> Tensor:
    """The integral of `cos(pi * t**2 / 2)` from 0 to `x`."""
    return FresnelCos(x, name=name)


def fresnel_sin(x: Any, name: str | None = None) -> Tensor:
    """The integral of `sin(pi * t**2 / 2)` from 0 to `x`."""
    return FresnelSin(x, name=name)


def spence(x: Any, name: str | None = None) -> Tensor:
    """The integral of `log(t) / (1 - t)` from 1 to `x`."""
    return Spence(x, name=name)


def polygamma(a: Any, x: Any, name: str | None = None) -> Tensor:
    """The derivative of order `a` of `digamma`."""
    return Polygamma(a, x, name=name)


def zeta(x: Any, q: Any, name: str | None = None) -> Tensor:
    """The Hurwitz zeta function. It has a gradient for `q` only."""
    return Zeta(x, q, name=name)


def igamma(a: Any, x: Any, name: str | None = None) -> Tensor:
    """The regularized lower incomplete gamma function."""
    return Igamma(a, x, name=name)


def igammac(a: Any, x: Any, name: str | None = None) -> Tensor:
    """`1 - igamma(a, x)`, accurate for large `x`."""
    return Igammac(a, x, name=name)


def betainc(a: Any, b: Any, x: Any, name: str | None = None) -> Tensor:
    """The regularized incomplete beta function. It has a gradient for `x` only."""
    return Betainc(a, b, x, name=name)


def nextafter(x1: Any, x2: Any, name: str | None = None) -> Tensor:
    """The float next to `x1` in the direction of `x2`."""
    return NextAfter(x1, x2, name=name)


def xlogy(x: Any, y: Any, name: str | None = None) -> Tensor:
    """`x * log(y)`, but 0 where `x` is 0."""
    return Xlogy(x, y, name=name)


def xlog1py(x: Any, y: Any, name: str | None = None) -> Tensor:
    """`x * log1p(y)`, but 0 where `x` is 0."""
    return Xlog1py(x, y, name=name)


def xdivy(x: Any, y: Any, name: str | None = None) -> Tensor:
    """`x / y`, but 0 where `x` is 0."""
    return Xdivy(x, y, name=name)
