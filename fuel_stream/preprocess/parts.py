"""A dataset as parts, each of which is one input file's examples."""

import contextlib
import functools
import itertools
import math
import os
import pickle
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fuel_stream.core.declarations import is_own_code
from fuel_stream.core.reader import Reader
from fuel_stream.core.rows import row_array
from fuel_stream.core.spec import declared_spec
from fuel_stream.core.tables import printable
from fuel_stream.core.values import Array, bytes_in, object_array
from fuel_stream.datasets import IndexableDataset, ParquetDataset, PreprocessedDataset
from fuel_stream.datasets.views import SelectedDataset
from fuel_stream.fingerprint import content_digests
from fuel_stream.fingerprint.hooks import described
from fuel_stream.preprocess.row_digests import joined_digests, row_digests
from fuel_stream.readers.file_contents import FileContents
from fuel_stream.storage.reading.provenance import (
    CONTENT,
    FAILED,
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

    @property
    def paths(self) -> Sequence[str]:
        """The file that each part is read from; none for a store."""
        return ()

    @property
    def sizes(self) -> Array:
        """The bytes of each part."""
        return np.array(list(map(os.path.getsize, self.paths)), np.int64)

    def arguments(self) -> dict[str, Any]:
        """Give all that decides the dataset's examples, other than its parts."""
        dataset = self.dataset
        own = {n: v for n, v in sorted(described(dataset).items()) if n not in _FROM_FILES}
        return {"(class)": type(dataset), "(sources)": dataset.sources, **own}

    def digest(self, count: int | None = None) -> str:
        """Digest the identities of the first so many parts, or of all."""
        import xxhash

        return xxhash.xxh3_128_hexdigest(self.table[:count, IDENTITY].tobytes())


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

    @property
    def paths(self) -> Sequence[str]:
        return self._paths

    @functools.cached_property
    def table(self) -> Array:
        import xxhash

        contents = content_digests(self._paths).view("<u8").reshape(-1, 2)
        table = np.zeros((len(self), PART_COLUMNS), "<u8")
        table[:, IDENTITY], table[:, CONTENT] = self._identities(contents), contents[:, 0]
        names = (path.encode(errors="surrogatepass") for path in self._paths)
        table[:, PATH] = np.fromiter(map(xxhash.xxh3_64_intdigest, names), "<u8", len(self))
        return table

    def _identities(self, contents: Array) -> Array:
        return contents

    def arguments(self) -> dict[str, Any]:
        # One file with a null changes the dtype of a Parquet column in all the others.
        dtypes = [str(spec.dtype) for spec in declared_spec(self.dataset).values()]
        return {**super().arguments(), "dtypes": dtypes}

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


class _WholeFileParts(_FileParts):
    """A file is one example, which may have other sources too, such as its path or its label."""

    def _identities(self, contents: Array) -> Array:
        ends = np.arange(1, len(self) + 1)
        held = (self.dataset._indexables[name] for name in self.dataset.sources)
        others = [values for values in held if not isinstance(values, FileContents)]
        reads = [lambda rows, values=values: values[rows.start : rows.stop] for values in others]
        return joined_digests(contents, *(row_digests(r, ends, _ROWS_AT_ONCE) for r in reads))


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
        return table

    @property
    def sizes(self) -> Array:
        return self._stored.sizes * usual_row_bytes(self.dataset)

    def find(self, where: str) -> int | None:
        row = where.removeprefix("row ")
        return int(self.ends.searchsorted(int(row), "right")) if row.isdecimal() else None


class _SelectedParts(Parts):
    """What a view, whose rows are in order, has of each part of a dataset."""

    def __init__(self, dataset: SelectedDataset, whole: Parts, whole_ends: Array) -> None:
        super().__init__(dataset)
        rows = row_array(dataset.rows)
        owners = whole_ends.searchsorted(rows, "right")
        self._numbers, sizes = np.unique(owners, return_counts=True)
        self._offsets = rows - np.append(0, whole_ends)[owners]
        self._whole, self._ends = whole, sizes.cumsum()

    def __len__(self) -> int:
        return len(self._numbers)

    @property
    def ends(self) -> Array:
        return self._ends

    @property
    def paths(self) -> Sequence[str]:
        paths = self._whole.paths
        return paths and [paths[number] for number in self._numbers.tolist()]

    @functools.cached_property
    def table(self) -> Array:
        table: Array = self._whole.table[self._numbers]
        chosen = row_digests(self._offsets.__getitem__, self.ends, _ROWS_AT_ONCE)
        table[:, IDENTITY] = joined_digests(table[:, IDENTITY], chosen)
        return table

    @property
    def sizes(self) -> Array:
        return self._whole.sizes[self._numbers]

    def arguments(self) -> dict[str, Any]:
        own = {name: value for name, value in super().arguments().items() if name != "rows"}
        return {**own, "dataset": self._whole.arguments()}

    def find(self, where: str) -> int | None:
        number = self._whole.find(where)
        return None if number is None else int(self._numbers.searchsorted(number))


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
    """Give the size of a dataset's rows as a power of two, which seldom changes as it grows."""
    rows = np.unique(np.linspace(0, len(dataset) - 1, _ROWS_MEASURED).astype(np.int64)).tolist()
    size = sum(bytes_in(dataset[row]) for row in rows) / len(rows)
    return 1 << round(math.log2(max(size, 1)))


def parts_of(dataset: Any, state: Any = None) -> Parts | None:
    """Give a dataset's parts, if it has any. `state` is what its ``open`` gave."""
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
        whole = parts_of(dataset.dataset)
        if whole is None or whole.ends is None or (np.diff(row_array(dataset.rows)) < 0).any():
            return None
        return _SelectedParts(dataset, whole, whole.ends)
    held = dataset._indexables.values() if isinstance(dataset, IndexableDataset) else ()
    files = [values for values in held if isinstance(values, FileContents)]
    if len(files) != 1:
        return None
    return _WholeFileParts(dataset, files[0].paths, np.arange(1, len(dataset) + 1))
