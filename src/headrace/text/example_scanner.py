"""Machine code that pulls chosen features out of many serialized Examples at once.

It knows the layout that protobuf libraries write, checks every length against its enclosing one,
and gives up on anything else. The caller then uses a full parser, which also words the errors.
"""

from __future__ import annotations

import contextlib
import enum
import functools
from collections.abc import Iterator

import numpy as np

from headrace.compiler.cpu.builder import BYTE, I32, I64, POINTER, Code, Slot, Val
from headrace.core import dtypes
from headrace.core.dtypes import DType
from headrace.core.tensor import Array
from headrace.loops import native
from headrace.loops.native import require, word
from headrace.text.kernels import objects

_FIELD_1, _FIELD_2, _FIELD_3 = 0x0A, 0x12, 0x1A  # the tags of fields that have a length
_LIST_TAGS = {dtypes.string: _FIELD_1, dtypes.float32: _FIELD_2, dtypes.int64: _FIELD_3}
_HASH_FACTOR = 31
_FIRST_CAPACITY = 1 << 23  # bytes


class Key(enum.IntEnum):
    """A slot of the hash table of wanted features. COLUMN is negative if the slot is free."""

    COLUMN, START, LENGTH, SIZE = range(4)


class _Reader:
    """Emits code that moves through protobuf data."""

    def __init__(self, code: Code, data: Val) -> None:
        self.code, self.data = code, data
        self.position = Slot(code.constant(I64, 0))

    def byte(self, end: Val) -> Val:
        position = self.position.get()
        require(self.code, position < end)
        self.position.set(position + 1)
        return self.data.offset(BYTE, position).load(BYTE).convert(I64)

    def varint(self, end: Val) -> Val:
        zero = self.code.constant(I64, 0)
        value, shift = Slot(zero), Slot(zero)
        with self.code.forever() as done:
            require(self.code, shift.get() < 64)
            byte = self.byte(end)
            value.set(value.get() | (byte & 0x7F) << shift.get())
            with self.code.when(byte < 0x80):
                self.code.jump(done)
            shift.set(shift.get() + 7)
        return value.get()

    def field(self, tag: Val | int, end: Val) -> Val:
        """Step into a field, and give its end."""
        require(self.code, self.byte(end).equals(tag))
        length = self.varint(end)
        require(self.code, (length > -1) & (length <= end - self.position.get()))
        return self.position.get() + length

    @contextlib.contextmanager
    def until(self, end: Val) -> Iterator[None]:
        with self.code.forever() as done:
            with self.code.when(end <= self.position.get()):
                self.code.jump(done)
            yield


def _emit_lookup(code: Code, key: Val, length: Val, table: Val, mask: Val, names: Val) -> Val:
    """The column of a feature's name, or a negative number."""
    slot = Slot(code.constant(I64, 0))
    with code.loop(0, length) as index:
        slot.set(slot.get() * _HASH_FACTOR + key.offset(BYTE, index).load(BYTE).convert(I64))
    with code.forever() as found:
        entry = word(table, (slot.get() & mask) * Key.SIZE)
        column = word(entry, Key.COLUMN).load(I64)
        with code.when(column < 0):
            code.jump(found)
        with code.when(word(entry, Key.LENGTH).load(I64).equals(length)):
            name = names.offset(BYTE, word(entry, Key.START).load(I64))
            with code.when(code.call(I32, "@memcmp", name, key, length).equals(0)):
                code.jump(found)
        slot.set(slot.get() + 1)
    return column


def _emit_locate(code: Code) -> None:
    """Fills `spans[column, row]` with the start and end of a serialized Feature."""
    with code.function("locate", I64, POINTER, POINTER, I64, POINTER, I64, POINTER, POINTER) as parameters:
        data, lengths, rows, table, mask, names, spans = parameters
        reader = _Reader(code, data)
        with code.loop(0, rows) as row:
            record_end = reader.position.get() + word(lengths, row).load(I64)
            with reader.until(record_end):
                features_end = reader.field(_FIELD_1, record_end)
                with reader.until(features_end):
                    entry_end = reader.field(_FIELD_1, features_end)
                    key_end = reader.field(_FIELD_1, entry_end)
                    key = reader.position.get()
                    column = _emit_lookup(code, data.offset(BYTE, key), key_end - key, table, mask, names)
                    reader.position.set(key_end)
                    require(code, reader.field(_FIELD_2, entry_end).equals(entry_end))
                    with code.when(column > -1):
                        span = word(spans, (column * rows + row) * 2)
                        span.store(reader.position.get())
                        word(span, 1).store(entry_end)
                    reader.position.set(entry_end)
        code.give(code.constant(I64, 0))


def _emit_decode(code: Code) -> None:
    """Writes each column's values to `out`, and gives the bytes that they need, which may exceed `capacity`.

    A string is written as its start and end. `counts[column, row]` is left alone for a missing feature.
    """
    with code.function(
        "decode", I64, POINTER, POINTER, I64, POINTER, I64, POINTER, POINTER, POINTER, I64
    ) as given:
        data, spans, rows, tags, columns, counts, bounds, out, capacity = given
        reader, zero = _Reader(code, data), code.constant(I64, 0)
        used, count = Slot(zero), Slot(zero)

        @contextlib.contextmanager
        def writing(values: Val | int, size: Val | int) -> Iterator[Val]:
            place = used.get()
            count.set(count.get() + values)
            used.set(place + size)
            with code.when(used.get() <= capacity):
                yield out.offset(BYTE, place)

        def emit_values(tag: Val, end: Val) -> None:
            start = reader.position.get()
            with code.when(tag.equals(_LIST_TAGS[dtypes.string])), writing(1, 16) as place:
                place.store(start)
                word(place, 1).store(end)
            with code.when(tag.equals(_LIST_TAGS[dtypes.float32])):
                require(code, ((end - start) & 3).equals(0))
                with writing((end - start) >> 2, end - start) as place:
                    code.call(POINTER, "@memcpy", place, data.offset(BYTE, start), end - start)
            with code.when(tag.equals(_LIST_TAGS[dtypes.int64])), reader.until(end):
                number = reader.varint(end)
                with writing(1, 8) as place:
                    place.store(number)
            reader.position.set(end)

        with code.loop(0, columns) as column:
            tag = word(tags, column).load(I64)
            used.set((used.get() + 7) & -8)
            word(bounds, column * 2).store(used.get())
            with code.loop(column * rows, (column + 1) * rows) as cell:
                reader.position.set(word(spans, cell * 2).load(I64))
                end = word(spans, cell * 2 + 1).load(I64)
                with code.when(reader.position.get() < end):
                    require(code, reader.field(tag, end).equals(end))
                    count.set(zero)
                    with reader.until(end):
                        emit_values(tag, reader.field(_FIELD_1, end))
                    word(counts, cell).store(count.get())
            word(bounds, column * 2 + 1).store(used.get())
        code.give(used.get())


@functools.lru_cache(64)
def _hash_table(keys: tuple[bytes, ...]) -> tuple[bytes, int, bytes]:
    mask = (4 << len(keys).bit_length()) - 1
    table = np.full((mask + 1, Key.SIZE), -1, np.int64)
    start = 0
    for column, key in enumerate(keys):
        slot = functools.reduce(lambda total, byte: (total * _HASH_FACTOR + byte) & mask, key, 0)
        while table[slot, Key.COLUMN] >= 0:
            slot = (slot + 1) & mask
        table[slot] = column, start, len(key)
        start += len(key)
    return table.tobytes(), mask, b"".join(keys)


def scan(records: list[bytes], wanted: dict[bytes, DType]) -> list[tuple[Array, Array]] | None:
    """Each wanted feature's values, and their count in each record: -1 where it is missing. Or None."""
    locate, decode = native.function(_emit_locate, "locate", 7), native.function(_emit_decode, "decode", 9)
    data, rows, columns = b"".join(records), len(records), len(wanted)
    lengths = np.fromiter(map(len, records), np.int64, rows)
    spans = np.zeros((columns, rows, 2), np.int64)
    if locate(data, lengths, rows, *_hash_table(tuple(wanted)), spans) == native.GIVE_UP:
        return None
    tags = np.array([_LIST_TAGS[dtype] for dtype in wanted.values()], np.int64).tobytes()
    counts, bounds = np.full((columns, rows), -1, np.int64), np.empty((columns, 2), np.int64)
    arguments = data, spans, rows, tags, columns, counts, bounds
    out = np.empty(min(2 * len(data), _FIRST_CAPACITY), np.uint8)
    while (needed := decode(*arguments, out, len(out))) > len(out):
        out = np.empty(needed, np.uint8)
    if needed == native.GIVE_UP:
        return None
    return [
        (_values(out[start:end], dtype, data), count)
        for dtype, count, (start, end) in zip(wanted.values(), counts, bounds.tolist())
    ]


def _values(memory: Array, dtype: DType, data: bytes) -> Array:
    if dtype is not dtypes.string:
        return memory.view(dtype.numpy).copy()  # so that one column does not keep all the others alive
    ends = iter(memory.view(np.int64).tolist())
    return objects([data[start:end] for start, end in zip(ends, ends)])
