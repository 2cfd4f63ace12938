"""What the kernels and shape rules of string ops share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from headrace.core.errors import Invalid
from headrace.core.op import Op
from headrace.core.tensor import Array, Tensor
from headrace.transforms.batching import RULES
from headrace.transforms.rows import Rows


def items(array: Array) -> list[Any]:
    """The elements, in row-major order."""
    return array.ravel().tolist()


def objects(values: Iterable[Any], shape: Any = -1) -> Array:
    """An array of strings."""
    return np.fromiter(values, object).reshape(shape)


def each(function: Callable[[Any], Any], array: Array, dtype: Any = object) -> Array:
    """`function` of each element."""
    return np.fromiter(map(function, items(array)), dtype, array.size).reshape(array.shape)


def splits_of(lengths: Any, dtype: Any = np.int64) -> Array:
    """Where rows of these lengths start, and where the last one ends."""
    splits = np.zeros(len(lengths) + 1, dtype)
    np.cumsum(lengths, out=splits[1:])
    return splits


def places(lengths: Array) -> tuple[Array, Array]:
    """The row and column of each element, in rows of these lengths."""
    rows = np.repeat(np.arange(len(lengths)), lengths)
    return rows, np.arange(len(rows)) - splits_of(lengths)[rows]


def rows_of(values: Sequence[Any], splits: Array) -> list[Any]:
    """`values` cut at `splits`."""
    bounds = splits.tolist()
    if not bounds or bounds[0] != 0 or bounds[-1] != len(values) or bounds != sorted(bounds):
        raise Invalid(f"the row splits must rise from 0 to the number of values, {len(values)}.")
    return list(map(values.__getitem__, map(slice, bounds, bounds[1:])))


def encoded(text: str | bytes) -> bytes:
    """A string attribute, which may be given either way, as bytes."""
    return text.encode() if isinstance(text, str) else text


def shown(text: bytes) -> str:
    """A string for an error message."""
    return repr(text[:100].decode(errors="backslashreplace")) + ("..." if len(text) > 100 else "")


def require_scalar(tensor: Tensor, name: str) -> None:
    if tensor._shape:
        raise Invalid(f"`{name}` must be a scalar, but has shape {tensor.shape}.")


def require_vector(tensor: Tensor, name: str) -> None:
    if tensor._shape is not None and len(tensor._shape) != 1:
        raise Invalid(f"`{name}` must be a vector, but has shape {tensor.shape}.")


host_op = functools.partial(Op, differentiable=False)


def batch_first_input(op: Op, size: Any, first: Rows, *others: Rows, **attrs: Any) -> Any:
    """The batching rule of an op that treats each element of its first input alone."""
    return op(first.tensor, *(other.shared() for other in others), **attrs)


def elementwise(signature: str, **options: Any) -> Op:
    """An op that maps each element of its first input. Any other inputs are scalars."""
    op = host_op(signature, **options)
    op.kernel_validates |= len(op.signature.inputs) == 1  # the shape rule has nothing to reject

    @op.shape
    def same_shape(first: Tensor, *others: Tensor, **attrs: Any) -> Any:
        for other, argument in zip(others, op.signature.inputs[1:]):
            require_scalar(other, argument.name)
        return first._shape

    RULES[op.name] = batch_first_input
    return op
