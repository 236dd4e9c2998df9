"""A cache of decoded blocks, bounded in bytes."""

import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

from fuel_stream.core.values import Array

_caches: "weakref.WeakSet[BlockCache]" = weakref.WeakSet()


class BlockCache:
    """Keeps the arrays used most recently. Safe across threads and fork; pickles empty."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.clear()
        _caches.add(self)

    def clear(self) -> None:
        self._lock = threading.Lock()
        self._arrays: OrderedDict[Hashable, Array] = OrderedDict()
        self.nbytes = 0

    def get(self, key: Hashable) -> Array | None:
        with self._lock:
            array = self._arrays.get(key)
            if array is not None:
                self._arrays.move_to_end(key)
            return array

    def put(self, key: Hashable, array: Array) -> None:
        with self._lock:
            if key in self._arrays or array.nbytes > self.max_bytes:
                return
            self._arrays[key] = array
            self.nbytes += array.nbytes
            while self.nbytes > self.max_bytes:
                self.nbytes -= self._arrays.popitem(last=False)[1].nbytes

    def __reduce__(self) -> tuple[Any, ...]:
        return BlockCache, (self.max_bytes,)


def _after_fork() -> None:
    # Another thread may have been halfway through an update, holding the lock.
    for cache in _caches:
        if cache._lock.locked():
            cache.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
