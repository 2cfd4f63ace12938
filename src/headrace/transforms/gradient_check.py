"""Jacobians by backpropagation and by finite differences, for comparing the two."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.context import context
from headrace.core.convert import convert_to_tensor
from headrace.core.tensor import Array, Tensor
from headrace.transforms.tape import GradientTape


def compute_gradient(
    f: Callable[..., Any], x: Sequence[Any], delta: float | None = None
) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
    """The theoretical and the numerical Jacobians of `f(*x)`: a `[y size, x size]` matrix per argument.

    A complex element counts as two real ones. `delta` is the step of the central differences.
    """
    if not isinstance(x, list | tuple):
        raise ValueError(f"`x` must be a list or tuple of the arguments of `f`, not a {type(x).__name__}.")
    if context.graph is not None:
        raise RuntimeError("tf.test.compute_gradient needs values. Call it outside tf.function.")
    arguments = [convert_to_tensor(value) for value in x]
    for position, argument in enumerate(arguments):
        if argument.dtype not in dtypes.INEXACT:
            raise TypeError(f"Argument {position} is {argument.dtype.name}, which has no gradient.")
    step = 1 / 1024 if delta is None else delta
    places = range(len(arguments))
    return (
        tuple(_by_backpropagation(f, arguments, place) for place in places),
        tuple(_by_differences(f, arguments, place, step) for place in places),
    )


def _reals(value: Any) -> Array:
    """A flat copy, with each complex number as its two parts."""
    tensor = convert_to_tensor(value)
    return np.array(tensor).reshape(-1).view(tensor.dtype.real_dtype.numpy)


def _like(reals: Array, tensor: Tensor) -> Tensor:
    return convert_to_tensor(reals.view(tensor.dtype.numpy).reshape(tensor.shape))


def _with_argument(f: Callable[..., Any], arguments: Sequence[Tensor], place: int, value: Tensor) -> Tensor:
    return convert_to_tensor(f(*arguments[:place], value, *arguments[place + 1 :]))


def _by_backpropagation(f: Callable[..., Any], arguments: Sequence[Tensor], place: int) -> Array:
    point = _reals(arguments[place])
    source = _like(point, arguments[place])
    with GradientTape(persistent=True) as tape:
        tape.watch(source)
        result = _with_argument(f, arguments, place, source)
    unit = np.zeros_like(_reals(result))
    jacobian = np.zeros((unit.size, point.size), point.dtype)
    for row in range(unit.size):
        unit[row] = 1
        gradient = tape.gradient(result, source, _like(unit, result))
        unit[row] = 0
        if gradient is not None:
            jacobian[row] = _reals(gradient)
    return jacobian


def _by_differences(f: Callable[..., Any], arguments: Sequence[Tensor], place: int, step: float) -> Array:
    point = _reals(arguments[place])

    def moved(column: int, by: float) -> Array:
        nearby = point.copy()
        nearby[column] += by
        return _reals(_with_argument(f, arguments, place, _like(nearby, arguments[place]))).astype(np.float64)

    jacobian = np.zeros((_reals(f(*arguments)).size, point.size), point.dtype)
    for column in range(point.size):
        jacobian[:, column] = (moved(column, step) - moved(column, -step)) / (2 * step)
    return jacobian
