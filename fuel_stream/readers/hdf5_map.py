"""Rows of an uncompressed HDF5 dataset, taken straight from a memory map."""

import math
import mmap
from typing import Any

import numpy as np

from fuel_stream.core.gather import Gather
from fuel_stream.core.read_ahead import ReadAhead
from fuel_stream.core.rows import take_rows
from fuel_stream.core.values import Array, ceil_div
from fuel_stream.exceptions import CorruptStoreError


class MappedDataset:
    """Reads rows, given where each chunk lies. A contiguous dataset is one chunk."""

    def __init__(
        self, mapping: mmap.mmap, dataset: Any, chunks: tuple[int, ...], offsets: Array
    ) -> None:
        self._mapping, self._chunks, self._offsets = mapping, chunks, offsets
        self._path, self._shape, self._dtype = dataset.file.filename, dataset.shape, dataset.dtype
        self._piece_bytes = self._dtype.itemsize * math.prod(chunks[1:])
        self._end = int(offsets.max()) + chunks[0] * self._piece_bytes
        self._check_size()
        # Where rows are cut into tiles, the gather wants the chunks of each tile in a row.
        starts = offsets.reshape(len(offsets), -1).T if offsets[0].size > 1 else offsets.ravel()
        memory = np.frombuffer(mapping, np.uint8, self._end)
        self._gather = Gather(memory, np.ascontiguousarray(starts), chunks[0], self._piece_bytes)
        self.ahead, self._base = ReadAhead(), memory.ctypes.data
        self._whole: Array | None = None
        if chunks == self._shape:
            self._whole = np.ndarray(self._shape, self._dtype, mapping, offsets.item())

    def region(self, key: tuple[Any, ...]) -> Any:
        """Copy a region of a contiguous dataset."""
        assert self._whole is not None
        self._check_size()
        return self._whole[key].copy()

    def example(self, row: int) -> Any:
        if self._chunks[1:] != self._shape[1:]:
            return self.take(np.array([row]))[0]
        self._check_size()
        chunk, within = divmod(row, self._chunks[0])
        start = self._offsets.item(chunk) + within * self._piece_bytes
        return np.ndarray(self._shape[1:], self._dtype, self._mapping, start).copy()[()]

    def take(self, rows: Array, out: Array | None = None) -> Array:
        self._check_size()
        if self._whole is not None and self._whole.flags.aligned:
            return take_rows(self._whole, rows, out)
        grid, inner, count = self._offsets.shape[1:], self._chunks[1:], len(rows)
        if inner == self._shape[1:]:
            return np.ndarray((count, *inner), self._dtype, self._gather.take(rows, out))
        pieces = self._gather.take(rows).view(self._dtype)
        # Put each axis of the grid next to the same axis of the chunk, then cut the padding.
        order = [axis for i in range(1, len(grid) + 1) for axis in (i, i + len(grid))]
        tiles = pieces.reshape(count, *grid, *inner).transpose(0, *order)
        padded = tiles.reshape(count, *(g * c for g, c in zip(grid, inner, strict=True)))
        return np.ascontiguousarray(padded[(slice(None), *map(slice, self._shape[1:]))])

    def locate(self, rows: Array) -> tuple[Array, Array]:
        addresses = self._gather.addresses(rows) + self._base
        return addresses, np.full(len(addresses), self._piece_bytes)

    def _check_size(self) -> None:
        # Touching a mapped page past the end of the file would kill the process.
        if (size := min(self._mapping.size(), len(self._mapping))) < self._end:
            raise CorruptStoreError(
                f"{self._path} has {size} bytes, but its data ends at byte {self._end}. "
                "It was cut short or is being rewritten."
            )


def map_dataset(dataset: Any, mapping: mmap.mmap | None) -> MappedDataset | None:
    """Map a dataset, if the bytes in the file are all there and are the values themselves."""
    if mapping is None or not _is_raw(dataset):
        return None
    if dataset.chunks is not None:
        offsets = _chunk_offsets(dataset)
        return None if offsets is None else MappedDataset(mapping, dataset, dataset.chunks, offsets)
    offset = dataset.id.get_offset()
    if offset is None or dataset.id.get_storage_size() != dataset.nbytes:
        return None
    return MappedDataset(mapping, dataset, dataset.shape, np.full([1] * dataset.ndim, offset))


def _is_raw(dataset: Any) -> bool:
    import h5py

    dtype = dataset.dtype
    if not dataset.shape or not dataset.size or dtype.hasobject or dtype.subdtype:
        return False
    if dataset.is_virtual or dataset.external or dataset.id.get_create_plist().get_nfilters():
        return False
    if dtype.itemsize * math.prod((dataset.chunks or dataset.shape)[1:]) >= 2**31:
        return False  # NumPy has no item so large.
    # libhdf5 converts some types as it reads, such as 12-bit integers and space-padded text.
    return bool(dataset.id.get_type() == h5py.h5t.py_create(dtype, logical=True))


def _chunk_offsets(dataset: Any) -> Array | None:
    import h5py

    # Older libraries leave the user block out of the offsets that they report.
    is_shifted = dataset.file.userblock_size and h5py.version.hdf5_version_tuple < (2,)
    if is_shifted or not hasattr(dataset.id, "chunk_iter"):
        return None
    chunks = dataset.chunks
    grid = [ceil_div(size, chunk) for size, chunk in zip(dataset.shape, chunks, strict=True)]
    if dataset.id.get_num_chunks() != math.prod(grid):
        return None
    found: list[int] = []
    dataset.id.chunk_iter(lambda chunk: found.extend((chunk.byte_offset, *chunk.chunk_offset)))
    table = np.array(found, np.int64).reshape(-1, 1 + len(grid))
    coordinates = table[:, 1:] // chunks
    if (coordinates >= grid).any():
        return None
    offsets = np.full(grid, -1, np.int64)
    offsets[tuple(coordinates.T)] = table[:, 0]
    return offsets if offsets.min() >= 0 else None
