"""Normal samples between any two bounds.

They are quantiles of uniform samples. TensorFlow samples by rejection from a stream that it divides
among its threads, so its numbers differ, though not their distribution.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.core.dtypes import INDEX, float64
from headrace.core.errors import Invalid
from headrace.core.op import Call, Op
from headrace.core.tensor import Array, Tensor
from headrace.ops import arithmetic, casts, random, random_bits, random_stateless, unary
from headrace.ops.sampling import distributions

ParameterizedTruncatedNormal = Op(
    "StatelessParameterizedTruncatedNormal(shape: S, seed: Tseed, means: dtype, stddevs: dtype, "
    "minvals: dtype, maxvals: dtype) -> output: dtype",
    S=INDEX,
    Tseed=INDEX,
    dtype=distributions.FLOATS,
)
ParameterizedTruncatedNormal.shape(distributions.seeded_shape)

_FAR = 1e3  # standard deviations, beyond which a bound is as good as infinite


@ParameterizedTruncatedNormal.kernel
def _kernel(shape: Array, seed: Array, *parameters: Array) -> Array:
    from scipy.special import log_ndtr, ndtri_exp

    mean, stddev, low, high = (parameter.astype(np.float64) for parameter in parameters)
    if not ((stddev > 0).all() and (low < high).all()):
        raise Invalid("`stddevs` must be positive, and `minvals` less than `maxvals`.")
    count = random_stateless.sample_count(shape.tolist())
    words = random_bits.word_array(*distributions.scrambled(seed), 2 * count)
    units = random_stateless.unit_float_array(words, float64).reshape(shape.tolist()) + 2.0**-53
    # Probabilities are precise only in the lower tail, so an interval in the upper one is mirrored.
    is_mirrored = low - mean > mean - high
    scale, units = np.where(is_mirrored, -stddev, stddev), np.where(is_mirrored, 1 - units, units)
    ends = log_ndtr((low - mean) / scale), log_ndtr((high - mean) / scale)
    start, end = np.minimum(*ends), np.maximum(*ends)
    quantiles = ndtri_exp(end + np.log(units + (1 - units) * np.exp(start - end)))
    return np.clip(mean + scale * quantiles, low, high)


@ParameterizedTruncatedNormal.gradient
def _gradient(call: Call, grad: Tensor) -> list[Tensor | None]:
    """How the sample moves with each parameter while its quantile stays."""
    parameters = call.inputs[2:]
    mean, stddev, low, high, sample = (casts.cast(x, float64) for x in (*parameters, *call.outputs))
    a, b, z = (arithmetic.clip_by_value((x - mean) / stddev, -_FAR, _FAR) for x in (low, high, sample))
    source = *random_bits.StatelessRandomGetKeyCounter(call.inputs[1]), random_bits.PHILOX
    units = random_stateless.Uniform(call.inputs[0], *source, dtype=float64)  # those that the kernel drew
    by_low = (1.0 - units) * unary.exp((z * z - a * a) / 2.0)
    by_high = units * unary.exp((z * z - b * b) / 2.0)
    slopes = 1.0 - by_low - by_high, z - a * by_low - b * by_high, by_low, by_high
    pairs = zip(slopes, parameters, strict=True)
    return [None, None, *(arithmetic.unbroadcast(grad * casts.cast(s, grad.dtype), x) for s, x in pairs)]


def stateless_parameterized_truncated_normal(
    shape: Any,
    seed: Any,
    means: Any = 0.0,
    stddevs: Any = 1.0,
    minvals: Any = -2.0,
    maxvals: Any = 2.0,
    name: str | None = None,
) -> Tensor:
    """Normal samples between `minvals` and `maxvals`, differentiable in all four parameters."""
    return ParameterizedTruncatedNormal(
        random.shape_tensor(shape), seed, means, stddevs, minvals, maxvals, name=name
    )
