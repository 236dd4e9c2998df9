"""What a save moves from the pipeline to the store: consecutive rows, and where they came from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fuel_stream.core.values import Array, Item, examples_of
from fuel_stream.storage.partitioned.partition import Partition
from fuel_stream.storage.writing.batcher import Batcher
from fuel_stream.storage.writing.segment import Segment
from fuel_stream.storage.writing.split import SplitWriter
from fuel_stream.streams.loop import Block
from fuel_stream.streams.origins import Origin, RowOrigins


class Runs(NamedTuple):
    """The parts that consecutive examples came from, and how many came from each.

    A run of none says that its part has been read.
    """

    parts: Array
    sizes: Array

    @classmethod
    def of(cls, origins: Sequence[Origin], part_ends: Array | None) -> "Runs":
        """Trace a reader's records to their files, or rows to the parts that end at these."""
        keys = origins.rows if isinstance(origins, RowOrigins) else None
        ends = (origins[0][1], origins[-1][1])
        if part_ends is None:
            first, last = ends[0][0], ends[1][0]
        else:
            first, last = part_ends.searchsorted(ends, "right").tolist()
        # Parts are read one after another, so all between two rows of one part are of that part.
        if first == last:
            return cls(np.array([first]), np.array([len(origins)]))
        keys = [key for _, key in origins] if keys is None else keys
        if part_ends is None:
            parts = np.array([key[0] for key in keys])
        else:
            rows = np.arange(keys.start, keys.stop, keys.step) if type(keys) is range else keys
            parts = part_ends.searchsorted(rows, "right")
        firsts = np.flatnonzero(np.diff(parts, prepend=-1))
        return cls(parts[firsts], np.diff(firsts, append=len(parts)))

    @classmethod
    def empty(cls, part: int) -> "Runs":
        return cls(np.array([part]), np.array([0]))

    @classmethod
    def joined(cls, runs: Sequence["Runs"]) -> "Runs":
        parts, sizes = (np.concatenate(each) for each in zip(*runs, strict=True))
        firsts = np.flatnonzero(np.diff(parts, prepend=-1))
        return cls(parts[firsts], np.add.reduceat(sizes, firsts))

    def between(self, start: int, stop: int) -> "Runs":
        """Return the runs of some examples. One of none goes with the example before it."""
        ends = self.sizes.cumsum()
        sizes = np.diff(ends.clip(start, stop), prepend=start)
        is_inside = ((ends > start) | (start == 0)) & (ends <= stop)
        is_kept = (sizes > 0) | is_inside
        return Runs(self.parts[is_kept], sizes[is_kept])


@dataclass
class Chunk:
    """Some consecutive items of a split, or none.

    Attributes
    ----------
    rows
        As the pipeline gave them, as a segment, or as finished partitions. None stands for `size`
        places in batches, whose examples have been skipped.
    size
        The number of items.
    runs
        None if the parts are not known.
    keys
        One for each example; None if they are not known, or are in the partitions.
    label
        That of the last record that a reader has read for it.
    last_batch
        The examples in the last item, if items are batches.
    mark, end_mark
        JSON from which a save can compute this chunk and all later ones again; or only the later.
    """

    rows: Block | Segment | list[Partition] | None
    size: int
    runs: Runs | None = None
    keys: Array | None = None
    label: Any = None
    last_batch: int | None = None
    mark: dict[str, Any] | None = None
    end_mark: dict[str, Any] | None = None

    def between(self, start: int, stop: int) -> "Chunk":
        """Return some of the examples, or of the empty places."""
        if (start, stop) == (0, self.size):
            return self
        if self.rows is None:
            return replace(self, size=stop - start, mark=None)
        piece = self.rows_between(start, stop)
        runs = piece.runs = self.runs and self.runs.between(start, stop)
        if runs and self.runs and runs.parts[-1] == self.runs.parts[-1]:
            piece.label = self.label
        return piece

    def rows_between(self, start: int, stop: int) -> "Chunk":
        """Return some of the examples with their keys, but not their parts."""
        rows = self.rows
        if (start, stop) == (0, self.size) or rows is None:
            return Chunk(rows, stop - start, keys=self.keys)
        assert not isinstance(rows, list)
        if isinstance(rows, Segment):
            rows = rows[start:stop]
        elif rows.columns is None:
            rows = Block(rows.items[start:stop])
        else:
            rows = Block(columns=tuple([_slice(column, start, stop) for column in rows.columns]))
        keys = None if self.keys is None else self.keys[start:stop]
        return Chunk(rows, stop - start, keys=keys, last_batch=self.last_batch)

    def items(self) -> list[Item]:
        """List the items of a chunk that has been computed in this process."""
        block = self.rows
        assert isinstance(block, Block)
        if block.columns is None:
            return block.items
        return list(zip(*map(examples_of, block.columns), strict=True))

    def write_to(self, writer: SplitWriter | Batcher) -> None:
        rows = self.rows
        if isinstance(rows, Segment):
            writer.append(rows)
        elif isinstance(rows, Block) and rows.columns is not None:
            writer.add_examples(rows.columns)
        elif isinstance(rows, Block):
            writer.add_items(rows.items)
        elif self.size:
            assert isinstance(writer, Batcher)
            writer.leave_out(self.size)


def _slice(column: Any, start: int, stop: int) -> Any:
    return (column if hasattr(column, "__getitem__") else examples_of(column))[start:stop]
