"""Tridiagonal matrices. In the compact form, the rows are the diagonals above, on and below the main one."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.core.convert import convert_to_tensor
from headrace.core.errors import Invalid
from headrace.core.op import Call, Op
from headrace.core.shape import Shape
from headrace.core.tensor import Array, Tensor
from headrace.ops import casts, creation, gather, joining, machine_code, reductions, shapes
from headrace.ops.diagonals import diag, diag_part, matrix_transpose
from headrace.ops.linalg import decompositions, matrices
from headrace.ops.linalg.matrices import LAPACK_TYPES

TridiagonalSolve = Op(
    "TridiagonalSolve(diagonals: T, rhs: T) -> output: T",
    attrs={"partial_pivoting": True, "perturb_singular": False},
    T=LAPACK_TYPES,
)
TridiagonalMatMul = Op(
    "TridiagonalMatMul(superdiag: T, maindiag: T, subdiag: T, rhs: T) -> output: T", T=LAPACK_TYPES
)

_MANY = 4096  # elements of a right-hand side, from which it pays to load machine code


def _result_shape(bands: Tensor, count: int, rhs: Tensor) -> Shape:
    batch, given, order = matrices.split_shape(bands, "diagonals")
    rhs_batch, rows, columns = matrices.split_shape(rhs, "rhs")
    matrices.agreed(given, count, "the diagonals given and needed")
    rows = matrices.agreed(order, rows, "the elements of a diagonal and the rows of `rhs`")
    return matrices.batched(matrices.same_batch(batch, rhs_batch), rows, columns)


@TridiagonalSolve.shape
def _solve_shape(diagonals: Tensor, rhs: Tensor, partial_pivoting: bool, perturb_singular: bool) -> Shape:
    if perturb_singular:
        raise Invalid("headrace has no `perturb_singular=True`. Add a small number to the main diagonal.")
    return _result_shape(diagonals, 3, rhs)


def _solve_one(bands: Array, rhs: Array) -> Any:
    if len(rhs) == 1:
        return rhs / bands[1] if bands[1, 0] else np.nan
    if rhs.size >= _MANY and rhs.dtype.kind == "f" and min(rhs.shape) >= 8:  # LAPACK goes down columns
        *factors, pivots, singular = matrices.lapack("gttrf", rhs.dtype)(
            bands[2, 1:], bands[1], bands[0, :-1]
        )
        return np.nan if singular else machine_code.loops("tridiagonal").solve(factors, pivots, rhs)
    *_, solution, singular = matrices.lapack("gtsv", rhs.dtype)(bands[2, 1:], bands[1], bands[0, :-1], rhs)
    return np.nan if singular else solution


TridiagonalSolve.kernel(lambda bands, rhs, **hints: matrices.each_matrix(_solve_one, rhs, bands, rhs))


def _next_rows(x: Tensor) -> Tensor:
    return joining.concat([x[..., 1:, :], creation.zeros_like(x[..., :1, :])], -2)


def _previous_rows(x: Tensor) -> Tensor:
    return joining.concat([creation.zeros_like(x[..., :1, :]), x[..., :-1, :]], -2)


@TridiagonalSolve.gradient
def _solve_gradient(call: Call, grad: Tensor) -> list[Tensor]:
    columns = matrix_transpose(call.inputs[0], conjugate=True)
    flipped = [_next_rows(columns[..., 2:]), columns[..., 1:2], _previous_rows(columns[..., :1])]
    of_rhs = TridiagonalSolve(matrix_transpose(joining.concat(flipped, -1)), grad, **call.attrs)
    x = casts.conj(call.outputs[0])
    sums = [reductions.reduce_sum(of_rhs * rows, -1) for rows in (_next_rows(x), x, _previous_rows(x))]
    return [-joining.stack(sums, -2), of_rhs]


@TridiagonalMatMul.shape
def _product_shape(above: Tensor, main: Tensor, below: Tensor, rhs: Tensor) -> Shape:
    _result_shape(above, 1, rhs)
    _result_shape(below, 1, rhs)
    return _result_shape(main, 1, rhs)


@TridiagonalMatMul.composite
def _product(above: Tensor, main: Tensor, below: Tensor, rhs: Tensor) -> Tensor:
    above, main, below = (band[..., 0, :, None] for band in (above, main, below))
    # The unused ends are cut off, not multiplied by zero: they may hold anything.
    above, below = _next_rows(_previous_rows(above)), _previous_rows(_next_rows(below))
    return above * _next_rows(rhs) + main * rhs + below * _previous_rows(rhs)


def _compact(diagonals: Any, diagonals_format: str) -> Tensor:
    if diagonals_format == "compact":
        return convert_to_tensor(diagonals)
    if diagonals_format == "matrix":
        dense = convert_to_tensor(diagonals)
        if not dense.shape[-1:].is_compatible_with(dense.shape[-2:-1]):
            raise ValueError(f"A tridiagonal matrix must be square, not of shape {dense.shape}.")
        if dense.shape[-1:] == [1]:
            return joining.concat([creation.zeros_like(dense), dense, creation.zeros_like(dense)], -2)
        return diag_part(dense, k=(-1, 1), align="LEFT_RIGHT")
    if diagonals_format != "sequence":
        raise ValueError(
            f"`diagonals_format` is 'compact', 'sequence' or 'matrix', not {diagonals_format!r}."
        )
    if not isinstance(diagonals, list | tuple) or len(diagonals) != 3:
        raise ValueError("In the 'sequence' format, `diagonals` is three tensors: above, main and below.")
    above, main, below = map(convert_to_tensor, diagonals)
    order, zero = main.shape[-1], creation.zeros_like(main[..., :1])
    if order is not None and above.shape[-1] == order - 1:
        above = joining.concat([above, zero], -1)
    if order is not None and below.shape[-1] == order - 1:
        below = joining.concat([zero, below], -1)
    if not (above.shape.is_compatible_with(main.shape) and below.shape.is_compatible_with(main.shape)):
        raise ValueError(f"Diagonals of shapes {above.shape}, {main.shape} and {below.shape} do not fit.")
    return joining.stack([above, main, below], -2)


def tridiagonal_solve(
    diagonals: Any,
    rhs: Any,
    diagonals_format: str = "compact",
    transpose_rhs: bool = False,
    conjugate_rhs: bool = False,
    name: str | None = None,
    partial_pivoting: bool = True,
    perturb_singular: bool = False,
) -> Tensor:
    """Solves tridiagonal systems for vectors or matrices `rhs`, always pivoting. Singular ones give NaN."""
    bands = _compact(diagonals, diagonals_format)
    rhs = convert_to_tensor(rhs, bands.dtype)
    is_vector = bands._shape is not None and rhs.shape.rank == len(bands._shape) - 1
    rhs = casts.conj(rhs) if conjugate_rhs else rhs
    if is_vector or transpose_rhs:
        rhs = rhs[..., None] if is_vector else matrix_transpose(rhs)
    try:
        _result_shape(bands, 3, rhs)
    except Invalid as error:
        raise ValueError(f"tridiagonal_solve: {error}") from None
    hints = {"partial_pivoting": bool(partial_pivoting), "perturb_singular": bool(perturb_singular)}
    solution = TridiagonalSolve(bands, rhs, name=name, **hints)
    return shapes.squeeze(solution, -1) if is_vector else solution


def tridiagonal_matmul(
    diagonals: Any, rhs: Any, diagonals_format: str = "compact", name: str | None = None
) -> Tensor:
    """The product of tridiagonal matrices and the matrices `rhs`."""
    bands = _compact(diagonals, diagonals_format)
    return TridiagonalMatMul(bands[..., :1, :], bands[..., 1:2, :], bands[..., 2:, :], rhs, name=name)


def eigh_tridiagonal(
    alpha: Any,
    beta: Any,
    eigvals_only: bool = True,
    select: str = "a",
    select_range: Any = None,
    tol: Any = None,
    name: str | None = None,
) -> Any:
    """`eigh` of the Hermitian matrix with diagonal `alpha`, and `beta` above it, to full precision.

    `select` keeps all ('a'), the indices in [low, high] ('i'), or the values in (low, high] ('v').
    """
    main = convert_to_tensor(alpha)
    above = convert_to_tensor(beta, main.dtype)
    if select not in ("a", "i", "v") or (select != "a" and select_range[0] > select_range[1]):
        raise ValueError(f"`select` is 'a', or 'i' or 'v' with a range, not {select!r} with {select_range}.")
    dense = diag(main) + diag(casts.conj(above), k=-1)
    values, vectors = decompositions.SelfAdjointEigV2(dense, compute_v=not eigvals_only, name=name)
    values = casts.real(values)
    if select == "a":
        return values if eigvals_only else (values, vectors)
    low, high = select_range
    if select == "i":
        chosen = creation.range(low, high + 1)
    else:
        chosen = gather.where((values > low) & (values <= high))[:, 0]
    values = gather.gather(values, chosen)
    return values if eigvals_only else (values, gather.gather(vectors, chosen, axis=1))
