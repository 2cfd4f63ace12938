"""NumPy's functions that reshape, join, split and pick from arrays."""

from __future__ import annotations

import functools
import itertools
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from headrace.core import dtypes
from headrace.core.static import require_rank
from headrace.core.tensor import Tensor
from headrace.ops import arithmetic, casts, comparison, creation, extents, gather, joining, shapes
from headrace.ops.numpy_api.promotion import along, asarray, promoted, refuse, with_leading_axes
from headrace.ops.numpy_api.ufuncs import truth


def _vector(sizes: Any) -> Tensor:
    return shapes.reshape(asarray(sizes, dtypes.int32), [-1])


def shape(a: Any) -> Tensor:
    """The sizes of the axes."""
    return shapes.shape(asarray(a))


def ndim(a: Any) -> int | None:
    """The number of axes."""
    return asarray(a).ndim


def size(x: Any, axis: int | None = None) -> Any:
    """The number of elements, in all or along an axis. It is an int if it is static."""
    x = asarray(x)
    return extents.product(shapes.dims(x)) if axis is None else shapes.extent(x, axis)


def reshape(a: Any, newshape: Any, order: str = "C") -> Tensor:
    """The elements in another shape, read and written with the last ("C") or first ("F") axis fastest."""
    if order not in ("C", "F"):
        raise ValueError(f"`order` must be 'C' or 'F', not {order!r}.")
    if order == "F":
        return transpose(shapes.reshape(transpose(a), _vector(newshape)[::-1]))
    return shapes.reshape(asarray(a), _vector(newshape))


def flatten(a: Any, order: str = "C") -> Tensor:
    """The elements as a vector."""
    return reshape(a, -1, "C" if order in ("A", "K") else order)


def ravel(a: Any) -> Tensor:
    """The elements as a vector, row by row."""
    return flatten(a)


def squeeze(a: Any, axis: Any = None) -> Tensor:
    """Drops axes of size 1."""
    return shapes.squeeze(asarray(a), axis)


def expand_dims(a: Any, axis: Any) -> Tensor:
    """Adds an axis of size 1."""
    return shapes.expand_dims(asarray(a), axis)


def transpose(a: Any, axes: Any = None) -> Tensor:
    """Permutes the axes; by default it reverses them."""
    a = asarray(a)
    return shapes.transpose(a, None if axes is None else _vector(axes) % shapes.rank(a))


def moveaxis(a: Any, source: Any, destination: Any) -> Tensor:
    """Moves axes to new places, and keeps the order of the others."""
    a = asarray(a)
    source, destination = (normalize_axis_tuple(axes, require_rank(a)) for axes in (source, destination))
    if len(source) != len(destination):
        raise ValueError(f"The axes {source} cannot move to the places {destination}.")
    order = [axis for axis in range(require_rank(a)) if axis not in source]
    for place, axis in sorted(zip(destination, source)):
        order.insert(place, axis)
    return shapes.transpose(a, order)


def swapaxes(a: Any, axis1: int, axis2: int) -> Tensor:
    """Exchanges two axes."""
    a = asarray(a)
    order = list(range(require_rank(a)))
    first, second = normalize_axis_tuple((axis1, axis2), len(order), allow_duplicate=True)
    order[first], order[second] = second, first
    return shapes.transpose(a, order)


def broadcast_to(array: Any, shape: Any) -> Tensor:
    """Repeats `array` to fill `shape`."""
    return shapes.broadcast_to(asarray(array), _vector(shape))


def broadcast_arrays(*args: Any, **kwargs: Any) -> list[Tensor]:
    """Each array in the shape that they all broadcast to."""
    refuse("broadcast_arrays", subok=kwargs.pop("subok", None) or None, **kwargs)
    arrays = [asarray(each) for each in args]
    common = functools.reduce(shapes.broadcast_dynamic_shape, map(shapes.shape_of, arrays))
    return [shapes.broadcast_to(array, common) for array in arrays]


def _one_or_all(arrays: list[Tensor]) -> Any:
    return arrays[0] if len(arrays) == 1 else arrays


def atleast_1d(*arys: Any) -> Any:
    """Each array with at least one axis."""
    return _one_or_all([with_leading_axes(asarray(each), 1) for each in arys])


def atleast_2d(*arys: Any) -> Any:
    """Each array with at least two axes."""
    return _one_or_all([with_leading_axes(asarray(each), 2) for each in arys])


def atleast_3d(*arys: Any) -> Any:
    """Each array with at least three axes; a matrix gains the last one."""
    return _one_or_all([x[..., None] if x.ndim == 2 else x for x in map(atleast_2d, arys)])


def concatenate(arys: Any, axis: int | None = 0) -> Tensor:
    """Joins arrays along an axis that they have, or flattened if `axis` is None."""
    return joining.concat([along(each, axis)[0] for each in promoted(*arys)], axis or 0)


def append(arr: Any, values: Any, axis: int | None = None) -> Tensor:
    """`arr`, followed by `values`."""
    return concatenate([arr, values], axis)


def stack(arrays: Any, axis: int = 0) -> Tensor:
    """Joins arrays along a new axis."""
    return joining.stack(promoted(*arrays), axis)


def hstack(tup: Any) -> Tensor:
    """Joins arrays side by side."""
    arrays = [atleast_1d(each) for each in tup]
    return concatenate(arrays, 0 if arrays[0].ndim == 1 else 1)


def vstack(tup: Any) -> Tensor:
    """Joins arrays one below the other."""
    return concatenate([atleast_2d(each) for each in tup])


def dstack(tup: Any) -> Tensor:
    """Joins arrays along the third axis."""
    return concatenate([atleast_3d(each) for each in tup], 2)


def _between(x: Tensor, axis: int, start: Any, stop: Any) -> Tensor:
    return x[(slice(None),) * normalize_axis_index(axis, require_rank(x)) + (slice(start, stop),)]


def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """Cuts an array into so many equal parts, or before each of some indices."""
    ary = asarray(ary)
    if isinstance(indices_or_sections, int | np.integer):
        return joining.split(ary, int(indices_or_sections), axis)
    cuts = [None, *map(operator.index, indices_or_sections), None]
    return [_between(ary, axis, start, stop) for start, stop in itertools.pairwise(cuts)]


def vsplit(ary: Any, indices_or_sections: Any) -> list[Tensor]:
    """`split` between rows."""
    return split(ary, indices_or_sections, 0)


def hsplit(ary: Any, indices_or_sections: Any) -> list[Tensor]:
    """`split` between columns."""
    return split(ary, indices_or_sections, 0 if ndim(ary) == 1 else 1)


def dsplit(ary: Any, indices_or_sections: Any) -> list[Tensor]:
    """`split` along the third axis."""
    return split(ary, indices_or_sections, 2)


def diff(a: Any, n: int = 1, axis: int = -1) -> Tensor:
    """The differences between neighbours, taken `n` times."""
    if n < 0:
        raise ValueError(f"The order `n` cannot be negative, but is {n}.")
    a = asarray(a)
    for _ in range(n):
        later, earlier = _between(a, axis, 1, None), _between(a, axis, None, -1)
        a = later != earlier if a.dtype.is_bool else later - earlier
    return a


def tile(a: Any, reps: Any) -> Tensor:
    """Repeats the whole array along each axis."""
    counts = extents.elements(_vector(reps))
    a = with_leading_axes(asarray(a), len(counts))
    return joining.tile(a, _vector([1] * (require_rank(a) - len(counts)) + counts))


def repeat(a: Any, repeats: Any, axis: int | None = None) -> Tensor:
    """Repeats each element."""
    return joining.repeat(asarray(a), repeats, axis)


def pad(array: Any, pad_width: Any, mode: str, **kwargs: Any) -> Tensor:
    """Extends each axis in the mode "constant" (with `constant_values`), "reflect" or "symmetric"."""
    array, fill = asarray(array), kwargs.pop("constant_values", 0)
    refuse("pad", **kwargs)
    pairs = broadcast_to(asarray(pad_width, dtypes.int32), [require_rank(array), 2])
    return joining.pad(array, pairs, mode, asarray(fill, array.dtype))


def flip(m: Any, axis: Any = None) -> Tensor:
    """Reverses some axes, by default all."""
    m = asarray(m)
    return joining.reverse(m, creation.range(shapes.rank(m)) if axis is None else _vector(axis))


def flipud(m: Any) -> Tensor:
    """Reverses the rows' order."""
    return flip(m, 0)


def fliplr(m: Any) -> Tensor:
    """Reverses the columns' order."""
    return flip(m, 1)


def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Tensor:
    """Makes `k` quarter turns, from the first of `axes` towards the second."""
    m = asarray(m)
    for _ in range(k % 4):
        m = swapaxes(flip(m, axes[1]), *axes)
    return m


def roll(a: Any, shift: Any, axis: Any = None) -> Tensor:
    """Shifts elements along axes, or the flattened array; those that leave come back at the other end."""
    x, axis = along(a, axis)
    return shapes.reshape(joining.roll(x, shift, axis), shapes.shape_of(asarray(a)))


def from_front(indices: Any, length: Any) -> Tensor:
    """Indices with the negative ones counted back from `length`."""
    indices = asarray(indices)
    if not indices.dtype.is_integer and indices.shape.num_elements() != 0:
        raise IndexError(f"Indices must be integers, not {indices.dtype.name}.")
    indices = casts.cast(indices, dtypes.int64)
    return comparison.SelectV2(indices < 0, indices + extents.as_index(length, dtypes.int64), indices)


def take(a: Any, indices: Any, axis: int | None = None, out: Any = None, mode: str = "clip") -> Tensor:
    """Picks along an axis. Indices outside it "clip" to its ends, "wrap" around, or "raise"."""
    refuse("take", out=out)
    a, along_axis = along(a, axis)
    indices = asarray(indices)
    length = casts.cast(shapes.extent(a, along_axis), indices.dtype)
    if mode not in ("clip", "wrap", "raise"):
        raise ValueError(f"`mode` must be 'clip', 'wrap' or 'raise', not {mode!r}.")
    if mode == "clip":
        indices = arithmetic.clip_by_value(indices, 0, length - 1)
    indices = indices % length if mode == "wrap" else from_front(indices, length)
    return gather.gather(a, indices, axis=along_axis)


def take_along_axis(arr: Any, indices: Any, axis: int | None) -> Tensor:
    """Picks from each line along `axis` what the same line of `indices` names."""
    arr, along_axis = along(arr, axis)
    arr, indices = moveaxis(arr, along_axis, -1), moveaxis(indices, along_axis, -1)
    if arr.ndim != indices.ndim:
        raise ValueError(f"`arr` has {arr.ndim} axes, so `indices` must too, but has {indices.ndim}.")
    lines = shapes.broadcast_dynamic_shape(shapes.shape_of(arr)[:-1], shapes.shape_of(indices)[:-1])
    arr, indices = (
        shapes.broadcast_to(x, joining.concat([lines, shapes.shape_of(x)[-1:]], 0)) for x in (arr, indices)
    )
    picked = gather.gather(arr, from_front(indices, shapes.extent(arr, -1)), batch_dims=require_rank(arr) - 1)
    return moveaxis(picked, -1, along_axis)


def compress(condition: Any, a: Any, axis: int | None = None) -> Tensor:
    """The slices along an axis for which the vector `condition` holds."""
    a, axis = along(a, axis)
    return gather.gather(a, nonzero(condition)[0], axis=axis)


def nonzero(a: Any) -> list[Tensor]:
    """The indices of the elements that are not zero, a vector for each axis."""
    a = atleast_1d(a)
    return joining.unstack(gather.where(truth(a)), require_rank(a), axis=1)


def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    """`x` where `condition` holds and else `y`; without them, `nonzero(condition)`."""
    if x is None and y is None:
        return nonzero(condition)
    if x is None or y is None:
        raise ValueError("where needs both `x` and `y`, or neither.")
    return comparison.SelectV2(truth(condition), *promoted(x, y))


def select(condlist: Any, choicelist: Any, default: Any = 0) -> Tensor:
    """For each element, the choice of the first condition that holds, or else `default`."""
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError(
            f"select needs a choice for each of one or more conditions, not {len(choicelist)} "
            f"for {len(condlist)}."
        )
    result = default
    for condition, choice in reversed(list(zip(condlist, choicelist))):
        result = where(condition, choice, result)
    return result
