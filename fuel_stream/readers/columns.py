"""Matrices made of chosen columns of others."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fuel_stream.core.batches import joined
from fuel_stream.core.rows import RowNumbers, row_array
from fuel_stream.core.spec import SourceSpec
from fuel_stream.core.values import Array, is_sparse
from fuel_stream.readers.base import ChunkedArray, ForeignArray

# Whole rows are read, so a few columns of many rows must not load the whole matrix.
_BYTES_AT_ONCE = 256 << 20


class SelectedColumns(ChunkedArray):
    """Some columns of a dense or CSR matrix, in any order. The column -1 is all zeros."""

    def __init__(self, matrix: ForeignArray, columns: Array) -> None:
        self.matrix, self.columns = matrix, columns
        self.shape, self.dtype = (len(matrix), len(columns)), matrix.dtype

    @cached_property
    def block_rows(self) -> int | None:
        return self.matrix.block_rows

    def example_spec(self) -> SourceSpec:
        return SourceSpec(self.dtype, self.shape[1:], sparse=self.matrix.example_spec().sparse)

    def take(self, rows: RowNumbers, out: Array | None = None) -> Any:
        return super().take(rows) if len(rows) else self._narrowed(row_array(rows))

    def prefetch(self, rows: RowNumbers) -> None:
        self.matrix.prefetch(rows)

    def _read_sorted(self, rows: Array) -> Any:
        step = max(self.block_rows or 1, _BYTES_AT_ONCE // self.matrix.row_bytes)
        parts = np.split(rows, range(step, len(rows), step))
        return joined("", [self._narrowed(part) for part in parts])

    def _narrowed(self, rows: Array) -> Any:
        batch = self.matrix.take(rows)
        if is_sparse(batch):
            # This adds an empty last column, for -1 to pick.
            batch.resize(len(rows), batch.shape[1] + 1)
            batch = batch[:, self.columns]
            batch.sort_indices()
        else:
            batch = batch.take(self.columns, axis=1)
            batch[:, self.columns < 0] = 0
        return batch

    def _fingerprint(self) -> dict[str, Any]:
        return {"matrix": self.matrix, "columns": self.columns}


class StackedColumns(ForeignArray):
    """1-D arrays of one length and dtype, side by side."""

    def __init__(self, columns: Sequence[ForeignArray]) -> None:
        self.columns = columns
        self.shape, self.dtype = (len(columns[0]), len(columns)), columns[0].dtype

    @cached_property
    def block_rows(self) -> int | None:
        return self.columns[0].block_rows

    def take(self, rows: RowNumbers, out: Array | None = None) -> Array:
        return np.stack([column.take(rows) for column in self.columns], axis=1, dtype=self.dtype)

    def _fingerprint(self) -> dict[str, Any]:
        return {"columns": self.columns}
