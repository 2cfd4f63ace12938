"""Cutting strings into tokens, and joining tokens. Both give None for objects that are not `bytes`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from headrace.compiler.cpu.builder import BYTE, I64, POINTER, Code, Slot, Val
from headrace.core.tensor import Array
from headrace.loops import objects
from headrace.loops.native import GIVE_UP, require, word
from headrace.loops.objects import Python, Text


def _emit_split(
    code: Code,
    addresses: Val,
    strings: Val,
    count: Val,
    is_delimiter: Val,
    is_bytewise: Val,
    shortest: Val,
    shortest_string: Val,
    indices: Val,
    tokens: Val,
    is_filling: Val,
    widest: Val,
) -> None:
    """Gives the number of tokens. It makes them only if `is_filling`."""
    python, total = Python(code, addresses), Slot(code.constant(I64, 0))
    with code.loop(0, count) as row:
        text, first = python.text(strings, row), total.get()

        def add(start: Val, size: Val) -> None:
            at = total.get()
            with code.when(is_filling.differs(0)):
                python.new_text(word(tokens, at), size, text.data.offset(BYTE, start))
                word(indices, 2 * at).store(row)
                word(indices, 2 * at + 1).store(at - first)
            total.set(at + 1)

        with code.when(is_bytewise.differs(0)), code.loop(0, text.size) as at:
            add(at, code.constant(I64, 1))
        with code.when(is_bytewise.equals(0) & (shortest_string <= text.size)):
            start = Slot(code.constant(I64, 0))
            with code.loop(0, text.size + 1) as at:  # the zero that ends every `bytes` makes the load safe
                is_cut = is_delimiter.offset(BYTE, text.byte(at).convert(I64)).load(BYTE).differs(0)
                with code.when(is_cut | at.equals(text.size)):
                    with code.when(shortest <= at - start.get()):
                        add(start.get(), at - start.get())
                    start.set(at + 1)
        widest.store((total.get() - first).at_least(widest.load(I64)))
    code.give(total.get())


def split(
    strings: Array, delimiters: bytes, skip_empty: bool, skip_empty_strings: bool
) -> list[Array] | None:
    """The tokens between any of the `delimiters`, or each byte if there is none, as a sparse matrix."""
    is_delimiter, shape = bytearray(256), np.array([len(strings), 0])
    for byte in delimiters:
        is_delimiter[byte] = 1
    rules = bytes(is_delimiter), int(not delimiters), int(skip_empty), int(skip_empty_strings)
    given = objects.flat(strings), len(strings), *rules
    count = objects.run(_emit_split, *given, b"", b"", 0, shape[1:])
    if count == GIVE_UP:
        return None
    indices, tokens = np.empty((count, 2), np.int64), np.empty(count, object)
    objects.run(_emit_split, *given, indices, tokens, 1, shape[1:])
    return [indices, tokens, shape]


def _emit_join(
    python: Python, place: Val, text_at: Callable[[Val], Text], start: Val, stop: Val, separator: Text
) -> None:
    code, size = python.code, Slot((stop - start - 1) * separator.size)
    with code.loop(start, stop) as at:
        size.set(size.get() + text_at(at).size)
    end = Slot(python.new_text(place, size.get()).data)

    def append(text: Text) -> None:
        with code.when(text.size.equals(1)):
            end.get().store(text.byte(0))
        with code.when(text.size > 1):
            code.call(POINTER, "@memcpy", end.get(), text.data, text.size)
        end.set(end.get().offset(BYTE, text.size))

    with code.loop(start, stop) as at:
        with code.when(at > start):
            append(separator)
        append(text_at(at))


def _emit_columns(
    code: Code, addresses: Val, columns: Val, width: Val, count: Val, separator: Val, results: Val
) -> None:
    """`columns` holds each column's address, and the step between its strings."""
    python = Python(code, addresses)
    between = python.text(separator, 0)
    with code.loop(0, count) as row:

        def text_at(at: Val) -> Text:
            return python.text(word(columns, 2 * at).load(POINTER), row * word(columns, 2 * at + 1).load(I64))

        _emit_join(python, word(results, row), text_at, code.constant(I64, 0), width, between)


def join(columns: Sequence[Array], shape: tuple[int, ...], separator: bytes) -> Array | None:
    """The strings at each place of some arrays, joined. Each has `shape` or is a scalar."""
    flat, results = list(map(objects.flat, columns)), np.empty(shape, object)
    table = np.array([(column.ctypes.data, len(column) > 1) for column in flat], np.int64)
    status = objects.run(_emit_columns, table, len(flat), results.size, np.array(separator, object), results)
    return None if status == GIVE_UP else results


def _emit_ngrams(
    code: Code,
    addresses: Val,
    tokens: Val,
    token_count: Val,
    splits: Val,
    rows: Val,
    extras: Val,
    widths_and_pads: Val,
    width_count: Val,
    short_pads: Val,
    grams: Val,
    gram_splits: Val,
) -> None:
    """`extras` are the separator and the two pads. Short rows give nothing if `short_pads` is negative."""
    python, total = Python(code, addresses), Slot(code.constant(I64, 0))
    separator = python.text(extras, 0)
    with code.loop(0, rows) as row:
        start, stop = word(splits, row).load(I64), word(splits, row + 1).load(I64)
        require(code, (start <= stop) & (stop <= token_count))

        def text_at(at: Val) -> Text:
            inside = (at < stop).select(word(tokens, at), word(extras, 2))
            return python.text((at < start).select(word(extras, 1), inside), 0)

        def add(first: Val, end: Val) -> None:
            _emit_join(python, word(grams, total.get()), text_at, first, end, separator)
            total.set(total.get() + 1)

        before = total.get()
        with code.loop(0, width_count) as which:
            width, pads = (word(widths_and_pads, 2 * which + part).load(I64) for part in range(2))
            with code.loop(start - pads, stop + pads - width + 1) as first:
                add(first, first + width)
        with code.when(total.get().equals(before) & (start < stop) & (short_pads > -1)):
            add(start - short_pads, stop + short_pads)
        word(gram_splits, row + 1).store(total.get())


def ngrams(
    tokens: Array,
    splits: Array,
    extras: Sequence[bytes],
    widths_and_pads: Sequence[tuple[int, int]],
    short_pads: int | None,
) -> list[Array] | None:
    """Each row's runs of each width, and their row splits. Also None if `splits` are not of `tokens`."""
    rows = len(splits) - 1
    if rows < 0 or splits[0] != 0 or splits[-1] != len(tokens):
        return None
    most = rows + sum(len(tokens) + rows * max(2 * pads - width + 1, 0) for width, pads in widths_and_pads)
    grams, gram_splits = np.empty(most, object), np.zeros(rows + 1, np.int64)
    status = objects.run(
        _emit_ngrams,
        objects.flat(tokens),
        len(tokens),
        np.ascontiguousarray(splits, np.int64),
        rows,
        np.array(extras, object),
        np.array(widths_and_pads, np.int64),
        len(widths_and_pads),
        -1 if short_pads is None else short_pads,
        grams,
        gram_splits,
    )
    return None if status == GIVE_UP else [grams[: gram_splits[-1]], gram_splits]
