"""Puts one source's examples back together from its flat arrays."""

import io
import math
from functools import cached_property, partial
from typing import Any

import numpy as np

from fuel_stream.core.compat import require
from fuel_stream.core.gather import are_short
from fuel_stream.core.rows import RowNumbers, Rows, row_array, shape_and_dtype
from fuel_stream.core.spec import SourceSpec, is_fixed
from fuel_stream.core.values import Array, PaddedRows, examples_of, object_array
from fuel_stream.storage import nested
from fuel_stream.storage.dtypes import index_dtype
from fuel_stream.storage.manifest import BODY, SourceInfo, SplitInfo, run_key
from fuel_stream.storage.npy import PickleRefusedError, load_record
from fuel_stream.storage.reading.column import Column
from fuel_stream.storage.reading.store import Store


class SourceReader(Rows):
    """One source, with the rows of all splits. `spec` describes those that will be read."""

    def __init__(
        self, store: Store, name: str, info: SourceInfo, spec: SourceSpec, allow_pickle: bool
    ) -> None:
        self.store, self.name, self.info = store, name, info
        self.shape, self.dtype = shape_and_dtype(self.info.rows, spec)
        self._spec, self._allow_pickle = spec, allow_pickle
        self._value_dtype = self.info.spec_dtype
        self._has_body = store.manifest.format == "records"

    def saved_batch(self, split: SplitInfo, number: int, rows: range, stacked: bool) -> Any:
        """Read a split's batch, which has these rows, in the form in which it was saved."""
        return self.take(rows)

    def example_spec(self) -> SourceSpec:
        return self._spec

    @cached_property
    def block_rows(self) -> int | None:
        values = self.store.manifest.arrays.get(self.info.key("values"))
        if values is None or not values.rows:
            return None
        return max(1, self._run_rows("values") * self.info.rows // values.rows)

    def _run_rows(self, role: str) -> int:
        arrays, key = self.store.manifest.arrays, self.info.key(role)
        run = arrays.get(run_key(key))
        return arrays[key].block_rows if run is None else run.row_shape[0]

    def prefetch(self, rows: RowNumbers) -> None:
        for role, size in self._item_bytes.items():
            column = self.store.column(BODY) if self._has_body else self._column(role)
            column.prefetch_ranges(rows, partial(self._byte_ranges, role, size))

    @cached_property
    def _item_bytes(self) -> dict[str, int]:
        """The size of an element, for each role that holds the examples' own data."""
        if self.info.kind in ("text", "bytes"):
            return {"values": 1}
        if not isinstance(self._value_dtype, np.dtype):
            return {}
        sizes = {"values": self._value_dtype.itemsize}
        if self.info.kind == "sparse":
            sizes["indices"] = index_dtype((self.info.shape or [0])[0]).itemsize
        return sizes

    def _byte_ranges(self, role: str, size: int, rows: Array) -> tuple[Array, Array]:
        starts, stops = self._bounds(rows)
        at = self._column(f"{role}_at").take(rows) if self._has_body else starts * size
        return at, at + (stops - starts) * size

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not isinstance(value, Column)}

    def _fingerprint(self) -> dict[str, Any]:
        return {"store": self.store.manifest.id, "source": self.name}

    def _column(self, role: str) -> Column:
        return self.store.column(self.info.key(role))

    def _bounds(self, rows: RowNumbers, role: str = "offsets") -> tuple[Array, Array]:
        offsets = self._column(role)
        if isinstance(rows, range):
            bounds = offsets.between(rows.start, rows.start + len(rows) + 1)
            return bounds[:-1], bounds[1:]
        bounds = offsets.take(np.concatenate((rows, rows + 1)))
        return bounds[: len(rows)], bounds[len(rows) :]

    def _values(
        self, rows: RowNumbers, starts: Array, stops: Array, dtype: Any, role: str
    ) -> Array:
        """Read the values of variable-length rows, end to end."""
        size = dtype.itemsize
        if self._has_body:
            at = self._column(f"{role}_at").take(rows)
            data = self.store.column(BODY).spans(at, at + (stops - starts) * size)
        elif isinstance(rows, range) and rows:
            data = self._column(role).read(int(starts[0]) * size, int(stops[-1]) * size)
        else:
            data = self._column(role).spans(starts * size, stops * size)
        # SciPy would copy a plain view, taking its base of bytes for a much longer array.
        return np.frombuffer(data.data, dtype)

    def _spans(self, rows: Array, firsts: Array, starts: Array, stops: Array) -> Array:
        """Read parts of 1-D rows, whose values are numbered from `firsts` on."""
        size = self._value_dtype.itemsize
        if self._has_body:
            column, at = self.store.column(BODY), self._column("values_at").take(rows)
        else:
            column, at = self._column("values"), firsts * size
        data = column.spans(at + starts * size, at + stops * size)
        return np.frombuffer(data.data, self._value_dtype)


class DenseReader(SourceReader):
    def take(self, rows: RowNumbers, out: Array | None = None) -> Array:
        if not self._has_body:
            return self._own.take(rows, out)
        shape = (len(rows), *(self.info.shape or ()))
        data = self.store.column(BODY).gather(self._own.take(rows), self._row_bytes)
        return np.ndarray(shape, self._value_dtype, data)

    def _bounds(self, rows: RowNumbers, role: str = "offsets") -> tuple[Array, Array]:
        size = math.prod(self.info.shape or ())
        return row_array(rows) * size, (row_array(rows) + 1) * size

    def take_spans(self, rows: Array, starts: Array, stops: Array) -> Array:
        return self._spans(rows, rows * math.prod(self.info.shape or ()), starts, stops)

    @cached_property
    def _own(self) -> Column:
        return self._column("values_at" if self._has_body else "values")

    @cached_property
    def _row_bytes(self) -> int:
        return int(math.prod(self.info.shape or ()) * self._value_dtype.itemsize)


def _cut(values: Any, sizes: Array) -> list[Any]:
    ends = sizes.cumsum().tolist()
    return [values[start:end] for start, end in zip([0, *ends], ends, strict=False)]


class RaggedReader(SourceReader):
    def take(self, rows: RowNumbers, out: Array | None = None) -> Array:
        return self._read(rows, self._is_stacked)

    def example(self, row: int) -> Any:
        return self._read(range(row, row + 1), False)[0]

    def saved_batch(self, split: SplitInfo, number: int, rows: range, stacked: bool) -> Array:
        return self._read(rows, stacked)

    @cached_property
    def _is_stacked(self) -> bool:
        # The splits that are read may have one shape, though others differ.
        return is_fixed(self._spec.shape)

    def _read(self, rows: RowNumbers, stacked: bool) -> Array:
        starts, stops = self._bounds(rows)
        if self._value_dtype is None:
            values = np.empty(0)
        else:
            values = self._values(rows, starts, stops, self._value_dtype, "values")
        try:
            if stacked and len(rows):
                return values.reshape(len(rows), *self._shapes(rows[:1])[0])
            examples = _cut(values, stops - starts)
            if self.info.rank != 1:
                pairs = zip(examples, self._shapes(rows), strict=True)
                examples = [flat.reshape(shape)[()] for flat, shape in pairs]
        except ValueError as error:
            raise self.store.damage("", f"source {self.name!r} has absurd shapes") from error
        return object_array(examples)

    def take_padded(self, rows: RowNumbers) -> Any:
        dtype = self._value_dtype
        # Padding joins its rows, which makes their byte order native.
        if self.info.rank != 1 or dtype is None or not dtype.isnative or not len(rows):
            return self._read(rows, False)
        starts, stops = self._bounds(rows)
        lengths, size = stops - starts, dtype.itemsize
        if self._has_body:
            column, at = self.store.column(BODY), self._column("values_at").take(rows)
        else:
            column, at = self._column("values"), starts * size
        matrix = column.padded(at, at + lengths * size)
        shape = len(rows), matrix.shape[1] // size
        return PaddedRows(np.ndarray(shape, dtype, matrix), lengths)

    def lengths(self, rows: RowNumbers) -> Array:
        if not self.info.rank or not len(rows):
            return super().lengths(rows)
        if self.info.rank == 1:
            starts, stops = self._bounds(rows)
            return (stops - starts).astype(np.int64, copy=False)
        return self._column("shapes").gather(row_array(rows) * self.info.rank * 8, 8).view("<i8")

    def take_spans(self, rows: Array, starts: Array, stops: Array) -> Array:
        if self.info.rank != 1:
            return super().take_spans(rows, starts, stops)
        return self._spans(rows, self._column("offsets").take(rows), starts, stops)

    def _shapes(self, rows: RowNumbers) -> list[list[int]]:
        if (rank := self.info.rank) is None:
            starts, stops = self._bounds(rows, "shape_offsets")
        else:
            starts = np.asarray(rows, np.int64) * rank
            stops = starts + rank
        sizes = self._column("shapes").spans(starts * 8, stops * 8).view("<i8")
        return _cut(sizes.tolist(), stops - starts)


class StringReader(SourceReader):
    def take(self, rows: RowNumbers, out: Array | None = None) -> Array:
        starts, stops = self._bounds(rows)
        sizes, is_text = stops - starts, self._value_dtype is str
        try:
            if is_text and are_short(len(sizes), int(sizes.sum())):
                data = self._values(rows, starts, stops, np.dtype(np.uint8), "values")
                if data.all():
                    return object_array(_short_texts(data, sizes))
            at = self._column("values_at").take(rows) if self._has_body else starts
            column = self.store.column(BODY) if self._has_body else self._column("values")
            views = column.views(at, at + sizes)
            if is_text:
                return object_array([str(view, "utf-8", "surrogatepass") for view in views])
            return object_array([view.tobytes() for view in views])
        except UnicodeDecodeError as error:
            raise self.store.damage("", f"source {self.name!r} is not UTF-8") from error


def _short_texts(data: Array, sizes: Array) -> list[str]:
    # With a zero byte after each text, one call decodes them all and one cuts them.
    spaced = np.zeros(len(data) + len(sizes) - 1, np.uint8)
    spaced[np.arange(len(sizes)).repeat(sizes) + np.arange(len(data))] = data
    return str(spaced.data, "utf-8", "surrogatepass").split("\0")


class SparseReader(SourceReader):
    def take(self, rows: RowNumbers, out: Array | None = None) -> Any:
        sparse = require("scipy.sparse", "sparse", f"Reading the sparse source {self.name!r}")
        columns = (self.info.shape or [0])[0]
        starts, stops = self._bounds(rows)
        values = self._values(rows, starts, stops, self._value_dtype, "values")
        indices = self._values(rows, starts, stops, index_dtype(columns), "indices")
        # SciPy trusts indices, and would read and write out of bounds on bad ones.
        if len(indices) and indices.view(indices.dtype.str.replace("i", "u")).max() >= columns:
            raise self.store.damage("", f"source {self.name!r} has absurd column numbers")
        pointers = np.zeros(len(rows) + 1, indices.dtype if len(values) < 2**31 else np.int64)
        np.cumsum(stops - starts, out=pointers[1:])
        kind = sparse.csr_matrix if self.info.matrix else sparse.csr_array
        return kind((values, indices, pointers), shape=(len(rows), columns))


class ObjectReader(SourceReader):
    """Reads by decoding whole records."""

    @cached_property
    def _splits(self) -> list[SplitInfo]:
        splits = self.store.manifest.splits.values()
        return [split for split in splits if self.name in split.parts and split.examples]

    @cached_property
    def _ends(self) -> dict[int, Array]:
        return {}

    def saved_batch(self, split: SplitInfo, number: int, rows: range, stacked: bool) -> Any:
        return self._record(split, number)

    def _record(self, split: SplitInfo, item: int) -> Any:
        entry = item * len(split.parts) + list(split.parts).index(self.name)
        start, stop = self.store.column(split.key("records")).between(entry, entry + 2).tolist()
        data = self.store.column(BODY).read(start, stop)
        try:
            return load_record(io.BytesIO(data.data), len(data), self._allow_pickle)
        except PickleRefusedError as error:
            place = f"{self.store.files.location}, source {self.name!r}, item {item}"
            raise PickleRefusedError(f"{place}: {error}") from None

    def _examples(self, rows: RowNumbers) -> list[Any]:
        examples: list[Any] = []
        held, batch = None, []
        for row in map(int, rows):
            split = next(s for s in reversed(self._splits) if s.parts[self.name].start <= row)
            row -= split.parts[self.name].start
            if not split.batched:
                examples.append(self._record(split, row))
                continue
            if split.number not in self._ends:
                batches = self.store.column(split.key("batches"))
                self._ends[split.number] = batches.between(0, split.items)[:, 0].copy()
            ends = self._ends[split.number]
            item = int(ends.searchsorted(row, side="right"))
            if held != (split.number, item):
                held, batch = (split.number, item), list(examples_of(self._record(split, item)))
            examples.append(batch[row - (int(ends[item - 1]) if item else 0)])
        return examples

    def example(self, row: int) -> Any:
        return self._examples(range(row, row + 1))[0]

    def take(self, rows: RowNumbers, out: Array | None = None) -> Array:
        return object_array(self._examples(rows))


class NestedReader(SourceReader):
    """Decodes nested values. The first rows may be in the layout that the source began with."""

    def take(self, rows: RowNumbers, out: Array | None = None) -> Array:
        rows = row_array(rows)
        is_early = rows < self.info.head_rows
        if not is_early.any():
            return object_array(self._decoded(rows - self.info.head_rows))
        examples, early = np.empty(len(rows), object), self._head.take(rows[is_early])
        if self._head.info.python and self._head.info.kind in ("dense", "ragged"):
            early = [example.tolist() for example in early]
        examples[is_early] = object_array(early)
        examples[~is_early] = object_array(self._decoded(rows[~is_early] - self.info.head_rows))
        return examples

    def saved_batch(self, split: SplitInfo, number: int, rows: range, stacked: bool) -> Any:
        if rows.start < self.info.head_rows and not self._head.info.python:
            return self._head.saved_batch(split, number, rows, stacked)
        examples = self.take(rows)
        is_array = stacked and rows and rows.start >= self.info.head_rows
        return np.stack(list(examples)) if is_array else examples

    @cached_property
    def block_rows(self) -> int | None:
        data = self.store.manifest.arrays[self.info.key("nested")]
        rows = self.info.rows - self.info.head_rows
        return max(1, self._run_rows("nested") * rows // data.rows) if data.rows else None

    def prefetch(self, rows: RowNumbers) -> None:
        rows, first = row_array(rows), self.info.head_rows
        if first:
            self._head.prefetch(rows[rows < first])
        bounds = partial(self._bounds, role="nested_offsets")
        self._column("nested").prefetch_ranges(rows[rows >= first] - first, bounds)

    @cached_property
    def _head(self) -> SourceReader:
        head = self.info.head
        assert head is not None
        return _READERS[head.kind](self.store, self.name, head, SourceSpec(), False)

    def _decoded(self, rows: Array) -> list[Any]:
        starts, stops = self._bounds(rows, "nested_offsets")
        data = self._column("nested").spans(starts, stops).tobytes()
        try:
            return nested.decode(data, len(rows))
        except ValueError as error:
            raise self.store.damage("", f"source {self.name!r} has a malformed value") from error


class EmptyReader(SourceReader):
    """A source that never had an example."""

    def take(self, rows: RowNumbers, out: Array | None = None) -> Array:
        return object_array([])


_READERS: dict[str | None, type[SourceReader]] = {
    "dense": DenseReader,
    "ragged": RaggedReader,
    "text": StringReader,
    "bytes": StringReader,
    "sparse": SparseReader,
    "object": ObjectReader,
    "nested": NestedReader,
    None: EmptyReader,
}


def reader_for(store: Store, name: str, spec: SourceSpec, allow_pickle: bool) -> SourceReader:
    info = store.manifest.sources[name]
    return _READERS[info.kind](store, name, info, spec, allow_pickle)
