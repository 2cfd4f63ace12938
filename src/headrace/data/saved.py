"""Datasets in folders: `dataset.json` has the element spec, and names the files of elements."""

from __future__ import annotations

import collections
import contextlib
import functools
import json
import time
import uuid
import zlib
from collections.abc import Iterator
from typing import Any

from headrace.core import dtypes, errors, nest
from headrace.core.spec import NoneTensorSpec, TensorSpec
from headrace.core.tensor import boxed
from headrace.data import (
    arguments,
    caching,
    element_files,
    fingerprint,
    nested,
    sources,
    staging,
    structure,
    threads,
)
from headrace.data.dataset import DatasetSpec, DatasetV2, dataset_function, derive
from headrace.data.functions import Bound, Function
from headrace.data.pieces import Failure, Piece, Plan, Stream, singly, size_of
from headrace.ops.ragged.spec import RaggedTensorSpec
from headrace.ops.sparse.tensor import SparseTensorSpec
from headrace.wire import files

_INDEX = "dataset.json"
_SPECS: dict[str, Any] = {"dense": TensorSpec, "ragged": RaggedTensorSpec, "sparse": SparseTensorSpec}
# Readers follow the index, so the choice of compression changes nothing but the size of the files.
_COMPRESSIONS = {None: "", "": "", "NONE": "", "AUTO": "", "GZIP": "GZIP", "ZLIB": "ZLIB"}


def _encode(spec: Any) -> list[Any]:
    for kind, cls in _SPECS.items():
        if isinstance(spec, cls):
            more = [spec.ragged_rank, spec.row_splits_dtype.name] if cls is RaggedTensorSpec else []
            return [kind, spec.shape._dims, spec.dtype.name, *more]
    if isinstance(spec, NoneTensorSpec):
        return ["none"]
    if nest.is_mapping(spec):
        return ["dict", *([key, _encode(value)] for key, value in spec.items())]
    if nest.is_namedtuple(spec):
        return ["namedtuple", type(spec).__name__, spec._fields, *map(_encode, spec)]
    if isinstance(spec, tuple):
        return ["tuple", *map(_encode, spec)]
    raise TypeError(f"Only dense, ragged and sparse tensors in tuples and dicts can be saved, not {spec}.")


def _decode(encoded: list[Any]) -> Any:
    kind, *parts = encoded
    if kind in _SPECS:
        return _SPECS[kind](*parts)
    if kind == "dict":
        return {key: _decode(value) for key, value in parts}
    if kind == "namedtuple":
        return collections.namedtuple(parts[0], parts[1])(*map(_decode, parts[2:]))  # type: ignore[misc]
    return tuple(map(_decode, parts)) if kind == "tuple" else NoneTensorSpec()


def _checksum(index: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(index).encode())


def _parse_index(text: bytes) -> dict[str, Any]:
    index = json.loads(text)
    if "checksum" in index and index.pop("checksum") != _checksum(index):
        raise ValueError("it fails its checksum")
    if index.keys() != {"spec", "count", "compression", "shards"}:
        raise ValueError(f"it has the fields {list(index)}")
    return index | {"spec": _decode(index["spec"])}


def _read_index(folder: str) -> dict[str, Any]:
    if not files.exists(files.join(folder, _INDEX)) and files.exists(files.join(folder, "snapshot.metadata")):
        message = f"{folder} is in TensorFlow's own format. Write it as TFRecord files there, and read those."
        raise errors.UnimplementedError(None, None, message)
    with files.open_read(files.join(folder, _INDEX)) as file:
        try:
            return _parse_index(file.read())
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            raise errors.DataLossError(
                None, None, f"{files.join(folder, _INDEX)} is damaged: {error}"
            ) from None


@contextlib.contextmanager
def _writing(folder: str, spec: Any, compression: str, shard_of: Bound | None) -> Iterator[caching.Keep]:
    """Write shards under new names, then the index, so that an earlier save stays whole for its readers."""
    run, count = uuid.uuid4().hex, 0
    shards: dict[int, caching.Keep] = {}

    def name(number: int) -> str:
        return f"{run}-{number}.elements"

    def keep(piece: Piece) -> None:
        nonlocal count
        count += size_of(piece)
        for part in [piece] if shard_of is None else singly([piece]):
            number = 0 if shard_of is None else shard_of.scalar(part)
            if type(number) is Failure:
                raise number.error
            if number not in shards:
                path = files.join(folder, name(number))
                shards[number] = stack.enter_context(element_files.writing(path, spec, compression))
            shards[number](part)

    files.makedirs(folder)
    try:
        with contextlib.ExitStack() as stack:
            yield keep
        names = list(map(name, sorted(shards)))
        index = {"spec": _encode(spec), "count": count, "compression": compression, "shards": names}
        text = json.dumps(index | {"checksum": _checksum(index)})
    except BaseException:
        for number in shards:  # on a full disk, some may have been finished
            with contextlib.suppress(errors.OpError):
                files.remove(files.join(folder, name(number)))
        raise
    files.write_atomically(files.join(folder, _INDEX), text.encode())


def _reading(folder: Any, spec: Any, reader: Bound | None) -> Plan:
    folder = files.as_path(folder)
    index = _read_index(folder)
    stored = index["spec"]
    pairs = list(zip(structure.flat_specs(stored), structure.flat_specs(spec)))
    if len(pairs) != len(structure.flat_specs(spec)) or not all(a.is_compatible_with(b) for a, b in pairs):
        raise errors.InvalidArgumentError(None, None, f"{folder} holds elements of {stored}, not of {spec}.")
    opens = [
        functools.partial(element_files.reading, files.join(folder, name), stored, index["compression"])
        for name in index["shards"]
    ]
    shards = sources.listed([[boxed(Plan(each))] for each in opens])
    if reader is not None:
        return nested.flat_map(sources.listed([[boxed(shards)]]), reader)
    cycle = max(1, min(len(opens), threads.cores()))
    return Plan(nested.interleave(shards, lambda shard: shard, cycle, 1, 1).open, index["count"])


def _compression(name: Any) -> str:
    if name not in _COMPRESSIONS:
        raise ValueError(f"`compression` must be 'GZIP', 'ZLIB', 'AUTO' or None, not {name!r}.")
    return _COMPRESSIONS[name]


def _shard_function(shard_func: Any, spec: Any) -> Function | None:
    _encode(spec)  # which refuses what cannot be saved
    return shard_func and arguments.scalar_function(shard_func, spec, "`shard_func`", dtypes.int64)


def _reader_function(reader_func: Any, spec: Any) -> Function | None:
    return reader_func and dataset_function(reader_func, DatasetSpec(DatasetSpec(spec)), "`reader_func`")


def _save(source: Plan, folder: bytes, *settings: Any) -> list[Any]:
    with _writing(files.as_path(folder), *settings) as keep:
        for piece in source.open():
            if type(piece) is Failure:
                raise piece.error
            keep(piece)
    return []


def save(dataset: DatasetV2, path: Any, compression: Any, shard_func: Any, checkpoint_args: Any) -> None:
    """See `Dataset.save`."""
    if checkpoint_args:
        raise NotImplementedError("A save cannot be resumed from checkpoints. Leave `checkpoint_args` out.")
    spec = dataset.element_spec
    settings = spec, _compression(compression), _shard_function(shard_func, spec)
    staging.apply(staging.Consume, _save, [dataset, arguments.path(path, "path"), *settings], [])


def load(path: Any, element_spec: Any, reader_func: Any, wait: bool) -> DatasetV2:
    """See `Dataset.load`."""
    folder = arguments.path(path, "path")
    if wait or element_spec is None:
        name = files.as_path(arguments.known(folder, "`path`, unless `element_spec` is given,"))
        while wait and not files.exists(files.join(name, _INDEX)):
            time.sleep(0.1)
    spec = _read_index(name)["spec"] if element_spec is None else element_spec
    reader = _reader_function(reader_func, spec)
    return derive(spec if reader is None else reader.result.element_spec, _reading, folder, spec, reader)


def _snapshot(
    source: Plan, path: bytes, spec: Any, compression: str, shard_of: Bound | None, reader: Bound | None
) -> Plan:
    def stream() -> Stream:
        folder = files.join(path, str(fingerprint.of_plan(source)))
        if files.exists(files.join(folder, _INDEX)):
            yield from _reading(folder, spec, reader).open()
        else:
            yield from caching.recorded(source, _writing(folder, spec, compression, shard_of))

    return Plan(stream, source.cardinality)


def snapshot(dataset: DatasetV2, path: Any, compression: Any, reader_func: Any, shard_func: Any) -> DatasetV2:
    """See `Dataset.snapshot`."""
    spec = dataset.element_spec
    functions = _shard_function(shard_func, spec), _reader_function(reader_func, spec)
    return derive(
        spec, _snapshot, dataset, arguments.path(path, "path"), spec, _compression(compression), *functions
    )
