"""Decoded blocks of an array: cached, and read on threads shortly before they are needed."""

import os
from collections import deque
from collections.abc import Hashable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from math import prod
from typing import Any, TypeAlias

from fuel_stream.core.compat import is_instance
from fuel_stream.core.values import Array
from fuel_stream.grids.arrays import GridArray
from fuel_stream.storage.cache import BlockCache
from fuel_stream.storage.threads import READERS

Coords: TypeAlias = tuple[int, ...]


class Cells:
    """An array cut into cells of `sides` along some `axes`. Safe across threads and fork.

    A cell that is read early waits outside the cache, so as not to push out one that is needed
    sooner. Those that wait take at most a quarter as much memory as the cache.
    """

    def __init__(
        self,
        array: GridArray,
        axes: Sequence[int],
        sides: Sequence[int],
        cache: BlockCache,
        key: Hashable,
    ) -> None:
        self._array, self._sides = array, dict(zip(axes, sides, strict=True))
        self._cache, self._key = cache, key
        lengths = (min(n, self._sides.get(axis, n)) for axis, n in enumerate(array.shape))
        room = cache.max_bytes // max(1, prod(lengths) * array.dtype.itemsize)
        self.fit = room > 0
        # h5py lets only one thread read at a time.
        self._depth = 0 if is_instance(array.native, "h5py", "Dataset") else min(READERS, room // 4)
        self._started: dict[Coords, Future[Array]] = {}
        self._pid = os.getpid()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_started": {}}

    @property
    def _early(self) -> dict[Coords, Future[Array]]:
        if self._pid != os.getpid():  # The parent's threads do not run in a forked child.
            self._started, self._pid = {}, os.getpid()
        return self._started

    def __getitem__(self, coords: Coords) -> Array:
        cell = self._cache.get((self._key, coords))
        if cell is None:
            future = self._early.pop(coords, None)
            cell = self._read(coords) if future is None else future.result()
            self._cache.put((self._key, coords), cell)
        return cell

    def _read(self, coords: Coords) -> Array:
        region = [slice(None)] * len(self._array.shape)
        for (axis, side), index in zip(self._sides.items(), coords, strict=True):
            region[axis] = slice(index * side, (index + 1) * side)
        return self._array.read(tuple(region))

    def expect(self, cells: Iterable[Coords]) -> deque[Coords]:
        """Give a queue for `start`: those of `cells` that are neither cached nor under way."""
        if not self._depth:
            return deque()
        wanted, early = dict.fromkeys(cells), self._early
        queue = deque(coords for coords in wanted if self._is_missing(coords))
        if queue and len(early) >= self._depth:
            for coords, future in early.copy().items():
                if coords not in wanted and future.done():
                    early.pop(coords, None)
                    if future.exception() is None:
                        self._cache.put((self._key, coords), future.result())
        return queue

    def start(self, queue: deque[Coords]) -> None:
        """Start to read as many cells from the front of the queue as there is room for."""
        while queue and len(self._early) < self._depth:
            if self._is_missing(coords := queue.popleft()):
                # The thread ends with its read, so there is nothing to close.
                pool = ThreadPoolExecutor(1, "fuel_stream-reader")
                self._early[coords] = pool.submit(self._read, coords)
                pool.shutdown(wait=False)

    def _is_missing(self, coords: Coords) -> bool:
        return coords not in self._early and self._cache.get((self._key, coords)) is None
