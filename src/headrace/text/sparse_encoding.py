"""Sparse tensors as three serialized tensors: indices, values and shape."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import DType, as_dtype
from headrace.core.errors import Invalid
from headrace.core.op import REQUIRED
from headrace.core.tensor import Array, Tensor
from headrace.ops.sparse.tensor import SparseTensor, as_sparse
from headrace.text.encodings import STORABLE, parse_array, serialize_array
from headrace.text.kernels import host_op, objects

_PARTS = "sparse_indices: int64, sparse_values: T, sparse_shape: int64"
_OPTIONS: dict[str, Any] = {"attrs": {"out_type": dtypes.string}, "T": STORABLE, "out_type": {dtypes.string}}
SerializeSparse = host_op(f"SerializeSparse({_PARTS}) -> serialized_sparse: out_type", **_OPTIONS)
SerializeManySparse = host_op(f"SerializeManySparse({_PARTS}) -> serialized_sparse: out_type", **_OPTIONS)
DeserializeManySparse = host_op(
    "DeserializeManySparse(serialized_sparse: string) -> "
    "sparse_indices: int64, sparse_values: dtype, sparse_shape: int64",
    attrs={"dtype": REQUIRED},
    dtype=STORABLE,
)

SerializeSparse.shape(lambda *parts, out_type: (3,))
SerializeSparse.kernel(lambda *parts, out_type: objects(map(serialize_array, parts)))
SerializeManySparse.shape(lambda *parts, out_type: (None, 3))
DeserializeManySparse.shape(lambda serialized, dtype: [(None, None), (None,), (None,)])


@SerializeManySparse.kernel
def _serialize_rows_kernel(indices: Array, values: Array, shape: Array, out_type: DType) -> Array:
    if len(shape) < 2:
        raise Invalid(f"the sparse tensor needs a batch axis and another, but has the shape {shape}.")
    if ((indices[:, 0] < 0) | (indices[:, 0] >= shape[0])).any():
        raise Invalid(f"an index is outside the {shape[0]} rows.")
    order = np.argsort(indices[:, 0], kind="stable")
    rows = np.split(order, np.searchsorted(indices[order, 0], np.arange(1, shape[0])))[: shape[0]]
    parts = [part for row in rows for part in (indices[row, 1:], values[row], shape[1:])]
    return objects(map(serialize_array, parts), (len(rows), 3))


@DeserializeManySparse.kernel
def _deserialize_kernel(serialized: Array, dtype: DType) -> list[Array]:
    if serialized.ndim != 2 or serialized.shape[1] != 3 or not len(serialized):
        raise Invalid(f"`serialized_sparse` must have the shape [1 or more, 3], not {serialized.shape}.")
    indices, values, shapes = (
        [parse_array(each, kind) for each in column]
        for column, kind in zip(serialized.T, (dtypes.int64, dtype, dtypes.int64))
    )
    numbered = [np.insert(each, 0, row, axis=1) for row, each in enumerate(indices)]
    return [np.concatenate(numbered), np.concatenate(values), np.array([len(shapes), *np.max(shapes, 0)])]


def _serialize(op: Any, sp_input: Any, out_type: Any, name: str | None) -> Tensor:
    sparse = as_sparse(sp_input)
    return op(sparse.indices, sparse.values, sparse.dense_shape, out_type=as_dtype(out_type), name=name)


def serialize_sparse(sp_input: Any, out_type: Any = dtypes.string, name: str | None = None) -> Tensor:
    """A sparse tensor as three strings."""
    return _serialize(SerializeSparse, sp_input, out_type, name)


def serialize_many_sparse(sp_input: Any, out_type: Any = dtypes.string, name: str | None = None) -> Tensor:
    """Each row of a sparse tensor as three strings."""
    return _serialize(SerializeManySparse, sp_input, out_type, name)


def deserialize_many_sparse(
    serialized_sparse: Any, dtype: Any, rank: int | None = None, name: str | None = None
) -> SparseTensor:
    """Serialized sparse tensors, stacked into one."""
    indices, values, shape = DeserializeManySparse(serialized_sparse, dtype=as_dtype(dtype), name=name)
    indices.set_shape([None, rank])
    shape.set_shape([rank])
    return SparseTensor(indices, values, shape)
