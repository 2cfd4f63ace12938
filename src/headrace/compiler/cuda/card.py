"""The GPU of this process: its one stream, and its memory.

All work goes on that stream in order, so freed memory can be used again at once. Whoever calls the driver
holds `storage.lock`, and has called `card()` on that thread.
"""

from __future__ import annotations

import ctypes
import functools
import gc
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.compiler.cuda.api import Code, driver, made
from headrace.core import errors, storage
from headrace.core.tensor import Array

MAILBOX_BYTES = 16 << 10
_OLDEST_DRIVER = 13000


class Facts:
    """What can be learned of the first visible GPU without taking any of its memory."""

    def __init__(self) -> None:
        driver.cuInit(0)
        version = made(driver.cuDriverGetVersion, kind=ctypes.c_int)
        if version < _OLDEST_DRIVER:
            raise OSError(f"The driver is for CUDA {version // 1000}, and CUDA 13 is needed.")
        self.device = made(driver.cuDeviceGet, 0, kind=ctypes.c_int)
        name = ctypes.create_string_buffer(256)
        driver.cuDeviceGetName(name, len(name), self.device)
        self.name = name.value.decode()
        self.capability = (
            self._attribute(Code.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
            self._attribute(Code.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
        )

    def _attribute(self, code: Code) -> int:
        return made(driver.cuDeviceGetAttribute, code, self.device, kind=ctypes.c_int)


facts = functools.cache(Facts)


class Pool:
    """Takes memory from the driver as it is needed, and keeps what is freed for the next of that size."""

    def __init__(self) -> None:
        self.free: dict[int, list[int]] = defaultdict(list)
        self.limit: float = float("inf")
        self.used = self.peak = 0
        # Finalizers run at any moment, even while a graph is captured, so they only leave notes.
        self.released: list[tuple[int, int]] = []
        self.when_idle: list[Callable[[], object]] = []

    def take(self, size: int) -> int:
        self.tidy()
        if self.used + size > self.limit:
            self._reclaim()
        if self.used + size > self.limit:
            raise self._exhausted(size, f"the limit is {int(self.limit):,}")
        address = self.free[size].pop() if self.free[size] else self._allocate(size)
        self.used += size
        self.peak = max(self.peak, self.used)
        return address

    def tidy(self) -> None:
        """Act on the finalizers' notes."""
        if self.when_idle:
            count = len(self.when_idle)
            driver.cuCtxSynchronize()
            for _ in range(count):
                self.when_idle.pop(0)()
        while self.released:
            address, size = self.released.pop()
            self.free[size].append(address)
            self.used -= size

    def _allocate(self, size: int) -> int:
        if self.limit < self.used + size + sum(each * len(kept) for each, kept in self.free.items()):
            self._reclaim()
        try:
            return made(driver.cuMemAlloc_v2, size, kind=ctypes.c_size_t)
        except errors.ResourceExhaustedError:
            self._reclaim()
        try:
            return made(driver.cuMemAlloc_v2, size, kind=ctypes.c_size_t)
        except errors.ResourceExhaustedError:
            raise self._exhausted(size, "the card has no more") from None

    def _reclaim(self) -> None:
        gc.collect()
        self.tidy()
        driver.cuCtxSynchronize()
        for addresses in self.free.values():
            while addresses:
                driver.cuMemFree_v2(addresses.pop())

    def _exhausted(self, size: int, reason: str) -> Exception:
        message = (
            f"Out of memory on the GPU: {size:,} more bytes are needed, {self.used:,} are in use, and "
            f"{reason}. Use smaller batches, or put this part in tf.device('CPU')."
        )
        return errors.ResourceExhaustedError(None, None, message)


pool = Pool()


class Memory:
    """Bytes on the GPU, aligned to at least 16. With a `lender` they are another library's."""

    __slots__ = ("__weakref__", "_lender", "_pool", "address", "is_lent", "size")

    def __init__(self, size: int, lender: Any = None, address: int = 0) -> None:
        self.address, self._lender, self._pool, self.is_lent = address, lender, pool, False
        step = max(512, 1 << max(size.bit_length() - 4, 0))  # eight sizes for each power of two
        self.size = -(-max(size, 1) // step) * step
        if lender is None:
            self.address = pool.take(self.size)

    def __del__(self) -> None:
        pool, block, lender = self._pool, (self.address, self.size), self._lender
        if lender is not None:  # our kernels may still be reading it
            pool.when_idle.append(lambda: lender)
        elif self.is_lent:  # and here another library's
            pool.when_idle.append(lambda: pool.released.append(block))
        elif self.address:
            pool.released.append(block)


class Card:
    """The context and the stream. The `mailbox` is host memory that kernels write small results to."""

    def __init__(self) -> None:
        self.context = made(driver.cuDevicePrimaryCtxRetain, facts().device)
        driver.cuCtxSetCurrent(self.context)
        self.stream = made(driver.cuStreamCreate, Code.CU_STREAM_NON_BLOCKING)
        self._event = made(driver.cuEventCreate, Code.CU_EVENT_DISABLE_TIMING)
        self.mailbox_address = made(driver.cuMemHostAlloc, MAILBOX_BYTES, Code.CU_MEMHOSTALLOC_DEVICEMAP)
        self.mailbox = memoryview((ctypes.c_char * MAILBOX_BYTES).from_address(self.mailbox_address))
        # The number of the first check that failed, or 0: once for Python, and once for kernels.
        self.failure = ctypes.c_int.from_address(self.mailbox_address)
        self.flag = Memory(4)
        self.clear_failure()

    def clear_failure(self) -> None:
        self.failure.value = 0
        self.upload(self.flag.address, np.zeros(1, np.int32))

    def wait(self) -> None:
        """Until all work so far is done."""
        driver.cuStreamSynchronize(self.stream)

    def make_wait(self, stream: int) -> None:
        """Hold another stream back until all our work so far is done."""
        driver.cuEventRecord(self._event, self.stream)
        driver.cuStreamWaitEvent(stream, self._event, 0)

    def upload(self, address: int, array: Array) -> None:
        """Pageable memory has been read by the time the driver returns. Borrowed memory may be pinned."""
        if array.size:
            dense = np.asarray(array, order="C")
            driver.cuMemcpyHtoDAsync_v2(address, dense.ctypes.data, dense.nbytes, self.stream)
            if storage.is_borrowed(dense):
                self.wait()

    def download(self, address: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        array = np.empty(shape, dtype)
        if array.size:
            driver.cuMemcpyDtoHAsync_v2(array.ctypes.data, address, array.nbytes, self.stream)
            self.wait()
        return array

    def copy(self, target: int, source: int, size: int) -> None:
        if size:
            driver.cuMemcpyDtoDAsync_v2(target, source, size, self.stream)


_the_card = functools.cache(Card)


def card() -> Card:
    """The GPU, made current on this thread."""
    found = _the_card()
    driver.cuCtxSetCurrent(found.context)
    return found


def is_in_use() -> bool:
    """Whether anything has been put on the GPU."""
    return bool(_the_card.cache_info().currsize)
