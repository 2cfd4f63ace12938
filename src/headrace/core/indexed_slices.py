"""Some rows of a larger tensor: the gradient of a gather."""

from __future__ import annotations

from typing import Any

from headrace.core import dtypes
from headrace.core.composite import CompositeTensor, TypeSpec
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import DType, as_dtype
from headrace.core.op import OPS
from headrace.core.shape import TensorShape
from headrace.core.spec import TensorSpec
from headrace.core.static import value_as_shape
from headrace.core.tensor import Tensor


class IndexedSlices(CompositeTensor):
    """A tensor of shape `dense_shape` that is zero, but for `values[i]` added to each row `indices[i]`."""

    __module__ = "tensorflow.python.framework.indexed_slices"

    def __init__(self, values: Any, indices: Any, dense_shape: Any = None) -> None:
        self._values, self._indices, self._dense_shape = values, indices, dense_shape

    @property
    def values(self) -> Any:
        """The rows."""
        return self._values

    @property
    def indices(self) -> Any:
        """Where each row belongs. An index may repeat."""
        return self._indices

    @property
    def dense_shape(self) -> Any:
        """The shape of the whole tensor, as a vector, or None."""
        return self._dense_shape

    @property
    def shape(self) -> TensorShape:
        """What is statically known of `dense_shape`."""
        extents = self._dense_shape
        return TensorShape(value_as_shape(extents) if isinstance(extents, Tensor) else extents)

    @property
    def dtype(self) -> DType:
        return self._values.dtype

    @property
    def name(self) -> str:
        return self._values.name

    @property
    def device(self) -> str:
        return self._values.device

    @property
    def op(self) -> Any:
        return self._values.op

    @property
    def graph(self) -> Any:
        return self._values.graph

    def __str__(self) -> str:
        extents = "" if self._dense_shape is None else f", dense_shape={self._dense_shape!s}"
        return f"IndexedSlices(indices={self._indices!s}, values={self._values!s}{extents})"

    def __neg__(self) -> IndexedSlices:
        return IndexedSlices(-self._values, self._indices, self._dense_shape)

    def __tf_tensor__(self, dtype: DType | None = None, name: str | None = None) -> Tensor:
        if self._dense_shape is None:
            raise ValueError(f"{self} cannot be made dense, as its size is unknown. Give it a dense_shape.")
        rows = convert_to_tensor(self._dense_shape)[0]
        return OPS["UnsortedSegmentSum"](self._values, self._indices, rows, name=name)

    @property
    def _type_spec(self) -> IndexedSlicesSpec:
        values, indices, *extents = _components(self)
        indices_shape = indices.shape.merge_with(values.shape[:1])
        shape = TensorShape([None]).concatenate(values.shape[1:]).merge_with(self.shape)
        extents_dtype = extents[0].dtype if extents else None
        return IndexedSlicesSpec(shape, values.dtype, indices.dtype, extents_dtype, indices_shape)


def _components(slices: IndexedSlices) -> tuple[Tensor, ...]:
    parts = slices.values, slices.indices, slices.dense_shape
    return tuple(convert_to_tensor(part) for part in parts if part is not None)


class IndexedSlicesSpec(TypeSpec):
    """The type of an `IndexedSlices`. `shape` is that of the whole tensor."""

    __module__ = "tensorflow.python.framework.indexed_slices"

    def __init__(
        self,
        shape: Any = None,
        dtype: Any = dtypes.float32,
        indices_dtype: Any = dtypes.int64,
        dense_shape_dtype: Any = None,
        indices_shape: Any = None,
    ) -> None:
        self._shape = TensorShape(shape)
        self._values_dtype = as_dtype(dtype)
        self._indices_dtype = as_dtype(indices_dtype)
        self._dense_shape_dtype = None if dense_shape_dtype is None else as_dtype(dense_shape_dtype)
        self._indices_shape = TensorShape(indices_shape).with_rank(1)

    @property
    def value_type(self) -> Any:
        """`tf.IndexedSlices`."""
        return IndexedSlices

    def _serialize(self) -> tuple[Any, ...]:
        return (
            self._shape,
            self._values_dtype,
            self._indices_dtype,
            self._dense_shape_dtype,
            self._indices_shape,
        )

    @property
    def _component_specs(self) -> tuple[TensorSpec, ...]:
        values = TensorSpec(self._indices_shape.concatenate(self._shape[1:]), self._values_dtype)
        indices = TensorSpec(self._indices_shape, self._indices_dtype)
        if self._dense_shape_dtype is None:
            return values, indices
        return values, indices, TensorSpec([self._shape.rank], self._dense_shape_dtype)

    def _to_components(self, value: IndexedSlices) -> tuple[Any, ...]:
        parts = value.values, value.indices, value.dense_shape
        return parts[:2] if value.dense_shape is None else parts

    def _from_components(self, components: Any) -> IndexedSlices:
        return IndexedSlices(*components)
