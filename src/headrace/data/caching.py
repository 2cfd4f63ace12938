"""Keeps the elements of a complete pass, in memory or in a file."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from headrace.core import errors
from headrace.data import structure
from headrace.data.pieces import (
    Block,
    Failure,
    Piece,
    Plan,
    Stream,
    join,
    rows_per_block,
    size_of,
)

Keep = Callable[[Piece], None]


def recorded(source: Plan, recording: contextlib.AbstractContextManager[Keep]) -> Stream:
    """One pass, whose pieces are also kept. If it is given up or fails, `recording` sees an exception."""
    stream, seen, last = source.open(), 0, None
    try:
        with recording as keep:
            for piece in stream:
                if type(piece) is Failure:
                    raise piece.error
                keep(piece)
                seen += size_of(piece)
                if seen == source.cardinality:  # a reader that knows the length will not ask again
                    last = piece
                    break
                yield piece
    except errors.OpError as error:
        yield Failure(error)
    if last is not None:
        yield last
    yield from stream


def _stacked(pieces: list[Piece]) -> list[Piece]:
    """Runs of single elements as blocks, so that later passes are vectorized."""
    merged: list[Piece] = []
    run: list[Piece] = []
    pieces.reverse()
    while pieces:
        piece = pieces.pop()  # which frees the elements as they are copied
        if type(piece) is not Block:
            run.append(piece)
        is_full = run and len(run) >= rows_per_block(sum(array.nbytes for array in run[0]))
        if run and (is_full or type(piece) is Block or not pieces):
            merged.append(join(run) if len(run) > 1 else run[0])
            run = []
        if type(piece) is Block:
            merged.append(piece)
    return merged


def _in_memory(source: Plan, is_uniform: bool) -> Plan:
    complete: list[list[Piece]] = []

    @contextlib.contextmanager
    def recording() -> Iterator[Keep]:
        pieces: list[Piece] = []
        yield pieces.append
        if not complete:
            complete.append(_stacked(pieces) if is_uniform else pieces)

    def stream() -> Stream:
        yield from complete[0] if complete else recorded(source, recording())

    return source if source.table is not None else Plan(stream, source.cardinality)


def cache(source: Plan, filename: bytes, spec: Any) -> Plan:
    if not filename:
        return _in_memory(source, structure.is_uniform(spec))
    from headrace.data import element_files
    from headrace.wire import files

    path = files.as_path(filename) + ".elements"

    def stream() -> Stream:
        if files.exists(path):
            yield from element_files.reading(path, spec)
        else:
            yield from recorded(source, element_files.competing(path, spec))

    return Plan(stream, source.cardinality)
