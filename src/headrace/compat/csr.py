"""Products of two sparse matrices, which Keras reaches through TensorFlow's private CSR ops."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import as_dtype
from headrace.core.errors import Invalid
from headrace.core.op import REQUIRED, Op
from headrace.core.tensor import Array, Tensor, boxed

_TYPES = frozenset({dtypes.float32, dtypes.float64, dtypes.complex64, dtypes.complex128})


class _Matrices(NamedTuple):
    """A sparse matrix, or a batch of them laid along the diagonal of one SciPy matrix."""

    blocks: Any
    shape: tuple[int, ...]


class SparseParts(NamedTuple):
    """The components of a `SparseTensor`."""

    indices: Tensor
    values: Tensor
    dense_shape: Tensor


SparseTensorToCSRSparseMatrix = Op(
    "SparseTensorToCSRSparseMatrix(indices: int64, values: T, dense_shape: int64) -> sparse_matrix: variant",
    T=_TYPES,
)
SparseMatrixSparseMatMul = Op(
    "SparseMatrixSparseMatMul(a: variant, b: variant) -> c: variant", attrs={"type": REQUIRED}, type=_TYPES
)
CSRSparseMatrixToSparseTensor = Op(
    "CSRSparseMatrixToSparseTensor(sparse_matrix: variant)"
    " -> indices: int64, values: type, dense_shape: int64",
    attrs={"type": REQUIRED},
    type=_TYPES,
)
SparseTensorToCSRSparseMatrix.shape(lambda indices, values, dense_shape: ())
SparseMatrixSparseMatMul.shape(lambda a, b, type: ())
CSRSparseMatrixToSparseTensor.shape(lambda sparse_matrix, type: [(None, None), (None,), (None,)])


@SparseTensorToCSRSparseMatrix.kernel
def _compress(indices: Array, values: Array, dense_shape: Array) -> Array:
    from scipy.sparse import csr_array

    shape = tuple(dense_shape.tolist())
    if len(shape) not in (2, 3):
        raise Invalid(f"the sparse tensor must be a matrix or a batch of them, not of shape {shape}.")
    if np.any((indices < 0) | (indices >= dense_shape)):
        raise Invalid(f"an index lies outside the shape {shape}.")
    count, batch = (shape[0], indices[:, :1]) if len(shape) == 3 else (1, 0)
    places = indices[:, -2:] + batch * dense_shape[-2:]
    return boxed(_Matrices(csr_array((values, places.T), (count * shape[-2], count * shape[-1])), shape))


@SparseMatrixSparseMatMul.kernel
def _multiply(a: Array, b: Array, type: Any) -> Array:
    left, right = a.item(), b.item()
    if left.shape[:-2] != right.shape[:-2] or left.shape[-1] != right.shape[-2]:
        raise Invalid(f"cannot multiply sparse matrices of shapes {left.shape} and {right.shape}.")
    return boxed(_Matrices(left.blocks @ right.blocks, left.shape[:-1] + right.shape[-1:]))


@CSRSparseMatrixToSparseTensor.kernel
def _expand(sparse_matrix: Array, type: Any) -> list[Any]:
    blocks, shape = sparse_matrix.item()
    entries = blocks.sorted_indices().tocoo()
    batch, rows = np.divmod(entries.row, shape[-2])
    indices = np.stack([batch, rows, entries.col % shape[-1]], axis=1)
    return [indices[:, -len(shape) :], entries.data, shape]


def sparse_tensor_to_csr_sparse_matrix(indices: Any, values: Any, dense_shape: Any) -> Tensor:
    """A sparse matrix, or a batch of them, in compressed rows."""
    return SparseTensorToCSRSparseMatrix(indices, values, dense_shape)


def sparse_matrix_sparse_mat_mul(a: Tensor, b: Tensor, type: Any) -> Tensor:
    """The product of two compressed matrices."""
    return SparseMatrixSparseMatMul(a, b, type=as_dtype(type))


def csr_sparse_matrix_to_sparse_tensor(sparse_matrix: Tensor, type: Any) -> SparseParts:
    """The coordinates, values and shape of a compressed matrix."""
    return SparseParts(*CSRSparseMatrixToSparseTensor(sparse_matrix, type=as_dtype(type)))
