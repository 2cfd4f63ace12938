"""What is known about a tensor before its graph runs.

A symbolic tensor's `_known` is its value, if that follows from constants and static shapes. For a
shape vector it may be partial: an object array with None for each unknown element.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.core.dtypes import INDEX
from headrace.core.errors import Invalid, NotKnown
from headrace.core.shape import Shape, is_static
from headrace.core.tensor import Array, EagerTensor, Tensor

LONGEST_SHAPE = 254  # TensorFlow's highest rank


def static_value(tensor: Tensor) -> Array | None:
    """The whole value of `tensor`, which must not be changed, or None."""
    if type(tensor) is EagerTensor:
        return tensor._storage
    known = tensor._known
    return None if known is None or known.dtype != tensor.dtype.numpy else known


def partial_value(tensor: Tensor) -> Array | None:
    """An integer tensor as an object array, with None for unknown elements. None if even its shape is."""
    known = tensor._storage if type(tensor) is EagerTensor else tensor._known
    if known is not None:
        return known.astype(object)
    shape: Any = tensor._shape
    if tensor.dtype in INDEX and is_static(shape) and len(shape) <= 2 and np.prod(shape) <= LONGEST_SHAPE:
        return np.full(shape, None, object)
    return None


def value_as_shape(tensor: Tensor) -> Shape:
    """The shape that an integer vector describes. Negative extents are passed on as they are."""
    if tensor._shape is not None and len(tensor._shape) > 1:
        raise Invalid(f"a shape must be a vector, not of rank {len(tensor._shape)}.")
    known = tensor._storage if type(tensor) is EagerTensor else partial_value(tensor)
    return None if known is None else tuple(known.reshape(-1).tolist())


def require_value(tensor: Tensor) -> Any:
    """The value as a Python number or nested list. Raises `NotKnown` if it is not static."""
    value = static_value(tensor)
    if value is None:
        raise NotKnown(f"The value of {tensor!r} must be known while tracing.")
    return value.tolist()


def require_rank(tensor: Tensor) -> int:
    """The rank. Raises `NotKnown` if it is not static."""
    if tensor._shape is None:
        raise NotKnown(f"The rank of {tensor!r} must be known while tracing. Give it with tf.ensure_shape.")
    return len(tensor._shape)


def normalize_axis(axis: int, rank: int) -> int:
    """`axis` counted from the front. Raises `Invalid` if there is no such axis."""
    if not -rank <= axis < rank:
        raise Invalid(f"axis {axis} is out of range for rank {rank}.")
    return int(axis) % rank


def get_static_value(tensor: Any, partial: bool = False) -> Any:
    """The value of `tensor` if it is known without running anything, else None."""
    if not isinstance(tensor, Tensor):
        return None if hasattr(tensor, "__tf_tensor__") else tensor
    value = static_value(tensor)
    if value is None and partial and tensor._known is not None:
        value = tensor._known
    return None if value is None else value.copy()[()]
