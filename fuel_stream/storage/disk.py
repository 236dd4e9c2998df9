"""Every write, sync and rename of a save goes through here."""

import ctypes
import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

_PIECE_BYTES = 4 << 20
_SYNC_FILE_RANGE_WRITE = 2


def open_to_write(path: Path) -> IO[bytes]:
    """Open a file for reading and writing, making it if need be and keeping what it holds."""
    flags = os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0)
    return open(os.open(path, flags, 0o666), "r+b", buffering=0)


def write(file: IO[bytes], offset: int, data: Any) -> None:
    file.seek(offset)
    rest = memoryview(data).cast("B")
    while rest:
        rest = rest[os.write(file.fileno(), rest) :]


def read_pieces(path: Path, start: int, stop: int) -> Iterator[bytes]:
    with open(path, "rb") as file:
        file.seek(start)
        for offset in range(start, stop, _PIECE_BYTES):
            size = min(_PIECE_BYTES, stop - offset)
            if len(piece := file.read(size)) < size:
                raise OSError(f"{path} ends before byte {stop}.")
            yield piece


def sync(path: Path) -> None:
    """Make a file's bytes, or a folder's entries, survive a power cut."""
    if os.name == "nt" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@functools.cache
def _sync_file_range() -> Any:
    function = getattr(ctypes.CDLL(None), "sync_file_range", None) if os.name == "posix" else None
    if function is not None:
        function.argtypes = [ctypes.c_int, ctypes.c_int64, ctypes.c_int64, ctypes.c_uint]
    return function


def start_sync(file: IO[bytes]) -> None:
    """Let the disk start on what has been written, so that `sync` has little left to wait for."""
    if (function := _sync_file_range()) is not None:
        # Only a hint, and only on Linux. Any error shows when the file is synced.
        function(file.fileno(), 0, 0, _SYNC_FILE_RANGE_WRITE)


def rename(source: Path, target: Path) -> None:
    os.replace(source, target)


def write_file(path: Path, data: Any) -> None:
    with open_to_write(path) as file:
        file.truncate(0)
        write(file, 0, data)
