"""Writes examples into a batched split, as the batches that `Batch` would have made of them."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from fuel_stream.core.values import Array, Item, batch_length, columns_of, stack
from fuel_stream.storage.writing.batches import Batches
from fuel_stream.storage.writing.copying import Inexact
from fuel_stream.storage.writing.rows import Join, SourceRows, joined
from fuel_stream.storage.writing.segment import Segment
from fuel_stream.storage.writing.split import SplitWriter


class Batcher:
    """Cuts examples into batches for a split.

    Parameters
    ----------
    sizes
        The size of every batch, or of each in turn. Examples after the last are dropped.
    joins
        `list`, `tuple` or `object_array`, for each source whose batches are made by that.

    Attributes
    ----------
    held
        The examples that wait for their batch to fill. The split does not count them yet.
    """

    def __init__(
        self, split: SplitWriter, sizes: int | Iterator[int], joins: Mapping[str, Join]
    ) -> None:
        self.split, self._sizes = split, sizes
        self._joins = [joins.get(name, stack) for name in split.info.parts]
        self.held: list[Item] = []
        # The places that are left in the present batch, or 0 between batches.
        self._room = 0

    def add_items(self, examples: Sequence[Item]) -> None:
        if not self.split.are_items(examples):
            for example in examples:
                self.split.check_item(example)
        if len(examples) < self._room:
            self.held += map(tuple, examples)
            self._room -= len(examples)
        elif examples:
            self.add_examples(columns_of(examples))

    def add_examples(self, columns: Sequence[object]) -> None:
        """Add examples that are given as a column for each source."""
        if len(lengths := set(map(batch_length, columns))) != 1:
            raise ValueError(f"Columns must be equally long, but their lengths are {lengths}.")
        self._add(self.split.rows_of(columns), 0, lengths.pop())

    def lossy_sources(self, segment: Segment) -> list[str]:
        # The batch with the first nested value would nest some of the rows before it.
        return self.split.lossy_sources(segment) + segment.lossy_heads

    def append(self, segment: Segment) -> None:
        """Add a segment's examples; or raise `Inexact`, with nothing written."""
        if lossy := segment.lossy_heads:
            raise Inexact(lossy[0])
        columns = self.split.admit(segment, keeps_form=segment.batched)
        self._add(columns, segment.start, segment.stop)

    def leave_out(self, count: int) -> None:
        """Leave the next places empty, so that their batches come out shorter."""
        count -= (used := min(count, self._room))
        self._use(used)
        if count:
            self._cut(0, count)

    def flush(self) -> None:
        """Write the held examples as a batch, however short."""
        examples, self.held, self._room = self.held, [], 0
        if examples:
            columns = zip(*examples, strict=True)
            self.split.add(*zip(*map(joined, columns, self._joins), strict=True))

    def _use(self, places: int) -> None:
        self._room -= places
        if not self._room:
            self.flush()

    def _add(self, columns: list[SourceRows], start: int, stop: int) -> None:
        middle = min(start + self._room, stop)
        self._hold(columns, start, middle)
        self._use(middle - start)
        if middle == stop:
            return
        bounds = self._cut(middle, stop)
        if len(bounds) > 1:
            pairs = zip(columns, self._joins, strict=True)
            self.split.write_batches([Batches(rows, bounds, join) for rows, join in pairs])
        if self._room:
            self._hold(columns, int(bounds[-1]), stop)

    def _hold(self, columns: list[SourceRows], start: int, stop: int) -> None:
        if start < stop:
            self.held += zip(*(rows.examples(start, stop) for rows in columns), strict=True)

    def _cut(self, start: int, stop: int) -> Array:
        """Return the bounds of the whole batches in a range, and begin a batch for the rest."""
        if not isinstance(self._sizes, Iterator):
            self._room = (start - stop) % self._sizes
            return np.arange(start, stop + 1, self._sizes)
        bounds = [start]
        for size in self._sizes:
            if bounds[-1] + size > stop:
                self._room = bounds[-1] + size - stop
                break
            bounds.append(bounds[-1] + size)
            if bounds[-1] == stop:
                break
        return np.array(bounds)
