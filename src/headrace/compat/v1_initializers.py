"""TensorFlow 1's initializers. Each has a dtype of its own, and draws anew on each call even with a seed."""

from __future__ import annotations

import math
from typing import Any

from headrace.core import dtypes
from headrace.core.convert import constant
from headrace.core.dtypes import DType, as_dtype
from headrace.core.shape import TensorShape
from headrace.core.tensor import Tensor
from headrace.ops import creation, random

_TRUNCATED_DEVIATION = 0.87962566103423978  # of a standard normal cut off at two deviations


class Initializer:
    """Makes a variable's first value."""

    def __init__(self, dtype: Any = dtypes.float32) -> None:
        self.dtype = as_dtype(dtype)

    def __call__(self, shape: Any, dtype: Any = None, partition_info: Any = None) -> Tensor:
        return self._make(shape, as_dtype(dtype or self.dtype))

    def _make(self, shape: Any, dtype: DType) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(shape, dtype).")


class Zeros(Initializer):
    """Makes zeros."""

    def _make(self, shape: Any, dtype: DType) -> Tensor:
        return creation.zeros(shape, dtype)


class Ones(Initializer):
    """Makes ones."""

    def _make(self, shape: Any, dtype: DType) -> Tensor:
        return creation.ones(shape, dtype)


class Constant(Initializer):
    """Fills the shape with one value, or reshapes as many values as it holds unless `verify_shape`."""

    def __init__(self, value: Any = 0, dtype: Any = dtypes.float32, verify_shape: bool = False) -> None:
        if isinstance(value, Tensor):
            raise TypeError(
                "`value` must be a number, list or array. Pass a tensor as the initializer itself."
            )
        super().__init__(dtype)
        self.value, self._verify_shape = value, verify_shape

    def _make(self, shape: Any, dtype: DType) -> Tensor:
        if self._verify_shape and (own := constant(self.value).shape) != TensorShape(shape):
            raise TypeError(f"The value has shape {own}, not {TensorShape(shape)}.")
        return constant(self.value, dtype, shape)


class RandomNormal(Initializer):
    """Draws from a normal distribution."""

    def __init__(
        self, mean: Any = 0.0, stddev: Any = 1.0, seed: Any = None, dtype: Any = dtypes.float32
    ) -> None:
        super().__init__(dtype)
        self.mean, self.stddev, self.seed = mean, stddev, seed

    def _make(self, shape: Any, dtype: DType) -> Tensor:
        return random.normal(shape, self.mean, self.stddev, dtype, self.seed)


class TruncatedNormal(RandomNormal):
    """Draws from a normal distribution, within two deviations of its mean."""

    def _make(self, shape: Any, dtype: DType) -> Tensor:
        return random.truncated_normal(shape, self.mean, self.stddev, dtype, self.seed)


class RandomUniform(Initializer):
    """Draws evenly from [minval, maxval)."""

    def __init__(
        self, minval: Any = 0.0, maxval: Any = None, seed: Any = None, dtype: Any = dtypes.float32
    ) -> None:
        super().__init__(dtype)
        self.minval, self.maxval, self.seed = minval, maxval, seed

    def _make(self, shape: Any, dtype: DType) -> Tensor:
        return random.uniform(shape, self.minval, self.maxval, dtype, self.seed)


class VarianceScaling(Initializer):
    """Draws with a variance of `scale` over the number of a layer's inputs, outputs or their mean."""

    def __init__(
        self,
        scale: float = 1.0,
        mode: str = "fan_in",
        distribution: str = "truncated_normal",
        seed: Any = None,
        dtype: Any = dtypes.float32,
    ) -> None:
        if scale <= 0 or mode not in ("fan_in", "fan_out", "fan_avg"):
            raise ValueError(
                f"`scale` must be positive, and `mode` fan_in, fan_out or fan_avg: {scale}, {mode}."
            )
        if distribution not in ("normal", "truncated_normal", "untruncated_normal", "uniform"):
            raise ValueError(f"`distribution` must be uniform or (un)truncated_normal, not {distribution!r}.")
        super().__init__(dtype)
        self.scale, self.mode, self.distribution, self.seed = scale, mode, distribution, seed

    def _make(self, shape: Any, dtype: DType) -> Tensor:
        sizes: list[Any] = TensorShape(shape).as_list() or [1]
        *window, inputs, outputs = sizes * 2 if len(sizes) == 1 else sizes
        fan = {"fan_in": inputs, "fan_out": outputs, "fan_avg": (inputs + outputs) / 2}[self.mode]
        variance = self.scale / max(1, fan * math.prod(window))
        if self.distribution == "uniform":
            limit = math.sqrt(3 * variance)
            return random.uniform(shape, -limit, limit, dtype, self.seed)
        if self.distribution == "untruncated_normal":
            return random.normal(shape, 0.0, math.sqrt(variance), dtype, self.seed)
        return random.truncated_normal(
            shape, 0.0, math.sqrt(variance) / _TRUNCATED_DEVIATION, dtype, self.seed
        )


class GlorotUniform(VarianceScaling):
    """Draws evenly, with a variance of one over the mean number of inputs and outputs."""

    def __init__(self, seed: Any = None, dtype: Any = dtypes.float32) -> None:
        super().__init__(1.0, "fan_avg", "uniform", seed, dtype)


class GlorotNormal(VarianceScaling):
    """Like `GlorotUniform`, from a truncated normal distribution."""

    def __init__(self, seed: Any = None, dtype: Any = dtypes.float32) -> None:
        super().__init__(1.0, "fan_avg", "truncated_normal", seed, dtype)
