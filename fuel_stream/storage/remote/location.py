"""A URL as the place of a store."""

import errno
from collections.abc import Mapping
from typing import Any

from fuel_stream.core.values import Array
from fuel_stream.storage.containers.zarr import MANIFEST_FILE, TABLE_FILE
from fuel_stream.storage.location import StoreLocation
from fuel_stream.storage.manifest import RESERVED, Manifest
from fuel_stream.storage.partitioned.folder import PartitionFolder
from fuel_stream.storage.partitioned.partition import PARTITIONS
from fuel_stream.storage.partitioned.store import PartitionedStore
from fuel_stream.storage.reading.store import PARTITIONED_MARK, Store
from fuel_stream.storage.remote.bucket import BucketClient
from fuel_stream.storage.remote.column import RemoteStore
from fuel_stream.storage.remote.container import Claim
from fuel_stream.storage.remote.disk_cache import CacheSettings
from fuel_stream.storage.remote.files import RemoteFiles
from fuel_stream.storage.remote.leftovers import partition_of, read_index
from fuel_stream.storage.remote.names import CLAIM, JOURNAL, LEASE
from fuel_stream.storage.remote.partition_folder import BucketPartitionFolder
from fuel_stream.storage.remote.staging import RemoteStaging
from fuel_stream.storage.remote.urls import is_web, only_zarr_error
from fuel_stream.storage.staging import BaseStaging


class RemoteLocation(StoreLocation):
    def __init__(
        self, url: str, options: Mapping[str, Any] | None, cache: CacheSettings | None = None
    ) -> None:
        self.name, self._bucket, self._cache = url, BucketClient(url, options or {}), cache
        self._options = options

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
        if PARTITIONS in names and all(map(partition_of, self._bucket.sizes(PARTITIONS))):
            names.remove(PARTITIONS)
        claim = Claim.read(self._bucket) or Claim()
        return [name for name in names if name != RESERVED and name not in claim.entries]

    def has(self, name: str) -> bool:
        return self._bucket.size(name) is not None

    def open(self, verify: bool = True) -> Store:
        files = RemoteFiles(self._bucket)
        if files.manifest is not None:
            return self._open(files, verify)
        if self.is_store():
            # Either it has just been published, or this raises the error for its damage.
            return self._open(files.reopened(), verify)
        if any(map(self.has, (JOURNAL, LEASE, CLAIM))):
            raise self.staging().incomplete_error()
        problem = "There is no zarr store made by preprocess_dataset at this URL"
        raise FileNotFoundError(errno.ENOENT, problem, self.name)

    def _open(self, files: RemoteFiles, verify: bool) -> Store:
        if files.manifest == PARTITIONED_MARK:
            return PartitionedStore(self, verify)
        return RemoteStore(files, verify, self._cache)

    def read_index(self) -> Array | None:
        return read_index(self._bucket)

    def open_partition(self, name: str, verify: bool = True) -> Store:
        files = RemoteFiles(self._bucket, f"{PARTITIONS}/{name}/")
        if files.manifest is None:
            raise FileNotFoundError(files.location)
        return RemoteStore(files, verify, self._cache)

    def partition_folder(self, staging: BaseStaging, manifest: Manifest) -> PartitionFolder:
        assert isinstance(staging, RemoteStaging)
        return BucketPartitionFolder(staging, self._options, manifest)

    def staging(self) -> RemoteStaging:
        return RemoteStaging(self._bucket)
