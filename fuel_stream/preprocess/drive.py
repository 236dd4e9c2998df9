"""The loop that moves one stream's items into a store, committing as it goes."""

import contextlib
import functools
import hashlib
import json
import math
from collections.abc import Callable, Iterator, Sequence
from time import monotonic
from typing import Any

from fuel_stream.core.values import Item
from fuel_stream.exceptions import StaleStoreError, StoreError
from fuel_stream.fingerprint import describe
from fuel_stream.fingerprint.snapshot import snapshot
from fuel_stream.preprocess.direct import DirectSave
from fuel_stream.preprocess.fan_out import fanned_out
from fuel_stream.preprocess.file_blocks import reading_blocks
from fuel_stream.preprocess.job import Job
from fuel_stream.preprocess.overlap import SLOW_SECONDS, WriteBehind, reading_ahead
from fuel_stream.preprocess.part_recorder import PartRecorder
from fuel_stream.preprocess.progress import progress_bar
from fuel_stream.storage.staging import BaseStaging
from fuel_stream.storage.writing.example_buffer import ExampleBuffer, examples_in_block
from fuel_stream.storage.writing.pieces import batch_size
from fuel_stream.storage.writing.writer import SplitWriter, StoreWriter
from fuel_stream.streams import AbstractDataStream
from fuel_stream.streams.iterator import DataIterator
from fuel_stream.streams.segments import BlockReader
from fuel_stream.streams.stage import Kind, Stage
from fuel_stream.transformers import Batch, SkipErrors
from fuel_stream.transformers.joining import warn_of_uneven_merges

_SECONDS_BETWEEN_UPDATES = 0.1
# A save that fails sooner than this leaves nothing behind to stand in the way of a mended one.
_SECONDS_WORTH_KEEPING = 1.0
# Noting the stream's place may take one part in so many of the time.
_WORK_PER_MARK = 100
# Spend about 1% of the time on checking the input files that rows are not traced to.
_WORK_PER_CHECK = 100
# Each read is handed to the thread that writes, which has a fixed cost.
_BLOCKS_IN_A_READ = 4


class Committer:
    """Commits a writer's blocks together with `state`, the job's own account of its place."""

    def __init__(
        self, writer: StoreWriter, staging: BaseStaging, state: dict[str, Any], interval: float
    ) -> None:
        self.writer, self.state = writer, state
        self.staging, self._interval = staging, interval
        self._started = monotonic()
        self.due = self._started + interval
        # Brings the manifest's record of the files that have been read up to date.
        self.before_commit: Callable[[], object] = lambda: None
        # That of the split which is being written.
        self.parts: Any = None
        # Its other input files, which any row may have come from.
        self.files: Sequence[str] = ()

    @property
    def is_worth_keeping(self) -> bool:
        return self.staging.has_commit or monotonic() - self._started >= _SECONDS_WORTH_KEEPING

    def check_files(self) -> None:
        snapshot().check_files([*self.files, *self.parts.untraced_files, *snapshot().undeclared])

    def commit(self) -> None:
        # The check comes first, so that a save that is killed has kept no rows of other content.
        started = monotonic()
        if self.parts is not None:
            self.check_files()
        pause = max(self._interval, _WORK_PER_CHECK * min(monotonic() - started, self._interval))
        self.before_commit()
        if self.parts is not None:
            self.parts.before_commit()
        self.staging.commit(self.writer.commit(self.state))
        self.due = monotonic() + pause


def _digest(item: Any) -> str:
    facts = json.dumps(describe(tuple(item), files=False).facts, sort_keys=True)
    return hashlib.sha256(facts.encode()).hexdigest()


def drive(
    job: Job,
    stream: AbstractDataStream,
    split: SplitWriter,
    committer: Committer,
    parts: PartRecorder,
) -> None:
    """Write what remains of a stream's first epoch."""
    state, committer.parts = committer.state, parts
    total = stream.num_batches if split.info.batched else stream.num_examples
    at = state["at"] or {"first": split.info.items}
    state["expected"][split.name] = None if total is None else at["first"] + total
    warn_of_uneven_merges(stream)
    _see_through_batches(stream, split)
    with fanned_out(stream, job) as source:
        iterator = iter(source)
        if "cursor" in at:
            _go_back_to(job, iterator, at, split, committer.staging.folder)
        done = split.info.items - at["first"]
        with progress_bar(job, split, done, total) as update:
            direct = DirectSave.for_split(job, stream, committer.writer, split, _digest)
            if direct is not None:
                iterator = _write_shards(direct, iterator, split, committer, at["first"], update)
            with reading_blocks(source, job.workers):
                for count in _write_items(iterator, split, committer, at["first"]):
                    update(count)
    committer.check_files()
    parts.finish()
    committer.parts = None
    state["done"].append(split.name)
    state["at"] = None


def _see_through_batches(stream: Any, split: SplitWriter) -> None:
    """Let Python's numbers mix from batch to batch, as they may from example to example."""
    while stream.stage_kind is Kind.PASS_THROUGH or type(stream) is SkipErrors:
        stream = stream.data_stream
    if type(stream) is Batch:
        for number, source in enumerate(split.sources):
            source.stacks_python = functools.partial(stream.stacks_python, number)


def _go_back_to(
    job: Job, iterator: DataIterator, at: dict[str, Any], split: SplitWriter, folder: object
) -> None:
    """Make the last marked item again: if it differs, later ones may not fit earlier ones."""
    iterator.seek(at["cursor"])
    item = next(iterator, None)
    if job.if_exists != "adopt" and (item is None or _digest(item) != at["digest"]):
        raise StaleStoreError(
            f"Item {at['item']} of split {split.name!r} differs from the one that the unfinished "
            "save committed, so the pipeline is random or its input has changed, and going on "
            f"could repeat or lose rows.\nRemove {folder} to start again. If the difference is "
            "harmless and the path holds no finished store, pass if_exists='adopt' to go on."
        )
    for _ in range(at["item"] + 1, split.info.items):
        next(iterator, None)


def _write_shards(
    direct: DirectSave,
    iterator: DataIterator,
    split: SplitWriter,
    committer: Committer,
    first: int,
    update: Callable[[int], object],
) -> DataIterator:
    """Have workers write as many whole shards as they can, and give an iterator over the rest."""
    with contextlib.closing(direct):
        lead_in = direct.prepare(iterator)
        iterator = direct.rest(iterator)
        if lead_in is None:
            return iterator
        for count in _write_items(iterator, split, committer, first, split.info.items + lead_in):
            update(count)
        with contextlib.closing(direct.write(iterator)) as steps:
            for items, cursor, digest in steps:
                committer.parts.note_whole_items(items)
                mark = {"cursor": cursor, "item": split.info.items - 1, "digest": digest}
                committer.state["at"] = {"first": first, **mark}
                if monotonic() >= committer.due:
                    committer.commit()
                update(items)
        return direct.rest(iterator)


def _blocks_of_examples(iterator: DataIterator) -> Iterator[Item | None]:
    """Take the examples that come next as one batch, each time that this is cheap."""
    if (reader := BlockReader.of(iterator, for_store=True)) is not None:
        size = examples_in_block(reader.usual_row_bytes, _BLOCKS_IN_A_READ)
        while size > 1:
            if block := reader.read(size):
                yield block
            else:
                size //= 2  # Fewer examples are left, or one of them fails.
    while type(iterator.data_stream).pop_examples is not Stage.pop_examples:
        yield iterator.pop_examples()


def _write_items(
    iterator: DataIterator,
    split: SplitWriter,
    committer: Committer,
    first: int,
    stop: float = math.inf,
) -> Iterator[int]:
    """Write items, yielding now and then how many have been written since the last time."""
    buffer, stream = ExampleBuffer(split), iterator.data_stream
    behind = WriteBehind(buffer, stream, committer.writer.manifest.format)
    with reading_ahead(stream), contextlib.closing(behind):
        yield from _write_through(buffer, behind, iterator, split, committer, first, stop)


def _write_through(
    buffer: ExampleBuffer,
    behind: WriteBehind,
    iterator: DataIterator,
    split: SplitWriter,
    committer: Committer,
    first: int,
    stop: float,
) -> Iterator[int]:
    now = shown_at = mark_due = monotonic()
    took, shown = math.inf, split.info.items
    blocks = _blocks_of_examples(iterator) if stop == math.inf else iter(())
    block, note = None, committer.parts.note
    while split.info.items < stop:
        # A commit needs a mark: the place before an item, and that item's digest. One is made
        # when a commit looks near, and otherwise as often as is cheap, in case the stream fails.
        started, cursor, cost = now, None, 0.0
        if now >= mark_due or now + 2 * took >= committer.due:
            cursor = iterator.tell()
            cost = monotonic() - now
        try:
            item = next(iterator)
        except StopIteration:
            break
        except BaseException as error:
            behind.wait()
            committer.parts.has_failed = isinstance(error, Exception)
            # Every item so far has been written whole, so none of them need be lost.
            if committer.is_worth_keeping:
                with contextlib.suppress(OSError, StoreError):
                    buffer.flush()
                    committer.commit()
            raise
        # A mark and a stop each need an exact count, and a stream of blocks needs no gathering.
        if cursor is not None or stop != math.inf:
            made, was_behind = monotonic(), behind.task is not None
            behind.wait()
            buffer.write(item)
            # Work that would have overlapped the next item, on a GPU too, is part of a mark's cost.
            cost += monotonic() - made if was_behind else 0
        elif block:
            behind.add_after_block(item)
        elif took > SLOW_SECONDS or behind.task:
            behind.add(item, monotonic() - started > SLOW_SECONDS)
        else:
            buffer.add(item)
        note(iterator, item)
        now = monotonic()
        took = now - started
        if cursor is not None:
            mark = {"cursor": cursor, "item": split.info.items - 1, "digest": _digest(item)}
            committer.state["at"] = {"first": first, **mark}
            mark_due = now + _WORK_PER_MARK * (cost + monotonic() - now)
            if now >= committer.due:
                committer.commit()
            now = monotonic()
        if block := next(blocks, None):
            behind.add_block(block)
            note(iterator, block, batch_size(block[0]))
        if now - shown_at > _SECONDS_BETWEEN_UPDATES:
            yield (count := split.info.items - shown)
            shown_at, shown = now, shown + count
    behind.wait()
    buffer.flush()
    yield split.info.items - shown
