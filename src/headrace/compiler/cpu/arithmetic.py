"""The elementwise ops on scalars and vectors. Halves are held as their bits, and only moved or converted."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.compiler.cpu.builder import BOOL, BYTE, F32, Code, Type, Val
from headrace.compiler.cpu.functions import from_libm, transcendental
from headrace.core import dtypes
from headrace.core.dtypes import DType

_PLAIN = frozenset("add sub mul and or xor shl shr eq ne lt le".split())
_INTRINSICS = frozenset("sqrt floor ceil rint trunc".split())
_U16, _U32 = Type("u", 16), Type("u", 32)


def stored_type(dtype: DType) -> Type:
    """An element in memory."""
    is_bits = dtype in dtypes.HALVES or dtype.is_bool or dtype.is_unsigned
    return Type("u" if is_bits else "f" if dtype.is_floating else "i", 8 * dtype.size)


def from_stored(value: Val, dtype: DType) -> Val:
    return value.differs(0) if dtype.is_bool else value


def to_stored(value: Val) -> Val:
    return value.convert(BYTE) if value.type.bits == 1 else value


def from_bits(code: Code, bits: int | Val, dtype: DType) -> Val:
    element = stored_type(dtype)
    if isinstance(bits, Val):
        return from_stored(bits.convert(Type("u", element.bits)).bitcast(element), dtype)
    return number(
        code,
        float(np.array(bits, f"u{dtype.size}").view(dtype.numpy)) if element.kind == "f" else bits,
        dtype,
    )


def number(code: Code, value: Any, dtype: DType) -> Val:
    return code.constant(BOOL if dtype.is_bool else stored_type(dtype), value)


def cost(op: str, dtype: DType) -> float:
    """Roughly how many simple vector instructions an op takes."""
    if op in ("div", "rem", "floordiv", "floormod", "sqrt"):
        return 6 if dtype.is_floating and op in ("div", "sqrt") else 100
    simple = (
        op in _PLAIN or op in _INTRINSICS or op in "select fma cast bitcast neg abs not max min iota".split()
    )
    return 0 if op == "const" else 1 if simple else 20


def compute(op: str, dtype: DType, operands: list[Val], source: DType) -> Val:
    """`op` on `operands`, the first of which has the dtype `source`, giving `dtype`."""
    x = operands[0]
    if op in _PLAIN or op in ("max", "min"):
        return combine(op, *operands)
    if op in _INTRINSICS:
        return x.intrinsic(op)
    match op:
        case "select":
            return x.select(*operands[1:])
        case "fma":
            return x.fma(*operands[1:])
        case "cast":
            return _cast(x, source, dtype)
        case "bitcast":
            return x.bitcast(stored_type(dtype))
        case "neg":
            return -x
        case "not":
            return ~x
        case "abs":
            return x.intrinsic("fabs") if dtype.is_floating else (x < 0).select(-x, x)
        case "div" | "rem" | "floordiv" | "floormod":
            return _divide(op, *operands)
    return transcendental(op, *operands)


def combine(op: str, a: Val, b: Val) -> Val:
    if op not in ("max", "min"):
        return a.binary(op, b)
    result = a.at_least(b) if op == "max" else a.at_most(b)  # a NaN in `a` stays
    return b.differs(b).select(b, result) if a.type.kind == "f" else result


def _divide(op: str, x: Val, y: Val) -> Val:
    if x.type.kind == "f":
        if op == "div":
            return x / y
        quotient, rest = x, from_libm("fmod", x, y)
    else:
        # The processor traps on zero, which an earlier step has reported, and on the minimum over -1.
        negates = y.equals(-1) if y.type.kind == "i" else y.code.constant(BOOL, 0)
        safe = (y.equals(0) | negates).select(1, y)
        quotient, rest = negates.select(-x, x.binary("div", safe)), x.binary("rem", safe)
    if op in ("div", "rem"):
        return quotient if op == "div" else rest
    rounded_up = rest.differs(0) & (rest < 0).differs(y < 0)
    return (
        rounded_up.select(quotient - 1, quotient) if op == "floordiv" else rounded_up.select(rest + y, rest)
    )


def _cast(x: Val, source: DType, dtype: DType) -> Val:
    if source is dtypes.float16:
        return x.bitcast(Type("f", 16)).convert(F32)
    if source is dtypes.bfloat16:
        return (x.convert(_U32) << 16).bitcast(F32)
    if dtype is dtypes.float16:
        return x.convert(Type("f", 16)).bitcast(_U16)
    if dtype is dtypes.bfloat16:
        bits = x.bitcast(_U32)
        nearest_even = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
        return x.differs(x).select(0x7FC0, nearest_even).convert(_U16)
    if dtype.is_bool:
        return x.differs(0)
    element = stored_type(dtype)
    if not (source.is_floating and dtype.is_integer):
        return x.convert(element)
    too_high = ~(x < float(dtype.max + 1))
    within = too_high.select(0.0, x.at_least(float(dtype.min))).convert(element)
    return (too_high & x.equals(x)).select(dtype.max, within)
