"""The QR, singular value and eigenvalue decompositions.

Vectors are determined only up to a sign or phase, and may differ by one from TensorFlow's.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import COMPLEX, DType, complex64, complex128, float64
from headrace.core.op import REQUIRED, Call, Op
from headrace.core.shape import Shape
from headrace.core.tensor import Array, Tensor
from headrace.ops import arithmetic, casts, diagonals, joining, shapes, unary
from headrace.ops.linalg import matrices, solvers
from headrace.ops.linalg.matrices import LAPACK_TYPES, batched, inner, outer
from headrace.ops.linalg.threads import on_one_thread

Qr = Op("Qr(input: T) -> q: T, r: T", attrs={"full_matrices": False}, T=LAPACK_TYPES)
Svd = Op(
    "Svd(input: T) -> s: T, u: T, v: T", attrs={"compute_uv": True, "full_matrices": False}, T=LAPACK_TYPES
)
SelfAdjointEigV2 = Op("SelfAdjointEigV2(input: T) -> e: T, v: T", attrs={"compute_v": True}, T=LAPACK_TYPES)
Eig = Op(
    "Eig(input: T) -> e: Tout, v: Tout",
    attrs={"compute_v": True, "Tout": REQUIRED},
    T=LAPACK_TYPES,
    Tout=COMPLEX,
)

_NOT_COMPUTED = np.empty(0)


def _may_exceed(a: int | None, b: int | None) -> bool:
    return a is None or b is None or a > b


@Qr.shape
def _qr_shape(x: Tensor, full_matrices: bool) -> list[Shape]:
    batch, rows, columns = matrices.split_shape(x)
    kept = rows if full_matrices else matrices.smaller(rows, columns)
    return [batched(batch, rows, kept), batched(batch, kept, columns)]


@Qr.kernel
@on_one_thread
def _qr_kernel(x: Array, full_matrices: bool) -> Sequence[Array]:
    if matrices.is_large(x):
        return matrices.factor_each(
            matrices.scipy_linalg().qr, x, mode="full" if full_matrices else "economic"
        )
    return np.linalg.qr(x, "complete" if full_matrices else "reduced")


def _tall_qr_gradient(q: Tensor, r: Tensor, of_q: Tensor, of_r: Tensor) -> Tensor:
    upper = matrices.upper_part(outer(of_r, r) - inner(q, of_q))
    hermitian = matrices.plus_adjoint(upper - 0.5 * matrices.diagonal_part(upper))
    scaled = diagonals.adjoint(of_q + q @ hermitian)
    return diagonals.adjoint(solvers.triangular_solve(r, scaled, lower=False))


@Qr.gradient
def _qr_gradient(call: Call, of_q: Tensor, of_r: Tensor) -> list[Tensor]:
    (x,), (q, r) = call.inputs, call.outputs
    _, rows, columns = matrices.split_shape(x)
    if call.attrs["full_matrices"] and _may_exceed(rows, columns):
        raise NotImplementedError(
            f"The full QR of a tall matrix is not unique, so it has no gradient (the shape is {x.shape}). "
            "Use full_matrices=False."
        )
    if not _may_exceed(columns, rows):
        return [_tall_qr_gradient(q, r, of_q, of_r)]
    kept = shapes.extent(q, -1)  # these columns determine Q; the rest are only multiplied by it
    of_q += outer(x[..., kept:], of_r[..., kept:])
    square = _tall_qr_gradient(q, r[..., :kept], of_q, of_r[..., :kept])
    return [joining.concat([square, q @ of_r[..., kept:]], -1)]


@Svd.shape
def _svd_shape(x: Tensor, compute_uv: bool, full_matrices: bool) -> list[Shape]:
    batch, rows, columns = matrices.split_shape(x)
    count = matrices.smaller(rows, columns)
    vectors = [batched(batch, size, size if full_matrices else count) for size in (rows, columns)]
    return [batched(batch, count), *(vectors if compute_uv else [(0,), (0,)])]


def _finite_svd(x: Array, full_matrices: bool) -> Sequence[Array]:
    if matrices.is_large(x):
        return matrices.factor_each(matrices.scipy_linalg().svd, x, full_matrices=full_matrices)
    return np.linalg.svd(x, full_matrices)


@Svd.kernel
@on_one_thread
def _svd_kernel(x: Array, compute_uv: bool, full_matrices: bool) -> list[Array]:
    if not compute_uv:
        return [*matrices.where_finite(lambda x: [np.linalg.svdvals(x)], x), _NOT_COMPUTED, _NOT_COMPUTED]
    u, s, v_adjoint = matrices.where_finite(lambda x: _finite_svd(x, full_matrices), x)
    return [s, u, matrices.adjoint_array(v_adjoint)]


def _inverse_gaps(values: Tensor) -> Tensor:
    """1 / (values[j] - values[i]), and 0 where they are equal: there the vectors have no gradient."""
    return unary.reciprocal_no_nan(values[..., None, :] - values[..., :, None])


def _leaving_span(vectors: Tensor, of_vectors: Tensor, count: Any, is_full: bool) -> Tensor:
    """The cotangent for turning the first `count` vectors out of the space that they span."""
    kept, of_kept = vectors[..., :count], of_vectors[..., :count]
    leaving = of_kept - kept @ inner(kept, of_kept)
    return leaving - vectors[..., count:] @ inner(of_vectors[..., count:], kept) if is_full else leaving


@Svd.gradient
def _svd_gradient(call: Call, of_s: Tensor, of_all_u: Tensor, of_all_v: Tensor) -> list[Tensor]:
    (x,), (s, all_u, all_v), is_full = call.inputs, call.outputs, call.attrs["full_matrices"]
    of_s = matrices.real_part(of_s)
    if not call.attrs["compute_uv"]:
        _, u, v = Svd(x)
        return [outer(u * of_s[..., None, :], v)]
    count = shapes.extent(s, -1)
    u, v, of_u, of_v = (each[..., :count] for each in (all_u, all_v, of_all_u, of_all_v))
    turn_u, turn_v = inner(u, of_u) - inner(of_u, u), inner(v, of_v) - inner(of_v, v)
    across, down = s[..., None, :], s[..., :, None]
    # Split this way, a loss that does not depend on the choice among equal values keeps more of its gradient.
    middle = 0.5 * ((turn_u + turn_v) * _inverse_gaps(s)) + diagonals.diag(of_s)
    middle += 0.5 * arithmetic.divide_no_nan(turn_u - turn_v, across + down)
    cotangent = outer(u @ middle, v)
    _, rows, columns = matrices.split_shape(x)
    if _may_exceed(rows, columns):
        leaving = _leaving_span(all_u, of_all_u, count, is_full)
        cotangent += outer(arithmetic.divide_no_nan(leaving, across), v)
    if _may_exceed(columns, rows):
        leaving = _leaving_span(all_v, of_all_v, count, is_full)
        cotangent += outer(u, arithmetic.divide_no_nan(leaving, across))
    return [cotangent]


@SelfAdjointEigV2.shape
@Eig.shape
def _eig_shape(x: Tensor, compute_v: bool, **attrs: Any) -> list[Shape]:
    batch, order = matrices.split_square(x)
    return [batched(batch, order), batched(batch, order, order) if compute_v else (0,)]


def _finite_eigh(x: Array) -> Sequence[Array]:
    if matrices.is_large(x):
        return matrices.factor_each(matrices.scipy_linalg().eigh, x, driver="evd")
    return np.linalg.eigh(x)


@SelfAdjointEigV2.kernel
@on_one_thread
def _eigh_kernel(x: Array, compute_v: bool) -> Sequence[Array]:
    if not np.isfinite(x).all():
        x = np.tril(x)  # the upper triangle is not read, so it may hold anything
    if compute_v:
        return matrices.where_finite(_finite_eigh, x)
    return [*matrices.where_finite(lambda x: [np.linalg.eigvalsh(x)], x), _NOT_COMPUTED]


@SelfAdjointEigV2.gradient
def _eigh_gradient(call: Call, of_values: Tensor, of_vectors: Tensor) -> list[Tensor]:
    middle = diagonals.diag(of_values)
    if call.attrs["compute_v"]:
        values, vectors = call.outputs
        middle += _inverse_gaps(values) * inner(vectors, of_vectors)
    else:
        vectors = SelfAdjointEigV2(call.inputs[0])[1]
    both = matrices.plus_adjoint(outer(vectors @ middle, vectors))
    return [matrices.lower_part(both) - 0.5 * matrices.diagonal_part(both)]


@Eig.kernel
@on_one_thread
def _eig_kernel(x: Array, compute_v: bool, Tout: DType) -> list[Array]:
    found = matrices.where_finite(np.linalg.eig if compute_v else lambda x: [np.linalg.eigvals(x)], x)
    if x.dtype.kind != "c":  # TensorFlow sorts only for complex input
        return [found[0], found[1] if compute_v else _NOT_COMPUTED]
    order = np.lexsort((found[0].imag, np.abs(found[0])))
    vectors = np.take_along_axis(found[1], order[..., None, :], -1) if compute_v else _NOT_COMPUTED
    return [np.take_along_axis(found[0], order, -1), vectors]


@Eig.gradient
def _eig_gradient(call: Call, of_values: Tensor, of_vectors: Tensor) -> list[Tensor]:
    x, middle = call.inputs[0], diagonals.diag(of_values)
    if call.attrs["compute_v"]:
        values, vectors = call.outputs
        turn = inner(vectors, of_vectors)
        stretch = matrices.real_part(diagonals.diag_part(turn))  # lost, as the vectors keep length 1
        middle += casts.conj(_inverse_gaps(values)) * (turn - inner(vectors, vectors) * stretch[..., None, :])
    else:
        vectors = eig(x)[1]
    cotangent = solvers.solve(vectors, outer(middle, vectors), adjoint=True)
    return [casts.cast(cotangent if x.dtype.is_complex else casts.real(cotangent), x.dtype)]


def qr(input: Any, full_matrices: bool = False, name: str | None = None) -> matrices.Qr:
    """Orthonormal columns q and an upper triangular r with `q @ r == input`."""
    return matrices.Qr(*Qr(input, full_matrices=bool(full_matrices), name=name))


def svd(tensor: Any, full_matrices: bool = False, compute_uv: bool = True, name: str | None = None) -> Any:
    """`s, u, v` with `u @ diag(s) @ adjoint(v) == tensor` and s falling; or s alone."""
    s, u, v = Svd(tensor, compute_uv=bool(compute_uv), full_matrices=bool(full_matrices), name=name)
    return (casts.real(s), u, v) if compute_uv else casts.real(s)


def eigh(tensor: Any, name: str | None = None) -> tuple[Tensor, Tensor]:
    """The rising eigenvalues, and eigenvectors as columns, of a Hermitian matrix given by its lower half."""
    return tuple(SelfAdjointEigV2(tensor, name=name))


def eigvalsh(tensor: Any, name: str | None = None) -> Tensor:
    """The eigenvalues of `eigh`."""
    return SelfAdjointEigV2(tensor, compute_v=False, name=name)[0]


def _eig(tensor: Any, compute_v: bool, name: str | None) -> Any:
    x = convert_to_tensor(tensor)
    dtype = complex128 if x.dtype in (float64, complex128) else complex64
    return Eig(x, compute_v=compute_v, Tout=dtype, name=name)


def eig(tensor: Any, name: str | None = None) -> tuple[Tensor, Tensor]:
    """The complex eigenvalues, unordered for real input, and eigenvectors of length 1 as columns."""
    return tuple(_eig(tensor, True, name))


def eigvals(tensor: Any, name: str | None = None) -> Tensor:
    """The eigenvalues of `eig`."""
    return _eig(tensor, False, name)[0]
