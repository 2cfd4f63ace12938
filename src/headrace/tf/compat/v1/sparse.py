"""tf.compat.v1.sparse."""

from headrace.compat.v1 import sparse_concat as concat
from headrace.compat.v1 import sparse_placeholder as placeholder
from headrace.tf.compat.v1._successors import successors as _successors
from headrace.tf.sparse import sparse_dense_matmul as matmul

__getattr__ = _successors(__name__)
