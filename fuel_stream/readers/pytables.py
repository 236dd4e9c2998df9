"""An array in a file that PyTables wrote."""

import atexit
import os
import threading
import weakref
from typing import Any

import numpy as np

from fuel_stream.core.compat import require
from fuel_stream.core.open_files import note_closed, note_opening
from fuel_stream.core.spec import UNKNOWN, SourceSpec
from fuel_stream.core.values import Array, object_array
from fuel_stream.fingerprint import InputFile
from fuel_stream.fingerprint.snapshot import check_before_saving, stamps
from fuel_stream.readers.base import ChunkedArray, is_run, split_by_block

_SPAN_BYTES = 1 << 16

# PyTables releases the GIL inside a libhdf5 that is not built for threads.
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )

# The stamp that each file had when it was last opened.
_opened: "weakref.WeakKeyDictionary[TablesFile, list[bytes]]" = weakref.WeakKeyDictionary()


def _close(files: list[Any]) -> None:
    with _lock:
        while files:
            files.pop().close()


class TablesFile:
    """Opens a path with PyTables, once in each process."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._tables = require("tables", "pytables", "PytablesDataset")
        self.path, self._pid = os.path.abspath(path), os.getpid()
        # The file in use is the last. Any others were inherited through a fork.
        self._files: list[Any] = []
        # PyTables keeps every open file alive, and warns about each at exit.
        atexit.register(weakref.finalize(self, _close, self._files))

    def node(self, where: str) -> Any:
        with _lock:
            if not self._files or not self._files[-1].isopen or self._pid != os.getpid():
                note_opening(self, self.path)
                _opened[self] = stamps([self.path])
                self._files.append(self._tables.open_file(self.path, "r"))
                self._pid = os.getpid()
            file = self._files[-1]
            if where not in file:
                leaves = [leaf._v_pathname for leaf in file.walk_nodes("/", "Leaf")]
                raise ValueError(f"{self.path} has no node {where}. Its arrays are {leaves}.")
            return file.get_node(where)

    def release(self) -> None:
        """Close the file. The next read opens it again."""
        note_closed(self)
        _close(self._files)

    def __reduce__(self) -> tuple[Any, ...]:
        return TablesFile, (self.path,)


class TablesArray(ChunkedArray):
    """An array, a table or a variable-length array."""

    def __init__(self, file: TablesFile, where: str) -> None:
        self._file, self._where = file, where
        node = file.node(where)
        self._is_ragged = hasattr(node, "get_row_size")
        self.shape, self.dtype = self._layout(node)
        if node.chunkshape is not None:
            self.chunks = tuple(map(int, node.chunkshape))

    def _layout(self, node: Any) -> tuple[tuple[int, ...], Any]:
        dtype = np.dtype(object if self._is_ragged else node.dtype)
        return tuple(map(int, node.shape)) + dtype.shape, dtype.base

    @property
    def native(self) -> Any:
        node = self._file.node(self._where)
        self._check_unchanged(*self._layout(node), f"{self._where} in {self._file.path}")
        return node

    def example_spec(self) -> SourceSpec:
        return UNKNOWN if self._is_ragged else super().example_spec()

    def _read_sorted(self, rows: Array) -> Any:
        size = 1 if self._is_ragged else self.block_rows or max(1, _SPAN_BYTES // self.row_bytes)
        parts = []
        with _lock:
            node = self.native
            for group in [rows] if is_run(rows) else split_by_block(rows, size):
                span = node[int(group[0]) : int(group[-1]) + 1]
                span = object_array(span) if self._is_ragged else np.asarray(span, self.dtype)
                parts.append(span[group - group[0]])
        return np.concatenate(parts, dtype=self.dtype)

    def _is_current(self, path: str) -> bool:
        with _lock:
            # libhdf5 keeps one cache for all who have a file open, so they must all let go.
            for file, stamp in list(_opened.items()):
                if file.path == path and stamp != stamps([path]):
                    file.release()
            return self._layout(self._file.node(self._where)) == (self.shape, self.dtype)

    def _fingerprint(self) -> dict[str, Any]:
        check_before_saving(self, [self._file.path], self._is_current)
        return {"file": InputFile(self._file.path), "node": self._where}
