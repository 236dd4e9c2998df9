"""The one interface for random access: to an array, a stored source or a whole dataset."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from operator import length_hint
from typing import Any, TypeAlias

import numpy as np

from fuel_stream.core.buffers import LEAST_POOLED_BYTES, batch_memory
from fuel_stream.core.copying import copied
from fuel_stream.core.spec import SourceSpec, is_fixed, spec_of_examples
from fuel_stream.core.values import Array, batch_length, checked_rows, is_sparse, row_number

# Rows that are known to be in range: int64, in any order, or a range with a step of 1.
RowNumbers: TypeAlias = Array | range
# How many rows to read at a time, where all must be looked at.
ROWS_AT_ONCE = 256


def row_array(rows: RowNumbers) -> Array:
    return np.arange(rows.start, rows.stop) if type(rows) is range else rows


def by_block(edges: Sequence[int] | Array, rows: Any) -> Iterator[tuple[int, Any, Array]]:
    """Give each block that rows lie in, where those are in `rows`, and where in the block."""
    if len(edges) == 2:
        yield 0, np.arange(len(rows)), rows
        return
    numbers = np.searchsorted(edges, rows, "right") - 1
    order = numbers.argsort(kind="stable")
    for places in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
        number = int(numbers[places[0]])
        yield number, places, rows[places] - edges[number]


def picked_rows(selection: range | Array, rows: RowNumbers) -> RowNumbers:
    """Give ``selection[rows]``, as a range where both are unbroken."""
    if type(selection) is not range:
        return selection.take(row_array(rows))
    if selection.step != 1:
        rows = row_array(rows) * selection.step
    return selection[rows.start : rows.stop] if type(rows) is range else rows + selection.start


def lengths_of(examples: Iterable[Any]) -> Array:
    return np.fromiter(map(batch_length, examples), np.int64)


def joined_spans(examples: Any, rows: Array, starts: Array, stops: Array) -> Array:
    spans = zip(rows.tolist(), starts.tolist(), stops.tolist(), strict=True)
    return np.concatenate([examples[row][start:stop] for row, start, stop in spans])


def shape_and_dtype(length: int, spec: SourceSpec) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """Describe so many examples as one array, which is of objects unless they stack."""
    if is_fixed(spec.shape) and isinstance(spec.dtype, np.dtype):
        sizes: Any = spec.shape
        return (length, *sizes), spec.dtype
    return (length,), np.dtype(object)


class Rows(ABC):
    """Examples that are read by number. A subclass sets `shape` and `dtype`, and writes `take`.

    The methods trust their row numbers, so that a request is checked once, however many views
    it passes through. Indexing checks them: it takes an int, a slice or a list of rows, or a
    tuple of ints and slices for an N-D region.

    Attributes
    ----------
    shape, dtype
        Of all the rows as one array, which is 1-D and of objects if they do not stack.
    axis_labels
        A name for every axis, with ``""`` for one that has none; None if none has.
    """

    _public_name = "array"
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    axis_labels: tuple[str, ...] | None = None

    @abstractmethod
    def take(self, rows: RowNumbers, out: Array | None = None) -> Any:
        """Read a batch, which is the caller's own.

        `out` offers C-contiguous memory of the batch's shape and dtype. A reader fills it only
        where that saves an allocation, so always use what is returned.
        """

    def example(self, row: int) -> Any:
        """Read one row. A sparse one stays a matrix."""
        batch = self.take(range(row, row + 1))
        return batch if type(batch) is not np.ndarray and is_sparse(batch) else batch[0]

    def take_padded(self, rows: RowNumbers) -> Any:
        """Read a batch that is about to be padded: as `PaddedRows`, where that saves work."""
        return self.take(rows)

    def lengths(self, rows: RowNumbers) -> Array:
        """Give the size of each row's first axis, reading as little as can be."""
        if self.ndim > 1:
            return np.full(len(rows), self.shape[1])
        parts = (rows[start : start + ROWS_AT_ONCE] for start in range(0, len(rows), ROWS_AT_ONCE))
        return lengths_of(example for part in parts for example in self.take(part))

    def take_spans(self, rows: Array, starts: Array, stops: Array) -> Array:
        """Read a part of each of one or more 1-D rows, end to end."""
        distinct, places = np.unique(rows, return_inverse=True)
        return joined_spans(self.take(distinct), places, starts, stops)

    def prefetch(self, rows: RowNumbers) -> None:  # noqa: B027
        """Hear which rows will be taken soon. It is a hint, and changes no result."""

    def select(self, rows: range | Array) -> "Rows":
        """Narrow to some of the rows, reading nothing."""
        return RowView(self, rows)

    def region(self, key: tuple[Any, ...]) -> Any:
        """Read what a tuple of ints and slices selects."""
        if not key or key[0] is Ellipsis:
            return self[:][key]
        if isinstance(key[0], int | np.integer):
            return self[[key[0]]][(0, *key[1:])]
        return self[key[0]][(slice(None), *key[1:])]

    def example_spec(self) -> SourceSpec:
        """Describe one row, reading nothing from a file."""
        spec = spec_of_examples(np.empty((0, *self.shape[1:]), self.dtype))
        labels = self.axis_labels
        if labels is None or spec.shape is None or not all(labels[1:]):
            return spec
        return SourceSpec(spec.dtype, spec.shape, labels[1:])

    @property
    def native(self) -> Any:
        """What users get as the source: its library's own array, if there is one."""
        return self

    @cached_property
    def block_rows(self) -> int | None:
        """The rows that are stored together."""
        return None

    @cached_property
    def row_bytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape[1:])

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A 0-d array has no length.")
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, tuple) or key is Ellipsis:
            return self.region(key if isinstance(key, tuple) else (key,))
        if isinstance(key, int | np.integer):
            return self.example(row_number(int(key), len(self)))
        return self.take(checked_rows(key, len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:] if self.shape else self[()], dtype)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={self.shape}, dtype={self.dtype})"


class RowView(Rows):
    """Some rows of another `Rows`."""

    def __init__(self, array: Rows, rows: range | Array) -> None:
        self.array, self.rows = array, rows
        self.shape, self.dtype = (len(rows), *array.shape[1:]), array.dtype
        self.axis_labels = array.axis_labels

    def _translate(self, rows: RowNumbers) -> RowNumbers:
        return picked_rows(self.rows, rows)

    def take(self, rows: RowNumbers, out: Array | None = None) -> Any:
        return self.array.take(self._translate(rows), out)

    def example(self, row: int) -> Any:
        return self.array.example(int(self.rows[row]))

    def take_padded(self, rows: RowNumbers) -> Any:
        return self.array.take_padded(self._translate(rows))

    def lengths(self, rows: RowNumbers) -> Array:
        return self.array.lengths(self._translate(rows))

    def take_spans(self, rows: Array, starts: Array, stops: Array) -> Array:
        return self.array.take_spans(row_array(self._translate(rows)), starts, stops)

    def prefetch(self, rows: RowNumbers) -> None:
        self.array.prefetch(self._translate(rows))

    def example_spec(self) -> SourceSpec:
        return self.array.example_spec()

    @cached_property
    def block_rows(self) -> int | None:
        return self.array.block_rows

    def _fingerprint(self) -> dict[str, Any]:
        return {"array": self.array, "rows": self.rows}


class MemoryRows(Rows):
    """A user's array, sparse matrix, list or other sequence. A batch is of the same kind."""

    def __init__(self, values: Any) -> None:
        self._values, self._is_sparse = values, is_sparse(values)
        self._is_array = self._is_sparse or isinstance(values, np.ndarray)
        self.shape = values.shape if self._is_array else (length_hint(values),)
        self.dtype = values.dtype if self._is_array else np.dtype(object)

    def _fingerprint(self) -> dict[str, Any]:
        return {"values": self._values}

    @property
    def native(self) -> Any:
        return self._values

    def take(self, rows: RowNumbers, out: Array | None = None) -> Any:
        values = self._values
        if not self._is_array:
            numbers = rows if type(rows) is range else rows.tolist()
            return copied([values[row] for row in numbers], shares=True)
        if self.dtype.kind == "O":
            return copied(values[row_array(rows)], shares=True)
        if type(values) is np.ndarray and values.flags.c_contiguous:
            if type(rows) is range:
                return values[rows.start : rows.stop].copy()
            if out is not None:
                return take_rows(values, rows, out)
        return values[row_array(rows)]

    def example(self, row: int) -> Any:
        if self._is_sparse:
            return self._values[row : row + 1]
        return copied(self._values[row], shares=True)

    def lengths(self, rows: RowNumbers) -> Array:
        if self.ndim > 1:
            return super().lengths(rows)
        return lengths_of(map(self._values.__getitem__, row_array(rows).tolist()))

    def take_spans(self, rows: Array, starts: Array, stops: Array) -> Array:
        return joined_spans(self._values, rows, starts, stops)

    def example_spec(self) -> SourceSpec:
        return spec_of_examples(self._values)


def take_rows(array: Array, rows: Array, out: Array | None = None) -> Array:
    """Copy rows of an array in the fastest way, into `out` if that is no slower."""
    # `take` is the faster, but first copies the whole of any other array.
    if not (array.flags.c_contiguous and array.flags.aligned):
        return array[rows]
    if out is None and len(array) and not array.dtype.hasobject:
        size = array.nbytes // len(array) * len(rows)
        if size >= LEAST_POOLED_BYTES:
            out = np.ndarray((len(rows), *array.shape[1:]), array.dtype, batch_memory(size))
    # In its default mode, NumPy fills a buffer of its own and copies that to `out`.
    return array.take(rows, 0) if out is None else array.take(rows, 0, out, "clip")
