"""DLPack: tensors that share their memory with other libraries. NumPy makes and takes the capsules."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from headrace.core import dtypes, errors
from headrace.core.context import GPU
from headrace.core.device import devices
from headrace.core.storage import Borrowed
from headrace.core.tensor import Array, EagerTensor

ON_CPU, ON_GPU = (1, 0), (2, 0)
_UNSIGNED = 1
# DLPack's codes for the dtypes that NumPy cannot send. They pass through it as unsigned integers.
_CODES = {dtypes.bfloat16: 4, dtypes.float8_e4m3fn: 10, dtypes.float8_e5m2: 12}
_HEADER_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}  # of the DLTensor, by the capsule's name

_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Header(ctypes.Structure):
    """The start of a DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


class _Sender:
    """Hands a capsule to NumPy, which only takes objects that make one."""

    def __init__(self, capsule: Any) -> None:
        self.capsule = capsule

    def __dlpack__(self, **options: Any) -> Any:
        return self.capsule


def header_of(capsule: Any) -> _Header:
    for name, offset in _HEADER_OFFSETS.items():
        if _is_named(capsule, name):
            return _Header.from_address(_address(capsule, name) + offset)
    raise _refusal(f"from_dlpack needs a DLPack capsule, and each can be used once. It got {capsule!r}.")


def _refusal(message: str) -> Exception:
    return errors.InvalidArgumentError(None, None, message)


def capsule_of(
    tensor: EagerTensor,
    max_version: Any = None,
    copy: bool | None = None,
    is_own: bool = False,
    **options: Any,
) -> Any:
    """What `tensor.__dlpack__` returns. With `is_own`, the tensor was made for the receiver alone."""
    dtype = tensor.dtype
    if dtype.numpy.hasobject:
        raise BufferError(f"DLPack has no dtype for {dtype.name}. Pass the value of tensor.numpy() instead.")
    if tensor.device == GPU:
        return devices.physical_gpu.capsule_of(tensor, max_version, copy, **options)
    if not tensor._storage.flags.c_contiguous:  # a slice or broadcast that was put off; few can read those
        tensor._storage = tensor._storage.copy()
    array: Array = tensor._storage
    if dtype in _CODES:
        array = array.view(f"u{array.itemsize}")
    # Before version 1, a capsule cannot say that it is read-only.
    is_writable = is_own or bool(copy) or max_version is None or max_version[0] < 1
    shared = np.asarray(Borrowed(array, is_writable))
    capsule = shared.__dlpack__(max_version=max_version, copy=copy, **options)
    if dtype in _CODES:
        header_of(capsule).code = _CODES[dtype]
    return capsule


def to_dlpack(tf_tensor: Any) -> Any:
    """A DLPack capsule on the memory of an eager tensor. Whoever takes it must not write to it."""
    if not isinstance(tf_tensor, EagerTensor):
        raise _refusal(f"to_dlpack needs an eager tensor, not {tf_tensor!r}. Use tf.convert_to_tensor.")
    try:
        return tf_tensor.__dlpack__()
    except BufferError as error:
        raise _refusal(str(error)) from None


def capsule_from(sender: Any, **options: Any) -> Any:
    """A capsule from an object with `__dlpack__`."""
    try:
        return sender.__dlpack__(max_version=(1, 0), **options)
    except TypeError:  # the standard's way to find a sender from before version 1
        return sender.__dlpack__(**options)


def _is_on_gpu(sender: Any) -> bool:
    if hasattr(sender, "__dlpack__"):
        return hasattr(sender, "__dlpack_device__") and tuple(sender.__dlpack_device__()) == ON_GPU
    return tuple(header_of(sender).device) == ON_GPU


def from_dlpack(dlcapsule: Any) -> EagerTensor:
    """A tensor on the memory of a DLPack capsule or an object with `__dlpack__`. Nobody may write to it."""
    if devices.gpu and _is_on_gpu(dlcapsule):
        return devices.gpu.from_dlpack(dlcapsule)
    if hasattr(dlcapsule, "__dlpack__"):
        dlcapsule = capsule_from(dlcapsule)
    header = header_of(dlcapsule)
    code, bits = header.code, header.bits
    special = next((d for d, each in _CODES.items() if (each, 8 * d.numpy.itemsize) == (code, bits)), None)
    if special is not None:
        header.code = _UNSIGNED
    try:
        array = np.asarray(Borrowed(np.from_dlpack(_Sender(dlcapsule)), False))
    except (BufferError, RuntimeError) as error:
        header.code = code
        raise _refusal(
            f"from_dlpack takes numbers in the CPU's memory, of a dtype that tensors have. {error}"
        ) from None
    dtype = special or dtypes.as_dtype(array.dtype)
    return EagerTensor(array.view(dtype.numpy), dtype)
