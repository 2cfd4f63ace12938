"""tf.sparse."""

from headrace.ops.sparse.arithmetic import (
    add,
    map_values,
    maximum,
    minimum,
    reduce_max,
    reduce_sum,
    sampled_addmm,
    softmax,
    sparse_dense_matmul,
)
from headrace.ops.sparse.counts import bincount
from headrace.ops.sparse.lookup import segment_mean, segment_sqrt_n, segment_sum
from headrace.ops.sparse.ordering import from_dense, reorder
from headrace.ops.sparse.structure import (
    concat,
    expand_dims,
    eye,
    fill_empty_rows,
    mask,
    reset_shape,
    reshape,
    retain,
    split,
    to_dense,
    to_indicator,
    transpose,
)
from headrace.ops.sparse.structure import slice_ as slice
from headrace.ops.sparse.tensor import SparseTensor
from headrace.text.crosses import sparse_cross as cross
from headrace.text.crosses import sparse_cross_hashed as cross_hashed
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
