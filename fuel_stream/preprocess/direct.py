"""A save in which a cluster's workers write the zarr shards, and only block tables come back.

It covers whole shards of regular items. Whatever comes before the first or after the last, and
all that follows an irregular item, is left to the ordinary loop.
"""

import contextlib
import logging
import math
import shutil
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from fuel_stream.core.values import Item, batch_length
from fuel_stream.parallel.workers import WorkerConfig, Workers, WorkerTask
from fuel_stream.preprocess.job import Job
from fuel_stream.preprocess.shard_tasks import (
    UNSEEN,
    ShardJob,
    Target,
    TimedItem,
    Written,
    is_stacked,
)
from fuel_stream.preprocess.shardable import ShardableChain
from fuel_stream.storage import disk
from fuel_stream.storage.block_layout import doublings_within
from fuel_stream.storage.manifest import Manifest
from fuel_stream.storage.writing.array_writer import ArrayWriter
from fuel_stream.storage.writing.writer import SplitWriter, StoreWriter
from fuel_stream.streams import AbstractDataStream
from fuel_stream.streams.checkpoint import Cursor
from fuel_stream.streams.iterator import DataIterator, start_epoch
from fuel_stream.streams.segments import Segment
from fuel_stream.streams.stage import watch_of

logger = logging.getLogger(__name__)

# A shard is one task: enough of them to keep the workers even, and none that is dear to redo.
_SHARDS_PER_SLOT = 8
_FEWEST_SLOTS = 4
_SHARD_BYTES = 256 << 20
_SHARD_SECONDS = 60.0
_MOST_SHARDS_FOR_TIME = 1 << 16


class Step(NamedTuple):
    """One shard has been added. A commit needs the cursor before its last item, and its digest."""

    items: int
    cursor: Cursor
    digest: str


class DirectSave:
    """The direct part of one split's save."""

    def __init__(
        self,
        job: Job,
        chain: ShardableChain,
        workers: Workers,
        writer: StoreWriter,
        split: SplitWriter,
    ) -> None:
        self._job, self._chain, self._workers = job, chain, workers
        self._writer, self._split = writer, split
        self._item_rows = 1
        # The place after the last item that has been saved.
        self._end: Cursor = {}

    @classmethod
    def for_split(
        cls,
        job: Job,
        stream: AbstractDataStream,
        writer: StoreWriter,
        split: SplitWriter,
        digest: Callable[[Item], str],
    ) -> "DirectSave | None":
        """Give None unless the format, the executor and the chain all allow a direct save."""
        config = WorkerConfig(job.workers, executor=job.executor)
        if job.executor is None or config.shares_memory or writer.manifest.format != "zarr":
            return None
        chain = ShardableChain.of(stream)
        if isinstance(chain, str):
            _say_why_not(split, chain)
            return None
        shard_job = ShardJob(Segment(chain.stages), digest)
        return cls(job, chain, Workers(shard_job, config), writer, split)

    def close(self) -> None:
        self._workers.close()

    def _take_over(self, iterator: DataIterator) -> None:
        self._end = iterator.tell()
        # Whatever reads the chain ahead must stop before it is started again.
        iterator.data_stream.reset()
        self._chain.seek(self._end)

    def rest(self, iterator: DataIterator) -> DataIterator:
        """Replace an iterator given to `prepare` or `write` by one at the next item to be saved."""
        iterator = start_epoch(iterator.data_stream)
        iterator.seek(self._end)
        return iterator

    def prepare(self, iterator: DataIterator) -> int | None:
        """Lay out the shards; count the items up to the next one's start, or give None."""
        self._take_over(iterator)
        shard = self._chain.take(2)
        sample = (
            "few items are left"
            if shard is None
            else self._checked(self._workers.result(WorkerTask((shard, None))))
        )
        if problem := (self._lay_out(sample) if isinstance(sample, TimedItem) else sample):
            _say_why_not(self._split, problem)
            return None
        return -self._split.sources[0].info.rows % self._shard_rows // self._item_rows

    def _checked(self, result: Any) -> Any:
        """Give a worker's result, or why it is not what a serial run would give."""
        if isinstance(result, str):
            return result
        if any(report and report.get("is_data") for report in result.findings):
            return "a function sets a variable in its first call"
        pairs = zip(map(watch_of, self._chain.stages), result.findings, strict=True)
        agreed = [watch.agrees_with(report) for watch, report in pairs if watch is not None]
        return result if all(agreed) else "a function has turned out to be stateful"

    @property
    def _arrays(self) -> dict[str, ArrayWriter]:
        keys = [source.info.key("values") for source in self._split.sources]
        return {key: self._writer.arrays[key] for key in keys}

    @property
    def _is_dense(self) -> bool:
        return all(source.info.kind == "dense" for source in self._split.sources)

    @property
    def _shard_rows(self) -> int:
        return _rows_in_shard(next(iter(self._arrays.values())))

    def _lay_out(self, sample: TimedItem) -> str | None:
        split = self._split
        spec = {source.name: source.declared for source in split.sources}
        if not split.foresee(sample.item) or not self._is_dense:
            return "its sources are not all dense"
        if split.info.batched:
            self._item_rows = batch_length(sample.item[0])
            if not self._item_rows or not is_stacked(sample.item, spec):
                return "its batches are not arrays of one size"
        arrays = self._arrays.values()
        if not any(staged.blocks for staged in arrays):
            rows = self._choose_shard_rows(sample)
            for staged in arrays:
                staged.fit_to_shards(rows)
        sizes = zip(map(_rows_in_shard, arrays), split.sources, strict=True)
        places = {(size, source.info.rows % size) for size, source in sizes}
        if len(places) > 1 or math.gcd(*places.pop()) % self._item_rows:
            return "its items do not line up with the shards that the store already has"
        return None

    def _choose_shard_rows(self, sample: TimedItem) -> int:
        """Choose a whole number of items, a power of two so that blocks can divide it."""
        total = sum(
            stream.num_examples or (stream.num_batches or 0) * self._item_rows
            for stream in self._job.streams.values()
        )
        slots = max(self._workers.slots, _FEWEST_SLOTS)
        rows_in_time = self._item_rows * _SHARD_SECONDS / max(sample.seconds, 1e-9)
        most_bytes = self._writer.arrays.layout.most_shard_bytes or _SHARD_BYTES
        rows = min(
            total / (_SHARDS_PER_SLOT * slots) if total else math.inf,
            most_bytes / sum(staged.info.row_bytes for staged in self._arrays.values()),
            max(rows_in_time, total / _MOST_SHARDS_FOR_TIME),
        )
        return self._item_rows * doublings_within(self._item_rows, int(rows))

    def write(self, iterator: DataIterator) -> Generator[Step, None, None]:
        """Add whole shards, from where `iterator` stands, for as long as that works."""
        self._take_over(iterator)
        if not self._is_dense or self._split.sources[0].info.rows % self._shard_rows:
            return
        items, places = self._shard_rows // self._item_rows, deque[tuple[Cursor, Cursor]]()

        def tasks(target: Target) -> Iterator[Any]:
            while shard := self._chain.take(items - 1):
                before_last = self._chain.tell()
                if (last := self._chain.take(1)) is None:
                    return
                places.append((before_last, self._chain.tell()))
                shard.requests += last.requests
                yield shard, target
                target = replace(target, numbers={k: n + 1 for k, n in target.numbers.items()})

        with (
            _scratch_folder(self._writer.arrays.folder) as folder,
            contextlib.closing(self._workers.map(tasks(self._target(folder)))) as results,
        ):
            for result in map(self._checked, results):
                if not isinstance(result, Written):
                    # A short last batch ends up here too, and is no cause for a warning.
                    level = logging.WARNING if str(result).startswith(UNSEEN) else logging.INFO
                    _say_why_not(self._split, result, level)
                    return
                self._split.adopt(result.shards, items, self._item_rows)
                if self._writer.container.uploader is None:
                    shutil.rmtree(next(iter(result.shards.values()))[0].parent, ignore_errors=True)
                before_last, self._end = places.popleft()
                yield Step(items, before_last, result.digest)

    def _target(self, folder: Path) -> Target:
        whole, split = self._writer.manifest, self._split
        manifest = Manifest(
            whole.id,
            whole.format,
            whole.compression,
            sources={source.name: replace(source.info, rows=0) for source in split.sources},
            splits={split.name: replace(split.info, items=0, examples=0)},
            arrays={key: replace(staged.info) for key, staged in self._arrays.items()},
        )
        spec = {source.name: source.declared for source in split.sources}
        numbers = {s.info.key("values"): s.info.rows // self._shard_rows for s in split.sources}
        uploader = self._writer.container.uploader
        return Target(folder, manifest, spec, self._item_rows, uploader, numbers)


def _rows_in_shard(staged: ArrayWriter) -> int:
    return staged.info.block_rows * (staged.info.shard_blocks or 0)


def _say_why_not(split: SplitWriter, reason: str, level: int = logging.INFO) -> None:
    message = "From item %d, split %r is saved through the coordinator, because %s."
    logger.log(level, message, split.info.items, split.name, reason)


@contextlib.contextmanager
def _scratch_folder(parent: Path) -> Iterator[Path]:
    """Give a folder of this run's own: the tasks of a killed coordinator may still be writing."""
    _clear_scratch(parent)
    folder = parent / f"shards-{uuid.uuid4().hex}"
    folder.mkdir()
    try:
        yield folder
    finally:
        _clear_scratch(parent)


def _clear_scratch(parent: Path) -> None:
    for folder in list(parent.glob("shards-*")):
        # Once it has another name, no task that is still running can add a file to it.
        moved = parent / f"shards-{uuid.uuid4().hex}"
        with contextlib.suppress(OSError):
            disk.rename(folder, moved)
        shutil.rmtree(moved, ignore_errors=True)
