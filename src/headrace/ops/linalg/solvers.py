"""Square linear systems: inverses, triangular solves, and the Cholesky and LU factors."""

from __future__ import annotations

import contextlib
import math
from typing import Any

import numpy as np

from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import INDEX, DType, as_dtype, float16, int32
from headrace.core.op import Call, Op
from headrace.core.shape import Shape
from headrace.core.static import require_value
from headrace.core.tensor import Array, Tensor
from headrace.ops import arithmetic, assertions, creation, diagonals, gather, shapes, sorting
from headrace.ops.elementwise import widened
from headrace.ops.linalg import matrices
from headrace.ops.linalg.matrices import LAPACK_TYPES, inner, outer
from headrace.ops.linalg.threads import on_one_thread

_SYSTEM = "(matrix: T, rhs: T) -> output: T"
_TRIANGLE = {"lower": True, "adjoint": False}
_SMALL_ORDER = 32  # up to here, a step per row for a whole batch can beat a call per matrix

MatrixInverse = Op(
    "MatrixInverse(input: T) -> output: T", attrs={"adjoint": False}, T=LAPACK_TYPES | {float16}
)
MatrixSolve = Op(f"MatrixSolve{_SYSTEM}", attrs={"adjoint": False}, T=LAPACK_TYPES)
MatrixTriangularSolve = Op(f"MatrixTriangularSolve{_SYSTEM}", attrs=_TRIANGLE, T=LAPACK_TYPES)
BandedTriangularSolve = Op(f"BandedTriangularSolve{_SYSTEM}", attrs=_TRIANGLE, T=LAPACK_TYPES)
Cholesky = Op("Cholesky(input: T) -> output: T", T=LAPACK_TYPES)
Lu = Op(
    "Lu(input: T) -> lu: T, p: output_idx_type",
    attrs={"output_idx_type": int32},
    T=LAPACK_TYPES,
    output_idx_type=INDEX,
)

MatrixInverse.shape(matrices.square_shape)
Cholesky.shape(matrices.square_shape)


def _invert_one(x: Array) -> Array:
    factors, pivots, singular = matrices.lapack("getrf", x.dtype)(x.T)
    if singular:
        raise matrices.not_invertible()
    return matrices.lapack("getri", x.dtype)(factors, pivots, lwork=64 * len(x), overwrite_lu=True)[0].T


@MatrixInverse.kernel
@on_one_thread
def _inverse_kernel(x: Array, adjoint: bool) -> Array:
    x = widened(x)
    try:
        inverse = matrices.each_matrix(_invert_one, x, x) if matrices.is_large(x) else np.linalg.inv(x)
    except np.linalg.LinAlgError:
        raise matrices.not_invertible() from None
    return matrices.adjoint_array(inverse) if adjoint else inverse


@MatrixInverse.gradient
def _inverse_gradient(call: Call, grad: Tensor) -> list[Tensor]:
    inverse = call.outputs[0]
    cotangent = -inner(inverse, outer(grad, inverse))
    return [diagonals.adjoint(cotangent) if call.attrs["adjoint"] else cotangent]


def _solution_shape(batch: Shape, order: int | None, rhs: Tensor, broadcasts: bool) -> Shape:
    rhs_batch, rows, columns = matrices.split_shape(rhs, "rhs")
    rows = matrices.agreed(order, rows, "the rows of `matrix` and `rhs`")
    if not broadcasts:
        return matrices.batched(matrices.same_batch(batch, rhs_batch), rows, columns)
    return matrices.batched(shapes.broadcast_shapes(batch, rhs_batch), rows, columns)


@MatrixSolve.shape
def _solve_shape(matrix: Tensor, rhs: Tensor, adjoint: bool) -> Shape:
    return _solution_shape(*matrices.split_square(matrix, "matrix"), rhs, broadcasts=False)


def _solve_one(matrix: Array, rhs: Array) -> Array:
    *_, solution, singular = matrices.lapack("gesv", rhs.dtype)(matrix, rhs)
    if singular:
        raise matrices.not_invertible()
    return solution


@MatrixSolve.kernel
@on_one_thread
def _solve_kernel(matrix: Array, rhs: Array, adjoint: bool) -> Array:
    matrix = matrices.adjoint_array(matrix) if adjoint else matrix
    if matrices.is_large(matrix):
        return matrices.each_matrix(_solve_one, rhs, matrix, rhs)
    try:
        return np.linalg.solve(matrix, rhs)
    except np.linalg.LinAlgError:
        raise matrices.not_invertible() from None


@MatrixSolve.gradient
@MatrixTriangularSolve.gradient
def _solve_gradient(call: Call, grad: Tensor) -> list[Tensor | None]:
    (matrix, rhs), solution, adjoint = call.inputs, call.outputs[0], call.attrs["adjoint"]
    of_rhs, of_matrix = call.op(matrix, grad, **{**call.attrs, "adjoint": not adjoint}), None
    if call.needs[0]:
        of_matrix = -(outer(solution, of_rhs) if adjoint else outer(of_rhs, solution))
    if call.op is MatrixSolve:
        return [of_matrix, of_rhs]
    if of_matrix is not None:
        triangle = matrices.lower_part if call.attrs["lower"] else matrices.upper_part
        of_matrix = arithmetic.unbroadcast(triangle(of_matrix), matrix)
    return [of_matrix, arithmetic.unbroadcast(of_rhs, rhs)]


@MatrixTriangularSolve.shape
def _triangular_shape(matrix: Tensor, rhs: Tensor, **attrs: bool) -> Shape:
    return _solution_shape(*matrices.split_square(matrix, "matrix"), rhs, broadcasts=True)


def _substitute(matrix: Array, rhs: Array, lower: bool) -> Array:
    """Solves a whole batch a row at a time."""
    order, solution = matrix.shape[-1], np.empty(rhs.shape, rhs.dtype)
    for row in range(order) if lower else reversed(range(order)):
        solved = slice(row) if lower else slice(row + 1, None)
        known = np.einsum("...k,...kj->...j", matrix[..., row, solved], solution[..., solved, :])
        solution[..., row, :] = (rhs[..., row, :] - known) / matrix[..., row, row, None]
    return solution


@MatrixTriangularSolve.kernel
@on_one_thread
def _triangular_kernel(matrix: Array, rhs: Array, lower: bool, adjoint: bool) -> Array:
    if adjoint:
        matrix, lower = matrices.adjoint_array(matrix), not lower
    batch, order = rhs.shape[:-2], matrix.shape[-1]
    if matrix.shape[:-2] != batch:
        batch = np.broadcast_shapes(matrix.shape[:-2], batch)
        matrix = np.broadcast_to(matrix, (*batch, order, order))
        rhs = np.broadcast_to(rhs, (*batch, *rhs.shape[-2:]))
    if order <= _SMALL_ORDER and math.prod(batch) > 4 * order:
        return _substitute(matrix, rhs, lower)
    # BLAS reads by columns, so the transposed system is solved from the right, with no copies.
    trsm = matrices.scipy_linalg().get_blas_funcs("trsm", dtype=rhs.dtype)
    return matrices.each_matrix(lambda a, b: trsm(1, a.T, b.T, side=1, lower=not lower).T, rhs, matrix, rhs)


@BandedTriangularSolve.shape
def _banded_shape(matrix: Tensor, rhs: Tensor, **attrs: bool) -> Shape:
    batch, _, order = matrices.split_shape(matrix, "bands")
    return _solution_shape(batch, order, rhs, broadcasts=True)


@BandedTriangularSolve.composite
def _banded(bands: Tensor, rhs: Tensor, lower: bool, adjoint: bool) -> Tensor:
    count, order = require_value(shapes.shape_of(bands))[-2:]
    span = (1 - count, 0) if lower else (0, count - 1)
    stored = bands[..., 0, :] if count == 1 else bands
    dense = diagonals.diag(stored, k=span, num_rows=order, num_cols=order, align="LEFT_RIGHT")
    return MatrixTriangularSolve(dense, rhs, lower=lower, adjoint=adjoint)


def _cholesky_or_nan(x: Array) -> Array:
    # LAPACK stores columns, so on the transpose nothing has to be rearranged.
    factor, failed = matrices.lapack("potrf", x.dtype)(x.T, lower=False)
    return np.tril(np.full_like(x, np.nan)) if failed else factor.T


@Cholesky.kernel
@on_one_thread
def _cholesky_kernel(x: Array) -> Array:
    if not matrices.is_large(x):
        with contextlib.suppress(np.linalg.LinAlgError):
            return np.linalg.cholesky(x)
    return matrices.each_matrix(_cholesky_or_nan, x, x)


@Cholesky.gradient
def _cholesky_gradient(call: Call, grad: Tensor) -> list[Tensor]:
    """The Hermitian cotangent, as in TensorFlow, though only the lower triangle was read."""
    factor = call.outputs[0]
    middle = inner(factor, grad)
    middle = matrices.lower_part(middle) - 0.5 * matrices.diagonal_part(middle)
    half = MatrixTriangularSolve(factor, middle, adjoint=True)
    whole = MatrixTriangularSolve(factor, diagonals.adjoint(half), adjoint=True)
    return [0.5 * matrices.plus_adjoint(whole)]


@Lu.shape
def _lu_shape(x: Tensor, output_idx_type: DType) -> list[Shape]:
    batch, order = matrices.split_square(x)
    return [matrices.batched(batch, order, order), matrices.batched(batch, order)]


@Lu.kernel
@on_one_thread
def _lu_kernel(x: Array, output_idx_type: DType) -> list[Array]:
    factors, rows = np.empty_like(x), np.empty(x.shape[:-1], output_idx_type.numpy)
    for index in np.ndindex(x.shape[:-2]) if x.size else ():
        factors[index], swaps, singular = matrices.lapack("getrf", x.dtype)(x[index])
        if singular:
            raise matrices.not_invertible()
        order = list(range(len(swaps)))
        for row, other in enumerate(swaps.tolist()):
            order[row], order[other] = order[other], order[row]
        rows[index] = order
    return [factors, rows]


def _unit_lower(factors: Tensor) -> Tensor:
    return factors - matrices.upper_part(factors) + matrices.identity_for(factors)


def _permutation(rows: Tensor, like: Tensor) -> Tensor:
    """The matrices P for which `P @ x` takes these rows of x."""
    return creation.one_hot(rows, shapes.extent(like, -1), dtype=like.dtype)


def _unpermuted(x: Tensor, rows: Tensor) -> Tensor:
    if rows._shape is None or x._shape is None:
        return inner(_permutation(rows, x), x)
    return gather.gather(x, sorting.argsort(rows), axis=-2, batch_dims=len(rows._shape) - 1)


@Lu.gradient
def _lu_gradient(call: Call, grad: Tensor, of_rows: Any) -> list[Tensor]:
    factors, rows = call.outputs
    lower, upper = _unit_lower(factors), matrices.upper_part(factors)
    left = inner(lower, grad)
    middle = left - matrices.upper_part(left) + matrices.upper_part(outer(grad, upper))
    half = MatrixTriangularSolve(upper, diagonals.adjoint(middle), lower=False)
    return [_unpermuted(MatrixTriangularSolve(lower, diagonals.adjoint(half), adjoint=True), rows)]


def inv(input: Any, adjoint: bool = False, name: str | None = None) -> Tensor:
    """The inverse of each matrix, or of its adjoint. A singular one raises InvalidArgumentError."""
    return MatrixInverse(input, adjoint=bool(adjoint), name=name)


def solve(matrix: Any, rhs: Any, adjoint: bool = False, name: str | None = None) -> Tensor:
    """The x with `matrix @ x == rhs`, or with the matrix's adjoint in its place."""
    return MatrixSolve(matrix, rhs, adjoint=bool(adjoint), name=name)


def triangular_solve(
    matrix: Any, rhs: Any, lower: bool = True, adjoint: bool = False, name: str | None = None
) -> Tensor:
    """Like `solve`, but reads one triangle of `matrix`, and broadcasts the batches."""
    return MatrixTriangularSolve(matrix, rhs, lower=bool(lower), adjoint=bool(adjoint), name=name)


def banded_triangular_solve(
    bands: Any, rhs: Any, lower: bool = True, adjoint: bool = False, name: str | None = None
) -> Tensor:
    """Like `triangular_solve`, given the diagonals as rows, highest first, aligned LEFT_RIGHT."""
    return BandedTriangularSolve(bands, rhs, lower=bool(lower), adjoint=bool(adjoint), name=name)


def cholesky(input: Any, name: str | None = None) -> Tensor:
    """The lower triangular L with `L @ adjoint(L) == input`: NaN where that is not positive definite."""
    return Cholesky(input, name=name)


def cholesky_solve(chol: Any, rhs: Any, name: str | None = None) -> Tensor:
    """Like `solve`, given the matrix's Cholesky factor."""
    return MatrixTriangularSolve(chol, MatrixTriangularSolve(chol, rhs), adjoint=True, name=name)


def lu(input: Any, output_idx_type: Any = int32, name: str | None = None) -> matrices.Lu:
    """L (without its unit diagonal) and U in one matrix, and the rows p with `L @ U == input[p]`."""
    return matrices.Lu(*Lu(input, output_idx_type=as_dtype(output_idx_type), name=name))


def _lu_operands(lower_upper: Any, perm: Any, validate_args: bool) -> tuple[Tensor, Tensor]:
    factors, rows = convert_to_tensor(lower_upper), convert_to_tensor(perm, dtype_hint=int32)
    square = factors.shape.with_rank_at_least(2)
    if not (square[-1:].is_compatible_with(square[-2:-1]) and rows.shape.is_compatible_with(square[:-1])):
        raise ValueError(
            f"`lower_upper` and `perm` must have shapes [..., n, n] and [..., n], as from tf.linalg.lu, "
            f"not {factors.shape} and {rows.shape}."
        )
    if validate_args:
        assertions.assert_equal(shapes.shape(factors)[:-1], shapes.shape(rows), "`perm` does not fit.")
    return factors, rows


def lu_solve(
    lower_upper: Any, perm: Any, rhs: Any, validate_args: bool = False, name: str | None = None
) -> Tensor:
    """Like `solve`, given the results of `lu`. The batches broadcast."""
    factors, rows = _lu_operands(lower_upper, perm, validate_args)
    rhs = convert_to_tensor(rhs, dtype_hint=factors.dtype)
    if not rhs.shape.with_rank_at_least(2)[-2:-1].is_compatible_with(factors.shape[-1:]):
        raise ValueError(f"`rhs` of shape {rhs.shape} does not fit factors of shape {factors.shape}.")
    half = MatrixTriangularSolve(_unit_lower(factors), _permutation(rows, factors) @ rhs)
    return MatrixTriangularSolve(factors, half, lower=False, name=name)


def lu_matrix_inverse(
    lower_upper: Any, perm: Any, validate_args: bool = False, name: str | None = None
) -> Tensor:
    """Like `inv`, given the results of `lu`."""
    factors, rows = _lu_operands(lower_upper, perm, validate_args)
    return lu_solve(factors, rows, matrices.identity_for(factors), name=name)


def lu_reconstruct(
    lower_upper: Any, perm: Any, validate_args: bool = False, name: str | None = None
) -> Tensor:
    """The matrix that `lu` was given."""
    factors, rows = _lu_operands(lower_upper, perm, validate_args)
    return shapes.identity(_unpermuted(_unit_lower(factors) @ matrices.upper_part(factors), rows), name)
