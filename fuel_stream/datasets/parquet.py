"""A dataset over Parquet files."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fuel_stream.core.declarations import left_out
from fuel_stream.core.keys import file_keys, number_keys
from fuel_stream.core.remote_file import remote_among
from fuel_stream.core.rows import row_array
from fuel_stream.core.spelling import did_you_mean
from fuel_stream.core.threads import ordered_map
from fuel_stream.core.values import Array, as_tuple, checked_rows
from fuel_stream.datasets.indexable import IndexableDataset
from fuel_stream.exceptions import SpecError
from fuel_stream.fingerprint import InputFile
from fuel_stream.readers.files import Files, common_root, find_files
from fuel_stream.readers.parquet import ParquetColumn
from fuel_stream.readers.parquet_files import FileFacts, partitions, survey
from fuel_stream.streams.source import BlockReader

_FOOTERS_AT_ONCE = 32
_PANDAS_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


class ParquetDataset(IndexableDataset):
    """The rows of Parquet files, with a source for each column. It needs the ``parquet`` extra.

    Hive folders such as ``year=2024`` give sources too, after the files' own columns. Their values
    are int64 if all are plain integers, and else text. The folder that is given, and those above
    it, count only in a list of files or if `sources` names them.

    Files whose types differ are cast to a common one, unless that would change a value. Times with
    a zone are given in UTC, with the zone in the spec.

    A row group is decoded whole, and only the chosen columns of it. Read in order, or with
    ``shuffle="chunks"``: a uniform shuffle is slow once the data outgrows ``config.cache_bytes``.

    Parameters
    ----------
    files
        A path or URL of a file or a folder, a glob pattern, or a list of these.
    sources
        The columns to read; one that a file lacks is null there. By default the first file's,
        less an unnamed pandas index, and then a file with any other raises `SpecError`.
    fill
        For any source of single values, what to put in place of its nulls, which keeps it an array
        or plain text. Otherwise a null is NaN among floats, NaT among times, and None elsewhere.
    storage_options
        The settings for URLs, as for `preprocess_dataset`.
    **kwargs
        As for `IndexableDataset`.
    """

    _revision = 2

    def __init__(
        self,
        files: Files,
        sources: Sequence[str] | None = None,
        *,
        fill: Mapping[str, Any] | None = None,
        storage_options: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        found = find_files(files, (".parquet", ".parq", ".pq"), storage_options)
        wanted = None if sources is None else as_tuple(sources)
        # A list of files does not say at which folder their table starts.
        look_above = wanted is not None or not isinstance(files, str | os.PathLike)
        in_folders = partitions(found.paths, common_root(found.folders), look_above)
        pairs = zip(found.paths, in_folders, strict=True)
        at_once = _FOOTERS_AT_ONCE if remote_among(found.paths) else 0
        facts = list(ordered_map(lambda pair: survey(pair[0], wanted, pair[1]), pairs, at_once))
        names = _all_columns(facts) if wanted is None else wanted
        _check_columns(facts, names)
        self._fill = _checked_fill(fill, names)
        columns = {name: ParquetColumn(name, facts, self._fill.get(name)) for name in names}
        super().__init__(columns, **kwargs)
        self._file_keys = file_keys(found.paths, set(found.folders))
        self._file_starts = np.cumsum([0, *(sum(file.group_sizes) for file in facts)])
        self._places = columns[names[0]]
        self._rows = range(len(self._places))[self.start : self.stop]

    def _fingerprint(self) -> dict[str, Any]:
        # A file's rows depend on these too, so an update cannot keep them by its content alone.
        columns = {
            n: c for n in self.sources if isinstance(c := self._indexables[n], ParquetColumn)
        }
        promoted = {n: str(c.promoted) for n, c in columns.items() if c.promoted is not None}
        in_folders = [
            (values, InputFile(file.path))
            for file in self._places._files
            if (values := {key: file.partition[key] for key in columns if key in file.partition})
        ]
        own: dict[str, Any] = {"promoted types": promoted or None, "partitions": in_folders or None}
        own["fill"] = self._fill or None
        return super()._fingerprint() | left_out("files", "storage_options") | own

    def usual_row_bytes(self) -> int:
        columns = (self._indexables[name] for name in self.sources)
        return sum(getattr(getattr(c, "array", c), "row_bytes", 0) for c in columns)

    def block_reader(self, *, packed: bool = False) -> BlockReader | None:
        columns = [self._indexables[name] for name in self.sources]
        if not (packed and all(isinstance(column, ParquetColumn) for column in columns)):
            return self.get_data
        return lambda _, rows: tuple(c.take_packed(checked_rows(rows, len(self))) for c in columns)

    def row_keys(self, rows: Any) -> Array:
        rows, starts = row_array(rows) + self._rows.start, self._file_starts
        files = starts.searchsorted(rows, "right") - 1
        return self._file_keys[files] + number_keys(rows - starts[files])  # type: ignore[no-any-return]

    def describe_origin(self, key: Any) -> str:
        return "{}, row {}".format(*self._places.place_of(self._rows[key]))


def _all_columns(files: Sequence[FileFacts]) -> tuple[str, ...]:
    # pandas writes an empty table with no columns.
    files = [file for file in files if file.names] or files
    first, *others = ([n for n in f.names if not _PANDAS_INDEX.fullmatch(n)] for f in files)
    for file, names in zip(files[1:], others, strict=True):
        if new := [name for name in names if name not in first]:
            raise SpecError(
                f"{file.path} has the columns {new}, which {files[0].path} lacks. Name all that "
                "you want with sources=."
            )
    return tuple(first)


def _checked_fill(fill: Mapping[str, Any] | None, names: Sequence[str]) -> dict[str, Any]:
    if not isinstance(fill, Mapping | None):
        raise TypeError(f"fill must be a dict from source name to value, not {fill!r}.")
    fill = fill or {}
    if unknown := [name for name in fill if name not in names]:
        raise ValueError(
            f"fill names {unknown}, but the sources are {list(names)}.{did_you_mean(fill, names)}"
        )
    return {name: fill[name] for name in names if name in fill}


def _check_columns(files: Sequence[FileFacts], names: Sequence[str]) -> None:
    if not names:
        raise ValueError(f"{files[0].path} has no columns to read. Check the files and sources=.")
    if missing := [name for name in names if all(name not in f.columns for f in files)]:
        raise ValueError(
            f"No file has the columns {missing}. {files[0].path} has {files[0].names}."
        )
    for file in files:
        if any(file.group_sizes) and file.columns.keys().isdisjoint(names):
            raise SpecError(
                f"{file.path} has none of the sources {list(names)}, only {file.names}. Choose the "
                "files with a pattern that leaves this one out."
            )
