"""The one cache of decoded blocks, which ``config.cache_bytes`` bounds."""

import itertools
import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

from fuel_stream.config_parser import config
from fuel_stream.core.values import Array

# It is re-entrant because the garbage collector may drop a cache in the middle of a `put`.
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


@dataclass(eq=False)
class _Entries:
    """Arrays by owner and key, with the one that was used longest ago first."""

    arrays: OrderedDict[tuple[int, Hashable], Array] = field(default_factory=OrderedDict)
    nbytes: int = 0

    def drop(self, owner: int) -> None:
        with _lock:
            for place in list(self.arrays):
                if place[0] == owner:
                    array = self.arrays.pop(place)
                    self.nbytes -= array.nbytes


_shared = _Entries()
_owners = itertools.count()
_in_use: weakref.WeakSet[_Entries] = weakref.WeakSet()


def forget_blocks() -> None:
    """Empty every cache, as the files may have changed since their blocks were decoded."""
    with _lock:
        for entries in _in_use:
            entries.arrays.clear()
            entries.nbytes = 0


class BlockCache:
    """One reader's part of the cache, freed with it. Safe across threads and fork; pickles empty.

    Pass `max_bytes` only for a user who asked for a budget apart from the shared one.
    """

    def __init__(self, max_bytes: int | None = None) -> None:
        self._max_bytes, self._owner = max_bytes, next(_owners)
        self._entries = _shared if max_bytes is None else _Entries()
        self._is_used = False

    @property
    def max_bytes(self) -> int:
        return int(config.cache_bytes) if self._max_bytes is None else self._max_bytes

    @property
    def free_bytes(self) -> int:
        return self.max_bytes - self._entries.nbytes

    def get(self, key: Hashable) -> Array | None:
        arrays, place = self._entries.arrays, (self._owner, key)
        with _lock:
            array = arrays.get(place)
            if array is not None:
                arrays.move_to_end(place)
            return array

    def put(self, key: Hashable, array: Array) -> None:
        self.put_all([(key, array)])

    def put_all(self, arrays: Iterable[tuple[Hashable, Array]]) -> None:
        entries, max_bytes = self._entries, self.max_bytes
        with _lock:
            if not self._is_used:
                self._is_used = True
                _in_use.add(entries)
                weakref.finalize(self, entries.drop, self._owner).atexit = False
            for key, array in arrays:
                if array.nbytes <= max_bytes and (self._owner, key) not in entries.arrays:
                    entries.arrays[self._owner, key] = array
                    entries.nbytes += array.nbytes
            while entries.nbytes > max_bytes:
                oldest = entries.arrays.popitem(last=False)[1]
                entries.nbytes -= oldest.nbytes

    def __reduce__(self) -> tuple[Any, ...]:
        return BlockCache, (self._max_bytes,)
