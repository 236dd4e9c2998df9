"""Whole datasets as `Rows`, whose examples and batches are tuples with a value for each source."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from fuel_stream.core.batches import joined, take
from fuel_stream.core.rows import RowNumbers, Rows, row_array
from fuel_stream.core.values import Array, Item
from fuel_stream.datasets.base import Dataset


class DatasetRows(Rows):
    """Some sources of any indexable dataset, with one request for each batch."""

    def __init__(self, dataset: Dataset, sources: Sequence[str]) -> None:
        self.dataset, self.sources = dataset, sources
        self.shape, self.dtype = (len(dataset),), np.dtype(object)

    def take(self, rows: RowNumbers, out: Array | None = None) -> Item:
        return self._read(rows if self.dataset.takes_arrays else row_array(rows).tolist())

    def example(self, row: int) -> Item:
        return self._read(row)

    def _read(self, request: int | RowNumbers | list[int]) -> Item:
        values = dict(zip(self.dataset.sources, self.dataset[request], strict=True))
        return tuple([values[name] for name in self.sources])

    def prefetch(self, rows: RowNumbers) -> None:
        self.dataset.prefetch_rows(rows)

    @cached_property
    def block_rows(self) -> int | None:
        return self.dataset.rows_per_block


class ConcatenatedRows(Rows):
    """The rows of several parts, one after another. A batch is one read of each part in it.

    `is_ragged` has the parts' sources in order, and tells which differ in shape between parts.
    """

    def __init__(self, parts: Sequence[Rows], is_ragged: Mapping[str, bool]) -> None:
        self._parts, self._is_ragged = parts, is_ragged
        self._edges = np.cumsum([0, *map(len, parts)])
        self.shape, self.dtype = (int(self._edges[-1]),), np.dtype(object)

    def take(self, rows: RowNumbers, out: Array | None = None) -> Item:
        groups, order = self._by_part(row_array(rows))
        columns = zip(*[part.take(own) for part, own in groups], strict=True)
        sources = zip(self._is_ragged.items(), columns, strict=True)
        batches = (joined(name, parts, is_ragged) for (name, is_ragged), parts in sources)
        if (order[1:] > order[:-1]).all():
            return tuple(batches)
        places = order.argsort()
        return tuple([take(batch, places) for batch in batches])

    def example(self, row: int) -> Item:
        number = int(self._edges.searchsorted(row, "right")) - 1
        example: Item = self._parts[number].example(row - int(self._edges[number]))
        return example

    def prefetch(self, rows: RowNumbers) -> None:
        for part, own in self._by_part(row_array(rows))[0]:
            part.prefetch(own)

    def _by_part(self, rows: Array) -> tuple[Iterator[tuple[Rows, Array]], Array]:
        """Give each part with its own rows, and where those rows were in the request."""
        owners = self._edges.searchsorted(rows, "right") - 1
        order = owners.argsort(kind="stable")
        numbers, firsts = np.unique(owners[order], return_index=True)
        groups = np.split((rows - self._edges[owners])[order], firsts[1:])
        # An empty batch gets its dtypes from the first part.
        parts = [self._parts[number] for number in numbers.tolist() or [0]]
        return zip(parts, groups, strict=True), order

    @cached_property
    def block_rows(self) -> int | None:
        return max(self._parts, key=len).block_rows
