"""One Parquet file: what its footer and its folders' names say, and how a row group is read."""

import contextlib
import functools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np

from fuel_stream.core.compat import require
from fuel_stream.core.failures import never_skip
from fuel_stream.core.remote_file import RemoteFile
from fuel_stream.core.spec import SourceSpec, is_dense
from fuel_stream.fingerprint.snapshot import stamps
from fuel_stream.readers.arrow import (
    check_distinct,
    count_leaves,
    has_nulls,
    normalised,
    pyarrow,
    spec_of_type,
    stored_type,
)
from fuel_stream.readers.remote.downloads import RangeReader

Partition = Mapping[str, int | str | None]

_PARTITION_FOLDER = re.compile(r"[^=]+=")
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


class ColumnFacts(NamedTuple):
    # The Arrow type, and its spec. That is None for a column of nulls alone, which has no type.
    kind: Any
    spec: SourceSpec | None
    may_have_nulls: bool
    nbytes: int = 0
    # The values of a column that the file does not store: a range, or one for all its rows.
    implied: range | int | str | None = None
    int96_unit: str = "us"


class FileFacts(NamedTuple):
    """What a file's footer says, with the `partition` that its folders name."""

    path: str
    group_sizes: list[int]
    names: list[str]
    columns: dict[str, ColumnFacts]
    stamp: list[bytes]
    partition: Partition

    def is_current(self) -> bool:
        """Tell whether the file can still be read by these facts, whatever its values are now."""
        if stamps([self.path]) == self.stamp:
            return True
        return self._layout() == survey(self.path, list(self.columns), self.partition)._layout()

    def _layout(self) -> object:
        columns = {n: facts._replace(kind=None, nbytes=0) for n, facts in self.columns.items()}
        return self.group_sizes, self.names, columns


def _source(path: str) -> Any:
    return RangeReader(path) if type(path) is RemoteFile else path


# The columns that are read ahead may each be in another file.
@functools.lru_cache(maxsize=16)
def _footer(path: str, stamp: bytes) -> Any:
    return _parquet().read_metadata(_source(path))


def _parquet() -> Any:
    return require("pyarrow.parquet", "parquet", "Reading Parquet")


@contextlib.contextmanager
def opened(path: str, int96_unit: str = "us") -> Iterator[Any]:
    parquet = _parquet()
    try:
        footer, source = _footer(path, *stamps([path])), _source(path)
        options = {"metadata": footer, "page_checksum_verification": True, "pre_buffer": False}
        with parquet.ParquetFile(source, coerce_int96_timestamp_unit=int96_unit, **options) as file:
            yield file
    except Exception as error:
        if (note := f"While reading {path}.") not in getattr(error, "__notes__", ()):
            error.add_note(note)
        never_skip(error)
        raise


def read_group(file: Any, group: int, name: str) -> Any:
    """Give one column of a row group, as a chunked array."""
    pa, rows = pyarrow(), max(file.metadata.row_group(group).num_rows, 1)
    while True:
        try:
            batches = file.iter_batches(rows, [group], [name], use_threads=False)
            chunks = [batch.column(name) for batch in batches] or [pa.nulls(0)]
            return normalised(pa.chunked_array(chunks))
        except (pa.ArrowNotImplementedError, pa.ArrowCapacityError, pa.ArrowInvalid):
            # One array holds at most 2 GB, and Arrow does not cut a nested column by itself.
            if rows == 1:
                raise
            rows = max(rows // 4, 1)


def survey(path: str, wanted: Sequence[str] | None, partition: Partition) -> FileFacts:
    """Read a file's footer, and describe the wanted columns."""
    stamp = stamps([path])
    with opened(path) as file:
        schema, columns, leaf = file.schema_arrow, {}, 0
        check_distinct(schema.names, path)
        groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
        for field in schema:
            leaves = range(leaf, leaf := leaf + count_leaves(field.type))
            if wanted is None or field.name in wanted:
                columns[field.name] = _column_facts(path, file, field, groups, leaves)
        sizes, names = [group.num_rows for group in groups], list(schema.names)
        implied = {**_range_indexes(schema, sum(sizes)), **partition} if names or any(sizes) else {}
    for name, values in implied.items():
        if name not in names:
            names.append(name)
            if wanted is None or name in wanted:
                kind = pyarrow().scalar(0 if isinstance(values, range) else values).type
                spec = None if values is None else spec_of_type(kind)
                columns[name] = ColumnFacts(kind, spec, values is None, implied=values)
    return FileFacts(path, sizes, names, columns, stamp, partition)


def _column_facts(
    path: str, file: Any, field: Any, groups: list[Any], leaves: range
) -> ColumnFacts:
    nbytes = sum(group.column(n).total_uncompressed_size for group in groups for n in leaves)
    if pyarrow().types.is_null(kind := stored_type(field.type)):
        return ColumnFacts(kind, None, True, nbytes)
    unit = "us"
    is_int96 = any(file.schema.column(n).physical_type == "INT96" for n in leaves)
    # Spark has no nanoseconds, which spares reading its files.
    if is_int96 and b"org.apache.spark.version" not in (file.metadata.metadata or {}):
        with opened(path, "ns") as fine:
            if _needs_nanoseconds(fine, file, field.name):
                unit, kind = "ns", stored_type(fine.schema_arrow.field(field.name).type)
    spec = spec_of_type(kind)

    def may_have_nulls(number: int) -> bool:
        statistics = groups[number].column(leaves[0]).statistics
        if statistics is not None and statistics.has_null_count:
            # This counts empty lists too.
            return bool(statistics.null_count)
        # The dtype of numbers depends on the answer, so it is worth reading them.
        return not is_dense(spec) or has_nulls(read_group(file, number, field.name))

    filled = (number for number, group in enumerate(groups) if group.num_rows)
    nulls = spec.dtype is object or any(map(may_have_nulls, filled))
    return ColumnFacts(kind, spec, nulls, nbytes, int96_unit=unit)


def _needs_nanoseconds(fine: Any, coarse: Any, name: str) -> bool:
    """Compare an INT96 column in nanoseconds, which wrap around, and in microseconds."""
    needs = overflows = False
    for group in range(fine.num_row_groups):
        nanos, micros = (_ticks(read_group(file, group, name).chunks) for file in (fine, coarse))
        differs = nanos != micros * 1000
        # Older Arrow wrote times before 1970 so that, in microseconds, they read as 2262 to 2554.
        is_misread = differs & (micros > 0) & (micros <= 2**64 // 1000)
        needs |= bool(differs.any())
        overflows |= bool(((np.abs(micros) > 2**63 // 1000) & ~is_misread).any())
    if needs and overflows:
        raise ValueError(
            f"Column {name!r} has both nanoseconds and dates outside 1677 to 2262, which no dtype "
            "holds together. Round it to microseconds, or leave it out with sources=."
        )
    return needs


def _ticks(arrays: Sequence[Any]) -> Any:
    """Join the timestamps in some arrays, at any depth, as integers."""
    pa, found = pyarrow(), [np.zeros(0, np.int64)]
    for array in arrays:
        if pa.types.is_timestamp(array.type):
            found.append(array.drop_null().cast(pa.int64()).to_numpy())
        elif array.type.num_fields:
            is_struct = pa.types.is_struct(array.type)
            found.append(_ticks(array.flatten() if is_struct else [array.values]))
    return np.concatenate(found)


def _range_indexes(schema: Any, rows: int) -> dict[str, range]:
    """Give a named ``RangeIndex``, which pandas stores as metadata alone."""
    found = {}
    for index in (schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict) and index["kind"] == "range" and index["name"] is not None:
            values = range(index["start"], index["stop"], index["step"])
            # A part of a table keeps the metadata of the whole, which then says nothing of it.
            if len(values) == rows:
                found[str(index["name"])] = values
    return found


def partitions(paths: Sequence[str], root: str, look_above: bool) -> list[Partition]:
    """Give the values in each file's Hive folders, such as ``year=2024``, below `root`.

    With `look_above`, such folders at the end of `root` count too.
    """
    while look_above and _PARTITION_FOLDER.match(os.path.basename(root)):
        root = os.path.dirname(root)
    folders = list(map(os.path.dirname, paths))
    found = {folder: _parsed(PurePath(folder[len(root) :]).parts) for folder in set(folders)}
    for key in {key for values in found.values() for key in values}:
        having = [values for values in found.values() if values.get(key) is not None]
        # An id such as 007 stays text, since its number would lose the zeros.
        if all(_INTEGER.fullmatch(values[key]) for values in having):
            for values in having:
                values[key] = int(values[key])
    return [found[folder] for folder in folders]


def _parsed(folders: Sequence[str]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for folder in filter(_PARTITION_FOLDER.match, folders):
        pa, dataset = pyarrow(), require("pyarrow.dataset", "parquet", "Reading partitions")
        key = unquote(folder.partition("=")[0])
        hive = dataset.HivePartitioning(pa.schema({key: pa.string()}))
        found[key] = dataset.get_partition_keys(hive.parse(f"{folder}/")).get(key)
    return found
