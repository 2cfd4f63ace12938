"""NumPy's products of vectors, matrices and tensors."""

from __future__ import annotations

from typing import Any

from headrace.core.static import require_rank
from headrace.core.tensor import Tensor
from headrace.ops import casts, creation, joining, shapes
from headrace.ops import einsum as einsum_ops
from headrace.ops import matmul as matmul_ops
from headrace.ops.numpy_api.layout import moveaxis, ravel
from headrace.ops.numpy_api.promotion import asarray, promoted, refuse, with_leading_axes


def matmul(x1: Any, x2: Any) -> Tensor:
    """The matrix product. A vector counts as a row on the left and as a column on the right."""
    x1, x2 = promoted(x1, x2)
    if 1 in (x1.ndim, x2.ndim) and 0 not in (x1.ndim, x2.ndim):
        return dot(x1, x2)
    return matmul_ops.matmul(x1, x2)


def tensordot(a: Any, b: Any, axes: Any = 2) -> Tensor:
    """Sums products over pairs of axes."""
    a, b = promoted(a, b)
    return matmul_ops.tensordot(a, b, axes)


def dot(a: Any, b: Any) -> Tensor:
    """Sums products over the last axis of `a` and the last but one, or only one, of `b`."""
    a, b = promoted(a, b)
    return a * b if 0 in (a.ndim, b.ndim) else tensordot(a, b, [[-1], [max(require_rank(b) - 2, 0)]])


def inner(a: Any, b: Any) -> Tensor:
    """Sums products over the last axes."""
    a, b = promoted(a, b)
    return a * b if 0 in (a.ndim, b.ndim) else tensordot(a, b, [[-1], [-1]])


def vdot(a: Any, b: Any) -> Tensor:
    """The scalar product of the flattened arrays, the first conjugated."""
    return dot(casts.conj(ravel(a)), ravel(b))


def outer(a: Any, b: Any) -> Tensor:
    """The matrix of each element of `a` times each of `b`."""
    a, b = promoted(a, b)
    return ravel(a)[:, None] * ravel(b)


def kron(a: Any, b: Any) -> Tensor:
    """The Kronecker product: a block for each element of `a`, which holds it times `b`."""
    a, b = promoted(a, b)
    rank = max(require_rank(a), require_rank(b))
    outer_sizes, inner_sizes = (shapes.dims(with_leading_axes(x, rank)) for x in (a, b))
    a = shapes.reshape(a, [n for size in outer_sizes for n in (size, 1)])
    b = shapes.reshape(b, [n for size in inner_sizes for n in (1, size)])
    return shapes.reshape(a * b, [m * n for m, n in zip(outer_sizes, inner_sizes)])


def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Tensor:
    """The cross product of vectors in space. For two in the plane, it gives the one component."""
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = promoted(a, b)
    left, right = joining.unstack(a, axis=axisa), joining.unstack(b, axis=axisb)
    if not {len(left), len(right)} <= {2, 3}:
        raise ValueError(f"A cross product needs 2 or 3 components, not {len(left)} and {len(right)}.")
    u, v = [*left, creation.zeros_like(left[0])], [*right, creation.zeros_like(right[0])]
    parts = [u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return parts[2] if len(left) == len(right) == 2 else moveaxis(joining.stack(parts), 0, axisc)


def einsum(subscripts: str, *operands: Any, **kwargs: Any) -> Tensor:
    """Sums products as `subscripts` says. It takes `dtype`, and `optimize` as a hint."""
    dtype = kwargs.pop("dtype", None)
    kwargs.pop("optimize", None)
    refuse("einsum", **kwargs)
    return einsum_ops.einsum(subscripts, *(asarray(each, dtype) for each in promoted(*operands)))


def polyval(p: Any, x: Any) -> Tensor:
    """The polynomial with the coefficients `p`, highest power first, at `x`."""
    p, x = promoted(p, x)
    result = creation.zeros_like(x)
    for coefficient in joining.unstack(with_leading_axes(p, 1)):
        result = result * x + coefficient
    return result
