"""Arrow columns as `Rows`: numbers as NumPy, and all else as Python's own values."""

import contextlib
import functools
import itertools
from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fuel_stream.core.compat import is_instance, require
from fuel_stream.core.rows import RowNumbers, Rows, by_block, shape_and_dtype
from fuel_stream.core.spec import UNKNOWN, SourceSpec, is_dense
from fuel_stream.core.values import Array, PackedStrings, object_array


@functools.cache
def pyarrow() -> Any:
    return require("pyarrow", "parquet", "Reading Arrow, Polars or Parquet data")


def spec_of_type(kind: Any) -> SourceSpec:
    """Describe a value of an Arrow type, if it has no nulls."""
    pa = pyarrow()
    types = pa.types
    if types.is_dictionary(kind):
        return spec_of_type(kind.value_type)
    if types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind):
        return SourceSpec(str, ())
    if kind in (pa.binary(), pa.large_binary(), pa.binary_view()):
        return SourceSpec(bytes, ())
    if types.is_fixed_size_binary(kind):
        return SourceSpec(bytes, ())
    is_time = types.is_duration(kind) or types.is_date(kind)
    is_number = types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind)
    if is_number or is_time or types.is_timestamp(kind):
        dtype = _as_numpy(pa.nulls(0, kind)).dtype
        return SourceSpec(dtype, (), timezone=getattr(kind, "tz", None))
    if isinstance(kind, pa.FixedShapeTensorType):
        inner, axes = spec_of_type(kind.value_type), kind.permutation or []
        is_array = is_dense(inner) and axes == sorted(axes)
        return replace(inner, shape=kind.shape) if is_array else SourceSpec(object)
    if _is_list(kind) and is_dense(inner := spec_of_type(kind.value_type)):
        return replace(inner, shape=(getattr(kind, "list_size", None), *(inner.shape or ())))
    return SourceSpec(object)


def marks_nulls(spec: SourceSpec) -> bool:
    """Tell single floats and times, whose nulls become NaN and NaT."""
    return spec.shape == () and isinstance(spec.dtype, np.dtype) and spec.dtype.kind in "fmM"


def filler(value: Any, kind: Any, name: str) -> Any:
    """Give a value as a scalar to put in place of a column's nulls, if it fits the column."""
    pa, kind = pyarrow(), kind.value_type if pyarrow().types.is_dictionary(kind) else kind
    with contextlib.suppress(pa.ArrowException, TypeError, ValueError, OverflowError):
        given = pa.array(np.array([value]) if isinstance(value, np.generic | int) else [value])
        scalar = given[0] if pa.types.is_null(kind) else given.cast(kind)[0]
        own, column = spec_of_type(given.type), spec_of_type(scalar.type)
        # Arrow would also parse text, take numbers for times, and take local times for UTC.
        kinds = np.dtype(own.dtype).kind + np.dtype(column.dtype).kind
        is_alike = kinds[0] == kinds[1] or kinds in ("iu", "ui", "if", "uf")
        is_alike &= isinstance(value, np.datetime64) or bool(own.timezone) == bool(column.timezone)
        overflows = kinds[1] == "f" and np.isinf(scalar.as_py()) and not np.isinf(value)
        loses_time = kinds == "MM" and scalar.cast(given.type) != given[0]
        if is_alike and column.shape == () and not (overflows or loses_time):
            return scalar
    raise ValueError(
        f"fill gives {value!r} for column {name!r}, which is {kind}. Give a value of that type. "
        "Only columns of single numbers, booleans, times, text or bytes can be filled."
    )


def filled(column: Any, scalar: Any) -> Any:
    """Put a `filler` in place of a chunked array's nulls."""
    chunks = [_plain(chunk).cast(scalar.type).fill_null(scalar) for chunk in column.chunks]
    return pyarrow().chunked_array(chunks, scalar.type)


def count_leaves(kind: Any) -> int:
    """Count the flat columns that hold an Arrow type."""
    kind = getattr(kind, "storage_type", kind)
    return sum(count_leaves(field.type) for field in _fields(kind)) or 1


def _is_list(kind: Any) -> bool:
    pa = pyarrow()
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _plain(values: Any) -> Any:
    """Undo what only changes how an array is stored."""
    pa = pyarrow()
    if isinstance(values, pa.DictionaryArray):
        return values.dictionary_decode()
    return values.storage if isinstance(values, pa.FixedShapeTensorArray) else values


def _levels(values: Any) -> list[Any]:
    """Give an array, the values in its lists, those in theirs, and so on."""
    values = _plain(values)
    return [values, *_levels(values.flatten())] if _is_list(values.type) else [values]


def has_nulls(column: Any) -> bool:
    """Tell whether a chunked array has a null, in its lists too."""
    return any(level.null_count for chunk in column.chunks for level in _levels(chunk))


def stored_type(kind: Any) -> Any:
    """Replace each extension type that Python defines with the type that stores it.

    Arrow does the same in a process that has not registered the extension, such as a worker.
    """
    pa = pyarrow()
    if isinstance(kind, pa.ExtensionType):
        return stored_type(kind.storage_type)
    return _with_inner_types(kind, stored_type)


def _without_views(kind: Any) -> Any:
    pa = pyarrow()
    if pa.types.is_string_view(kind):
        return pa.large_string()
    is_view = pa.types.is_binary_view(kind)
    return pa.large_binary() if is_view else _with_inner_types(kind, _without_views)


def _with_inner_types(kind: Any, change: Callable[[Any], Any]) -> Any:
    pa = pyarrow()
    fields = [field.with_type(change(field.type)) for field in _fields(kind)]
    if fields == _fields(kind):
        return kind
    if pa.types.is_struct(kind):
        return pa.struct(fields)
    if pa.types.is_map(kind):
        return pa.map_(*fields[0].type, keys_sorted=kind.keys_sorted)
    if pa.types.is_large_list(kind):
        return pa.large_list(*fields)
    return pa.list_(*fields, getattr(kind, "list_size", -1)) if _is_list(kind) else kind


def _fields(kind: Any) -> list[Any]:
    return [kind.field(number) for number in range(kind.num_fields)]


def normalised(column: Any) -> Any:
    """Give a chunked array in its `stored_type`, and in a form from which Arrow can take rows."""
    pa = pyarrow()
    if (kind := stored_type(column.type)) != column.type:
        column = pa.chunked_array([chunk.view(kind) for chunk in column.chunks], kind)
    return column if (plain := _without_views(kind)) == kind else column.cast(plain)


def promoted_type(kinds: Sequence[Any]) -> Any:
    """Give the type that Arrow promotes numbers, times or lists of these to, if there is one."""
    pa = pyarrow()
    # Arrow would also turn text into bytes, and decimals into floats.
    if any(isinstance(spec_of_type(k).dtype, type) and not _is_list_of_nothing(k) for k in kinds):
        return None
    if len(zones := {spec_of_type(kind).timezone for kind in kinds}) > 1 and None not in zones:
        kinds = list(map(_in_utc, kinds))
    try:
        schemas = [pa.schema({"column": kind}) for kind in kinds]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return None


def _in_utc(kind: Any) -> Any:
    is_time = pyarrow().types.is_timestamp(kind)
    return pyarrow().timestamp(kind.unit, "UTC") if is_time else _with_inner_types(kind, _in_utc)


def _is_list_of_nothing(kind: Any) -> bool:
    return _is_list_of_nothing(kind.value_type) if _is_list(kind) else kind == pyarrow().null()


def _as_numpy(values: Any) -> Array:
    array: Array = _levels(values)[-1].to_numpy(zero_copy_only=False)
    return array if array.flags.writeable else array.copy()


def packed(chunks: Sequence[Any], is_text: bool) -> PackedStrings:
    """Give arrays of text or bytes that have no nulls as one batch, without copying the bytes."""
    parts, offsets = [], [np.zeros(1, np.int64)]
    for chunk in filter(len, chunks):
        _, own, data = (values := chunk.cast(pyarrow().large_binary())).buffers()
        ends = np.frombuffer(own, np.int64, len(values) + 1, 8 * values.offset)
        parts.append(np.frombuffer(data or b"", np.uint8)[ends[0] : ends[-1]])
        offsets.append(ends[1:] + (offsets[-1][-1] - ends[0]))
    return PackedStrings(parts, np.concatenate(offsets), is_text)


class ArrowRows(Rows):
    """A column that lies in blocks. A batch reads each of its blocks once.

    `kind` is its Arrow type. If it may have nulls that NumPy cannot mark, batches are of objects.
    """

    # Whether `kind` holds the values of every block. Files may differ in their structs' fields.
    has_one_type = True

    def __init__(self, sizes: Sequence[int], kind: Any, may_have_nulls: bool) -> None:
        self._edges, self.kind = [0, *itertools.accumulate(sizes)], kind
        self._full_spec = self._spec = full_spec = spec_of_type(kind)
        # Other columns have the values of revision 1, so their stores stay current.
        is_revised = full_spec.timezone or (may_have_nulls and marks_nulls(full_spec))
        self._column_revision = 2 if is_revised else None
        if may_have_nulls and full_spec.dtype is not object and not marks_nulls(full_spec):
            self._spec = SourceSpec(object) if is_dense(full_spec) else UNKNOWN
        self.shape, self.dtype = shape_and_dtype(self._edges[-1], self._spec)

    @abstractmethod
    def _block(self, number: int, is_in_order: bool) -> Any:
        """Give a block as a chunked array."""

    def example_spec(self) -> SourceSpec:
        return self._spec

    def take(self, rows: RowNumbers, out: Array | None = None) -> Array:
        if not len(rows):
            return np.empty((0, *self.shape[1:]), self.dtype)
        if type(rows) is not range and (np.diff(rows) == 1).all():
            rows = range(rows[0], rows[-1] + 1)
        if type(rows) is range:
            parts = self._run(rows.start, rows.stop)
            return parts[0] if len(parts) == 1 else np.concatenate(parts)
        batch = np.empty((len(rows), *self.shape[1:]), self.dtype)
        for number, places, own in by_block(self._edges, rows):
            # Arrow would join the chunks to take from them all, which fails beyond 2 GB.
            chunks = self._block(number, False).chunks
            edges = [0, *itertools.accumulate(map(len, chunks))]
            for index, among, inside in by_block(edges, own):
                batch[places[among]] = self._batch_of(_plain(chunks[index].take(inside)))
        return batch

    def _slices(self, start: int, stop: int) -> Iterator[Any]:
        while start < stop:
            number = bisect_right(self._edges, start) - 1
            values = self._block(number, True).slice(start - self._edges[number], stop - start)
            start += len(values)
            yield values

    def _run(self, start: int, stop: int) -> list[Array]:
        return [part for values in self._slices(start, stop) for part in self._converted(values)]

    def take_packed(self, rows: RowNumbers) -> Any:
        """Read a batch for a store, with strings left as their bytes where that is possible."""
        kind = self._spec.dtype
        if type(rows) is not range or not (kind is str or kind is bytes):
            return self.take(rows)
        parts = [_plain(c) for values in self._slices(rows.start, rows.stop) for c in values.chunks]
        for part in parts:
            part.validate(full=True)
        return packed(parts, kind is str)

    def example(self, row: int) -> Any:
        is_number = self.dtype.kind in "biuf" and len(self.shape) == 1
        if not is_number and not isinstance(self._full_spec.dtype, type):
            return self._run(row, row + 1)[0][0]
        number = bisect_right(self._edges, row) - 1
        value = self._block(number, True)[row - self._edges[number]].as_py()
        return self.dtype.type(value) if is_number else value

    def _converted(self, column: Any) -> list[Array]:
        return [self._batch_of(_plain(chunk)) for chunk in column.chunks if len(chunk)]

    def _batch_of(self, values: Any) -> Array:
        spec = self._full_spec
        if self.dtype.kind != "O":
            return _as_numpy(values).reshape(len(values), *self.shape[1:])
        if values.null_count == len(values):
            return np.full(len(values), None)
        if spec.dtype is str or spec.dtype is bytes:
            # For text that is not UTF-8 this raises an unknown error, and to_pylist a ValueError.
            with contextlib.suppress(pyarrow().ArrowException):
                return values.to_numpy(zero_copy_only=False)  # type: ignore[no-any-return]
        if spec.shape == () and is_dense(spec):
            # For integers and booleans with nulls, this is many times as fast as to_pylist.
            batch = np.full(len(values), None)
            batch[_as_numpy(values.is_valid())] = _as_numpy(values.drop_null())
            return batch
        if not spec.shape or spec.shape[0] is not None:
            return object_array(values.to_pylist())
        levels = _levels(values)
        if not any(level.null_count for level in levels):
            flat = _as_numpy(levels[-1]).reshape(len(levels[1]), *spec.shape[1:])
            ends = (np.asarray(values.offsets) - values.offsets[0].as_py()).tolist()
            return object_array([flat[start:stop] for start, stop in itertools.pairwise(ends)])
        if len(values) == 1:
            return object_array(values.to_pylist())
        # What a row comes as must not depend on the rows that are read with it.
        return np.concatenate([self._batch_of(values[row : row + 1]) for row in range(len(values))])


class ArrowColumn(ArrowRows):
    """A column of a table in memory."""

    def __init__(self, column: Any) -> None:
        self._column = normalised(column)
        kind, sizes = self._column.type, [len(chunk) for chunk in self._column.chunks]
        super().__init__(sizes, kind, spec_of_type(kind).dtype is object or has_nulls(self._column))

    @property
    def native(self) -> Any:
        return self._column

    def _block(self, number: int, is_in_order: bool) -> Any:
        return pyarrow().chunked_array([self._column.chunk(number)])

    def _fingerprint(self) -> dict[str, Any]:
        return {"column": self._column, "revision": self._column_revision}


def is_arrow_table(value: Any) -> bool:
    is_polars = is_instance(value, "polars", "DataFrame")
    return is_polars or is_instance(value, "pyarrow", "Table", "RecordBatch")


def arrow_columns(table: Any) -> dict[str, ArrowColumn]:
    """Give the columns of an Arrow or Polars table, without copying them."""
    pa = pyarrow()
    table = table.to_arrow() if is_instance(table, "polars", "DataFrame") else pa.table(table)
    check_distinct(table.column_names, "The table")
    return dict(zip(table.column_names, map(ArrowColumn, table.columns), strict=True))


def check_distinct(names: Sequence[str], owner: str) -> None:
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise ValueError(f"{owner} has several columns named {repeated!r}. Rename them.")
