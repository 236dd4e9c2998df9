"""Keeps the pages of stores at URLs in a local folder, which all of a machine's processes share.

A store has a folder, named by a digest of its manifest, and an array has a sparse file in it.
The file system counts the bytes in use and holds the locks, so a kill leaves nothing to mend.
"""

import contextlib
import hashlib
import logging
import mmap
import os
import re
import shutil
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fuel_stream.core.values import Array
from fuel_stream.storage import disk
from fuel_stream.storage.reading.files import map_file

logger = logging.getLogger(__name__)

_FOLDER_NAME = re.compile(r"fuel_stream-[0-9a-f]{32}")
# The file system gives out space in units of about this size.
_UNIT_BYTES = 4096


class CacheSettings(NamedTuple):
    folder: str
    # None allows half of the space that the disk would have free without the cache.
    most_bytes: int | None


@contextlib.contextmanager
def _locked(folder: Path, wait: bool = True) -> Iterator[None]:
    """Hold a folder against all others. Without `wait`, raise BlockingIOError if it is held."""
    descriptor, fcntl = os.open(folder, os.O_RDONLY), disk.fcntl
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        # Closing is not enough if a child has been forked meanwhile.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


def _bytes_in(folder: Path) -> int:
    return sum(512 * entry.stat().st_blocks for entry in os.scandir(folder))


class DiskCache:
    """One store's part of the cache. No other process removes it while this object lives.

    Stores that nobody has open make room, the longest unused first. The pages of an open store
    never do: an epoch that is larger than the cache would push each out just before its turn.
    """

    def __init__(self, settings: CacheSettings, manifest: bytes) -> None:
        self._settings, self._manifest, self._root = settings, manifest, Path(settings.folder)
        self.folder = self._root / f"fuel_stream-{hashlib.sha256(manifest).hexdigest()[:32]}"
        self._has_warned = False
        # Whether the last page was turned away, and the bound when that was last worked out.
        self.is_full, self.most_bytes = False, settings.most_bytes or 0
        with self.tolerant():
            self._root.mkdir(parents=True, exist_ok=True)
            with _locked(self._root):
                if settings.most_bytes is not None:
                    # An earlier run may have been allowed more.
                    self.make_room(0)
                self.folder.mkdir(exist_ok=True)
                descriptor = os.open(self.folder, os.O_RDONLY)
                weakref.finalize(self, os.close, descriptor)
                disk.fcntl.flock(descriptor, disk.fcntl.LOCK_SH)
                os.utime(self.folder)

    def __reduce__(self) -> tuple[Any, ...]:
        return DiskCache, (self._settings, self._manifest)

    @contextlib.contextmanager
    def tolerant(self) -> Iterator[None]:
        """Turn the disk's errors into one warning, since the run can do without the cache."""
        try:
            yield
        except OSError as error:
            self.is_full = True
            if not self._has_warned:
                self._has_warned = True
                logger.warning(
                    "The cache in %s cannot be added to (%s). What it lacks will be downloaded "
                    "each time. Free some space there, or give another cache_dir.",
                    *(self._root, error),
                )

    def locked(self) -> contextlib.AbstractContextManager[None]:
        return _locked(self._root)

    def make_room(self, size: int) -> int:
        """Remove unused stores until `size` more bytes fit, and give the room. Hold the lock."""
        folders = [path for path in self._root.iterdir() if _FOLDER_NAME.fullmatch(path.name)]
        sizes = {folder: _bytes_in(folder) for folder in folders}
        used, most = sum(sizes.values()), self._settings.most_bytes
        if most is None:
            most = (shutil.disk_usage(self._root).free + used) // 2
        if used + size > most:
            for folder in sorted(folders, key=lambda f: (f == self.folder, f.stat().st_mtime_ns)):
                # Another store may be in use, or another user's.
                with contextlib.suppress(OSError), _locked(folder, wait=False):
                    shutil.rmtree(folder)
                    used -= sizes[folder]
                if used + size <= most:
                    break
        self.most_bytes = most
        return max(most - used, 0)

    def open(self, key: str, sizes: Array) -> "CacheFile | None":
        """Open the file of an array whose pages have these sizes; None if there can be none."""
        path = self.folder / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.pages"
        starts = np.append(0, sizes.cumsum()) + -(-len(sizes) // _UNIT_BYTES) * _UNIT_BYTES
        head, size = int(starts[0]), int(starts[-1])
        with self.tolerant(), self.locked():
            if not path.exists() or path.stat().st_size != size:
                # Others may have the file mapped, and would crash if it were cut.
                path.unlink(missing_ok=True)
                if self.make_room(head + _UNIT_BYTES) < head + _UNIT_BYTES:
                    return None
                with disk.open_to_write(path) as file:
                    # Some file systems need space to map a hole, and crash a reader if full.
                    disk.write(file, 0, bytes(head))
                    file.truncate(size)
            with open(path, "rb") as file:
                if (memory := map_file(file)) is not None:
                    return CacheFile(self, path, os.fstat(file.fileno()), memory, starts)
        return None


class CacheFile:
    """A byte for each page that says whether it is here, and then the pages, end to end.

    That byte may be wrong after a power cut, so whoever reads a page checks it.
    """

    def __init__(
        self, cache: DiskCache, path: Path, status: os.stat_result, data: mmap.mmap, starts: Array
    ) -> None:
        self.cache, self.path, self._status, self.starts = cache, path, status, starts
        self.memory = np.frombuffer(data, np.uint8)
        self.has = self.memory[: len(starts) - 1]

    @property
    def may_fill(self) -> bool:
        """Whether the whole array might yet be kept."""
        return not self.cache.is_full and len(self.memory) <= self.cache.most_bytes

    def page(self, number: int) -> Array:
        return self.memory[self.starts[number] : self.starts[number + 1]]

    def add(self, pages: Mapping[int, Array]) -> None:
        """Write as many pages as there is room for. One that is here already is mended."""
        cache = self.cache
        with cache.tolerant(), cache.locked(), open(self.path, "r+b", buffering=0) as file:
            if not os.path.samestat(os.fstat(file.fileno()), self._status):
                raise FileNotFoundError(f"{self.path} was removed")
            costs = {n: 0 if self.has[n] else len(pages[n]) + 3 * _UNIT_BYTES for n in pages}
            room = cache.make_room(sum(costs.values()))
            for number, data in pages.items():
                cache.is_full = costs[number] > room
                if not cache.is_full:
                    disk.write(file, int(self.starts[number]), data)
                    disk.write(file, number, b"\1")
                    room -= costs[number]
