"""tf.compat.v1.sparse."""

from headrace.compat.v1 import sparse_concat as concat
from headrace.compat.v1 import sparse_placeholder as placeholder
from headrace.compat.v1_parameters import older as _older
from headrace.tf import sparse as _sparse
from headrace.tf.compat.v1._successors import successors as _successors
from headrace.tf.sparse import sparse_dense_matmul as matmul

_SEGMENTS = "data indices segment_ids name num_segments sparse_gradient"

add = _older(_sparse.add, "a b threshold thresh>threshold")
segment_mean = _older(_sparse.segment_mean, _SEGMENTS)
segment_sqrt_n = _older(_sparse.segment_sqrt_n, _SEGMENTS)
segment_sum = _older(_sparse.segment_sum, _SEGMENTS)

__getattr__ = _successors(__name__)
