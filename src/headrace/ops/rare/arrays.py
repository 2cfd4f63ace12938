"""Coordinates from flat indices, and Sobol points."""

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


def guarantee_const(input: Any, name: str | None = None) -> Tensor:
    """`input` itself. The promise that it is constant is a hint that the compiler does not need."""
    return shapes.identity(input, name=name)


SobolSample = Op(
    "SobolSample(dim: int32, num_results: int32, skip: int32) -> samples: dtype",
    attrs={"dtype": dtypes.float32},
    differentiable=False,
    dtype=frozenset({dtypes.float32, dtypes.float64}),
)


@SobolSample.shape
def _sobol_shape(dim: Tensor, num_results: Tensor, skip: Tensor, dtype: Any) -> Shape:
    return extents.known_scalar(num_results, "num_results"), extents.known_scalar(dim, "dim")


@SobolSample.kernel
def _sobol_kernel(dim: Array, num_results: Array, skip: Array, dtype: Any) -> Array:
    from scipy.stats import qmc

    if dim < 1 or num_results < 1 or skip < 0:
        raise Invalid("`dim` and `num_results` must be positive, and `skip` cannot be negative.")
    if int(skip) + int(num_results) >= 2**30:
        raise Invalid("`skip` and `num_results` must add up to less than 2**30.")
    # The first point, the origin, is left out.
    return qmc.Sobol(int(dim), scramble=False).fast_forward(int(skip) + 1).random(int(num_results))


def sobol_sample(
    dim: Any, num_results: Any, skip: Any = 0, dtype: Any = dtypes.float32, name: str | None = None
) -> Tensor:
    """Points of the Sobol sequence, which fill the unit cube of `dim` dimensions evenly."""
    return SobolSample(dim, num_results, skip, dtype=dtypes.as_dtype(dtype), name=name)
