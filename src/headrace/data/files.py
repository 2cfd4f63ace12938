"""Datasets that read files: their names, their lines, and their records."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from headrace.core import dtypes, errors
from headrace.core.errors import Invalid
from headrace.core.spec import TensorSpec
from headrace.core.tensor import Array, boxed
from headrace.data import arguments, mapping, nested, sources
from headrace.data.dataset import DatasetV2, derive
from headrace.data.pieces import Block, Element, Failure, Plan, Stream
from headrace.data.staging import Arrays, Scalar
from headrace.wire import files, records
from headrace.wire.lines import text_chunks

STRING = TensorSpec((), dtypes.string)
_CHUNK = 1 << 18  # bytes


def strings(items: list[bytes]) -> Array:
    """A vector of strings."""
    return np.fromiter(items, object, len(items))


def _blocks(batches: Iterator[list[bytes]]) -> Stream:
    return (Block([strings(batch)], len(batch)) for batch in batches if batch)


def _matching(patterns: list[Array]) -> Plan:
    wanted = patterns[0].reshape(-1).tolist()
    names = sorted(name.encode(errors="surrogateescape") for name in files.glob(wanted))
    if not names:
        raise Invalid(f"No files match the pattern {', '.join(map(files.as_path, wanted))}.")
    return sources.table(Block([strings(names)], len(names)))


def list_files(file_pattern: Any, shuffle: Any, seed: Any) -> DatasetV2:
    """See `Dataset.list_files`."""
    names = derive(STRING, _matching, Arrays([arguments.paths(file_pattern, "file_pattern")]))
    return names.shuffle(names.cardinality(), seed) if shuffle else names


def each_file(
    names: Plan, at_once: int, read: Callable[..., Stream], compression: bytes, *given: Any
) -> Plan:
    try:
        kind = files.check_compression(compression)
    except ValueError as error:
        raise Invalid(str(error)) from None

    def stream(name: bytes) -> Stream:
        try:
            yield from read(name, kind, *given)
        except errors.OpError as error:  # the rest of this file is lost, but the next can be read
            yield Failure(error)

    def plan_of(name: Element) -> Element:
        return [boxed(Plan(functools.partial(stream, name[0].item())))]

    if at_once == 1:
        return nested.flat_map(names, plan_of)
    return nested.interleave(names, plan_of, mapping.worker_count(at_once), 1, at_once)


def reader(
    spec: Any,
    filenames: Any,
    num_parallel_reads: Any,
    read: Callable[..., Stream],
    compression: Any,
    *given: Any,
) -> DatasetV2:
    """The pieces that `read(name, compression, *given)` finds in each file, some files taking turns."""
    if not isinstance(filenames, DatasetV2):
        tensor = arguments.paths(filenames, "filenames")
        filenames = derive(STRING, _names, Arrays([tensor]))
    elif not STRING.is_compatible_with(filenames.element_spec):
        raise TypeError(f"`filenames` must be a dataset of string scalars, not of {filenames.element_spec}.")
    at_once = Scalar(1 if num_parallel_reads is None else num_parallel_reads, "num_parallel_reads")
    kind = Scalar("" if compression is None else compression, "compression_type", dtypes.string)
    return derive(spec, each_file, filenames, at_once, read, kind, *given)


def _names(names: list[Array]) -> Plan:
    return sources.table(Block([names[0].reshape(-1)], names[0].size))


def _lines(name: bytes, compression: str) -> Stream:
    chunks = text_chunks(name, compression)
    return _blocks(chunk.replace(b"\r", b"").removesuffix(b"\n").split(b"\n") for chunk in chunks)


class TextLineDataset(DatasetV2):
    """The lines of text files, without their endings. `compression_type` is "GZIP", "ZLIB" or None."""

    def __init__(
        self,
        filenames: Any,
        compression_type: Any = None,
        buffer_size: Any = None,
        num_parallel_reads: Any = None,
        name: str | None = None,
    ) -> None:
        self._become(reader(STRING, filenames, num_parallel_reads, _lines, compression_type))


def _records(name: bytes, compression: str) -> Stream:
    return _blocks(records.read_batches(name, compression))


class TFRecordDataset(DatasetV2):
    """The records of TFRecord files. Damage raises DataLossError, after the whole records before it."""

    def __init__(
        self,
        filenames: Any,
        compression_type: Any = None,
        buffer_size: Any = None,
        num_parallel_reads: Any = None,
        name: str | None = None,
    ) -> None:
        self._become(reader(STRING, filenames, num_parallel_reads, _records, compression_type))


def _fixed_records(name: bytes, compression: str, length: int, header: int, footer: int) -> Stream:
    if length < 1 or min(header, footer) < 0:
        message = (
            f"A record of {length} bytes, a header of {header} and a footer of {footer} are not possible."
        )
        raise errors.InvalidArgumentError(None, None, message)

    def misfit(body: int) -> errors.OpError:
        message = (
            f"Between its header and footer, {files.as_path(name)} has {body} bytes, which are no whole "
            f"number of records of {length}."
        )
        return (errors.DataLossError if compression else errors.InvalidArgumentError)(None, None, message)

    with files.open_read(name, compression) as file:
        if not compression and (body := files.stat(name).length - header - footer) % length:
            raise misfit(body)
        body, data = len(file.read(header)) - header - footer, b""
        while chunk := file.read(max(_CHUNK, length, footer)):
            data, body = data + chunk, body + len(chunk)
            used = max(len(data) - footer, 0) // length * length
            yield from _blocks(iter([[data[start : start + length] for start in range(0, used, length)]]))
            data = data[used:]
    if body < 0 or body % length:
        raise misfit(body)


class FixedLengthRecordDataset(DatasetV2):
    """Strings of `record_bytes` each, from files that may also have a header and a footer."""

    def __init__(
        self,
        filenames: Any,
        record_bytes: Any,
        header_bytes: Any = None,
        footer_bytes: Any = None,
        buffer_size: Any = None,
        compression_type: Any = None,
        num_parallel_reads: Any = None,
        name: str | None = None,
    ) -> None:
        sizes = (
            Scalar(record_bytes, "record_bytes"),
            Scalar(0 if header_bytes is None else header_bytes, "header_bytes"),
            Scalar(0 if footer_bytes is None else footer_bytes, "footer_bytes"),
        )
        self._become(reader(STRING, filenames, num_parallel_reads, _fixed_records, compression_type, *sizes))
