"""Tensors and variables whose values lie on the GPU. Code that needs one on the host gets a copy."""

from __future__ import annotations

import functools
import math
from typing import Any

from headrace.compiler.cuda.card import Memory, card
from headrace.core import storage
from headrace.core.device import GPU
from headrace.core.dtypes import DType
from headrace.core.storage import Cell
from headrace.core.tensor import Array, EagerTensor, Tensor

_host_array: Any = vars(Cell)["array"]  # the slot behind the property below


class GpuTensor(EagerTensor):
    """Row-major elements in `memory`. Other tensors of the GPU are plain ones that have yet to be sent."""

    __module__ = EagerTensor.__module__
    device = GPU

    def __init__(self, memory: Memory, shape: tuple[int, ...], dtype: DType) -> None:
        self.memory, self._dims, self.dtype = memory, shape, dtype

    @functools.cached_property
    def _storage(self) -> Array:  # type: ignore[override]
        with storage.lock:
            return card().download(self.memory.address, self._dims, self.dtype.numpy)

    @property
    def _known(self) -> Array:
        return self._storage

    @property
    def _shape(self) -> tuple[int, ...]:
        return self._dims

    def _twin(self) -> EagerTensor:
        return GpuTensor(self.memory, self._dims, self.dtype)

    def __len__(self) -> int:
        return self._dims[0] if self._dims else super().__len__()


def held(array: Array, dtype: DType) -> EagerTensor:
    """A tensor of the GPU whose value is still on the host."""
    tensor = EagerTensor(array, dtype)
    if not dtype.numpy.hasobject:
        tensor.device = GPU
    return tensor


def reshaped(tensor: Tensor, shape: tuple[int, ...]) -> EagerTensor:
    """A new tensor on the same elements."""
    if isinstance(tensor, GpuTensor):
        return GpuTensor(tensor.memory, shape, tensor.dtype)
    return held(tensor._storage.reshape(shape), tensor.dtype)


def memory_of(tensor: Tensor) -> Memory:
    """The elements on the GPU. A tensor that belongs there is sent only once."""
    memory = vars(tensor).get("memory")
    if memory is None:
        memory = Memory(tensor._storage.nbytes)
        card().upload(memory.address, tensor._storage)
        if tensor.device == GPU:
            vars(tensor)["memory"] = memory
    return memory


def write(address: int, tensor: Any) -> None:
    """Copy a tensor's elements to the GPU's memory, from wherever they are."""
    if "memory" in vars(tensor):
        card().copy(address, tensor.memory.address, math.prod(tensor._shape) * tensor.dtype.size)
    else:
        card().upload(address, tensor._storage)


class Mirror:
    """A variable's place on the GPU. It never moves, so graphs have its address built in."""

    __slots__ = ("address", "memory", "version")

    def __init__(self, size: int) -> None:
        self.memory = Memory(size)
        self.address, self.version = self.memory.address, -1


class MirroredCell(Cell):
    """What a cell becomes when a plan on the GPU first uses it. Either copy of the value may be outdated.

    The GPU's is good while the versions agree. The host's is dropped when the GPU writes.
    """

    __slots__ = ()

    @property
    def array(self) -> Array:
        with storage.lock:
            if _host_array.__get__(self) is None:
                shape, dtype, _ = self.handle_data
                _host_array.__set__(self, card().download(self.mirror.address, shape, dtype.numpy))  # type: ignore[arg-type]
            return _host_array.__get__(self)

    @array.setter
    def array(self, array: Array) -> None:
        _host_array.__set__(self, array)


def bind(cells: list[Cell], read_only: int) -> tuple[int, ...]:
    """The variables' addresses, with their latest values there. All but the first few will be written."""
    for cell in cells:
        mirror = cell.mirror
        if mirror is None:
            with cell.lock:  # from now on it shares the GPU's
                mirror = cell.mirror = Mirror(cell.array.nbytes)
                cell.__class__, cell.lock = MirroredCell, storage.lock
        if mirror.version != cell.version:
            card().upload(mirror.address, cell.array)
            mirror.version = cell.version
    version, drop = next(storage.versions), _host_array.__set__
    for cell in cells[read_only:]:
        cell.version = cell.mirror.version = version
        cell.owned = False
        drop(cell, None)
    return tuple([cell.mirror.address for cell in cells])
