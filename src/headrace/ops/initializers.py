"""Callables that make the first value of a variable, given its shape and dtype."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from headrace.core.convert import constant
from headrace.core.dtypes import DType, as_dtype, float32
from headrace.core.tensor import Tensor
from headrace.ops import creation, random, slicing


def _check_keywords(keywords: dict[str, Any]) -> None:
    if unknown := keywords.keys() - {"partition_shape", "partition_offset"}:
        raise TypeError(f"An initializer does not take {', '.join(sorted(unknown))}.")


class Initializer:
    """The base of initializers. Each can be rebuilt from the dict that `get_config` gives."""

    def __call__(self, shape: Any, dtype: Any = float32, **kwargs: Any) -> Tensor:
        """A value of this shape, or of `partition_shape` if only a part of a variable is wanted."""
        _check_keywords(kwargs)
        return self._make(kwargs.get("partition_shape", shape), as_dtype(dtype))

    def _make(self, shape: Any, dtype: DType) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(shape, dtype).")

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments."""
        return {}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """The initializer that `config` describes."""
        return cls(**{key: value for key, value in config.items() if key != "dtype"})


def _require(is_suitable: bool, dtype: DType, wanted: str) -> None:
    if not is_suitable:
        raise ValueError(f"This initializer needs a {wanted} dtype, not {dtype.name}.")


class Zeros(Initializer):
    """Makes zeros."""

    def _make(self, shape: Any, dtype: DType) -> Tensor:
        _require(dtype.is_numeric or dtype.is_bool, dtype, "numeric or boolean")
        return creation.zeros(shape, dtype)


class Ones(Initializer):
    """Makes ones."""

    def _make(self, shape: Any, dtype: DType) -> Tensor:
        _require(dtype.is_numeric or dtype.is_bool, dtype, "numeric or boolean")
        return creation.ones(shape, dtype)


class Constant(Initializer):
    """Fills the shape with one value, or reshapes as many values as it holds."""

    def __init__(self, value: Any = 0, support_partition: bool = False) -> None:
        if not (np.isscalar(value) or isinstance(value, list | tuple | np.ndarray)):
            raise TypeError(f"`value` must be a number, list, tuple or NumPy array, not {value!r}.")
        self.value, self.support_partition = value, support_partition

    def __call__(self, shape: Any, dtype: Any = None, **kwargs: Any) -> Tensor:
        """The value in this shape. Without a dtype, it keeps its own."""
        _check_keywords(kwargs)
        whole = constant(self.value, dtype, shape)
        if not kwargs:
            return whole
        if not self.support_partition:
            raise ValueError("To initialize part of a variable with a constant, pass support_partition=True.")
        sizes = kwargs.get("partition_shape", shape)
        return slicing.slice(whole, kwargs.get("partition_offset", [0] * len(sizes)), sizes)

    def get_config(self) -> dict[str, Any]:
        return {"value": self.value}


class RandomNormal(Initializer):
    """Draws from a normal distribution."""

    def __init__(self, mean: Any = 0.0, stddev: Any = 0.05, seed: int | None = None) -> None:
        self.mean, self.stddev, self.seed = mean, stddev, seed

    def _make(self, shape: Any, dtype: DType) -> Tensor:
        _require(dtype.is_floating, dtype, "floating")
        if self.seed is None:
            return random.normal(shape, self.mean, self.stddev, dtype)
        return random.stateless_normal(shape, [self.seed, 0], self.mean, self.stddev, dtype)

    def get_config(self) -> dict[str, Any]:
        return {"mean": self.mean, "stddev": self.stddev, "seed": self.seed}


class RandomUniform(Initializer):
    """Draws evenly from [minval, maxval)."""

    def __init__(self, minval: Any = -0.05, maxval: Any = 0.05, seed: int | None = None) -> None:
        self.minval, self.maxval, self.seed = minval, maxval, seed

    def _make(self, shape: Any, dtype: DType) -> Tensor:
        _require(dtype.is_floating or dtype.is_integer, dtype, "floating or integer")
        if self.seed is None:
            return random.uniform(shape, self.minval, self.maxval, dtype)
        return random.stateless_uniform(shape, [self.seed, 0], self.minval, self.maxval, dtype)

    def get_config(self) -> dict[str, Any]:
        return {"minval": self.minval, "maxval": self.maxval, "seed": self.seed}
