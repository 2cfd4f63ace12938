"""Ops that make tensors from sizes and a few scalars."""

from __future__ import annotations

import builtins
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.core import dispatch, dtypes
from headrace.core.context import context
from headrace.core.convert import convert_to_tensor, from_array, is_tensor
from headrace.core.dtypes import ANY, BOOL, INDEX, NUMERIC, REAL, DType, as_dtype
from headrace.core.errors import Invalid, NotKnown
from headrace.core.graph import shape_or_handle
from headrace.core.op import Op
from headrace.core.shape import Shape, is_static
from headrace.core.static import require_rank, static_value, value_as_shape
from headrace.core.tensor import Array, Tensor, boxed
from headrace.ops import arithmetic, casts, comparison, extents, joining, reductions, shapes

Fill = Op("Fill(dims: index_type, value: T) -> output: T", rearranges=True, T=ANY, index_type=INDEX)
Fill.kernel(lambda dims, value: np.full(dims.tolist(), value))


@Fill.shape
def _fill_shape(dims: Tensor, value: Tensor) -> Shape:
    if value._shape not in (None, (), (1,)):
        raise Invalid(f"`value` must be a scalar, but has shape {value.shape}. Use tf.broadcast_to.")
    sizes = value_as_shape(dims)
    extents.check_sizes(sizes or (), "shape")
    return sizes


@Fill.composite
def _fill_body(dims: Tensor, value: Tensor) -> Tensor:
    return shapes.broadcast_to(_as_scalar(value), shapes.reshape(dims, [-1]) if dims.ndim == 0 else dims)


Fill.gradient(lambda call, cotangent: [None, arithmetic.unbroadcast(cotangent, call.inputs[1])])


def _as_scalar(x: Tensor) -> Tensor:
    """TensorFlow takes a vector of one element for a scalar in places."""
    return shapes.reshape(x, []) if x._shape == (1,) else x


def _refuse_layout(layout: Any) -> None:
    if layout is not None:
        raise NotImplementedError("headrace has no DTensor, so `layout` must be None.")


def fill(dims: Any, value: Any, name: str | None = None, layout: Any = None) -> Tensor:
    """A tensor of shape `dims` in which every element is the scalar `value`."""
    _refuse_layout(layout)
    return Fill(extents.index_tensor(dims), value, name=name)


def _zero_array(dtype: DType) -> Array:
    if not dtype.is_numpy_compatible:
        raise TypeError(f"{dtype.name} has no zero.")
    return zeros_array((), dtype.numpy)


def zeros_array(shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
    """For kernels: fresh zeros, or empty strings."""
    return np.full(shape, b"", object) if dtype.kind == "O" else np.zeros(shape, dtype)


def _one_array(dtype: DType) -> Array:
    if dtype.numpy.kind == "O":
        raise TypeError(f"{dtype.name} has no one. Use tf.fill with a value of your own.")
    return np.array(1, dtype.numpy)


def _filled(shape: Any, value: Array, dtype: DType, name: str) -> Tensor:
    sizes = extents.index_tensor(shape)
    if not isinstance(sizes, Tensor):
        sizes = convert_to_tensor(shape, dtype_hint=dtypes.int64 if _is_wide(shape) else dtypes.int32)
        if not (sizes.dtype in INDEX or is_tensor(shape)):
            raise TypeError(f"A shape must hold integers, but this is {shape!r}.")
    if sizes._shape == (0,):
        return from_array(value, dtype, name)
    if sizes._shape == ():  # TensorFlow's Fill takes only a vector, and graphs are saved for it
        sizes = shapes.reshape(sizes, [1])
    return Fill(sizes, from_array(value, dtype), name=name)


def _is_wide(shape: Any) -> bool:
    return getattr(shape, "dtype", None) == np.int64


@dispatch.overloadable
def zeros(shape: Any, dtype: Any = dtypes.float32, name: str | None = None, layout: Any = None) -> Tensor:
    """A tensor of zeros.

    >>> tf.zeros([3], tf.int32).numpy()
    array([0, 0, 0], dtype=int32)
    """
    _refuse_layout(layout)
    dtype = as_dtype(dtype)
    return _filled(shape, _zero_array(dtype), dtype, name or "zeros")


@dispatch.overloadable
def ones(shape: Any, dtype: Any = dtypes.float32, name: str | None = None, layout: Any = None) -> Tensor:
    """A tensor of ones.

    >>> tf.ones([2]).numpy()
    array([1., 1.], dtype=float32)
    """
    _refuse_layout(layout)
    dtype = as_dtype(dtype)
    return _filled(shape, _one_array(dtype), dtype, name or "ones")


ZerosLike = Op("ZerosLike(x: T) -> y: T", differentiable=False, T=ANY - {dtypes.resource})
ZerosLike.shape(shape_or_handle)


@ZerosLike.kernel
def _zeros_like_kernel(x: Array) -> Array:
    if x.dtype != object:
        return np.zeros(x.shape, x.dtype)
    result = np.empty(x.shape, object)
    for index, item in np.ndenumerate(x):
        result[(*index, ...)] = boxed(b"" if isinstance(item, bytes) else item.zeros_like())
    return result


@ZerosLike.composite
def _zeros_like_body(x: Tensor) -> Tensor:
    if x.dtype is dtypes.variant:
        raise NotKnown("The zero of a variant depends on the object that it holds.")
    return zeros(shapes.shape_of(x), x.dtype)


OnesLike = Op("OnesLike(x: T) -> y: T", differentiable=False, T=NUMERIC | BOOL)


@OnesLike.composite
def _ones_like_body(x: Tensor) -> Tensor:
    return ones_like(x)


@dispatch.elementwise()
def zeros_like(input: Any, dtype: Any = None, name: str | None = None, layout: Any = None) -> Tensor:
    """Zeros in the shape of `input`, and of its dtype unless another is given.

    >>> tf.zeros_like([4.0, 5.0]).numpy()
    array([0., 0.], dtype=float32)
    """
    _refuse_layout(layout)
    x = convert_to_tensor(input)
    dtype = x.dtype if dtype is None else as_dtype(dtype)
    is_constant = context.graph is not None and is_static(x._shape) and dtype is not dtypes.variant
    if dtype is x.dtype and not is_constant:
        return ZerosLike(x, name=name or "zeros_like")
    return zeros(shapes.shape_of(x), dtype, name or "zeros_like")


@dispatch.elementwise()
def ones_like(input: Any, dtype: Any = None, name: str | None = None, layout: Any = None) -> Tensor:
    """Ones in the shape of `input`, and of its dtype unless another is given.

    >>> tf.ones_like([4, 5], tf.bool).numpy()
    array([ True,  True])
    """
    x = convert_to_tensor(input)
    return ones(shapes.shape_of(x), x.dtype if dtype is None else dtype, name or "ones_like", layout)


Range = Op(
    "Range(start: Tidx, limit: Tidx, delta: Tidx) -> output: Tidx",
    differentiable=False,
    Tidx=REAL - {dtypes.uint8},
)

# Mixed arguments of `range` are cast to whichever of their dtypes comes last here.
_RANGE_ORDER = (dtypes.int32, dtypes.int64, dtypes.float16, dtypes.bfloat16, dtypes.float32, dtypes.float64)


def _range_length(start: Array, limit: Array, delta: Array) -> int:
    first, last, step = start.item(), limit.item(), delta.item()
    if step == 0:
        raise Invalid("`delta` cannot be 0.")
    if (step > 0 and first > last) or (step < 0 and first < last):
        raise Invalid(f"steps of {step} lead from start={first} away from limit={last}.")
    if isinstance(step, int):
        return -((first - last) // step)
    with np.errstate(all="ignore"):
        length = float((limit - start) / delta)  # rounded as the dtype rounds, like TensorFlow's
    if not length < 2**63:
        raise Invalid(f"there is no finite range from {first} to {last} in steps of {step}.")
    return math.ceil(length)


@Range.shape
def _range_shape(start: Tensor, limit: Tensor, delta: Tensor) -> Shape:
    for name, bound in ("start", start), ("limit", limit), ("delta", delta):
        if bound._shape:
            raise Invalid(f"`{name}` must be a scalar, but has shape {bound.shape}.")
    values: list[Any] = [static_value(bound) for bound in (start, limit, delta)]
    return (None if any(value is None for value in values) else _range_length(*values),)


@Range.kernel
def _range_kernel(start: Array, limit: Array, delta: Array) -> Array:
    length = _range_length(start, limit, delta)
    if start.dtype.kind == "i" and start.item() == 0 and delta.item() == 1:
        return np.arange(length, dtype=start.dtype)
    return np.arange(length).astype(start.dtype, copy=False) * delta + start


def range(
    start: Any, limit: Any = None, delta: Any = 1, dtype: Any = None, name: str | None = "range"
) -> Tensor:
    """The numbers from `start` up to but without `limit`, `delta` apart. One argument is the limit.

    >>> tf.range(10, 0, -3).numpy()
    array([10,  7,  4,  1], dtype=int32)
    """
    if limit is None:
        start, limit = 0, start
    bounds = [
        convert_to_tensor(bound, None if is_tensor(bound) else dtype) for bound in (start, limit, delta)
    ]
    if dtype is None:
        for bound in bounds:
            if bound.dtype not in _RANGE_ORDER:
                raise TypeError(f"tf.range cannot infer its dtype from {bound.dtype.name}. Pass `dtype`.")
        dtype = max((bound.dtype for bound in bounds), key=_RANGE_ORDER.index)
    dtype = as_dtype(dtype)
    return Range(*[_as_scalar(x if x.dtype is dtype else casts.cast(x, dtype)) for x in bounds], name=name)


def positions_along(axis: int, rank: int, count: Any, dtype: DType = dtypes.int32) -> Tensor:
    """0 to `count - 1`, shaped to broadcast along `axis` of a tensor of rank `rank`."""
    positions = range(count, dtype=dtype)
    trailing = rank - 1 - axis
    return shapes.reshape(positions, [-1] + [1] * trailing) if trailing else positions


def linspace(start: Any, stop: Any, num: Any, name: str | None = None, axis: Any = 0) -> Tensor:
    """`num` evenly spaced values from `start` to `stop`, both included, along the new axis `axis`."""
    start = convert_to_tensor(start)
    stop = convert_to_tensor(stop, start.dtype)
    num = convert_to_tensor(num, None if is_tensor(num) else dtypes.int32)
    if start.dtype.is_integer:
        start, stop = casts.cast(start, dtypes.float64), casts.cast(stop, dtypes.float64)
    span = shapes.expand_dims(stop - start, axis)
    start, stop = (
        shapes.expand_dims(shapes.broadcast_to(end, _common_shape(start, stop)), axis)
        for end in (start, stop)
    )
    count = shapes.rank(span)
    along_axis = comparison.equal(range(count), extents.as_index(axis, dtypes.int32) % count)
    steps = shapes.reshape(
        range(num), comparison.SelectV2(along_axis, extents.as_index(num, dtypes.int32), 1)
    )
    last = arithmetic.maximum(num - 1, 1)
    inner = start + span / casts.cast(last, span.dtype) * casts.cast(steps, span.dtype)
    # The ends are given exactly, whatever the steps round to.
    result = comparison.SelectV2(comparison.equal(steps, 0), start, inner)
    return comparison.SelectV2(comparison.equal(steps, last), stop, result, name=name or "linspace")


def _common_shape(x: Tensor, y: Tensor) -> Tensor:
    return shapes.broadcast_dynamic_shape(shapes.shape_of(x), shapes.shape_of(y))


OneHot = Op(
    "OneHot(indices: TI, depth: int32, on_value: T, off_value: T) -> output: T",
    attrs={"axis": -1},
    differentiable=False,
    TI=INDEX | {dtypes.int8, dtypes.uint8},
    T=ANY,
)


@OneHot.shape
def _one_hot_shape(indices: Tensor, depth: Tensor, on_value: Tensor, off_value: Tensor, axis: int) -> Shape:
    for name, value in ("depth", depth), ("on_value", on_value), ("off_value", off_value):
        if value._shape:
            raise Invalid(f"`{name}` must be a scalar, but has shape {value.shape}.")
    classes = extents.known_scalar(depth, "depth")
    extents.check_sizes([classes], "depth")
    if axis < -1:
        raise Invalid(f"`axis` must be -1 or counted from the front, but is {axis}.")
    if indices._shape is None:
        return None
    if axis > len(indices._shape):
        raise extents.fails_when_run(f"axis {axis} is out of range for indices of shape {indices.shape}.")
    axis %= len(indices._shape) + 1
    return (*indices._shape[:axis], classes, *indices._shape[axis:])


@OneHot.kernel
def _one_hot_kernel(indices: Array, depth: Array, on_value: Array, off_value: Array, axis: int) -> Array:
    flat = indices.reshape(-1)
    result = np.full((flat.size, depth.item()), off_value)
    (rows,) = np.nonzero((flat >= 0) & (flat < depth))
    result[rows, flat[rows]] = on_value
    result = result.reshape(*indices.shape, depth.item())
    return result if axis == -1 else np.moveaxis(result, -1, axis)


@OneHot.composite
def _one_hot_body(indices: Tensor, depth: Tensor, on_value: Tensor, off_value: Tensor, axis: int) -> Tensor:
    _one_hot_shape(indices, depth, on_value, off_value, axis)
    rank = require_rank(indices) + 1
    dtype = indices.dtype if indices.dtype in INDEX else dtypes.int32
    classes = positions_along(axis % rank, rank, depth, dtype)
    hot = comparison.equal(shapes.expand_dims(extents.as_index(indices, dtype), axis), classes)
    return comparison.SelectV2(hot, on_value, off_value)


@dispatch.overloadable
def one_hot(
    indices: Any,
    depth: Any,
    on_value: Any = None,
    off_value: Any = None,
    axis: int | None = None,
    dtype: Any = None,
    name: str | None = None,
) -> Tensor:
    """A new axis of size `depth` that is on at each index and off elsewhere, or all off if out of range."""
    given = [convert_to_tensor(v, dtype_hint=dtype) for v in (on_value, off_value) if v is not None]
    dtype = as_dtype(dtype or (given[0].dtype if given else dtypes.float32))
    if any(value.dtype is not dtype for value in given):
        found = " and ".join(value.dtype.name for value in given)
        raise TypeError(f"tf.one_hot: `on_value` and `off_value` must both be {dtype.name}, not {found}.")
    if len(given) < 2 and not dtype.is_numeric:
        raise TypeError(f"tf.one_hot needs both `on_value` and `off_value` for the dtype {dtype.name}.")
    on_value = from_array(_one_array(dtype), dtype) if on_value is None else given[0]
    off_value = from_array(_zero_array(dtype), dtype) if off_value is None else given[-1]
    depth = convert_to_tensor(depth, dtypes.int32)
    axis = -1 if axis is None else int(axis)
    return OneHot(indices, depth, on_value, off_value, axis=axis, name=name or "one_hot")


def eye(
    num_rows: Any,
    num_columns: Any = None,
    batch_shape: Any = None,
    dtype: Any = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    """A matrix with ones on its diagonal and zeros elsewhere, or a batch of them."""
    rows = convert_to_tensor(num_rows)
    columns = rows if num_columns is None else convert_to_tensor(num_columns)
    if not (rows.dtype.is_integer and columns.dtype.is_integer):
        raise TypeError(f"tf.eye needs integer sizes, not {rows.dtype.name} and {columns.dtype.name}.")
    rows, columns = extents.as_index(rows, dtypes.int32), extents.as_index(columns, dtypes.int32)
    on, off = ones([], dtype), zeros([], dtype)
    matrix = OneHot(range(rows), columns, on, off, name=name or "eye")
    if batch_shape is None:
        return matrix
    batch = extents.as_index(batch_shape, dtypes.int32)
    return shapes.broadcast_to(matrix, joining.concat([batch, [rows, columns]], 0))


def meshgrid(*args: Any, **kwargs: Any) -> list[Tensor]:
    """Each vector spread over the grid that all span. `indexing="xy"` swaps the first two axes of "ij"."""
    indexing, name = kwargs.pop("indexing", "xy"), kwargs.pop("name", "meshgrid")
    if kwargs:
        raise TypeError(f"tf.meshgrid takes the keywords indexing and name, not {', '.join(kwargs)}.")
    if indexing not in ("xy", "ij"):
        raise ValueError(f"tf.meshgrid: `indexing` must be 'xy' or 'ij', not {indexing!r}.")
    vectors = [shapes.reshape(vector, [-1]) for vector in args]
    axes = list(builtins.range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    grid = [shapes.extent(vectors[axis], 0) for axis in axes]
    return [
        shapes.broadcast_to(shapes.reshape(vector, [-1] + [1] * (len(axes) - 1 - axis)), grid, name)
        for vector, axis in zip(vectors, axes)
    ]


def sequence_mask(
    lengths: Any, maxlen: Any = None, dtype: Any = dtypes.bool_, name: str | None = None
) -> Tensor:
    """A new last axis of size `maxlen` that is true in its first `lengths` places."""
    lengths = convert_to_tensor(lengths)
    if maxlen is None:
        maxlen = arithmetic.maximum(reductions.reduce_max(lengths), 0)
    maxlen = convert_to_tensor(maxlen)
    if maxlen._shape:
        raise ValueError(f"tf.sequence_mask: `maxlen` must be a scalar, but has shape {maxlen.shape}.")
    column = casts.cast(shapes.expand_dims(lengths, -1), maxlen.dtype)
    return casts.cast(range(maxlen, dtype=maxlen.dtype) < column, dtype, name)
