"""A column of many Parquet files, read a row group at a time. No file is kept open."""

import functools
import math
from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fuel_stream.core.cache import BlockCache
from fuel_stream.core.remote_file import RemoteFile
from fuel_stream.core.rows import RowNumbers
from fuel_stream.core.spec import SourceSpec
from fuel_stream.core.threads import Task, download_threads, few_threads
from fuel_stream.core.values import Array
from fuel_stream.exceptions import SpecError
from fuel_stream.fingerprint import InputFile
from fuel_stream.fingerprint.snapshot import check_before_saving, refresh_before_saving
from fuel_stream.readers.arrow import (
    ArrowRows,
    filled,
    filler,
    has_nulls,
    promoted_type,
    pyarrow,
    spec_of_type,
)
from fuel_stream.readers.parquet_files import FileFacts, opened, read_group

_WORTH_A_THREAD = 2**20
_GROUPS_AHEAD, _DOWNLOADS_AHEAD, _BYTES_AHEAD = 3, 8, 64 * 2**20


def _agreed(name: str, files: Sequence[FileFacts]) -> tuple[Any, bool]:
    """Give a column's Arrow type, and whether the files differ, and so must be cast to it."""
    found: dict[SourceSpec, tuple[Any, str]] = {}
    for file in [file for file in files if any(file.group_sizes)] or files:
        if (facts := file.columns.get(name)) and facts.spec is not None:
            found.setdefault(facts.spec, (facts.kind, file.path))
    if len(found) < 2:
        return next((kind for kind, _ in found.values()), pyarrow().null()), False
    (kind, _), *others = earlier = list(found.values())
    for other, path in others:
        if (promoted := promoted_type([kind, other])) is None:
            clashing = (pair for pair in earlier if promoted_type([pair[0], other]) is None)
            first, first_path = next(clashing, earlier[0])
            raise SpecError(
                f"Column {name!r} is {first} in {first_path}, but {other} in {path}. Write the "
                "files with one schema, or leave the column out with sources=."
            )
        kind = promoted
    return kind, True


class ParquetColumn(ArrowRows):
    """One column of several files. It is null in a file that lacks it."""

    # The row group that was read last, which with the next few is all that reading in order keeps.
    _last: tuple[int, Any] = (-1, None)

    def __init__(self, name: str, files: Sequence[FileFacts], fill: Any = None) -> None:
        self._name, self._files, self._cache = name, files, BlockCache()
        self._first_groups = [0]
        for file in files:
            self._first_groups.append(self._first_groups[-1] + len(file.group_sizes))
        own = [file.columns.get(name) for file in files if any(file.group_sizes)]
        self._may_have_nulls = any(facts is None or facts.may_have_nulls for facts in own)
        sizes = [size for file in files for size in file.group_sizes]
        kind, is_promoted = _agreed(name, files)
        self.promoted = kind if is_promoted else None
        self.has_one_type = is_promoted or all(f is None or f.kind == kind for f in own)
        self._given_fill = fill
        self._fill = None if fill is None else filler(fill, kind, name)
        kind = kind if self._fill is None else self._fill.type
        super().__init__(sizes, kind, self._may_have_nulls and fill is None)

    def example(self, row: int) -> Any:
        try:
            return super().example(row)
        except OverflowError as error:
            raise ValueError(
                "{}, row {}: column {!r} has a date or time that Python cannot hold. Correct it, "
                "or leave the column out with sources=.".format(*self.place_of(row), self._name)
            ) from error

    def take(self, rows: RowNumbers, out: Array | None = None) -> Array:
        try:
            return super().take(rows, out)
        except OverflowError:
            for row in rows:
                self.example(int(row))
            raise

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
        is_remote = type(self._files[-1].path) is RemoteFile
        if is_next and (is_remote or values.nbytes >= _WORTH_A_THREAD):
            most = 2 * len(started) + 1 if is_remote else _GROUPS_AHEAD
            count = max(min(_BYTES_AHEAD // max(values.nbytes, 1), most, _DOWNLOADS_AHEAD), 1)
            threads = download_threads() if is_remote else few_threads()
            later = range(number + 1, len(self._edges) - 1)[:count]
            self._started = {
                n: started.get(n) or Task(functools.partial(self._decoded, n), threads)
                for n in later
            }
        return values

    def _decoded(self, number: int) -> Any:
        values = self._read(number)
        return values if self._fill is None else filled(values, self._fill)

    def _read(self, number: int) -> Any:
        index = bisect_right(self._first_groups, number) - 1
        facts, group = self._files[index], number - self._first_groups[index]
        pa, size = pyarrow(), facts.group_sizes[group]
        own = facts.columns.get(self._name)
        if own is None or own.spec is None or not size:
            return pa.chunked_array([pa.nulls(size, None if self.dtype.kind == "O" else self.kind)])
        values: Any
        if isinstance(own.implied, range):
            index_values = own.implied[sum(facts.group_sizes[:group]) :][:size]
            start, step = index_values.start, index_values.step
            values = pa.chunked_array([start + step * np.arange(size, dtype=np.int64)])
        elif own.implied is not None:
            values = pa.chunked_array([pa.repeat(own.implied, size)])
        else:
            with opened(facts.path, own.int96_unit) as file:
                is_there = group < file.num_row_groups and self._name in file.schema_arrow.names
                values = read_group(file, group, self._name) if is_there else ()
                if (
                    len(values) != size
                    or spec_of_type(values.type) != own.spec
                    or (not self._may_have_nulls and has_nulls(values))
                ):
                    raise ValueError(
                        "The file has changed since the dataset was made. Make it again."
                    )
        try:
            return values if self.promoted is None else values.cast(self.promoted)
        except pa.ArrowException as error:
            raise SpecError(
                f"Column {self._name!r} is {own.kind} in {facts.path}, but other files make it "
                f"{self.promoted}, which would change a value ({error}). Write the files with one "
                "schema, or leave the column out with sources=."
            ) from None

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
        return {
            "name": self._name,
            "files": [InputFile(path) for path in paths],
            "revision": self._column_revision,
            "fill": self._given_fill,
        }
