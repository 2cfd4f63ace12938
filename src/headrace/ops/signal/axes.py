"""Padding, cutting and reshaping a few axes of a tensor whose other axes, or rank, may be unknown."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import int32
from headrace.core.static import static_value
from headrace.core.tensor import Tensor
from headrace.ops import arithmetic, casts, creation, joining, shapes
from headrace.ops.extents import Extent


def as_extent(value: Any, name: str) -> Extent:
    """A scalar argument as an int if it is static, else as an int32 tensor."""
    if type(value) is int:
        return value
    tensor = convert_to_tensor(value, dtype_hint=int32)
    if tensor._shape not in ((), None):
        raise ValueError(f"`{name}` must be a scalar, but has shape {tensor.shape}.")
    if not tensor.dtype.is_integer:
        raise TypeError(f"`{name}` must be an integer, not {tensor.dtype.name}.")
    known = static_value(tensor)
    return casts.cast(tensor, int32) if known is None else int(known)


def positive_extent(value: Any, name: str) -> Extent:
    """`as_extent`, for an argument that must be 1 or more."""
    extent = as_extent(value, name)
    if isinstance(extent, int) and extent < 1:
        raise ValueError(f"`{name}` must be at least 1, not {extent}.")
    return extent


def at_least_zero(size: Extent) -> Extent:
    """`max(size, 0)`."""
    return max(size, 0) if isinstance(size, int) else arithmetic.maximum(size, 0)


def pad_axis(x: Tensor, axis: int, before: Extent, after: Extent, value: Any = 0) -> Tensor:
    """`x` with `value` added at the two ends of one axis."""
    if isinstance(before, int) and isinstance(after, int) and before == after == 0:
        return x
    if x._shape is None:
        rank = shapes.rank(x)
        amounts: Any = creation.one_hot(axis % rank, rank, dtype=int32)[:, None] * joining.stack(
            [before, after]
        )
    else:
        amounts = [[0, 0] for _ in x._shape]
        amounts[axis] = [before, after]
    return joining.pad(x, amounts, constant_values=value)


def fit_trailing(x: Tensor, sizes: Sequence[Extent]) -> Tensor:
    """`x` with its last axes cut, or padded with zeros, to `sizes`."""
    for axis, size in enumerate(sizes, -len(sizes)):
        extent = shapes.extent(x, axis)
        if not (isinstance(extent, int) and isinstance(size, int) and extent == size):
            x = pad_axis(x, axis, 0, at_least_zero(size - extent))
            x = x[(..., slice(size), *[slice(None)] * (-1 - axis))]
    if x._shape is None or None not in x._shape[-len(sizes) :]:
        return x
    known = [size if isinstance(size, int) else None for size in sizes]
    return shapes.ensure_shape(x, [*x._shape[: -len(sizes)], *known])


def reshape_trailing(x: Tensor, count: int, *sizes: Extent) -> Tensor:
    """`x` with its last `count` axes reshaped to `sizes`."""
    if x._shape is None:
        return shapes.reshape(x, joining.concat([shapes.shape(x)[:-count], joining.stack(sizes)], 0))
    return shapes.reshape(x, [*shapes.dims(x)[:-count], *sizes])
