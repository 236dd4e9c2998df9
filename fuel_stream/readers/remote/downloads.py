"""Downloads pieces of files side by side, ahead of whoever reads them in order."""

import functools
import io
import itertools
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from fuel_stream.core.remote_file import RemoteFile, remote_among, status_of
from fuel_stream.core.threads import Task, download_threads

MOST_AHEAD = 256
_BYTES_AHEAD = 64 << 20
_BLOCK_BYTES = 4 << 20
# Each piece that is read as foreseen lets this many more be started, and each that is passed over
# this many fewer. So a view that shows few of a dataset's rows does not download the others.
_GROWTH = 8


class Piece(NamedTuple):
    """A whole file, or its bytes from a start to a stop."""

    file: RemoteFile
    span: tuple[int, int] | None = None


class Downloads(threading.local):
    """The pieces on their way to one reader. Each thread has its own, and a pickle has none."""

    def __init__(self) -> None:
        self._running: dict[tuple[Piece, Any], Task[bytes]] = {}
        self._next: Piece | None = None
        self._reach = self._last_size = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Downloads, ()

    def start(self, wanted: Sequence[Piece], following: Iterable[Piece]) -> list[Task[bytes]]:
        """Give the downloads of some pieces, and start on those that will probably come next."""
        is_foreseen = self._next == wanted[0] or _key(wanted[0]) in self._running
        if is_foreseen:
            self._reach = min(self._reach + _GROWTH * len(wanted), 2 * MOST_AHEAD)
        elif self._next is not None:
            self._reach = min(self._reach, 0)
        earlier, self._running = self._running, {}
        # A download that has failed ahead of its time gets another try.
        tasks = [_unless_failed(earlier.pop(_key(p), None)) or self._begin(p) for p in wanted]
        self._next, room = None, _BYTES_AHEAD
        for number, piece in enumerate(itertools.islice(following, MOST_AHEAD)):
            self._next = self._next or piece
            room -= self._size_of(piece)
            if (key := _key(piece)) in earlier:
                self._running[key] = earlier.pop(key)
            elif number >= self._reach or (room < 0 and number):
                break
            elif key not in self._running:
                self._running[key] = self._begin(piece)
        if is_foreseen:
            self._reach -= _GROWTH * len(earlier)
        for task in earlier.values():
            task.cancel()
        return tasks

    def _begin(self, piece: Piece) -> Task[bytes]:
        return Task(functools.partial(piece.file.server.fetch, *piece), download_threads())

    def _size_of(self, piece: Piece) -> int:
        if piece.span is not None:
            return piece.span[1] - piece.span[0]
        return self._last_size if piece.file.status is None else piece.file.status.size

    def result(self, task: Task[bytes]) -> bytes:
        data = task.result()
        self._last_size = max(len(data), self._last_size * 7 // 8)
        return data


def _key(piece: Piece) -> tuple[Piece, Any]:
    # A later save may have found another upload at the same URL.
    return piece, piece.file.status


def _unless_failed(task: Task[bytes] | None) -> Task[bytes] | None:
    return None if task is None or task.has_failed() else task


def _blocks(file: RemoteFile, first: int = 0) -> Iterator[Piece]:
    size = status_of(file).size
    for start in range(first, size, _BLOCK_BYTES):
        yield Piece(file, (start, min(start + _BLOCK_BYTES, size)))


class RangeReader(io.RawIOBase):
    """A file at a URL, of which each read downloads just the bytes that it asks for."""

    def __init__(self, file: RemoteFile) -> None:
        self.name, self._size, self._position = file, status_of(file).size, 0
        if not self._size:
            file.server.fetch(file)  # It may be missing.

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        stop = min(self._position + len(buffer), self._size)
        data = self._read(self._position, stop) if self._position < stop else b""
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _read(self, start: int, stop: int) -> bytes | memoryview:
        return self.name.server.fetch(self.name, (start, stop))  # type: ignore[no-any-return]


class InOrderReader(RangeReader):
    """A file at a URL, whose blocks are downloaded ahead, and then those of the `later` files."""

    def __init__(self, file: RemoteFile, downloads: Downloads, later: Sequence[str]) -> None:
        super().__init__(file)
        self._downloads, self._later = downloads, remote_among(later)
        self._start, self._block = 0, memoryview(b"")

    def _read(self, start: int, stop: int) -> memoryview:
        if not 0 <= start - self._start < len(self._block):
            first = start - start % _BLOCK_BYTES
            pieces = itertools.chain(_blocks(self.name, first), *map(_blocks, self._later))
            (task,) = self._downloads.start([next(pieces)], pieces)
            self._start, self._block = first, memoryview(task.result())
        return self._block[start - self._start : stop - self._start]
