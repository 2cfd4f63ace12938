"""Reductions over axes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from headrace.core import dispatch, dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import BOOL, INDEX, NUMERIC, REAL, DType, as_dtype
from headrace.core.errors import Invalid, NotKnown
from headrace.core.op import Call, Op, Weight
from headrace.core.shape import Shape
from headrace.core.static import normalize_axis, static_value
from headrace.core.tensor import Array, Tensor
from headrace.ops import arithmetic, casts, comparison, creation, extents, gather, scans, shapes, unary
from headrace.ops.elementwise import Cotangents, Kernel, widened

LONGEST_PLAIN_SUM = 1024  # terms that may be added one after another in single precision
_DOUBLED = {np.dtype(np.float32): np.dtype("float64"), np.dtype(np.complex64): np.dtype("complex128")}


def _static_axes(x: Tensor, axes: Tensor) -> list[int] | None:
    """The reduced axes, counted from the front and sorted, if they and the rank are known."""
    value = static_value(axes)
    if value is None or x._shape is None:
        return None
    found = sorted(normalize_axis(axis, len(x._shape)) for axis in value.ravel().tolist())
    if len(set(found)) < len(found):
        raise Invalid(f"the axes {value.tolist()} name one axis twice.")
    return found


def _reduction_shape(x: Tensor, axes: Tensor, keep_dims: bool) -> Shape:
    if x._shape is None:
        return None
    reduced = _static_axes(x, axes)
    if reduced is None:
        return (None,) * len(x._shape) if keep_dims else None
    if keep_dims:
        return tuple(1 if axis in reduced else size for axis, size in enumerate(x._shape))
    return tuple(size for axis, size in enumerate(x._shape) if axis not in reduced)


def _reduction(name: str, types: frozenset[DType], reduce: Kernel) -> Op:
    """`reduce` takes an array, a tuple of axes and `keepdims`."""
    logical = types is BOOL
    element = "bool" if logical else "T"
    allowed: dict[str, Any] = {} if logical else {"T": types}
    op = Op(
        f"{name}(input: {element}, reduction_indices: Tidx) -> output: {element}",
        attrs={"keep_dims": False},
        differentiable=not logical,
        kernel_validates=True,
        Tidx=INDEX,
        **allowed,
        weight=Weight.MEDIUM,
    )
    op.shape(_reduction_shape)
    op.kernel(lambda x, axes, keep_dims: reduce(x, tuple(axes.ravel().tolist()), keepdims=keep_dims))
    return op


def accumulator(dtype: np.dtype[Any], count: int) -> np.dtype[Any]:
    """The dtype in which `count` terms can be added one after another without drifting."""
    return _DOUBLED.get(dtype, dtype) if count > LONGEST_PLAIN_SUM else dtype


def _sum(x: Array, axes: tuple[int, ...], keepdims: Any) -> Any:
    x = widened(x)
    dtype = None  # NumPy adds integers in 64 bits, which a mean needs
    if x.size > LONGEST_PLAIN_SUM and axes and x.dtype in _DOUBLED:
        # NumPy sums pairwise only along memory.
        is_tail = min(axis % x.ndim for axis in axes) == x.ndim - len(axes)
        if not (is_tail and x.flags.c_contiguous):
            dtype = accumulator(x.dtype, math.prod([x.shape[axis] for axis in axes]))
    return np.add.reduce(x, axes, dtype, keepdims=keepdims)


def divide_by_count(total: Array, count: Any) -> Any:
    """A mean from its sum. That of integers is rounded toward zero."""
    if total.dtype.kind not in "iu":
        return total / count
    count = np.maximum(count, 1).astype(total.dtype)
    return (total - np.fmod(total, count)) // count


def _mean(x: Array, axes: tuple[int, ...], keepdims: Any) -> Any:
    return divide_by_count(_sum(x, axes, keepdims), math.prod([x.shape[axis] for axis in axes]))


def _max(x: Array, axes: tuple[int, ...], keepdims: Any) -> Any:
    lowest = np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -np.inf
    return np.maximum.reduce(widened(x), axes, keepdims=keepdims, initial=lowest)


def _min(x: Array, axes: tuple[int, ...], keepdims: Any) -> Any:
    highest = np.iinfo(x.dtype).max if x.dtype.kind in "iu" else np.inf
    return np.minimum.reduce(widened(x), axes, keepdims=keepdims, initial=highest)


def _euclidean_norm(x: Array, axes: tuple[int, ...], keepdims: Any) -> Any:
    x = widened(x)
    return np.sqrt(_sum((x * x.conjugate()).real, axes, keepdims))


Sum = _reduction("Sum", NUMERIC, _sum)
Mean = _reduction("Mean", NUMERIC, _mean)
Prod = _reduction("Prod", NUMERIC, lambda x, axes, keepdims: np.prod(widened(x), axes, keepdims=keepdims))
Max = _reduction("Max", REAL, _max)
Min = _reduction("Min", REAL, _min)
All = _reduction("All", BOOL, np.logical_and.reduce)
AnyOp = _reduction("Any", BOOL, np.logical_or.reduce)
EuclideanNorm = _reduction("EuclideanNorm", NUMERIC, _euclidean_norm)


def _count(x: Tensor, axes: Tensor) -> Any:
    """How many elements go into each result: an int if that is known, else an int64 tensor."""
    reduced = _static_axes(x, axes)
    if reduced is not None and x._shape is not None:
        sizes: list[Any] = [x._shape[axis] for axis in reduced]
        if None not in sizes:
            return math.prod(sizes)
    shape = shapes.shape(x, dtypes.int64)
    return reduce_prod(gather.gather(shape, axes_from_front(x, axes)))


def axes_from_front(x: Tensor, axes: Tensor) -> Tensor:
    """`axes` of `x` as an int32 vector with no negative entries."""
    flat = casts.cast(shapes.reshape(axes, [-1]), dtypes.int32)
    return comparison.SelectV2(flat < 0, flat + shapes.rank(x), flat)


def _as_dtype_of(count: Any, like: Tensor) -> Any:
    return casts.cast(count, like.dtype) if isinstance(count, Tensor) else count


@Mean.composite
def _mean_body(x: Tensor, axes: Tensor, keep_dims: bool) -> Tensor:
    if x.dtype.is_integer:
        total = Sum(casts.cast(x, "uint64" if x.dtype.is_unsigned else "int64"), axes, keep_dims=keep_dims)
        count = casts.cast(arithmetic.Maximum(_count(x, axes), 1), total.dtype)
        return casts.cast(arithmetic.TruncateDiv(total, count), x.dtype)
    total = Sum(casts.widen(x), axes, keep_dims=keep_dims)
    return casts.cast(total / _as_dtype_of(_count(x, axes), total), x.dtype)


@EuclideanNorm.composite
def _euclidean_norm_body(x: Tensor, axes: Tensor, keep_dims: bool) -> Tensor:
    wide = casts.cast(x, dtypes.float64) if x.dtype.is_integer else casts.widen(x)
    return casts.cast(unary.Sqrt(Sum(wide * casts.conj(wide), axes, keep_dims=keep_dims)), x.dtype)


def is_among(x: Tensor, axes: Tensor) -> Tensor:
    """For each axis of `x`, whether it is among `axes`."""
    every = shapes.expand_dims(creation.range(shapes.rank(x)), 1)
    return reduce_any(comparison.Equal(every, axes_from_front(x, axes)), 1)


def _aligned(result: Tensor, call: Call) -> Tensor:
    """A tensor shaped like a reduction's result, made to broadcast against its input."""
    x, axes = call.inputs
    if call.attrs["keep_dims"] or result._shape == ():
        return result
    reduced = _static_axes(x, axes)
    if reduced is None:
        return shapes.reshape(result, comparison.SelectV2(is_among(x, axes), 1, shapes.shape_of(x)))
    if reduced == list(range(len(reduced))):
        return result
    return shapes.reshape(
        result, [1 if axis in reduced else size for axis, size in enumerate(shapes.dims(x))]
    )


@Sum.gradient
def _sum_gradient(call: Call, grad: Tensor) -> Cotangents:
    return [shapes.broadcast_to(_aligned(grad, call), shapes.shape_of(call.inputs[0])), None]


@Mean.gradient
def _mean_gradient(call: Call, grad: Tensor) -> Cotangents:
    wide = casts.widen(grad)  # a count may be beyond the range of float16
    share = wide / _as_dtype_of(_count(*call.inputs), wide)
    return _sum_gradient(call, casts.cast(share, grad.dtype))


@Max.gradient
@Min.gradient
def _extremum_gradient(call: Call, grad: Tensor) -> Cotangents:
    x, axes = call.inputs
    winners = casts.cast(comparison.Equal(x, _aligned(call.outputs[0], call)), grad.dtype)
    return [winners * (_aligned(grad, call) / Sum(winners, axes, keep_dims=True)), None]


@EuclideanNorm.gradient
def _euclidean_norm_gradient(call: Call, grad: Tensor) -> Cotangents:
    direction = arithmetic.DivNoNan(call.inputs[0], _aligned(call.outputs[0], call))
    return [direction * _aligned(casts.cast(casts.real(grad), grad.dtype), call), None]


@Prod.gradient
def _prod_gradient(call: Call, grad: Tensor) -> Cotangents:
    # The product of the others, one axis at a time. Nothing is divided, so zeros need no care.
    x, axes = call.inputs
    reduced = _static_axes(x, axes)
    if reduced is None:
        raise NotKnown("The gradient of a product needs its axes and the rank of its input.")
    cotangent = _aligned(grad, call)
    for axis in reduced:
        cotangent = cotangent * casts.conj(_others(x, axis))
        if axis != reduced[-1]:
            x = reduce_prod(x, axis, keepdims=True)
    return [cotangent, None]


def _others(x: Tensor, axis: int) -> Tensor:
    return scans.cumprod(x, axis, exclusive=True) * scans.cumprod(x, axis, exclusive=True, reverse=True)


def _arg_shape(input: Tensor, dimension: Tensor, output_type: DType) -> Shape:
    if dimension._shape not in (None, ()):
        raise Invalid(f"the axis must be a scalar, not of shape {dimension.shape}.")
    shape, axis = input._shape, static_value(dimension)
    if shape is None:
        return None
    if not shape:
        raise Invalid("a scalar has no axis to search.")
    if axis is None:
        return (None,) * (len(shape) - 1)
    position = normalize_axis(int(axis), len(shape))
    if shape[position] == 0:
        raise Invalid(f"axis {axis} is empty, so it has no best element.")
    return shape[:position] + shape[position + 1 :]


def _arg_op(name: str, find: Kernel, drop_nan: Kernel, worst: float) -> Op:
    def kernel(input: Array, dimension: Array, output_type: DType) -> Any:
        if input.dtype.kind not in "iub":
            input = drop_nan(widened(input), worst)
        return find(input, int(dimension))

    op = Op(
        f"{name}(input: T, dimension: Tidx) -> output: output_type",
        attrs={"output_type": dtypes.int64},
        differentiable=False,
        weight=Weight.LIGHT,
        T=REAL | BOOL,
        Tidx=INDEX | {dtypes.int16},
        output_type=INDEX | {dtypes.int16, dtypes.uint16},
    )
    op.shape(_arg_shape)
    op.kernel(kernel)
    return op


ArgMax = _arg_op("ArgMax", np.ndarray.argmax, np.fmax, -np.inf)
ArgMin = _arg_op("ArgMin", np.ndarray.argmin, np.fmin, np.inf)


def _reduce(op: Op, input_tensor: Any, axis: Any, keepdims: Any, name: str | None) -> Tensor:
    try:
        x = convert_to_tensor(input_tensor)
    except dispatch.NotDenseError as error:
        return error.redirect(op, (input_tensor, axis), {"keep_dims": keepdims})
    if axis is None and x._shape is None:
        result = op(x, creation.range(shapes.rank(x)), keep_dims=bool(keepdims), name=name)
        result.set_shape(None if keepdims else ())
        return result
    axes = extents.index_tensor(tuple(range(len(x._shape or ()))) if axis is None else axis)
    return op(x, axes, keep_dims=bool(keepdims), name=name)


def reduce_sum(
    input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """The sum over `axis`, or over all axes if it is None.

    >>> tf.reduce_sum([[1, 2], [3, 4]], axis=1).numpy()
    array([3, 7], dtype=int32)
    """
    return _reduce(Sum, input_tensor, axis, keepdims, name)


def reduce_mean(
    input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """The mean over `axis`. That of integers is rounded toward zero.

    >>> tf.reduce_mean([[1.0, 2.0], [3.0, 6.0]], axis=0).numpy()
    array([2., 4.], dtype=float32)
    """
    return _reduce(Mean, input_tensor, axis, keepdims, name)


def reduce_prod(
    input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """The product over `axis`."""
    return _reduce(Prod, input_tensor, axis, keepdims, name)


def reduce_max(
    input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """The largest element over `axis`, or NaN if there is one.

    >>> tf.reduce_max([[1, 2], [3, 4]], axis=0).numpy()
    array([3, 4], dtype=int32)
    """
    return _reduce(Max, input_tensor, axis, keepdims, name)


def reduce_min(
    input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """The smallest element over `axis`, or NaN if there is one."""
    return _reduce(Min, input_tensor, axis, keepdims, name)


def reduce_all(
    input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """Whether all elements over `axis` are true."""
    return _reduce(All, input_tensor, axis, keepdims, name)


def reduce_any(
    input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """Whether any element over `axis` is true."""
    return _reduce(AnyOp, input_tensor, axis, keepdims, name)


def reduce_euclidean_norm(
    input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """The root of the sum of squared magnitudes over `axis`. Its gradient at zero is zero."""
    return _reduce(EuclideanNorm, input_tensor, axis, keepdims, name)


@dispatch.overloadable
def reduce_logsumexp(
    input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """`log(sum(exp(x)))` over `axis`, without overflow."""
    x = convert_to_tensor(input_tensor)
    largest = reduce_max(shapes.stop_gradient(x), axis, keepdims=True)
    offset = comparison.SelectV2(unary.IsFinite(largest), largest, 0.0)
    result = unary.Log(reduce_sum(unary.Exp(x - offset), axis, keepdims))
    if not keepdims:
        offset = shapes.reshape(offset, shapes.shape_of(result))
    return arithmetic.add(result, offset, name)


@dispatch.overloadable
def reduce_variance(
    input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """The mean squared distance from the mean over `axis`."""
    x = convert_to_tensor(input_tensor)
    if x.dtype.is_integer:
        raise TypeError(f"A variance needs floats, not {x.dtype.name}. Convert with tf.cast(x, tf.float32).")
    squares = arithmetic.SquaredDifference(x, reduce_mean(x, axis, keepdims=True))
    return reduce_mean(casts.real(squares), axis, keepdims, name)


def reduce_std(
    input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """The square root of `reduce_variance`."""
    return unary.Sqrt(reduce_variance(input_tensor, axis, keepdims), name=name)


def count_nonzero(
    input: Any,
    axis: Any = None,
    keepdims: bool | None = None,
    dtype: Any = dtypes.int64,
    name: str | None = None,
) -> Tensor:
    """How many elements over `axis` are not zero, false or the empty string."""
    x = convert_to_tensor(input)
    nonzero = x if x.dtype.is_bool else comparison.NotEqual(x, "" if x.dtype is dtypes.string else 0)
    return casts.cast(reduce_sum(casts.cast(nonzero, dtypes.int64), axis, bool(keepdims), name), dtype)


def zero_fraction(value: Any, name: str | None = None) -> Tensor:
    """The share of elements that are zero, as float32."""
    size = shapes.size(value, dtypes.int64)
    zeros = casts.cast(size - count_nonzero(value), dtypes.float32)
    return arithmetic.RealDiv(zeros, casts.cast(size, dtypes.float32), name=name)


def argmax(input: Any, axis: Any = None, output_type: Any = dtypes.int64, name: str | None = None) -> Tensor:
    """The first position of the largest element along `axis` (0 if None). NaN counts as the smallest.

    >>> tf.argmax([[1, 9, 9], [7, 2, 3]], axis=1).numpy()
    array([1, 0])
    """
    return ArgMax(input, 0 if axis is None else axis, output_type=as_dtype(output_type), name=name)


def argmin(input: Any, axis: Any = None, output_type: Any = dtypes.int64, name: str | None = None) -> Tensor:
    """The first position of the smallest element along `axis` (0 if None). NaN counts as the largest."""
    return ArgMin(input, 0 if axis is None else axis, output_type=as_dtype(output_type), name=name)
