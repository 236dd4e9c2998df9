"""What all wrapped arrays have in common."""

from abc import abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from fuel_stream.core.rows import RowNumbers, Rows, row_array
from fuel_stream.core.values import Array, is_object_array, object_array


class ForeignArray(Rows):
    """Another library's array, read on demand in any process. It pickles as its path, if any.

    Attributes
    ----------
    chunks, shards
        The shape of what is decoded together, and of what shares a file; or None.
    """

    chunks: tuple[int, ...] | None = None
    shards: tuple[int, ...] | None = None

    def region(self, key: tuple[Any, ...]) -> Any:
        native = self.native
        return super().region(key) if native is self else native[key]

    @cached_property
    def block_rows(self) -> int | None:
        return self.chunks[0] if self.chunks else None

    def _fingerprint(self) -> dict[str, Any]:
        return {"array": self.native}

    def _has_layout_of(self, array: Any) -> bool:
        return (self.shape, self.dtype) == (tuple(array.shape), array.dtype)

    def _check_unchanged(self, shape: tuple[int, ...], dtype: Any, where: str) -> None:
        """Refuse a reopened array that is not the one first seen. It may have gained rows."""
        if dtype != self.dtype or shape[1:] != self.shape[1:] or shape[:1] < self.shape[:1]:
            raise ValueError(
                f"{where} was {self.dtype} of shape {self.shape} when first opened, but is now "
                f"{dtype} of shape {shape}. Make the dataset again to read the new file."
            )


class ChunkedArray(ForeignArray):
    """An array whose library reads best when rows are sorted and distinct."""

    @abstractmethod
    def _read_sorted(self, rows: Array) -> Array:
        """Read one or more strictly increasing rows."""

    def take(self, rows: RowNumbers, out: Array | None = None) -> Array:
        rows = row_array(rows)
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
