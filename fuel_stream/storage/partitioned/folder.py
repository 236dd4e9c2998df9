"""Where a save puts its new partitions, from any process."""

import os
import shutil
import tempfile
import uuid
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from fuel_stream.core.spec import SourceSpec
from fuel_stream.storage import disk
from fuel_stream.storage.containers import container_for
from fuel_stream.storage.containers.zarr import MANIFEST_FILE
from fuel_stream.storage.manifest import Manifest
from fuel_stream.storage.partitioned.partition import (
    PARTITIONS,
    SPLIT,
    SUFFIX_OF_FORMAT,
    Partition,
    SourceLayout,
    is_partition_name,
)
from fuel_stream.storage.partitioned.store import INDEX_FILE
from fuel_stream.storage.reading.store import PARTITIONED_MARK
from fuel_stream.storage.staging import BaseStaging, Staging
from fuel_stream.storage.writing.container import Container
from fuel_stream.storage.writing.keys import KeyWriter
from fuel_stream.storage.writing.writer import StoreWriter


class PartitionFolder(ABC):
    """The partitions of one save. It can be pickled and sent to workers."""

    def __init__(self, manifest: Manifest) -> None:
        self.format, self.compression = manifest.format, manifest.compression
        self.block_bytes = manifest.block_bytes
        self.container().check(manifest)

    def container(self) -> Container:
        return container_for(self.format)

    def start(
        self, spec: Mapping[str, SourceSpec], nested: Collection[str] = ()
    ) -> "PartitionWriter":
        """Start a partition under a new name. `nested` names the sources that earlier ones nest."""
        writer = PartitionWriter(self, spec)
        for source in writer.split.sources:
            source.must_be_exact = source.name in nested
        return writer

    def receive(self, partition: Partition) -> Partition:
        """Put in place a partition that carries its bytes. Any other is returned as it is."""
        if partition.files is None:
            return partition
        with tempfile.TemporaryDirectory(prefix="fuel_stream-", dir=self.scratch) as folder:
            store = Path(folder, partition.name)
            for name, data in partition.files.items():
                (store / name).parent.mkdir(parents=True, exist_ok=True)
                disk.write_file(store / name, data)
            for path in (store, *store.rglob("*")):
                disk.sync(path)
            self.put(store, partition.name)
        return replace(partition, files=None)

    @property
    def scratch(self) -> Path | None:
        """Where to build a partition; None for the system's temporary folder."""
        return None

    @abstractmethod
    def is_reachable(self) -> bool:
        """Check whether this process can put partitions where the save will find them."""

    @abstractmethod
    def names(self) -> set[str]:
        """Name the whole partitions, new or published."""

    @abstractmethod
    def put(self, store: Path, name: str) -> None:
        """Make a finished store on this machine a durable partition."""

    @abstractmethod
    def publish(self, staging: BaseStaging, index: Path, names: Collection[str]) -> None:
        """Commit an index that names these partitions, and then delete all others."""


class PartitionWriter:
    """One attempt at a partition. Add to `split` and `keys`, then call `finish` or `abandon`."""

    def __init__(self, folder: PartitionFolder, spec: Mapping[str, SourceSpec]) -> None:
        self._folder, self._is_reachable = folder, folder.is_reachable()
        manifest = Manifest(uuid.uuid4().hex, folder.format, folder.compression)
        settings = {"block_bytes": folder.block_bytes}
        manifest.pipelines.append({"settings": settings, "fingerprint": None, "splits": {}})
        scratch = folder.scratch if self._is_reachable else None
        self._work = Path(tempfile.mkdtemp(prefix="fuel_stream-", dir=scratch))
        try:
            self._writer = StoreWriter(self._work, manifest, folder.container())
            self.split = self._writer.open_split(SPLIT, spec, False)
            self.keys = KeyWriter(self.split, is_whole=False)
        except BaseException:
            self.abandon()
            raise

    def finish(self) -> Partition:
        """Make the partition durable, or attach its bytes if the folder cannot be reached."""
        try:
            self._writer.seal()
            store, manifest = self._writer.assemble(), self._writer.manifest
            split, files = manifest.splits[SPLIT], files_of(store)
            partition = Partition(
                manifest.id + SUFFIX_OF_FORMAT[manifest.format],
                split.items,
                sum(file.stat().st_size for file in files.values()),
                [SourceLayout.of(manifest.sources[n], part) for n, part in split.parts.items()],
            )
            partition.inexact = [each.name for each in self.split.sources if not each.is_exact]
            if self._is_reachable:
                self._folder.put(store, partition.name)
            else:
                partition.files = {name: file.read_bytes() for name, file in files.items()}
            return partition
        finally:
            self.abandon()

    def abandon(self) -> None:
        """Delete what has been written. After `finish` it does nothing."""
        shutil.rmtree(self._work, ignore_errors=True)


def files_of(store: Path) -> dict[str, Path]:
    """List a store's files by their names in it. A single file's name is ''."""
    if not store.is_dir():
        return {"": store}
    return {f.relative_to(store).as_posix(): f for f in store.rglob("*") if f.is_file()}


def partitions_in(store: Path) -> set[str]:
    try:
        return set(filter(is_partition_name, os.listdir(store / PARTITIONS)))
    except (FileNotFoundError, NotADirectoryError):
        return set()


class LocalPartitionFolder(PartitionFolder):
    """New partitions wait in the staging folder, in a store that lacks only its index."""

    def __init__(self, staging: Staging, manifest: Manifest) -> None:
        super().__init__(manifest)
        # With the save's id in its name, no other machine has this folder by chance.
        self._path, self._work = staging.path, staging.work / f"partitioned-{manifest.id}"
        self._staged = self._work / "store"
        # Once the save has been published, the file that it replaced may be here.
        if not self._staged.is_file():
            (self._staged / PARTITIONS).mkdir(parents=True, exist_ok=True)
            disk.sync(self._staged)
            disk.sync(self._work)

    @property
    def scratch(self) -> Path:
        return self._work

    def is_reachable(self) -> bool:
        return os.access(self._work, os.W_OK)

    def names(self) -> set[str]:
        published = partitions_in(self._path) if _has_mark(self._path) else set()
        return partitions_in(self._staged) | published

    def put(self, store: Path, name: str) -> None:
        disk.rename(store, self._staged / PARTITIONS / name)
        disk.sync(self._staged / PARTITIONS)

    def publish(self, staging: BaseStaging, index: Path, names: Collection[str]) -> None:
        assert isinstance(staging, Staging)
        # A partitioned store is updated where it is. Anything else is replaced as a whole.
        in_place = _has_mark(self._path)
        root = self._path if in_place else self._staged
        if in_place:
            (root / PARTITIONS).mkdir(exist_ok=True)
            for name in partitions_in(self._staged).intersection(names):
                disk.rename(self._staged / PARTITIONS / name, root / PARTITIONS / name)
            disk.sync(root / PARTITIONS)
        else:
            _write_mark(root)
        disk.rename(index, root / INDEX_FILE)
        disk.sync((root / INDEX_FILE).parent)
        staging.delete(*(root / PARTITIONS / n for n in partitions_in(root).difference(names)))
        if not in_place:
            staging.publish(root)


def _has_mark(store: Path) -> bool:
    mark = store / MANIFEST_FILE
    return mark.is_file() and mark.read_bytes() == PARTITIONED_MARK


def _write_mark(store: Path) -> None:
    (store / MANIFEST_FILE).parent.mkdir(parents=True, exist_ok=True)
    disk.write_file(store / MANIFEST_FILE, PARTITIONED_MARK)
    for name in (Path(MANIFEST_FILE), *Path(MANIFEST_FILE).parents):
        disk.sync(store / name)
