"""Whole datasets as `Rows`, whose examples and batches are tuples with a value for each source."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fuel_stream.core.batches import joined, take
from fuel_stream.core.rows import RowNumbers, Rows, row_array
from fuel_stream.core.values import Array, Item
from fuel_stream.datasets.base import Dataset
from fuel_stream.storage.reading.selection import Selection


class DatasetRows(Rows):
    """Some sources of any indexable dataset, with one request for each batch."""

    def __init__(self, dataset: Dataset, sources: Sequence[str]) -> None:
        self.dataset, self.sources = dataset._narrowed(sources), sources
        self.shape, self.dtype = (len(dataset),), np.dtype(object)

    def take(self, rows: RowNumbers, out: Array | None = None) -> Item:
        return self._read(self._request(rows))

    def example(self, row: int) -> Item:
        return self._read(row)

    def read(self, state: Any, rows: int | RowNumbers, padded: Sequence[str] = ()) -> Item:
        """Read from the dataset while it is open. `padded` sources may come as `PaddedRows`."""
        if isinstance(rows, int):
            return self._chosen(self.dataset.get_data(state, rows))
        item = self.dataset.get_padded(padded, rows) if padded else None
        return self._chosen(item or self.dataset.get_data(state, self._request(rows)))

    def _request(self, rows: RowNumbers) -> RowNumbers | list[int]:
        return rows if self.dataset.takes_arrays else row_array(rows).tolist()

    def _read(self, request: int | RowNumbers | list[int]) -> Item:
        return self._chosen(self.dataset[request])

    def _chosen(self, item: Item) -> Item:
        values = dict(zip(self.dataset.sources, item, strict=True))
        return tuple([values[name] for name in self.sources])

    def prefetch(self, rows: RowNumbers) -> None:
        self.dataset.prefetch_rows(rows)

    @cached_property
    def block_rows(self) -> int | None:
        return self.dataset.stored_block_rows


def first_alike(datasets: Sequence[Any]) -> list[int]:
    """Give each dataset the number of the first that shows the rows of the same data."""
    firsts: dict[Any, int] = {}
    return [firsts.setdefault(_beneath(each), number) for number, each in enumerate(datasets)]


def _beneath(dataset: Any) -> Any:
    # A subclass may have attributes of these names for its own purposes.
    inner, selection = map(vars(dataset).get, ("datasets", "_selection"))
    if type(inner) is tuple and len(inner) == 1 and isinstance(inner[0], Dataset):
        return _beneath(inner[0])
    is_store = isinstance(selection, Selection)
    return (dataset._selection.identity, dataset.which_sets) if is_store else id(dataset)


def checked_datasets(
    given: Iterable[Dataset], owner: str, order: str, transformer: str
) -> tuple[Dataset, ...]:
    """Check the argument of a dataset that is made of others."""
    if isinstance(given, Dataset):
        raise TypeError(f"{owner} needs a list of datasets, not a single one.")
    datasets = tuple(given)
    if not datasets:
        raise ValueError(f"{owner} needs at least one dataset.")
    for number, dataset in enumerate(datasets):
        if not isinstance(dataset, Dataset) or not dataset.takes_rows:
            raise TypeError(
                f"Dataset {number} is a {type(dataset).__name__}, not an indexable dataset. "
                f"To read streams {order}, use the transformer {transformer}."
            )
    return datasets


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
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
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
        # NumPy sorts small ints by radix.
        order = owners.astype(np.min_scalar_type(len(self._parts))).argsort(kind="stable")
        numbers, firsts = np.unique(owners[order], return_index=True)
        groups = np.split((rows - self._edges[owners])[order], firsts[1:])
        # An empty batch gets its dtypes from the first part.
        parts = [self._parts[number] for number in numbers.tolist() or [0]]
        return zip(parts, groups, strict=True), order

    @cached_property
    def block_rows(self) -> int | None:
        return max(self._parts, key=len).block_rows
