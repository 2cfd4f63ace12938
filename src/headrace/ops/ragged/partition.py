"""How a run of values is divided into rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.core import dtypes, errors
from headrace.core.composite import CompositeTensor, TypeSpec
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import INDEX, DType, as_dtype
from headrace.core.shape import TensorShape
from headrace.core.spec import TensorSpec
from headrace.core.static import static_value
from headrace.core.tensor import EagerTensor, Tensor
from headrace.ops import (
    arithmetic,
    assertions,
    creation,
    gather,
    joining,
    reductions,
    scans,
    segments,
    shapes,
)
from headrace.ops.extents import Extent, as_index


def require(holds: Any, problem: str, *shown: Any) -> None:
    """Raise InvalidArgumentError, now or when the graph runs, unless all of `holds` is true."""
    holds = convert_to_tensor(holds)
    known = static_value(holds)
    if known is None or not known.all():
        assertions.Assert(reductions.reduce_all(holds), problem, *shown, summarize=10)


def static_int(value: Any) -> int | None:
    """An int or an integer scalar tensor as an int, if it is known while tracing."""
    known = static_value(value) if isinstance(value, Tensor) else value
    return None if known is None else int(known)


def count_up(limit: Extent, dtype: DType = dtypes.int64) -> Tensor:
    """0, 1, 2 and so on, up to `limit`."""
    return creation.range(as_index(limit, dtype))


def largest(values: Tensor) -> Tensor:
    """The maximum of some integers, and at least 0."""
    return arithmetic.maximum(reductions.reduce_max(values), 0)


def index_argument(value: Any, name: str, rank: int, dtype: Any = None, dtype_hint: Any = None) -> Tensor:
    """An argument that describes rows, as a tensor. Python integers become int64."""
    if isinstance(value, np.ndarray) and value.dtype == np.int32 and dtype is None:
        dtype_hint = dtypes.int32
    tensor = convert_to_tensor(value, dtype, dtype_hint or dtypes.int64)
    if tensor.dtype not in INDEX:
        raise ValueError(f"`{name}` must have dtype int32 or int64, not {tensor.dtype.name}.")
    if tensor.ndim not in (None, rank):
        raise ValueError(f"`{name}` must have rank {rank}, but its shape is {tensor.shape}.")
    return tensor if tensor.ndim == rank else shapes.ensure_shape(tensor, [None] * rank)


def _require_sorted(values: Tensor, name: str) -> None:
    require(values[:1] >= 0, f"`{name}` cannot be negative, but is", values)
    require(values[1:] >= values[:-1], f"`{name}` must not decrease, but is", values)


def _after_zero(values: Tensor) -> Tensor:
    return joining.concat([creation.zeros([1], values.dtype), values], 0)


class RowPartition(CompositeTensor):
    """The division of a run of values into consecutive rows. Make one with a `from_` method."""

    __module__ = "tensorflow.python.ops.ragged.row_partition"

    def __init__(
        self, row_splits: Tensor, *, value_rowids: Tensor | None = None, uniform_row_length: Any = None
    ) -> None:
        self._row_splits, self._value_rowids = row_splits, value_rowids
        self._uniform_row_length: Tensor | None = uniform_row_length

    @classmethod
    def from_row_splits(
        cls, row_splits: Any, validate: bool = True, dtype: Any = None, dtype_hint: Any = None
    ) -> RowPartition:
        """Row `i` runs from `row_splits[i]` up to `row_splits[i + 1]`."""
        if not isinstance(validate, bool):
            raise TypeError(f"`validate` must be a bool, not {validate!r}.")
        if isinstance(row_splits, list | tuple) and not row_splits:
            raise ValueError("`row_splits` cannot be empty. For no rows, pass [0].")
        splits = index_argument(row_splits, "row_splits", 1, dtype, dtype_hint)
        if validate:
            require(shapes.extent(splits, 0) > 0, "`row_splits` cannot be empty. For no rows, pass [0].")
            require(splits[:1] == 0, "`row_splits` must start with 0, but is", splits)
            _require_sorted(splits, "row_splits")
        return cls(splits)

    @classmethod
    def from_row_lengths(
        cls, row_lengths: Any, validate: bool = True, dtype: Any = None, dtype_hint: Any = None
    ) -> RowPartition:
        """Row `i` holds the next `row_lengths[i]` values."""
        lengths = index_argument(row_lengths, "row_lengths", 1, dtype, dtype_hint)
        if validate:
            require(lengths >= 0, "`row_lengths` cannot be negative, but is", lengths)
        return cls(_after_zero(scans.cumsum(lengths)))

    @classmethod
    def from_row_starts(
        cls, row_starts: Any, nvals: Any, validate: bool = True, dtype: Any = None, dtype_hint: Any = None
    ) -> RowPartition:
        """Row `i` begins at `row_starts[i]`, and the last ends at `nvals`."""
        starts = index_argument(row_starts, "row_starts", 1, dtype, dtype_hint)
        return cls.from_row_splits(joining.concat([starts, [as_index(nvals, starts.dtype)]], 0), validate)

    @classmethod
    def from_row_limits(
        cls, row_limits: Any, validate: bool = True, dtype: Any = None, dtype_hint: Any = None
    ) -> RowPartition:
        """Row `i` ends before `row_limits[i]`."""
        limits = index_argument(row_limits, "row_limits", 1, dtype, dtype_hint)
        if validate:
            _require_sorted(limits, "row_limits")
        return cls(_after_zero(limits))

    @classmethod
    def from_value_rowids(
        cls,
        value_rowids: Any,
        nrows: Any = None,
        validate: bool = True,
        dtype: Any = None,
        dtype_hint: Any = None,
    ) -> RowPartition:
        """Value `i` is in row `value_rowids[i]`. `nrows` allows for empty rows at the end."""
        ids = index_argument(value_rowids, "value_rowids", 1, dtype, dtype_hint)
        known = static_value(ids)
        needed: Any = largest(ids[-1:] + 1) if known is None else int(known.max(initial=-1)) + 1
        count = needed if nrows is None else as_index(index_argument(nrows, "nrows", 0), ids.dtype)
        given = static_int(count)
        if given is not None and given < (0 if known is None else needed):
            raise ValueError(f"`nrows` must be at least 0 and exceed all `value_rowids`, but is {given}.")
        if validate:
            _require_sorted(ids, "value_rowids")
            require(ids[-1:] < count, "`value_rowids` must be less than `nrows`, which is", count)
        lengths = segments.unsorted_segment_sum(creation.ones_like(ids), ids, count)
        return cls(_after_zero(scans.cumsum(lengths)), value_rowids=ids)

    @classmethod
    def from_uniform_row_length(
        cls,
        uniform_row_length: Any,
        nvals: Any = None,
        nrows: Any = None,
        validate: bool = True,
        dtype: Any = None,
        dtype_hint: Any = None,
    ) -> RowPartition:
        """All rows have one length. Give the number of values, that of rows, or both."""
        if nvals is None and nrows is None:
            raise ValueError("Give `nvals` or `nrows`, or the number of rows is unknown.")
        length = index_argument(uniform_row_length, "uniform_row_length", 0, dtype, dtype_hint)
        known = static_int(length)
        if known is not None and known < 0:
            raise ValueError(f"`uniform_row_length` cannot be negative, but is {known}.")
        nvals = None if nvals is None else as_index(nvals, length.dtype)
        count = nvals // arithmetic.maximum(length, 1) if nrows is None else as_index(nrows, length.dtype)
        if validate:
            require(length >= 0, "`uniform_row_length` cannot be negative, but is", length)
        if validate and nvals is not None:
            rows, total = static_int(count), static_int(nvals)
            if rows is not None and known is not None and total not in (None, rows * known):
                raise ValueError(f"{total} values do not make {rows} rows of length {known}.")
            require(count * length == nvals, "`uniform_row_length` does not divide the values:", nvals)
        return cls(count_up(count + 1, length.dtype) * length, uniform_row_length=length)

    @property
    def dtype(self) -> DType:
        """int32 or int64."""
        return self._row_splits.dtype

    def row_splits(self) -> Tensor:
        """Where each row starts, and then where the last ends."""
        return self._row_splits

    def row_starts(self) -> Tensor:
        """Where each row starts."""
        return self._row_splits[:-1]

    def row_limits(self) -> Tensor:
        """Where each row ends."""
        return self._row_splits[1:]

    def row_lengths(self) -> Tensor:
        """The number of values in each row."""
        return self._row_splits[1:] - self._row_splits[:-1]

    def nrows(self) -> Tensor:
        """The number of rows."""
        return as_index(self._row_count(), self.dtype)

    def nvals(self) -> Tensor:
        """The number of values."""
        return self._row_splits[-1]

    def value_rowids(self) -> Tensor:
        """The row of each value."""
        return self._rowids(self.nvals())

    def offsets_in_rows(self) -> Tensor:
        """The position of each value in its row."""
        return self._offsets(self.value_rowids())

    def uniform_row_length(self) -> Tensor | None:
        """The length of all rows, if the partition was made uniform."""
        return self._uniform_row_length

    def is_uniform(self) -> bool:
        """Whether the partition was made uniform."""
        return self._uniform_row_length is not None

    @property
    def static_nrows(self) -> int | None:
        """The number of rows, if it is known while tracing."""
        splits = self._row_splits.shape[0]
        return None if splits is None else splits - 1

    @property
    def static_nvals(self) -> int | None:
        """The number of values, if it is known while tracing."""
        known = static_value(self._row_splits)
        if known is not None:
            return int(known[-1])
        return None if self._value_rowids is None else self._value_rowids.shape[0]

    @property
    def static_uniform_row_length(self) -> int | None:
        """The length of all rows, if the partition is uniform and that is known while tracing."""
        return static_int(self._uniform_row_length)

    def with_dtype(self, dtype: Any) -> RowPartition:
        """The same partition in int32 or int64."""
        dtype = as_dtype(dtype)
        if dtype not in INDEX:
            raise ValueError(f"The dtype of row splits must be int32 or int64, not {dtype.name}.")
        if dtype is self.dtype:
            return self
        length = None if self._uniform_row_length is None else as_index(self._uniform_row_length, dtype)
        return RowPartition(as_index(self._row_splits, dtype), uniform_row_length=length)

    def _row_count(self) -> Extent:
        return shapes.extent(self._row_splits, 0) - 1

    def _rowids(self, nvals: Extent) -> Tensor:
        """`value_rowids`. Given the extent of the values, no shape depends on data, so this compiles."""
        if self._value_rowids is not None:
            return self._value_rowids
        splits = self._row_splits
        if isinstance(splits, EagerTensor):
            ids = np.arange(len(splits) - 1, dtype=splits.dtype.numpy)
            with errors.reporting_memory("value_rowids"):
                return convert_to_tensor(ids.repeat(np.diff(splits._storage)))
        ends = self.row_limits()
        rows_ending = segments.unsorted_segment_sum(creation.ones_like(ends), ends, nvals + 1)
        return scans.cumsum(rows_ending[:-1])

    def _offsets(self, rowids: Tensor) -> Tensor:
        return count_up(shapes.extent(rowids, 0), self.dtype) - gather.gather(self._row_splits, rowids)

    @property
    def _type_spec(self) -> RowPartitionSpec:
        return RowPartitionSpec(self.static_nrows, None, self.static_uniform_row_length, self.dtype)

    def __repr__(self) -> str:
        if self._uniform_row_length is not None:
            return f"tf.RowPartition(nrows={self.nrows()}, uniform_row_length={self._uniform_row_length})"
        return f"tf.RowPartition(row_splits={self._row_splits})"


def uniform(length: Extent, nrows: Extent, dtype: DType) -> RowPartition:
    """`nrows` rows of one length."""
    return RowPartition.from_uniform_row_length(as_index(length, dtype), nrows=nrows, validate=False)


def of_lengths(lengths: Tensor) -> RowPartition:
    """Rows of lengths that need no checking."""
    return RowPartition(_after_zero(scans.cumsum(lengths)))


def rebuilt(splits: Any, length: int | None) -> RowPartition:
    """A partition from its one component, and its uniform row length if its type has one."""
    splits = index_argument(splits, "row_splits", 1)
    return RowPartition(splits, uniform_row_length=None if length is None else as_index(length, splits.dtype))


class RowPartitionSpec(TypeSpec):
    """The type of a `RowPartition`."""

    __module__ = "tensorflow.python.ops.ragged.row_partition"

    def __init__(
        self, nrows: Any = None, nvals: Any = None, uniform_row_length: Any = None, dtype: Any = dtypes.int64
    ) -> None:
        self.nrows, self.nvals, self.uniform_row_length = nrows, nvals, uniform_row_length
        self.dtype = as_dtype(dtype)

    @property
    def value_type(self) -> Any:
        """`RowPartition`."""
        return RowPartition

    def _serialize(self) -> tuple[Any, ...]:
        sizes = self.nrows, self.nvals, self.uniform_row_length
        return *(TensorShape([size]) for size in sizes), self.dtype

    @classmethod
    def _deserialize(cls, serialization: Any) -> Any:
        nrows, nvals, length, dtype = serialization
        return cls(nrows[0], nvals[0], length[0], dtype)

    @property
    def _component_specs(self) -> TensorSpec:
        return TensorSpec([None if self.nrows is None else self.nrows + 1], self.dtype)

    def _to_components(self, value: RowPartition) -> Tensor:
        return value.row_splits()

    def _from_components(self, components: Any) -> RowPartition:
        return rebuilt(components, self.uniform_row_length)
