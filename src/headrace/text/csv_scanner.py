"""Machine code that splits many lines of CSV and reads their plain decimal numbers.

It gives up on doubled quotes, line breaks and rows of the wrong width, and leaves other numbers unread.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from headrace.compiler.cpu.builder import BYTE, F64, I64, POINTER, Code, Slot, Val
from headrace.core import dtypes
from headrace.core.dtypes import DType
from headrace.core.tensor import Array
from headrace.loops import native
from headrace.loops.native import require, word

_EXACT_POWERS = np.array([float(10**power) for power in range(23)]).tobytes()  # all that a double holds
_MOST_DIGITS = 18  # that cannot overflow int64
_QUOTE, _RETURN, _NEWLINE = b'"\r\n'

# The largest digits that are read here. With a double's 53 bits, one multiplication rounds correctly.
_LIMITS = {dtypes.string: -1, dtypes.int32: 2**31 - 1, dtypes.float64: 2**53}


class Field(enum.IntEnum):
    """What is wanted of one field of each line. COLUMN is negative if nothing is."""

    COLUMN, IS_FLOAT, LIMIT, SIZE = range(4)


class Cells(NamedTuple):
    """For each column and line: a field's start and end in `data`, and its number if `is_read`."""

    data: bytes
    spans: Array
    numbers: Array  # the bits of an int64 or a float64
    is_read: Array


class _Cursor:
    """Emits code that moves through some bytes."""

    def __init__(self, code: Code, data: Val, start: Val, end: Val) -> None:
        self.code, self.data, self.end, self.position = code, data, end, Slot(start)

    def peek(self) -> Val:
        """The next byte, or -1 at the end. The zero that ends every `bytes` makes the load safe."""
        byte = self.data.offset(BYTE, self.position.get()).load(BYTE).convert(I64)
        return (self.position.get() < self.end).select(byte, -1)

    def advance(self) -> None:
        self.position.set(self.position.get() + 1)

    def skip(self, byte: Val | int) -> Val:
        """Step over `byte` if it is next, and say whether it was."""
        found = self.peek().equals(byte)
        self.position.set(self.position.get() + found.convert(I64))
        return found

    def digits(self, value: Slot) -> Val:
        """Append the digits that come next to `value`, and give their count."""
        start = self.position.get()
        with self.code.forever() as done:
            digit = self.peek() - ord("0")
            with self.code.when((digit < 0) | (digit > 9)):
                self.code.jump(done)
            value.set(value.get() * 10 + digit)
            self.advance()
        return self.position.get() - start


def _emit_number(text: _Cursor, field: Val, powers: Val, number: Val, is_read: Val) -> None:
    code = text.code
    digits, decimals, exponent = (Slot(code.constant(I64, 0)) for _ in range(3))
    is_float, is_negative = word(field, Field.IS_FLOAT).load(I64).differs(0), text.skip(ord("-"))
    whole = text.digits(digits)
    is_plain = Slot(whole > 0)
    with code.when(is_float):
        with code.when(text.skip(ord("."))):
            decimals.set(text.digits(digits))
        with code.when((text.peek() | 0x20).equals(ord("e"))):
            text.advance()
            is_small = text.peek().equals(ord("-"))
            text.skip(is_small.select(ord("-"), code.constant(I64, ord("+"))))
            count = text.digits(exponent)
            is_plain.set(is_plain.get() & (count > 0) & (count < 4))
            exponent.set(is_small.select(-exponent.get(), exponent.get()))
    power = exponent.get() - decimals.get()
    size = (power < 0).select(-power, power)
    fits = (whole + decimals.get() <= _MOST_DIGITS) & (digits.get() <= word(field, Field.LIMIT).load(I64))
    with code.when(is_plain.get() & text.peek().equals(-1) & fits & (size < len(_EXACT_POWERS) // 8)):
        value, scale = digits.get().convert(F64), word(powers, size).load(F64)
        value = (power < 0).select(value / scale, value * scale)
        bits = is_negative.select(-value, value).bitcast(I64)
        number.store(is_float.select(bits, is_negative.select(-digits.get(), digits.get())))
        is_read.store(code.constant(BYTE, 1))


def _emit_field(line: _Cursor, delimiter: Val, quote: Val) -> tuple[Val, Val]:
    """Step over a field, and give the start and end of its text."""
    code = line.code
    is_quoted = line.skip(quote)
    start, stop = line.position.get(), is_quoted.select(quote, delimiter)
    with code.forever() as done:
        byte = line.peek()
        with code.when(byte.equals(stop) | byte.equals(-1)):
            code.jump(done)
        require(code, byte.differs(quote) & byte.differs(_RETURN) & byte.differs(_NEWLINE))
        line.advance()
    end = line.position.get()
    with code.when(is_quoted):
        require(code, line.skip(quote))
    return start, end


def _emit_split(code: Code) -> None:
    with code.function("split", I64, *[POINTER] * 7, *[I64] * 5) as parameters:
        data, lengths, fields, powers, spans, numbers, is_read = parameters[:7]
        rows, field_count, allows_more, delimiter, quote = parameters[7:]
        line_start = Slot(code.constant(I64, 0))
        with code.loop(0, rows) as row:
            line = _Cursor(code, data, line_start.get(), line_start.get() + word(lengths, row).load(I64))
            line_start.set(line.end)
            index = Slot(code.constant(I64, 0))
            with code.forever() as done:
                start, end = _emit_field(line, delimiter, quote)
                field = word(fields, index.get().at_most(field_count) * Field.SIZE)
                column = word(field, Field.COLUMN).load(I64)
                with code.when(column > -1):
                    cell = column * rows + row
                    word(spans, cell * 2).store(start)
                    word(spans, cell * 2 + 1).store(end)
                    text = _Cursor(code, data, start, end)
                    _emit_number(text, field, powers, word(numbers, cell), is_read.offset(BYTE, cell))
                index.set(index.get() + 1)
                with code.when(line.peek().equals(-1)):
                    code.jump(done)
                require(code, line.skip(delimiter))
            require(
                code, index.get().equals(field_count) | (index.get() > field_count) & allows_more.differs(0)
            )
        code.give(code.constant(I64, 0))


@functools.lru_cache(64)
def _field_table(types: tuple[DType, ...], indices: tuple[int, ...]) -> bytes:
    table = np.full((indices[-1] + 2, Field.SIZE), -1, np.int64)  # the last row stands for all later fields
    for column, (dtype, index) in enumerate(zip(types, indices, strict=True)):
        table[index] = column, dtype.is_floating, _LIMITS.get(dtype, 10**_MOST_DIGITS)
    return table.tobytes()


def scan(
    lines: list[bytes], types: Sequence[DType], selected: Sequence[int], delimiter: bytes, use_quotes: bool
) -> Cells | None:
    """The `selected` fields of each line, or all if none is. None if the lines need a full parser."""
    indices, shape = tuple(selected or range(len(types))), (len(types), len(lines))
    lengths = np.fromiter(map(len, lines), np.int64, len(lines))
    cells = Cells(
        b"".join(lines), np.empty((*shape, 2), np.int64), np.zeros(shape, np.int64), np.zeros(shape, bool)
    )
    inputs = cells.data, lengths, _field_table(tuple(types), indices), _EXACT_POWERS
    outputs = cells.spans, cells.numbers, cells.is_read
    options = len(lines), indices[-1] + 1, int(bool(selected)), delimiter[0], _QUOTE if use_quotes else 256
    status = native.function(_emit_split, "split", 12)(*inputs, *outputs, *options)
    return None if status == native.GIVE_UP else cells
