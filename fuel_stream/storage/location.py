"""The place where a store is, or is to be saved."""

import os
from abc import ABC, abstractmethod
from pathlib import Path

from fuel_stream.exceptions import CorruptStoreError, StoreError
from fuel_stream.storage.reading.store import Store, is_store, open_store
from fuel_stream.storage.staging import BaseStaging, Staging


class StoreLocation(ABC):
    """A path or URL that may hold a store. Nothing is cached, since others may be saving too."""

    # The path or URL, for messages.
    name: str

    def check_can_save(self, format: str) -> None:  # noqa: B027
        """Raise ValueError if no store of this format can be saved here."""

    @abstractmethod
    def is_store(self) -> bool:
        """Tell whether `preprocess_dataset` wrote what is here, damaged or not."""

    @abstractmethod
    def is_vacant(self) -> bool:
        """Tell whether a new store would replace nothing."""

    @abstractmethod
    def entries(self) -> list[str]:
        """Name what lies directly in the folder; nothing if this is no folder."""

    @abstractmethod
    def has(self, name: str) -> bool:
        """Tell whether the folder holds a file, at any depth."""

    @abstractmethod
    def open(self, verify: bool = True) -> Store:
        """Open the store, or raise the error that says why there is none."""

    @abstractmethod
    def staging(self) -> BaseStaging:
        """Give the place where a store for this location is built."""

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
        return os.listdir(self.path) if self.path.is_dir() else []

    def has(self, name: str) -> bool:
        return (self.path / name).exists()

    def open(self, verify: bool = True) -> Store:
        return open_store(self.path, verify)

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
        Staging(self.path).tidy(store_id)
