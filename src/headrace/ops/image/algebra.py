"""One vocabulary for arrays and for tensors, so that a formula serves as both an op's kernel and its body.

These formulas take dozens of steps, and on a small image each eager op costs more than its arithmetic.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from headrace.core.tensor import Tensor
from headrace.ops import arithmetic, casts, comparison, creation, elementwise, joining, shapes, unary


class Algebra(NamedTuple):
    maximum: Callable[..., Any]
    minimum: Callable[..., Any]
    where: Callable[..., Any]
    floor: Callable[..., Any]
    ceil: Callable[..., Any]
    sign: Callable[..., Any]
    cast: Callable[..., Any]
    widen: Callable[..., Any]
    range: Callable[..., Any]
    extent: Callable[..., Any]
    unstack: Callable[..., Any]  # takes a count and an axis
    stack: Callable[..., Any]

    def clip(self, x: Any, low: Any, high: Any) -> Any:
        return self.minimum(self.maximum(x, low), high)


def _planes(array: Any, count: int, axis: int) -> list[Any]:
    before = (slice(None),) * (axis % array.ndim)
    return [array[*before, index].copy() for index in range(count)]


ARRAYS = Algebra(
    np.maximum,
    np.minimum,
    np.where,
    np.floor,
    np.ceil,
    np.sign,
    lambda x, dtype: np.asarray(x).astype(getattr(dtype, "numpy", dtype), copy=False),
    elementwise.widened,
    np.arange,
    lambda x, axis: x.shape[axis],
    _planes,
    np.stack,
)
TENSORS = Algebra(
    arithmetic.maximum,
    arithmetic.minimum,
    comparison.SelectV2,
    unary.floor,
    unary.ceil,
    unary.sign,
    casts.cast,
    casts.widen,
    creation.range,
    shapes.extent,
    joining.unstack,
    joining.stack,
)


def of(value: Any) -> Algebra:
    """The functions that work on `value`."""
    return TENSORS if isinstance(value, Tensor) else ARRAYS
