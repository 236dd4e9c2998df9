"""What all wrapped arrays have in common."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from fuel_stream.core.spec import SourceSpec, spec_of_examples
from fuel_stream.core.values import (
    Array,
    is_object_array,
    is_sparse,
    object_array,
    row_number,
    row_numbers,
)


class ForeignArray(ABC):
    """An array that is read on demand, in any process, and pickles as its path if it has one.

    Index it with an int, a slice or a list of rows (unsorted and repeated ones too), or with a
    tuple of ints and slices for an N-D region. The result is NumPy, and the caller's own.

    Attributes
    ----------
    shape, dtype
        Of what is read.
    axis_labels
        A name for every axis, with ``""`` for one that has none; None if none has.
    chunks, shards
        The shape of what is decoded together, and of what shares a file; or None.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    axis_labels: tuple[str, ...] | None = None
    chunks: tuple[int, ...] | None = None
    shards: tuple[int, ...] | None = None

    @property
    def native(self) -> Any:
        """The library's own array, open in this process, if there is one. Write through this."""
        return self

    @abstractmethod
    def take(self, rows: Array) -> Array:
        """Read int64 rows that are known to be in range, each chunk at most once."""

    def example(self, row: int) -> Any:
        """Read one row that is known to be in range. A sparse one stays a matrix."""
        batch = self.take(np.array([row]))
        return batch if is_sparse(batch) else batch[0]

    def region(self, key: tuple[Any, ...]) -> Any:
        """Read what a tuple of ints and slices selects."""
        if (native := self.native) is not self:
            return native[key]
        if not key or key[0] is Ellipsis:
            return self[:][key]
        if isinstance(key[0], int | np.integer):
            return self[[key[0]]][(0, *key[1:])]
        return self[key[0]][(slice(None), *key[1:])]

    def select(self, rows: range | Array) -> "ForeignArray":
        """Narrow the array to some of its rows, reading nothing."""
        return RowView(self, rows)

    def example_spec(self) -> SourceSpec:
        """Describe one row, reading nothing."""
        spec = spec_of_examples(np.empty((0, *self.shape[1:]), self.dtype))
        labels = self.axis_labels
        if labels is None or spec.shape is None or not all(labels[1:]):
            return spec
        return SourceSpec(spec.dtype, spec.shape, labels[1:])

    @property
    def block_rows(self) -> int | None:
        """The rows that are stored together."""
        return self.chunks[0] if self.chunks else None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def row_bytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape[1:])

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A 0-d array has no length.")
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, tuple) or key is Ellipsis:
            return self.region(key if isinstance(key, tuple) else (key,))
        if isinstance(key, int | np.integer):
            return self.example(row_number(int(key), len(self)))
        return self.take(row_numbers(key, len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:] if self.shape else self[()], dtype)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={self.shape}, dtype={self.dtype})"

    def _fingerprint(self) -> dict[str, Any]:
        return {"array": self.native}

    def _check_unchanged(self, shape: tuple[int, ...], dtype: Any, where: str) -> None:
        """Refuse a reopened array that is not the one first seen. It may have gained rows."""
        if dtype != self.dtype or shape[1:] != self.shape[1:] or shape[:1] < self.shape[:1]:
            raise ValueError(
                f"{where} was {self.dtype} of shape {self.shape} when first opened, but is now "
                f"{dtype} of shape {shape}. Make the dataset again to read the new file."
            )


class RowView(ForeignArray):
    """Some rows of another array."""

    def __init__(self, array: ForeignArray, rows: range | Array) -> None:
        self.array, self.rows = array, rows
        self.shape, self.dtype = (len(rows), *array.shape[1:]), array.dtype
        self.axis_labels = array.axis_labels

    @property
    def block_rows(self) -> int | None:
        return self.array.block_rows

    def take(self, rows: Array) -> Array:
        own = self.rows
        return self.array.take(own.start + rows * own.step if isinstance(own, range) else own[rows])

    def example(self, row: int) -> Any:
        return self.array.example(int(self.rows[row]))

    def example_spec(self) -> SourceSpec:
        return self.array.example_spec()

    def _fingerprint(self) -> dict[str, Any]:
        return {"array": self.array, "rows": self.rows}


class ChunkedArray(ForeignArray):
    """An array whose library reads best when rows are sorted and distinct."""

    @abstractmethod
    def _read_sorted(self, rows: Array) -> Array:
        """Read one or more strictly increasing rows."""

    def take(self, rows: Array) -> Array:
        if not len(rows) or not self.row_bytes:
            return np.empty((len(rows), *self.shape[1:]), self.dtype)
        if (rows[1:] > rows[:-1]).all():
            return self._read_sorted(rows)
        distinct, positions = np.unique(rows, return_inverse=True)
        return copy_rows(self._read_sorted(distinct), positions)


def copy_rows(array: Array, rows: Array) -> Array:
    """Take rows that share no memory with `array` or each other, even if they are ragged."""
    taken = array[rows]
    if is_object_array(taken) and taken.ndim == 1:
        return object_array([row.copy() if isinstance(row, np.ndarray) else row for row in taken])
    return taken


def is_run(rows: Array) -> bool:
    """Tell whether strictly increasing rows have no gaps."""
    return bool(rows[-1] - rows[0] == len(rows) - 1)


def split_by_block(rows: Array, block_rows: int) -> list[Array]:
    """Cut sorted rows where they pass from one block to another."""
    return np.split(rows, np.flatnonzero(np.diff(rows // block_rows)) + 1)
