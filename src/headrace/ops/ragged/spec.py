"""The static type of a ragged tensor."""

from __future__ import annotations

from typing import Any

from headrace.core import dtypes
from headrace.core.composite import TypeSpec
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import DType, as_dtype
from headrace.core.shape import TensorShape
from headrace.core.spec import TensorSpec
from headrace.core.tensor import Tensor
from headrace.ops.ragged import partition
from headrace.ops.ragged.tensor import RaggedTensor, assemble, flat_of, partitions_of


class RaggedTensorSpec(TypeSpec):
    """The type of a `RaggedTensor`. With a `ragged_rank` of 0 it is that of one dense row."""

    __module__ = "tensorflow.python.ops.ragged.ragged_tensor"

    def __init__(
        self,
        shape: Any = None,
        dtype: Any = dtypes.float32,
        ragged_rank: int | None = None,
        row_splits_dtype: Any = dtypes.int64,
        flat_values_spec: Any = None,
    ) -> None:
        if flat_values_spec is not None:
            raise NotImplementedError("The values of a RaggedTensor must be dense: omit `flat_values_spec`.")
        self._shape, self._dtype = TensorShape(shape), as_dtype(dtype)
        self._row_splits_dtype = as_dtype(row_splits_dtype)
        rank = self._shape.rank
        if ragged_rank is None:
            if rank is None:
                raise ValueError("Give `ragged_rank`, or a shape of known rank.")
            ragged_rank = rank - 1
        if not isinstance(ragged_rank, int):
            raise TypeError(f"`ragged_rank` must be an int, not {ragged_rank!r}.")
        if rank is not None and ragged_rank >= rank:
            raise ValueError(f"`ragged_rank` must be less than the rank, {rank}, but is {ragged_rank}.")
        self._ragged_rank = ragged_rank

    @classmethod
    def from_value(cls, value: RaggedTensor) -> RaggedTensorSpec:
        """The spec that describes `value`."""
        return value._type_spec

    @property
    def shape(self) -> TensorShape:
        """What is known of the shape."""
        return self._shape

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._dtype

    @property
    def ragged_rank(self) -> int:
        """How many axes are row partitions."""
        return self._ragged_rank

    @property
    def row_splits_dtype(self) -> DType:
        """int32 or int64."""
        return self._row_splits_dtype

    @property
    def flat_values_spec(self) -> None:
        """None, as the values are always dense."""
        return None

    @property
    def value_type(self) -> Any:
        """`tf.RaggedTensor`, or `tf.Tensor` if no axis is ragged."""
        return RaggedTensor if self._ragged_rank > 0 else Tensor

    def is_compatible_with(self, spec_or_value: Any) -> bool:
        """Whether one value could have both this type and the given type (or the given value's)."""
        if self._ragged_rank == 0 and isinstance(spec_or_value, Tensor | TensorSpec):
            return TensorSpec(self._shape, self._dtype).is_compatible_with(spec_or_value)
        return super().is_compatible_with(spec_or_value)

    def _serialize(self) -> tuple[Any, ...]:
        return self._shape, self._dtype, self._ragged_rank, self._row_splits_dtype

    @property
    def _component_specs(self) -> list[TensorSpec]:
        if self._ragged_rank <= 0:
            return [TensorSpec(self._shape, self._dtype)]
        values = TensorShape([None]) + self._shape[self._ragged_rank + 1 :]
        rows = self._shape[0]
        lengths = [None if rows is None else rows + 1] + [None] * (self._ragged_rank - 1)
        return [TensorSpec(values, self._dtype), *(TensorSpec([n], self._row_splits_dtype) for n in lengths)]

    def _to_components(self, value: Any) -> list[Any]:
        return [flat_of(value), *(rows.row_splits() for rows in partitions_of(value))]

    def _from_components(self, components: Any) -> Any:
        values, *splits = components
        if not all(isinstance(each, Tensor) for each in splits):
            values = convert_to_tensor(values)
        lengths = [self._shape[axis + 1] for axis in range(len(splits))]
        return assemble(values, list(map(partition.rebuilt, splits, lengths)))

    def _batch(self, batch_size: int | None) -> RaggedTensorSpec:
        shape = TensorShape([batch_size]) + self._shape
        return RaggedTensorSpec(shape, self._dtype, self._ragged_rank + 1, self._row_splits_dtype)

    def _unbatch(self) -> RaggedTensorSpec:
        return RaggedTensorSpec(self._shape[1:], self._dtype, self._ragged_rank - 1, self._row_splits_dtype)
