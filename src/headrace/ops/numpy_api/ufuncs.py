"""NumPy's elementwise functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.tensor import Tensor
from headrace.ops import (
    arithmetic,
    bitwise,
    casts,
    comparison,
    control_flow,
    creation,
    reductions,
    shapes,
    special,
    unary,
)
from headrace.ops.numpy_api.promotion import asarray, inexact, promoted, refuse

Function = Callable[..., Tensor]


def _named(function: Function, name: str) -> Function:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`numpy.{name}` for tensors."
    return function


def _unary(name: str, compute: Function, prepare: Function = inexact) -> Function:
    return _named(lambda x: compute(prepare(x)), name)


def _binary(name: str, compute: Function, prepare: Function = asarray, on_bools: Any = None) -> Function:
    def function(x1: Any, x2: Any) -> Tensor:
        x1, x2 = map(prepare, promoted(x1, x2))
        return (on_bools if on_bools and x1.dtype.is_bool else compute)(x1, x2)

    return _named(function, name)


def truth(x: Any) -> Tensor:
    """Where `x` is not zero."""
    x = asarray(x)
    return x if x.dtype.is_bool else comparison.not_equal(x, 0)


def _bools_as_integers(x: Tensor) -> Tensor:
    return casts.cast(x, dtypes.int8) if x.dtype.is_bool else x


def _log_of_sum(x: Tensor, y: Tensor, log_of_base: float = 1.0) -> Tensor:
    # Equal infinities have no difference of their own.
    gap = comparison.SelectV2(x == y, creation.zeros_like(x), unary.abs(x - y))
    return arithmetic.maximum(x, y) + unary.log1p(unary.exp(gap * -log_of_base)) / log_of_base


def _heaviside(x: Tensor, at_zero: Tensor) -> Tensor:
    return comparison.SelectV2(x == 0, at_zero, arithmetic.maximum(unary.sign(x), 0))


def _gcd(x: Tensor, y: Tensor) -> Tensor:
    if not x.dtype.is_integer:
        raise ValueError(f"Common divisors and multiples need integers, not {x.dtype.name}.")

    def step(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        return comparison.SelectV2(b == 0, a, b), a % arithmetic.maximum(b, 1)

    zeros = creation.zeros_like(x + y)
    start = unary.abs(x) + zeros, unary.abs(y) + zeros
    return control_flow.while_loop(lambda _, b: reductions.reduce_any(b != 0), step, start)[0]


def _sinc(x: Tensor) -> Tensor:
    turned = comparison.SelectV2(x == 0, 1, x * math.pi)
    return comparison.SelectV2(x == 0, 1, unary.sin(turned) / turned)


def _signbit(x: Tensor) -> Tensor:
    return casts.bitcast(casts.cast(x, dtypes.float64), dtypes.int64) < 0


sin = _unary("sin", unary.sin)
cos = _unary("cos", unary.cos)
tan = _unary("tan", unary.tan)
sinh = _unary("sinh", unary.sinh)
cosh = _unary("cosh", unary.cosh)
tanh = _unary("tanh", unary.tanh)
arcsin = _unary("arcsin", unary.asin)
arccos = _unary("arccos", unary.acos)
arctan = _unary("arctan", unary.atan)
arcsinh = _unary("arcsinh", unary.asinh)
arccosh = _unary("arccosh", unary.acosh)
arctanh = _unary("arctanh", unary.atanh)
sinc = _unary("sinc", _sinc)
deg2rad = _unary("deg2rad", lambda x: x * (math.pi / 180))
rad2deg = _unary("rad2deg", lambda x: x * (180 / math.pi))
exp = _unary("exp", unary.exp)
exp2 = _unary("exp2", lambda x: 2**x)
expm1 = _unary("expm1", unary.expm1)
log = _unary("log", unary.log)
log2 = _unary("log2", lambda x: unary.log(x) / math.log(2))
log10 = _unary("log10", lambda x: unary.log(x) / math.log(10))
log1p = _unary("log1p", unary.log1p)
sqrt = _unary("sqrt", unary.sqrt)
cbrt = _unary("cbrt", lambda x: unary.sign(x) * unary.abs(x) ** (1 / 3))
floor = _unary("floor", unary.floor)
ceil = _unary("ceil", unary.ceil)
fix = _unary("fix", lambda x: comparison.SelectV2(x < 0, unary.ceil(x), unary.floor(x)))
isnan = _unary("isnan", unary.is_nan)
isinf = _unary("isinf", unary.is_inf)
isfinite = _unary("isfinite", unary.is_finite)
isposinf = _unary("isposinf", lambda x: x == math.inf)
isneginf = _unary("isneginf", lambda x: x == -math.inf)
signbit = _unary("signbit", _signbit, asarray)
absolute = _unary("absolute", unary.abs, asarray)
positive = _unary("positive", shapes.identity, asarray)
negative = _unary("negative", unary.negative, asarray)
square = _unary("square", unary.square, asarray)
reciprocal = _unary("reciprocal", unary.reciprocal, asarray)
conjugate = _unary("conjugate", casts.conj, asarray)
iscomplex = _unary("iscomplex", lambda x: casts.imag(x) != 0, asarray)
isreal = _unary("isreal", lambda x: casts.imag(x) == 0, asarray)
logical_not = _unary("logical_not", comparison.logical_not, truth)
bitwise_not = _unary("bitwise_not", lambda x: ~x, asarray)

add = _binary("add", arithmetic.add, on_bools=comparison.logical_or)
subtract = _binary("subtract", arithmetic.subtract)
multiply = _binary("multiply", arithmetic.multiply, on_bools=comparison.logical_and)
true_divide = _binary("true_divide", arithmetic.truediv, inexact)
floor_divide = _binary("floor_divide", arithmetic.floordiv, _bools_as_integers)
mod = _binary("mod", arithmetic.floormod, _bools_as_integers)
power = _binary("power", arithmetic.pow)
float_power = _binary("float_power", arithmetic.pow, inexact)
maximum = _binary("maximum", arithmetic.maximum, on_bools=comparison.logical_or)
minimum = _binary("minimum", arithmetic.minimum, on_bools=comparison.logical_and)
arctan2 = _binary("arctan2", arithmetic.atan2, inexact)
hypot = _binary("hypot", lambda x, y: unary.abs(casts.complex(x, y)), inexact)
logaddexp = _binary("logaddexp", _log_of_sum, inexact)
logaddexp2 = _binary("logaddexp2", lambda x, y: _log_of_sum(x, y, math.log(2)), inexact)
heaviside = _binary("heaviside", _heaviside, inexact)
nextafter = _binary("nextafter", special.nextafter, inexact)
gcd = _binary("gcd", _gcd)
lcm = _binary("lcm", lambda x, y: unary.abs(x // arithmetic.maximum(_gcd(x, y), 1) * y))
equal = _binary("equal", comparison.equal)
not_equal = _binary("not_equal", comparison.not_equal)
less = _binary("less", comparison.less, _bools_as_integers)
less_equal = _binary("less_equal", comparison.less_equal, _bools_as_integers)
greater = _binary("greater", comparison.greater, _bools_as_integers)
greater_equal = _binary("greater_equal", comparison.greater_equal, _bools_as_integers)
logical_and = _binary("logical_and", comparison.logical_and, truth)
logical_or = _binary("logical_or", comparison.logical_or, truth)
logical_xor = _binary("logical_xor", comparison.logical_xor, truth)
bitwise_and = _binary("bitwise_and", bitwise.bitwise_and, on_bools=comparison.logical_and)
bitwise_or = _binary("bitwise_or", bitwise.bitwise_or, on_bools=comparison.logical_or)
bitwise_xor = _binary("bitwise_xor", bitwise.bitwise_xor, on_bools=comparison.logical_xor)


def divmod(x1: Any, x2: Any) -> tuple[Tensor, Tensor]:
    """The quotient, rounded down, and the remainder."""
    return floor_divide(x1, x2), mod(x1, x2)


def sign(x: Any, out: Any = None, where: Any = None, **kwargs: Any) -> Tensor:
    """-1, 0 or 1 for each element."""
    refuse("sign", out=out, where=where, **kwargs)
    return unary.sign(asarray(x))


def real(val: Any) -> Tensor:
    """The real parts."""
    return casts.real(asarray(val))


def imag(val: Any) -> Tensor:
    """The imaginary parts."""
    return casts.imag(asarray(val))


def angle(z: Any, deg: bool = False) -> Tensor:
    """The angles of complex numbers, in radians or degrees."""
    radians = casts.angle(inexact(z))
    return rad2deg(radians) if deg else radians


def around(a: Any, decimals: int = 0) -> Tensor:
    """Rounds to `decimals` places; halves go to the even neighbour."""
    a, scale = asarray(a), 10.0**decimals
    if a.dtype.is_integer and decimals >= 0:
        return a
    return casts.cast(unary.round(inexact(a) * scale) / scale, a.dtype)


def clip(a: Any, a_min: Any, a_max: Any) -> Tensor:
    """Limits `a` to a range, one end of which may be None."""
    if a_min is None and a_max is None:
        raise ValueError("clip needs `a_min`, `a_max` or both.")
    a = a if a_min is None else maximum(a, a_min)
    return a if a_max is None else minimum(a, a_max)


def isclose(a: Any, b: Any, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False) -> Tensor:
    """Where `|a - b| <= atol + rtol * |b|`."""
    a, b = map(inexact, promoted(a, b))
    size = unary.abs(b)
    close = (a == b) | ((unary.abs(a - b) <= atol + rtol * size) & unary.is_finite(size))
    return close | ((a != a) & (b != b)) if equal_nan else close


def allclose(a: Any, b: Any, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False) -> Tensor:
    """Whether `isclose` holds everywhere."""
    return reductions.reduce_all(isclose(a, b, rtol, atol, equal_nan))


def array_equal(a1: Any, a2: Any) -> Tensor:
    """Whether the shapes and all elements are equal."""
    a1, a2 = promoted(a1, a2)
    if not a1.shape.is_compatible_with(a2.shape):
        return asarray(False)
    same_shape = reductions.reduce_all(shapes.shape(a1) == shapes.shape(a2))
    return control_flow.cond(same_shape, lambda: reductions.reduce_all(a1 == a2), lambda: asarray(False))


def iscomplexobj(x: Any) -> bool:
    """Whether the dtype is complex."""
    return asarray(x).dtype.is_complex


def isrealobj(x: Any) -> bool:
    """Whether the dtype is not complex."""
    return not iscomplexobj(x)


def isscalar(num: Any) -> bool:
    """Whether `num` has no axes."""
    return np.isscalar(num) or asarray(num).ndim == 0
