"""What the ops on batches of matrices share: shape rules, kernel helpers and terms for gradients."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace.core.dtypes import COMPLEX, float32, float64
from headrace.core.errors import Invalid
from headrace.core.shape import Shape, compatible, merge
from headrace.core.tensor import Array, Tensor
from headrace.ops import casts, creation, diagonals, matmul, shapes

LAPACK_TYPES = COMPLEX | {float32, float64}
Size = int | None

_LARGE = 64 * 64  # elements of a matrix


def split_shape(x: Tensor, name: str = "input") -> tuple[Shape, Size, Size]:
    """The batch shape, rows and columns."""
    if x._shape is None:
        return None, None, None
    if len(x._shape) < 2:
        raise Invalid(f"`{name}` must be a matrix or a batch of them, but has shape {x.shape}.")
    return x._shape[:-2], x._shape[-2], x._shape[-1]


def split_square(x: Tensor, name: str = "input") -> tuple[Shape, Size]:
    """The batch shape, and the order of the matrices, which must be square."""
    batch, rows, columns = split_shape(x, name)
    return batch, agreed(rows, columns, f"the rows and columns of `{name}`")


def agreed(a: Size, b: Size, what: str) -> Size:
    """The one size that `a` and `b` both describe."""
    if a is not None and b is not None and a != b:
        raise Invalid(f"{what} must be equal in number, but are {a} and {b}.")
    return b if a is None else a


def same_batch(a: Shape, b: Shape) -> Shape:
    """The batch shape of two operands that do not broadcast."""
    if not compatible(a, b):
        raise Invalid(f"the batch shapes must be equal, but are {a} and {b}. Use tf.broadcast_to.")
    return merge(a, b)


def batched(batch: Shape, *sizes: Size) -> Shape:
    """A shape of `sizes` after `batch`."""
    return None if batch is None else (*batch, *sizes)


def square_shape(x: Tensor, **attrs: Any) -> Shape:
    """The shape rule from square matrices to others like them."""
    batch, order = split_square(x)
    return batched(batch, order, order)


def smaller(a: Size, b: Size) -> Size:
    """The minimum, if both are known."""
    return None if a is None or b is None else min(a, b)


@functools.cache
def scipy_linalg() -> Any:
    """SciPy's module, which is too slow to import before it is needed."""
    import scipy.linalg

    return scipy.linalg


@functools.cache
def lapack(name: str, dtype: np.dtype[Any]) -> Any:
    """The LAPACK routine for `dtype`."""
    return scipy_linalg().get_lapack_funcs(name, dtype=dtype)


def each_matrix(function: Callable[..., Any], like: Array, *operands: Array) -> Array:
    """An array shaped as `like`, from `function` of each matrix of `operands`."""
    result = np.empty(like.shape, like.dtype)
    if result.size:
        for index in np.ndindex(like.shape[:-2]):
            result[index] = function(*[operand[index] for operand in operands])
    return result


def is_large(x: Array) -> bool:
    """Whether to call SciPy for each matrix. NumPy loops over a batch faster, but computes in double."""
    return x.size > 0 and x.shape[-2] * x.shape[-1] >= _LARGE


def factor_each(function: Callable[..., Sequence[Array]], x: Array, **options: Any) -> Sequence[Array]:
    """The factors that a SciPy function gives for each of the matrices, of which there is at least one."""
    found = [function(matrix, check_finite=False, **options) for matrix in x.reshape(-1, *x.shape[-2:])]
    return [np.reshape(part, (*x.shape[:-2], *part[0].shape)) for part in zip(*found, strict=True)]


def where_finite(function: Callable[[Array], Sequence[Array]], x: Array) -> Sequence[Array]:
    """`function(x)`, with NaN for each matrix that is not finite, on which LAPACK may fail or hang."""
    finite = np.isfinite(x)
    if finite.all():
        return function(x)
    broken = np.asarray(~finite.all((-2, -1)))
    results = function(np.where(broken[..., None, None], np.eye(*x.shape[-2:], dtype=x.dtype), x))
    for result in results:
        result[broken] = np.nan
    return results


def adjoint_array(x: Array) -> Array:
    """The conjugate transposes."""
    return x.mT.conj() if x.dtype.kind == "c" else x.mT


def not_invertible() -> Invalid:
    """The error for a singular matrix."""
    return Invalid("Input is not invertible. For a singular matrix, use tf.linalg.pinv or tf.linalg.lstsq.")


def inner(a: Tensor, b: Tensor) -> Tensor:
    """`adjoint(a) @ b`."""
    return matmul.matmul(a, b, adjoint_a=True)


def outer(a: Tensor, b: Tensor) -> Tensor:
    """`a @ adjoint(b)`."""
    return matmul.matmul(a, b, adjoint_b=True)


def lower_part(x: Tensor) -> Tensor:
    """The diagonal and all below it."""
    return diagonals.band_part(x, -1, 0)


def upper_part(x: Tensor) -> Tensor:
    """The diagonal and all above it."""
    return diagonals.band_part(x, 0, -1)


def diagonal_part(x: Tensor) -> Tensor:
    """The matrices with zeros off the diagonal."""
    return diagonals.band_part(x, 0, 0)


def plus_adjoint(x: Tensor) -> Tensor:
    """Twice the Hermitian part."""
    return x + diagonals.adjoint(x)


def real_part(x: Tensor) -> Tensor:
    """The real part, in the dtype of `x`."""
    return casts.cast(casts.real(x), x.dtype)


def identity_for(x: Tensor) -> Tensor:
    """One identity matrix with as many columns as `x`."""
    return creation.eye(shapes.extent(x, -1), dtype=x.dtype)


def per_matrix(x: Tensor) -> Tensor:
    """A number for each matrix, shaped to broadcast against the matrices."""
    return x[..., None, None]


class Lu(NamedTuple):
    lu: Tensor
    p: Tensor


class Qr(NamedTuple):
    q: Tensor
    r: Tensor


class LogMatrixDeterminant(NamedTuple):
    sign: Tensor
    log_abs_determinant: Tensor
