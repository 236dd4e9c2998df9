"""Tells what is at a path, and opens each of its splits as a dataset."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from fuel_stream.core.failures import Skipped
from fuel_stream.datasets import Dataset, H5PYDataset, ImageFolder, PreprocessedDataset
from fuel_stream.datasets.image_folder import SPLIT_NAMES, class_folders, is_picture
from fuel_stream.exceptions import StoreError
from fuel_stream.fingerprint.files import is_store_folder
from fuel_stream.readers.folders import DISK
from fuel_stream.storage.location import LocalLocation
from fuel_stream.storage.opening import absolute_location, store_location
from fuel_stream.storage.partitioned.store import PartitionedStore
from fuel_stream.storage.reading.provenance import read_failures
from fuel_stream.storage.reading.store import Store, check_exists

_ROWS_AT_ONCE = 32
_MOST_ROWS_AT_ONCE = 4096


@dataclass
class Contents:
    location: str
    # A store's format, or "fuel-hdf5", "image-folder" or "bare-records".
    format: str
    splits: Mapping[str, Dataset]
    attrs: dict[str, Any] = field(default_factory=dict)
    # Only what `preprocess_dataset` wrote is a store, with a manifest and checksums.
    store: Store | None = None
    # What the file also holds, which no store can.
    extras: list[str] = field(default_factory=list)

    def batches_in(self, split: str) -> int | None:
        """Count a split's saved batches; None if examples were saved."""
        info = None if self.store is None else self.store.manifest.splits[split]
        return info.items if info is not None and info.batched else None

    def partitions_in(self, split: str) -> int | None:
        """Count a split's partitions; None unless this is a partitioned store."""
        store = self.store
        return len(store.partitions(split)) if isinstance(store, PartitionedStore) else None

    def failures_in(self, split: str) -> list[Skipped]:
        return [] if self.store is None else read_failures(self.store, split)

    def size(self) -> int:
        """Count the bytes of the files; at a URL, which may have no listing, of the blocks."""
        if self.store is None or os.path.exists(self.location):
            return size_of(self.location)
        if isinstance(store := self.store, PartitionedStore):
            return sum(each.nbytes for name in self.splits for each in store.partitions(name))
        return sum(int(self.store.table(key)[:, 1].sum()) for key in self.store.manifest.arrays)

    def split(self, name: str) -> Dataset:
        if name not in self.splits:
            raise ValueError(f"{self.location} has no split {name!r}, only {tuple(self.splits)}.")
        return self.splits[name]


def size_of(path: str | Path) -> int:
    """Add up the bytes of a file, or of all the files under a folder."""
    files = [Path(top, name) for top, _, names in os.walk(path) for name in names] or [Path(path)]
    return sum(_file_size(file) for file in files)


def _file_size(file: Path) -> int:
    try:
        return file.stat().st_size if file.is_file() else 0
    except FileNotFoundError:  # A running save has just moved it.
        return 0


def rows_at_once(dataset: Dataset) -> int:
    """Choose how many examples to read together on a pass over a whole dataset."""
    return min(dataset.stored_block_rows or _ROWS_AT_ONCE, _MOST_ROWS_AT_ONCE)


def open_contents(
    path: str, allow_pickle: bool, storage_options: Mapping[str, Any] | None
) -> Contents:
    location = absolute_location(path)
    target = store_location(location, storage_options)
    if isinstance(target, LocalLocation) and not target.is_store():
        check_exists(target.path)
        return _other_data(location, allow_pickle)
    store = target.open()
    splits = {
        name: PreprocessedDataset(
            location, name, allow_pickle=allow_pickle, storage_options=storage_options
        )
        for name in store.manifest.splits
    }
    return Contents(location, store.manifest.format, splits, store.manifest.attrs, store)


def _other_data(location: str, allow_pickle: bool) -> Contents:
    if os.path.isdir(location):
        if not is_store_folder(location):
            return _image_folder(location)
    elif not os.path.isfile(location):
        raise StoreError(f"{location} is neither a regular file nor a folder.")
    elif _is_hdf5(location):
        return _fuel_file(location)
    dataset = PreprocessedDataset(location, allow_pickle=allow_pickle)
    return Contents(location, "bare-records", {"train": dataset})


def _is_hdf5(path: str) -> bool:
    import h5py

    return bool(h5py.is_hdf5(path))


def _fuel_file(path: str) -> Contents:
    import h5py

    try:
        file = h5py.File(path, "r")
    except OSError as error:
        raise StoreError(f"{path} cannot be opened as HDF5: {error}") from error
    with file:
        if "split" not in file.attrs:
            raise StoreError(
                f"{path} is HDF5, but has no 'split' attribute, so it is neither a store nor in "
                "Fuel's layout. In Python, read it with IndexableDataset(h5py.File(path))."
            )
        splits = {
            name: H5PYDataset(path, (name,))
            for name in H5PYDataset.get_all_splits(file)
            if H5PYDataset.get_provided_sources(file, name)
        }
        contents = Contents(path, "fuel-hdf5", splits, extras=_unlisted(file))
        for name in sorted(set(file.attrs) - {"split"}):
            try:
                text = json.dumps(file.attrs[name], default=_plain, allow_nan=False)
                contents.attrs[name] = json.loads(text)
            except (TypeError, ValueError):
                contents.extras.append(f"the attribute {name!r}")
    return contents


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, np.ndarray | np.generic) and value.dtype.char not in "gGV":
        return value.tolist()
    raise TypeError


def _unlisted(file: Any) -> list[str]:
    """Name what a file in Fuel's layout holds besides its sources and their bookkeeping."""
    table, sources = file.attrs["split"], H5PYDataset.get_all_sources(file)
    fields = table.dtype.names
    references = table["indices"].flat if "indices" in fields else ()
    known = {file[reference].name for reference in references if reference}
    found = []
    for name in filter(file.__contains__, sources):
        scales = dict(file[name].dims[0].items())
        known |= {
            file[name].name,
            *(scales[s].name for s in {"shapes", "shape_labels"} & {*scales}),
        }
        own = [key for key in file[name].attrs if not key.startswith("DIMENSION_")]
        found += [f"the attribute {key!r} of {name!r}" for key in own]
    if "comment" in fields and set(table["comment"].flat) - {b"", b"."}:
        found.append("the comments on its splits")

    def note(name: str, node: Any) -> None:
        if hasattr(node, "dims") and node.name not in known:
            found.append(f"the array {name!r}")

    file.visititems(note)
    return found


def _image_folder(root: str) -> Contents:
    folders = [folder.name for folder in class_folders(root)]
    if not folders or not all(name.lower() in SPLIT_NAMES for name in folders):
        splits = {"train": ImageFolder(root)}
    elif loose := [entry.path for entry in DISK.entries(root) if is_picture(entry.name)]:
        raise ValueError(
            f"{loose[0]} is in none of the splits {folders}. Move it into one, or out."
        )
    else:
        folders.sort(key=lambda name: SPLIT_NAMES.index(name.lower()))
        splits = {name: ImageFolder(Path(root, name)) for name in folders}
    classes = list(dict.fromkeys(name for folder in splits.values() for name in folder.classes))
    for name, folder in splits.items():
        if folder.classes and folder.classes != classes:
            splits[name] = ImageFolder(folder.root, classes=classes)
    return Contents(root, "image-folder", splits, {"classes": classes} if classes else {})
