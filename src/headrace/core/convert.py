"""TensorFlow's rules for turning Python and NumPy values into tensors."""

from __future__ import annotations

import reprlib
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.composite import CompositeTensor
from headrace.core.context import OPERATORS, context, settings
from headrace.core.dtypes import DType, as_dtype
from headrace.core.shape import Dimension, TensorShape
from headrace.core.tensor import Array, EagerTensor, SymbolicTensor, Tensor, TensorLike

_CONVERTERS: list[tuple[int, Any, Callable[..., Any]]] = []
_PYTHON_KINDS = {bool: "b", int: "i", float: "f", complex: "c", str: "S", bytes: "S"}
_NEVER_REGISTERED = (int, float, np.ndarray, np.generic)
_FLOAT32_MAX = float(np.finfo(np.float32).max)


class _HoldsTensors(Exception):
    """A nested list holds tensors, so it must be stacked by an op."""


def convert_to_tensor(
    value: Any, dtype: Any = None, dtype_hint: Any = None, name: str | None = None
) -> Tensor:
    """`value` as a tensor: of `dtype` or an error, else of `dtype_hint` if it can be, else of its own.

    >>> tf.convert_to_tensor([1, 2], dtype_hint=tf.float64).numpy()
    array([1., 2.])
    """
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
    """A tensor holding `value`. With `shape`, a single value fills it and others are reshaped to it.

    >>> tf.constant(7, tf.float32, shape=[3]).numpy()
    array([7., 7., 7.], dtype=float32)
    """
    dtype = None if dtype is None else as_dtype(dtype)
    if isinstance(value, EagerTensor) and dtype not in (None, value.dtype):
        raise TypeError(f"tf.constant cannot turn {value.dtype.name} into {dtype.name}. Use tf.cast.")
    if isinstance(value, EagerTensor) and shape is None and context.graph is None:
        return value  # a tape that watches it goes on doing so
    try:
        array, dtype = to_array(value, dtype, read_tensors=True)
    except NotImplementedError:
        raise TypeError(
            "tf.constant needs a value, not a symbolic tensor. Use tf.convert_to_tensor."
        ) from None
    if shape is not None:
        dims: list[Any] = TensorShape(shape).as_list()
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
    if graph is not None:
        return graph.constant(array, dtype, name)
    if settings.placement:
        return settings.placement.place_constant(EagerTensor(array, dtype))
    return EagerTensor(array, dtype)


def is_tensor(x: Any) -> bool:
    """Whether `x` is a tensor, a variable, or a composite that stands for one and so has a dtype."""
    return isinstance(x, TensorLike) or (isinstance(x, CompositeTensor) and hasattr(x, "dtype"))


def is_symbolic_tensor(tensor: Any) -> bool:
    """Whether `tensor` belongs to a graph, and so has no value yet."""
    return isinstance(tensor, SymbolicTensor)


def register_tensor_conversion_function(
    base_type: Any, conversion_func: Callable[..., Any], priority: int = 100
) -> None:
    """Convert instances of `base_type` with `conversion_func(value, dtype, name, as_ref)`."""
    types = base_type if isinstance(base_type, tuple) else (base_type,)
    if any(not isinstance(each, type) or each in _NEVER_REGISTERED for each in types):
        raise TypeError(f"base_type must be a class other than a number or an array, not {base_type!r}.")
    if not callable(conversion_func):
        raise TypeError(f"conversion_func must be callable, not {conversion_func!r}.")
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
        first = _first_tensor_dtype(value)
        return _pack(value, dtype or first, dtype not in (None, first), name or "packed")
    return from_array(array, found, name)


def _pack(value: Any, dtype: DType | None, cast: bool, name: str | None = None) -> Tensor:
    """Stacks a nested list that holds tensors. They are cast if a dtype other than the first's is wanted."""
    if hasattr(value, "__tf_tensor__"):
        from headrace.core.op import OPS

        tensor = convert_to_tensor(value)
        return OPS["Cast"](tensor, DstT=dtype) if cast and tensor.dtype is not dtype else tensor
    if name is None and _first_tensor_dtype(value) is None:
        return convert_to_tensor(value, dtype)
    return OPERATORS["pack"]([_pack(item, dtype, cast) for item in value], name=name)


def _first_tensor_dtype(value: Any) -> DType | None:
    if isinstance(value, list | tuple):
        return next((found for item in value if (found := _first_tensor_dtype(item)) is not None), None)
    return as_dtype(value.dtype) if hasattr(value, "__tf_tensor__") else None


def to_array(value: Any, dtype: DType | None = None, read_tensors: bool = False) -> tuple[Array, DType]:
    """A private copy of a Python or NumPy value, and its dtype."""
    kind = type(value)
    if kind is float and (dtype is None or dtype is dtypes.float32) and abs(value) <= _FLOAT32_MAX:
        return np.array(value, np.float32), dtypes.float32
    if kind is int and dtype is dtypes.float32 and abs(value) <= _FLOAT32_MAX:
        return np.array(value, np.float32), dtype
    if kind is float and dtype is dtypes.float64:
        return np.array(value), dtype
    if kind is int and (dtype is None or dtype is dtypes.int32) and -(2**31) <= value < 2**31:
        return np.array(value, np.int32), dtypes.int32
    if kind is int and dtype is dtypes.int64 and -(2**63) <= value < 2**63:
        return np.array(value, np.int64), dtype
    if (kind is list or kind is tuple) and (dtype is None or dtype in dtypes.INDEX) and _are_sizes(value):
        dtype = dtype or dtypes.int32
        return np.array(value, dtype.numpy), dtype
    if isinstance(value, Dimension):
        return to_array(value.value, dtype)
    if isinstance(value, TensorShape):
        if not value.is_fully_defined():
            raise ValueError(
                f"The shape {value} is not fully known, so it cannot be a tensor. Use tf.shape(x)."
            )
        return to_array(value.as_list(), dtype or (None if value.rank else dtypes.int32))
    with np.errstate(all="ignore"):
        if hasattr(value, "__array__") or isinstance(value, memoryview):
            return _from_numpy(np.asarray(value), dtype)
        return _from_python(value, dtype, read_tensors)


def _are_sizes(items: Any) -> bool:
    """Whether a sequence is like a shape or a list of axes: a few plain integers that fit in int32."""
    return 0 < len(items) <= 32 and all(type(item) is int and -(2**31) <= item < 2**31 for item in items)


def _from_numpy(array: Array, dtype: DType | None) -> tuple[Array, DType]:
    """Unlike Python values, arrays are cast to any numeric dtype that is asked for."""
    try:
        dtype = dtype or as_dtype(array.dtype)
        if dtype is dtypes.string:
            return _strings(array), dtype
        return np.array(array, dtype.numpy, order="C"), dtype
    except TypeError:
        raise ValueError(f"A NumPy array of dtype {array.dtype} cannot be converted to a tensor.") from None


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
        elif issubclass(kind, tuple(_PYTHON_KINDS)):
            found[next(base for base in _PYTHON_KINDS if issubclass(kind, base))] = None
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
                elif item is None:
                    raise ValueError(
                        "Cannot convert None to a tensor. If it is a gradient, the tape saw no path from "
                        "that source to the target. If it is a size from x.shape, use tf.shape(x)[axis]."
                    )
                else:
                    raise ValueError(f"Cannot convert {reprlib.repr(item)}, a {kind.__name__}, to a tensor.")


def _kind(leaf: Any) -> str:
    """One of "b", "i", "f", "c" and "S", for a leaf's type."""
    if not isinstance(leaf, np.dtype):
        return _PYTHON_KINDS[leaf]
    return "f" if leaf == dtypes.bfloat16.numpy else leaf.kind.replace("u", "i")


def _from_python(value: Any, dtype: DType | None, read_tensors: bool) -> tuple[Array, DType]:
    found: dict[Any, None] = {}
    _leaf_types([value], found, read_tensors)
    leaves = list(found)
    kinds = set(map(_kind, leaves))
    if "S" in kinds:
        array, natural = _strings(value), dtypes.string
    else:
        try:
            array = np.array(value)
        except ValueError:
            raise ValueError(f"The rows of {reprlib.repr(value)} differ in length.") from None
        if dtype is not None and (not kinds or _holds_directly(dtype, kinds, array)):
            return np.array(value if dtype is dtypes.uint64 else array, dtype.numpy), dtype
        natural = _natural_dtype(value, array, leaves, kinds)
    if dtype is None:
        if natural is dtypes.float32 and np.any(np.isfinite(array) & np.isinf(array.astype(np.float32))):
            raise ValueError(f"{reprlib.repr(value)} is too large for float32. Pass dtype=tf.float64.")
        dtype = natural
    elif not _widens(natural, dtype):
        problem = f"Cannot convert {reprlib.repr(value)} to a tensor of dtype {dtype.name}."
        if natural.is_floating and dtype.is_integer:
            problem += " To combine it with an integer tensor, first convert that: tf.cast(x, tf.float32)."
        raise TypeError(problem)
    return array.astype(dtype.numpy), dtype


def _holds_directly(dtype: DType, kinds: set[str], array: Array) -> bool:
    """Whether `dtype` takes these values whatever their natural dtype would be, bools among them."""
    if dtype.is_floating:
        return "c" not in kinds
    if dtype is dtypes.complex128:
        return True
    if dtype is dtypes.uint64:
        return kinds <= {"b", "i"} and array.min(initial=0) >= 0 and array.dtype.kind != "O"
    return dtype in dtypes.INDEX and kinds <= {"b", "i"} and _fits(array, 64)


def _fits(array: Array, bits: int) -> bool:
    limit = 2 ** (bits - 1)
    return not array.size or (int(array.min()) >= -limit and int(array.max()) < limit)


def _natural_dtype(value: Any, array: Array, leaves: list[Any], kinds: set[str]) -> DType:
    """The first leaf sets a float's width; integers are int32 where they fit, whatever type they had."""
    if leaves and _kind(leaves[0]) == "b":
        if len(kinds) > 1:
            raise ValueError(f"Cannot make one tensor from the mixed types in {reprlib.repr(value)}.")
        return dtypes.bool_
    if "c" in kinds:
        return dtypes.complex128
    if "f" in kinds or not kinds:
        is_numpy_float = leaves and isinstance(leaves[0], np.dtype) and _kind(leaves[0]) == "f"
        return as_dtype(leaves[0]) if is_numpy_float else dtypes.float32
    if not _fits(array, 64):
        raise ValueError(f"{reprlib.repr(value)} holds an integer that does not fit in int64.")
    return dtypes.int32 if _fits(array, 32) else dtypes.int64


def _widens(natural: DType, wanted: DType) -> bool:
    if natural.is_integer:
        return wanted.is_numeric
    return natural is wanted or (natural.is_numeric and wanted.is_complex)
