"""The walker's code and the pool of threads, which live as long as the process."""

from __future__ import annotations

import ctypes
import functools
import os

import numpy as np

from headrace.compiler.cpu import jit
from headrace.compiler.cpu.target import Target
from headrace.compiler.cpu.walker import SYMBOLS, Pool, Seat, emit_runtime
from headrace.core.storage import aligned_empty

_WORD, _ADDRESS = ctypes.c_int64, ctypes.c_void_p


def _python_function(name: str, result: type | None, *parameters: type) -> ctypes._NamedFuncPointer:
    # CPython's own locks and threads are portable, and need no interpreter state.
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))  # type: ignore[return-value]


class Runtime:
    def __init__(self, target: Target) -> None:
        self.library = jit.load("runtime", target, emit_runtime, SYMBOLS)
        self.walk = ctypes.CFUNCTYPE(_WORD, _ADDRESS, _WORD, ctypes.py_object, _WORD)(
            self.library.addresses["walk"]
        )
        self.threads, self.has_workers = target.threads, False
        self.worker_idents: list[int] = []  # as `threading.get_ident` would give them
        self.pool = aligned_empty((Pool.SEATS + Seat.SIZE * self.threads,), np.dtype(np.int64))
        self._reset()
        os.register_at_fork(after_in_child=self._reset)
        _python_function("Py_IncRef", None, ctypes.py_object)(self)  # workers outlive the interpreter

    def _reset(self) -> None:
        """With no workers, as after a fork, the caller takes every chunk."""
        self.pool[:] = 0
        self.pool[Pool.THREADS], self.has_workers = self.threads, False
        self.worker_idents.clear()

    def start_workers(self) -> None:
        if self.has_workers:
            return
        self.has_workers = True
        acquire = _python_function("PyThread_acquire_lock", ctypes.c_int, _ADDRESS, ctypes.c_int)
        self.pool[Pool.ACQUIRE] = ctypes.cast(acquire, _ADDRESS).value
        self.pool[Pool.RELEASE] = ctypes.cast(ctypes.pythonapi.PyThread_release_lock, _ADDRESS).value
        start = _python_function("PyThread_start_new_thread", ctypes.c_ulong, _ADDRESS, _ADDRESS)
        for number in range(1, self.threads):
            seat = self.pool[Pool.SEATS + number * Seat.SIZE :]
            seat[Seat.LOCK] = lock = _python_function("PyThread_allocate_lock", _ADDRESS)()
            seat[Seat.NUMBER], seat[Seat.POOL] = number, self.pool.ctypes.data
            acquire(lock, 1)  # so that the worker sleeps when it asks for it
            self.worker_idents.append(start(self.library.addresses["serve"], seat.ctypes.data))


runtime_for = functools.cache(Runtime)
