"""Decoded tiles of an array: cached, and read on threads shortly before they are needed."""

from collections import deque
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from math import prod
from typing import Any, TypeAlias

from fuel_stream.config_parser import config
from fuel_stream.core.cache import BlockCache
from fuel_stream.core.compat import is_instance
from fuel_stream.core.threads import Task, submit
from fuel_stream.core.values import Array
from fuel_stream.grids.arrays import GridArray

Coords: TypeAlias = tuple[int, ...]

_MOST_AHEAD = 8


def read_ahead_depth(array: GridArray, room: int) -> int:
    """Give the number of blocks to read ahead, for a cache with `room` for that many blocks."""
    return 0 if array.memory is not None else min(_MOST_AHEAD, room // 4, int(config.num_threads))


class TileCache:
    """An array cut into tiles of `sides` along some `axes`. Safe across threads and fork.

    A tile that is read early waits outside the cache, so as not to push out one that is needed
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
        self.has_room = room > 0
        # h5py lets only one thread read at a time.
        is_serial = is_instance(array.native, "h5py", "Dataset")
        self._depth = 0 if is_serial else read_ahead_depth(array, room)
        self._started: dict[Coords, Task[Array]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_started": {}}

    def __getitem__(self, coords: Coords) -> Array:
        tile = self._cache.get((self._key, coords))
        if tile is None:
            task = self._started.pop(coords, None)
            tile = self._read(coords) if task is None else task.result()
            self._cache.put((self._key, coords), tile)
        return tile

    def _read(self, coords: Coords) -> Array:
        region = [slice(None)] * len(self._array.shape)
        for (axis, side), index in zip(self._sides.items(), coords, strict=True):
            region[axis] = slice(index * side, (index + 1) * side)
        return self._array.read(tuple(region))

    def missing(self, tiles: Iterable[Coords]) -> deque[Coords]:
        """Give a queue for `prefetch`: those of `tiles` that are neither cached nor under way."""
        if not self._depth:
            return deque()
        wanted, early = dict.fromkeys(tiles), self._started
        queue = deque(coords for coords in wanted if self._is_missing(coords))
        # Move finished reads that are no longer wanted into the cache, to free their slots.
        if queue and len(early) >= self._depth:
            for coords, task in early.copy().items():
                if coords not in wanted and task.done():
                    early.pop(coords, None)
                    # The error comes again if the tile is ever needed.
                    with suppress(Exception):
                        self._cache.put((self._key, coords), task.result())
        return queue

    def prefetch(self, queue: deque[Coords]) -> None:
        """Start to read as many tiles from the front of the queue as there is room for."""
        while queue and len(self._started) < self._depth:
            if self._is_missing(coords := queue.popleft()):
                self._started[coords] = submit(self._read, coords)

    def _is_missing(self, coords: Coords) -> bool:
        return coords not in self._started and self._cache.get((self._key, coords)) is None
