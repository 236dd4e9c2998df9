"""An array in a zarr store, of format 2 or 3."""

import os
from typing import Any

import numpy as np

from fuel_stream.core.cache import BlockCache
from fuel_stream.core.open_files import note_closed, note_opening
from fuel_stream.core.values import Array
from fuel_stream.fingerprint.snapshot import check_before_saving
from fuel_stream.readers.base import ChunkedArray, is_run, split_by_block


def axis_names(array: Any) -> tuple[str, ...] | None:
    """Give the names that format 3 states, or that xarray and tifffile add to format 2."""
    names = getattr(array.metadata, "dimension_names", None)
    names = names or array.attrs.get("_ARRAY_DIMENSIONS") or ()
    return tuple(name or "" for name in names) if any(names) and len(names) == array.ndim else None


class ZarrArray(ChunkedArray):
    """Reads through zarr, with one call for a request."""

    def __init__(self, array: Any) -> None:
        from zarr.storage import LocalStore, ZipStore

        self.shape, self.dtype = tuple(array.shape), np.dtype(array.dtype)
        self.chunks, self.shards = array.chunks, array.shards
        self.axis_labels = axis_names(array)
        self._array, self._pid, self._inner_path = array, os.getpid(), array.path
        store = array.store
        self._is_zip, self._read_only = type(store) is ZipStore, store.read_only
        self._path: str | None = None
        if self._is_zip or type(store) is LocalStore:
            self._path = os.path.abspath(store.path if self._is_zip else store.root)
        self._cache = BlockCache()

    @property
    def native(self) -> Any:
        array = self._array
        # A forked child would share a zip file's offset with its parent.
        if array is None or (self._is_zip and self._pid != os.getpid()):
            array = self._open()
            self._array, self._pid = array, os.getpid()
        return array

    def release(self) -> None:
        """Let go of a zip file. The next read opens it again."""
        if self._is_zip:
            self._array = None
            note_closed(self)

    def _open(self) -> Any:
        import zarr

        if self._is_zip:
            note_opening(self, self._path)
        # Never the first mode: a zip file that is opened for writing again is emptied.
        mode = "r" if self._is_zip or self._read_only else "r+"
        store = zarr.storage.ZipStore(self._path, mode="r") if self._is_zip else self._path
        array = zarr.open_array(store, path=self._inner_path, mode=mode)
        self._check_unchanged(array.shape, array.dtype, f"{self._path}/{self._inner_path}")
        return array

    def _fingerprint(self) -> dict[str, Any]:
        if self._path is not None:
            # The user may have resized the array since it was wrapped.
            check_before_saving(self, [self._path], lambda _: self._has_layout_of(self.native))
        return super()._fingerprint()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_array": self._array if self._path is None else None}

    def _read_sorted(self, rows: Array) -> Any:
        size = self.block_rows or 1
        # Small requests in order would decode one chunk again and again. What can be written to
        # is not kept, as it may change.
        is_local = rows[-1] // size - rows[0] // size <= 1
        if is_local and self._read_only and 16 * size * self.row_bytes <= self._cache.max_bytes:
            groups = split_by_block(rows, size)
            parts = [self._block(int(group[0]) // size, size)[group % size] for group in groups]
            return np.concatenate(parts, dtype=parts[0].dtype)
        if is_run(rows):
            return self.native[int(rows[0]) : int(rows[-1]) + 1]
        return self.native.oindex[rows]

    def _block(self, index: int, size: int) -> Array:
        block = self._cache.get(index)
        if block is None:
            block = self.native[index * size : (index + 1) * size]
            self._cache.put(index, block)
        return block
