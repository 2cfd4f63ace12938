"""NumPy's functions that fill new arrays, and those about diagonals and triangles."""

from __future__ import annotations

from typing import Any

from headrace.core.static import require_rank
from headrace.core.tensor import Tensor
from headrace.ops import casts, comparison, creation, diagonals, shapes
from headrace.ops.numpy_api import layout, ufuncs
from headrace.ops.numpy_api.promotion import asarray, inexact, promoted, result_type, with_leading_axes


def full(shape: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    """`fill_value`, broadcast to `shape`."""
    return layout.broadcast_to(asarray(fill_value, dtype), shape)


def full_like(
    a: Any, fill_value: Any, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None
) -> Tensor:
    """`fill_value` in the shape and dtype of `a`. Tensors have no layout or subclasses to choose from."""
    a = asarray(a)
    return full(shapes.shape_of(a) if shape is None else shape, fill_value, dtype or a.dtype)


def zeros(shape: Any, dtype: Any = float) -> Tensor:
    """Zeros of this shape."""
    return full(shape, 0, dtype or float)


def ones(shape: Any, dtype: Any = float) -> Tensor:
    """Ones of this shape."""
    return full(shape, 1, dtype or float)


def zeros_like(a: Any, dtype: Any = None) -> Tensor:
    """Zeros in the shape of `a`."""
    return full_like(a, 0, dtype)


def ones_like(a: Any, dtype: Any = None) -> Tensor:
    """Ones in the shape of `a`."""
    return full_like(a, 1, dtype)


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Tensor:
    """The numbers from `start` up to but not including `stop`, or from 0 up to `start`."""
    if isinstance(step, int | float) and not step:
        raise ValueError("The step of arange cannot be 0.")
    start, stop, step = promoted(*((0, start) if stop is None else (start, stop)), step)
    stop = comparison.SelectV2((stop > start) == (step > 0), stop, start)
    return asarray(creation.range(start, stop, step), dtype)


def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = float,
    axis: int = 0,
) -> Any:
    """`num` evenly spaced numbers along a new axis, and with `retstep` their spacing too."""
    if num < 0:
        raise ValueError(f"`num` cannot be negative, but is {num}.")
    start, stop = map(inexact, promoted(start, stop))
    intervals = num - bool(endpoint)
    step = (stop - start) / max(intervals, 1)
    places = shapes.reshape(creation.range(num), [num] + [1] * require_rank(step))
    values = start + casts.cast(places, step.dtype) * step
    if intervals > 0:
        values = comparison.SelectV2(places == intervals, stop, values)
    values = asarray(layout.moveaxis(values, 0, axis), dtype)
    return (values, step if intervals > 0 else step * float("nan")) if retstep else values


def logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Tensor:
    """`base` to `num` evenly spaced powers."""
    return asarray(ufuncs.power(base, linspace(start, stop, num, endpoint, dtype=None, axis=axis)), dtype)


def geomspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Tensor:
    """`num` numbers, each a constant multiple of the one before."""
    powers = linspace(0, ufuncs.log(ufuncs.true_divide(stop, start)), num, endpoint, dtype=None)
    return asarray(layout.moveaxis(ufuncs.multiply(start, ufuncs.exp(powers)), 0, axis), dtype)


def meshgrid(*xi: Any, **kwargs: Any) -> list[Tensor]:
    """Coordinate grids from coordinate vectors. It takes `indexing`, "xy" or "ij"."""
    if kwargs.pop("sparse", False) or not kwargs.pop("copy", True):
        raise ValueError("meshgrid supports neither sparse=True nor copy=False. Leave them out.")
    return creation.meshgrid(*map(asarray, xi), **kwargs)


def _diagonal_numbers(rows: Any, columns: Any) -> Tensor:
    return creation.range(rows if columns is None else columns) - creation.range(rows)[:, None]


def eye(N: Any, M: Any = None, k: int = 0, dtype: Any = float) -> Tensor:
    """A matrix with ones on diagonal `k`."""
    return asarray(_diagonal_numbers(N, M) == k, dtype or float)


def identity(n: Any, dtype: Any = float) -> Tensor:
    """The identity matrix."""
    return eye(n, dtype=dtype)


def tri(N: Any, M: Any = None, k: int = 0, dtype: Any = None) -> Tensor:
    """A matrix with ones on and below diagonal `k`."""
    return asarray(_diagonal_numbers(N, M) <= k, dtype or result_type(0.0))


def tril(m: Any, k: int = 0) -> Tensor:
    """`m` with zeros above diagonal `k`."""
    m = asarray(m)
    return comparison.SelectV2(_diagonals_of(m) <= k, m, creation.zeros_like(m))


def triu(m: Any, k: int = 0) -> Tensor:
    """`m` with zeros below diagonal `k`."""
    m = asarray(m)
    return comparison.SelectV2(_diagonals_of(m) >= k, m, creation.zeros_like(m))


def _diagonals_of(m: Tensor) -> Tensor:
    if require_rank(m) < 2:
        raise ValueError(f"A triangle needs a matrix, not shape {m.shape}.")
    return _diagonal_numbers(*shapes.dims(m)[-2:])


def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """A diagonal across two axes, as the last axis."""
    matrices = layout.moveaxis(a, (axis1, axis2), (-2, -1))
    return diagonals.diag_part(matrices[..., max(-offset, 0) :, max(offset, 0) :])


def diag(v: Any, k: int = 0) -> Tensor:
    """The matrix that has a vector as its diagonal `k`, or that diagonal of a matrix."""
    v = asarray(v)
    if v.ndim not in (1, 2):
        raise ValueError(f"diag needs a vector or a matrix, not shape {v.shape}.")
    return diagonals.diag(v, k=k) if v.ndim == 1 else diagonal(v, k)


def diagflat(v: Any, k: int = 0) -> Tensor:
    """The matrix that has all elements of `v` as its diagonal `k`."""
    return diag(layout.ravel(v), k)


def diag_indices(n: int, ndim: int = 2) -> tuple[Tensor, ...]:
    """The indices of the main diagonal, for each axis."""
    if n < 0 or ndim < 0:
        raise ValueError(f"diag_indices needs sizes that are not negative, not {n} and {ndim}.")
    return (creation.range(n),) * ndim


def ix_(*args: Any) -> list[Tensor]:
    """Vectors of indices, or masks, shaped so that together they pick all of their combinations."""
    vectors = [asarray(each) for each in args]
    if any(vector.ndim != 1 for vector in vectors):
        raise ValueError("Each argument of ix_ must be a vector.")
    vectors = [layout.nonzero(vector)[0] if vector.dtype.is_bool else vector for vector in vectors]
    columns = [with_leading_axes(vector, len(args)) for vector in vectors]
    return [layout.moveaxis(column, -1, axis) for axis, column in enumerate(columns)]


def vander(x: Any, N: Any = None, increasing: bool = False) -> Tensor:
    """The matrix whose columns are `N` powers of the vector `x`."""
    x = asarray(x)
    powers = casts.cast(creation.range(shapes.extent(x, 0) if N is None else N), x.dtype)
    return x[:, None] ** (powers if increasing else powers[::-1])
