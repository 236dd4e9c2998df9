"""The place where a store is, or is to be saved."""

import os
from abc import ABC, abstractmethod
from pathlib import Path

from fuel_stream.core.values import Array
from fuel_stream.exceptions import CorruptStoreError, StoreError
from fuel_stream.storage.manifest import Manifest
from fuel_stream.storage.partitioned.folder import (
    LocalPartitionFolder,
    PartitionFolder,
    partitions_in,
)
from fuel_stream.storage.partitioned.partition import PARTITIONS, is_partition_name
from fuel_stream.storage.partitioned.store import INDEX_FILE, PartitionedStore
from fuel_stream.storage.reading.files import LocalFiles
from fuel_stream.storage.reading.store import PartitionedError, Store, is_store, open_store
from fuel_stream.storage.staging import BaseStaging, Staging


class StoreLocation(ABC):
    """A path or URL that may hold a store. Nothing is cached, since others may be saving too."""

    # The path or URL, for messages.
    name: str

    def check_can_save(self, format: str) -> None:  # noqa: B027
        """Raise ValueError if no store of this format can be saved here."""

    @abstractmethod
    def is_store(self) -> bool:
        """Check whether `preprocess_dataset` wrote what is here, damaged or not."""

    @abstractmethod
    def is_vacant(self) -> bool:
        """Check whether a new store would replace nothing."""

    @abstractmethod
    def entries(self) -> list[str]:
        """Name what lies directly in the folder, if it is one, but not our folder of partitions."""

    @abstractmethod
    def has(self, name: str) -> bool:
        """Check whether the folder holds a file, at any depth."""

    @abstractmethod
    def open(self, verify: bool = True) -> Store:
        """Open the store, or raise the error that says why there is none."""

    @abstractmethod
    def staging(self) -> BaseStaging:
        """Return the place where a store for this location is built."""

    @abstractmethod
    def read_index(self) -> Array | None:
        """Return the bytes of a partitioned store's index, if there is one."""

    @abstractmethod
    def open_partition(self, name: str, verify: bool = True) -> Store:
        """Open a published partition, or raise FileNotFoundError."""

    @abstractmethod
    def partition_folder(self, staging: BaseStaging, manifest: Manifest) -> PartitionFolder:
        """Return the place for a save's new partitions. Hold the lock, and `clear` only before."""

    def check_assembled(self, store: Path) -> None:  # noqa: B027
        """Raise unless a store that is about to be published can be read."""

    def tidy(self, store_id: str) -> None:  # noqa: B027
        """Remove what the save of this very store left behind, if that is cheap to see."""


class LocalLocation(StoreLocation):
    def __init__(self, location: str) -> None:
        self.path = Path(os.path.realpath(location))
        self.name = str(self.path)

    def is_store(self) -> bool:
        return is_store(self.path)

    def is_vacant(self) -> bool:
        path = self.path
        return not (
            path.exists() and (any(path.iterdir()) if path.is_dir() else path.stat().st_size)
        )

    def entries(self) -> list[str]:
        names = os.listdir(self.path) if self.path.is_dir() else []
        if (folder := self.path / PARTITIONS).is_dir() and all(
            is_partition_name(name) or name == ".DS_Store" for name in os.listdir(folder)
        ):
            return [name for name in names if name != PARTITIONS]
        return names

    def has(self, name: str) -> bool:
        return (self.path / name).exists()

    def open(self, verify: bool = True) -> Store:
        try:
            return open_store(self.path, verify)
        except PartitionedError:
            pass
        return PartitionedStore(self, verify)

    def read_index(self) -> Array | None:
        while True:
            files = LocalFiles(self.path / INDEX_FILE, "")
            try:
                return files.read("", [(0, files.size(""))])[0]
            except FileNotFoundError:
                return None
            except StoreError:
                # An update has replaced it just now.
                continue

    def open_partition(self, name: str, verify: bool = True) -> Store:
        return open_store(self.path / PARTITIONS / name, verify)

    def partition_folder(self, staging: BaseStaging, manifest: Manifest) -> PartitionFolder:
        assert isinstance(staging, Staging)
        return LocalPartitionFolder(staging, manifest)

    def staging(self) -> Staging:
        return Staging(self.path)

    def check_assembled(self, store: Path) -> None:
        try:
            opened = open_store(store)
            for key, info in opened.manifest.arrays.items():
                if size := info.rows * info.row_bytes:
                    opened.column(key).read(0, 1)
                    opened.column(key).read(size - 1, size)
        except CorruptStoreError as error:
            raise StoreError(
                f"The store that was built for {self.name} cannot be read back, so the path was "
                "left as it was. Check the disk, or save in another format."
            ) from error

    def tidy(self, store_id: str) -> None:
        Staging(self.path).tidy(store_id, self._dropped_partitions)

    def _dropped_partitions(self) -> list[Path]:
        if not isinstance(store := self.open(), PartitionedStore):
            return []
        named = {each.name for split in store.manifest.splits for each in store.partitions(split)}
        return [self.path / PARTITIONS / name for name in partitions_in(self.path) - named]
