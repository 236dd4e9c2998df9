"""Our own HDF5 stores behind the same interface, read with their checksums and no libhdf5."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fuel_stream.core.labels import Labels, labels_of
from fuel_stream.core.spec import SourceSpec, common_spec, is_fixed
from fuel_stream.core.values import Array
from fuel_stream.exceptions import StoreError
from fuel_stream.fingerprint import InputFile
from fuel_stream.readers.base import ForeignArray
from fuel_stream.readers.hdf5_file import HDF5File
from fuel_stream.readers.layout import FuelLayout, Layout
from fuel_stream.storage.reading.sources import SourceReader, reader_for
from fuel_stream.storage.reading.store import is_store, open_store
from fuel_stream.storage.staging import Staging
from fuel_stream.utils import Subset


def open_layout(file_or_path: Any, driver: str | None = None) -> Layout:
    """Describe a path or an open `h5py.File`, by its manifest if it has one."""
    file = HDF5File(file_or_path, driver)
    if (path := file.path) is not None:
        is_unfinished = not os.path.exists(path) and Staging(Path(path)).exists
        if is_unfinished or is_store(path):
            return StoreLayout(path)
    return FuelLayout(file)


class StoreFile:
    """Opens a store when it is read, and pickles as its path."""

    def __init__(self, path: str, identity: str) -> None:
        self.path = self.name = path
        self._identity = identity
        self._readers: dict[str, SourceReader] = {}

    def reader(self, source: str) -> SourceReader:
        if (reader := self._readers.get(source)) is None:
            store = open_store(self.path)
            if store.manifest.id != self._identity:
                raise StoreError(f"{self.path} was replaced after it was opened. Open it again.")
            names = store.manifest.sources
            readers = self._readers = {name: reader_for(store, name, False) for name in names}
            reader = readers[source]
        return reader

    def release(self) -> None:
        self._readers = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return StoreFile, (self.path, self._identity)


class StoredArray(ForeignArray):
    """One source of a store, with the rows of all splits."""

    def __init__(
        self, file: StoreFile, source: str, rows: int, spec: SourceSpec, block_rows: int | None
    ) -> None:
        self._file, self._source, self._spec, self._block_rows = file, source, spec, block_rows
        self._is_dense = is_fixed(spec.shape) and isinstance(spec.dtype, np.dtype)
        row_shape: Any = spec.shape if self._is_dense else ()
        self.shape, self.dtype = (rows, *row_shape), np.dtype(spec.dtype if self._is_dense else "O")

    @property
    def block_rows(self) -> int | None:
        return self._block_rows

    def take(self, rows: Array) -> Any:
        return self._file.reader(self._source).batch(rows, self._is_dense)

    def example_spec(self) -> SourceSpec:
        return self._spec

    def _fingerprint(self) -> dict[str, Any]:
        return {"file": InputFile(self._file.path), "source": self._source}


class StoreLayout(Layout):
    """A file that `preprocess_dataset` wrote."""

    def __init__(self, path: str) -> None:
        self._manifest = manifest = open_store(path).manifest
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

    def array(self, source: str, splits: Sequence[str]) -> ForeignArray:
        info = self._manifest.sources[source]
        values = self._manifest.arrays.get(info.key("values"))
        block_rows = None
        if values is not None and values.rows:
            block_rows = max(1, values.block_rows * info.rows // values.rows)
        return StoredArray(self.file, source, info.rows, self._spec(source, splits), block_rows)

    def _rows(self, source: str, split: str, length: int) -> Subset:
        info = self._manifest.splits[split]
        start = info.parts[source].start
        return Subset(slice(start, start + info.examples) if info.examples else [], length)
