"""DLPack on the GPU. NumPy makes and reads the capsules, as arrays whose elements it never touches."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from headrace.compiler.cuda import values
from headrace.compiler.cuda.api import driver
from headrace.compiler.cuda.card import Memory, card
from headrace.core import dlpack, errors, storage
from headrace.core.dlpack import ON_CPU, ON_GPU
from headrace.core.tensor import EagerTensor, Tensor

_NO_WAITING, _DEFAULT_STREAM = -1, 1  # as the standard numbers streams


class _Elsewhere:
    """Shows NumPy the address and layout of elements on the GPU, and keeps their memory."""

    def __init__(self, memory: Memory, tensor: Tensor) -> None:
        self.memory = memory
        self.__array_interface__ = {
            "version": 3,
            "data": (memory.address, False),
            "shape": tensor._shape,
            "typestr": f"<u{tensor.dtype.size}",
        }


def capsule_of(tensor: EagerTensor, max_version: Any, copy: bool | None, stream: Any, dl_device: Any) -> Any:
    """What `tensor.__dlpack__` returns. `stream` is made to wait for the elements."""
    if dl_device is not None and tuple(dl_device) != ON_GPU:
        if copy is False or tuple(dl_device) != ON_CPU:
            raise BufferError(f"A tensor on the GPU cannot be shared with the DLPack device {dl_device}.")
        return dlpack.capsule_of(EagerTensor(tensor._storage, tensor.dtype), max_version, copy)
    with storage.lock:
        gpu, memory = card(), values.memory_of(tensor)
        if copy:
            original, memory = memory, Memory(memory.size)
            gpu.copy(memory.address, original.address, int(np.prod(tensor._shape)) * tensor.dtype.size)
        memory.is_lent = True
        if stream is None:  # a bare capsule may be read on any stream
            gpu.wait()
        elif stream != _NO_WAITING:
            gpu.make_wait(stream or _DEFAULT_STREAM)
    elements = np.asarray(_Elsewhere(memory, tensor)).view(tensor.dtype.numpy)
    capsule = dlpack.capsule_of(EagerTensor(elements, tensor.dtype), max_version, is_own=bool(copy))
    dlpack.header_of(capsule).device[:] = ON_GPU
    return capsule


def from_dlpack(sender: Any) -> Tensor:
    """A tensor on another library's memory; or on a copy, unless that is row-major and aligned."""
    with storage.lock:
        gpu = card()
        if hasattr(sender, "__dlpack__"):
            sender = dlpack.capsule_from(sender, stream=gpu.stream)
        else:  # nothing tells which stream fills it
            driver.cuCtxSynchronize()
        header = dlpack.header_of(sender)
        header.device[:] = ON_CPU
        try:
            borrowed = dlpack.from_dlpack(sender)
        except errors.InvalidArgumentError:
            header.device[:] = ON_GPU
            raise
        array, dtype = borrowed._storage, borrowed.dtype
        if not array.size:
            return values.held(np.empty(array.shape, array.dtype), dtype)
        address = array.ctypes.data
        if array.flags.c_contiguous and address % 16 == 0:
            return values.GpuTensor(Memory(array.nbytes, array, address), array.shape, dtype)
        low, high = np.lib.array_utils.byte_bounds(array)
        span = gpu.download(low, (high - low,), np.dtype(ctypes.c_uint8))
        return values.held(
            np.ndarray(array.shape, array.dtype, span, address - low, array.strides).copy(), dtype
        )
