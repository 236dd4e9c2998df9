"""The fast path: uncompressed blocks, gathered from memory maps by one vectorised index."""

import weakref
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fuel_stream.core.gather import LARGE_ROW_BYTES, Gather
from fuel_stream.core.rows import RowNumbers, row_array, take_rows
from fuel_stream.core.values import Array, prefix_mask
from fuel_stream.storage.codecs import crc32c
from fuel_stream.storage.reading.blocks import Blocks
from fuel_stream.storage.reading.column import Column

_MOST_ITEM_BYTES = 1 << 24
# Labels and offsets in several pieces are joined, to spare each batch the search for its blocks.
_MOST_JOINED_BYTES = 1 << 24
# The copies are private memory, so all stores together get only so much.
_ALL_JOINED_BYTES = 1 << 25
_ALL_BITS = np.array(255, np.uint8)

_joined: "weakref.WeakKeyDictionary[Column, None]" = weakref.WeakKeyDictionary()


def open_column(blocks: Blocks) -> Column:
    """Take the fast path if every block is mapped and in bounds; the plain one names any damage."""
    info, table = blocks.info, blocks.table
    if info.codec is not None or not len(table):
        return Column(blocks)
    maps = []
    for shard, first in enumerate(range(0, len(table), blocks.shard_blocks)):
        try:
            data = blocks.files.map(info.file_of(shard))
        except FileNotFoundError:
            data = None
        ends = table[first : first + blocks.shard_blocks, :2].sum(axis=1)
        if data is None or ends.max() > len(data):
            return Column(blocks)
        maps.append(data)
    return MappedColumn(blocks, maps)


class MappedColumn(Column):
    """A column whose blocks all lie in `maps`, one for each shard."""

    def __init__(self, blocks: Blocks, maps: list[Array]) -> None:
        super().__init__(blocks)
        self._maps = maps
        # One view spans all the maps, so that one index reaches any shard. The address space
        # between them is not ours, so only addresses of blocks may ever be read through it.
        bases = np.array([data.__array_interface__["data"][0] for data in maps], np.int64)
        lowest = int(bases.argmin())
        bases -= bases[lowest]
        span = int((bases + [len(data) for data in maps]).max())
        self._memory = as_strided(maps[lowest], (span,), (1,), writeable=False)
        shards = np.arange(len(blocks.table)) // blocks.shard_blocks
        self._addresses = bases[shards] + blocks.table[:, 0]
        # Checksums cover a last block's padding too, which a contiguous view leaves out.
        self._stored, self._block_starts = self._memory, self._addresses.copy()
        self._is_contiguous = len(maps) == 1 and bool(
            (np.diff(self._addresses) == self.block_bytes).all()
        )
        if self._is_contiguous:
            self._memory = self._memory[self._addresses[0] :][: self.nbytes]
            self._addresses -= self._addresses[0]
        self._gather = Gather(self._memory, self._addresses, self.block_rows, self.row_bytes)
        self._view = self._memory.data
        self._checked = np.full(len(blocks.table), not blocks.verify)
        self._is_all_checked = not blocks.verify

    def _check(self, blocks: Array) -> None:
        unchecked = blocks[~self._checked[blocks]]
        if len(unchecked):
            unchecked = np.array(sorted(set(unchecked.tolist())))
            starts = self._block_starts[unchecked].tolist()
            entries = self.blocks.table[unchecked].tolist()
            for block, start, (_, size, crc) in zip(unchecked, starts, entries, strict=True):
                if crc32c(data := self._stored[start : start + size]) != crc:
                    self.blocks.check(int(block), data)
            self._checked[unchecked] = True
            self._is_all_checked = bool(self._checked.all())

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

    def take(self, rows: RowNumbers, out: Array | None = None) -> Array:
        if LARGE_ROW_BYTES <= self.row_bytes <= _MOST_ITEM_BYTES:
            # The copy goes first, since it faults the pages in without the GIL.
            data = self._gather.take(rows := row_array(rows), out)
            if not self._is_all_checked:
                self._check(rows // self.block_rows)
            return self._as_rows(data, len(rows))
        if isinstance(rows, range) or self.row_bytes > _MOST_ITEM_BYTES:
            return super().take(rows)
        if not self._is_all_checked:
            self._check(rows // self.block_rows)
        matrix = self._matrix if self._is_contiguous or self._is_all_checked else None
        if matrix is None:
            data = self._gather.take(rows, out)
        elif out is None:
            data = matrix.take(rows, axis=0)
        else:
            data = take_rows(matrix, rows, np.ndarray((len(rows), self.row_bytes), np.uint8, out))
        return self._as_rows(data, len(rows))

    def read(self, start: int, stop: int) -> Array:
        if not 0 <= start <= stop <= self.nbytes:
            raise self._out_of_range()
        size = self.block_bytes
        first, last = start // size, (stop - 1) // size
        if not self._is_all_checked and not self._checked[first : last + 1].all():
            self._check(np.arange(first, last + 1))
        if self._is_contiguous or start == stop:
            return self._memory[start:stop].copy()
        pieces = []
        for block, address in enumerate(self._addresses[first : last + 1].tolist(), first):
            low, high = max(start - block * size, 0), min(stop - block * size, size)
            pieces.append(self._view[address + low : address + high])
        return np.frombuffer(bytearray().join(pieces), np.uint8)

    def gather(self, starts: Array, size: int) -> Array:
        if not self._is_contiguous or not 0 < size <= min(_MOST_ITEM_BYTES, self.nbytes):
            return super().gather(starts, size)
        try:
            # The contiguous view holds nothing but this array, so no index can leave it.
            items = self._gather.pick(starts, size)
        except IndexError:
            raise self._out_of_range() from None
        if not self._is_all_checked:
            self._check_ranges(starts, starts + size)
            if size <= self.block_bytes:
                self._check(np.concatenate((starts, starts + (size - 1))) // self.block_bytes)
            else:
                self._check(self._pieces(starts, starts + size)[0])
        return items.view(np.uint8)

    def spans(self, starts: Array, stops: Array) -> Array:
        if self._is_contiguous and self._is_all_checked:
            self._check_ranges(starts, stops)
        else:
            blocks, lows, sizes = self._pieces(starts, stops)
            if not self._is_all_checked:
                self._check(blocks)
            starts = self._addresses.take(blocks) + lows
            stops = starts + sizes
        view = self._view
        pieces = [view[a:b] for a, b in zip(starts.tolist(), stops.tolist(), strict=True)]
        return np.frombuffer(bytearray().join(pieces), np.uint8)

    def padded(self, starts: Array, stops: Array) -> Array:
        self._check_ranges(starts, stops)
        sizes = stops - starts
        width = int(sizes.max())
        if not 0 < width <= min(self.block_bytes, self.nbytes):
            return super().padded(starts, stops)
        if not self._is_all_checked:
            self._check(self._pieces(starts, stops)[0])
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
