"""The fast path: uncompressed blocks, gathered from memory maps by one vectorised index."""

import weakref
from collections.abc import Callable
from functools import cached_property

import numpy as np

from fuel_stream.core.buffers import LEAST_POOLED_BYTES
from fuel_stream.core.gather import LARGE_ROW_BYTES, Gather, are_short
from fuel_stream.core.rows import RowNumbers, row_array, take_rows
from fuel_stream.core.values import Array, prefix_mask
from fuel_stream.storage.reading.blocks import Blocks
from fuel_stream.storage.reading.column import ByteRanges, Column
from fuel_stream.storage.reading.compressed import CompressedColumn, FramedColumn, has_small_frames
from fuel_stream.storage.reading.memory import MappedBlocks, map_shards

_MOST_ITEM_BYTES = 1 << 24
# Labels and offsets in several pieces are joined, to spare each batch the search for its blocks.
_MOST_JOINED_BYTES = 1 << 24
# The copies are private memory, so all stores together get only so much.
_ALL_JOINED_BYTES = 1 << 25
_ALL_BITS = np.array(255, np.uint8)

_joined: "weakref.WeakKeyDictionary[Column, None]" = weakref.WeakKeyDictionary()


def open_column(blocks: Blocks, open_sums: Callable[[], Column] | None = None) -> Column:
    """Take a fast path if every block is mapped and in bounds; the plain one names any damage."""
    if (maps := map_shards(blocks)) is None:
        return Column(blocks)
    mapped = MappedBlocks(blocks, maps, open_sums)
    if blocks.info.codec is None:
        return MappedColumn(blocks, mapped)
    return (FramedColumn if has_small_frames(blocks) else CompressedColumn)(blocks, mapped)


class MappedColumn(Column):
    """A column of uncompressed blocks, which all lie in memory maps."""

    def __init__(self, blocks: Blocks, mapped: MappedBlocks) -> None:
        super().__init__(blocks)
        self._mapped, self._memory, self._addresses = (
            mapped,
            mapped.memory,
            mapped.entries(np.arange(len(blocks.table)))[:, 0].copy(),
        )
        self._is_contiguous = len(blocks.table) <= blocks.shard_blocks and bool(
            (np.diff(self._addresses) == self.block_bytes).all()
        )
        if self._is_contiguous:
            self._memory = self._memory[self._addresses[0] :][: self.nbytes]
            self._addresses -= self._addresses[0]
        self._gather = Gather(self._memory, self._addresses, self.block_rows, self.row_bytes)
        self._view = self._memory.data

    def prefetch_ranges(self, rows: RowNumbers, ranges_of: ByteRanges) -> None:
        mapped = self._mapped
        # A small array that has been read once stays in memory.
        if not mapped.is_all_checked or self.nbytes > _MOST_JOINED_BYTES:
            mapped.ahead.hint(rows, lambda some: mapped.locate(*self._pieces(*ranges_of(some))))

    @cached_property
    def _matrix(self) -> Array | None:
        """All the rows as one array, where that is cheap to have and faster to read."""
        if self.row_bytes >= LARGE_ROW_BYTES:
            return None
        if self._is_contiguous:
            return self._memory.reshape(-1, self.row_bytes)
        held = sum(column.nbytes for ref in _joined.keyrefs() if (column := ref()) is not None)
        if self.nbytes > min(_MOST_JOINED_BYTES, _ALL_JOINED_BYTES - held):
            return None
        _joined[self] = None
        return self.read(0, self.nbytes).reshape(-1, self.row_bytes)

    @cached_property
    def _whole(self) -> Array | None:
        # NumPy copies records field by field, which loses the bytes between them.
        if self._matrix is None or self.dtype.names:
            return None
        return self._as_rows(self._matrix, len(self))

    def take(self, rows: RowNumbers, out: Array | None = None) -> Array:
        if type(rows) is range and self._mapped.is_all_checked and self._whole is not None:
            run = self._whole[rows.start : rows.stop]
            # A damaged index may ask for rows that are not there, which the long way reports.
            if rows.start >= 0 and len(run) == len(rows):
                return run.copy()
        if LARGE_ROW_BYTES <= self.row_bytes <= _MOST_ITEM_BYTES:
            return self._as_rows(self._take_large(row_array(rows), out), len(rows))
        if isinstance(rows, range) or self.row_bytes > _MOST_ITEM_BYTES:
            return super().take(rows)
        if not self._mapped.is_all_checked:
            blocks, within = np.divmod(rows, self.block_rows)
            self._mapped.check_parts(blocks, within * self.row_bytes, self.row_bytes)
        matrix = self._matrix if self._is_contiguous or self._mapped.is_all_checked else None
        if matrix is None:
            data = self._gather.take(rows, out)
        elif out is None:
            is_small = len(rows) * self.row_bytes < LEAST_POOLED_BYTES
            data = matrix.take(rows, 0) if is_small else take_rows(matrix, rows)
        else:
            data = take_rows(matrix, rows, np.ndarray((len(rows), self.row_bytes), np.uint8, out))
        return self._as_rows(data, len(rows))

    def _take_large(self, rows: Array, out: Array | None) -> Array:
        # The copy goes first, since it faults the pages in without the GIL.
        data = self._gather.take(rows, out)
        if self._mapped.is_all_checked:
            return data
        if self.block_rows == 1:
            self._mapped.check_copies(rows, data.view(np.uint8).reshape(-1, self.row_bytes))
        else:
            self._mapped.check(rows // self.block_rows)
        return data

    def read(self, start: int, stop: int) -> Array:
        if not 0 <= start <= stop <= self.nbytes:
            raise self._out_of_range()
        size = self.block_bytes
        first, last = start // size, (stop - 1) // size
        if not self._mapped.is_all_checked and not self._mapped.checked[first : last + 1].all():
            if stop - start < size and self._mapped.ahead.was_cold:
                self._mapped.check_parts(*self._pieces(np.array([start]), np.array([stop])))
            else:
                self._mapped.check(np.arange(first, last + 1))
        if self._is_contiguous or start == stop:
            return self._memory[start:stop].copy()
        view, lows = self._view, self._addresses[first : last + 1].tolist()
        highs = [low + size for low in lows]
        lows[0] += start - first * size
        highs[-1] -= (last + 1) * size - stop
        pieces = [view[low:high] for low, high in zip(lows, highs, strict=True)]
        return np.frombuffer(bytearray().join(pieces), np.uint8)

    def gather(self, starts: Array, size: int) -> Array:
        if not self._is_contiguous or not 0 < size <= min(_MOST_ITEM_BYTES, self.nbytes):
            return super().gather(starts, size)
        try:
            # The contiguous view holds nothing but this array, so no index can leave it.
            items = self._gather.pick(starts, size)
        except IndexError:
            raise self._out_of_range() from None
        if not self._mapped.is_all_checked:
            self._mapped.check_parts(*self._pieces(starts, starts + size))
        return items.view(np.uint8)

    def spans(self, starts: Array, stops: Array) -> Array:
        if self._mapped.is_all_checked and not len((found := self._locate(starts, stops))[1]):
            starts, sizes = found[0], stops - starts
        else:
            blocks, lows, sizes = self._pieces(starts, stops)
            if not self._mapped.is_all_checked:
                self._mapped.check_parts(blocks, lows, sizes)
            starts = self._addresses.take(blocks) + lows
        stops, ends = starts + sizes, sizes.cumsum()
        if len(ends) and are_short(len(ends), ends[-1]):
            addresses: Array = (stops - ends).repeat(sizes) + np.arange(ends[-1])
            return self._memory.take(addresses)
        view = self._view
        pieces = [view[a:b] for a, b in zip(starts.tolist(), stops.tolist(), strict=True)]
        return np.frombuffer(bytearray().join(pieces), np.uint8)

    def views(self, starts: Array, stops: Array) -> list[memoryview]:
        at, broken = self._locate(starts, stops)
        if not self._mapped.is_all_checked:
            self._mapped.check_parts(*self._pieces(starts, stops))
        view, ends = self._view, (at + (stops - starts)).tolist()
        views = [view[start:end] for start, end in zip(at.tolist(), ends, strict=True)]
        for row in broken.tolist():
            views[row] = self.read(int(starts[row]), int(stops[row])).data
        return views

    def _locate(self, starts: Array, stops: Array) -> tuple[Array, Array]:
        """Return the addresses of ranges, and the numbers of those that do not lie in one piece."""
        self._check_ranges(starts, stops)
        if self._is_contiguous:
            return starts, starts[:0]
        blocks = starts // self.block_bytes
        broken = np.flatnonzero(stops > self._runs.take(blocks, mode="clip"))
        return self._gather.shifts.take(blocks, mode="clip") + starts, broken

    @cached_property
    def _runs(self) -> Array:
        """For each block, the byte of the array up to which blocks follow it in memory."""
        ends = np.append(np.flatnonzero(np.diff(self._gather.shifts)) + 1, len(self._addresses))
        return np.repeat(ends * self.block_bytes, np.diff(ends, prepend=0))

    def padded(self, starts: Array, stops: Array) -> Array:
        self._check_ranges(starts, stops)
        sizes = stops - starts
        width = int(sizes.max())
        if not 0 < width <= min(self.block_bytes, self.nbytes):
            return super().padded(starts, stops)
        if not self._mapped.is_all_checked:
            self._mapped.check_parts(*self._pieces(starts, stops))
        # Each row is read at the full width, and what follows its end is then wiped. The few
        # that would run out of the array or of their block are read by themselves.
        overruns = starts > self.nbytes - width
        addresses = starts
        if not self._is_contiguous:
            blocks = starts // self.block_bytes
            overruns |= (starts + (width - 1)) // self.block_bytes != blocks
            addresses = self._gather.shifts.take(blocks, mode="clip") + starts
        items = self._gather.items_of(width)[np.where(overruns, self._addresses[0], addresses)]
        matrix = np.ndarray((len(items), width), np.uint8, items)
        for row in overruns.nonzero()[0].tolist():
            matrix[row, : sizes[row]] = self.read(int(starts[row]), int(stops[row]))
        matrix &= prefix_mask(sizes, width, _ALL_BITS)
        return matrix
