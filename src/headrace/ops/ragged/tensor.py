"""The class RaggedTensor. Its longer methods live in the modules beside it, which load on first use."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.dispatch import NotDense
from headrace.core.dtypes import DType, as_dtype
from headrace.core.errors import OperatorNotAllowedInGraphError
from headrace.core.operators import Operators
from headrace.core.shape import TensorShape
from headrace.core.tensor import Array, EagerTensor, Tensor
from headrace.ops import gather, joining, shapes
from headrace.ops.extents import Extent, as_index
from headrace.ops.ragged.partition import RowPartition, largest, require, static_int


class RaggedTensor(Operators, NotDense):
    """A tensor whose rows differ in length: `values`, divided into rows. Make one with a `from_` method."""

    __module__ = "tensorflow.python.ops.ragged.ragged_tensor"
    _to_dense_hint = "Pad it with .to_tensor(), or apply the op to its values with tf.ragged.map_flat_values."

    def __init__(self, values: Any, row_partition: RowPartition, internal: bool = False) -> None:
        if not internal:
            raise ValueError("Make a RaggedTensor with tf.ragged.constant or a RaggedTensor.from_ method.")
        self._values, self._row_partition = values, row_partition

    @classmethod
    def _from_row_partition(cls, values: Any, row_partition: RowPartition, validate: bool = True) -> Any:
        values = as_values(values)
        if is_ragged(values) and values._row_partition.dtype is not row_partition.dtype:
            raise ValueError(
                f"The row splits of `values` are {values._row_partition.dtype.name}, but the new ones are "
                f"{row_partition.dtype.name}. Convert them with with_row_splits_dtype."
            )
        if validate:
            count, wanted = values.shape[0], row_partition.static_nvals
            if row_partition._value_rowids is not None and None not in (count, wanted) and count != wanted:
                raise ValueError(f"There are {count} values, but {wanted} `value_rowids`.")
            total, held = as_index(row_count(values), row_partition.dtype), row_partition.nvals()
            require(held == total, "The rows must hold all the values. They hold", held, "of", total)
        return cls(values, row_partition, internal=True)

    @classmethod
    def from_row_splits(
        cls, values: Any, row_splits: Any, name: str | None = None, validate: bool = True
    ) -> RaggedTensor:
        """Row `i` is `values[row_splits[i]:row_splits[i + 1]]`."""
        rows = RowPartition.from_row_splits(row_splits, validate, dtype_hint=_splits_dtype(values))
        return cls._from_row_partition(values, rows, validate)

    @classmethod
    def from_row_lengths(
        cls, values: Any, row_lengths: Any, name: str | None = None, validate: bool = True
    ) -> RaggedTensor:
        """Row `i` holds the next `row_lengths[i]` values."""
        rows = RowPartition.from_row_lengths(row_lengths, validate, dtype_hint=_splits_dtype(values))
        return cls._from_row_partition(values, rows, validate)

    @classmethod
    def from_row_starts(
        cls, values: Any, row_starts: Any, name: str | None = None, validate: bool = True
    ) -> RaggedTensor:
        """Row `i` begins at `row_starts[i]`."""
        values = as_values(values)
        rows = RowPartition.from_row_starts(
            row_starts, row_count(values), validate, None, _splits_dtype(values)
        )
        return cls._from_row_partition(values, rows, validate=False)

    @classmethod
    def from_row_limits(
        cls, values: Any, row_limits: Any, name: str | None = None, validate: bool = True
    ) -> RaggedTensor:
        """Row `i` ends before `row_limits[i]`."""
        rows = RowPartition.from_row_limits(row_limits, validate, dtype_hint=_splits_dtype(values))
        return cls._from_row_partition(values, rows, validate)

    @classmethod
    def from_value_rowids(
        cls, values: Any, value_rowids: Any, nrows: Any = None, name: str | None = None, validate: bool = True
    ) -> RaggedTensor:
        """Value `i` is in row `value_rowids[i]`. `nrows` allows for empty rows at the end."""
        rows = RowPartition.from_value_rowids(value_rowids, nrows, validate, dtype_hint=_splits_dtype(values))
        return cls._from_row_partition(values, rows, validate)

    @classmethod
    def from_uniform_row_length(
        cls, values: Any, uniform_row_length: Any, nrows: Any = None, validate: bool = True, name: Any = None
    ) -> RaggedTensor:
        """Rows of one length, which is then part of the shape."""
        values = as_values(values)
        rows = RowPartition.from_uniform_row_length(
            uniform_row_length, row_count(values), nrows, validate, dtype_hint=_splits_dtype(values)
        )
        return cls._from_row_partition(values, rows, validate=False)

    @classmethod
    def from_nested_row_splits(
        cls, flat_values: Any, nested_row_splits: Any, name: str | None = None, validate: bool = True
    ) -> Any:
        """`from_row_splits` for several ragged axes, outermost first."""
        for splits in _inside_out(nested_row_splits, "nested_row_splits"):
            flat_values = cls.from_row_splits(flat_values, splits, validate=validate)
        return flat_values

    @classmethod
    def from_nested_row_lengths(
        cls, flat_values: Any, nested_row_lengths: Any, name: str | None = None, validate: bool = True
    ) -> Any:
        """`from_row_lengths` for several ragged axes, outermost first."""
        for lengths in _inside_out(nested_row_lengths, "nested_row_lengths"):
            flat_values = cls.from_row_lengths(flat_values, lengths, validate=validate)
        return flat_values

    @classmethod
    def from_nested_value_rowids(
        cls,
        flat_values: Any,
        nested_value_rowids: Any,
        nested_nrows: Any = None,
        name: str | None = None,
        validate: bool = True,
    ) -> Any:
        """`from_value_rowids` for several ragged axes, outermost first."""
        rowids = _inside_out(nested_value_rowids, "nested_value_rowids")
        counts = [None] * len(rowids) if nested_nrows is None else _inside_out(nested_nrows, "nested_nrows")
        if len(counts) != len(rowids):
            raise ValueError(f"`nested_nrows` must have {len(rowids)} items, not {len(counts)}.")
        for ids, count in zip(rowids, counts):
            flat_values = cls.from_value_rowids(flat_values, ids, count, validate=validate)
        return flat_values

    @classmethod
    def from_tensor(
        cls,
        tensor: Any,
        lengths: Any = None,
        padding: Any = None,
        ragged_rank: int = 1,
        name: str | None = None,
        row_splits_dtype: Any = dtypes.int64,
    ) -> RaggedTensor:
        """The rows of a tensor, cut to `lengths` or stripped of the `padding` at their ends."""
        from headrace.ops.ragged import conversions

        return conversions.from_tensor(tensor, lengths, padding, ragged_rank, as_dtype(row_splits_dtype))

    @classmethod
    def from_sparse(
        cls, st_input: Any, name: str | None = None, row_splits_dtype: Any = dtypes.int64
    ) -> RaggedTensor:
        """The rows of a sparse matrix, in which each row's values stand at its start."""
        from headrace.ops.ragged import conversions

        return conversions.from_sparse(st_input, as_dtype(row_splits_dtype))

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._values.dtype

    @property
    def shape(self) -> TensorShape:
        """What is statically known of the shape. A ragged axis has the size None."""
        rows = self._row_partition
        return TensorShape([rows.static_nrows, rows.static_uniform_row_length]) + self._values.shape[1:]

    def get_shape(self) -> TensorShape:
        """The same as `shape`."""
        return self.shape

    @property
    def ragged_rank(self) -> int:
        """How many axes are row partitions, uniform ones included."""
        return self._values.ragged_rank + 1 if is_ragged(self._values) else 1

    @property
    def values(self) -> Any:
        """The rows, joined. With several ragged axes this is ragged too."""
        return self._values

    @property
    def flat_values(self) -> Tensor:
        """The innermost values, a dense tensor."""
        return self._values.flat_values if is_ragged(self._values) else self._values

    @property
    def row_splits(self) -> Tensor:
        """Where each row starts in `values`, and then where the last ends."""
        return self._row_partition.row_splits()

    @property
    def uniform_row_length(self) -> Tensor | None:
        """The length of all rows, or None if they are ragged."""
        return self._row_partition.uniform_row_length()

    @property
    def _nested_row_partitions(self) -> tuple[RowPartition, ...]:
        return self._row_partition, *partitions_of(self._values)

    @property
    def nested_row_splits(self) -> tuple[Tensor, ...]:
        """The `row_splits` of each ragged axis, outermost first."""
        return tuple(rows.row_splits() for rows in self._nested_row_partitions)

    def value_rowids(self, name: str | None = None) -> Tensor:
        """The row of each of `values`."""
        return self._row_partition._rowids(row_count(self._values))

    def nested_value_rowids(self, name: str | None = None) -> tuple[Tensor, ...]:
        """The `value_rowids` of each ragged axis, outermost first."""
        return self.value_rowids(), *(self._values.nested_value_rowids() if is_ragged(self._values) else ())

    def nrows(self, out_type: Any = None, name: str | None = None) -> Tensor:
        """The number of rows."""
        return as_index(row_count(self), as_dtype(out_type or self._row_partition.dtype))

    def row_starts(self, name: str | None = None) -> Tensor:
        """Where each row starts in `values`."""
        return self._row_partition.row_starts()

    def row_limits(self, name: str | None = None) -> Tensor:
        """Where each row ends in `values`."""
        return self._row_partition.row_limits()

    def row_lengths(self, axis: int = 1, name: str | None = None) -> Any:
        """The length of each slice along `axis`, in the shape of the axes before it."""
        axis = positive_axis(axis, self.shape.rank)
        if axis < 2:
            return self._row_partition.row_lengths() if axis else self.nrows()
        if is_ragged(self._values):
            return self.with_values(self._values.row_lengths(axis - 1))
        sizes = shapes.shape(self._values, self._row_partition.dtype)
        return self.with_values(shapes.broadcast_to(sizes[axis - 1], sizes[: axis - 1]))

    def nested_row_lengths(self, name: str | None = None) -> tuple[Tensor, ...]:
        """The row lengths of each ragged axis, outermost first."""
        return tuple(rows.row_lengths() for rows in self._nested_row_partitions)

    def bounding_shape(self, axis: Any = None, name: str | None = None, out_type: Any = None) -> Tensor:
        """The shape of the smallest dense tensor that holds this one, or its sizes along `axis`."""
        dtype = as_dtype(out_type or self._row_partition.dtype)
        outer = [as_index(size, dtype) for size in (row_count(self), *map(widest, partitions_of(self)))]
        sizes = joining.concat([joining.stack(outer), shapes.shape(self.flat_values, dtype)[1:]], 0)
        return sizes if axis is None else sizes[axis] if isinstance(axis, int) else gather.gather(sizes, axis)

    def with_values(self, new_values: Any) -> RaggedTensor:
        """The same rows, of other values."""
        values, rows = as_values(new_values), self._row_partition
        self._values.shape[:1].assert_is_compatible_with(values.shape[:1])
        if is_ragged(values):
            values = values.with_row_splits_dtype(rows.dtype)
        return RaggedTensor(values, rows, internal=True)

    def with_flat_values(self, new_values: Any) -> RaggedTensor:
        """The same rows on every ragged axis, of other innermost values."""
        inner = self._values
        return self.with_values(inner.with_flat_values(new_values) if is_ragged(inner) else new_values)

    def with_row_splits_dtype(self, dtype: Any) -> RaggedTensor:
        """The same tensor with int32 or int64 row splits."""
        if as_dtype(dtype) is self._row_partition.dtype:
            return self
        return assemble(self.flat_values, [rows.with_dtype(dtype) for rows in self._nested_row_partitions])

    def merge_dims(self, outer_axis: int, inner_axis: int) -> Any:
        """This tensor with the axes from `outer_axis` to `inner_axis`, both included, made one."""
        from headrace.ops.ragged import axes

        return axes.merge_dims(self, outer_axis, inner_axis)

    def to_tensor(self, default_value: Any = None, name: str | None = None, shape: Any = None) -> Tensor:
        """A dense tensor, padded with `default_value`. `shape` pads further or cuts; None keeps a size."""
        from headrace.ops.ragged import conversions

        return conversions.to_tensor(self, default_value, shape, name)

    def to_sparse(self, name: str | None = None) -> Any:
        """A SparseTensor that holds each element at its coordinates."""
        from headrace.ops.ragged import conversions

        return conversions.to_sparse(self)

    def _is_eager(self) -> bool:
        return all(isinstance(part, EagerTensor) for part in (self.flat_values, *self.nested_row_splits))

    def _cut(self, method: str) -> list[Any]:
        if not self._is_eager():
            raise ValueError(f"RaggedTensor.{method}() needs values, which it does not have while tracing.")
        values = getattr(self._values, method if is_ragged(self._values) else "numpy")()
        if method == "to_list" and isinstance(values, np.ndarray):
            values = values.tolist()
        return [values[start:stop] for start, stop in itertools.pairwise(self.row_splits.numpy().tolist())]

    def to_list(self) -> list[Any]:
        """The value as nested Python lists."""
        return self._cut("to_list")

    def numpy(self) -> Array:
        """An array of arrays, or a plain array if all rows have one length."""
        rows = self._cut("numpy")
        lengths = set(map(len, rows))
        if len(lengths) < 2:
            values = self._values.numpy()
            return values.reshape(len(rows), max(lengths, default=0), *values.shape[1:])
        result = np.empty(len(rows), object)
        for position, row in enumerate(rows):
            result[position] = row
        return result

    def __getitem__(self, index: Any) -> Any:
        from headrace.ops.ragged import indexing

        return indexing.getitem(self, index)

    def __iter__(self) -> Iterator[Any]:
        count = self._row_partition.static_nrows
        if count is None:
            raise OperatorNotAllowedInGraphError(
                "Cannot iterate over a RaggedTensor whose rows are not counted while tracing. Use tf.map_fn."
            )
        return (self[row] for row in range(count))

    def __bool__(self) -> bool:
        raise TypeError("A RaggedTensor cannot be used as a bool. Use tf.reduce_any or tf.reduce_all.")

    def __repr__(self) -> str:
        if not self._is_eager():
            return f"tf.RaggedTensor(values={self._values}, row_splits={self.row_splits})"
        text = np.array2string(self.numpy(), separator=", ", formatter={"all": _element_text})
        return f"<tf.RaggedTensor {text}>"

    def _map_values(self, function: Any) -> RaggedTensor:
        return self.with_flat_values(function(self.flat_values))

    def _dispatch(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        from headrace.ops.ragged import overloads

        return overloads.call(target, args, kwargs)

    @property
    def _type_spec(self) -> Any:
        from headrace.ops.ragged.spec import RaggedTensorSpec

        return RaggedTensorSpec(self.shape, self.dtype, self.ragged_rank, self._row_partition.dtype)


def _element_text(element: Any) -> str:
    if isinstance(element, np.ndarray):
        if not element.size:
            return str(element.tolist())
        return np.array2string(element, separator=", ", formatter={"all": _element_text})
    return str(element)


def _splits_dtype(values: Any) -> DType | None:
    return values._row_partition.dtype if is_ragged(values) else None


def _inside_out(items: Any, name: str) -> list[Any]:
    if isinstance(items, Tensor):
        raise TypeError(f"`{name}` must be a list with an item for each ragged axis, not one tensor.")
    return list(items)[::-1]


def is_ragged(value: Any) -> bool:
    """Whether `value` is a RaggedTensor."""
    return isinstance(value, RaggedTensor)


def as_tensor_or_ragged(value: Any, dtype_hint: Any = None) -> Any:
    """A RaggedTensor as it is, and anything else as a tensor."""
    return value if isinstance(value, RaggedTensor) else convert_to_tensor(value, dtype_hint=dtype_hint)


def as_values(value: Any) -> Any:
    """Like `as_tensor_or_ragged`, for what must have rows."""
    value = as_tensor_or_ragged(value)
    if isinstance(value, Tensor) and value._shape == ():
        raise ValueError("The values of a RaggedTensor must have rank 1 at least, but these are a scalar.")
    return value


def row_count(x: Any) -> Extent:
    """The size of the first axis of a dense or ragged tensor."""
    return x._row_partition._row_count() if is_ragged(x) else shapes.extent(x, 0)


def widest(rows: RowPartition) -> Tensor:
    """The length of the longest row."""
    length = rows.uniform_row_length()
    return largest(rows.row_lengths()) if length is None else length


def partitions_of(x: Any) -> tuple[RowPartition, ...]:
    """The row partitions of a ragged tensor, outermost first. A dense one has none."""
    return x._nested_row_partitions if is_ragged(x) else ()


def flat_of(x: Any) -> Tensor:
    """The innermost values of a ragged tensor, or a dense one itself."""
    return x.flat_values if is_ragged(x) else x


def assemble(values: Any, partitions: Sequence[RowPartition]) -> Any:
    """`values` divided by each of `partitions`, outermost first, with no checks."""
    for rows in reversed(partitions):
        if is_ragged(values):
            values = values.with_row_splits_dtype(rows.dtype)
        values = RaggedTensor(values, rows, internal=True)
    return values


def positive_axis(axis: Any, rank: int | None) -> int:
    """An axis that is known while tracing, counted from the front."""
    if not isinstance(axis, int | np.integer | Tensor):
        raise TypeError(f"An axis must be an int, not {axis!r}.")
    known = static_int(axis)
    if known is None or (rank is None and known < 0):
        raise ValueError("The axis of a ragged or sparse tensor must be known while tracing.")
    if rank is not None and not -rank <= known < rank:
        raise ValueError(f"axis {known} is out of range for rank {rank}.")
    return known if rank is None else known % rank
