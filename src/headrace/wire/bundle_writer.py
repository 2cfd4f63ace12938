"""Writes and deletes tensor bundles, so that a prefix always holds a whole checkpoint or none."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np
from google_crc32c import extend as extend_crc

from headrace.core import dtypes, errors
from headrace.core.tensor import Array, EagerTensor
from headrace.wire import bundle_table, files
from headrace.wire.bundle import CHUNK, VERSION, Reader, as_octets, lengths_checksum, shard_path
from headrace.wire.bundle_protos import BundleEntryProto, BundleHeaderProto
from headrace.wire.filesystem import UNFINISHED
from headrace.wire.records import mask

_DATA = r"\.data-\d{5}-of-\d{5}"


def _chunks(array: Array) -> Iterator[Array]:
    """An array's bytes in row-major order, without a copy of the whole."""
    if array.flags.c_contiguous:
        octets = as_octets(array)
        return (octets[start : start + CHUNK] for start in range(0, len(octets), CHUNK))
    flags: Any = ["external_loop", "buffered"]
    runs = np.nditer(array, flags, order="C", buffersize=CHUNK // array.itemsize)
    return (as_octets(np.ascontiguousarray(run)) for run in runs)


def _write_tensor(file: BinaryIO, tensor: EagerTensor) -> tuple[int, int]:
    """The number of bytes written, and their CRC."""
    size = crc = 0
    chunks: Any
    if tensor.dtype is dtypes.string:
        chunks = tensor._storage.ravel().tolist()
        lengths = [len(string) for string in chunks]
        checksum, crc = lengths_checksum(lengths)
        size = file.write(b"".join(map(bundle_table.varint, lengths)) + checksum)
    else:
        chunks = _chunks(tensor._storage)
    for chunk in chunks:
        crc = extend_crc(crc, chunk)
        size += file.write(chunk)
    return size, crc


def _write_data(path: str, tensors: Mapping[str, EagerTensor]) -> dict[bytes, bytes]:
    entries, offset = {}, 0
    with files.publishing(path) as file:
        for name, tensor in tensors.items():
            size, crc = _write_tensor(file, tensor)
            entry = BundleEntryProto(
                dtype=tensor.dtype.as_datatype_enum,
                shape={"dim": [{"size": extent} for extent in tensor._shape]},
                offset=offset,
                size=size,
                crc32c=mask(crc),
            )
            entries[name.encode()] = entry.SerializeToString()
            offset += size
    return entries


def _commit(prefix: str, entries: dict[bytes, bytes], shard_count: int) -> None:
    header = BundleHeaderProto(num_shards=shard_count, version={"producer": VERSION})
    files.write_atomically(
        f"{prefix}.index", bundle_table.encode({b"": header.SerializeToString(), **entries})
    )


def _shard_count(prefix: str) -> int:
    try:
        return Reader(prefix).shard_count
    except (errors.NotFoundError, errors.DataLossError):
        return 0


def _remove_data(prefix: str, keep: tuple[str, ...] = ()) -> None:
    """Delete a prefix's data files, and whatever killed saves to it left behind."""
    folder, name = os.path.split(prefix)
    pattern = re.compile(rf"{re.escape(name)}({_DATA}|({_DATA}|\.index){UNFINISHED})")
    for found in filter(pattern.fullmatch, files.listdir(folder or ".")):
        if (path := prefix + found[len(name) :]) not in keep:
            with contextlib.suppress(errors.NotFoundError):
                files.remove(path)


def write(prefix: files.Path, tensors: Mapping[str, EagerTensor]) -> None:
    """Save tensors by name, making the folder if need be. On return the checkpoint is durable."""
    prefix = files.as_path(prefix)
    for name, tensor in tensors.items():
        if not name or name[0] == "\0" or not tensor.dtype.is_numpy_compatible:
            message = f"A checkpoint cannot hold a {tensor.dtype.name} tensor named {name!r}."
            raise errors.InvalidArgumentError(None, None, message)
    folder, usual = os.path.dirname(prefix) or ".", shard_path(prefix, 0, 1)
    if files.is_local(folder):  # an object store needs no folders
        files.makedirs(folder)
    with files.locking(folder):
        if _shard_count(prefix) != 1:
            _commit(prefix, _write_data(usual, tensors), 1)
            _remove_data(prefix, keep=(usual,))
            return
        # Two files cannot be replaced at once, and the earlier index needs the usual name. But the names of
        # data files follow from the index's shard count, so a checkpoint in two shards can stand beside it.
        spare = shard_path(prefix, 0, 2), shard_path(prefix, 1, 2)
        entries = _write_data(spare[0], tensors)
        files.write_atomically(spare[1], b"")
        _commit(prefix, entries, 2)
        try:
            files.link(spare[0], usual)
        except errors.OpError:  # the storage has no cheap way to give the data its usual name
            _remove_data(prefix, keep=spare)
            return
        _commit(prefix, entries, 1)
        _remove_data(prefix, keep=(usual,))


def remove(prefix: files.Path) -> None:
    """Delete a checkpoint, if there is one. The index goes first, so that none is ever seen in part."""
    prefix = files.as_path(prefix)
    with contextlib.suppress(errors.NotFoundError):
        files.remove(f"{prefix}.index")
    with contextlib.suppress(errors.NotFoundError):
        _remove_data(prefix)
