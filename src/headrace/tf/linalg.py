"""tf.linalg: products, norms and the structure of matrices."""

from headrace.ops.creation import eye
from headrace.ops.diagonals import (
    adjoint,
    band_part,
    diag,
    diag_part,
    matrix_transpose,
    set_diag,
    tensor_diag,
    tensor_diag_part,
    trace,
)
from headrace.ops.einsum import einsum
from headrace.ops.matmul import cross, matmul, matvec, tensordot
from headrace.ops.norms import global_norm, l2_normalize, norm, normalize
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
