"""Keeps the pages of stores at URLs in a local folder, which all of a machine's processes share.

A store has a folder, named by a digest of its manifest, and an array has a sparse file in it.
The file system holds the locks, and a tally that never counts too few bytes spares most scans of
the folders, so a kill leaves nothing to mend. Each user has private folders and a tally.
"""

import contextlib
import hashlib
import logging
import mmap
import os
import re
import shutil
import struct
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
# The bytes in use, the requests for room until the next scan, and whether the last scan made room.
_TALLY = struct.Struct("<QQ?")
# On average, a request for room scans at most about so many folders.
_FOLDERS_PER_REQUEST = 4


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


def _make_private(folder: Path) -> None:
    """Make a folder, and any above it, that only this user can read."""
    if not folder.is_dir():
        _make_private(folder.parent)
        folder.mkdir(0o700, exist_ok=True)


class DiskCache:
    """One store's part of the cache. No other process removes it while this object lives.

    Stores that nobody has open make room, the longest unused first. The pages of an open store
    never do: an epoch that is larger than the cache would push each out just before its turn.
    """

    def __init__(self, settings: CacheSettings, manifest: bytes) -> None:
        self._settings, self._manifest, self._root = settings, manifest, Path(settings.folder)
        name = hashlib.sha256(b"%d %b" % (os.getuid(), manifest)).hexdigest()[:32]
        self.folder = self._root / f"fuel_stream-{name}"
        self._has_warned = False
        # Whether the last page was turned away, and the bound when that was last worked out.
        self.is_full, self.most_bytes = False, settings.most_bytes or 0
        with self.tolerant():
            _make_private(self._root)
            with _locked(self._root):
                if settings.most_bytes is not None:
                    # An earlier run may have been allowed more.
                    self.make_room(0)
                _make_private(self.folder)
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
        with disk.open_to_write(self._root / f".fuel_stream-tally-{os.getuid()}") as file:
            tally = file.read(_TALLY.size)
            used, requests, had_room = _TALLY.unpack(tally.ljust(_TALLY.size, b"\0"))
            if not requests or (had_room and used + size > self._bound(used)):
                used, folders = self._scan(size)
                requests = 1 + folders // _FOLDERS_PER_REQUEST
                had_room = used + size <= self._bound(used)
            self.most_bytes = self._bound(used)
            room = max(self.most_bytes - used, 0)
            file.seek(0)
            file.write(_TALLY.pack(used + min(size, room), requests - 1, had_room))
        return room

    def _bound(self, used: int) -> int:
        most = self._settings.most_bytes
        return (shutil.disk_usage(self._root).free + used) // 2 if most is None else most

    def _scan(self, size: int) -> tuple[int, int]:
        """Measure the stores and make room. Give the bytes in use and the number of stores."""
        sizes = {
            folder: _bytes_in(folder)
            for folder in self._root.iterdir()
            if _FOLDER_NAME.fullmatch(folder.name) and os.access(folder, os.R_OK | os.X_OK)
        }
        most = self._bound(used := sum(sizes.values()))
        for folder in sorted(sizes, key=lambda f: (f == self.folder, f.stat().st_mtime_ns)):
            if used + size <= most:
                break
            # Another store may be in use.
            with contextlib.suppress(OSError), _locked(folder, wait=False):
                shutil.rmtree(folder)
                used -= sizes[folder]
        return used, len(sizes)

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
