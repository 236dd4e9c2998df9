"""Our own HDF5 stores as `H5PYDataset` reads them: with their checksums, and no libhdf5."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from fuel_stream.core.labels import Labels, labels_of
from fuel_stream.core.rows import RowNumbers, Rows
from fuel_stream.core.spec import SourceSpec, common_spec
from fuel_stream.core.values import Array
from fuel_stream.exceptions import StoreError
from fuel_stream.fingerprint import InputFile
from fuel_stream.fingerprint.snapshot import check_before_saving
from fuel_stream.readers.hdf5_contents import FuelContents, HDF5Contents
from fuel_stream.readers.hdf5_file import HDF5File
from fuel_stream.storage.manifest import RESERVED
from fuel_stream.storage.reading.sources import SourceReader, reader_for
from fuel_stream.storage.reading.store import Store, is_store, open_store
from fuel_stream.storage.staging import Staging
from fuel_stream.utils import Subset


def read_contents(file_or_path: Any, driver: str | None = None) -> HDF5Contents:
    """Describe a path or an open `h5py.File`, by its manifest if it has one."""
    file = HDF5File(file_or_path, driver)
    if (path := file.path) is not None:
        is_unfinished = not os.path.exists(path) and Staging(Path(path)).exists
        if is_unfinished or is_store(path) or _has_lost_header(file.handle.file):
            return StoreContents(path)
    return FuelContents(file)


def _has_lost_header(file: Any) -> bool:
    # A copy that h5py made has no user block, where the header lies, and is an ordinary file.
    return bool(file.userblock_size) and RESERVED in file


class StoreFile:
    """Opens a store when it is read, and pickles as its path."""

    def __init__(self, path: str, identity: str) -> None:
        self.path = self.name = path
        self._identity = identity
        self._store: Store | None = None
        self._readers: dict[str, SourceReader] = {}

    def reader(self, source: str, spec: SourceSpec) -> SourceReader:
        if (reader := self._readers.get(source)) is None:
            store = self._store or open_store(self.path)
            if store.manifest.id != self._identity:
                raise StoreError(f"{self.path} was replaced after it was opened. Open it again.")
            self._store = store
            reader = self._readers[source] = reader_for(store, source, spec, False)
        return reader

    def release(self) -> None:
        self._store, self._readers = None, {}

    def is_current(self, path: str) -> bool:
        return open_store(path).manifest.id == self._identity

    def __reduce__(self) -> tuple[Any, ...]:
        return StoreFile, (self.path, self._identity)


class StoredArray(Rows):
    """One source of a store, with the rows of all splits."""

    def __init__(self, file: StoreFile, reader: SourceReader) -> None:
        self._file, self._source, self._spec = file, reader.name, reader.example_spec()
        self.shape, self.dtype, self._block_rows = reader.shape, reader.dtype, reader.block_rows

    @cached_property
    def block_rows(self) -> int | None:
        return self._block_rows

    def take(self, rows: RowNumbers, out: Array | None = None) -> Any:
        return self._file.reader(self._source, self._spec).take(rows, out)

    def prefetch(self, rows: RowNumbers) -> None:
        self._file.reader(self._source, self._spec).prefetch(rows)

    def example_spec(self) -> SourceSpec:
        return self._spec

    def _fingerprint(self) -> dict[str, Any]:
        check_before_saving(self._file, [self._file.path], self._file.is_current)
        return {"file": InputFile(self._file.path), "source": self._source}


class StoreContents(HDF5Contents):
    """A file that `preprocess_dataset` wrote."""

    def __init__(self, path: str) -> None:
        self._store = open_store(path)
        self._manifest = manifest = self._store.manifest
        if manifest.format != "hdf5":
            raise ValueError(
                f"{path} is a {manifest.format} store, not HDF5. Open it with PreprocessedDataset."
            )
        self.file = StoreFile(path, manifest.id)
        self.sources = tuple(manifest.sources)
        self.splits = {name: tuple(split.parts) for name, split in manifest.splits.items()}

    def _spec(self, source: str, splits: Sequence[str]) -> SourceSpec:
        specs = [self._manifest.spec(s, source) for s in splits if source in self.splits[s]]
        return common_spec(specs) if specs else SourceSpec()

    def ragged_sources(self) -> list[str]:
        return [name for name, info in self._manifest.sources.items() if info.kind == "ragged"]

    def axis_labels(self, splits: Sequence[str]) -> Labels:
        return labels_of({name: self._spec(name, splits) for name in self.sources}, True)

    def array(self, source: str, splits: Sequence[str]) -> Rows:
        reader = reader_for(self._store, source, self._spec(source, splits), False)
        return StoredArray(self.file, reader)

    def _rows(self, source: str, split: str, length: int) -> Subset:
        info = self._manifest.splits[split]
        start = info.parts[source].start
        return Subset(slice(start, start + info.examples) if info.examples else [], length)
