"""The shape of a ragged tensor, as `tf.shape` gives it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from headrace.core import dtypes
from headrace.core.composite import TypeSpec
from headrace.core.dispatch import NotDense
from headrace.core.dtypes import DType, as_dtype
from headrace.core.spec import TensorSpec
from headrace.core.static import static_value, value_as_shape
from headrace.core.tensor import Tensor
from headrace.ops import joining, shapes
from headrace.ops.extents import as_index
from headrace.ops.ragged import partition
from headrace.ops.ragged.partition import RowPartition, require
from headrace.ops.ragged.tensor import as_tensor_or_ragged, flat_of, partitions_of


class DynamicRaggedShape(NotDense):
    """Row partitions, outermost first, and the shape of the flat values that they divide."""

    __module__ = "tensorflow.python.ops.ragged.dynamic_ragged_shape"
    _to_dense_hint = "Index it for the size of one uniform axis, or use the tensor's bounding_shape()."

    def __init__(
        self,
        row_partitions: Sequence[RowPartition],
        inner_shape: Any,
        dtype: Any = None,
        validate: bool = False,
    ) -> None:
        given = [each.dtype for each in (*row_partitions, inner_shape) if hasattr(each, "dtype")]
        self._dtype = as_dtype(dtype or (given[0] if given else dtypes.int64))
        self._row_partitions = tuple(rows.with_dtype(self._dtype) for rows in row_partitions)
        self._inner_shape = as_index(inner_shape, self._dtype)
        if validate and row_partitions:
            counts = [*(rows.nrows() for rows in self._row_partitions[1:]), self._inner_shape[0]]
            for rows, count in zip(self._row_partitions, counts):
                require(rows.nvals() == count, "Each row partition must hold all rows of the next axis.")

    @classmethod
    def from_tensor(cls, t: Any, dtype: Any = None) -> DynamicRaggedShape:
        """The shape of a dense or ragged tensor."""
        t = as_tensor_or_ragged(t)
        return cls(partitions_of(t), shapes.shape(flat_of(t)), dtype)

    @classmethod
    def from_row_partitions(cls, row_partitions: Any, dtype: Any = None) -> DynamicRaggedShape:
        """The shape of a ragged tensor whose flat values are a vector."""
        if not row_partitions:
            raise ValueError("At least one row partition is needed.")
        return cls(row_partitions, [row_partitions[-1].nvals()], dtype)

    @classmethod
    def from_lengths(
        cls, lengths: Sequence[Any], num_row_partitions: int | None = None, dtype: Any = dtypes.int64
    ) -> DynamicRaggedShape:
        """The shape with an int for each uniform axis, and a tuple of row lengths for each ragged one."""
        needed = max((axis for axis, item in enumerate(lengths) if isinstance(item, tuple)), default=0)
        depth, dtype = needed if num_row_partitions is None else num_row_partitions, as_dtype(dtype)
        if not needed <= depth < max(len(lengths), 1):
            raise ValueError(f"The lengths {lengths} cannot have {depth} row partitions.")
        partitions, count = [], lengths[0] if lengths else None
        for item in lengths[1 : depth + 1]:
            if isinstance(item, tuple) and len(item) != count:
                raise ValueError(f"There must be a length for each of {count} rows, unlike in {item}.")
            is_ragged = isinstance(item, tuple)
            partitions.append(
                RowPartition.from_row_lengths(item) if is_ragged else partition.uniform(item, count, dtype)
            )
            count = sum(item) if is_ragged else count * item
        return cls(partitions, [count, *lengths[depth + 1 :]] if lengths else [], dtype)

    @property
    def row_partitions(self) -> tuple[RowPartition, ...]:
        """The partitions, outermost first."""
        return self._row_partitions

    @property
    def num_row_partitions(self) -> int:
        """The ragged rank."""
        return len(self._row_partitions)

    @property
    def inner_shape(self) -> Tensor:
        """The shape of the flat values."""
        return self._inner_shape

    @property
    def inner_rank(self) -> int | None:
        """The rank of the flat values, if it is known."""
        return self._inner_shape.shape[0]

    @property
    def rank(self) -> int | None:
        """The number of axes, if it is known."""
        return None if self.inner_rank is None else self.inner_rank + self.num_row_partitions

    @property
    def dtype(self) -> DType:
        """int32 or int64."""
        return self._dtype

    def with_dtype(self, dtype: Any) -> DynamicRaggedShape:
        """The same shape in int32 or int64."""
        return DynamicRaggedShape(self._row_partitions, self._inner_shape, dtype)

    def is_uniform(self, axis: int) -> bool:
        """Whether all slices along `axis` have one length."""
        if not 0 <= axis < (self.rank or axis + 1):
            raise IndexError(f"axis {axis} is out of range for rank {self.rank}.")
        return not 0 < axis <= self.num_row_partitions or self._row_partitions[axis - 1].is_uniform()

    def static_lengths(self, ragged_lengths: bool = True) -> list[Any]:
        """What is known of each axis: an int, a tuple of row lengths, or None."""
        known = value_as_shape(self._inner_shape)
        inner = [...] if known is None else list(known)
        if not self._row_partitions:
            return inner
        found: list[Any] = [self._row_partitions[0].static_nrows]
        for rows in self._row_partitions:
            lengths = static_value(rows.row_lengths()) if ragged_lengths and not rows.is_uniform() else None
            found.append(rows.static_uniform_row_length if lengths is None else tuple(lengths.tolist()))
        return found + (inner if known is None else inner[1:])

    def __getitem__(self, index: Any) -> Any:
        """The size of a uniform axis, or the shape of a slice of the axes."""
        if isinstance(index, slice):
            return self._slice(range(self.rank or 0)[index])
        axis, depth = index + (self.rank or 0) if index < 0 else index, self.num_row_partitions
        if not self.is_uniform(axis):
            raise ValueError(
                f"Axis {index} is ragged, so it has no one size. Use the tensor's row_lengths()."
            )
        if axis > depth or not depth:
            return self._inner_shape[axis - depth]
        return (
            self._row_partitions[axis - 1].uniform_row_length() if axis else self._row_partitions[0].nrows()
        )

    def _slice(self, axes: range) -> DynamicRaggedShape:
        if axes.step != 1:
            raise IndexError("A slice of a ragged shape cannot have a step.")
        partitions = self._row_partitions[: len(axes) - 1]
        if axes.start != 0 or not axes or not partitions:
            return DynamicRaggedShape([], [self[axis] for axis in axes], self._dtype)
        inner = self._inner_shape[1 : len(axes) - len(partitions)]
        return DynamicRaggedShape(partitions, joining.concat([[partitions[-1].nvals()], inner], 0))

    def __repr__(self) -> str:
        lengths = self.static_lengths()
        return f"<DynamicRaggedShape lengths={lengths} num_row_partitions={self.num_row_partitions}>"

    def _dispatch(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        from headrace.ops.ragged import overloads

        return overloads.call_with_shape(target, args, kwargs)

    @property
    def _type_spec(self) -> _ShapeSpec:
        partitions = tuple(rows._type_spec for rows in self._row_partitions)
        return _ShapeSpec(partitions, TensorSpec.from_tensor(self._inner_shape))


class _ShapeSpec(TypeSpec):
    def __init__(self, partitions: tuple[TypeSpec, ...], inner_shape: TensorSpec) -> None:
        self._parts = partitions, inner_shape

    @property
    def value_type(self) -> Any:
        return DynamicRaggedShape

    def _serialize(self) -> tuple[Any, ...]:
        return self._parts

    @property
    def _component_specs(self) -> Any:
        return self._parts

    def _to_components(self, value: DynamicRaggedShape) -> Any:
        return value.row_partitions, value.inner_shape

    def _from_components(self, components: Any) -> DynamicRaggedShape:
        return DynamicRaggedShape(*components)
