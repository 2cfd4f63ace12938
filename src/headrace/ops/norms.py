"""Norms of vectors, matrices and lists of tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import INEXACT
from headrace.core.indexed_slices import IndexedSlices
from headrace.core.static import require_rank
from headrace.core.tensor import Tensor
from headrace.ops import arithmetic, casts, reductions, shapes, unary


def _norm_axes(axis: Any) -> tuple[int, ...] | None:
    if axis is None:
        return None
    if isinstance(axis, int):
        return (axis,)
    is_pair = isinstance(axis, tuple | list) and len(axis) == 2 and all(isinstance(a, int) for a in axis)
    if not is_pair or axis[0] == axis[1]:
        raise ValueError(f"`axis` must be None, an int or two different ints, not {axis!r}.")
    return tuple(axis)


def _spectral_norm(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    from headrace.ops.linalg.decompositions import svd  # loads with tf.linalg, not with tensorflow

    rank = require_rank(x)
    if not all(-rank <= axis < rank for axis in axes):
        raise ValueError(f"`axis` {axes} is out of range for shape {x.shape}.")
    first, second = sorted(axis % rank for axis in axes)
    others = [axis for axis in range(rank) if axis not in (first, second)]
    values = svd(shapes.transpose(x, [*others, first, second]), compute_uv=False)
    largest = casts.cast(reductions.reduce_max(values, -1), x.dtype)
    return shapes.expand_dims(shapes.expand_dims(largest, first), second)


def _matrix_norm(x: Tensor, order: Any, axes: tuple[int, ...]) -> Tensor:
    if order == 2:
        return _spectral_norm(x, axes)
    if order not in (1, math.inf):
        raise ValueError(f"A matrix norm's `ord` is 'euclidean', 'fro', 1, 2 or inf, not {order!r}.")
    summed, searched = axes if order == 1 else axes[::-1]
    sums = reductions.reduce_sum(unary.abs(x), summed, keepdims=True)
    return reductions.reduce_max(sums, searched, keepdims=True)


def _vector_norm(x: Tensor, order: Any, axes: tuple[int, ...] | None, keepdims: bool) -> Tensor:
    if isinstance(order, str) or not order > 0:
        raise ValueError(f"A vector norm's `ord` is 'euclidean' or a positive number, not {order!r}.")
    if order == 1:
        return reductions.reduce_sum(unary.abs(x), axes, keepdims)
    if order == math.inf:
        return reductions.reduce_max(unary.abs(x), axes, keepdims)
    return reductions.reduce_sum(unary.abs(x) ** order, axes, keepdims) ** (1.0 / order)


def norm(
    tensor: Any,
    ord: Any = "euclidean",
    axis: Any = None,
    keepdims: bool | None = None,
    name: str | None = None,
) -> Tensor:
    """The norm of all elements, of the vectors along one axis, or of the matrices over two."""
    x, axes = convert_to_tensor(tensor), _norm_axes(axis)
    is_matrix = axes is not None and len(axes) == 2
    if ord in ("euclidean", "fro" if is_matrix else 2):
        if x.dtype not in INEXACT:
            raise ValueError(f"This norm needs floats, not {x.dtype.name}. Use tf.cast(x, tf.float32).")
        return reductions.reduce_euclidean_norm(x, axes, bool(keepdims), name)
    if axes is None or not is_matrix:
        return _vector_norm(x, ord, axes, bool(keepdims))
    result = _matrix_norm(x, ord, axes)
    return result if keepdims else shapes.squeeze(result, list(axes), name=name)


def normalize(
    tensor: Any, ord: Any = "euclidean", axis: Any = None, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """`tensor` divided by its norm, and that norm with its axes kept."""
    x = convert_to_tensor(tensor)
    length = casts.cast(norm(x, ord, axis, keepdims=True), x.dtype)
    return arithmetic.truediv(x, length, name), length


def l2_normalize(
    x: Any, axis: Any = None, epsilon: float = 1e-12, name: str | None = None, dim: Any = None
) -> Tensor:
    """`x / sqrt(max(sum(x ** 2), epsilon))` over `axis`, whose old name is `dim`."""
    if axis is not None and dim is not None:
        raise ValueError("`dim` is the old name of `axis`. Give only one of them.")
    x = convert_to_tensor(x)
    squares = casts.real(x * casts.conj(x))
    total = reductions.reduce_sum(squares, dim if axis is None else axis, keepdims=True)
    return arithmetic.Mul(x, casts.cast(unary.Rsqrt(arithmetic.Maximum(total, epsilon)), x.dtype), name=name)


def require_sequence(t_list: Any) -> None:
    """Raises TypeError unless `t_list` is a sequence, as a list of gradients is."""
    if not isinstance(t_list, Sequence) or isinstance(t_list, str):
        raise TypeError(f"`t_list` must be a list or tuple of tensors, not a {type(t_list).__name__}.")


def global_norm(t_list: Sequence[Any], name: str | None = None) -> Tensor:
    """The Euclidean norm of all elements of all the tensors. None is skipped."""
    require_sequence(t_list)
    values = [t.values if isinstance(t, IndexedSlices) else t for t in t_list if t is not None]
    if not values:
        return convert_to_tensor(0.0)
    tensors = [convert_to_tensor(value) for value in values]
    total = arithmetic.add_n([reductions.reduce_sum(unary.Square(casts.widen(x))) for x in tensors])
    return casts.cast(unary.Sqrt(total, name=name), tensors[0].dtype)
