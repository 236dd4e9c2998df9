"""Every write, sync and rename of a save goes through here."""

import errno
import importlib
import os
import warnings
from collections.abc import Iterator
from ctypes import c_char_p, c_int, c_int64, c_uint
from pathlib import Path
from typing import IO, Any

from fuel_stream.core.libc import linux_function

fcntl: Any = importlib.import_module("fcntl") if os.name == "posix" else None

# How file systems say that they lack an operation.
UNSUPPORTED = {errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY}

_PIECE_BYTES = 4 << 20
_SYNC_FILE_RANGE_WRITE = 2
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2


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
    is_folder = path.is_dir()
    if os.name == "nt" and is_folder:
        return
    try:
        descriptor = os.open(path, os.O_RDONLY if is_folder else os.O_RDWR)
        try:
            _sync_descriptor(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        # A folder may let us add to it but not open it.
        if error.errno not in UNSUPPORTED and not (is_folder and error.errno == errno.EACCES):
            raise
        # The text leaves the path out, so that Python shows it once and not for each file.
        warnings.warn(
            f"The file system of this save cannot sync {'folders' if is_folder else 'files'} "
            f"({error.strerror}). The save survives a kill, but a power cut may lose or damage it.",
            stacklevel=1,
        )


def _sync_descriptor(descriptor: int) -> None:
    # macOS's fsync leaves the data in the drive's cache. Its network file systems have only that.
    if (command := getattr(fcntl, "F_FULLFSYNC", None)) is not None:
        try:
            fcntl.fcntl(descriptor, command)
            return
        except OSError as error:
            if error.errno not in UNSUPPORTED:
                raise
    os.fsync(descriptor)


def start_sync(file: IO[bytes]) -> None:
    """Let the disk start on what has been written, so that `sync` has little left to wait for."""
    if function := linux_function("sync_file_range", c_int, c_int64, c_int64, c_uint):
        # This is only a hint. Any error shows when the file is synced.
        function(file.fileno(), 0, 0, _SYNC_FILE_RANGE_WRITE)


def rename(source: Path, target: Path) -> None:
    os.replace(source, target)


def exchange(first: Path, second: Path) -> bool:
    """Swap two paths in one step. Return False, with nothing changed, where that cannot be done."""
    function = linux_function("renameat2", c_int, c_char_p, c_int, c_char_p, c_uint)
    # Any failure but the lack of support recurs, and is reported, when the caller renames instead.
    return function is not None and not function(
        _AT_FDCWD, os.fsencode(first), _AT_FDCWD, os.fsencode(second), _RENAME_EXCHANGE
    )


def write_file(path: Path, data: Any) -> None:
    with open_to_write(path) as file:
        file.truncate(0)
        write(file, 0, data)
