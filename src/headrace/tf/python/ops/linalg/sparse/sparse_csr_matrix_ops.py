"""A private path: see `tf/python`."""

from headrace.compat.csr import (
    csr_sparse_matrix_to_sparse_tensor,
    sparse_matrix_sparse_mat_mul,
    sparse_tensor_to_csr_sparse_matrix,
)
