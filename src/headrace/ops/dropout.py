"""Dropout."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable
from typing import Any

from headrace.core import dispatch
from headrace.core.convert import convert_to_tensor, is_tensor
from headrace.core.shape import TensorShape, compatible
from headrace.core.tensor import Tensor
from headrace.ops import comparison, random, random_seeds, shapes


def _noise_shape(x: Tensor, noise_shape: Any) -> Any:
    """`noise_shape`, with the sizes of `x` where it says None."""
    if noise_shape is None:
        return shapes.shape_of(x)
    if not isinstance(noise_shape, list | tuple | TensorShape) or all(n is not None for n in noise_shape):
        return noise_shape
    if x._shape is None or len(x._shape) != len(noise_shape):
        raise ValueError(
            f"A `noise_shape` with None, {noise_shape}, needs a size for each axis of {x.shape}."
        )
    return [own if size is None else size for size, own in zip(noise_shape, shapes.dims(x))]


def _is_zero(rate: Any) -> bool:
    return isinstance(rate, numbers.Real) and rate == 0


@dispatch.overloadable
def general_dropout(
    x: Any, rate: Any, uniform_sampler: Callable[..., Any], noise_shape: Any = None, name: str | None = None
) -> Tensor:
    """`dropout` with the noise of `uniform_sampler(shape=, dtype=)`, which is uniform in [0, 1)."""
    if not is_tensor(rate) and not (isinstance(rate, numbers.Real) and 0 <= float(rate) < 1):
        raise ValueError(f"`rate` must be a scalar tensor or a number in [0, 1), not {rate!r}.")
    x = convert_to_tensor(x)
    if not x.dtype.is_floating:
        raise ValueError(f"Dropout scales `x`, which must be floats, not {x.dtype.name}. Use tf.cast.")
    if _is_zero(rate):
        return x
    if is_tensor(rate):
        rate = convert_to_tensor(rate, x.dtype)
        if not compatible(rate._shape, ()):
            raise ValueError(f"`rate` must be a scalar, but has shape {rate.shape}.")
        scaled = x / (1 - rate)
    else:
        rate = float(rate)
        scaled = x * (1 / (1 - rate))
    noise = uniform_sampler(shape=_noise_shape(x, noise_shape), dtype=x.dtype)
    result = comparison.SelectV2(noise >= rate, scaled, 0, name=name)
    result.set_shape(x._shape)
    return result


def dropout(x: Any, rate: Any, noise_shape: Any = None, seed: Any = None, name: str | None = None) -> Tensor:
    """Zeroes each element with probability `rate`, and scales the rest to keep the expected sum.

    Elements share their fate along the axes where `noise_shape` is 1.
    """
    if _is_zero(rate):
        random_seeds.get_seed(seed)  # later draws must not depend on the rate
    return general_dropout(x, rate, functools.partial(random.uniform, seed=seed), noise_shape, name)


def stateless_dropout(
    x: Any, rate: Any, seed: Any, rng_alg: Any = None, noise_shape: Any = None, name: str | None = None
) -> Tensor:
    """`dropout` whose choice depends only on `seed`, a pair of integers."""
    algorithm = {} if rng_alg is None else {"alg": rng_alg}
    sampler = functools.partial(random.stateless_uniform, seed=seed, **algorithm)
    return general_dropout(x, rate, sampler, noise_shape, name)
