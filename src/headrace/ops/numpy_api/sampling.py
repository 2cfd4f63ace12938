"""NumPy's random functions, on the streams of tf.random."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.core.tensor import Tensor
from headrace.ops import random as random_ops
from headrace.ops import random_seeds, shapes
from headrace.ops.numpy_api.layout import broadcast_arrays, broadcast_to
from headrace.ops.numpy_api.promotion import asarray, default_float, result_type
from headrace.ops.sampling import distributions


def _shape(size: Any) -> Tensor:
    return shapes.reshape(asarray([] if size is None else size, np.int32), [-1])


def seed(s: int) -> None:
    """Sets the global seed, as tf.random.set_seed does."""
    random_seeds.set_seed(s)


def standard_normal(size: Any = None) -> Tensor:
    """Samples with mean 0 and variance 1."""
    return random_ops.normal(_shape(size), dtype=default_float())


def randn(*args: Any) -> Tensor:
    """`standard_normal`, with a size for each axis."""
    return standard_normal(args)


def uniform(low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Tensor:
    """Samples from `low` up to but not including `high`."""
    low, high = asarray(low, default_float()), asarray(high, default_float())
    shape = shapes.shape_of(broadcast_arrays(low, high)[0]) if size is None else _shape(size)
    return random_ops.uniform(shape, low, high, default_float())


def random(size: Any = None) -> Tensor:
    """Samples from 0 up to but not including 1."""
    return uniform(size=size)


def rand(*size: Any) -> Tensor:
    """`random`, with a size for each axis."""
    return random(size)


def poisson(lam: Any = 1.0, size: Any = None) -> Tensor:
    """Counts of events whose mean is `lam`."""
    rates = asarray(lam, default_float())
    return distributions.poisson([], rates if size is None else broadcast_to(rates, size), result_type(int))


def randint(low: Any, high: Any = None, size: Any = None, dtype: Any = np.int64) -> Tensor:
    """Integers from `low` up to but not including `high`, or from 0 up to `low`."""
    low, high = (0, low) if high is None else (low, high)
    return random_ops.uniform(_shape(size), low, high, result_type(dtype))
