"""Lets a cluster's workers upload the shards that they write."""

from pathlib import Path

from fuel_stream.core.values import Array
from fuel_stream.storage.remote.array_writer import shard_name
from fuel_stream.storage.remote.bucket import BucketClient
from fuel_stream.storage.remote.client import ServiceError
from fuel_stream.storage.remote.lease import holder_of


class BucketShardUploader:
    """Acts for the save whose lease has the name `holder`. It can be pickled."""

    def __init__(self, bucket: BucketClient, holder: bytes) -> None:
        self._bucket, self._holder = bucket, holder

    def __call__(self, shards: dict[str, tuple[Path, Array]], numbers: dict[str, int]) -> None:
        # Either the save has ended, or this worker's settings lead to another service.
        if holder_of(self._bucket) != self._holder:
            raise ServiceError(f"This save's lease is not at {self._bucket.url}.")
        self._bucket.put(
            {shard_name(key, numbers[key], table): file for key, (file, table) in shards.items()}
        )
