"""Writes a split's chunks into partitions."""

import itertools
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fuel_stream.core.failures import Skipped
from fuel_stream.core.values import Array, as_array, is_object_array, leaf_types, object_array
from fuel_stream.exceptions import SpecError
from fuel_stream.preprocess.chunks import Chunk
from fuel_stream.preprocess.partitioning import Partitioning
from fuel_stream.preprocess.sinks import Sink
from fuel_stream.preprocess.trailing import Batching
from fuel_stream.storage.partitioned.draft import IF_DENSE, PartitionedWriter, SplitDraft
from fuel_stream.storage.partitioned.folder import PartitionWriter
from fuel_stream.storage.partitioned.partition import Partition
from fuel_stream.storage.writing.pieces import batch_size
from fuel_stream.storage.writing.segment import Segment
from fuel_stream.streams.loop import Block


class PartitionSink(Sink):
    """Writes a split of a partitioned store. A commit keeps only its finished partitions."""

    def __init__(
        self,
        writer: PartitionedWriter,
        draft: SplitDraft,
        partitioning: Partitioning,
        batching: Batching | None,
        position: int,
        saved: int,
    ) -> None:
        super().__init__(position, saved)
        self.format, self.spec, self._folder = writer.manifest.format, draft.spec, writer.folder
        self.partition_folder, self.has_begun = writer.folder, bool(draft.partitions or draft.ends)
        self._draft, self._partitioning, self._batching = draft, partitioning, batching
        self.holds_empty_batches = draft.is_batched and batching is None
        self._open: PartitionWriter | None = None
        # The group of parts in the open partition, and the rows at which its size is next checked.
        self._group: int | None = None
        self._next_check = 1
        # The places written so far, and those that wait for their partition and are empty.
        self._written, self._empty = saved, list[int]()
        # The batches that wait likewise: the row at which each ends, and its size and flags.
        self._batches: deque[tuple[int, list[int]]] = deque()

    def write(self, chunk: Chunk) -> Chunk | None:
        if self._draft.is_batched and self._batching is None and chunk.size:
            chunk = self._examples_of(chunk)
        return super().write(chunk)

    def _examples_of(self, chunk: Chunk) -> Chunk:
        """Note the bounds and forms of a chunk's batches, and give its examples."""
        rows, batches = _unbatched(chunk)
        if batches is None:
            raise SpecError(
                f"The sources of a batch after row {self.position} do not hold equally many "
                "examples, so it cannot be partitioned.\nSave to a .records file without "
                "partitioned=True, which replays any batch."
            )
        end = self.position
        for batch in batches:
            end += batch[0]
            if not self._is_saved(end, batch):
                self._batches.append((end, batch))
        return replace(chunk, rows=rows, size=end - self.position)

    def _is_saved(self, end: int, batch: list[int]) -> bool:
        """Check whether a commit would keep a batch. An empty one goes with the row after it."""
        return end + (not batch[0]) <= self.saved

    def _write(self, chunk: Chunk) -> None:
        if chunk.rows is None:
            self._empty += range(self._written, self._written + chunk.size)
            self._written += chunk.size
        elif isinstance(chunk.rows, list):
            self._finish_partition()
            for partition in chunk.rows:
                self._written += partition.rows
                self._add(partition)
        else:
            for group, piece in self._by_group(chunk):
                if group not in (None, self._group):
                    self._finish_partition()
                self._group = group
                self._fill(piece, self._partitioning.cut_at(group))

    def _by_group(self, chunk: Chunk) -> Iterator[tuple[int | None, Chunk]]:
        # Going back to groups after a batch of unknown parts would make many tiny partitions.
        self._draft.is_traced &= chunk.runs is not None or not chunk.size
        if chunk.runs is None or not self._draft.is_traced:
            yield None, chunk
            return
        groups = self._partitioning.group_of(chunk.runs.parts)
        firsts = np.flatnonzero(np.diff(groups, prepend=-1))
        starts = np.append(0, chunk.runs.sizes.cumsum())[firsts].tolist()
        bounds = itertools.pairwise([*starts, chunk.size])
        for group, (start, stop) in zip(groups[firsts].tolist(), bounds, strict=True):
            yield group, chunk.rows_between(start, stop)

    def _fill(self, chunk: Chunk, cut_at: int | None) -> None:
        start = 0
        while start < chunk.size:
            if self._open is None:
                self._open, self._next_check = self._folder.start(self.spec, self.nested), 1
                self._open.split.count_from(self._draft.name, self._draft.rows)
            split, stop = self._open.split, chunk.size
            if cut_at:
                # At set numbers of rows, so that the cuts do not depend on the chunks.
                while self._next_check <= split.info.items:
                    self._next_check += 1 + self._next_check // 8
                stop = min(stop, start + self._next_check - split.info.items)
            (piece := chunk.rows_between(start, stop)).write_to(split)
            self._open.keys.add(piece.keys)
            self._written, start = self._written + stop - start, stop
            if cut_at and split.info.items == self._next_check and split.nbytes >= cut_at:
                self._finish_partition()

    def _finish_partition(self) -> None:
        if self._open is not None:
            partition, self._open = self._open.finish(), None
            self._add(partition)

    def _add(self, partition: Partition) -> None:
        self._draft.add(self._folder.receive(partition))
        self._save_places()

    def _save_places(self) -> None:
        self.saved = self._written
        self._draft.empty += self._empty
        self._empty = []
        while self._batches and self._is_saved(*self._batches[0]):
            self._draft.add_batches(self._batches.popleft()[1])

    @property
    def nested(self) -> set[str]:
        joined, writers = self._draft.layout.sources, self._open.split.sources if self._open else []
        found = {name for name in self.spec if joined[name].spec_dtype is object}
        found |= {writer.name for writer in writers if writer.dtype is object}
        return {name for name in found if self.spec[name].dtype is not object}

    def lossy_sources(self, rows: Segment | list[Partition]) -> list[str]:
        if isinstance(rows, list):
            return [name for each in rows for name in each.inexact if name in self.nested]
        # Any of its rows may be the first of a partition, or follow a nested value in one.
        own = self._open.split.lossy_sources(rows) if self._open else []
        later = [n for n in self.nested if not rows.sources[n].at(rows.start, rows.stop)[0].exact]
        return own or later or rows.lossy_heads

    @property
    def items(self) -> int:
        if not self._draft.is_batched:
            return self._draft.rows + self._written - self.saved
        new = self._written // self._batching.size if self._batching else len(self._batches)
        return self._draft.batch_count + new

    @property
    def examples(self) -> int:
        return self._draft.rows

    def add_part_ends(self, ends: Array) -> int:
        self._draft.ends += ends.tolist()
        return len(self._draft.ends)

    def flush(self) -> None:
        self._finish_partition()
        self._save_places()
        while self._batches:
            self._draft.add_batches(self._batches.popleft()[1])
        if self._batching is not None:
            self._cut_batches(self._batching)
            self._draft.empty, self._batching = [], None

    def _cut_batches(self, batching: Batching) -> None:
        """Note the batches that a trailing `Batch` would have made of this save's places."""
        ends = batching.ends
        ends = np.arange(batching.size, self.saved, batching.size) if ends is None else ends
        ends = np.append(ends[ends < self.saved], self.saved)
        sizes = np.diff(ends - np.searchsorted(self._draft.empty, ends), prepend=0)
        joins = [batching.joins.get(name) for name in self.spec]
        flags = [_flag(join, join is object_array) for join in joins]
        for size, equal in itertools.groupby(sizes[sizes > 0].tolist()):
            self._draft.add_batches([size, *flags], len(list(equal)))

    def finish(self, failures: Sequence[Skipped], parts: Array | None) -> None:
        self._draft.finish(failures, parts)

    def close(self) -> None:
        if self._open is not None:
            self._open.abandon()


def _unbatched(chunk: Chunk) -> tuple[Block | Segment, list[list[int]] | None]:
    """Return the examples in some batches, and each one's size and flags, if all have a size."""
    if isinstance(segment := chunk.rows, Segment):
        if not segment.is_even:
            return segment, None
        sources = segment.batches()
        sizes = np.diff(sources[0].bounds)
        flags: list[Any] = [
            np.full(len(sizes), IF_DENSE) if each.join in (list, tuple) else each.saved
            for each in sources
        ]
        return segment, np.column_stack([sizes, *flags]).tolist()
    (batch,) = chunk.items()
    lengths: set[Any] = set(map(batch_size, batch)) if isinstance(batch, tuple | list) else set()
    if len(lengths) != 1 or None in lengths:
        return Block([]), None
    flags = [_flag(type(each), is_object_array(each)) for each in batch]
    return Block(columns=tuple(map(_promoted, batch))), [[*lengths, *flags]]


def _promoted(batch: Any) -> Any:
    """Make floats of the ints in a list of numbers that has both, as a joined store does."""
    is_mixed = type(batch) in (list, tuple) and leaf_types(batch) == {int, float}
    return array.tolist() if is_mixed and (array := as_array(batch)) is not None else batch


def _flag(maker: Any, holds_objects: bool) -> int:
    return IF_DENSE if maker in (list, tuple) else int(not holds_objects)
