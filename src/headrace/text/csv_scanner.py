"""Machine code that splits many lines of CSV and reads their plain decimal numbers.

It gives up on doubled quotes, line breaks and rows of the wrong width, and leaves other numbers unread.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from headrace.compiler.cpu.builder import BYTE, I64, POINTER, Code, Slot, Val
from headrace.core.dtypes import DType
from headrace.core.tensor import Array
from headrace.loops import native
from headrace.loops.decimals import EXACT_POWERS, Cursor, emit_number, limit_for
from headrace.loops.native import require, word

_QUOTE, _RETURN, _NEWLINE = b'"\r\n'


class Field(enum.IntEnum):
    """What is wanted of one field of each line. COLUMN is negative if nothing is."""

    COLUMN, IS_FLOAT, LIMIT, SIZE = range(4)


class Cells(NamedTuple):
    """For each column and line: a field's start and end in `data`, and its number if `is_read`."""

    data: bytes
    spans: Array
    numbers: Array  # the bits of an int64 or a float64
    is_read: Array


def _emit_field(line: Cursor, delimiter: Val, quote: Val) -> tuple[Val, Val]:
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
            line = Cursor(code, data, line_start.get(), line_start.get() + word(lengths, row).load(I64))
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
                    text = Cursor(code, data, start, end)
                    is_float = word(field, Field.IS_FLOAT).load(I64).differs(0)
                    limit = word(field, Field.LIMIT).load(I64)
                    emit_number(
                        text, is_float, limit, powers, word(numbers, cell), is_read.offset(BYTE, cell)
                    )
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
        table[index] = column, dtype.is_floating, limit_for(dtype)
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
    inputs = cells.data, lengths, _field_table(tuple(types), indices), EXACT_POWERS
    outputs = cells.spans, cells.numbers, cells.is_read
    options = len(lines), indices[-1] + 1, int(bool(selected)), delimiter[0], _QUOTE if use_quotes else 256
    status = native.function(_emit_split, "split", 12)(*inputs, *outputs, *options)
    return None if status == native.GIVE_UP else cells
