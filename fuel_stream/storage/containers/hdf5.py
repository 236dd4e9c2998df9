"""An HDF5 file in Fuel's layout.

libhdf5 is not involved until the last block has been staged, so a kill cannot catch it halfway.
It then lays its metadata out around the largest array, which stays where it was written.
"""

import functools
import io
import json
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np

from fuel_stream.core.compat import require
from fuel_stream.core.values import Array
from fuel_stream.storage import disk
from fuel_stream.storage.block_layout import BlockLayout
from fuel_stream.storage.codecs import LEVELS
from fuel_stream.storage.containers.base import (
    MANIFEST_PATH,
    TABLE_PATH,
    assign_paths,
    axis_labels,
    block_table,
    safe_names,
)
from fuel_stream.storage.containers.single_file import copy_array, finish_file, moved_table
from fuel_stream.storage.containers.split_table import split_table
from fuel_stream.storage.dtypes import is_number
from fuel_stream.storage.manifest import RESERVED, ArrayInfo, Manifest
from fuel_stream.storage.writing.array_writer import ArrayWriter
from fuel_stream.storage.writing.container import ArrayWriters, Container

_PAGE = 4096
# One page for the user block, and one for the superblock and the root group.
_HEAD_BYTES = 2 * _PAGE
# libhdf5 aligns chunks too, which would waste much of a page on each small one.
_LEAST_ALIGNED = 256 << 10
_MOST_HELD_BYTES = 1 << 20


class _Misplaced(Exception):
    """libhdf5 did not put the first array where its bytes already are."""


class _StagedFile(io.RawIOBase):
    """Makes a staged file look empty to libhdf5, and holds back the errors of its writes."""

    def __init__(self, file: IO[bytes], protected: range) -> None:
        self._file, self._protected = file, protected
        self._position = self._size = 0
        self.error: BaseException | None = None
        # Small chunks come one by one, and are written together.
        self._held, self._held_stop = bytearray(), 0

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (self._position, self.size)[whence - 1] if whence else offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        self.write_held()
        self._file.seek(self._position)
        data = self._file.read(len(buffer)).ljust(len(buffer), b"\0")
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def write(self, data: Any) -> int:
        if self._position != self._held_stop or len(self._held) >= _MOST_HELD_BYTES:
            self.write_held()
        self._held += data
        self._position = self._held_stop = self._position + len(data)
        return len(data)

    def write_held(self) -> None:
        held, stop, self._held = self._held, self._held_stop, bytearray()
        if not held:
            return
        start, self._size = stop - len(held), max(self._size, stop)
        if start < self._protected.stop and self._protected.start < stop:
            self.error = self.error or _Misplaced()
        # libhdf5 cannot close a file after a failed write, and may crash later.
        if self.error is None:
            try:
                disk.write(self._file, start, held)
            except BaseException as error:
                self.error = error

    @property
    def size(self) -> int:
        self.write_held()
        return self._size

    def truncate(self, size: int | None = None) -> int:
        self.write_held()
        self._size = self._position if size is None else size
        return self._size


def _filter(codec: str) -> dict[str, Any]:
    if codec == "zlib":
        return {"compression": "gzip", "compression_opts": LEVELS[codec]}
    plugin = require("hdf5plugin", "hdf5plugin", f"Saving to HDF5 with {codec} compression")
    if codec == "zstd":
        return dict(plugin.Zstd(LEVELS[codec]))
    return dict(plugin.Blosc("lz4", LEVELS[codec], plugin.Blosc.SHUFFLE))


def _outside_view(info: ArrayInfo) -> tuple[Any, tuple[int, ...]]:
    """Return the dtype and row shape that h5py sees: bytes, if HDF5 cannot name the dtype."""
    dtype, shape = info.numpy_dtype, tuple(info.row_shape)
    if is_number(dtype):
        return dtype, shape
    if dtype.kind in "mM":
        return h5py.opaque_dtype(dtype), shape
    try:
        if h5py.h5t.py_create(dtype, logical=True).dtype == dtype:
            return dtype, shape
    except (TypeError, ValueError):
        pass
    return np.uint8, (*shape, dtype.itemsize)


def _reserve(file: Any, path: str, dtype: Any, shape: tuple[int, ...]) -> int:
    """Make a contiguous dataset without writing to it, and give its offset."""
    options = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    options.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    dataset = file.create_dataset(path, shape, dtype, dcpl=options, fill_time="never")
    return int(dataset.id.get_offset()) if dataset.size else 0


@functools.cache
def _chunk_offset_error() -> int:
    """Measure how far short libhdf5 reports a chunk's offset: 1.14.3 leaves out the user block."""
    buffer, mark = io.BytesIO(), b"fuel_stream"
    with h5py.File(buffer, "w", userblock_size=_PAGE) as file:
        dataset = file.create_dataset("x", data=np.frombuffer(mark, np.uint8), chunks=len(mark))
        offsets: list[int] = []
        dataset.id.chunk_iter(lambda chunk: offsets.append(chunk.byte_offset))
    return buffer.getvalue().index(mark) - offsets[0]


def _write_chunks(file: Any, staged: ArrayWriter, codec: str) -> Array:
    info, table = staged.info, staged.table
    dtype, row_shape = _outside_view(info)
    chunks = (info.block_rows, *row_shape)
    dataset = file.create_dataset(
        info.path, (info.rows, *row_shape), dtype, chunks=chunks, **_filter(codec)
    )
    write, size, corner = dataset.id.write_direct_chunk, info.block_rows, (0,) * len(row_shape)
    for number, block in enumerate(staged.stored_blocks()):
        write((number * size, *corner), block)
    offsets = table[:, 0].data

    def note(chunk: Any) -> None:
        offsets[chunk.chunk_offset[0] // size] = chunk.byte_offset

    dataset.id.chunk_iter(note)
    table[:, 0] += np.uint64(_chunk_offset_error())
    return table


def _split_attribute(manifest: Manifest) -> Array:
    names = safe_names(manifest.sources)
    rows = []
    for name, split in manifest.splits.items():
        for source in manifest.sources:
            part = split.parts.get(source)
            start, stop = (part.start, part.start + (split.examples or 0)) if part else (0, 0)
            texts = (name.encode("utf-8", "replace"), names[source].encode())
            rows.append((*texts, start, stop, None, part is not None, None))
    return split_table(rows)


def _describe(file: Any, manifest: Manifest, dense: dict[str, str]) -> None:
    for source, key in dense.items():
        axes = file[manifest.arrays[key].path].dims
        for axis, label in zip(
            axes, ("batch", *(axis_labels(manifest, source) or ())), strict=False
        ):
            axis.label = label.replace("\0", "").encode("utf-8", "replace").decode()
    file.attrs["split"] = _split_attribute(manifest)
    file.require_group(RESERVED).attrs["attrs"] = json.dumps(manifest.attrs)


class Hdf5Container(Container):
    layout = BlockLayout(head_bytes=_HEAD_BYTES, gzip_codec="zlib")

    def check(self, manifest: Manifest) -> None:
        if manifest.compression not in (None, "gzip"):
            _filter(manifest.compression)

    def assemble(self, manifest: Manifest, arrays: ArrayWriters) -> Path:
        plain = [staged for staged in arrays.values() if staged.info.codec is None]
        largest = max(plain, key=lambda staged: staged.nbytes, default=None)
        if largest is not None and largest.nbytes >= _PAGE:
            try:
                return self._build(largest.file(), manifest, arrays, largest)
            except _Misplaced:
                pass
        return self._build(arrays.folder / "store", manifest, arrays, None)

    def _build(
        self, path: Path, manifest: Manifest, arrays: ArrayWriters, kept: ArrayWriter | None
    ) -> Path:
        dense = assign_paths(manifest)
        protected = range(_HEAD_BYTES, _HEAD_BYTES + kept.nbytes) if kept else range(0)
        with disk.open_to_write(path) as raw:
            raw.truncate(protected.stop)
            target = _StagedFile(raw, protected)
            try:
                # Tracking order allows attributes of any size, such as `split` with many sources.
                with h5py.File(
                    target,
                    "w",
                    userblock_size=_PAGE,
                    alignment_threshold=_LEAST_ALIGNED if manifest.compression else _PAGE,
                    alignment_interval=_PAGE,
                    track_order=True,
                ) as file:
                    tables = self._place_arrays(file, raw, arrays, kept)
                    _describe(file, manifest, dense)
                    table = block_table(manifest, tables)
                    manifest.table_offset = _reserve(file, TABLE_PATH, table.dtype, table.shape)
                    text = manifest.to_bytes()
                    start = _reserve(file, MANIFEST_PATH, np.uint8, (len(text),))
                target.write_held()
            finally:
                if target.error is not None:
                    raise target.error
            raw.truncate(max(target.size, protected.stop))
            disk.write(raw, manifest.table_offset, table.tobytes())
            disk.write(raw, start, text)
        return finish_file(path, manifest, table, start, text)

    def _place_arrays(
        self, file: Any, raw: IO[bytes], arrays: ArrayWriters, kept: ArrayWriter | None
    ) -> dict[str, Array]:
        tables = {}
        for key, staged in sorted(arrays.items(), key=lambda pair: pair[1] is not kept):
            info = staged.info
            if info.codec is not None and info.rows:
                tables[key] = _write_chunks(file, staged, info.codec)
                continue
            dtype, row_shape = _outside_view(info)
            start = _reserve(file, info.path, dtype, (info.rows, *row_shape))
            if staged is not kept:
                copy_array(staged, raw, start)
            elif start != _HEAD_BYTES:
                raise _Misplaced
            tables[key] = moved_table(staged, start)
        return tables
