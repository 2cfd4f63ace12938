"""The class SparseTensor, and its static type."""

from __future__ import annotations

from typing import Any

from headrace.core import dtypes
from headrace.core.composite import TypeSpec
from headrace.core.convert import convert_to_tensor
from headrace.core.dispatch import NotDense
from headrace.core.dtypes import DType, as_dtype
from headrace.core.shape import TensorShape, compatible
from headrace.core.spec import TensorSpec
from headrace.core.static import value_as_shape
from headrace.core.tensor import Tensor


class SparseTensor(NotDense):
    """A tensor of shape `dense_shape` that is zero, but for `values[i]` at the coordinates `indices[i]`."""

    __module__ = "tensorflow.python.framework.sparse_tensor"
    _to_dense_hint = "Convert it with tf.sparse.to_dense, or use the functions in tf.sparse."
    __array_priority__ = 100

    def __init__(self, indices: Any, values: Any, dense_shape: Any) -> None:
        self._indices = convert_to_tensor(indices, dtypes.int64)
        self._values = convert_to_tensor(values)
        self._dense_shape = convert_to_tensor(dense_shape, dtypes.int64)
        count, rank = self._values._shape, self._dense_shape._shape
        if not (
            compatible(count, (None,))
            and compatible(rank, (None,))
            and compatible(self._indices._shape, (count or (None,)) + (rank or (None,)))
        ):
            raise ValueError(
                "A SparseTensor needs `indices` of shape [n, rank], `values` of shape [n] and "
                f"`dense_shape` of shape [rank], not {self._indices.shape}, {self._values.shape} and "
                f"{self._dense_shape.shape}."
            )
        sizes = value_as_shape(self._dense_shape)
        self._static_shape = TensorShape(sizes and [None if size == -1 else size for size in sizes])

    @classmethod
    def from_value(cls, sparse_tensor_value: Any) -> SparseTensor:
        """A new SparseTensor with the same parts."""
        value = as_sparse(sparse_tensor_value)
        return cls(value.indices, value.values, value.dense_shape)

    @property
    def indices(self) -> Tensor:
        """The coordinates of each value, as the rows of an int64 matrix."""
        return self._indices

    @property
    def values(self) -> Tensor:
        """The stored elements, as a vector."""
        return self._values

    @property
    def dense_shape(self) -> Tensor:
        """The shape, as an int64 vector."""
        return self._dense_shape

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._values.dtype

    @property
    def shape(self) -> TensorShape:
        """What is statically known of `dense_shape`."""
        return self._static_shape

    def get_shape(self) -> TensorShape:
        """The same as `shape`."""
        return self._static_shape

    def set_shape(self, shape: Any) -> None:
        """Add to what is known of the shape."""
        self._static_shape = self._static_shape.merge_with(shape)

    @property
    def op(self) -> Any:
        """The node that makes `values`."""
        return self._values.op

    @property
    def graph(self) -> Any:
        """The graph that holds the parts."""
        return self._indices.graph

    def with_values(self, new_values: Any) -> SparseTensor:
        """Other values at the same coordinates."""
        return with_shape(SparseTensor(self._indices, new_values, self._dense_shape), self._static_shape)

    def __mul__(self, dense: Any) -> SparseTensor:
        return self.with_values(self._values * self._aligned(dense))

    def __truediv__(self, dense: Any) -> SparseTensor:
        return self.with_values(self._values / self._aligned(dense))

    def _aligned(self, dense: Any) -> Tensor:
        from headrace.ops.sparse import arithmetic

        return arithmetic.values_at(self, convert_to_tensor(dense, self.dtype))

    def __repr__(self) -> str:
        parts = f"indices={self._indices!s}, values={self._values!s}, dense_shape={self._dense_shape!s}"
        return f"SparseTensor({parts})"

    def _map_values(self, function: Any) -> SparseTensor:
        return self.with_values(function(self._values))

    def _dispatch(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        from headrace.ops.sparse import overloads

        return overloads.call(target, args, kwargs)

    @property
    def _type_spec(self) -> SparseTensorSpec:
        return SparseTensorSpec(self._static_shape, self.dtype)


def as_sparse(value: Any) -> SparseTensor:
    """`value` itself. Raises TypeError unless it is a SparseTensor."""
    if not isinstance(value, SparseTensor):
        raise TypeError(f"A SparseTensor is needed, not a {type(value).__name__}. See tf.sparse.from_dense.")
    return value


def with_shape(x: SparseTensor, shape: Any) -> SparseTensor:
    """`x`, which is new, with more known of its shape."""
    x.set_shape(shape)
    return x


class SparseTensorSpec(TypeSpec):
    """The type of a `SparseTensor`. `shape` is that of the whole tensor."""

    __module__ = "tensorflow.python.framework.sparse_tensor"

    def __init__(self, shape: Any = None, dtype: Any = dtypes.float32) -> None:
        self._shape, self._dtype = TensorShape(shape), as_dtype(dtype)

    @classmethod
    def from_value(cls, value: SparseTensor) -> SparseTensorSpec:
        """The spec that describes `value`."""
        return as_sparse(value)._type_spec

    @property
    def shape(self) -> TensorShape:
        """What is known of the shape."""
        return self._shape

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._dtype

    @property
    def value_type(self) -> Any:
        """`tf.SparseTensor`."""
        return SparseTensor

    def _serialize(self) -> tuple[Any, ...]:
        return self._shape, self._dtype

    @property
    def _component_specs(self) -> list[TensorSpec]:
        rank = self._shape.rank
        values = TensorSpec([None], self._dtype)
        return [TensorSpec([None, rank], dtypes.int64), values, TensorSpec([rank], dtypes.int64)]

    def _to_components(self, value: SparseTensor) -> list[Tensor]:
        return [value.indices, value.values, value.dense_shape]

    def _from_components(self, components: Any) -> SparseTensor:
        result = SparseTensor(*components)
        return with_shape(result, self._shape) if result.shape.is_compatible_with(self._shape) else result

    def _batch(self, batch_size: int | None) -> SparseTensorSpec:
        return SparseTensorSpec(TensorShape([batch_size]) + self._shape, self._dtype)

    def _unbatch(self) -> SparseTensorSpec:
        return SparseTensorSpec(self._shape.with_rank_at_least(1)[1:], self._dtype)
