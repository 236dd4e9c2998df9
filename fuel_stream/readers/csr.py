"""A CSR matrix whose three arrays lie in a file."""

from functools import cached_property
from typing import Any

import numpy as np

from fuel_stream.core.compat import require
from fuel_stream.core.rows import RowNumbers, row_array
from fuel_stream.core.spec import SourceSpec
from fuel_stream.core.threads import ordered_map
from fuel_stream.core.values import Array
from fuel_stream.exceptions import CorruptStoreError
from fuel_stream.readers.base import ChunkedArray, ForeignArray
from fuel_stream.readers.zarr import ZarrArray

_SPAN_VALUES = 1 << 22  # Where a merged read ends, so that scattered rows do not load everything.
_THREADS = 4


class CSRArray(ChunkedArray):
    """Reads rows as a SciPy CSR matrix, and one row as a matrix of one row."""

    def __init__(
        self,
        data: ForeignArray,
        indices: ForeignArray,
        indptr: ForeignArray,
        shape: tuple[int, int],
        name: str,
    ) -> None:
        self._data, self._indices, self._indptr, self._name = data, indices, indptr, name
        self.shape, self.dtype = shape, data.dtype.newbyteorder("=")
        if len(indptr) != shape[0] + 1 or len(indices) != len(data):
            raise self._damage("its arrays do not fit each other or its shape")

    @cached_property
    def block_rows(self) -> int | None:
        """About as many rows as have their values in one chunk."""
        values = self._data.block_rows
        return values and max(1, min(len(self), values * len(self) // max(1, len(self._data))))

    def example_spec(self) -> SourceSpec:
        return SourceSpec(self.dtype, self.shape[1:], sparse=True)

    def region(self, key: tuple[Any, ...]) -> Any:
        return self[key[0]][(slice(None), *key[1:])]

    def take(self, rows: RowNumbers, out: Array | None = None) -> Any:
        if len(rows) and self.row_bytes:
            return super().take(rows)
        return self._read_sorted(row_array(rows))

    def _read_sorted(self, rows: Array) -> Any:
        sparse = require("scipy.sparse", "sparse", f"Reading {self._name}")
        edges = self._indptr.take(np.stack([rows, rows + 1], axis=1).ravel()).astype(np.int64)
        if (np.diff(edges, prepend=0, append=len(self._data)) < 0).any():
            raise self._damage("its row pointers are out of order")
        starts, stops = edges[::2], edges[1::2]
        data, indices = (_gather(array, starts, stops) for array in (self._data, self._indices))
        # SciPy trusts these, and would write out of bounds.
        if len(indices) and not 0 <= indices.min() <= indices.max() < self.shape[1]:
            raise self._damage("it has column numbers outside its shape")
        pointers = np.concatenate([[0], np.cumsum(stops - starts)])
        parts = (data.astype(self.dtype, copy=False), indices, pointers)
        return sparse.csr_matrix(parts, shape=(len(rows), self.shape[1]))

    def _damage(self, problem: str) -> CorruptStoreError:
        return CorruptStoreError(f"{self._name} is damaged: {problem}.")

    def _fingerprint(self) -> dict[str, Any]:
        return {"arrays": (self._data, self._indices, self._indptr), "shape": self.shape}


def _gather(array: ForeignArray, starts: Array, stops: Array) -> Array:
    """Join ascending ranges of a flat array, reading those that share a chunk together."""
    starts, stops = starts[stops > starts], stops[stops > starts]
    if not len(starts):
        return np.empty(0, array.dtype)
    has_gap = starts[1:] > stops[:-1]
    starts, stops = starts[np.append(True, has_gap)], stops[np.append(has_gap, True)]
    chunk = array.block_rows or 1
    limit = max(chunk, _SPAN_VALUES)
    is_apart = starts[1:] // chunk > (stops[:-1] - 1) // chunk
    is_apart |= starts[1:] // limit > starts[:-1] // limit
    spans = np.split(np.stack([starts, stops], axis=1), np.flatnonzero(is_apart) + 1)

    def read(span: Array) -> Array:
        first, last = int(span[0, 0]), int(span[-1, 1])
        values: Array = array.region((slice(first, last),))
        if len(span) == 1:
            return values
        return np.concatenate([values[start:stop] for start, stop in (span - first).tolist()])

    # zarr decodes without the interpreter's lock; h5py would let one thread in at a time.
    threads = _THREADS if isinstance(array, ZarrArray) and len(spans) > 1 else 0
    return np.concatenate([*ordered_map(read, spans, threads)])
