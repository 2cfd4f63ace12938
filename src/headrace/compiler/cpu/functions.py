"""exp, log, tanh and their relatives as straight-line vector code, good to a few units in the last place."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from headrace.compiler.cpu.builder import F32, F64, I32, Slot, Type, Val

_MANTISSA, _BIAS = {32: 23, 64: 52}, {32: 127, 64: 1023}
# ln 2 in two parts. The first has so few bits that its multiples are exact.
_LN2 = {32: (0.693359375, math.log(2) - 0.693359375), 64: (0.6931471803691238, 1.9082149292705877e-10)}


@functools.cache
def _fit(function: Callable[[float], float], degree: int, low: float, high: float) -> list[float]:
    """A near-minimax polynomial, lowest coefficient first."""
    series = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, (low, high))
    return series.convert(kind=np.polynomial.Polynomial).coef.astype(float).tolist()


def _polynomial(x: Val, coefficients: Sequence[float]) -> Val:
    total = x.code.constant(x.type, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.fma(x, coefficient)
    return total


def _integer(x: Val) -> Val:
    return x.bitcast(Type("i", x.type.bits))


def _exp_series(r: float) -> float:
    return sum(r**power / math.factorial(power + 2) for power in range(12))


def _exp_parts(x: Val, bias: int) -> tuple[Val, Val]:
    """With x = n ln 2 + r: e^r - 1, and 2^(n + bias)."""
    bits = x.type.bits
    magic = (
        1.5 * 2 ** _MANTISSA[bits] + _BIAS[bits] + bias
    )  # adding it leaves n's exponent field in the low bits
    shifted = x.fma(1 / math.log(2), magic)
    n = shifted - magic
    r = n.fma(-_LN2[bits][1], n.fma(-_LN2[bits][0], x))
    series = (
        _fit(_exp_series, 4, -0.35, 0.35) if bits == 32 else [1 / math.factorial(k) for k in range(2, 14)]
    )
    return _polynomial(r, series).fma(r * r, r), (_integer(shifted) << _MANTISSA[bits]).bitcast(x.type)


def exp(x: Val) -> Val:
    low, high = (-87.4, 88.8) if x.type.bits == 32 else (-708.5, 709.9)
    # Half the scale is representable over the whole range, and is zero at its lower end.
    excess, half_scale = _exp_parts(x.at_least(low).at_most(high), -1)
    return excess.fma(2.0, 2.0) * half_scale


def _moderate_expm1(x: Val) -> Val:
    excess, scale = _exp_parts(x, 0)
    return excess.fma(scale, scale - 1.0)


def expm1(x: Val) -> Val:
    return (x > 40.0).select(exp(x), _moderate_expm1(x.at_least(-40.0))).intrinsic("copysign", x)


def tanh(x: Val) -> Val:
    grown = _moderate_expm1((x + x).intrinsic("fabs").at_most(40.0))
    return (grown / (grown + 2.0)).intrinsic("copysign", x)


def sigmoid(x: Val) -> Val:
    return 1.0 / (exp(-x) + 1.0)


def log(x: Val) -> Val:
    bits = x.type.bits
    root_half = int(np.array(math.sqrt(0.5), f"f{bits // 8}").view(f"i{bits // 8}"))
    exponent = (_integer(x) - root_half) >> _MANTISSA[bits]
    f = (_integer(x) - (exponent << _MANTISSA[bits])).bitcast(x.type) - 1.0
    s = f / (f + 2.0)  # log(1 + f) = 2 atanh(s)
    rest = s * s * _polynomial(s * s, [2 / (2 * k + 3) for k in range(4 if bits == 32 else 10)])
    n = exponent.convert(I32).convert(x.type)
    result = n.fma(_LN2[bits][0], f + s.fma(rest - f, n * _LN2[bits][1]))
    special = x.equals(0.0).select(-math.inf, (x < 0.0).select(math.nan, x))
    return ((x > 0.0) & (x < math.inf)).select(result, special)


def log1p(x: Val) -> Val:
    rounded = x + 1.0
    lost = ((rounded > 0.0) & (rounded < math.inf)).select((x - (rounded - 1.0)) / rounded, 0.0)
    return rounded.equals(1.0).select(x, log(rounded) + lost)


def from_libm(name: str, *operands: Val) -> Val:
    """The C library's function, lane by lane."""
    code = operands[0].code
    operands = tuple(code.alike(*operands))
    vector, scalar = operands[0].type, operands[0].type.of(1)
    spills = [code.scratch(vector, 1) for _ in operands]
    for spill, operand in zip(spills, operands, strict=True):
        spill.store(operand)
    with code.loop(0, vector.lanes) as lane:
        arguments = [spill.offset(scalar, lane).load(scalar) for spill in spills]
        result = code.call(scalar, f"@{name}{'f' if scalar.bits == 32 else ''}", *arguments)
        spills[0].offset(scalar, lane).store(result)
    return spills[0].load(vector)


def _scaled_erfc(centred: float) -> float:
    t = centred + 0.5
    x = 2 / t - 2
    return math.erfc(x) * math.exp(x * x) / t


def _erf_over_x(square: float) -> float:
    return math.erf(math.sqrt(square)) / math.sqrt(square)


def _erfc_of_magnitude(x: Val) -> Val:
    size = x.intrinsic("fabs").at_most(10.0)
    t = 1.0 / size.fma(0.5, 1.0)
    return exp(-(size * size)) * t * _polynomial(t - 0.5, _fit(_scaled_erfc, 10, -1 / 3, 0.5))


def erfc32(x: Val) -> Val:
    tail = _erfc_of_magnitude(x)
    return (x < 0.0).select(2.0 - tail, tail)


def erf32(x: Val) -> Val:
    near_zero = x * _polynomial(x * x, _fit(_erf_over_x, 6, 0.0, 1.0))
    return (x * x < 1.0).select(near_zero, (1.0 - _erfc_of_magnitude(x)).intrinsic("copysign", x))


def _sine(x: Val, quarter_turns: int, name: str) -> Val:
    wide, magic = x.convert(F64), 1.5 * 2**52
    shifted = wide.fma(2 / math.pi, magic)
    quadrant = _integer(shifted).convert(I32) + quarter_turns
    first = float(np.float32(math.pi / 2))
    r = (shifted - magic).fma(first - math.pi / 2, (shifted - magic).fma(-first, wide)).convert(F32)
    sine = r * _polynomial(r * r, [(-1) ** k / math.factorial(2 * k + 1) for k in range(5)])
    cosine = _polynomial(r * r, [(-1) ** k / math.factorial(2 * k) for k in range(6)])
    unsigned = (quadrant & 1).equals(0).select(sine, cosine)
    result = Slot((_integer(unsigned) ^ ((quadrant & 2) << 30)).bitcast(F32))
    is_huge = x.intrinsic("fabs") > 1e5
    with x.code.when(is_huge.any()):
        result.set(is_huge.select(from_libm(name, x), result.get()))
    return result.get() if quarter_turns else x.equals(0.0).select(x, result.get())


def _atan_over_x(square: float) -> float:
    return math.atan(math.sqrt(square)) / math.sqrt(square)


def _angle32(y: Val, x: Val) -> Val:
    rise, run = y.intrinsic("fabs"), x.intrinsic("fabs")
    is_steep = rise > run
    slope = is_steep.select(run, rise) / is_steep.select(rise, run)
    slope = rise.equals(run).select(rise.equals(0.0).select(rise, 1.0), slope)  # both may be 0 or infinite
    angle = slope * _polynomial(slope * slope, _fit(_atan_over_x, 8, 0.0, 1.0))
    angle = is_steep.select(math.pi / 2 - angle, angle)
    return (_integer(x) < 0).select(math.pi - angle, angle).intrinsic("copysign", y)


def _other_side(x: Val) -> Val:
    """Of a right triangle whose longest side is 1."""
    return ((1.0 - x) * (x + 1.0)).intrinsic("sqrt")


def sinh(x: Val) -> Val:
    size = x.intrinsic("fabs")
    grown = _moderate_expm1(size.at_most(40.0))
    return (size > 40.0).select(cosh(x), (grown + grown / (grown + 1.0)) * 0.5).intrinsic("copysign", x)


def cosh(x: Val) -> Val:
    root = exp(x.intrinsic("fabs") * 0.5)  # e^x overflows before its half does
    half = root * 0.5 * root
    return half + 0.25 / half


def _log_of_sum(x: Val, excess: Val) -> Val:
    """log(1 + excess), where that sum tends to 2x and may overflow on the way."""
    is_huge = x > 1e9
    return log1p(is_huge.select(x, excess) - is_huge.convert(x.type)) + is_huge.convert(x.type) * math.log(2)


def asinh(x: Val) -> Val:
    size, square = x.intrinsic("fabs"), x * x
    return _log_of_sum(size, size + square / ((square + 1.0).intrinsic("sqrt") + 1.0)).intrinsic(
        "copysign", x
    )


def acosh(x: Val) -> Val:
    above = x - 1.0
    return (x < 1.0).select(math.nan, _log_of_sum(x, above + (above * (x + 1.0)).intrinsic("sqrt")))


def atanh(x: Val) -> Val:
    size = x.intrinsic("fabs")
    return (log1p((size + size) / (1.0 - size)) * 0.5).intrinsic("copysign", x)


def pow32(x: Val, y: Val) -> Val:
    size = x.intrinsic("fabs")
    magnitude = exp(y.convert(F64) * log(size.convert(F64))).convert(F32)
    magnitude = (y.equals(0.0) | x.equals(1.0) | (size.equals(1.0) & y.equals(y))).select(1.0, magnitude)
    is_whole = y.intrinsic("trunc").equals(y)
    is_odd = is_whole & (y * 0.5).intrinsic("trunc").differs(y * 0.5)
    signed = is_odd.select(magnitude.intrinsic("copysign", x), magnitude)
    return ((x < 0.0) & (x > -math.inf) & ~is_whole).select(math.nan, signed)


_EITHER_WIDTH: dict[str, Callable[..., Val]] = {
    "exp": exp, "expm1": expm1, "tanh": tanh, "sigmoid": sigmoid, "log": log, "log1p": log1p,
    "sinh": sinh, "cosh": cosh, "asinh": asinh, "acosh": acosh, "atanh": atanh,
}  # fmt: skip
_SINGLE_ONLY: dict[str, Callable[..., Val]] = {
    "erf": erf32, "erfc": erfc32, "pow": pow32,
    "sin": lambda x: _sine(x, 0, "sin"), "cos": lambda x: _sine(x, 1, "cos"),
    "tan": lambda x: _sine(x, 0, "sin") / _sine(x, 1, "cos"),
    "atan2": lambda y, x: _angle32(*y.code.alike(y, x)), "atan": lambda x: _angle32(*x.code.alike(x, 1.0)),
    "asin": lambda x: _angle32(x, _other_side(x)), "acos": lambda x: _angle32(_other_side(x), x),
}  # fmt: skip


def transcendental(name: str, *operands: Val) -> Val:
    own = _EITHER_WIDTH.get(name) or (_SINGLE_ONLY.get(name) if operands[0].type.bits == 32 else None)
    return own(*operands) if own else from_libm(name, *operands)
