"""Compressed blocks in memory maps. Small zstd frames are joined, and decoded by one call."""

import numpy as np

from fuel_stream.core.buffers import batch_memory
from fuel_stream.core.rows import RowNumbers
from fuel_stream.core.threads import map_blocks
from fuel_stream.core.values import Array
from fuel_stream.storage import codecs
from fuel_stream.storage.reading.blocks import Blocks
from fuel_stream.storage.reading.column import ByteRanges, Column
from fuel_stream.storage.reading.memory import MappedBlocks

# Blocks up to this size cost too much to cache one by one.
_SMALL_BLOCK_BYTES = 16 << 10


def has_small_frames(blocks: Blocks) -> bool:
    info = blocks.info
    return info.codec == "zstd" and (info.block_rows == 1 or info.block_bytes <= _SMALL_BLOCK_BYTES)


class CompressedColumn(Column):
    """Reads by the plain path, with the disk working ahead."""

    def __init__(self, blocks: Blocks, mapped: MappedBlocks) -> None:
        super().__init__(blocks)
        self._mapped = mapped

    def prefetch_ranges(self, rows: RowNumbers, ranges_of: ByteRanges) -> None:
        mapped = self._mapped
        mapped.ahead.hint(rows, lambda some: mapped.locate(*self._pieces(*ranges_of(some))))


class FramedColumn(CompressedColumn):
    """A column of zstd frames that are about as small as its rows."""

    def take(self, rows: RowNumbers, out: Array | None = None) -> Array:
        if isinstance(rows, range):
            return super().take(rows)
        data = self._decoded(rows // self.block_rows)
        if self.block_rows > 1:
            places = np.arange(len(rows)) * self.block_rows + rows % self.block_rows
            data = data.reshape(-1, self.row_bytes).take(places, 0)
        return self._as_rows(data, len(rows))

    def spans(self, starts: Array, stops: Array) -> Array:
        blocks, lows, sizes = self._pieces(starts, stops)
        if len(starts) == 1 and len(blocks):
            data = self._decoded(blocks).reshape(-1)[lows[0] :][: sizes.sum()]
            # A short view would keep a whole block alive.
            return data if len(data) == len(blocks) * self.block_bytes else data.copy()
        distinct, places = np.unique(blocks, return_inverse=True)
        view, firsts = self._decoded(distinct).reshape(-1).data, places * self.block_bytes + lows
        pieces = [view[a : a + n] for a, n in zip(firsts.tolist(), sizes.tolist(), strict=True)]
        return np.frombuffer(bytearray().join(pieces), np.uint8)

    def _decoded(self, blocks: Array) -> Array:
        """Return a row of bytes for each block."""
        if (kept := self._kept()) is None:
            return self._decode_all(blocks)
        rows, is_there = kept
        if len(missing := blocks[~is_there[blocks]]):
            rows[missing] = decoded = self._decode_all(missing)
            is_there[missing] = True
            if len(missing) == len(blocks):
                return decoded
        out = batch_memory(len(blocks) * self.block_bytes).reshape(len(blocks), self.block_bytes)
        return rows.take(blocks, 0, out, "clip")

    def _kept(self) -> tuple[Array, Array] | None:
        """Return room for every block, and flags for those in it, if the cache can spare that."""
        count = len(self.blocks.table)
        size = count * self.block_bytes
        if (memory := self._cache.get("all")) is None:
            # Arrays that pushed one another out would never be full.
            if size + count > self._cache.free_bytes:
                return None
            self._cache.put("all", memory := np.zeros(size + count, np.uint8))
        return memory[:size].reshape(count, -1), memory[size:].view(bool)

    def _decode_all(self, blocks: Array) -> Array:
        mapped, size = self._mapped, self.block_bytes
        if not mapped.is_all_checked:
            mapped.check(blocks)
        (starts, sizes, _), view = mapped.entries(blocks).T, mapped.memory.data
        bounds = zip(starts.tolist(), (starts + sizes).tolist(), strict=True)
        frames = [view[start:stop] for start, stop in bounds]
        out = batch_memory(len(blocks) * size).reshape(len(blocks), size)
        if not codecs.decode_frames(np.frombuffer(b"".join(frames), np.uint8), sizes, out):
            map_blocks(lambda n: self._decode(int(blocks[n]), frames[n], out[n]), range(len(out)))
        return out
