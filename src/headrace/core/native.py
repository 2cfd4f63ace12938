"""A C function as an op's kernel. Compiled code calls it directly, with no Python in between."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import NamedTuple

from headrace.core.errors import Invalid
from headrace.core.tensor import Array


class Data(NamedTuple):
    """Stands for the address of a tensor's row-major elements. Outputs are numbered after the inputs."""

    position: int


class Addresses(NamedTuple):
    """Stands for the address of an array that holds the addresses of these tensors' elements."""

    positions: tuple[int, ...]


class NativeCall(NamedTuple):
    """A call of `int function(...)`, whose arguments are all words. It fills the outputs and returns 0."""

    name: str  # for messages
    address: int
    arguments: tuple[int | Data | Addresses, ...]
    keep: object = None  # whatever owns the code, and the memory that the arguments point to

    def run(self, arrays: Sequence[Array]) -> None:
        """Call it now, on contiguous inputs and then outputs."""
        self.check(self.status(arrays))

    def status(self, arrays: Sequence[Array]) -> int:
        """The same, but a failure is only returned."""
        addresses = [array.ctypes.data for array in arrays]
        words = [
            addresses[each.position]
            if isinstance(each, Data)
            else (ctypes.c_void_p * len(each.positions))(*(addresses[at] for at in each.positions))
            if isinstance(each, Addresses)
            else each
            for each in self.arguments
        ]
        return ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * len(words))(self.address)(*words)

    def check(self, status: int) -> None:
        if status:
            raise Invalid(f"{self.name} returned the status {status}.")
