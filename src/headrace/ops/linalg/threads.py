"""Keeps LAPACK on the calling thread.

OpenBLAS's threads meet thousands of times in a decomposition, and each time wait for one that is descheduled.
So any other work on the machine makes them many times slower than one thread. TensorFlow too decomposes
a matrix on one thread.
"""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable
from typing import Any

from headrace.core.tensor import Array
from headrace.ops.linalg import matrices

_SMALL, _HUGE = 32 * 32, 4096 * 4096  # elements of a matrix: OpenBLAS shares no work; it meets seldom enough


@functools.cache
def _libraries() -> Any:
    import threadpoolctl

    matrices.scipy_linalg()  # which loads an OpenBLAS of its own
    return threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers


class _Limit:
    """The setting is the whole process's, so the last call to end gives the user's NumPy its threads back."""

    def __init__(self) -> None:
        self._lock, self._calls = threading.Lock(), 0
        self._before: list[int] = []

    def __enter__(self) -> None:
        libraries = _libraries()
        with self._lock:
            if not self._calls:
                self._before = [library.get_num_threads() for library in libraries]
                for library in libraries:
                    library.set_num_threads(1)
            self._calls += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._calls -= 1
            if not self._calls:
                for library, count in zip(_libraries(), self._before):
                    library.set_num_threads(count)

    def reset(self) -> None:
        self._lock, self._calls = threading.Lock(), 0


_limit = _Limit()
os.register_at_fork(after_in_child=_limit.reset)


def on_one_thread(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap an array kernel whose inputs are matrices."""

    @functools.wraps(kernel)
    def limited(*arrays: Array, **attrs: Any) -> Any:
        if arrays[-1].size >= _SMALL or arrays[0].size >= _SMALL:
            size = max(array.shape[-2] * array.shape[-1] for array in arrays)
            if _SMALL <= size < _HUGE:
                with _limit:
                    return kernel(*arrays, **attrs)
        return kernel(*arrays, **attrs)

    return limited
