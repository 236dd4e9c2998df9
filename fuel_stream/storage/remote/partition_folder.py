"""New partitions in a bucket. They go straight to their final names, so nothing is copied."""

from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from fuel_stream.storage.containers.zarr import MANIFEST_FILE, ZarrContainer
from fuel_stream.storage.manifest import Manifest
from fuel_stream.storage.partitioned.folder import PartitionFolder, files_of
from fuel_stream.storage.partitioned.partition import PARTITIONS
from fuel_stream.storage.partitioned.store import INDEX_FILE
from fuel_stream.storage.reading.store import PARTITIONED_MARK
from fuel_stream.storage.remote.bucket import BucketClient
from fuel_stream.storage.remote.client import ServiceError
from fuel_stream.storage.remote.container import Claim, RemoteContainer
from fuel_stream.storage.remote.lease import holder_of
from fuel_stream.storage.remote.leftovers import (
    delete_partitions,
    delete_replaced,
    has_mark,
    partition_of,
)
from fuel_stream.storage.remote.staging import RemoteStaging
from fuel_stream.storage.staging import BaseStaging


class _ZarrForBucket(ZarrContainer):
    layout = RemoteContainer.layout


class BucketPartitionFolder(PartitionFolder):
    """Each partition is built in a temporary folder, and then uploaded."""

    def __init__(
        self, staging: RemoteStaging, options: Mapping[str, Any] | None, manifest: Manifest
    ) -> None:
        super().__init__(manifest)
        self._url, self._options, self._lease = str(staging.path), options, staging.lease.name

    def __getstate__(self) -> dict[str, Any]:
        # The client holds credentials, which only `StorageOptions` may pickle.
        return {name: value for name, value in vars(self).items() if name != "_bucket"}

    @cached_property
    def _bucket(self) -> BucketClient:
        return BucketClient(self._url, self._options or {})

    def container(self) -> ZarrContainer:
        return _ZarrForBucket()

    def is_reachable(self) -> bool:
        try:
            return holder_of(self._bucket.impatient()) == self._lease
        except (ServiceError, ImportError, ValueError):
            return False

    def names(self) -> set[str]:
        manifests = (n for n in self._bucket.sizes(PARTITIONS) if n.endswith(f"/{MANIFEST_FILE}"))
        return set(filter(None, map(partition_of, manifests)))

    def put(self, store: Path, name: str) -> None:
        files, folder = files_of(store), f"{PARTITIONS}/{name}"
        # The manifest goes last, so a partition that has one is whole.
        manifest = files.pop(MANIFEST_FILE)
        self._bucket.put({f"{folder}/{own}": file for own, file in files.items()})
        self._bucket.put({f"{folder}/{MANIFEST_FILE}": manifest})

    def publish(self, staging: BaseStaging, index: Path, names: Collection[str]) -> None:
        assert isinstance(staging, RemoteStaging)
        bucket, lease = self._bucket, staging.lease
        is_partitioned = has_mark(bucket)
        lease.check()
        bucket.put({INDEX_FILE: index})
        if not is_partitioned:
            # Readers ignore the index until the mark has replaced the ordinary store's manifest.
            # The claim lets the next writer delete that store if this one is killed.
            lease.check()
            Claim(bucket.entries()).write(bucket)
            bucket.put({MANIFEST_FILE: PARTITIONED_MARK})
        delete_replaced(bucket, lease)
        delete_partitions(bucket, lease, names)
