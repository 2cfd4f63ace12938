"""The ops through which workers add up and join their tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.errors import Invalid, NotKnown
from headrace.core.indexed_slices import IndexedSlices
from headrace.core.native import NativeCall
from headrace.core.op import REQUIRED, Call, Effect, Op
from headrace.core.shape import Shape, is_static
from headrace.core.tensor import Array, Tensor
from headrace.ops import casts, creation, gather, joining, reductions, shapes

if TYPE_CHECKING:
    from headrace.distribute.workers import Workers

BUCKET_BYTES = 4 << 20  # from here on, another message costs less than the copy into a bucket

_Tally = Op("_TallyCollective()", attrs={"workers": REQUIRED}, effect=Effect.WRITES, differentiable=False)
_AllReduce = Op(
    "_AllReduce(input: T) -> output: T", attrs={"workers": REQUIRED}, effect=Effect.WRITES, T=dtypes.NUMERIC
)
_AllGather = Op(
    "_AllGather(input: T) -> output: T",
    attrs={"workers": REQUIRED, "axis": REQUIRED},
    effect=Effect.WRITES,
    T=dtypes.ANY,
)

_Tally.shape(lambda workers: None)
_Tally.kernel(lambda workers: workers.tally())
_Tally.native(lambda workers: workers.native_tally())
_AllReduce.shape(lambda x, workers: x._shape)
_AllReduce.kernel(lambda x, workers: workers.add_up(x))
_AllReduce.gradient(lambda call, cotangent: [_all_reduce(call.attrs["workers"], cotangent)])


@_AllReduce.native
def _native_all_reduce(x: Any, workers: Workers) -> NativeCall:
    return workers.native_sum(math.prod(x._shape), x.dtype.numpy)


def _all_reduce(workers: Workers, x: Tensor) -> Tensor:
    if x.dtype in dtypes.HALVES:  # MPI cannot add them
        return casts.cast(_all_reduce(workers, casts.cast(x, dtypes.float32)), x.dtype)
    _Tally(workers=workers)
    return _AllReduce(x, workers=workers)


@_AllGather.shape
def _gathered_shape(x: Tensor, workers: Workers, axis: int) -> Shape:
    if x._shape is None:
        return None
    if not -len(x._shape) <= axis < len(x._shape):
        raise Invalid(f"a tensor of shape {x.shape} has no axis {axis} to gather along.")
    return tuple(None if at == axis % len(x._shape) else size for at, size in enumerate(x._shape))


@_AllGather.kernel
def _gather_kernel(x: Array, workers: Workers, axis: int) -> Array:
    parts = workers.collect(x)
    # A worker whose input has run out cannot know the sizes that vary from batch to batch.
    return np.concatenate([part for part in parts if part.shape[axis]] or parts[:1], axis)


@_AllGather.gradient
def _gather_gradient(call: Call, cotangent: Tensor) -> list[Tensor]:
    workers, axis = call.attrs["workers"], call.attrs["axis"]
    sizes = all_gather(workers, shapes.shape(call.inputs[0])[axis][None], 0)
    return [own_part(_all_reduce(workers, cotangent), sizes, workers.rank, axis)]


def own_part(whole: Tensor, sizes: Tensor, number: int, axis: int) -> Tensor:
    """The part of a gathered tensor that came from one replica, given the size of each part."""
    start = reductions.reduce_sum(sizes[:number])
    return gather.gather(whole, creation.range(start, start + sizes[number]), axis=axis)


def all_gather(workers: Workers, x: Tensor, axis: int) -> Tensor:
    """The workers' tensors, joined along `axis`."""
    return _AllGather(x, workers=workers, axis=int(axis))


def from_chief(workers: Workers, x: Tensor, has_one_shape: bool) -> Tensor:
    """The chief's `x`, on every worker. Numbers that have one shape on all need no Python."""
    if x.dtype not in dtypes.NUMERIC or not has_one_shape:
        own = x[None][: int(workers.rank == 0)]
        return all_gather(workers, own, 0)[0]
    return _all_reduce(workers, creation.zeros_like(x) if workers.rank else x)


def as_summand(value: Any) -> Any:
    """A tensor or `IndexedSlices` for a value that is to be added to other replicas'."""
    return value if isinstance(value, IndexedSlices) else convert_to_tensor(value)


def as_gatherable(value: Any) -> Tensor:
    """A tensor for a value that is to be joined with other replicas'."""
    if isinstance(value, IndexedSlices):
        raise NotImplementedError("IndexedSlices cannot be gathered. Use tf.convert_to_tensor first.")
    return convert_to_tensor(value)


def _buckets(tensors: Sequence[Tensor], limit: int) -> list[list[int]]:
    """The tensors' positions, in groups that travel together."""
    buckets: list[list[int]] = []
    filling: dict[Any, tuple[list[int], int]] = {}  # by dtype: a bucket, and its bytes
    for position, tensor in enumerate(tensors):
        if (size := _size(tensor) * tensor.dtype.size) >= limit:
            buckets.append([position])
            continue
        bucket, used = filling.get(tensor.dtype, ([], limit))
        if used >= limit:
            bucket, used = [], 0
            buckets.append(bucket)
        bucket.append(position)
        filling[tensor.dtype] = bucket, used + size
    return buckets


def _size(tensor: Tensor) -> int:
    if not is_static(tensor._shape):
        raise NotKnown
    return math.prod(tensor._shape)


# Workers with uneven batches run different traces, which know more or less of the same shapes. So that
# they form the same buckets, that waits until this op is expanded at concrete shapes.
_Sums = Op(
    "_FusedAllReduce(input: T[]) -> output: T[]",
    attrs={"workers": REQUIRED, "bucket_bytes": REQUIRED},
    effect=Effect.WRITES,
)
_Sums.shape(lambda *tensors, workers, bucket_bytes: [tensor._shape for tensor in tensors])


@_Sums.composite
def _sums_body(*tensors: Tensor, workers: Workers, bucket_bytes: int) -> list[Tensor]:
    totals = list(tensors)
    for bucket in _buckets(tensors, bucket_bytes):
        members = [tensors[position] for position in bucket]
        fused = _all_reduce(workers, joining.concat([shapes.reshape(each, [-1]) for each in members], 0))
        for position, member, part in zip(bucket, members, joining.split(fused, list(map(_size, members)))):
            totals[position] = shapes.reshape(part, member._shape)
    return totals


@_Sums.gradient
def _sums_gradient(call: Call, *cotangents: Any) -> list[Any]:
    present = [convert_to_tensor(each) for each in cotangents if each is not None]
    totals = iter(_Sums(*present, **call.attrs))
    return [None if each is None else next(totals) for each in cotangents]


def _joined_slices(workers: Workers, slices: IndexedSlices) -> IndexedSlices:
    values, indices = (all_gather(workers, part, 0) for part in (slices.values, slices.indices))
    return IndexedSlices(values, indices, slices.dense_shape)


def sums(workers: Workers, values: Sequence[Any], bucket_bytes: int) -> list[Any]:
    """The sum of each value over the workers, in few messages. `IndexedSlices` stay sparse."""
    dense = [value for value in values if isinstance(value, Tensor)]
    totals = iter(_Sums(*dense, workers=workers, bucket_bytes=bucket_bytes) if dense else ())
    return [next(totals) if isinstance(value, Tensor) else _joined_slices(workers, value) for value in values]
