"""A dataset as parts, each of which is one input file's examples or one row of a table."""

import contextlib
import functools
import itertools
import json
import math
import os
import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from fuel_stream.core.declarations import LEFT_OUT, is_own_code
from fuel_stream.core.keys import KEY, are_pinned, number_keys, scrambled
from fuel_stream.core.reader import Reader
from fuel_stream.core.rows import row_array
from fuel_stream.core.spec import declared_spec
from fuel_stream.core.tables import printable
from fuel_stream.core.values import Array, bytes_in, object_array
from fuel_stream.datasets import IndexableDataset, ParquetDataset, PreprocessedDataset
from fuel_stream.datasets.pairing import keys_in_runs
from fuel_stream.datasets.rows import DatasetRows
from fuel_stream.datasets.views import SelectedDataset
from fuel_stream.datasets.with_files import DatasetWithFiles, file_sources
from fuel_stream.fingerprint import content_digests, describe
from fuel_stream.fingerprint.hooks import described
from fuel_stream.fingerprint.snapshot import statuses
from fuel_stream.preprocess.row_digests import joined_digests, row_digests
from fuel_stream.readers.arrow import ArrowColumn
from fuel_stream.readers.file_contents import FileContents
from fuel_stream.readers.pandas import PandasArray
from fuel_stream.storage.reading.provenance import (
    CONTENT,
    FAILED,
    FIRST_KEY,
    IDENTITY,
    PART_COLUMNS,
    PATH,
    StoredParts,
)

# What follows from the files in a dataset's description, and so changes with them.
_FROM_FILES = {
    *("files", "indexables", "store id", "classes", "partitions"),
    *("num_examples", "example_iteration_scheme"),
}
_ROWS_AT_ONCE = 4096
_BYTES_AT_ONCE = 8 << 20
_IN_MEMORY = (list, tuple, range, np.ndarray, PandasArray, ArrowColumn, FileContents)
_ROWS_MEASURED = 64


class Parts(ABC):
    """The parts of a dataset. Nothing is read until `table` is asked for."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def ends(self) -> Array | None:
        """The dataset's row at which each part ends; None if it is not read by row."""

    @property
    @abstractmethod
    def table(self) -> Array:
        """A row for each part, with the columns that a store keeps."""

    @abstractmethod
    def find(self, where: str) -> int | None:
        """Give the number of the part that a failure's place names."""

    def files(self, numbers: Iterable[int]) -> list[str]:
        """List the files that some parts are read from; none for a store."""
        return []

    @property
    @abstractmethod
    def sizes(self) -> Array:
        """The bytes of each part."""

    def first_keys(self) -> Array:
        """Give the key of each part's first row, from which those of its other rows count on."""
        assert self.ends is not None
        starts = np.append(0, self.ends[:-1]).clip(max=len(self.dataset) - 1)
        return self.dataset.row_keys(starts)  # type: ignore[no-any-return]

    def arguments(self) -> dict[str, Any]:
        """Give all that decides the dataset's examples, other than its parts."""
        dataset = self.dataset
        own = {n: v for n, v in sorted(described(dataset).items()) if n not in _FROM_FILES}
        return {"(class)": type(dataset), "(sources)": dataset.sources, **own}

    def digest(self, count: int | None = None) -> str:
        """Digest the identities of the first so many parts, or of all."""
        import xxhash

        return xxhash.xxh3_128_hexdigest(self.table[:count, IDENTITY].tobytes())


def _contents(paths: Sequence[str]) -> Array:
    return content_digests(paths).view("<u8").reshape(-1, 2)


def _digests(texts: Sequence[str]) -> Array:
    import xxhash

    encoded = (text.encode(errors="surrogatepass") for text in texts)
    return np.fromiter(map(xxhash.xxh3_64_intdigest, encoded), "<u8", len(texts))


def _with_dtypes(arguments: dict[str, Any], dataset: Any) -> dict[str, Any]:
    # One file with a null changes the dtype of a Parquet column in all the others.
    return {**arguments, "dtypes": [str(spec.dtype) for spec in declared_spec(dataset).values()]}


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
        contents, table = _contents(self._paths), np.zeros((len(self), PART_COLUMNS), "<u8")
        table[:, IDENTITY], table[:, CONTENT] = self._identities(contents), contents[:, 0]
        table[:, PATH], table[:, FIRST_KEY] = _digests(self._paths), self.first_keys()
        return table

    def _identities(self, contents: Array) -> Array:
        return contents

    def arguments(self) -> dict[str, Any]:
        return _with_dtypes(super().arguments(), self.dataset)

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
        if content_digests([path]).view("<u8")[0] != self.table[number, CONTENT]:
            return
        records = self.dataset.open().read_part(path, None)
        # A broken file has only as many as come before the break.
        with contextlib.closing(records), contextlib.suppress(Exception):
            for record in itertools.islice(records, most):
                hasher.update(pickle.dumps(record))
                yield record[1], hasher.hexdigest()


class _RowParts(Parts):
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
        table, contents = (
            np.zeros((len(self), PART_COLUMNS), "<u8"),
            [*map(_contents, self._columns)],
        )
        values = [
            row_digests(read, self.ends, min(-(-_BYTES_AT_ONCE // size), _ROWS_AT_ONCE), _described)
            for read, size in self._values()
        ]
        table[:, IDENTITY] = joined_digests(*contents, *values)
        table[:, FIRST_KEY] = self.first_keys()
        if contents:
            table[:, PATH], table[:, CONTENT] = _digests(self._columns[0]), contents[0][:, 0]
        else:
            # Equal values under other names are no sign of the same table.
            names = _digests([repr(self.dataset.sources)])
            table[:, PATH] = table[:, CONTENT] = table[:, IDENTITY][:, 0] ^ names
        return table

    @property
    def sizes(self) -> Array:
        own = _rounded(sum(size for _, size in self._values()))
        files = (statuses(paths)[:, 2].astype(np.int64) for paths in self._columns)
        return sum(files, np.full(len(self), own))

    def arguments(self) -> dict[str, Any]:
        own = {name: value for name, value in super().arguments().items() if name != "datasets"}
        optional = [name for name, files in self._files.items() if files.is_optional]
        return _with_dtypes(own | {"optional": optional or LEFT_OUT}, self.dataset)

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


class _ParquetParts(_FileParts):
    """A file's rows also hold the values that its Hive folders name."""

    def _identities(self, contents: Array) -> Array:
        files, sources = self.dataset._places._files, self.dataset.sources
        if not any(name in file.partition for file in files for name in sources):
            return contents
        values = object_array([repr(list(map(file.partition.get, sources))) for file in files])
        ends = np.arange(1, len(self) + 1)
        named = row_digests(lambda rows: values[rows.start : rows.stop], ends, _ROWS_AT_ONCE)
        return joined_digests(contents, named)


class _StoreParts(Parts):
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
        # Equal rows have other keys once a line before them has come or gone.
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


class _SelectedParts(Parts):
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
        chosen = row_digests(self._offsets.__getitem__, self.ends, _ROWS_AT_ONCE)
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


def usual_row_bytes(dataset: Any) -> int:
    rows = np.unique(np.linspace(0, len(dataset) - 1, _ROWS_MEASURED).astype(np.int64)).tolist()
    return _rounded(sum(bytes_in(dataset[row]) for row in rows) / len(rows))


def _rounded(size: float) -> int:
    """Round a size to a power of two, which seldom changes as a dataset grows."""
    return 1 << round(math.log2(max(size, 1)))


def parts_of(dataset: Any, state: Any = None, *, in_memory: bool = False) -> Parts | None:
    """Give a dataset's parts, if it has any. `state` is what its ``open`` gave.

    `in_memory` says whether a table without files is worth a digest for each row.
    """
    # A subclass's own reading may draw on anything, such as a file's place in the list.
    methods = (type(dataset).get_data, type(dataset).open)
    if not all(map(is_own_code, methods)):
        return None
    if isinstance(state, Reader):
        return ReaderParts(dataset, dataset.files)
    if not dataset.length_if_known:
        return None
    if isinstance(dataset, PreprocessedDataset):
        stored = dataset._selection.parts()
        return None if stored is None else _StoreParts(dataset, stored)
    if isinstance(dataset, ParquetDataset):
        facts = dataset._places._files
        paths, sizes = [file.path for file in facts], [sum(file.group_sizes) for file in facts]
        is_whole = sum(sizes) == len(dataset)
        return _ParquetParts(dataset, paths, np.cumsum(sizes)) if is_whole else None
    if isinstance(dataset, SelectedDataset):
        whole = parts_of(dataset.dataset, in_memory=in_memory)
        if whole is None or whole.ends is None:
            return None
        is_by_row = len(whole) == len(dataset.dataset) and (np.diff(whole.ends) == 1).all()
        if not is_by_row and (np.diff(row_array(dataset.rows)) < 0).any():
            return None
        return _SelectedParts(dataset, whole, whole.ends)
    if isinstance(dataset, DatasetWithFiles) and not dataset.carried_state().code:
        return _RowParts(dataset, file_sources(dataset))
    if not isinstance(dataset, IndexableDataset):
        return None
    held = dataset._indexables
    if files := {name: each for name, each in held.items() if isinstance(each, FileContents)}:
        return _RowParts(dataset, files)
    is_table = all(type(held[name]) in _IN_MEMORY for name in dataset.sources)
    return _RowParts(dataset, {}) if in_memory and is_table else None
