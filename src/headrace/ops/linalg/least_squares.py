"""Rectangular and rank-deficient systems: least squares, the pseudo-inverse and the rank."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import float64, int32
from headrace.core.op import Op
from headrace.core.shape import Shape
from headrace.core.static import get_static_value
from headrace.core.tensor import Tensor
from headrace.ops import (
    arithmetic,
    assertions,
    casts,
    comparison,
    control_flow,
    diagonals,
    reductions,
    shapes,
)
from headrace.ops.linalg import decompositions, matrices, solvers
from headrace.ops.linalg.matrices import LAPACK_TYPES, inner, outer

MatrixSolveLs = Op(
    "MatrixSolveLs(matrix: T, rhs: T, l2_regularizer: float64) -> output: T",
    attrs={"fast": True},
    T=LAPACK_TYPES,
)


def _rounding_level(x: Tensor) -> Tensor:
    """The share of the largest singular value that rounding alone may give the smallest."""
    longer = arithmetic.maximum(shapes.extent(x, -2), shapes.extent(x, -1))
    return casts.cast(longer, x.dtype.real_dtype) * float(np.finfo(x.dtype.numpy).eps)


def _kept_inverses(s: Tensor, share: Tensor) -> Tensor:
    """1 / s where s is over `share` of the largest, else 0."""
    dropped = s <= share[..., None] * reductions.reduce_max(s, -1, keepdims=True)
    return 1.0 / comparison.SelectV2(dropped, np.inf, s)


def _pseudo_inverse(x: Tensor, share: Tensor) -> Tensor:
    """The pseudo-inverse, differentiable at constant rank even where singular values are equal.

    For any bases L and R of the column and row spaces it is `R @ inv(L^H @ x @ R) @ L^H`. Here they are
    the singular vectors, held fixed, plus terms that are zero in value but follow a change in `x`.
    """
    fixed = shapes.stop_gradient(x)
    s, u, v = decompositions.svd(fixed)
    inverses = casts.cast(_kept_inverses(s, share), x.dtype)[..., None, :]
    kept, change = casts.cast(comparison.not_equal(inverses, 0.0), x.dtype), x - fixed
    left, right = u * kept + change @ v * inverses, v * kept + inner(change, u) * inverses
    core = inner(left, x @ right) + diagonals.diag(1.0 - kept[..., 0, :])
    return right @ solvers.solve(core, diagonals.adjoint(left))


def _real_matrix(a: Any, validate_args: bool) -> Tensor:
    x = convert_to_tensor(a)
    if not x.dtype.is_floating:
        raise TypeError(f"`a` must hold real floats, not {x.dtype.name}. Use tf.cast(a, tf.float32).")
    x.shape.with_rank_at_least(2)
    if validate_args:
        assertions.assert_rank_at_least(x, 2)
    return x


def pinv(a: Any, rcond: Any = None, validate_args: bool = False, name: str | None = None) -> Tensor:
    """The Moore-Penrose inverse. Singular values up to `rcond` times the largest count as zero."""
    x = _real_matrix(a, validate_args)
    if rcond is None:
        return shapes.identity(_pseudo_inverse(x, 10.0 * _rounding_level(x)), name)
    s, u, v = decompositions.svd(x)  # what is cut off may be far from zero, and then affects the gradient
    inverses = _kept_inverses(s, convert_to_tensor(rcond, x.dtype))
    return shapes.identity(outer(v * inverses[..., None, :], u), name)


def matrix_rank(a: Any, tol: Any = None, validate_args: bool = False, name: str | None = None) -> Tensor:
    """How many singular values are over `tol`, which by default is the level of rounding errors."""
    x = _real_matrix(a, validate_args)
    s = decompositions.svd(x, compute_uv=False)
    if tol is None:
        tol = _rounding_level(x) * reductions.reduce_max(s, -1, keepdims=True)
    return reductions.reduce_sum(casts.cast(s > tol, int32), -1, name=name)


@MatrixSolveLs.shape
def _least_squares_shape(matrix: Tensor, rhs: Tensor, l2_regularizer: Tensor, fast: bool) -> Shape:
    batch, rows, unknowns = matrices.split_shape(matrix, "matrix")
    rhs_batch, rhs_rows, columns = matrices.split_shape(rhs, "rhs")
    matrices.agreed(rows, rhs_rows, "the rows of `matrix` and `rhs`")
    return matrices.batched(matrices.same_batch(batch, rhs_batch), unknowns, columns)


@MatrixSolveLs.composite
def _least_squares(matrix: Tensor, rhs: Tensor, l2_regularizer: Tensor, fast: bool) -> Tensor:
    if not fast:
        return _pseudo_inverse(matrix, _rounding_level(matrix)) @ rhs

    def solve(gram: Tensor, target: Tensor) -> Tensor:
        ridge = casts.cast(l2_regularizer, gram.dtype) * matrices.identity_for(gram)
        return solvers.cholesky_solve(solvers.cholesky(gram + ridge), target)

    return control_flow.cond(
        convert_to_tensor(shapes.extent(matrix, -2) >= shapes.extent(matrix, -1)),
        lambda: solve(inner(matrix, matrix), inner(matrix, rhs)),
        lambda: inner(matrix, solve(outer(matrix, matrix), rhs)),
    )


def lstsq(
    matrix: Any, rhs: Any, l2_regularizer: Any = 0.0, fast: bool = True, name: str | None = None
) -> Tensor:
    """The shortest x that minimizes `|matrix @ x - rhs|^2 + l2_regularizer * |x|^2`.

    `fast` solves the normal equations, which needs full rank. Without it any rank will do.
    """
    matrix = convert_to_tensor(matrix)
    rhs, weight = convert_to_tensor(rhs, matrix.dtype), convert_to_tensor(l2_regularizer, dtype_hint=float64)
    if fast:
        return shapes.identity(_least_squares(matrix, rhs, weight, fast), name)
    if get_static_value(weight) != 0:
        raise ValueError("`l2_regularizer` applies only with fast=True. Leave it out, or use fast=True.")
    return MatrixSolveLs(matrix, rhs, casts.cast(weight, float64), fast=False, name=name)
