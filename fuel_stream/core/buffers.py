"""Memory for large batches. Filling a used buffer is several times as fast as filling a new one."""

import functools
import os
import threading
from collections import defaultdict
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from fuel_stream.config_parser import config
from fuel_stream.core.values import Array

_CACHE_LINE = 64
# The C library reuses smaller blocks by itself.
LEAST_POOLED_BYTES = 1 << 20
# A stage may keep every batch, and memory that is pinned cannot be swapped out.
_MOST_POOL_BYTES = 2 << 30


def aligned_memory(size: int) -> Array:
    # NumPy's large buffers start 16 bytes into a page, and some processors are slow to copy there
    # from the start of one.
    room = np.empty(size + _CACHE_LINE, np.uint8)
    return room[-room.ctypes.data % _CACHE_LINE :][:size]


class _LentBuffer:
    """The base of every array over a lent buffer, so it dies with the last view or tensor."""

    def __init__(self, buffer: Array, size: int, free: list[Array]) -> None:
        self._buffer, self._free = buffer, free
        self.__array_interface__ = buffer[:size].__array_interface__

    def __del__(self) -> None:
        self._free.append(self._buffer)


class BufferPool:
    """Lends buffers of bytes, and takes each back when nothing refers to it any longer."""

    def __init__(
        self, allocate: Callable[[int], Array] = aligned_memory, most_bytes: int | None = None
    ) -> None:
        self._allocate, self._lock, self.pid = allocate, threading.Lock(), os.getpid()
        self._free: dict[int, list[Array]] = defaultdict(list)
        self._room = _MOST_POOL_BYTES if most_bytes is None else most_bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return BufferPool, (self._allocate,)

    def lend(self, size: int) -> Array:
        capacity = 1 << (size - 1).bit_length()
        with self._lock:
            free = self._free[capacity]
            buffer = free.pop() if free else None
            if buffer is None:
                # Buffers of sizes that are no longer asked for must not fill the pool for good.
                for idle in self._free.values():
                    while idle and capacity > self._room:
                        self._room += len(idle.pop())
                if capacity > self._room:
                    return aligned_memory(size)
                self._room -= capacity
        return np.asarray(
            _LentBuffer(self._allocate(capacity) if buffer is None else buffer, size, free)
        )


# Set by whatever reads a stream ahead, in the threads that do its reading.
current_pool: ContextVar[BufferPool | None] = ContextVar("current_pool", default=None)


@functools.lru_cache(maxsize=1)
def _usual_pool(most_bytes: int, pid: int) -> BufferPool:
    """Give the pool of all other readers: a new one after a fork or a change of its size."""
    return BufferPool(most_bytes=most_bytes)


def batch_memory(size: int) -> Array:
    """Give bytes for a reader to fill, which are the caller's own."""
    if size < LEAST_POOLED_BYTES:
        return aligned_memory(size)
    pool, pid = current_pool.get(), os.getpid()
    # An executor may fork its workers while a pool is set, and they cannot pin memory.
    if pool is None or pool.pid != pid:
        pool = _usual_pool(int(config.cache_bytes), pid)
    return pool.lend(size)
