"""Sobol points, which are spread evenly rather than at random."""

from __future__ import annotations

from typing import Any

from headrace.core import dtypes
from headrace.core.errors import Invalid
from headrace.core.op import Op
from headrace.core.shape import Shape
from headrace.core.tensor import Array, Tensor
from headrace.ops import extents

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
