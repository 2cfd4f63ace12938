"""The functions of tf.math.special that tf.math lacks. They run on SciPy, outside compiled code."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from headrace.core.dtypes import FLOATS
from headrace.core.tensor import Tensor
from headrace.ops import comparison, unary
from headrace.ops.elementwise import chain_rule, scipy_kernel, unary_op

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


def _ratio(numerator: Tensor, denominator: Tensor, limit: float) -> Tensor:
    """The quotient, and its `limit` where both are 0."""
    at_limit = denominator == 0
    return comparison.SelectV2(at_limit, limit, numerator / comparison.SelectV2(at_limit, 1, denominator))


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
