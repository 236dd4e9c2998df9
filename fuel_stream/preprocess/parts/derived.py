"""Parts that follow from a store's, from another dataset's, or from a size."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from fuel_stream.core.keys import KEY, are_pinned, number_keys, scrambled
from fuel_stream.core.rows import row_array
from fuel_stream.core.values import Array
from fuel_stream.datasets import PreprocessedDataset
from fuel_stream.datasets.pairing import keys_in_runs
from fuel_stream.datasets.views import SelectedDataset
from fuel_stream.preprocess.parts.base import ROWS_AT_ONCE, Parts, usual_row_bytes
from fuel_stream.preprocess.row_digests import joined_digests, row_digests
from fuel_stream.storage.reading.provenance import (
    FAILED,
    FIRST_KEY,
    IDENTITY,
    PART_COLUMNS,
    StoredParts,
)


class StoreParts(Parts):
    """The parts of a store, which are identified by the rows that it holds for them."""

    def __init__(self, dataset: PreprocessedDataset, stored: StoredParts) -> None:
        super().__init__(dataset)
        self._stored = stored.with_rows()

    def __len__(self) -> int:
        return len(self.ends)

    @property
    def ends(self) -> Array:
        return self._stored.ends

    @functools.cached_property
    def table(self) -> Array:
        selection, table = self.dataset._selection, self._stored.table.copy()
        reads = [selection.views[name].take for name in self.dataset.sources]
        digests = [row_digests(read, self.ends, selection.rows_at_once) for read in reads]
        table[:, IDENTITY], table[:, FAILED] = joined_digests(*digests), 0
        table[:, FIRST_KEY] = self.first_keys()
        # A blank line that is added to a file changes its later rows' keys, but not their values.
        # So the identity also covers each row's key, counted from the first of its part.
        places = np.zeros(len(self), KEY)
        for run, keys in keys_in_runs(self.dataset):
            parts = self.ends.searchsorted(rows := row_array(run), "right")
            steps = (keys - table[parts, FIRST_KEY]) * ~are_pinned(keys)
            np.add.at(places, parts, steps * scrambled(number_keys(self.ends[parts] - rows)))
        table[:, IDENTITY] ^= places[:, None]
        return table

    @property
    def sizes(self) -> Array:
        return self._stored.sizes * usual_row_bytes(self.dataset)

    def find(self, where: str) -> int | None:
        row = where.removeprefix("row ")
        return int(self.ends.searchsorted(int(row), "right")) if row.isdecimal() else None


class SelectedParts(Parts):
    """What a view has of each part of a dataset. It takes the rows of one part together."""

    def __init__(self, dataset: SelectedDataset, whole: Parts, whole_ends: Array) -> None:
        super().__init__(dataset)
        rows = row_array(dataset.rows)
        owners = whole_ends.searchsorted(rows, "right")
        firsts = np.flatnonzero(np.diff(owners, prepend=-1))
        self._numbers, self._offsets = owners[firsts], rows - np.append(0, whole_ends)[owners]
        self._whole, self._ends = whole, np.append(firsts[1:], len(rows))

    def __len__(self) -> int:
        return len(self._numbers)

    @property
    def ends(self) -> Array:
        return self._ends

    def files(self, numbers: Iterable[int]) -> list[str]:
        return self._whole.files(self._numbers[list(numbers)].tolist())

    @functools.cached_property
    def table(self) -> Array:
        table: Array = self._whole.table[self._numbers]
        chosen = row_digests(self._offsets.__getitem__, self.ends, ROWS_AT_ONCE)
        table[:, IDENTITY] = joined_digests(table[:, IDENTITY], chosen)
        table[:, FIRST_KEY] = self.first_keys()
        return table

    @property
    def sizes(self) -> Array:
        return self._whole.sizes[self._numbers]

    def arguments(self) -> dict[str, Any]:
        own = {name: value for name, value in super().arguments().items() if name != "rows"}
        return {**own, "dataset": self._whole.arguments()}

    @functools.cached_property
    def _places(self) -> dict[int | None, int]:
        return {number: place for place, number in enumerate(self._numbers.tolist())}

    def find(self, where: str) -> int | None:
        # A part that is left out is not one of the kept or computed ones.
        number = self._whole.find(where)
        return None if number is None else self._places.get(number, -1)


class EvenParts(Parts):
    """Equal runs of rows, of about so many bytes. They serve only to cut partitions."""

    def __init__(self, dataset: Any, nbytes: int) -> None:
        super().__init__(dataset)
        self._nbytes, step = nbytes, max(nbytes // usual_row_bytes(dataset), 1)
        self._ends: Array = np.append(np.arange(step, len(dataset), step), len(dataset))

    def __len__(self) -> int:
        return len(self._ends)

    @property
    def ends(self) -> Array:
        return self._ends

    @property
    def table(self) -> Array:
        return np.zeros((len(self), PART_COLUMNS), "<u8")

    @property
    def sizes(self) -> Array:
        return np.full(len(self), self._nbytes)

    def find(self, where: str) -> None:
        return None
