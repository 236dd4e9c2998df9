"""The bytes of a store's files: mapped where that is possible, read where it is not."""

import mmap
import os
import sys
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from fuel_stream.core.open_files import has_spare_descriptors
from fuel_stream.core.values import Array
from fuel_stream.exceptions import StoreError

# A file this small is not worth a map. What is read is private memory, so keep this low.
_READ_WHOLE_BYTES = 32 << 10
_MOST_MAPS = 16384

_maps: "weakref.WeakSet[mmap.mmap]" = weakref.WeakSet()
_MAP_OPTIONS = {"trackfd": False} if sys.version_info >= (3, 13) and os.name == "posix" else {}


def _may_map() -> bool:
    # Before Python 3.13, each map keeps a file open.
    return len(_maps) < _MOST_MAPS and (bool(_MAP_OPTIONS) or has_spare_descriptors())


def map_file(file: IO[bytes]) -> mmap.mmap | None:
    """Map a whole file for reading, unless that fails or the process has too many maps."""
    if not _may_map():
        return None
    try:
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ, **_MAP_OPTIONS)
    except OSError:
        return None
    _maps.add(data)
    return data


class Files(ABC):
    """The files of one store, by their names within it. A single file's name is ''."""

    # The store's path or URL, for messages.
    location: str
    # Whether this is the index of a partitioned store.
    is_index = False

    @abstractmethod
    def size(self, name: str) -> int:
        """Raise FileNotFoundError if there is no such file."""

    @abstractmethod
    def read(self, name: str, spans: Sequence[tuple[int, int]]) -> list[Array]:
        """Read (offset, length) spans as uint8. One that passes the file's end comes back short."""

    def read_many(
        self, requests: Sequence[tuple[str, Sequence[tuple[int, int]]]]
    ) -> Iterator[list[Array]]:
        """Yield `read(name, spans)` for each request. An error comes in its request's turn."""
        return (self.read(name, spans) for name, spans in requests)

    @abstractmethod
    def reopened(self) -> "Files":
        """Return the same files as they are now, with nothing remembered."""

    def map(self, name: str) -> Array | None:
        """Return a whole file as uint8 in memory, if that can be had cheaply."""
        return None

    def path_of(self, name: str) -> str:
        return f"{self.location}/{name}" if name else self.location


class LocalFiles(Files):
    """Files on disk. `anchor` names one that is another file once the store is replaced."""

    def __init__(self, root: Path, anchor: str) -> None:
        self.location, self._root, self._anchor = str(root), root, anchor
        self._mapped: dict[str, Array] = {}
        self._identity = self._identify()

    def __getstate__(self) -> dict[str, Any]:
        # The pickle of a folder would otherwise hold every shard that has been read.
        mapped = {name: data for name, data in self._mapped.items() if name == self._anchor}
        return {**vars(self), "_mapped": mapped}

    def _identify(self) -> tuple[int, int, int] | None:
        try:
            status = os.stat(self._root / self._anchor)
        except (FileNotFoundError, NotADirectoryError):
            return None
        return status.st_dev, status.st_ino, status.st_mtime_ns if self._anchor else 0

    @property
    def is_replaced(self) -> bool:
        return self._identify() != self._identity

    def _open(self, name: str) -> IO[bytes]:
        file = None
        try:
            file = open(self._root / name, "rb", buffering=0)  # noqa: SIM115
        except (IsADirectoryError, NotADirectoryError) as error:
            raise FileNotFoundError(self.path_of(name)) from error
        finally:
            # Checking afterwards proves that the file opened belongs to the store that we know.
            if self.is_replaced:
                if file is not None:
                    file.close()
                raise StoreError(
                    f"{self.location} was replaced or removed after it was opened. Open it again."
                )
        return file

    def size(self, name: str) -> int:
        if name in self._mapped:
            return len(self._mapped[name])
        with self._open(name) as file:
            return os.fstat(file.fileno()).st_size

    def map(self, name: str) -> Array | None:
        if name not in self._mapped:
            with self._open(name) as file:
                is_small = os.fstat(file.fileno()).st_size <= _READ_WHOLE_BYTES
                if (data := file.read() if is_small else map_file(file)) is None:
                    return None
            self._mapped.setdefault(name, np.frombuffer(data, np.uint8))
        return self._mapped[name]

    def read(self, name: str, spans: Sequence[tuple[int, int]]) -> list[Array]:
        if (data := self.map(name)) is not None:
            return [data[offset : offset + length] for offset, length in spans]
        pieces = []
        with self._open(name) as raw, open(raw.fileno(), "rb", closefd=False) as file:
            size = os.fstat(file.fileno()).st_size
            for offset, length in spans:
                file.seek(min(offset, size))
                pieces.append(np.frombuffer(file.read(min(length, size)), np.uint8))
        return pieces

    def reopened(self) -> "LocalFiles":
        return LocalFiles(self._root, self._anchor)
