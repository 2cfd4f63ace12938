"""Counts of values: bins, histograms and confusion matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.core import dispatch, dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import INDEX, DType
from headrace.core.errors import Invalid
from headrace.core.op import Op, Weight
from headrace.core.shape import Shape, compatible
from headrace.core.static import static_value
from headrace.core.tensor import Array, Tensor
from headrace.ops import (
    arithmetic,
    assertions,
    casts,
    comparison,
    creation,
    extents,
    joining,
    reductions,
    segments,
    shapes,
    unary,
)

_WEIGHTS = INDEX | {dtypes.float32, dtypes.float64}

DenseBincount = Op(
    "DenseBincount(input: Tidx, size: Tidx, weights: T) -> output: T",
    attrs={"binary_output": False},
    differentiable=False,
    Tidx=INDEX,
    T=_WEIGHTS,
)
HistogramFixedWidth = Op(
    "HistogramFixedWidth(values: T, value_range: T, nbins: int32) -> out: dtype",
    attrs={"dtype": dtypes.int32},
    weight=Weight.LIGHT,
    differentiable=False,
    T=_WEIGHTS,
    dtype=INDEX,
)
_BAND = 1 << 13  # values worked on at a time, so that temporaries stay in cache
_NO_BIN = "tf.histogram_fixed_width has no bin for NaN."


def _require(holds: Tensor, problem: str) -> None:
    assertions.Assert(reductions.reduce_all(holds), problem)


@DenseBincount.shape
def _bincount_shape(input: Tensor, size: Tensor, weights: Tensor, binary_output: bool) -> Shape:
    bins = extents.known_scalar(size, "size")
    extents.check_sizes([bins], "size")
    if input._shape is None:
        return None
    if len(input._shape) > 2:
        raise Invalid(f"the values must have rank 2 at most, but their shape is {input.shape}.")
    if weights._shape != (0,) and not compatible(weights._shape, input._shape):
        raise Invalid(f"the weights must have the values' shape {input.shape}, not {weights.shape}.")
    return (*input._shape[:-1], bins)


@DenseBincount.composite
def _bincount_body(input: Tensor, size: Tensor, weights: Tensor, binary_output: bool) -> Tensor:
    _require(input >= 0, "tf.math.bincount cannot count negative values.")
    *rows, _ = shapes.dims(input) or [1]
    ids = input + creation.positions_along(0, 2, rows[0], input.dtype) * size if rows else input
    if weights._shape == (0,):
        weights = creation.ones_like(input, weights.dtype)
    total = size * extents.as_index(rows[0], size.dtype) if rows else size
    counts = segments.UnsortedSegmentSum(weights, comparison.SelectV2(input < size, ids, -1), total)
    counts = shapes.reshape(counts, [*rows, casts.cast(size, dtypes.int32)])
    return casts.cast(counts > 0, counts.dtype) if binary_output else counts


@dispatch.overloadable
def bincount(
    arr: Any,
    weights: Any = None,
    minlength: Any = None,
    maxlength: Any = None,
    dtype: Any = dtypes.int32,
    name: str | None = None,
    axis: int | None = None,
    binary_output: bool = False,
) -> Tensor:
    """How often each integer occurs, or the sum of its weights. With `axis=-1`, for each row apart."""
    if axis not in (None, 0, -1):
        raise ValueError(f"`axis` must be None, 0 or -1, not {axis!r}.")
    if weights is not None and binary_output:
        raise ValueError("A binary output has no use for `weights`. Give only one of them.")
    values = convert_to_tensor(arr)
    values = values if values.dtype in INDEX else casts.cast(values, dtypes.int32)
    size = arithmetic.Maximum(reductions.reduce_max(values) + 1, 0)
    if minlength is not None:
        size = arithmetic.Maximum(size, extents.as_index(minlength, size.dtype))
    if maxlength is not None:
        size = arithmetic.Minimum(size, extents.as_index(maxlength, size.dtype))
    if isinstance(minlength, int) and isinstance(maxlength, int) and minlength >= maxlength:
        size = extents.as_index(maxlength, size.dtype)  # a static shape, whatever the values are
    if weights is not None:
        weights = convert_to_tensor(weights)
        if axis != -1:
            _require(values >= 0, "tf.math.bincount cannot count negative values.")
            ids = comparison.SelectV2(values < size, values, -1)
            return segments.UnsortedSegmentSum(weights, ids, size, name=name)  # which has a gradient
    else:
        weights = creation.zeros([0], dtype)
    if axis != -1:
        values = shapes.reshape(values, [-1])
    return DenseBincount(values, size, weights, binary_output=bool(binary_output), name=name)


def _as_classes(values: Any, name: str) -> Tensor:
    """A vector, or a column, of class numbers as an int64 vector."""
    x = casts.cast(values, dtypes.int64)
    if not (compatible(x._shape, (None,)) or compatible(x._shape, (None, 1))):
        raise ValueError(
            f"`{name}` must be a vector of class numbers, not of shape {x.shape}. "
            "For scores or one-hot rows, take tf.argmax first."
        )
    return shapes.reshape(x, [-1])


def confusion_matrix(
    labels: Any,
    predictions: Any,
    num_classes: Any = None,
    weights: Any = None,
    dtype: Any = dtypes.int32,
    name: str | None = None,
) -> Tensor:
    """How often each label (the row) met each prediction (the column), or the sum of their weights."""
    rows, columns = _as_classes(labels, "labels"), _as_classes(predictions, "predictions")
    pairs = joining.stack([rows, columns])
    _require(pairs >= 0, "tf.math.confusion_matrix needs labels and predictions that are not negative.")
    if num_classes is None:
        count = arithmetic.Maximum(reductions.reduce_max(pairs) + 1, 0)
    else:
        count = extents.as_index(num_classes, dtypes.int64)
        _require(pairs < count, "tf.math.confusion_matrix needs labels and predictions below `num_classes`.")
    if weights is None:
        amounts = creation.ones_like(columns, dtype)
    else:
        amounts = casts.cast(weights, dtype)
        columns.shape.assert_is_compatible_with(amounts.shape)
    cells = segments.UnsortedSegmentSum(amounts, rows * count + columns, count * count)
    return shapes.reshape(cells, [count, count], name=name)


def _check_histogram(value_range: Tensor, nbins: Tensor) -> None:
    limits, count = static_value(value_range), static_value(nbins)
    if count is not None and count <= 0:
        raise ValueError(f"`nbins` must be positive, not {count}.")
    if limits is not None and not (limits.shape == (2,) and np.less(*limits)):
        raise ValueError(f"`value_range` must be a lower and a higher limit, not {limits.tolist()}.")


def histogram_fixed_width_bins(
    values: Any, value_range: Any, nbins: Any = 100, dtype: Any = dtypes.int32, name: str | None = None
) -> Tensor:
    """The bin of each value, among `nbins` equal ones. Values out of range go to the outer bins."""
    values, limits = arithmetic.operands(values, value_range)
    count = extents.as_index(nbins, dtypes.int32)
    _check_histogram(limits, count)
    share = (values - limits[0]) / (limits[1] - limits[0])
    bins = casts.cast(unary.Floor(share * casts.cast(count, share.dtype)), dtypes.int32)
    return casts.cast(arithmetic.clip_by_value(bins, 0, count - 1, name), dtype)


@HistogramFixedWidth.shape
def _histogram_shape(values: Tensor, value_range: Tensor, nbins: Tensor, **attrs: Any) -> Shape:
    try:
        _check_histogram(value_range, nbins)
    except ValueError as error:
        raise Invalid(str(error)) from None
    return (extents.known_scalar(nbins, "nbins"),)


@HistogramFixedWidth.kernel
def _histogram_kernel(values: Array, value_range: Array, nbins: Array, **attrs: Any) -> Array:
    (low, high), count = value_range.astype(np.float64), nbins.item()
    totals, flat, band = np.zeros(count, np.int64), values.ravel(), max(_BAND, count)
    for start in range(0, flat.size, band):
        bins = (flat[start : start + band].astype(np.float64) - low) / (high - low) * count
        if np.isnan(bins).any():
            raise Invalid(_NO_BIN)
        totals += np.bincount(bins.clip(0, count - 1).astype(np.intp), minlength=count)
    return totals


@HistogramFixedWidth.composite
def _histogram_body(values: Tensor, value_range: Tensor, nbins: Tensor, dtype: DType) -> Tensor:
    values, limits = (casts.cast(x, dtypes.float64) for x in (values, value_range))
    _require(~unary.IsNan(values), _NO_BIN)
    bins = histogram_fixed_width_bins(values, limits, nbins)
    return segments.UnsortedSegmentSum(creation.ones_like(bins, dtype), bins, nbins)


def histogram_fixed_width(
    values: Any, value_range: Any, nbins: Any = 100, dtype: Any = dtypes.int32, name: str | None = None
) -> Tensor:
    """How many values fall in each bin of `histogram_fixed_width_bins`."""
    values, limits = arithmetic.operands(values, value_range)
    count = extents.as_index(nbins, dtypes.int32)
    _check_histogram(limits, count)
    if values.dtype not in _WEIGHTS:
        values, limits = (casts.cast(x, dtypes.float64) for x in (values, limits))
    return casts.cast(HistogramFixedWidth(values, limits, count, name=name), dtype)
