"""A part for each input file."""

import contextlib
import functools
import itertools
import pickle
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from fuel_stream.core.keys import text_digests
from fuel_stream.core.tables import printable
from fuel_stream.core.values import Array, object_array
from fuel_stream.fingerprint.snapshot import statuses
from fuel_stream.preprocess.parts.base import (
    ROWS_AT_ONCE,
    Parts,
    file_digests,
    with_dtypes,
)
from fuel_stream.preprocess.row_digests import joined_digests, row_digests
from fuel_stream.storage.reading.provenance import (
    CONTENT,
    FIRST_KEY,
    IDENTITY,
    PART_COLUMNS,
    PATH,
)


class _FileParts(Parts):
    """A part for each file of a dataset that is read in order, or has known rows in each."""

    def __init__(self, dataset: Any, paths: Sequence[str], ends: Array | None = None) -> None:
        super().__init__(dataset)
        self._paths, self._ends = paths, ends

    def __len__(self) -> int:
        return len(self._paths)

    @property
    def ends(self) -> Array | None:
        return self._ends

    def files(self, numbers: Iterable[int]) -> list[str]:
        return [self._paths[number] for number in numbers]

    @property
    def sizes(self) -> Array:
        return statuses(self._paths)[:, 2].astype(np.int64)  # type: ignore[no-any-return]

    @functools.cached_property
    def table(self) -> Array:
        contents, table = file_digests(self._paths), np.zeros((len(self), PART_COLUMNS), "<u8")
        table[:, IDENTITY], table[:, CONTENT] = self._identities(contents), contents[:, 0]
        table[:, PATH], table[:, FIRST_KEY] = text_digests(self._paths), self.first_keys()
        return table

    def _identities(self, contents: Array) -> Array:
        return contents

    def arguments(self) -> dict[str, Any]:
        return with_dtypes(super().arguments(), self.dataset)

    @functools.cached_property
    def _numbers(self) -> dict[str, int]:
        return {printable(path): number for number, path in enumerate(self._paths)}

    def find(self, where: str) -> int | None:
        # The path may be followed by a line, a row or a member.
        while where and where not in self._numbers:
            where = where.rpartition(", ")[0]
        return self._numbers.get(where)


class ReaderParts(_FileParts):
    """The files of a dataset that is read in order."""

    def first_keys(self) -> Array:
        return self.dataset.row_keys([(number, 0) for number in range(len(self))])  # type: ignore[no-any-return]

    def starts(self, number: int, most: int | None) -> Iterator[tuple[Any, str]]:
        """Yield the label of each of a file's first records, and a digest of all up to that one."""
        import xxhash

        hasher, path = xxhash.xxh3_128(), self._paths[number]
        if file_digests([path])[0, 0] != self.table[number, CONTENT]:
            return
        records = self.dataset.open().read_part(path, None)
        # A broken file has only as many as come before the break.
        with contextlib.closing(records), contextlib.suppress(Exception):
            for record in itertools.islice(records, most):
                hasher.update(pickle.dumps(record))
                yield record[1], hasher.hexdigest()


class ParquetParts(_FileParts):
    """A file's rows also hold the values that its Hive folders name."""

    def _identities(self, contents: Array) -> Array:
        files, sources = self.dataset._places._files, self.dataset.sources
        if not any(name in file.partition for file in files for name in sources):
            return contents
        values = object_array([repr(list(map(file.partition.get, sources))) for file in files])
        ends = np.arange(1, len(self) + 1)
        named = row_digests(lambda rows: values[rows.start : rows.stop], ends, ROWS_AT_ONCE)
        return joined_digests(contents, named)
