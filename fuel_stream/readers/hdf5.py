"""A dataset in an HDF5 file."""

import os
from functools import cached_property
from typing import Any

import numpy as np

from fuel_stream.core.compat import require
from fuel_stream.core.rows import RowNumbers, row_array
from fuel_stream.core.spec import SourceSpec
from fuel_stream.core.values import Array
from fuel_stream.fingerprint import InputFile
from fuel_stream.fingerprint.snapshot import check_before_saving
from fuel_stream.readers.base import ChunkedArray, is_run, split_by_block
from fuel_stream.readers.hdf5_file import Handle, HDF5File
from fuel_stream.readers.hdf5_map import MappedDataset, map_dataset
from fuel_stream.readers.hdf5_virtual import VirtualParts

# h5py's cost for a list of rows grows faster than the list.
_MOST_LISTED = 256
_CHEAP_SPAN_BYTES = 1 << 20


class _Opened:
    """A dataset in one open file."""

    def __init__(self, dataset: Any, handle: Handle) -> None:
        self.dataset = dataset
        self.parts = VirtualParts(dataset) if dataset.is_virtual else None
        # An external link leads to another file than the one that is mapped.
        self._mapping = handle.mapping if dataset.id.fileno == handle.file.id.fileno else None

    @cached_property
    def mapped(self) -> MappedDataset | None:
        return map_dataset(self.dataset, self._mapping)

    @cached_property
    def reader(self) -> Any:
        import h5py

        dataset = self.dataset
        properties = dataset.id.get_create_plist()
        for index in range(properties.get_nfilters()):
            if not h5py.h5z.filter_avail(code := properties.get_filter(index)[0]):
                purpose = f"Reading {dataset.name} in {dataset.file.filename} (HDF5 filter {code})"
                require("hdf5plugin", "hdf5plugin", purpose)
        return dataset.asstr() if _element_type(dataset.dtype) is str else dataset


class HDF5Array(ChunkedArray):
    """Gathers from a memory map where the file allows, and else reads through h5py.

    Variable-length UTF-8 text is read as `str`.
    """

    def __init__(self, file: HDF5File, name: str) -> None:
        self.file, self.name = file, name
        dataset = file.handle.file[name]
        self.shape, self.dtype = _layout(dataset)
        self.chunks = dataset.chunks and dataset.chunks + dataset.dtype.shape
        labels = tuple(axis.label for axis in dataset.dims) if dataset.shape else ()
        self.axis_labels = labels + ("",) * dataset.dtype.ndim if any(labels) else None
        self._element = _element_type(dataset.dtype)
        if dataset.is_virtual:
            # A missing part that may grow makes the dataset shorter, which no read would show.
            VirtualParts(dataset).check(slice(0))
        self._is_elsewhere = dataset.is_virtual or bool(dataset.external)
        self._is_elsewhere |= dataset.id.fileno != file.handle.file.id.fileno

    @property
    def where(self) -> str:
        return f"{self.name} in {self.file.name}"

    @property
    def native(self) -> Any:
        return self._opened.dataset

    @property
    def _opened(self) -> _Opened:
        handle = self.file.handle
        opened: _Opened | None = handle.datasets.get(self.name)
        if opened is None:
            dataset = handle.file[self.name]
            self._check_unchanged(*_layout(dataset), self.where)
            opened = handle.datasets[self.name] = _Opened(dataset, handle)
        return opened

    def example_spec(self) -> SourceSpec:
        if self._element is None or self.ndim != 1:
            return super().example_spec()
        return SourceSpec(self._element, () if isinstance(self._element, type) else (None,))

    def take(self, rows: RowNumbers, out: Array | None = None) -> Array:
        mapped = self._opened.mapped
        return super().take(rows) if mapped is None else mapped.take(row_array(rows), out)

    def prefetch(self, rows: RowNumbers) -> None:
        if (mapped := self._opened.mapped) is not None:
            mapped.ahead.hint(rows, mapped.locate)

    def example(self, row: int) -> Any:
        mapped = self._opened.mapped
        return self._read(row) if mapped is None else mapped.example(row)

    def region(self, key: tuple[Any, ...]) -> Any:
        if self.chunks is None and (mapped := self._opened.mapped) is not None:
            return mapped.region(key)
        return self._read(key)

    def _read_sorted(self, rows: Array) -> Any:
        if is_run(rows):
            return self._read_group(rows)
        # One list for all would make libhdf5 visit every chunk between the first and the last.
        if self.chunks:
            groups = split_by_block(rows, self.chunks[0])
        else:
            groups = np.split(rows, range(_MOST_LISTED, len(rows), _MOST_LISTED))
        return np.concatenate([self._read_group(group) for group in groups], dtype=self.dtype)

    def _read_group(self, rows: Array) -> Any:
        start, stop = int(rows[0]), int(rows[-1]) + 1
        if is_run(rows):
            return self._read(slice(start, stop))
        is_cheap = (stop - start) * self.row_bytes <= _CHEAP_SPAN_BYTES and not self.dtype.hasobject
        if is_cheap or len(rows) > _MOST_LISTED:
            return self._read(slice(start, stop))[rows - start]
        return self._read(rows)

    def _read(self, key: Any) -> Any:
        opened = self._opened
        reader = opened.reader
        try:
            if opened.parts is not None:
                opened.parts.check(key)
            return reader[key]
        except OSError as error:
            error.add_note(f"While reading {self.where}.")
            raise

    def _is_current(self, path: str) -> bool:
        return self.file.is_current(self.name, lambda now: _layout(now) == (self.shape, self.dtype))

    def _fingerprint(self) -> dict[str, Any]:
        # A file that has moved while it was open counts by its values.
        if (path := self.file.path) is None or not os.path.isfile(path):
            return super()._fingerprint()
        check_before_saving(self, [path], self._is_current)
        # Opening the file would lock it against writers for as long as this array lives.
        if self.file.has_writer or self._is_elsewhere:
            return super()._fingerprint()
        return {"file": InputFile(path), "name": self.name}


def _layout(dataset: Any) -> tuple[tuple[int, ...], Any]:
    return (dataset.shape or ()) + dataset.dtype.shape, dataset.dtype.base


def _element_type(dtype: Any) -> Any:
    """Give what a variable-length dtype holds: `str`, `bytes` or a dtype. Else None."""
    import h5py

    return h5py.check_vlen_dtype(dtype)
