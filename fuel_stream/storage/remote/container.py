"""Puts the staged shards of a zarr store in place, in a bucket.

A bucket has no rename, so the old store is withdrawn, the service copies each shard to its name,
and the manifest comes last. Wherever that is cut short, it can be run again.
"""

import json
import time
from collections.abc import Collection, Iterable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import cast

from fuel_stream.exceptions import CorruptStoreError
from fuel_stream.storage.block_layout import BlockLayout
from fuel_stream.storage.containers.zarr import MANIFEST_FILE, loose_files
from fuel_stream.storage.manifest import ArrayInfo, Manifest
from fuel_stream.storage.remote.array_writer import RemoteArrayWriter, Shard
from fuel_stream.storage.remote.bucket import BucketClient
from fuel_stream.storage.remote.client import ServiceError
from fuel_stream.storage.remote.lease import Lease
from fuel_stream.storage.remote.names import CLAIM, STAGING
from fuel_stream.storage.remote.upload_queue import UploadQueue
from fuel_stream.storage.writing.container import ArrayWriters, Container

# A shard waits on the local disk until it is full, and then goes up in one request.
_SHARD_BYTES = 32 << 20
_STEPS_PER_LEASE_CHECK = 128
# The seconds to wait before each look at unfinished copies: about five minutes in all.
_COPY_PAUSES = (0, 0.1, 0.5, 2, *[5] * 60)


@dataclass
class Claim:
    """Marks the objects at a URL as a save's own, for the time that there is no manifest."""

    # The top-level names of the withdrawn store and of the new one.
    entries: list[str] = field(default_factory=list)
    # The new store's id, set once the old store is gone. Until then a shard may be an old one.
    cleared_for: str | None = None

    @classmethod
    def read(cls, bucket: BucketClient) -> "Claim | None":
        found = bucket.get(CLAIM)
        try:
            return None if found is None else cls(**json.loads(found.data))
        except (TypeError, ValueError):
            return cls()

    def write(self, bucket: BucketClient) -> None:
        bucket.put({CLAIM: json.dumps(asdict(self)).encode()})


def _top(name: str) -> str:
    return name.partition("/")[0]


def in_order_of_removal(names: Collection[str]) -> list[set[str]]:
    """Group files, with metadata before what it describes: zarr reads a missing shard as zeros."""
    rest = set(names) - {MANIFEST_FILE, "zarr.json"}
    arrays = {name for name in rest if name.endswith("/zarr.json")}
    return [{MANIFEST_FILE} & set(names), {"zarr.json"} & set(names), arrays, rest - arrays]


def in_batches(names: Iterable[str], lease: Lease) -> Iterator[list[str]]:
    """Cut a long task into batches, and check the lease before each."""
    ordered = sorted(names)
    for start in range(0, len(ordered), _STEPS_PER_LEASE_CHECK):
        lease.check()
        yield ordered[start : start + _STEPS_PER_LEASE_CHECK]


class RemoteContainer(Container):
    layout = BlockLayout(sharded=True, most_shard_bytes=_SHARD_BYTES, reads_rows=False)

    def __init__(self, uploads: UploadQueue, lease: Lease) -> None:
        self._uploads, self._bucket, self._lease = uploads, uploads.bucket, lease
        # The assembled store: its id, its small files, and its shards by their names in it.
        self._id = ""
        self._files: dict[str, bytes] = {}
        self._shards: dict[str, Shard] = {}

    def array_writer(self, stem: Path, info: ArrayInfo) -> RemoteArrayWriter:
        return RemoteArrayWriter(stem, info, self.layout, self._uploads)

    def check_sealed(self, arrays: ArrayWriters) -> None:
        self.assemble(arrays.manifest, arrays)
        self._moves(self._uploads.found, Claim.read(self._bucket))

    def assemble(self, manifest: Manifest, arrays: ArrayWriters) -> Path:
        """Only plan the store, since nothing can be built aside. `publish` carries the plan out."""
        self._id = manifest.id
        self._files = loose_files(manifest, {key: staged.table for key, staged in arrays.items()})
        self._shards = {
            staged.info.file_of(number): shard
            for staged in arrays.values()
            for number, shard in enumerate(cast(RemoteArrayWriter, staged).sent_shards())
        }
        return arrays.folder

    def _moves(self, found: dict[str, int], claim: Claim | None) -> dict[str, str]:
        """Give the present name of each shard that is out of place; OSError if one is lost."""
        is_cleared = claim is not None and claim.cleared_for == self._id
        moves = {}
        for target, (name, size) in self._shards.items():
            if found.get(name) != size and not (is_cleared and found.get(target) == size):
                raise OSError(f"{self._bucket.url}/{name} is missing or damaged.")
            if found.get(name) == size and name != target:
                moves[target] = name
        return moves

    def publish(self) -> None:
        try:
            self._put_shards_in_place()
        except OSError as problem:
            raise CorruptStoreError(
                f"The save cannot be finished: {problem} Save again with if_exists='overwrite'."
            ) from None
        for names in reversed(in_order_of_removal(self._files)):
            for batch in in_batches(names, self._lease):
                self._bucket.put({name: self._files[name] for name in batch})
        self._bucket.delete([CLAIM])

    def _put_shards_in_place(self) -> None:
        found, claim = self._bucket.sizes(), Claim.read(self._bucket)
        moves = self._moves(found, claim)
        if claim is None or claim.cleared_for != self._id:
            self._withdraw(found, map(_top, found) if claim is None else claim.entries)
            found = {}
        for batch in in_batches(moves, self._lease):
            self._bucket.copy((moves[t], t) for t in batch if found.get(t) != self._shards[t].size)
            self._wait_for_copies(batch)
            self._bucket.delete(moves[target] for target in batch)
        self._moves(self._bucket.sizes(), Claim(cleared_for=self._id))

    def _wait_for_copies(self, targets: list[str]) -> None:
        """Azure may answer a request to copy before the copy is made. Until then it is empty."""
        for pause in _COPY_PAUSES:
            time.sleep(pause)
            sizes = zip(targets, self._bucket.sizes_of(targets), strict=True)
            if not (targets := [t for t, size in sizes if size != self._shards[t].size]):
                return
        raise ServiceError(
            f"The service has not finished its copy to {self._bucket.url}/{targets[0]}. The new "
            "rows are safe. Make the same call again later, which finishes the save."
        )

    def _withdraw(self, found: Iterable[str], old_entries: Iterable[str]) -> None:
        """Delete the old store, but for the shards that the new one shares with it."""
        entries = sorted({*old_entries, *map(_top, self._files)})
        old = {n for n in found if _top(n) in entries and not n.startswith(f"{STAGING}/")}
        self._lease.check()
        Claim(entries).write(self._bucket)
        for names in in_order_of_removal(old - {shard.name for shard in self._shards.values()}):
            for batch in in_batches(names, self._lease):
                self._bucket.delete(batch)
        Claim(entries, self._id).write(self._bucket)
