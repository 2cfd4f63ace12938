"""The files in which `cache`, `save` and `snapshot` keep elements.

Each is a TFRecord file. After a record of the layout, each piece has one with its number of rows (empty for a
single element) and a TensorProto for each array. If the layout ends with `_COUNTED`, a last record counts the
pieces, so that a file cut between two of them is noticed.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import zlib
from collections.abc import Iterator
from typing import Any

from headrace.core import errors
from headrace.core.shape import compatible
from headrace.core.tensor import Array
from headrace.data import structure
from headrace.data.caching import Keep
from headrace.data.pieces import Block, Failure, Piece, Stream, failure, rows_per_block
from headrace.wire import files, records, tensors
from headrace.wire.filesystem import UNFINISHED, reporting
from headrace.wire.streams import WINDOW_BITS

_COUNTED = b" counted"
_END = b"end after %d"


def _layout(spec: Any) -> bytes:
    return repr([(part.dtype.name, part.shape._dims) for part in structure.flat_specs(spec)]).encode()


@contextlib.contextmanager
def writing(path: str, spec: Any, compression: str = "") -> Iterator[Keep]:
    """Write pieces to a file, which appears only once it is whole and on the disk."""
    types = [part.dtype for part in structure.flat_specs(spec)]
    if not all(dtype.is_numpy_compatible for dtype in types):
        raise errors.InvalidArgumentError(None, None, f"Elements of {spec} cannot be written to a file.")
    deflater = zlib.compressobj(wbits=WINDOW_BITS[compression]) if compression else None
    count = 0

    def write(record: bytes) -> None:
        framed = records.frame(record)
        with reporting(path):
            file.write(deflater.compress(framed) if deflater else framed)

    def keep(piece: Piece) -> None:
        nonlocal count
        is_block = type(piece) is Block
        if is_block and piece.size > (step := rows_per_block(sum(array.nbytes for array in piece.row(0)))):
            for start in range(0, piece.size, step):
                keep(piece.part(start, start + step))
            return
        count += 1
        write(b"%d" % piece.size if is_block else b"")
        for array, dtype in zip(piece.columns if is_block else piece, types):
            write(tensors.to_proto(array, dtype).SerializeToString())

    with files.publishing(path) as file:
        write(_layout(spec) + _COUNTED)
        yield keep
        write(_END % count)
        if deflater:
            file.write(deflater.flush())


@contextlib.contextmanager
def competing(path: str, spec: Any) -> Iterator[Keep]:
    """Like `writing`, for a file that others may write too. The first to end deletes the others' drafts.

    Those of killed runs go with them.
    """
    is_complete = False
    try:
        with writing(path, spec) as keep:
            yield keep
            is_complete = True
    except errors.NotFoundError:
        if not (is_complete and files.exists(path)):
            raise
    folder, name = os.path.split(path)
    with contextlib.suppress(errors.OpError):
        for draft in filter(re.compile(re.escape(name) + UNFINISHED).fullmatch, files.listdir(folder or ".")):
            files.remove(files.join(folder, draft))


def _array(record: bytes, spec: Any, rows: tuple[int, ...]) -> Array:
    from headrace.wire import protos

    proto = protos.TensorProto.FromString(record)
    shape, known = tuple(dim.size for dim in proto.tensor_shape.dim), spec.shape._dims
    fits = shape[: len(rows)] == rows and compatible(shape[len(rows) :], known)
    if proto.dtype != spec.dtype.as_datatype_enum or not fits:
        raise ValueError(f"a tensor in it is not a {spec}")
    return tensors.make_ndarray(proto)


def _pieces(remaining: Iterator[bytes], specs: list[Any], is_counted: bool) -> Stream:
    for count, size in enumerate(remaining):
        if size == _END % count:
            return
        rows = (int(size),) if size else ()
        parts = list(itertools.islice(remaining, len(specs)))
        if len(parts) < len(specs):
            raise ValueError("it ends in the middle of an element")
        arrays = [_array(part, spec, rows) for part, spec in zip(parts, specs)]
        yield Block(arrays, *rows) if rows else arrays
    if is_counted:
        raise ValueError("it is cut short")


def reading(path: str, spec: Any, compression: str = "") -> Stream:
    """The pieces that `writing` wrote."""
    from google.protobuf.message import DecodeError

    remaining = itertools.chain.from_iterable(records.read_batches(path, compression))
    try:
        layout = next(remaining, b"nothing")
        if layout.removesuffix(_COUNTED) == _layout(spec):
            yield from _pieces(remaining, structure.flat_specs(spec), layout.endswith(_COUNTED))
        else:
            held = layout.removesuffix(_COUNTED).decode(errors="replace")
            yield failure(
                errors.InvalidArgumentError, f"{path} holds {held}, not elements of {spec}. Delete it."
            )
    except (ValueError, DecodeError) as error:
        yield failure(errors.DataLossError, f"{path} is damaged: {error}. Delete it.")
    except errors.OpError as error:
        yield Failure(error)
