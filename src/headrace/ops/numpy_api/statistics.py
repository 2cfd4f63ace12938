"""NumPy's reductions, running totals and sorts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from headrace.core import dtypes
from headrace.core.tensor import Tensor
from headrace.ops import casts, comparison, creation, reductions, scans, shapes, sorting, unary
from headrace.ops.numpy_api.constructors import diagonal
from headrace.ops.numpy_api.layout import swapaxes
from headrace.ops.numpy_api.promotion import along, asarray, inexact, promoted, refuse
from headrace.ops.numpy_api.ufuncs import isnan, truth


def _summable(a: Any, dtype: Any) -> Tensor:
    """Unless a dtype is asked for, totals of small integers are kept in 64 bits."""
    a = asarray(a, dtype)
    if dtype is None and (a.dtype.is_integer or a.dtype.is_bool):
        return casts.cast(a, dtypes.uint64 if a.dtype.is_unsigned else dtypes.int64)
    return a


def sum(a: Any, axis: Any = None, dtype: Any = None, keepdims: bool | None = None) -> Tensor:
    """The sum over `axis`, by default over all axes."""
    return reductions.reduce_sum(_summable(a, dtype), axis, bool(keepdims))


def prod(a: Any, axis: Any = None, dtype: Any = None, keepdims: bool | None = None) -> Tensor:
    """The product over `axis`."""
    return reductions.reduce_prod(_summable(a, dtype), axis, bool(keepdims))


def mean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool | None = None
) -> Tensor:
    """The mean over `axis`."""
    refuse("mean", out=out)
    return reductions.reduce_mean(inexact(a) if dtype is None else asarray(a, dtype), axis, bool(keepdims))


def var(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, ddof: int = 0, keepdims: bool | None = None
) -> Tensor:
    """The squared deviations from the mean, summed over `axis` and divided by their count less `ddof`."""
    refuse("var", out=out)
    a = inexact(asarray(a, dtype))
    variance = reductions.reduce_variance(a, axis, bool(keepdims))
    if not ddof:
        return variance
    count = casts.cast(shapes.size(a) // shapes.size(variance), variance.dtype)
    return variance * count / (count - ddof)


def std(a: Any, axis: Any = None, keepdims: bool | None = None) -> Tensor:
    """The standard deviation over `axis`."""
    return unary.sqrt(var(a, axis, keepdims=keepdims))


def average(a: Any, axis: int | None = None, weights: Any = None, returned: bool = False) -> Any:
    """The weighted mean, and with `returned` the sum of the weights too."""
    a, weights = map(inexact, promoted(a, 1 if weights is None else weights))
    if axis is not None and weights.ndim == 1:
        weights = swapaxes(shapes.reshape(weights, [-1] + [1] * (len(a.shape) - 1)), 0, axis)
    total = sum(shapes.broadcast_to(weights, shapes.shape_of(a)), axis)
    result = sum(a * weights, axis) / total
    return (result, total) if returned else result


def _extreme(a: Any, axis: Any, keepdims: Any, of_numbers: Callable[..., Tensor], of_bools: Any) -> Tensor:
    a = asarray(a)
    return (of_bools if a.dtype.is_bool else of_numbers)(a, axis, bool(keepdims))


def max(a: Any, axis: Any = None, keepdims: bool | None = None) -> Tensor:
    """The largest element over `axis`."""
    return _extreme(a, axis, keepdims, reductions.reduce_max, reductions.reduce_any)


def min(a: Any, axis: Any = None, keepdims: bool | None = None) -> Tensor:
    """The smallest element over `axis`."""
    return _extreme(a, axis, keepdims, reductions.reduce_min, reductions.reduce_all)


def amax(a: Any, axis: Any = None, out: Any = None, keepdims: bool | None = None) -> Tensor:
    """The same as `max`."""
    refuse("amax", out=out)
    return max(a, axis, keepdims)


def amin(a: Any, axis: Any = None, out: Any = None, keepdims: bool | None = None) -> Tensor:
    """The same as `min`."""
    refuse("amin", out=out)
    return min(a, axis, keepdims)


def ptp(a: Any, axis: Any = None, keepdims: bool | None = None) -> Tensor:
    """The largest element less the smallest."""
    return max(a, axis, keepdims) - min(a, axis, keepdims)


def all(a: Any, axis: Any = None, keepdims: bool | None = None) -> Tensor:
    """Whether no element is zero."""
    return min(truth(a), axis, keepdims)


def any(a: Any, axis: Any = None, keepdims: bool | None = None) -> Tensor:
    """Whether some element is not zero."""
    return max(truth(a), axis, keepdims)


def count_nonzero(a: Any, axis: Any = None) -> Tensor:
    """How many elements are not zero."""
    return sum(truth(a), axis)


def _replace_nan(a: Any, value: int) -> Tensor:
    a = asarray(a)
    return comparison.SelectV2(a != a, creation.zeros_like(a) + value, a) if a.dtype.is_numeric else a


def nansum(a: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """The sum of the elements that are not NaN."""
    return sum(_replace_nan(a, 0), axis, dtype, keepdims)


def nanprod(a: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """The product of the elements that are not NaN."""
    return prod(_replace_nan(a, 1), axis, dtype, keepdims)


def nanmean(a: Any, axis: Any = None, dtype: Any = None, keepdims: bool | None = None) -> Tensor:
    """The mean of the elements that are not NaN."""
    total = nansum(inexact(a), axis, dtype, bool(keepdims))
    return total / sum(~isnan(a), axis, total.dtype, keepdims)


def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Tensor:
    """The sum of a diagonal across two axes."""
    return reductions.reduce_sum(diagonal(asarray(a, dtype), offset, axis1, axis2), -1)


def cumsum(a: Any, axis: int | None = None, dtype: Any = None) -> Tensor:
    """The running sums along `axis`, or of the flattened array."""
    return scans.cumsum(*along(_summable(a, dtype), axis))


def cumprod(a: Any, axis: int | None = None, dtype: Any = None) -> Tensor:
    """The running products along `axis`, or of the flattened array."""
    return scans.cumprod(*along(_summable(a, dtype), axis))


def argmax(a: Any, axis: int | None = None) -> Tensor:
    """Where the largest element first occurs."""
    return reductions.argmax(*along(a, axis))


def argmin(a: Any, axis: int | None = None) -> Tensor:
    """Where the smallest element first occurs."""
    return reductions.argmin(*along(a, axis))


def sort(a: Any, axis: int | None = -1, kind: str = "quicksort", order: Any = None) -> Tensor:
    """The elements in ascending order. Every `kind` is stable."""
    refuse("sort", order=order)
    return sorting.sort(*along(a, axis))


def argsort(a: Any, axis: int | None = -1, kind: str = "quicksort", order: Any = None) -> Tensor:
    """The indices that put the elements in ascending order. Every `kind` is stable."""
    refuse("argsort", order=order)
    return casts.cast(sorting.argsort(*along(a, axis), stable=True), dtypes.int64)
