"""What a user asks of an Example, and how sparse and ragged features are put together from its lists."""

from __future__ import annotations

import collections
from collections.abc import Mapping
from typing import Any, NamedTuple

from headrace.core import dtypes
from headrace.core.dtypes import as_dtype
from headrace.core.tensor import Tensor
from headrace.ops import arithmetic, casts, gather, joining, scans, segments, shapes
from headrace.ops.ragged.tensor import RaggedTensor, is_ragged
from headrace.ops.sparse.tensor import SparseTensor


class FixedLenFeature(NamedTuple):
    """A feature with as many values as `shape` holds. It is required unless it has a default."""

    shape: Any
    dtype: Any
    default_value: Any = None


class FixedLenSequenceFeature(NamedTuple):
    """Any number of steps of `shape`. In a batch, shorter sequences are padded."""

    shape: Any
    dtype: Any
    allow_missing: bool = False
    default_value: Any = None


class VarLenFeature(NamedTuple):
    """Any number of values, as a SparseTensor."""

    dtype: Any


class SparseFeature(NamedTuple):
    """A SparseTensor of shape `size` whose coordinates and values are features of their own."""

    index_key: Any
    value_key: str
    dtype: Any
    size: Any
    already_sorted: bool = False


class RaggedFeature(
    collections.namedtuple("RaggedFeature", "dtype value_key partitions row_splits_dtype validate")
):
    """Any number of values, as a RaggedTensor. Other features may divide them into rows, outermost first."""

    class RowSplits(NamedTuple):
        key: str

    class RowLengths(NamedTuple):
        key: str

    class RowStarts(NamedTuple):
        key: str

    class RowLimits(NamedTuple):
        key: str

    class ValueRowIds(NamedTuple):
        key: str

    class UniformRowLength(NamedTuple):
        length: int

    def __new__(
        cls,
        dtype: Any,
        value_key: str | None = None,
        partitions: Any = (),
        row_splits_dtype: Any = dtypes.int32,
        validate: bool = False,
    ) -> RaggedFeature:
        if value_key is not None and not (isinstance(value_key, str) and value_key):
            raise ValueError(f"`value_key` must be a name, not {value_key!r}.")
        if as_dtype(dtype) not in (dtypes.int64, dtypes.float32, dtypes.string):
            raise ValueError(f"A feature is int64, float32 or string, not {as_dtype(dtype).name}.")
        if as_dtype(row_splits_dtype) not in dtypes.INDEX:
            raise ValueError(f"`row_splits_dtype` must be int32 or int64, not {row_splits_dtype!r}.")
        if not isinstance(partitions, list | tuple) or any(
            type(each) not in _FACTORIES for each in partitions
        ):
            raise TypeError(
                f"`partitions` must list the likes of RaggedFeature.RowLengths, not {partitions!r}."
            )
        return super().__new__(
            cls, as_dtype(dtype), value_key, partitions, as_dtype(row_splits_dtype), validate
        )


_FACTORIES: dict[type, Any] = {
    RaggedFeature.RowSplits: RaggedTensor.from_row_splits,
    RaggedFeature.RowLengths: RaggedTensor.from_row_lengths,
    RaggedFeature.RowStarts: RaggedTensor.from_row_starts,
    RaggedFeature.RowLimits: RaggedTensor.from_row_limits,
    RaggedFeature.ValueRowIds: RaggedTensor.from_value_rowids,
    RaggedFeature.UniformRowLength: RaggedTensor.from_uniform_row_length,
}


def index_keys(feature: SparseFeature) -> list[str]:
    """The features that hold the coordinates."""
    return [feature.index_key] if isinstance(feature.index_key, str) else list(feature.index_key)


def build_sparse(feature: SparseFeature, lists: Mapping[str, SparseTensor]) -> SparseTensor:
    """A sparse feature, from the parsed lists that it names."""
    from headrace.ops.sparse.ordering import reorder

    values = lists[feature.value_key]
    coordinates = [shapes.expand_dims(lists[key].values, 1) for key in index_keys(feature)]
    size = shapes.reshape(casts.cast(feature.size, dtypes.int64), [len(coordinates)])
    indices = joining.concat([values.indices[:, :-1], *coordinates], 1)
    result = SparseTensor(indices, values.values, joining.concat([values.dense_shape[:-1], size], 0))
    return result if feature.already_sorted else reorder(result)


def build_ragged(name: str, feature: RaggedFeature, lists: Mapping[str, Any]) -> Any:
    """A ragged feature, from the parsed lists that it names."""
    result = lists[feature.value_key or name]
    depth = result.ragged_rank if is_ragged(result) else 0
    for partition in reversed(feature.partitions):
        result = _divide(
            result, partition, lists[partition.key] if hasattr(partition, "key") else None, depth, feature
        )
    return result


def _divide(values: Any, partition: Any, given: Any, depth: int, feature: RaggedFeature) -> Any:
    """Divide the values of each list into rows. `depth` axes, of records and steps, stand above the lists."""
    if depth > 1:
        inner = _divide(values.values, partition, None if given is None else given.values, depth - 1, feature)
        return values.with_values(inner)
    dtype = feature.row_splits_dtype
    rows: Any
    if given is None:
        length, flat = partition.length, values.values if depth else values
        if is_ragged(flat):
            rows = RaggedTensor.from_uniform_row_length(
                flat, casts.cast(length, dtype), validate=feature.validate
            )
        else:
            rows = shapes.reshape(flat, [-1, length, *shapes.dims(flat)[1:]])
        if not depth:
            return rows
        return RaggedTensor.from_row_splits(rows, values.row_splits // length, validate=feature.validate)
    if not depth:
        return _FACTORIES[type(partition)](values, casts.cast(given, dtype), validate=feature.validate)
    return _divide_batch(
        values, type(partition), given.with_values(casts.cast(given.values, dtype)), feature.validate
    )


def _divide_batch(values: RaggedTensor, kind: type, given: RaggedTensor, validate: bool) -> RaggedTensor:
    """Each record's partition counts from that record's first value or row, so shift them, and join them."""
    numbers: Tensor = given.values
    records, counts = given.value_rowids(), given.row_lengths()
    if kind is RaggedFeature.ValueRowIds:
        counts = arithmetic.maximum(segments.unsorted_segment_max(numbers + 1, records, given.nrows()), 0)
        numbers += gather.gather(scans.cumsum(counts, exclusive=True), records)
    elif kind is not RaggedFeature.RowLengths:
        numbers += gather.gather(values.row_starts(), records)
    if kind is RaggedFeature.RowSplits:
        limits = given.with_values(numbers)[:, 1:]
        kind, numbers, counts = RaggedFeature.RowLimits, limits.values, limits.row_lengths()
    rows = _FACTORIES[kind](values.values, numbers, validate=validate)
    return RaggedTensor.from_row_lengths(rows, counts, validate=validate)
