"""Slices: `tf.slice`, `tf.strided_slice` and the subscripts of tensors."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from types import EllipsisType, NoneType
from typing import Any, NamedTuple

import numpy as np

from headrace.core import dtypes, errors
from headrace.core.context import OPERATORS, context, settings
from headrace.core.convert import convert_to_tensor, is_tensor
from headrace.core.dtypes import ANY, INDEX
from headrace.core.errors import Invalid
from headrace.core.op import Call, Op
from headrace.core.shape import Dimension, Shape, compatible, is_static
from headrace.core.static import static_value
from headrace.core.tensor import Array, EagerTensor, Tensor
from headrace.ops import arithmetic, creation, extents, gather, joining, shapes

Slice = Op("Slice(input: T, begin: Index, size: Index) -> output: T", rearranges=True, T=ANY, Index=INDEX)


@Slice.shape
def _slice_shape(x: Tensor, begin: Tensor, size: Tensor) -> Shape:
    described = x._shape, extents.known_vector(begin, "begin"), extents.known_vector(size, "size")
    ranks = {len(each) for each in described if each is not None}
    if len(ranks) > 1:
        raise Invalid(f"`begin` and `size` need an element for each axis of the shape {x.shape}.")
    if not ranks:
        return None
    rank = ranks.pop()
    result = []
    for axis, (extent, start, length) in enumerate(zip(*(each or (None,) * rank for each in described))):
        if (length or 0) < -1:
            raise Invalid(f"a size may be -1, for all the rest, but not {length}.")
        if (start or 0) < 0 or (extent is not None and (start or 0) + max(length or 0, 0) > extent):
            raise extents.fails_when_run(
                f"begin {start} and size {length} do not fit axis {axis} of the shape {x.shape}."
            )
        if length == -1:
            length = None if extent is None or start is None else extent - start
        result.append(length)
    return tuple(result)


@Slice.kernel
def _slice_kernel(x: Array, begin: Array, size: Array) -> Array:
    spans = zip(begin.tolist(), size.tolist())
    index: Any = (*(builtins.slice(start, None if n == -1 else start + n) for start, n in spans), ...)
    return x[index]


@Slice.gradient
def _slice_gradient(call: Call, cotangent: Tensor) -> list[Tensor | None]:
    x, begin, _ = call.inputs
    before, taken = static_value(begin), call.outputs[0]._shape
    if before is not None and is_static(x._shape) and is_static(taken):
        paddings = np.stack([before, np.subtract(x._shape, taken) - before], 1).astype(np.int32)
        return [joining.pad(cotangent, paddings), None, None]
    # Unlike a padding's, this result's shape does not depend on where the slice begins.
    end = begin + shapes.shape_of(cotangent, begin.dtype)
    whole = shapes.shape_of(x, begin.dtype)
    return [StridedSliceGrad(whole, begin, end, creation.ones_like(begin), cotangent), None, None]


def slice(input_: Any, begin: Any, size: Any, name: str | None = None) -> Tensor:
    """The block of `input_` that starts at `begin` and has shape `size`, in which -1 means to the end."""
    return Slice(input_, *_index_vectors(begin, size), name=name)


def _index_vectors(*vectors: Any) -> Sequence[Any]:
    """The vectors as tensors if that is cheap and gives them one dtype, else for the op to convert."""
    tensors = [extents.index_tensor(vector) for vector in vectors]
    if all(isinstance(tensor, Tensor) and tensor.dtype is dtypes.int32 for tensor in tensors):
        return tensors
    return vectors


class Take(NamedTuple):
    """An axis that a subscript removes, by taking one element."""

    position: int  # the element of `begin` that holds the index
    index: int | None  # type: ignore[assignment]  # counted from the front; None if not static


class Span(NamedTuple):
    """An axis that a subscript keeps. Whatever is not static is None."""

    position: int | None  # in `begin`, `end` and `strides`; None for an axis that they pass over
    start: int | None
    step: int | None
    length: int | None


def parse_strided_slice(
    shape: Sequence[int | None],
    begin: Sequence[int | None],
    end: Sequence[int | None],
    strides: Sequence[int | None],
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> list[Take | Span | None]:
    """A strided slice as a plain index: None for each new axis, and a Take or Span for each of `shape`.

    An element of `shape`, `begin`, `end` or `strides` is None where it is not static.
    """
    count = len(begin)
    if not len(end) == len(strides) == count:
        raise Invalid(f"`begin`, `end` and `strides` differ in length: {count}, {len(end)}, {len(strides)}.")
    if ellipsis_mask & (ellipsis_mask - 1):
        raise Invalid("a subscript may hold only one ellipsis.")
    named = sum(not (ellipsis_mask | new_axis_mask) >> position & 1 for position in range(count))
    if named > len(shape):
        raise Invalid(f"{named} indices are too many for the shape {list(shape)}.")
    index: list[Take | Span | None] = []
    axis = 0
    for position, (start, stop, step) in enumerate(zip(begin, end, strides)):
        bit = 1 << position
        if ellipsis_mask & bit:
            passed = shape[axis : axis + len(shape) - named]
            index += [Span(None, 0, 1, extent) for extent in passed]
            axis += len(passed)
        elif new_axis_mask & bit:
            index.append(None)
        else:
            if step == 0 or (shrink_axis_mask & bit and step is not None and step < 0):
                raise Invalid(f"the step along axis {axis} cannot be {step}.")
            if shrink_axis_mask & bit:
                index.append(Take(position, _checked_index(start, axis, shape)))
            else:
                bounds = [_OPEN if begin_mask & bit else start, _OPEN if end_mask & bit else stop]
                index.append(_span(position, shape[axis], bounds, step))
            axis += 1
    return index + [Span(None, 0, 1, extent) for extent in shape[axis:]]


_OPEN: Any = object()  # a bound that the subscript leaves out


def _checked_index(index: int | None, axis: int, shape: Sequence[int | None]) -> int | None:
    extent = shape[axis]
    if index is None or extent is None:
        return index if index is not None and index >= 0 else None
    if not -extent <= index < extent:
        raise Invalid(f"index {index} is out of bounds for axis {axis} of the shape {list(shape)}.")
    return index % extent


def _span(position: int, extent: int | None, bounds: list[Any], step: int | None) -> Span:
    if extent is None or step is None or bounds[0] is None:
        return Span(position, None, step, None)
    start, stop = (None if bound is _OPEN else bound for bound in bounds)
    taken = range(extent)[start:stop:step]
    return Span(position, max(taken.start, 0), step, None if bounds[1] is None else len(taken))


def sliced_shape(index: Sequence[Take | Span | None]) -> tuple[int | None, ...]:
    """The shape of what a parsed index selects."""
    return tuple(1 if item is None else item.length for item in index if not isinstance(item, Take))


def _selected_shape(
    shape: Shape, begin: Tensor, end: Tensor, strides: Tensor, masks: dict[str, int]
) -> Shape:
    named = {"begin": begin, "end": end, "strides": strides}
    vectors = [extents.known_vector(vector, name) for name, vector in named.items()]
    count = next((len(vector) for vector in vectors if vector is not None), None)
    if shape is None or count is None:
        return None
    starts, stops, steps = ((None,) * count if vector is None else vector for vector in vectors)
    return sliced_shape(parse_strided_slice(shape, starts, stops, steps, **masks))


def _numpy_index(begin: Array, end: Array, strides: Array, masks: dict[str, int]) -> tuple[Any, ...]:
    """The subscript for any shape. If it is not valid, this or NumPy raises, and the shape rule says why."""
    ellipsis = masks["ellipsis_mask"]
    if not begin.ndim == end.ndim == strides.ndim == 1 or ellipsis & (ellipsis - 1):
        raise ValueError
    index: list[Any] = []
    bit = 1
    for start, stop, step in zip(begin.tolist(), end.tolist(), strides.tolist(), strict=True):
        if ellipsis & bit:
            index.append(...)
        elif masks["new_axis_mask"] & bit:
            index.append(None)
        elif not masks["shrink_axis_mask"] & bit:
            start = None if masks["begin_mask"] & bit else start
            index.append(builtins.slice(start, None if masks["end_mask"] & bit else stop, step))
        elif step > 0:
            index.append(start)
        else:
            raise ValueError
        bit <<= 1
    return tuple(index) if 0 < ellipsis < bit else (*index, ...)  # this keeps a single element in an array


_NO_MASKS = {"begin_mask": 0, "end_mask": 0, "ellipsis_mask": 0, "new_axis_mask": 0, "shrink_axis_mask": 0}
_STRIDED: dict[str, Any] = {"attrs": _NO_MASKS, "T": ANY, "Index": INDEX}

StridedSlice = Op(
    "StridedSlice(input: T, begin: Index, end: Index, strides: Index) -> output: T",
    kernel_validates=True,
    rearranges=True,
    **_STRIDED,
)
StridedSliceGrad = Op(
    "StridedSliceGrad(shape: Index, begin: Index, end: Index, strides: Index, dy: T) -> output: T", **_STRIDED
)
TensorStridedSliceUpdate = Op(
    "TensorStridedSliceUpdate(input: T, begin: Index, end: Index, strides: Index, value: T) -> output: T",
    **_STRIDED,
)


@StridedSlice.shape
def _strided_slice_shape(x: Tensor, begin: Tensor, end: Tensor, strides: Tensor, **masks: int) -> Shape:
    return _selected_shape(x._shape, begin, end, strides, masks)


@StridedSlice.kernel
def _strided_slice_kernel(x: Array, begin: Array, end: Array, strides: Array, **masks: int) -> Array:
    return x[_numpy_index(begin, end, strides, masks)]


@StridedSlice.gradient
def _strided_slice_gradient(call: Call, cotangent: Tensor) -> list[Tensor | None]:
    x, *vectors = call.inputs
    whole = shapes.shape_of(x, vectors[0].dtype)
    return [StridedSliceGrad(whole, *vectors, cotangent, **call.attrs), None, None, None]


@StridedSliceGrad.shape
def _strided_slice_grad_shape(
    shape: Tensor, begin: Tensor, end: Tensor, strides: Tensor, dy: Tensor, **masks: int
) -> Shape:
    whole = extents.known_vector(shape, "shape")
    extents.check_sizes(whole or (), "shape")
    selected = _selected_shape(whole, begin, end, strides, masks)
    if not compatible(selected, dy._shape):
        raise Invalid(f"`dy` has shape {dy.shape}, but the slice has shape {selected}.")
    return whole


@StridedSliceGrad.kernel
def _strided_slice_grad_kernel(
    shape: Array, begin: Array, end: Array, strides: Array, dy: Array, **masks: int
) -> Array:
    result = creation.zeros_array(shape.tolist(), dy.dtype)
    result[_numpy_index(begin, end, strides, masks)] = dy
    return result


@StridedSliceGrad.gradient
def _strided_slice_grad_gradient(call: Call, cotangent: Tensor) -> list[Tensor | None]:
    return [None, None, None, None, StridedSlice(cotangent, *call.inputs[1:4], **call.attrs)]


@TensorStridedSliceUpdate.shape
def _update_shape(
    x: Tensor, begin: Tensor, end: Tensor, strides: Tensor, value: Tensor, **masks: int
) -> Shape:
    selected = _selected_shape(x._shape, begin, end, strides, masks)
    if not compatible(shapes.broadcast_shapes(selected, value._shape), selected):
        raise Invalid(f"a value of shape {value.shape} does not broadcast to the slice's shape {selected}.")
    return x._shape


@TensorStridedSliceUpdate.kernel
def _update_kernel(x: Array, begin: Array, end: Array, strides: Array, value: Array, **masks: int) -> Array:
    result = x.copy()
    result[_numpy_index(begin, end, strides, masks)] = value
    return result


@TensorStridedSliceUpdate.gradient
def _update_gradient(call: Call, cotangent: Tensor) -> list[Tensor | None]:
    _, *vectors, value = call.inputs
    kept = written = None
    if call.needs[0]:
        kept = TensorStridedSliceUpdate(cotangent, *vectors, creation.zeros_like(value), **call.attrs)
    if call.needs[4]:
        written = arithmetic.unbroadcast(StridedSlice(cotangent, *vectors, **call.attrs), value)
    return [kept, None, None, None, written]


def strided_slice(
    input_: Any,
    begin: Any,
    end: Any,
    strides: Any = None,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    var: Any = None,
    name: str | None = None,
) -> Tensor:
    """The general form of a subscript, in which bit i of each mask says what kind entry i is.

    With `var`, the variable that `input_` was read from, the result has a method `assign`.
    """
    vectors = _index_vectors(begin, end, creation.ones_like(begin) if strides is None else strides)
    masks = dict(zip(_NO_MASKS, (begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)))
    result = StridedSlice(input_, *vectors, name=name, **masks)
    if var is not None:

        def assign(value: Any, name: str | None = None) -> Any:
            return var.assign(TensorStridedSliceUpdate(var, *vectors, value, name=name, **masks))

        result.assign = assign
    return result


def _subscript_bound(value: Any) -> Any:
    """One number in a subscript, as an int or a scalar tensor."""
    if isinstance(value, bool | np.bool_):
        raise StridedSlice.failure(
            errors.InvalidArgumentError if context.graph is None else TypeError,
            "truth values are not indices. Pass one tensor of them, or use tf.boolean_mask.",
            [],
        )
    if isinstance(value, int | np.integer | Dimension):
        return max(-(2**63), min(int(value), 2**63 - 1))
    hint = ""
    if is_tensor(value) or isinstance(value, np.ndarray):
        value = convert_to_tensor(value)
        if value.dtype in (dtypes.int16, dtypes.int32, dtypes.int64) and not value._shape:
            return int(value) if isinstance(value, EagerTensor) else value
        if value.dtype.is_bool:
            hint = " To select by a mask along another axis, use tf.boolean_mask(x, mask, axis)."
        elif not value._shape:
            hint = " Convert it with tf.cast(index, tf.int32)."
    if not hint and (is_tensor(value) or isinstance(value, list | tuple | range)):
        hint = " To take several positions, use tf.gather(x, indices, axis=...) or tf.gather_nd."
    raise TypeError(
        "A subscript may hold integers, slices, `...`, tf.newaxis and scalar int32 or int64 tensors, "
        f"but this holds {value!r}.{hint}"
    )


def encode_subscript(index: Sequence[Any]) -> tuple[list[Any], dict[str, int]]:
    """The `begin`, `end` and `strides` of a subscript's items, and its masks."""
    masks = dict(_NO_MASKS)
    rows: list[tuple[Any, ...]] = []
    for position, item in enumerate(index):
        bit = 1 << position
        if item is None or item is Ellipsis:
            masks["new_axis_mask" if item is None else "ellipsis_mask"] |= bit
            rows.append((0, 0, 1))
        elif isinstance(item, builtins.slice):
            masks["begin_mask"] |= bit * (item.start is None)
            masks["end_mask"] |= bit * (item.stop is None)
            given = zip((item.start, item.stop, item.step), (0, 0, 1))
            rows.append(tuple(default if v is None else _subscript_bound(v) for v, default in given))
        else:
            masks["shrink_axis_mask"] |= bit
            at = _subscript_bound(item)
            rows.append((at, 0 if isinstance(at, Tensor) else min(at + 1, 2**63 - 1), 1))  # `end` is unused
    return _bound_vectors([[row[column] for row in rows] for column in range(3)]), masks


def _bound_vectors(columns: list[list[Any]]) -> list[Any]:
    bounds = [bound for column in columns for bound in column]
    wide = any(b.dtype is dtypes.int64 if isinstance(b, Tensor) else abs(b) >= 2**31 for b in bounds)
    if not wide and not any(isinstance(bound, Tensor) for bound in bounds):
        return columns
    dtype = dtypes.int64 if wide else dtypes.int32
    return [
        convert_to_tensor([extents.as_index(b, dtype) if isinstance(b, Tensor) else b for b in column], dtype)
        for column in columns
    ]


_PLAIN_BOUNDS = (int, NoneType)


def _is_plain(index: tuple[Any, ...]) -> bool:
    """Whether NumPy reads the subscript as TensorFlow does."""
    for item in index:
        kind = type(item)
        if kind is builtins.slice:
            if not (
                type(item.start) in _PLAIN_BOUNDS
                and type(item.stop) in _PLAIN_BOUNDS
                and type(item.step) in _PLAIN_BOUNDS
            ):
                return False
        elif kind is not int and kind is not NoneType and kind is not EllipsisType:
            return False
    return True


def getitem(x: Any, index: Any) -> Tensor:
    """`x[index]`. A boolean tensor selects by mask, and a list means what a tuple does."""
    items = index if type(index) is tuple else (index,)
    is_direct = context.graph is None and not context.recorders and not settings.placement
    if type(x) is EagerTensor and is_direct and _is_plain(items):
        try:
            return EagerTensor(x._storage[items if ... in items else (*items, ...)], x.dtype)
        except (IndexError, ValueError, OverflowError):
            pass  # the op words the error
    if isinstance(index, bool) or dtypes.bool_ == getattr(index, "dtype", None):
        return gather.boolean_mask(x, index)
    vectors, masks = encode_subscript(index if isinstance(index, list | tuple) else items)
    try:
        return StridedSlice(x, *_index_vectors(*vectors), name="strided_slice", **masks)
    except (errors.InvalidArgumentError, ValueError) as error:
        if not isinstance(index, list):
            raise
        message = (
            f"{error}\n  A list holds one index per axis, as a tuple does. "
            f"To take several positions along one axis, use tf.gather(x, {index!r})."
        )
    raise ValueError(message) if context.graph else errors.InvalidArgumentError(None, None, message)


OPERATORS["getitem"] = getitem


def slice_axis(x: Tensor, axis: int, start: Any, stop: Any) -> Tensor:
    """`x[start:stop]` along `axis`, which is counted from the front."""
    return getitem(x, (*[builtins.slice(None)] * axis, builtins.slice(start, stop)))


def array_index(axis: int, item: Any) -> Any:
    """For kernels: the NumPy subscript that applies `item` along `axis`, and always gives an array."""
    return (*[builtins.slice(None)] * axis, item, ...)
