"""Determinants and their logarithms."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.core.op import Call, Op
from headrace.core.tensor import Tensor
from headrace.ops import arithmetic, casts, comparison, control_flow, diagonals, reductions, scans, unary
from headrace.ops.linalg import decompositions, matrices, solvers
from headrace.ops.linalg.matrices import LAPACK_TYPES, per_matrix
from headrace.ops.linalg.threads import on_one_thread

MatrixDeterminant = Op("MatrixDeterminant(input: T) -> output: T", T=LAPACK_TYPES)
LogMatrixDeterminant = Op("LogMatrixDeterminant(input: T) -> sign: T, log_abs_determinant: T", T=LAPACK_TYPES)

MatrixDeterminant.shape(lambda x: matrices.split_square(x)[0])
MatrixDeterminant.kernel(on_one_thread(np.linalg.det))
LogMatrixDeterminant.shape(lambda x: [matrices.split_square(x)[0]] * 2)
LogMatrixDeterminant.kernel(on_one_thread(np.linalg.slogdet))


def _cofactors_by_svd(x: Tensor) -> Tensor:
    """The conjugated cofactors, with no division, so singular matrices have them too."""
    s, u, v = decompositions.Svd(x)
    others = scans.cumprod(s, -1, exclusive=True) * scans.cumprod(s, -1, exclusive=True, reverse=True)
    phase = casts.conj(MatrixDeterminant(u)) * MatrixDeterminant(v)
    return per_matrix(phase) * matrices.outer(u * others[..., None, :], v)


@MatrixDeterminant.gradient
def _determinant_gradient(call: Call, grad: Tensor) -> list[Tensor]:
    x, determinant = call.inputs[0], call.outputs[0]
    cofactors = control_flow.cond(
        reductions.reduce_any(comparison.equal(determinant, 0.0)),
        lambda: _cofactors_by_svd(x),
        lambda: per_matrix(casts.conj(determinant)) * solvers.inv(x, adjoint=True),
    )
    return [per_matrix(grad) * cofactors]


@LogMatrixDeterminant.gradient
def _log_determinant_gradient(call: Call, of_sign: Tensor, of_log: Tensor) -> list[Tensor]:
    x = call.inputs[0]
    if x.dtype.is_complex:  # the sign is then a phase, which moves smoothly
        of_log = casts.complex(casts.real(of_log), casts.imag(of_sign * casts.conj(call.outputs[0])))
    return [per_matrix(of_log) * solvers.inv(x, adjoint=True)]


def det(input: Any, name: str | None = None) -> Tensor:
    """The determinant of each matrix. Its gradient is right at singular matrices too."""
    return MatrixDeterminant(input, name=name)


def slogdet(input: Any, name: str | None = None) -> matrices.LogMatrixDeterminant:
    """The sign of each determinant, and the logarithm of its magnitude."""
    return matrices.LogMatrixDeterminant(*LogMatrixDeterminant(input, name=name))


def logdet(matrix: Any, name: str | None = None) -> Tensor:
    """The logarithm of the determinant of a positive definite matrix. For others, use `slogdet`."""
    diagonal = diagonals.diag_part(solvers.cholesky(matrix))
    return arithmetic.multiply(reductions.reduce_sum(unary.log(diagonal), -1), 2.0, name)
