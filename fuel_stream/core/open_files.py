"""Keeps datasets of many files within the process's limit on open files."""

import os
import sys
import weakref
from typing import Protocol, TypeAlias

from fuel_stream.exceptions import StoreError

_Stamp: TypeAlias = tuple[int, ...] | None


class Reopening(Protocol):
    def release(self) -> None:
        """Let go of the file, and call `note_closed`. The next read opens it again."""


# The oldest first. Only opening changes the order, so that reads pay nothing.
_open: "weakref.WeakKeyDictionary[Reopening, _Stamp]" = weakref.WeakKeyDictionary()
_evicted: "weakref.WeakKeyDictionary[Reopening, _Stamp]" = weakref.WeakKeyDictionary()


def has_spare_descriptors() -> bool:
    """Tell whether a quarter of the limit is still left for the rest of the program."""
    if sys.platform == "win32":
        return True
    import resource

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    try:
        # A new descriptor has the lowest number that is free.
        os.close(lowest := os.open(os.devnull, os.O_RDONLY))
    except OSError:
        return False
    return limit <= 0 or lowest < limit * 3 // 4


def make_room(keep: int = 8) -> None:
    """Close the oldest files until descriptors are to spare, or only `keep` files are open."""
    while not has_spare_descriptors() and len(files := _open.keyrefs()) > keep:
        if (file := files[0]()) is None:
            return
        stamp = _open.pop(file, None)
        file.release()
        _evicted[file] = stamp


def note_opening(file: Reopening, path: str | None) -> None:
    """Make room for a file. Give its `path` to refuse it if it changed while we had it closed."""
    stamp = None
    if path is not None and os.path.exists(path):
        status = os.stat(path)
        stamp = status.st_ino, status.st_size, status.st_mtime_ns
    if _evicted.get(file) not in (None, stamp):
        raise StoreError(f"{path} was changed or removed after it was opened. Open it again.")
    note_closed(file)
    make_room()
    _open[file] = stamp


def note_closed(file: Reopening) -> None:
    _open.pop(file, None)
    _evicted.pop(file, None)
