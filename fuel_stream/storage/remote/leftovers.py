"""Reads the index of a partitioned store in a bucket, and deletes what it does not need."""

from collections import defaultdict
from collections.abc import Collection
from functools import partial

import numpy as np

from fuel_stream.core.values import Array
from fuel_stream.exceptions import StoreError
from fuel_stream.storage.containers.zarr import MANIFEST_FILE
from fuel_stream.storage.partitioned.partition import PARTITIONS, is_partition_name
from fuel_stream.storage.partitioned.store import INDEX_FILE, IndexFile, read_partitions
from fuel_stream.storage.reading.store import PARTITIONED_MARK, Store
from fuel_stream.storage.remote.bucket import BucketClient
from fuel_stream.storage.remote.container import Claim, in_batches, in_order_of_removal
from fuel_stream.storage.remote.lease import Lease
from fuel_stream.storage.remote.names import CLAIM, STAGING


def read_index(bucket: BucketClient) -> Array | None:
    found = bucket.get(INDEX_FILE)
    return None if found is None else np.frombuffer(found.data, np.uint8)


def has_mark(bucket: BucketClient) -> bool:
    (found,) = bucket.get_many([(MANIFEST_FILE, (0, len(PARTITIONED_MARK) + 1))])
    return found is not None and found.data == PARTITIONED_MARK


def partition_of(name: str) -> str | None:
    """Name the partition that an object belongs to, if any."""
    top, _, rest = name.partition("/")
    partition = rest.partition("/")[0]
    return partition if top == PARTITIONS and is_partition_name(partition) else None


def delete_partitions(
    bucket: BucketClient, lease: Lease, keep: Collection[str] | None = None
) -> None:
    """Delete all partitions but those to `keep`: by default, those that the index names."""
    objects = defaultdict(list)
    for name in bucket.sizes(PARTITIONS):
        if (partition := partition_of(name)) is not None:
            objects[partition].append(name)
    if objects and keep is None:
        keep = _published(bucket)
    if keep is None:
        return
    unwanted = {name for each in objects.keys() - set(keep) for name in objects[each]}
    # Once a partition's manifest has gone, its readers report a replaced store and not damage.
    manifests = {name for name in unwanted if name.endswith(f"/{MANIFEST_FILE}")}
    for names in (manifests, unwanted - manifests):
        for batch in in_batches(names, lease):
            bucket.delete(batch)


def _published(bucket: BucketClient) -> set[str] | None:
    """Name the partitions in the index; None if it cannot be read, so that any may be needed."""
    file = IndexFile(bucket.url, partial(read_index, bucket))
    try:
        file.size("")
    except FileNotFoundError:
        return None if has_mark(bucket) else set()
    try:
        index = Store(file, is_folder=False)
        return {p.name for split in index.manifest.splits for p in read_partitions(index, split)}
    except StoreError:
        return None


def delete_replaced(bucket: BucketClient, lease: Lease) -> None:
    """Delete the ordinary store that a partitioned one has replaced, and then the claim on it."""
    if (claim := Claim.read(bucket)) is None:
        return
    old = {
        name
        for name in bucket.sizes().keys() - {MANIFEST_FILE, INDEX_FILE}
        if name.partition("/")[0] in claim.entries
        and not (name.startswith(f"{STAGING}/") or partition_of(name))
    }
    for names in in_order_of_removal(old):
        for batch in in_batches(names, lease):
            bucket.delete(batch)
    bucket.delete([CLAIM])
