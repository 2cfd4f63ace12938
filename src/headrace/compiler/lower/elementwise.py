"""Lowerings of elementwise ops, and of the Philox generator, which is made of them."""

from __future__ import annotations

from typing import Any

from headrace.compiler.lower.rules import Site, lowering
from headrace.compiler.lower.shaped import Shaped, concatenate
from headrace.core import dtypes
from headrace.core.errors import NotKnown

_SAME_NAME = """Neg Abs Sqrt Exp Expm1 Log Log1p Tanh Sigmoid Erf Erfc Sin Cos Tan Asin Acos Atan Sinh Cosh
Asinh Acosh Atanh Atan2 Sub Mul""".split()
_DIRECT = {name: name.lower() for name in _SAME_NAME} | {
    "AddV2": "add", "Maximum": "max", "Minimum": "min", "Less": "lt", "LessEqual": "le",
    "LogicalAnd": "and", "LogicalOr": "or", "LogicalNot": "not", "Invert": "not",
    "BitwiseAnd": "and", "BitwiseOr": "or", "BitwiseXor": "xor",
}  # fmt: skip


@lowering(*_DIRECT)
def _direct(site: Site, x: Shaped, *others: Shaped) -> Shaped:
    return x.apply(_DIRECT[site.op.name], *others)


@lowering("Greater", "GreaterEqual")
def _mirrored(site: Site, x: Shaped, y: Shaped) -> Shaped:
    return y.apply("lt" if site.op.name == "Greater" else "le", x)


@lowering("Equal", "NotEqual")
def _equality(site: Site, x: Shaped, y: Shaped, incompatible_shape_error: bool = True) -> Shaped:
    if any(a != b and 1 not in (a, b) for a, b in zip(x.shape[::-1], y.shape[::-1], strict=False)):
        return Shaped.full(site.program, (), site.op.name == "NotEqual", site.dtype)
    return x.apply("eq" if site.op.name == "Equal" else "ne", y)


@lowering("Floor", "Ceil", "Rint")
def _rounding(site: Site, x: Shaped) -> Shaped:
    return x.apply(site.op.name.lower()) if x.dtype.is_floating else x


@lowering("IsNan")
def _is_nan(site: Site, x: Shaped) -> Shaped:
    return x.apply("ne", x)


@lowering("Sign")
def _sign(site: Site, x: Shaped) -> Shaped:
    one = x.coerce(1)
    return (x > 0).select(one, (x < 0).select(one.apply("neg"), x))


@lowering("SelectV2")
def _select(site: Site, condition: Shaped, if_true: Shaped, if_false: Shaped) -> Shaped:
    return condition.select(if_true, if_false)


@lowering("LeftShift", "RightShift")
def _shift(site: Site, x: Shaped, count: Shaped) -> Shaped:
    count = count.apply("max", 0).apply("min", 8 * x.dtype.size - 1)
    return x.apply("shl" if site.op.name == "LeftShift" else "shr", count)


@lowering("RealDiv", "TruncateDiv", "FloorDiv", "TruncateMod", "FloorMod")
def _division(site: Site, x: Shaped, y: Shaped) -> Shaped:
    name = site.op.name
    if x.dtype.is_integer:
        site.fail_if(y.apply("eq", 0))
    if name.endswith("Mod"):
        return x.apply("floormod" if name == "FloorMod" else "rem", y)
    if x.dtype.is_integer:
        return x.apply("floordiv" if name == "FloorDiv" else "div", y)
    quotient = x.apply("div", y)
    return quotient if name == "RealDiv" else quotient.apply("floor" if name == "FloorDiv" else "trunc")


@lowering("Pow")
def _power(site: Site, x: Shaped, y: Shaped) -> Shaped:
    exponent = y.value.uniform
    if exponent is not None and exponent in (0, 1, 2, 3, 4):
        result, wide = x.widened().coerce(1), x.widened()
        for _ in range(int(exponent)):
            result *= wide
        return result.cast(x.dtype).broadcast(site.shape)
    if x.dtype.is_floating:
        return x.apply("pow", y)
    site.fail_if(y < 0)
    result = x.coerce(1)
    for bit in range(y.value.bounds[1].bit_length() if y.value.bounds else 8 * y.dtype.size):
        result = (y.apply("shr", bit) & 1).apply("ne", 0).select(result * x, result)
        x *= x
    return result.broadcast(site.shape)


@lowering("Cast")
def _cast(site: Site, x: Shaped, DstT: Any, Truncate: bool = False) -> Shaped:
    if Truncate:
        raise NotKnown("a truncating cast has no native kernel")
    return x.cast(site.dtype)


@lowering("Bitcast")
def _bitcast(site: Site, x: Shaped, type: Any) -> Shaped:
    def reinterpret(source: Shaped, dtype: dtypes.DType) -> Shaped:
        return source.like(site.program.apply("bitcast", source.value, dtype=dtype))

    if x.dtype.is_bool or site.dtype.is_bool:
        raise NotKnown("the bits of booleans are not defined in native code")
    old, new = x.dtype.size, site.dtype.size
    if old == new:
        return reinterpret(x, site.dtype)
    bits, wanted = reinterpret(x, dtypes.as_dtype(f"uint{8 * old}")), dtypes.as_dtype(f"uint{8 * new}")
    if old > new:  # the lowest part comes first
        parts = [bits.apply("shr", 8 * at).cast(wanted).reshape([x.size, 1]) for at in range(0, old, new)]
        return reinterpret(concatenate(parts, 1), site.dtype)
    joined = bits.at(-1, 0).cast(wanted)
    for part in range(1, new // old):
        joined |= bits.at(-1, part).cast(wanted).apply("shl", 8 * old * part)
    return reinterpret(joined, site.dtype)


@lowering("_Philox")
def _philox(site: Site, key: Shaped, counter: Shaped, blocks: int) -> Shaped:
    """Philox 4x32 with ten rounds (Salmon et al., 2011)."""

    def halves(wide: Shaped) -> tuple[Shaped, Shaped]:
        return wide.apply("shr", 32).cast(dtypes.uint32), wide.cast(dtypes.uint32)

    words, carry = [], Shaped.iota(site.program, [blocks, 1], 0, dtypes.uint64)
    for position in range(4):
        high, low = halves(counter.at(0, position).cast(dtypes.uint64) + carry)
        words.append(low)
        carry = high.cast(dtypes.uint64)
    for round_number in range(10):
        first_key = key.at(0, 0) + (0x9E3779B9 * round_number) % 2**32
        second_key = key.at(0, 1) + (0xBB67AE85 * round_number) % 2**32
        high0, low0 = halves(words[0].cast(dtypes.uint64) * 0xD2511F53)
        high1, low1 = halves(words[2].cast(dtypes.uint64) * 0xCD9E8D57)
        words = [high1 ^ words[1] ^ first_key, low1, high0 ^ words[3] ^ second_key, low0]
    return concatenate(words, 1)
