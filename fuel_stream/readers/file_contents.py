"""Whole files, as an array of bytes objects."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from fuel_stream.core.declarations import LEFT_OUT
from fuel_stream.core.remote_file import RemoteFile, remote_among
from fuel_stream.core.rows import RowNumbers, row_array
from fuel_stream.core.spec import UNKNOWN, SourceSpec
from fuel_stream.core.threads import Task
from fuel_stream.core.values import Array, object_array
from fuel_stream.fingerprint.hooks import InputFiles
from fuel_stream.readers.base import ForeignArray
from fuel_stream.readers.remote.downloads import MOST_AHEAD, Downloads, Piece

# Older hints are from an epoch that was given up, or for rows that another process has read.
_OLD_HINTS = 1 << 14


class _Hints(threading.local):
    """The rows that this thread is about to read."""

    rows: Array = np.zeros(0, np.int64)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Hints, ()


class FileContents(ForeignArray):
    """Row i is the content of file i; or None, if that is missing and `is_optional`."""

    def __init__(self, paths: Sequence[str], *, is_optional: bool = False) -> None:
        self.paths, self.is_optional = tuple(paths), is_optional
        self.shape, self.dtype = (len(self.paths),), np.dtype(object)
        self._downloads, self._hints = Downloads(), _Hints()

    def take(self, rows: RowNumbers, out: Array | None = None) -> Array:
        numbers = row_array(rows).tolist()
        paths = [self.paths[row] for row in numbers]
        if wanted := list(map(Piece, remote_among(paths))):
            later = (self.paths[row] for row in self._rows_after(numbers))
            following = (Piece(path) for path in later if type(path) is RemoteFile)
            tasks = iter(self._downloads.start(wanted, following))
        return object_array(
            [self._content(p, next(tasks) if type(p) is RemoteFile else None) for p in paths]
        )

    def prefetch(self, rows: RowNumbers) -> None:
        rows = (rows := row_array(rows))[(rows >= 0) & (rows < len(self))]
        self._hints.rows = np.concatenate([self._hints.rows[-_OLD_HINTS:], rows])

    def _rows_after(self, rows: list[int]) -> Sequence[int]:
        """Guess the rows that come next: those that were announced, or else the next in order."""
        hinted = self._hints.rows
        for part in hinted[: len(rows)], hinted:
            if len(places := np.flatnonzero(part == rows[-1])):
                self._hints.rows = hinted[places[0] + 1 :]
                return self._hints.rows[:MOST_AHEAD].tolist()  # type: ignore[no-any-return]
        return range(rows[-1] + 1, len(self))[:MOST_AHEAD]

    def select(self, rows: range | Array) -> "FileContents":
        return FileContents([self.paths[row] for row in rows], is_optional=self.is_optional)

    def example_spec(self) -> SourceSpec:
        return UNKNOWN if self.is_optional else SourceSpec(bytes, ())

    def _fingerprint(self) -> dict[str, Any]:
        return {"files": InputFiles(self.paths), "optional": self.is_optional or LEFT_OUT}

    def _content(self, path: str, download: Task[bytes] | None) -> bytes | None:
        try:
            if download is not None:
                return self._downloads.result(download)
            with open(path, "rb", buffering=0) as file:
                return file.readall()
        except FileNotFoundError as error:
            if self.is_optional:
                return None
            if not path:
                error.add_note("The row names no file. To get None for it, pass optional=.")
            raise
