"""Coordinates from flat indices."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.errors import Invalid
from headrace.core.op import Op
from headrace.core.shape import Shape
from headrace.core.tensor import Array, Tensor
from headrace.ops import assertions, extents, reductions, scans, shapes

UnravelIndex = Op(
    "UnravelIndex(indices: Tidx, dims: Tidx) -> output: Tidx", differentiable=False, Tidx=dtypes.INDEX
)


@UnravelIndex.shape
def _unravel_shape(indices: Tensor, dims: Tensor) -> Shape:
    if indices.ndim not in (None, 0, 1) or dims.ndim not in (None, 1):
        raise extents.fails_when_run("`indices` must be a scalar or a vector, and `dims` a vector.")
    return None if indices._shape is None else (*(dims._shape or (None,)), *indices._shape)


@UnravelIndex.kernel
def _unravel_kernel(indices: Array, dims: Array) -> Array:
    if (dims <= 0).any() or (indices < 0).any() or (indices >= math.prod(dims.tolist())).any():
        raise Invalid(f"the indices {indices} are not all in shape {dims}.")
    coordinates = np.empty((len(dims), *indices.shape), indices.dtype)
    for axis in reversed(range(len(dims))):
        indices, coordinates[axis] = np.divmod(indices, dims[axis])
    return coordinates


@UnravelIndex.composite
def _unravel_body(indices: Tensor, dims: Tensor) -> Tensor:
    _unravel_shape(indices, dims)
    inside = reductions.reduce_all((indices >= 0) & (indices < reductions.reduce_prod(dims)))
    assertions.Assert(
        inside & reductions.reduce_all(dims > 0), "The indices", indices, "are not all in shape", dims
    )
    column = [-1] + [1] * len(shapes.dims(indices))
    strides = scans.cumprod(dims, exclusive=True, reverse=True)
    return indices // shapes.reshape(strides, column) % shapes.reshape(dims, column)


def unravel_index(indices: Any, dims: Any, name: str | None = None) -> Tensor:
    """The coordinates in shape `dims` of flat indices: a row for each axis."""
    return UnravelIndex(indices, dims, name=name)
