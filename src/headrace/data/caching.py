"""Keeps the elements of a complete pass, in memory or in a file."""

from __future__ import annotations

import contextlib
import uuid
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
    failure,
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


def _layout(spec: Any) -> bytes:
    return repr([(part.dtype.name, part.shape._dims) for part in structure.flat_specs(spec)]).encode()


@contextlib.contextmanager
def writing(path: str, spec: Any, compression: str = "") -> Iterator[Keep]:
    """Write pieces to a file, which appears only once it is whole.

    It is a TFRecord file. After a record of the layout, each piece has one with its number of rows (empty
    for a single element) and a TensorProto for each array.
    """
    from headrace.wire import files, records, tensors

    types = [part.dtype for part in structure.flat_specs(spec)]
    if not all(dtype.is_numpy_compatible for dtype in types):
        raise errors.InvalidArgumentError(None, None, f"Elements of {spec} cannot be written to a file.")

    def keep(piece: Piece) -> None:
        is_block = type(piece) is Block
        if is_block and piece.size > (step := rows_per_block(sum(array.nbytes for array in piece.row(0)))):
            for start in range(0, piece.size, step):
                keep(piece.part(start, start + step))
            return
        writer.write(b"%d" % piece.size if is_block else b"")
        for array, dtype in zip(piece.columns if is_block else piece, types):
            writer.write(tensors.to_proto(array, dtype).SerializeToString())

    unfinished = f"{path}.{uuid.uuid4().hex}.tmp"
    try:
        with records.TFRecordWriter(unfinished, compression) as writer:
            writer.write(_layout(spec))
            yield keep
        files.rename(unfinished, path, overwrite=True)
    finally:
        if files.exists(unfinished):
            files.remove(unfinished)


def reading(path: str, spec: Any, compression: str = "") -> Stream:
    """The pieces that `writing` wrote."""
    from headrace.wire import protos, records, tensors

    width, remaining = len(structure.flat_specs(spec)), records.read(path, compression)
    try:
        if (layout := next(remaining, b"nothing")) != _layout(spec):
            message = f"{path} holds {layout.decode(errors='replace')}, not elements of {spec}. Delete it."
            yield failure(errors.InvalidArgumentError, message)
            return
        for size in remaining:
            parts = [part for _, part in zip(range(width), remaining)]
            if len(parts) < width:
                raise errors.DataLossError(None, None, f"{path} ends in the middle of an element.")
            arrays = [tensors.make_ndarray(protos.TensorProto.FromString(part)) for part in parts]
            yield Block(arrays, int(size)) if size else arrays
    except errors.OpError as error:
        yield Failure(error)


def cache(source: Plan, filename: bytes, spec: Any) -> Plan:
    if not filename:
        return _in_memory(source, structure.is_uniform(spec))
    from headrace.wire import files

    path = files.as_path(filename) + ".elements"

    def stream() -> Stream:
        yield from reading(path, spec) if files.exists(path) else recorded(source, writing(path, spec))

    return Plan(stream, source.cardinality)
