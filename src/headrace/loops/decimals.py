"""Machine code that reads plain decimal numbers exactly, and leaves all others unread."""

from __future__ import annotations

import numpy as np

from headrace.compiler.cpu.builder import BYTE, F64, I64, Code, Slot, Val
from headrace.core import dtypes
from headrace.core.dtypes import DType
from headrace.core.tensor import Array
from headrace.loops import objects
from headrace.loops.native import word

EXACT_POWERS = np.array([float(10**power) for power in range(23)]).tobytes()  # all that a double holds
_MOST_DIGITS = 18  # that cannot overflow int64
# With a double's 53 bits, one multiplication rounds correctly.
_LIMITS = {dtypes.string: -1, dtypes.int32: 2**31 - 1, dtypes.float64: 2**53}


def limit_for(dtype: DType) -> int:
    """The largest digits that are read for a dtype."""
    return _LIMITS.get(dtype, 10**_MOST_DIGITS)


class Cursor:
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


def emit_number(text: Cursor, is_float: Val, limit: Val, powers: Val, number: Val, is_read: Val) -> None:
    """If all of `text` is a plain number, store the bits of its int64 or float64, and set `is_read`."""
    code = text.code
    digits, decimals, exponent = (Slot(code.constant(I64, 0)) for _ in range(3))
    is_negative = text.skip(ord("-"))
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
    fits = (whole + decimals.get() <= _MOST_DIGITS) & (digits.get() <= limit)
    with code.when(is_plain.get() & text.peek().equals(-1) & fits & (size < len(EXACT_POWERS) // 8)):
        value, scale = digits.get().convert(F64), word(powers, size).load(F64)
        value = (power < 0).select(value / scale, value * scale)
        bits = is_negative.select(-value, value).bitcast(I64)
        number.store(is_float.select(bits, is_negative.select(-digits.get(), digits.get())))
        is_read.store(code.constant(BYTE, 1))


def _emit_numbers(
    code: Code,
    addresses: Val,
    strings: Val,
    count: Val,
    is_float: Val,
    limit: Val,
    powers: Val,
    numbers: Val,
    is_read: Val,
) -> None:
    python = objects.Python(code, addresses)
    with code.loop(0, count) as at:
        text = python.text(strings, at)
        cursor = Cursor(code, text.data, code.constant(I64, 0), text.size)
        emit_number(cursor, is_float.differs(0), limit, powers, word(numbers, at), is_read.offset(BYTE, at))


def read_numbers(strings: Array, dtype: DType) -> tuple[Array, Array]:
    """The signed numbers in a vector of strings, and which of them were plain enough to be read."""
    count, is_float = len(strings), dtype.is_floating
    numbers, is_read = np.zeros(count, np.float64 if is_float else np.int64), np.zeros(count, bool)
    options = int(is_float), limit_for(dtype), EXACT_POWERS
    objects.run(_emit_numbers, objects.flat(strings), count, *options, numbers, is_read)
    return numbers.astype(dtype.numpy, copy=False), is_read
