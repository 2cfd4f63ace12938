"""Numbers to text and back."""

from __future__ import annotations

import contextlib
import math
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.dispatch import elementwise as takes_ragged
from headrace.core.dtypes import DType, as_dtype
from headrace.core.errors import Invalid
from headrace.core.tensor import Array, Tensor
from headrace.ops import machine_code
from headrace.text.kernels import each, elementwise, encoded, items, shown

StringToNumber = elementwise(
    "StringToNumber(string_tensor: string) -> output: out_type",
    attrs={"out_type": dtypes.float32},
    out_type=dtypes.INDEX | {dtypes.float32, dtypes.float64, dtypes.uint32, dtypes.uint64},
)
AsString = elementwise(
    "AsString(input: T) -> output: string",
    attrs={"precision": -1, "scientific": False, "shortest": False, "width": -1, "fill": ""},
    T=dtypes.NUMERIC | {dtypes.bool_, dtypes.string},
)


class NotANumber(Exception):
    """The text at position `args[0]` does not parse."""


def parse_numbers(texts: list[bytes], dtype: DType) -> Array:
    """The number in each text, which may have spaces around it. Raises `NotANumber`."""
    parse = float if dtype.is_floating else int
    with np.errstate(over="ignore"):
        if b"_" not in b"".join(texts):  # Python alone allows these between digits
            with contextlib.suppress(ValueError, OverflowError):
                return np.fromiter(map(parse, texts), dtype.numpy, len(texts))
        numbers = np.empty(len(texts), dtype.numpy)
        for position, text in enumerate(texts):
            try:
                if b"_" in text:
                    raise ValueError
                is_hex = dtype.is_floating and b"0x" in text.lower()
                numbers[position] = float.fromhex(text.decode()) if is_hex else parse(text)
            except (ValueError, OverflowError):
                raise NotANumber(position) from None
    return numbers


def _parse(texts: Array, dtype: DType) -> Array:
    try:
        return parse_numbers(items(texts), dtype).reshape(texts.shape)
    except NotANumber as error:
        text = shown(texts.flat[error.args[0]])
        raise Invalid(f"could not convert the string {text} to {dtype.name}.") from None


@StringToNumber.kernel
def _to_number_kernel(texts: Array, out_type: DType) -> Array:
    if texts.size < machine_code.MANY or out_type.is_unsigned:
        return _parse(texts, out_type)
    flat = texts.ravel()
    numbers, is_read = machine_code.loops("decimals").read_numbers(flat, out_type)
    if not is_read.all():
        numbers[~is_read] = _parse(flat[~is_read], out_type)
    return numbers.reshape(texts.shape)


def _number_format(
    dtype: DType, precision: int, scientific: bool, shortest: bool, width: int, fill: bytes
) -> bytes:
    is_inexact = dtype in dtypes.INEXACT
    if not is_inexact and (scientific or shortest or precision >= 0):
        raise Invalid(f"`precision`, `scientific` and `shortest` are for floats, not for {dtype.name}.")
    if scientific and shortest:
        raise Invalid("choose one of `scientific` and `shortest`.")
    if fill not in (b"", b" ", b"+", b"-", b"0", b"#"):
        raise Invalid(f"`fill` must be empty or one of the characters ' +-0#', not {shown(fill)}.")
    size = (b"%d" % width if width > 0 else b"") + (b".%d" % precision if precision >= 0 else b"")
    if dtype is dtypes.string:
        return b"%" + size + b"s"
    return b"%" + fill + size + (b"g" if shortest else b"e" if scientific else b"f" if is_inexact else b"d")


@AsString.kernel
def _as_string_kernel(values: Array, fill: str, **options: Any) -> Array:
    dtype = as_dtype(values.dtype)
    template = _number_format(dtype, fill=encoded(fill), **options)
    if dtype.is_bool:
        return each(lambda value: b"true" if value else b"false", values)
    if dtype.is_complex:
        return each(lambda value: b"(%s,%s)" % (template % value.real, template % value.imag), values)
    if dtype.is_floating and encoded(fill) == b"0":  # C pads infinity and NaN with spaces
        spaced = template.replace(b"%0", b"%", 1)
        return each(lambda value: (template if math.isfinite(value) else spaced) % value, values)
    return each(template.__mod__, values)


@takes_ragged()
def to_number(input: Any, out_type: Any = dtypes.float32, name: str | None = None) -> Tensor:
    """The number that each string spells."""
    return StringToNumber(input, out_type=as_dtype(out_type), name=name)


@takes_ragged()
def as_string(
    input: Any,
    precision: int = -1,
    scientific: bool = False,
    shortest: bool = False,
    width: int = -1,
    fill: str = "",
    name: str | None = None,
) -> Tensor:
    """Each element as text, formatted as by C's printf."""
    options = {"precision": precision, "scientific": scientific, "shortest": shortest, "width": width}
    return AsString(input, fill=fill, name=name, **options)
