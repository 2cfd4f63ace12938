"""The ops with which a graph writes and reads checkpoints."""

from __future__ import annotations

import contextlib
import os
from typing import Any

import numpy as np

from headrace.core import errors
from headrace.core.dtypes import DType, as_dtype
from headrace.core.errors import Invalid
from headrace.core.op import REQUIRED, Effect, Op
from headrace.core.tensor import Array, EagerTensor
from headrace.wire import bundle, bundle_writer, files

_NAMES = "prefix: string, tensor_names: string, shape_and_slices: string"
SaveV2 = Op(f"SaveV2({_NAMES}, tensors: dtypes[])", effect=Effect.WRITES, differentiable=False)
RestoreV2 = Op(
    f"RestoreV2({_NAMES}) -> tensors: dtypes[]",
    attrs={"dtypes": REQUIRED},
    effect=Effect.READS,
    differentiable=False,
)
MergeV2Checkpoints = Op(
    "MergeV2Checkpoints(checkpoint_prefixes: string, destination_prefix: string)",
    attrs={"delete_old_dirs": True, "allow_missing_files": False},
    effect=Effect.WRITES,
    differentiable=False,
)
ShardedFilename = Op(
    "ShardedFilename(basename: string, shard: int32, num_shards: int32) -> filename: string",
    differentiable=False,
)
ShardedFilename.shape(lambda basename, shard, num_shards: ())
ShardedFilename.kernel(lambda basename, shard, count: b"%s-%05d-of-%05d" % (basename.item(), shard, count))


def _entries(names: Array, slices: Array, count: int) -> list[tuple[str, Any, Any]]:
    """Each tensor's name, and if it is a slice, the whole tensor's shape and its index into that."""
    if not names.size == slices.size == count:
        raise Invalid(f"there are {count} tensors, but {names.size} names and {slices.size} slices.")
    entries: list[tuple[str, Any, Any]] = []
    for name, text in zip(names.flat, slices.flat):
        *sizes, extents = text.decode().split() or [""]
        spans = [None if each == "-" else [*map(int, each.split(","))] for each in extents.split(":") if each]
        index = tuple(slice(None) if span is None else slice(span[0], sum(span)) for span in spans)
        entries.append((name.decode(), tuple(map(int, sizes)), index or None))
    return entries


@SaveV2.kernel
def _save(prefix: Array, names: Array, slices: Array, *tensors: Array) -> None:
    arrays: dict[str, Array] = {}
    pieces: dict[tuple[str, Any], list[tuple[Any, Array]]] = {}
    for (name, shape, index), array in zip(_entries(names, slices, len(tensors)), tensors):
        if index is None:
            arrays[name] = array
        else:
            pieces.setdefault((name, shape), []).append((index, array))
    for (name, shape), parts in pieces.items():
        if sum(array.size for _, array in parts) != np.prod(shape):
            raise errors.UnimplementedError(None, None, f"All slices of {name!r} must be saved by one op.")
        arrays[name] = np.zeros(shape, parts[0][1].dtype)
        for index, array in parts:
            arrays[name][index] = array
    whole = {name: EagerTensor(array, as_dtype(array.dtype)) for name, array in arrays.items()}
    bundle_writer.write(os.fsdecode(prefix.item()), whole)


@RestoreV2.kernel
def _restore(prefix: Array, names: Array, slices: Array, dtypes: tuple[DType, ...]) -> list[Array]:
    reader, arrays = bundle.Reader(os.fsdecode(prefix.item())), []
    for (name, shape, index), dtype in zip(_entries(names, slices, len(dtypes)), dtypes):
        array = reader.read(name)
        if reader.dtype(name) is not dtype:
            raise Invalid(f"{name!r} is {reader.dtype(name).name} in the checkpoint, not {dtype.name}.")
        if index is not None and array.shape != shape:
            raise Invalid(f"{name!r} has shape {array.shape} in the checkpoint, not {shape}.")
        arrays.append(array if index is None else array[index])
    return arrays


@MergeV2Checkpoints.kernel
def _merge(prefixes: Array, destination: Array, delete_old_dirs: bool, allow_missing_files: bool) -> None:
    target, shards = os.fsdecode(destination.item()), [os.fsdecode(each) for each in prefixes.flat]
    if allow_missing_files:
        shards = [shard for shard in shards if files.exists(f"{shard}.index")]
    readers = [bundle.Reader(shard) for shard in shards]
    bundle_writer.write(target, {name: reader.tensor(name) for reader in readers for name in reader.names})
    for shard in (shard for shard in shards if shard != target):
        bundle_writer.remove(shard)
        with contextlib.suppress(errors.OpError):
            if delete_old_dirs and not files.listdir(folder := os.path.dirname(shard)):
                files.rmtree(folder)
