"""TensorFlow's rules for turning Python and NumPy values into tensors."""

from __future__ import annotations

import reprlib
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.composite import CompositeTensor
from headrace.core.context import OPERATORS, context
from headrace.core.dtypes import DType, as_dtype
from headrace.core.shape import TensorShape
from headrace.core.tensor import Array, EagerTensor, SymbolicTensor, Tensor, TensorLike

_CONVERTERS: list[tuple[int, Any, Callable[..., Any]]] = []
_FLOAT32_MAX = float(np.finfo(np.float32).max)


class _HoldsTensors(Exception):
    """A nested list holds tensors, so it must be stacked by an op."""


def convert_to_tensor(
    value: Any, dtype: Any = None, dtype_hint: Any = None, name: str | None = None
) -> Tensor:
    """`value` as a tensor: of `dtype` or an error, else of `dtype_hint` if it can be, else of its own."""
    if dtype is not None:
        dtype = as_dtype(dtype)
    if isinstance(value, Tensor):
        tensor = value
    elif dtype is None and dtype_hint is not None:
        try:
            return _convert(value, as_dtype(dtype_hint), name)
        except (TypeError, ValueError):
            return _convert(value, None, name)
    else:
        tensor = _convert(value, dtype, name)
    if dtype is not None and tensor.dtype is not dtype:
        raise ValueError(
            f"A tensor of dtype {dtype.name} is needed, but this one is {tensor.dtype.name}. "
            f"Convert it with tf.cast(x, tf.{dtype.name})."
        )
    return tensor


def constant(value: Any, dtype: Any = None, shape: Any = None, name: str | None = "Const") -> Tensor:
    """A tensor holding `value`. With `shape`, a single value fills it and others are reshaped to it."""
    dtype = None if dtype is None else as_dtype(dtype)
    if isinstance(value, EagerTensor) and dtype not in (None, value.dtype):
        raise TypeError(f"tf.constant cannot turn {value.dtype.name} into {dtype.name}. Use tf.cast.")
    try:
        array, dtype = to_array(value, dtype, read_tensors=True)
    except NotImplementedError:
        raise TypeError(
            "tf.constant needs a value, not a symbolic tensor. Use tf.convert_to_tensor."
        ) from None
    if shape is not None:
        dims = TensorShape(shape).as_list()
        if array.size == np.prod(dims):
            array = array.reshape(dims)
        elif array.size == 1:
            array = np.full(dims, array.reshape(()), array.dtype)
        else:
            raise TypeError(f"tf.constant cannot fill the shape {dims} with {array.size} values.")
    return from_array(array, dtype, name)


def from_array(array: Array, dtype: DType, name: str | None = None) -> Tensor:
    """A tensor on `array`, which nobody may change afterwards. While tracing it is a Const node."""
    graph = context.graph
    return EagerTensor(array, dtype) if graph is None else graph.constant(array, dtype, name)


def is_tensor(x: Any) -> bool:
    """Whether `x` is a tensor, a variable or a composite such as `IndexedSlices`."""
    return isinstance(x, (TensorLike, CompositeTensor))


def is_symbolic_tensor(tensor: Any) -> bool:
    """Whether `tensor` belongs to a graph, and so has no value yet."""
    return isinstance(tensor, SymbolicTensor)


def register_tensor_conversion_function(
    base_type: Any, conversion_func: Callable[..., Any], priority: int = 100
) -> None:
    """Convert instances of `base_type` with `conversion_func(value, dtype, name, as_ref)`."""
    _CONVERTERS.append((priority, base_type, conversion_func))
    _CONVERTERS.sort(key=lambda entry: entry[0])


def _convert(value: Any, dtype: DType | None, name: str | None) -> Tensor:
    for _, base_type, converter in _CONVERTERS:
        if isinstance(value, base_type):
            tensor = converter(value, dtype=dtype, name=name, as_ref=False)
            if tensor is not NotImplemented:
                return tensor
    if hasattr(value, "__tf_tensor__"):
        return convert_to_tensor(value.__tf_tensor__(dtype, name))
    try:
        array, found = to_array(value, dtype)
    except _HoldsTensors:
        dtype = dtype or _first_tensor_dtype(value)
        return OPERATORS["pack"]([convert_to_tensor(item, dtype) for item in value], name=name or "packed")
    return from_array(array, found, name)


def _first_tensor_dtype(value: Any) -> DType | None:
    if isinstance(value, list | tuple):
        return next((found for item in value if (found := _first_tensor_dtype(item)) is not None), None)
    return as_dtype(value.dtype) if hasattr(value, "__tf_tensor__") else None


def to_array(value: Any, dtype: DType | None = None, read_tensors: bool = False) -> tuple[Array, DType]:
    """A private copy of a Python or NumPy value, and its dtype."""
    kind = type(value)
    if kind is float and dtype in (None, dtypes.float32) and abs(value) <= _FLOAT32_MAX:
        return np.array(value, np.float32), dtypes.float32
    if kind is int and dtype in (None, dtypes.int32) and -(2**31) <= value < 2**31:
        return np.array(value, np.int32), dtypes.int32
    if isinstance(value, TensorShape):
        if not value.is_fully_defined():
            raise ValueError(
                f"The shape {value} is not fully known, so it cannot be a tensor. Use tf.shape(x)."
            )
        return to_array(value.as_list(), dtype or (None if value.rank else dtypes.int32))
    with np.errstate(all="ignore"):
        if hasattr(value, "__array__"):
            return _from_numpy(np.asarray(value), dtype)
        return _from_python(value, dtype, read_tensors)


def _from_numpy(array: Array, dtype: DType | None) -> tuple[Array, DType]:
    try:
        found = as_dtype(array.dtype)
    except TypeError:
        raise ValueError(f"A NumPy array of dtype {array.dtype} cannot be a tensor.") from None
    if dtype is not None and (dtype is dtypes.string) != (found is dtypes.string):
        raise TypeError(f"Cannot convert an array of {found.name} to a tensor of dtype {dtype.name}.")
    if found is dtypes.string:
        return _strings(array), found
    return np.array(array, (dtype or found).numpy, order="C"), dtype or found


def _strings(value: Any) -> Array:
    items = np.array(value, object)
    encoded = [item.encode() if isinstance(item, str) else item for item in items.flat]
    for item in encoded:
        if not isinstance(item, bytes):
            raise ValueError(
                f"Cannot make a tensor that holds {reprlib.repr(item)}, a {type(item).__name__}."
            )
    return np.array([bytes(item) for item in encoded], object).reshape(items.shape)


def _leaf_types(value: Any, found: dict[Any, None], read_tensors: bool) -> None:
    """Collect the Python types and NumPy dtypes in a nested sequence, in order of appearance."""
    for kind in dict.fromkeys(map(type, value)):
        if issubclass(kind, np.generic) and not issubclass(kind, str | bytes):
            found[np.dtype(kind)] = None
        elif issubclass(kind, bool | int | float | complex | str | bytes):
            found[
                next(base for base in (bool, int, float, complex, str, bytes) if issubclass(kind, base))
            ] = None
        elif hasattr(kind, "__tf_tensor__") and not read_tensors:
            raise _HoldsTensors
        else:
            for item in value:
                if type(item) is not kind:
                    continue
                if hasattr(item, "__array__"):
                    numpy_type = np.asarray(item).dtype
                    found[str if numpy_type.kind in "OSUT" else numpy_type] = None
                elif hasattr(item, "__len__") and hasattr(item, "__getitem__") and not hasattr(item, "keys"):
                    _leaf_types(item, found, read_tensors)
                else:
                    raise ValueError(f"Cannot convert {reprlib.repr(item)}, a {kind.__name__}, to a tensor.")


def _from_python(value: Any, dtype: DType | None, read_tensors: bool) -> tuple[Array, DType]:
    leaves: dict[Any, None] = {}
    _leaf_types([value], leaves, read_tensors)
    kinds = {"S" if leaf is str or leaf is bytes else np.dtype(leaf).kind for leaf in leaves}
    if len(kinds) > 1 and kinds & {"S", "b"} and (dtype is None or "S" in kinds):
        raise ValueError(f"Cannot make one tensor from the mixed types in {reprlib.repr(value)}.")
    if dtype is not None and kinds and not _can_hold(dtype, kinds):
        raise TypeError(f"Cannot convert {reprlib.repr(value)} to a tensor of dtype {dtype.name}.")
    if "S" in kinds or dtype is dtypes.string:
        return _strings(value), dtypes.string
    try:
        array = np.array(value)
    except ValueError:
        raise ValueError(
            f"The rows of {reprlib.repr(value)} differ in length, so it is not a tensor."
        ) from None
    if array.dtype == object and (dtype is None or dtype.is_integer):
        raise ValueError(f"{reprlib.repr(value)} holds an integer that does not fit in 64 bits.")
    if dtype is dtypes.uint64 and array.dtype.kind == "f":
        array = np.array(value, np.uint64)
    dtype = dtype or _natural_dtype(array, leaves)
    return array.astype(dtype.numpy), dtype


def _can_hold(dtype: DType, kinds: set[str]) -> bool:
    if dtype is dtypes.string or "S" in kinds:
        return dtype is dtypes.string and kinds == {"S"}
    if dtype.is_integer or dtype.is_bool:
        return kinds <= set("biu")
    return dtype.is_complex or (dtype.is_floating and "c" not in kinds)


def _natural_dtype(array: Array, leaves: dict[Any, None]) -> DType:
    for leaf in leaves:
        if isinstance(leaf, np.dtype) and (leaf.kind == array.dtype.kind or len(leaves) == 1):
            return as_dtype(leaf)
    if array.dtype.kind == "i":
        fits = array.min() >= -(2**31) and array.max() < 2**31
        return dtypes.int32 if fits else dtypes.int64
    return dtypes.float32 if array.dtype.kind == "f" else as_dtype(array.dtype)
