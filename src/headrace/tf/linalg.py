"""tf.linalg: products, norms, decompositions and solvers."""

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
from headrace.ops.linalg.decompositions import eig, eigh, eigvals, eigvalsh, qr, svd
from headrace.ops.linalg.determinants import det, logdet, slogdet
from headrace.ops.linalg.functions import expm, logm, sqrtm
from headrace.ops.linalg.least_squares import lstsq, matrix_rank, pinv
from headrace.ops.linalg.operator import LinearOperator
from headrace.ops.linalg.operator_kinds import (
    LinearOperatorAdjoint,
    LinearOperatorComposition,
    LinearOperatorDiag,
    LinearOperatorFullMatrix,
    LinearOperatorIdentity,
    LinearOperatorInversion,
    LinearOperatorLowerTriangular,
    LinearOperatorScaledIdentity,
)
from headrace.ops.linalg.solvers import (
    banded_triangular_solve,
    cholesky,
    cholesky_solve,
    inv,
    lu,
    lu_matrix_inverse,
    lu_reconstruct,
    lu_solve,
    solve,
    triangular_solve,
)
from headrace.ops.linalg.tridiagonal import eigh_tridiagonal, tridiagonal_matmul, tridiagonal_solve
from headrace.ops.matmul import cross, matmul, matvec, tensordot
from headrace.ops.norms import global_norm, l2_normalize, norm, normalize
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
