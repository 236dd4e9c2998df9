"""A dataset over Parquet files."""

import logging
import os
import re
from collections.abc import Sequence
from typing import Any

from fuel_stream.core.declarations import left_out
from fuel_stream.core.values import Item, as_tuple, checked_rows
from fuel_stream.datasets.indexable import IndexableDataset
from fuel_stream.exceptions import SpecError
from fuel_stream.readers.files import Files, find_files
from fuel_stream.readers.parquet import FileFacts, ParquetColumn, survey

logger = logging.getLogger(__name__)

_PANDAS_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


class ParquetDataset(IndexableDataset):
    """The rows of Parquet files, with a source for each column. It needs the ``parquet`` extra.

    A row group is decoded whole, and only the chosen columns of it. Read in order, or with
    ``shuffle="chunks"``: a uniform shuffle is slow once the data outgrows ``config.cache_bytes``.

    Parameters
    ----------
    files
        A path, a folder, a glob pattern, or a list of these.
    sources
        The columns to read; one that a file lacks is None there. By default the first file's,
        less an unnamed pandas index, and then a file with any other raises `SpecError`.
    **kwargs
        As for `IndexableDataset`.
    """

    def __init__(self, files: Files, sources: Sequence[str] | None = None, **kwargs: Any) -> None:
        paths, folders = find_files(files, (".parquet", ".parq", ".pq"))
        wanted = None if sources is None else as_tuple(sources)
        facts = [survey(path, wanted) for path in paths]
        names = _all_columns(facts) if wanted is None else wanted
        if missing := [name for name in names if all(name not in f.columns for f in facts)]:
            raise ValueError(f"No file has the columns {missing}. {paths[0]} has {facts[0].names}.")
        below = os.path.relpath(os.path.dirname(paths[0]), folders[0])
        if wanted is None and "=" in below:
            logger.warning("Partition folders such as %r give no source.", below)
        columns = {name: ParquetColumn(name, facts) for name in names}
        super().__init__(columns, **kwargs)
        self._places = columns[names[0]]
        self._rows = range(len(self._places))[self.start : self.stop]

    def _fingerprint(self) -> dict[str, Any]:
        return super()._fingerprint() | left_out("files")

    def usual_row_bytes(self) -> int:
        columns = (self._indexables[name] for name in self.sources)
        return sum(getattr(getattr(c, "array", c), "row_bytes", 0) for c in columns)

    def block_to_save(self, request: Any) -> Item | None:
        columns = [self._indexables[name] for name in self.sources]
        if not all(isinstance(column, ParquetColumn) for column in columns):
            return None
        rows = checked_rows(request, self.num_examples)
        return tuple([column.take_packed(rows) for column in columns])

    def describe_origin(self, key: Any) -> str:
        return "{}, row {}".format(*self._places.place_of(self._rows[key]))


def _all_columns(files: Sequence[FileFacts]) -> tuple[str, ...]:
    first, *others = ([n for n in f.names if not _PANDAS_INDEX.fullmatch(n)] for f in files)
    for file, names in zip(files[1:], others, strict=True):
        if new := [name for name in names if name not in first]:
            raise SpecError(
                f"{file.path} has the columns {new}, which {files[0].path} lacks. Name all that "
                "you want with sources=."
            )
    return tuple(first)
