"""A worker's part in a direct save: compute the items of one shard, and write its files."""

import copy
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fuel_stream.core.failures import Failure
from fuel_stream.core.spec import SourceSpec
from fuel_stream.core.values import Array, Item
from fuel_stream.exceptions import StoreError
from fuel_stream.parallel.backends import WorkerJob
from fuel_stream.storage.containers import container_for
from fuel_stream.storage.manifest import Manifest
from fuel_stream.storage.writing.container import ShardUploader
from fuel_stream.storage.writing.example_buffer import ExampleBuffer
from fuel_stream.storage.writing.pieces import batch_piece
from fuel_stream.storage.writing.writer import StoreWriter
from fuel_stream.streams.segments import NoItem, Segment

UNSEEN = "a worker cannot see the store's folder"


@dataclass
class ShardRequests:
    """Consecutive items of an epoch, given by the requests that they come from."""

    # The epoch of each stage, and the position of the first request.
    epochs: list[int]
    start: int
    requests: list[Any]


@dataclass
class Target:
    """What a worker needs to know of the store."""

    folder: Path
    # The store as if it held this split alone, and no rows yet.
    manifest: Manifest
    spec: Mapping[str, SourceSpec]
    item_rows: int
    # For a store at a URL, what uploads the shards, and the number of each array's.
    uploader: ShardUploader | None
    numbers: dict[str, int]


@dataclass
class TimedItem:
    item: Item
    seconds: float
    # What watching each stage has shown.
    findings: list[Any]


@dataclass
class Written:
    """The file and the block table of each array's shard, and the digest of the last item."""

    shards: dict[str, tuple[Path, Array]]
    digest: str
    findings: list[Any]


class ShardJob(WorkerJob):
    """Gives a `TimedItem` if there is no target, else `Written`, or a string that says why not."""

    def __init__(self, segment: Segment, digest: Callable[[Item], str]) -> None:
        self._segment, self._digest, self.stages = segment, digest, segment.stages

    def __call__(self, task: tuple[ShardRequests, Target | None]) -> TimedItem | Written | str:
        shard, target = task
        if target is not None and target.uploader is None and not target.folder.is_dir():
            return UNSEEN
        try:
            return self._sample(shard) if target is None else self._deliver(shard, target)
        except Exception as error:
            # The coordinator takes over from here, and meets any true error in its proper turn.
            return f"a worker gave up with {type(error).__name__}: {error}"

    def close(self) -> None:
        self._segment.close()

    def _items(self, shard: ShardRequests, findings: list[Any]) -> Iterator[Item]:
        task = shard.epochs, shard.start, shard.requests
        for _, outcome, _ in self._segment.outcomes(*task, findings):
            if isinstance(outcome, Failure):
                outcome.throw()
            if isinstance(outcome, NoItem):
                raise ValueError(outcome.value)
            yield outcome

    def _sample(self, shard: ShardRequests) -> TimedItem:
        # The first item also pays for imports and for opening files, so the second is timed.
        items = self._items(shard, findings := list[Any]())
        first, began = next(items), time.perf_counter()
        list(items)
        return TimedItem(first, time.perf_counter() - began, findings)

    def _deliver(self, shard: ShardRequests, target: Target) -> Written | str:
        if target.uploader is None:
            # A folder for each attempt, so that one that is repeated or abandoned harms no other.
            folder = target.folder / uuid.uuid4().hex
            folder.mkdir()
            return self._write(shard, target, folder)
        with tempfile.TemporaryDirectory(prefix="fuel_stream-") as own:
            written = self._write(shard, target, Path(own))
            try:
                target.uploader(written.shards, target.numbers)
            except (ImportError, StoreError, ValueError) as error:
                return f"{UNSEEN} ({error})"
        return written

    def _write(self, shard: ShardRequests, target: Target, folder: Path) -> Written:
        writer = StoreWriter(folder, copy.deepcopy(target.manifest), container_for("zarr"))
        ((name, info),) = writer.manifest.splits.items()
        split = writer.open_split(name, target.spec, info.batched)
        buffer = ExampleBuffer(split)
        for count, item in enumerate(self._items(shard, findings := list[Any]()), 1):
            # An example that is unlike the others is written at once, so it shows here.
            buffer.add(item)
            is_regular = all(source.info.kind == "dense" for source in split.sources)
            if is_regular and info.batched:
                is_regular = info.examples == count * target.item_rows
                is_regular = is_regular and is_stacked(item, target.spec)
            if not is_regular:
                raise ValueError(f"item {count - 1} of a shard differs in shape")
        buffer.flush()
        for staged in writer.arrays.values():
            staged.commit()
        shards = {key: (staged.file(), staged.table) for key, staged in writer.arrays.items()}
        return Written(shards, self._digest(item), findings)


def is_stacked(batch: Item, spec: Mapping[str, SourceSpec]) -> bool:
    """Tell a batch whose every source replays as one array."""
    pairs = zip(batch, spec.values(), strict=True)
    return all(batch_piece(value, own, False).stacked is not None for value, own in pairs)
