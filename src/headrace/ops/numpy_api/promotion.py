"""Making tensors with NumPy's dtypes: int64 and float64 by default, and operands promoted to one."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from headrace.core import dtypes, nest
from headrace.core.convert import convert_to_tensor, is_tensor
from headrace.core.dtypes import DType, as_dtype
from headrace.core.static import require_rank
from headrace.core.tensor import Tensor
from headrace.ops import casts, shapes


class _Preferences:
    float32 = False  # whether Python's floats mean float32


preferences = _Preferences()


def default_float() -> DType:
    """What integers become where a function needs fractions."""
    return dtypes.float32 if preferences.float32 else dtypes.float64


def _promotable(leaf: Any) -> Any:
    if isinstance(leaf, DType):
        return leaf.numpy
    if is_tensor(leaf):
        return leaf.dtype.numpy
    if preferences.float32 and type(leaf) in (float, complex):
        return np.float32 if type(leaf) is float else np.complex64
    return leaf


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype that NumPy promotes these values and dtypes to."""
    leaves = nest.flatten([list(each) if isinstance(each, range) else each for each in arrays_and_dtypes])
    return as_dtype(np.result_type(*map(_promotable, leaves or [0.0])))


def promote_types(type1: Any, type2: Any) -> Any:
    """The smallest NumPy dtype that holds both."""
    return np.promote_types(_promotable(type1), _promotable(type2))


def issubdtype(arg1: Any, arg2: Any) -> bool:
    """Whether the dtype `arg1` is of the kind `arg2`."""
    return bool(np.issubdtype(_promotable(arg1), _promotable(arg2)))


def finfo(dtype: Any) -> Any:
    """The limits of a floating-point dtype."""
    return ml_dtypes.finfo(_promotable(dtype))


def asarray(a: Any, dtype: Any = None) -> Tensor:
    """`a` as a tensor, cast to `dtype` if that is given."""
    if is_tensor(a):
        tensor = convert_to_tensor(a)
    elif isinstance(a, list | tuple) and any(map(is_tensor, nest.flatten(a))):
        common = result_type(a)
        tensor = convert_to_tensor([asarray(each, common) for each in a])
    else:
        values = np.asarray(a)
        if values.dtype.kind in "OSU":
            return convert_to_tensor(a)
        tensor = convert_to_tensor(values)
        if dtype is None and preferences.float32:
            dtype = result_type(a)
    return tensor if dtype is None else casts.cast(tensor, result_type(dtype))


def array(val: Any, dtype: Any = None, copy: bool = True, ndmin: int = 0) -> Tensor:
    """`val` as a tensor of at least `ndmin` axes. Tensors never change, so `copy` makes no difference."""
    tensor = asarray(val, dtype)
    return with_leading_axes(tensor, ndmin) if ndmin else tensor


def copy(a: Any) -> Tensor:
    """A tensor with the present value of `a`."""
    return asarray(a)


def with_leading_axes(x: Tensor, rank: int) -> Tensor:
    """`x` with axes of size 1 in front, until it has at least `rank`."""
    missing = rank - require_rank(x)
    return shapes.reshape(x, [1] * missing + shapes.dims(x)) if missing > 0 else x


def promoted(*values: Any) -> list[Tensor]:
    """The values as tensors of their common dtype."""
    common = result_type(*values)
    return [asarray(value, common) for value in values]


def inexact(value: Any) -> Tensor:
    """`value` as a tensor of floating-point or complex numbers."""
    x = asarray(value)
    return x if x.dtype.is_floating or x.dtype.is_complex else casts.cast(x, default_float())


def along(a: Any, axis: Any, dtype: Any = None) -> tuple[Tensor, Any]:
    """A tensor and an axis of it. An `axis` of None stands for the one axis of the flattened tensor."""
    x = asarray(a, dtype)
    return (shapes.reshape(x, [-1]), 0) if axis is None else (x, axis)


def refuse(function: str, **arguments: Any) -> None:
    """Raises ValueError if one of these arguments of NumPy's was given."""
    for name, value in arguments.items():
        if value is not None:
            raise ValueError(f"tf.experimental.numpy.{function} does not support `{name}`. Leave it out.")
