"""A column of many Parquet files, read a row group at a time. No file is kept open."""

import contextlib
import functools
import math
import os
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from fuel_stream.core.cache import BlockCache
from fuel_stream.core.compat import require
from fuel_stream.core.failures import never_skip
from fuel_stream.core.spec import SourceSpec, dtype_name, is_dense
from fuel_stream.core.threads import Task, few_threads
from fuel_stream.exceptions import SpecError
from fuel_stream.fingerprint import InputFile
from fuel_stream.fingerprint.snapshot import check_before_saving, refresh_before_saving, stamps
from fuel_stream.readers.arrow import (
    ArrowRows,
    check_distinct,
    count_leaves,
    has_nulls,
    normalised,
    pyarrow,
    spec_of_type,
    stored_type,
)

_WORTH_A_THREAD = 2**20
_GROUPS_AHEAD, _BYTES_AHEAD = 3, 64 * 2**20


class ColumnFacts(NamedTuple):
    # None for a column of nulls alone, which has no type.
    spec: SourceSpec | None
    may_have_nulls: bool
    nbytes: int


class FileFacts(NamedTuple):
    """What a file's footer says."""

    path: str
    group_sizes: list[int]
    names: list[str]
    columns: dict[str, ColumnFacts]
    stamp: list[bytes]

    def is_current(self) -> bool:
        """Tell whether the file can still be read by these facts, whatever its values are now."""
        if stamps([self.path]) == self.stamp:
            return True
        return self._layout() == survey(self.path, list(self.columns))._layout()

    def _layout(self) -> object:
        columns = {name: (facts.spec, facts.may_have_nulls) for name, facts in self.columns.items()}
        return self.group_sizes, self.names, columns


@functools.lru_cache(maxsize=4)
def _footer(path: str, stamp: tuple[int, ...]) -> Any:
    return _parquet().read_metadata(path)


def _parquet() -> Any:
    return require("pyarrow.parquet", "parquet", "Reading Parquet")


@contextlib.contextmanager
def _opened(path: str) -> Iterator[Any]:
    parquet = _parquet()
    try:
        stat = os.stat(path)
        footer = _footer(path, (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
        options = {"metadata": footer, "page_checksum_verification": True, "pre_buffer": False}
        with parquet.ParquetFile(path, **options) as file:
            yield file
    except Exception as error:
        error.add_note(f"While reading {path}.")
        never_skip(error)
        raise


def _read(file: Any, group: int, name: str) -> Any:
    return normalised(file.read_row_group(group, [name], use_threads=False).column(name))


def survey(path: str, wanted: Sequence[str] | None) -> FileFacts:
    """Read a file's footer, and describe the wanted columns."""
    stamp = stamps([path])
    with _opened(path) as file:
        schema, columns, leaf = file.schema_arrow, {}, 0
        check_distinct(schema.names, path)
        groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
        for field in schema:
            leaves = range(leaf, leaf := leaf + count_leaves(field.type))
            if wanted is None or field.name in wanted:
                columns[field.name] = _column_facts(file, field, groups, leaves)
        return FileFacts(path, [group.num_rows for group in groups], schema.names, columns, stamp)


def _column_facts(file: Any, field: Any, groups: list[Any], leaves: range) -> ColumnFacts:
    nbytes = sum(group.column(n).total_uncompressed_size for group in groups for n in leaves)
    if pyarrow().types.is_null(kind := stored_type(field.type)):
        return ColumnFacts(None, True, nbytes)
    spec = spec_of_type(kind)

    def may_have_nulls(number: int) -> bool:
        statistics = groups[number].column(leaves[0]).statistics
        if statistics is not None and statistics.has_null_count:
            # This counts empty lists too.
            return bool(statistics.null_count)
        # The dtype of numbers depends on the answer, so it is worth reading them.
        return not is_dense(spec) or has_nulls(_read(file, number, field.name))

    filled = (number for number, group in enumerate(groups) if group.num_rows)
    return ColumnFacts(spec, spec.dtype is object or any(map(may_have_nulls, filled)), nbytes)


def _agreed_spec(name: str, files: Sequence[FileFacts]) -> SourceSpec:
    specs: dict[SourceSpec, str] = {}
    for file in [file for file in files if any(file.group_sizes)] or files:
        if name in file.columns and (spec := file.columns[name].spec) is not None:
            specs.setdefault(spec, file.path)
    if len(specs) > 1:
        first, second, *_ = (
            f"{dtype_name(spec.dtype)}{f' of shape {spec.shape}' if spec.shape else ''} in {path}"
            for spec, path in specs.items()
        )
        raise SpecError(
            f"Column {name!r} is {first}, but {second}. Write the files with one schema, or "
            "leave the column out with sources=."
        )
    return next(iter(specs), SourceSpec(object))


class ParquetColumn(ArrowRows):
    """One column of several files. It is None in a file that lacks it."""

    # The row group that was read last, which with the next few is all that reading in order keeps.
    _last: tuple[int, Any] = (-1, None)

    def __init__(self, name: str, files: Sequence[FileFacts]) -> None:
        self._name, self._files, self._cache = name, files, BlockCache()
        self._first_groups = [0]
        for file in files:
            self._first_groups.append(self._first_groups[-1] + len(file.group_sizes))
        own = [file.columns.get(name) for file in files if any(file.group_sizes)]
        self._may_have_nulls = any(facts is None or facts.may_have_nulls for facts in own)
        sizes = [size for file in files for size in file.group_sizes]
        super().__init__(sizes, _agreed_spec(name, files), self._may_have_nulls)

    def place_of(self, row: int) -> tuple[str, int]:
        """Give a row's file, and its number there."""
        number = bisect_right(self._first_groups, bisect_right(self._edges, row) - 1) - 1
        return self._files[number].path, row - self._edges[self._first_groups[number]]

    @cached_property
    def block_rows(self) -> int | None:
        return max((size for file in self._files for size in file.group_sizes), default=0) or None

    @cached_property
    def row_bytes(self) -> int:
        own = [file.columns[self._name] for file in self._files if self._name in file.columns]
        # Values that repeat take less room in the file than in memory.
        least = self.dtype.itemsize * math.prod(self.shape[1:])
        return max(sum(facts.nbytes for facts in own) // max(len(self), 1), least)

    def _block(self, number: int, is_in_order: bool) -> Any:
        last, values = self._last
        if number != last:
            if number < last:
                # This is a shuffle, which will come back.
                self._cache.put(last, values)
            self._last, values = (-1, None), self._cache.get(number)
            if values is None:
                values = self._read_on(number, is_in_order and number == last + 1)
                if number < last or not is_in_order:
                    self._cache.put(number, values)
            self._last = number, values
        return values

    def _read_on(self, number: int, is_next: bool) -> Any:
        """Decode a row group and, if reading is in order, start on those after it."""
        started = vars(self).pop("_started", {})
        values = started[number].result() if number in started else self._decoded(number)
        if is_next and values.nbytes >= _WORTH_A_THREAD:
            count = max(min(_BYTES_AHEAD // values.nbytes, _GROUPS_AHEAD), 1)
            later = range(number + 1, len(self._edges) - 1)[:count]
            self._started = {
                n: started.get(n) or Task(functools.partial(self._decoded, n), few_threads())
                for n in later
            }
        return values

    def _decoded(self, number: int) -> Any:
        index = bisect_right(self._first_groups, number) - 1
        facts, group = self._files[index], number - self._first_groups[index]
        pa, size = pyarrow(), facts.group_sizes[group]
        if self._name not in facts.columns or facts.columns[self._name].spec is None:
            return pa.chunked_array([pa.nulls(size)])
        with _opened(facts.path) as file:
            is_there = group < file.num_row_groups and self._name in file.schema_arrow.names
            values: Any = _read(file, group, self._name) if is_there else ()
            if (
                len(values) != size
                or spec_of_type(values.type) != self._full_spec
                or (not self._may_have_nulls and has_nulls(values))
            ):
                raise ValueError("The file has changed since the dataset was made. Make it again.")
        return values

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_last": (-1, None), "_started": {}}

    def _forget_row_groups(self) -> None:
        self._last, self._started = (-1, None), {}

    def _fingerprint(self) -> dict[str, Any]:
        paths = [file.path for file in self._files]
        refresh_before_saving(self, self._forget_row_groups)
        # The columns of a dataset share their facts.
        facts = dict(zip(paths, self._files, strict=True))
        check_before_saving(self._files, paths, lambda path: facts[path].is_current())
        return {"name": self._name, "files": [InputFile(path) for path in paths]}
