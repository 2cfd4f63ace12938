"""The elementwise ops on scalars and vectors. Halves are held as their bits, and only moved or converted."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from headrace.compiler.cpu.builder import BOOL, BYTE, F32, F64, I32, I64, Code, Type, Val
from headrace.compiler.cpu.functions import from_libm, transcendental
from headrace.core import dtypes
from headrace.core.dtypes import DType

_PLAIN = frozenset("add sub mul and or xor shl shr eq ne lt le".split())
_INTRINSICS = frozenset("sqrt floor ceil rint trunc".split())
_U16, _U32 = Type("u", 16), Type("u", 32)
_REBIAS, _INFINITY = (127 - 15) << 23, 0xFF << 23  # as the bits of a float32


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


def _quotient_and_rest(x: Val, y: Val, is_constant: bool) -> tuple[Val, Val]:
    """Vectors cannot divide integers, but floats that hold all of their bits truncate to the same."""
    if is_constant or x.type.bits > 32 or x.type.lanes == 1 or x.code.target.pointer_bits < 64:
        return x.binary("div", y), x.binary("rem", y)
    real = F64 if x.type.bits == 32 else F32
    quotient = (x.convert(real) / y.convert(real)).convert(x.type)
    return quotient, x - quotient * y


def _divide(op: str, x: Val, y: Val) -> Val:
    if x.type.kind == "f":
        if op == "div":
            return x / y
        quotient, rest = x, from_libm("fmod", x, y)
    else:
        # The processor traps on zero, which an earlier step has reported, and on the minimum over -1.
        negates = y.equals(-1) if y.type.kind == "i" else y.code.constant(BOOL, 0)
        safe = (y.equals(0) | negates).select(1, y)
        quotient, rest = _quotient_and_rest(x, safe, is_constant=not y.name.startswith("%"))
        quotient = negates.select(-x, quotient)
    if op in ("div", "rem"):
        return quotient if op == "div" else rest
    rounded_up = rest.differs(0) & (rest < 0).differs(y < 0)
    return (
        rounded_up.select(quotient - 1, quotient) if op == "floordiv" else rounded_up.select(rest + y, rest)
    )


def _cast(x: Val, source: DType, dtype: DType) -> Val:
    if source is dtypes.float16:
        return _from_half(x)
    if source is dtypes.bfloat16:
        return (x.convert(_U32) << 16).bitcast(F32)
    if dtype is dtypes.float16:
        return _to_half(x)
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


def _from_half(half: Val) -> Val:
    if half.code.target.converts_halves:
        return half.bitcast(Type("f", 16)).convert(F32)
    bits = half.convert(_U32)
    size = bits & 0x7FFF
    normal = (size < 0x7C00).select((size << 13) + _REBIAS, (size << 13) | _INFINITY)
    tiny = (size.bitcast(I32).convert(F32) * 2.0**-24).bitcast(_U32)
    return ((size < 0x400).select(tiny, normal) | ((bits & 0x8000) << 16)).bitcast(F32)


def _to_half(x: Val) -> Val:
    if x.code.target.converts_halves:
        return x.convert(Type("f", 16)).bitcast(_U16)
    bits = x.bitcast(_U32)
    size = bits & 0x7FFFFFFF
    nearest_even = ((size - _REBIAS + 0xFFF + ((size >> 13) & 1)) >> 13).at_most(0x7C00)
    tiny = (size.bitcast(F32) + 0.5).bitcast(_U32) & 0x7FF  # the sum rounds to a multiple of 2^-24
    rounded = (size < _REBIAS + (1 << 23)).select(tiny, (size > _INFINITY).select(0x7E00, nearest_even))
    return (rounded | ((bits >> 16) & 0x8000)).convert(_U16)


@contextlib.contextmanager
def denormals_flushed(code: Code) -> Iterator[None]:
    """Inside, numbers too small to be normal count as zero. Afterwards the caller's mode is back."""
    if code.target.is_x86:
        saved, flushing = code.scratch(I32, 1), code.scratch(I32, 1)
        code.call(None, "@llvm.x86.sse.stmxcsr", saved)
        flushing.store(saved.load(I32) | 0x8040)
        code.call(None, "@llvm.x86.sse.ldmxcsr", flushing)
        yield
        code.call(None, "@llvm.x86.sse.ldmxcsr", saved)
    else:
        word, family, register = (I64, "aarch64", "fpcr") if code.target.is_arm64 else (I32, "arm", "fpscr")
        control = code.call(word, f"@llvm.{family}.get.{register}")
        code.call(None, f"@llvm.{family}.set.{register}", control | 1 << 24)
        yield
        code.call(None, f"@llvm.{family}.set.{register}", control)
