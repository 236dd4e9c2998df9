"""The blocks of one array in memory maps, each checked when it is first used."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fuel_stream.core.read_ahead import ReadAhead, advise, disk_reads
from fuel_stream.core.values import Array
from fuel_stream.storage.codecs import extend_array_crc32c
from fuel_stream.storage.reading.blocks import Blocks
from fuel_stream.storage.reading.column import Column, cut_ranges


def map_shards(blocks: Blocks) -> list[Array] | None:
    """Map an array's files, unless one cannot be mapped or is too short for its blocks."""
    maps, table = [], blocks.table
    for shard, first in enumerate(range(0, len(table), blocks.shard_blocks)):
        try:
            data = blocks.files.map(blocks.info.file_of(shard))
        except FileNotFoundError:
            return None
        entries = table[first : first + blocks.shard_blocks]
        if data is None or (entries[:, 0] + entries[:, 1]).max() > len(data):
            return None
        maps.append(data)
    return maps or None


class MappedBlocks:
    """Blocks that all lie in `maps`, one for each shard.

    Whole blocks are the quicker to check, but a row from the disk would cost its whole block. So
    once the disk has been needed, scattered rows are checked by the pieces that they touch.

    Parameters
    ----------
    open_sums
        Opens the running checksums of the blocks' pieces, if the store has them.
    """

    def __init__(
        self, blocks: Blocks, maps: list[Array], open_sums: Callable[[], Column] | None
    ) -> None:
        self._blocks, self._maps, self._open_sums = blocks, maps, open_sums
        # One view spans all the maps, so that one index reaches any shard. The address space
        # between them is not ours, so only addresses of blocks may ever be read through it.
        bases = np.array([data.__array_interface__["data"][0] for data in maps], np.int64)
        lowest = int(bases.argmin())
        self._base = int(bases[lowest])
        bases -= self._base
        span = int((bases + [len(data) for data in maps]).max())
        self.memory = as_strided(maps[lowest], (span,), (1,), writeable=False)
        self.starts, self.sizes = blocks.table[:, 0], blocks.table[:, 1]
        if len(maps) > 1:
            self.starts = bases.repeat(blocks.shard_blocks)[: len(self.starts)] + self.starts
        self.checked = np.full(len(blocks.table), not blocks.verify)
        self.is_all_checked = not blocks.verify
        self.ahead = ReadAhead()

    def check(self, blocks: Array) -> None:
        """Check whole blocks."""
        unchecked = blocks[~self.checked[blocks]]
        if not len(unchecked):
            return
        unchecked, memory = np.array(sorted(set(unchecked.tolist()))), self.memory
        starts, entries = self.starts[unchecked].tolist(), self._blocks.table[unchecked].tolist()
        for block, start, (_, size, crc) in zip(unchecked.tolist(), starts, entries, strict=True):
            if extend_array_crc32c(0, data := memory[start : start + size]) != crc:
                self._blocks.check(block, data)
        self._note_checked(unchecked)

    def _note_checked(self, blocks: Array) -> None:
        self.checked[blocks] = True
        self.is_all_checked = bool(self.checked.all())

    def check_parts(self, blocks: Array, lows: Array, size: Array | int) -> None:
        """Check at least `size` bytes of each block, from `lows` on."""
        if (is_checked := self.checked[blocks]).all():
            return
        if self._open_sums is None:
            self.check(blocks)
        elif self.ahead.was_cold:
            self._check_pieces(*(a[~is_checked] for a in (blocks, lows, lows + size)))
        else:
            before = disk_reads()
            self.check(blocks)
            self.ahead.was_cold |= disk_reads() != before

    @cached_property
    def _sums(self) -> Column:
        assert self._open_sums is not None
        return self._open_sums()

    @cached_property
    def _piece_bytes(self) -> int:
        return self._blocks.info.block_bytes // self._sums.row_shape[0]

    @cached_property
    def _checked_pieces(self) -> Array:
        return np.zeros((len(self.checked), self._sums.row_shape[0]), bool)

    def _check_pieces(self, blocks: Array, lows: Array, highs: Array) -> None:
        size, done = self._piece_bytes, self._checked_pieces
        count, shifts = done.shape[1], blocks * self._blocks.info.block_bytes
        pieces = cut_ranges(shifts + lows, shifts + highs, size)[0]
        pieces = pieces[~done.reshape(-1)[pieces]]
        # The last block may be short or padded, and rows may have been appended without sums.
        has_sum = pieces < min(len(self._sums), len(done) - 1) * count
        self.check(pieces[~has_sum] // count)
        pieces = pieces[has_sum]
        blocks, within = np.divmod(pieces, count)
        starts, memory = self.starts[blocks] + within * size, self.memory
        if not self.ahead.hints:
            advise(starts + self._base, np.full(len(starts), size))
        places = np.concatenate((pieces - (within > 0), pieces)) * 4
        before, after = self._sums.gather(places, 4).view("<u4").reshape(2, -1)
        pairs = zip((before * (within > 0)).tolist(), starts.tolist(), strict=True)
        found = [extend_array_crc32c(crc, memory[start : start + size]) for crc, start in pairs]
        # The block's own checksum has the last word, and names any damage.
        self.check(blocks[after != np.array(found, np.uint32)])
        done[blocks, within] = True
        self._note_checked(blocks[done[blocks].all(axis=1)])

    def locate(self, blocks: Array, lows: Array, sizes: Array) -> tuple[Array, Array]:
        """Give the addresses and sizes of what is read to deliver some parts of blocks."""
        starts, info = self.starts[blocks] + self._base, self._blocks.info
        if info.codec is not None:
            return starts, self.sizes[blocks]
        unit = info.block_bytes if self._open_sums is None else self._piece_bytes
        units = np.where(self.checked[blocks], 1, unit)
        highs = np.minimum(-((lows + sizes) // -units) * units, self.sizes[blocks])
        lows = lows // units * units
        return starts + lows, highs - lows
