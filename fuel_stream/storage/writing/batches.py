"""Writes one source's rows as batches: an array copy, and a flag for each batch."""

import numpy as np

from fuel_stream.core.spec import is_fixed
from fuel_stream.core.values import Array, object_array, stack
from fuel_stream.storage.writing.checks import Mismatch
from fuel_stream.storage.writing.copying import ROWS_AT_ONCE, copy_rows, fitting, leading
from fuel_stream.storage.writing.rows import Join, SourceRows, is_python_number
from fuel_stream.storage.writing.source import SourceWriter

# How MessagePack starts a dict, a string and None. `stack` leaves such examples as they are.
_NEVER_STACKED = [*range(0x80, 0x90), *range(0xA0, 0xC1), 0xD9, 0xDA, 0xDB, 0xDE, 0xDF]


class Batches:
    """Some rows cut into batches: as they were saved, or anew by `join`.

    `bounds` has each batch's first row and the last one's end. `saved` has their flags in the
    table of batches, where the first is the item `first`.
    """

    def __init__(
        self,
        rows: SourceRows,
        bounds: Array,
        join: Join | None,
        saved: Array | None = None,
        first: int = 0,
    ) -> None:
        self.rows, self.bounds, self.join, self.saved, self.first = rows, bounds, join, saved, first

    def batch(self, number: int) -> tuple[object, bool]:
        """Make one batch, and return whether it stands for Python's own numbers."""
        start, stop = self.bounds[number : number + 2].tolist()
        if self.saved is None:
            return self.rows.joined(start, stop, self.join or stack)
        batch = self.rows.saved_batch(self.first + number, start, stop, bool(self.saved[number]))
        rows, _ = self.rows.at(start, stop)
        if rows.kind == "nested" and stop > start:
            return batch, is_python_number(rows.examples(start, start + 1)[0])
        return batch, rows.python and rows.kind != "nested"

    def fitting(self, writer: SourceWriter, first: int, stop: int) -> Array:
        """Say whether each batch from `first` on is stacked, for as long as they fit."""
        start = int(self.bounds[first])
        count = fitting(writer, self.rows, start, int(self.bounds[stop]))
        stop = min(stop, int(self.bounds.searchsorted(start + count, "right")) - 1)
        if not count or stop == first:
            return np.empty(0, bool)
        flags = self._flags(writer, first, stop)
        shape = writer.shape
        is_open = writer.declared.shape is None and self.join not in (list, tuple)
        if is_open and writer.info.kind in ("dense", "ragged") and shape and shape[0] is not None:
            # An object array makes the first axis vary, even if its examples agree.
            return flags[: leading(flags)]
        return flags

    def _flags(self, writer: SourceWriter, first: int, stop: int) -> Array:
        bounds, join, count = self.bounds[first : stop + 1], self.join, stop - first
        rows, _ = self.rows.at(int(bounds[0]), int(bounds[-1]))
        if self.saved is not None and (join is None or writer.dtype is object):
            return self.saved[first:stop].astype(bool)
        if rows.kind == "nested" and join is stack:
            return np.zeros(leading(np.isin(rows.first_bytes(bounds), _NEVER_STACKED)), bool)
        if rows.kind not in ("dense", "ragged"):
            return np.zeros(count if rows.kind != "sparse" or join is stack else 0, bool)
        if (shape := writer.shape) is None:
            return np.empty(0, bool)
        if not shape or join is not stack:
            return np.full(count, not shape or (join is not object_array and is_fixed(shape)))
        shapes = rows.axes(int(bounds[0]), int(bounds[-1]))[0].reshape(-1, len(shape))
        changes = np.append(0, (shapes[1:] != shapes[:-1]).any(axis=1).cumsum())
        starts, lasts = bounds[:-1] - bounds[0], bounds[1:] - bounds[0] - 1
        flags: Array = changes[starts] == changes[lasts]
        # Empty lists have no dtype to be stacked as.
        return flags & shapes[starts].all(axis=1) if rows.python else flags

    def reach(self, first: int, rows: int) -> int:
        """Return the end of the batches from `first` on that hold about so many rows."""
        stop = int(self.bounds.searchsorted(self.bounds[first] + rows, "right")) - 1
        return max(stop, first + 1)

    def write(self, writer: SourceWriter) -> Array:
        """Write the batches into HDF5 or zarr, and give their flags for the table of batches."""
        flags = np.zeros(len(self.bounds) - 1, bool)
        number, reach = 0, ROWS_AT_ONCE
        while number < len(flags):
            stop = self.reach(number, reach)
            if self.rows.records is None and len(some := self.fitting(writer, number, stop)):
                start, end = self.bounds[[number, number + len(some)]].tolist()
                copy_rows(writer, self.rows, start, end)
                flags[number : number + len(some)] = some
                number, reach = number + len(some), min(64 * (end - start), ROWS_AT_ONCE)
                continue
            try:
                flags[number] = writer.add_batch(*self.batch(number))
            except Mismatch as mismatch:
                mismatch.item = number
                raise
            number, reach = number + 1, 0
        return flags
