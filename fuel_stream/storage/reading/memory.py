"""The blocks of one array in memory maps, each checked when it is first used."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fuel_stream.core.read_ahead import ReadAhead, advise, disk_reads
from fuel_stream.core.values import Array
from fuel_stream.storage.codecs import extend_array_crc32c, piece_edges, rows_have_crcs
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
        if data is None:
            return None
        # The entries of a table with pages are checked against the files as they are used.
        if blocks.table_pages is None and (entries[:, 0] + entries[:, 1]).max() > len(data):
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
        self._bases, self._lengths = bases, np.array([len(data) for data in maps])
        span = int((bases + self._lengths).max())
        self.memory = as_strided(maps[lowest], (span,), (1,), writeable=False)
        count = len(blocks.table)
        self.checked = np.zeros(count, bool) if blocks.verify else np.ones(count, bool)
        self.is_all_checked = not blocks.verify
        self.ahead = ReadAhead()

    def entries(self, blocks: Array) -> Array:
        """Return each block's start in `memory`, its length and its checksum."""
        entries, shards = self._blocks.entries(blocks), blocks // self._blocks.shard_blocks
        if self._blocks.table_pages is not None:
            is_cut = entries[:, 0] + entries[:, 1] > self._lengths[shards]
            if is_cut.any():
                raise self._blocks.damage(int(blocks[is_cut.argmax()]), "the data is cut short")
        entries[:, 0] += self._bases[shards]
        return entries

    def check(self, blocks: Array) -> None:
        """Check whole blocks."""
        unchecked = blocks[~self.checked[blocks]]
        if not len(unchecked):
            return
        unchecked, memory = np.array(sorted(set(unchecked.tolist()))), self.memory
        entries = self.entries(unchecked).tolist()
        for block, (start, size, crc) in zip(unchecked.tolist(), entries, strict=True):
            if extend_array_crc32c(0, data := memory[start : start + size]) != crc:
                self._blocks.check(block, data)
        self._note_checked(unchecked)

    def check_copies(self, blocks: Array, copies: Array) -> None:
        """Check blocks, given a copy of each. Unlike `check`, this lets a training loop run."""
        # One call sums the checked blocks again, so it is worth it only if most are new.
        if 2 * self.checked[blocks].sum() < len(blocks):
            _, lengths, crcs = self.entries(blocks).T
            if (lengths == copies.shape[1]).all() and rows_have_crcs(copies, crcs.tolist()):
                self._note_checked(blocks)
                return
        self.check(blocks)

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
    def _edges(self) -> Array:
        size, start = self._blocks.info.block_bytes, int(self._blocks.table[0, 0])
        return np.array(piece_edges(size, self._sums.row_shape[0], start))

    @cached_property
    def _checked_pieces(self) -> Array:
        return np.zeros((len(self.checked), self._sums.row_shape[0]), bool)

    def _pieces_over(self, lows: Array, highs: Array) -> tuple[Array, Array]:
        """Return the first piece of each range within a block, and the one after its last."""
        return self._edges.searchsorted(lows, "right") - 1, self._edges.searchsorted(highs)

    def _check_pieces(self, blocks: Array, lows: Array, highs: Array) -> None:
        done, edges = self._checked_pieces, self._edges
        count, (firsts, stops) = done.shape[1], self._pieces_over(lows, highs)
        pieces = cut_ranges(blocks * count + firsts, blocks * count + stops, 1)[0]
        pieces = np.unique(pieces[~done.reshape(-1)[pieces]])
        # The last block may be short or padded, and rows may have been appended without sums.
        has_sum = pieces < min(len(self._sums), len(done) - 1) * count
        self.check(pieces[~has_sum] // count)
        pieces = pieces[has_sum]
        blocks, within = np.divmod(pieces, count)
        origins, memory = self.entries(blocks)[:, 0], self.memory
        starts, stops = origins + edges[within], origins + edges[within + 1]
        if not self.ahead.hints:
            advise(starts + self._base, stops - starts)
        places = np.concatenate((pieces - (within > 0), pieces)) * 4
        before, after = self._sums.gather(places, 4).view("<u4").reshape(2, -1)
        ranges = zip((before * (within > 0)).tolist(), starts.tolist(), stops.tolist(), strict=True)
        found = [extend_array_crc32c(crc, memory[start:stop]) for crc, start, stop in ranges]
        # On a mismatch, check the whole block, which raises if it is damaged.
        self.check(blocks[after != np.array(found, np.uint32)])
        done[blocks, within] = True
        self._note_checked(blocks[done[blocks].all(axis=1)])

    def locate(self, blocks: Array, lows: Array, sizes: Array) -> tuple[Array, Array]:
        """Return the addresses and sizes of what is read to deliver some parts of blocks."""
        starts, lengths, _ = self.entries(blocks).T
        if self._blocks.info.codec is not None:
            return starts + self._base, lengths
        highs = lows + sizes
        # What is not checked yet is read in whole pieces, or else in whole blocks.
        wider: tuple[Array | int, Array] = 0, lengths
        if self._open_sums is not None:
            firsts, stops = self._pieces_over(lows, highs)
            wider = self._edges[firsts], np.minimum(self._edges[stops], lengths)
        lows, highs = (
            np.where(self.checked[blocks], own, wide)
            for own, wide in zip((lows, highs), wider, strict=True)
        )
        return starts + self._base + lows, highs - lows
