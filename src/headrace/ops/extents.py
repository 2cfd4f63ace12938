"""Sizes and positions that are Python ints where they are static, and tensors where they are not."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.context import context
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import DType
from headrace.core.errors import Invalid, NotKnown
from headrace.core.shape import TensorShape
from headrace.core.static import partial_value, require_value, static_value, value_as_shape
from headrace.core.tensor import EagerTensor, Tensor
from headrace.ops import casts

Extent = Any  # an int, or an integer scalar tensor

_PLAIN = frozenset({int})
_LONGEST_CACHED = 16


def index_tensor(value: Any) -> Any:
    """A Python int or a short list of them as a tensor, cheaply. Anything else is left for the op."""
    kind = type(value)
    if kind is int:
        return _cached(value)
    if kind is TensorShape and value.is_fully_defined():
        return _cached(value._dims)
    if (kind is list or kind is tuple) and len(value) <= _LONGEST_CACHED:
        if _PLAIN.issuperset(map(type, value)):
            return _cached(tuple(value))
        if any(item is None for item in value):
            raise (ValueError if context.graph is None else TypeError)(
                f"{value} holds None where a size is needed. x.shape has None for a size that is not "
                "known while tracing: use tf.shape(x)[axis] for it, or -1 in tf.reshape."
            )
    return value


@functools.lru_cache(maxsize=1024)
def _cached(value: int | tuple[int, ...]) -> Tensor:
    try:
        return EagerTensor(np.array(value, np.int32), dtypes.int32)
    except OverflowError:
        if any(not -(2**63) <= each < 2**63 for each in np.ravel(np.array(value, object))):
            raise ValueError(f"{value} is too large for a size or an index, which has 64 bits.") from None
        return EagerTensor(np.array(value, np.int64), dtypes.int64)


def as_index(value: Any, dtype: DType) -> Tensor:
    """Integers as a tensor of `dtype`, cast if they are a tensor of another."""
    tensor = convert_to_tensor(value, dtype_hint=dtype)
    return tensor if tensor.dtype is dtype else casts.cast(tensor, dtype)


def elements(vector: Tensor) -> list[Extent]:
    """An int for each static element of a vector, and an int32 scalar tensor for each of the others."""
    known = value_as_shape(vector)
    if known is None:
        raise NotKnown(f"The length of {vector!r} must be known while tracing.")
    return [as_index(vector[i], dtypes.int32) if item is None else item for i, item in enumerate(known)]


def known_vector(tensor: Tensor, name: str) -> tuple[int | None, ...] | None:
    """For shape rules: the elements of the vector argument `name`, as far as they are known."""
    if tensor._shape is not None and len(tensor._shape) != 1:
        raise Invalid(f"`{name}` must be a vector, but has shape {list(tensor._shape)}.")
    return value_as_shape(tensor)


def known_scalar(tensor: Tensor, name: str) -> Any:
    """For shape rules: the value of the argument `name`, which holds one number, or None."""
    if tensor._shape not in (None, (), (1,), (None,)):
        raise Invalid(f"`{name}` must be a scalar, but has shape {list(tensor._shape or ())}.")
    value = static_value(tensor)
    return None if value is None else value.item()


def known_pairs(tensor: Tensor, name: str, rows: int | None) -> list[list[int | None]] | None:
    """For shape rules: the `rows` (before, after) pairs of amounts in the argument `name`."""
    shape = tensor._shape
    if shape is not None:
        if (
            len(shape) != 2
            or shape[1] not in (2, None)
            or (None not in (rows, shape[0]) and rows != shape[0])
        ):
            raise Invalid(f"`{name}` must have shape [{rows}, 2], a pair for each axis, not {list(shape)}.")
        rows = shape[0] if rows is None else rows
    known = partial_value(tensor)
    if known is None:
        return None if rows is None else [[None, None]] * rows
    if any(amount is not None and amount < 0 for amount in known.flat):
        raise Invalid(f"`{name}` cannot be negative, but is {known.tolist()}.")
    return known.tolist()


def check_sizes(sizes: Sequence[int | None], name: str) -> None:
    """Raises `Invalid` if one of `sizes` is negative."""
    for size in sizes:
        if size is not None and size < 0:
            raise Invalid(f"`{name}` cannot be negative, but is {list(sizes)}.")


def fails_when_run(problem: str) -> Exception:
    """For rules: the error for a mistake that TensorFlow only reports if the op runs.

    A branch that is never taken may hold it. So tracing goes on with an unknown shape, which
    leaves the op to be run eagerly, and to fail then.
    """
    return Invalid(problem) if context.graph is None else NotKnown(problem)


def known_sum(sizes: Sequence[Any]) -> int | None:
    """The sum, or None if a term is unknown."""
    return None if None in sizes else sum(sizes)


def known_product(sizes: Sequence[Any]) -> int | None:
    """The product, or None if it depends on an unknown factor."""
    if 0 in sizes:
        return 0
    return None if None in sizes else math.prod(sizes)


def product(sizes: Sequence[Extent]) -> Extent:
    """The product, with no op spent on static factors."""
    static = math.prod(size for size in sizes if not isinstance(size, Tensor))
    factors = [size for size in sizes if isinstance(size, Tensor)]
    if not factors or static == 0:
        return static
    return math.prod(factors[1:], start=factors[0] if static == 1 else factors[0] * static)


def replaced(items: Sequence[Any], position: int, *new: Any) -> tuple[Any, ...]:
    """`items` with any number of `new` ones in place of that at `position`."""
    return (*items[:position], *new, *items[position + 1 :])


def required_scalar(tensor: Tensor) -> int:
    """For bodies: the one number that `tensor` holds. Raises `NotKnown` if it is not static."""
    return np.asarray(require_value(tensor)).item()
