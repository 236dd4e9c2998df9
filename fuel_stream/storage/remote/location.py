"""A URL as the place of a store."""

import errno
from collections.abc import Mapping
from typing import Any

from fuel_stream.storage.containers.zarr import MANIFEST_FILE, TABLE_FILE
from fuel_stream.storage.location import StoreLocation
from fuel_stream.storage.manifest import RESERVED
from fuel_stream.storage.reading.store import Store
from fuel_stream.storage.remote.bucket import BucketClient
from fuel_stream.storage.remote.column import RemoteStore
from fuel_stream.storage.remote.container import Claim
from fuel_stream.storage.remote.disk_cache import CacheSettings
from fuel_stream.storage.remote.files import RemoteFiles
from fuel_stream.storage.remote.names import CLAIM, JOURNAL, LEASE
from fuel_stream.storage.remote.staging import RemoteStaging
from fuel_stream.storage.remote.urls import is_web, only_zarr_error


class RemoteLocation(StoreLocation):
    def __init__(
        self, url: str, options: Mapping[str, Any] | None, cache: CacheSettings | None = None
    ) -> None:
        self.name, self._bucket, self._cache = url, BucketClient(url, options or {}), cache

    def check_can_save(self, format: str) -> None:
        if is_web(self.name):
            raise ValueError(
                f"{self.name} can only be read. Save to an s3://, gs:// or az:// URL, or to a "
                "local folder that is then copied to the server."
            )
        if format != "zarr":
            raise only_zarr_error(self.name)

    def is_store(self) -> bool:
        # A store that has lost its manifest is damaged, unless a save has withdrawn it.
        return self.has(MANIFEST_FILE) or (self.has(TABLE_FILE) and not self.has(CLAIM))

    def is_vacant(self) -> bool:
        # Another writer may finish while this looks. The save looks again once it has the lease.
        return not self.entries() or self.has(MANIFEST_FILE)

    def entries(self) -> list[str]:
        """Leave out the save's own objects, and those that an unfinished one has claimed."""
        names = self._bucket.entries()
        claim = Claim.read(self._bucket) or Claim()
        return [name for name in names if name != RESERVED and name not in claim.entries]

    def has(self, name: str) -> bool:
        return self._bucket.size(name) is not None

    def open(self, verify: bool = True) -> Store:
        files = RemoteFiles(self._bucket)
        if files.manifest is not None:
            return RemoteStore(files, verify, self._cache)
        if self.is_store():
            # Either it has just been published, or this raises the error for its damage.
            return RemoteStore(files.reopened(), verify, self._cache)
        if any(map(self.has, (JOURNAL, LEASE, CLAIM))):
            raise self.staging().incomplete_error()
        problem = "There is no zarr store made by preprocess_dataset at this URL"
        raise FileNotFoundError(errno.ENOENT, problem, self.name)

    def staging(self) -> RemoteStaging:
        return RemoteStaging(self._bucket)
