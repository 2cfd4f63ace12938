"""TensorFlow's element types, and the sets of them that ops accept."""

from __future__ import annotations

import builtins
from typing import Any

import ml_dtypes
import numpy as np


class DType:
    """The type of a tensor's elements. Each exists once, so the engine compares them with `is`."""

    name: str
    as_datatype_enum: int
    numpy: np.dtype[Any]
    is_floating: bool
    is_integer: bool
    is_unsigned: bool
    is_complex: bool
    is_bool: bool
    is_numeric: bool
    is_quantized = False

    def __new__(cls, type_enum: Any, handle_data: Any = None) -> DType:
        if handle_data is not None:
            raise TypeError("A DType holds no `handle_data` here: the tensor does. Leave it out.")
        return as_dtype(type_enum)

    @property
    def as_numpy_dtype(self) -> Any:
        return object if self.numpy.kind == "O" else self.numpy.type

    @property
    def base_dtype(self) -> DType:
        return self

    @property
    def real_dtype(self) -> DType:
        return {complex64: float32, complex128: float64}.get(self, self)

    @property
    def is_numpy_compatible(self) -> bool:
        return self not in (resource, variant)

    @property
    def size(self) -> int:
        return self.numpy.itemsize if self.numpy.kind != "O" else 0

    @property
    def min(self) -> Any:
        return self._range("minimum").min

    @property
    def max(self) -> Any:
        return self._range("maximum").max

    @property
    def limits(self) -> tuple[Any, Any]:
        if not (self.is_integer or self.is_bool or self in (float32, float64)):
            raise ValueError(f"{self.name} has no conventional range of intensities.")
        return (0, True) if self.is_bool else (0, self.max if self.is_integer else 1)

    def _range(self, wanted: str) -> Any:
        if not (self.is_floating or self.is_integer):
            raise TypeError(f"{self.name} has no {wanted} value: only real numbers do.")
        return ml_dtypes.finfo(self.numpy) if self.is_floating else np.iinfo(self.numpy)

    def is_compatible_with(self, other: Any) -> bool:
        return self is as_dtype(other)

    def __eq__(self, other: object) -> bool:
        if type(other) is DType:
            return self is other
        try:
            return other is not None and self is as_dtype(other)
        except TypeError:
            return False

    __hash__ = object.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)

    def __repr__(self) -> str:
        return f"tf.{self.name}"

    def __str__(self) -> str:
        return f"<dtype: '{self.name}'>"


_KNOWN: dict[Any, DType] = {}


def _define(name: str, enum: int, numpy_type: Any, kind: str) -> DType:
    dtype = object.__new__(DType)
    dtype.name, dtype.as_datatype_enum, dtype.numpy = name, enum, np.dtype(numpy_type)
    dtype.is_floating, dtype.is_complex, dtype.is_bool = kind == "f", kind == "c", kind == "b"
    dtype.is_integer, dtype.is_unsigned, dtype.is_numeric = kind in "iu", kind == "u", kind in "iufc"
    for key in (name, enum, numpy_type, dtype.numpy):
        _KNOWN.setdefault(key, dtype)
    return dtype


float16 = half = _define("float16", 19, np.float16, "f")
bfloat16 = _define("bfloat16", 14, ml_dtypes.bfloat16, "f")
float32 = _define("float32", 1, np.float32, "f")
float64 = double = _define("float64", 2, np.float64, "f")
float8_e4m3fn = _define("float8_e4m3fn", 25, ml_dtypes.float8_e4m3fn, "f")
float8_e5m2 = _define("float8_e5m2", 24, ml_dtypes.float8_e5m2, "f")
int8 = _define("int8", 6, np.int8, "i")
int16 = _define("int16", 5, np.int16, "i")
int32 = _define("int32", 3, np.int32, "i")
int64 = _define("int64", 9, np.int64, "i")
uint8 = _define("uint8", 4, np.uint8, "u")
uint16 = _define("uint16", 17, np.uint16, "u")
uint32 = _define("uint32", 22, np.uint32, "u")
uint64 = _define("uint64", 23, np.uint64, "u")
complex64 = _define("complex64", 8, np.complex64, "c")
complex128 = _define("complex128", 18, np.complex128, "c")
bool_ = _define("bool", 10, np.bool_, "b")
string = _define("string", 7, np.object_, "O")
resource = _define("resource", 20, np.object_, "O")
variant = _define("variant", 21, np.object_, "O")

_KNOWN.update({"half": float16, "float": float32, "double": float64})
_KNOWN.update({builtins.float: float32, builtins.bool: bool_, builtins.object: string})

HALVES = frozenset({float16, bfloat16})
FLOAT8 = frozenset({float8_e4m3fn, float8_e5m2})  # to store and cast: there is no arithmetic on them
FLOATS = HALVES | {float32, float64}
COMPLEX = frozenset({complex64, complex128})
INEXACT = FLOATS | COMPLEX
SIGNED = frozenset({int8, int16, int32, int64})
UNSIGNED = frozenset({uint8, uint16, uint32, uint64})
INTEGERS = SIGNED | UNSIGNED
REAL = FLOATS | INTEGERS
NUMERIC = REAL | COMPLEX
INDEX = frozenset({int32, int64})
BOOL = frozenset({bool_})
ANY = NUMERIC | FLOAT8 | {bool_, string, resource, variant}


def as_dtype(type_value: Any) -> DType:
    """The DType for a name, a NumPy type, an enum number or anything with a `dtype`."""
    if type(type_value) is DType:
        return type_value
    try:
        return _KNOWN[type_value]
    except (KeyError, TypeError):
        pass
    if isinstance(type_value, np.dtype) or (
        isinstance(type_value, type) and issubclass(type_value, np.generic)
    ):
        numpy_type = np.dtype(type_value)
        if numpy_type.kind in "SUT":
            return string
        if numpy_type.kind != "O" and numpy_type.name in _KNOWN:
            return _KNOWN[numpy_type.name]
    elif hasattr(type_value, "dtype"):
        return as_dtype(type_value.dtype)
    raise TypeError(f"{type_value!r} is not a TensorFlow dtype. Use one such as tf.float32 or 'int64'.")
