"""A part for each row of a table."""

import functools
import json
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from fuel_stream.core.declarations import LEFT_OUT
from fuel_stream.core.keys import text_digests
from fuel_stream.core.tables import printable
from fuel_stream.core.values import Array, bytes_in, ceil_div
from fuel_stream.datasets import IndexableDataset
from fuel_stream.datasets.rows import DatasetRows
from fuel_stream.fingerprint import describe
from fuel_stream.fingerprint.snapshot import statuses
from fuel_stream.preprocess.parts.base import (
    ROWS_AT_ONCE,
    Parts,
    file_digests,
    rounded_size,
    with_dtypes,
)
from fuel_stream.preprocess.row_digests import joined_digests, row_digests
from fuel_stream.readers.file_contents import FileContents
from fuel_stream.storage.reading.provenance import (
    CONTENT,
    FIRST_KEY,
    IDENTITY,
    PART_COLUMNS,
    PATH,
)

_BYTES_AT_ONCE = 8 << 20


class RowParts(Parts):
    """A part for each row of a table, which is known by its values and its files' contents."""

    def __init__(self, dataset: Any, files: dict[str, FileContents]) -> None:
        super().__init__(dataset)
        self._files, self._columns = files, [each.paths for each in files.values()]

    def __len__(self) -> int:
        return len(self.dataset)

    @functools.cached_property
    def ends(self) -> Array:
        return np.arange(1, len(self) + 1)

    def files(self, numbers: Iterable[int]) -> list[str]:
        return [paths[number] for number in numbers for paths in self._columns]

    def _values(self) -> Iterator[tuple[Callable[[range], Any], int]]:
        """Give each source that is no file as a function that reads it, and a row's size."""
        for name in self.dataset.sources:
            if name not in self._files:
                read = functools.partial(_read_values, DatasetRows(self.dataset, (name,)))
                yield read, max(bytes_in(read(range(1))), 1)

    @functools.cached_property
    def table(self) -> Array:
        table = np.zeros((len(self), PART_COLUMNS), "<u8")
        contents = list(map(file_digests, self._columns))
        values = [
            row_digests(
                read, self.ends, min(ceil_div(_BYTES_AT_ONCE, size), ROWS_AT_ONCE), _described
            )
            for read, size in self._values()
        ]
        table[:, IDENTITY] = joined_digests(*contents, *values)
        table[:, FIRST_KEY] = self.first_keys()
        if contents:
            table[:, PATH], table[:, CONTENT] = text_digests(self._columns[0]), contents[0][:, 0]
        else:
            # Equal values under other names are no sign of the same table.
            names = text_digests([repr(self.dataset.sources)])
            table[:, PATH] = table[:, CONTENT] = table[:, IDENTITY][:, 0] ^ names
        return table

    @property
    def sizes(self) -> Array:
        own = rounded_size(sum(size for _, size in self._values()))
        files = (statuses(paths)[:, 2].astype(np.int64) for paths in self._columns)
        return sum(files, np.full(len(self), own))

    def arguments(self) -> dict[str, Any]:
        own = {name: value for name, value in super().arguments().items() if name != "datasets"}
        optional = [name for name, files in self._files.items() if files.is_optional]
        return with_dtypes(own | {"optional": optional or LEFT_OUT}, self.dataset)

    @functools.cached_property
    def _numbers(self) -> dict[str, int]:
        has_one_file = isinstance(self.dataset, IndexableDataset) and self._columns
        return {printable(p): n for n, p in enumerate(self._columns[0])} if has_one_file else {}

    def find(self, where: str) -> int | None:
        row = where.rpartition(", ")[2].removeprefix("row ")
        return self._numbers.get(where, int(row) if row.isdecimal() else None)


def _read_values(source: DatasetRows, rows: range) -> Any:
    (values,) = source.take(rows)
    # One longer text widens an array, and leaves the other rows as they were.
    return (
        values.tolist() if isinstance(values, np.ndarray) and values.dtype.kind == "U" else values
    )


def _described(value: Any) -> bytes:
    """Know an object by its class's code too. One that cannot be compared is like no other."""
    found = describe(value)
    return os.urandom(16) if found.unknown else json.dumps(found.facts, sort_keys=True).encode()
