"""Reads rows and byte ranges of one flat array, whatever its blocks are stored as."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from fuel_stream.core.cache import BlockCache
from fuel_stream.core.gather import are_short
from fuel_stream.core.rows import RowNumbers, Rows
from fuel_stream.core.threads import map_blocks
from fuel_stream.core.values import Array, prefix_mask
from fuel_stream.exceptions import CorruptStoreError
from fuel_stream.storage import codecs
from fuel_stream.storage.reading.blocks import Blocks

_BYTES_AT_ONCE = 64 << 20

# Gives the start and the stop of the bytes of each of some rows.
ByteRanges: TypeAlias = Callable[[Array], tuple[Array, Array]]
# Pairs of indexes: bytes of a block, and where they go.
_Copies: TypeAlias = list[tuple[Any, Any]]


class Column(Rows):
    """The plain path: fetch blocks, decode them and copy from them. Results are new arrays."""

    block_rows: int

    def __init__(self, blocks: Blocks) -> None:
        info = blocks.info
        self.blocks, self.dtype, self.row_shape = blocks, info.numpy_dtype, tuple(info.row_shape)
        self.shape = (info.rows, *self.row_shape)
        self.row_bytes, self.block_bytes = info.row_bytes, info.block_bytes
        self.block_rows, self.nbytes = info.block_rows, info.rows * info.row_bytes
        self._cache = BlockCache()

    def _as_rows(self, data: Array, count: int) -> Array:
        return np.ndarray((count, *self.row_shape), self.dtype, data)

    def between(self, start: int, stop: int) -> Array:
        """Read the rows from `start` up to `stop`."""
        return self._as_rows(self.read(start * self.row_bytes, stop * self.row_bytes), stop - start)

    def take(self, rows: RowNumbers, out: Array | None = None) -> Array:
        if isinstance(rows, range):
            return self.between(rows.start, rows.start + len(rows))
        return self._as_rows(self.gather(rows * self.row_bytes, self.row_bytes), len(rows))

    def prefetch(self, rows: RowNumbers) -> None:
        size = self.row_bytes
        self.prefetch_ranges(rows, lambda some: (some * size, (some + 1) * size))

    def prefetch_ranges(self, rows: RowNumbers, ranges_of: ByteRanges) -> None:
        """Prefetch rows of a source. `ranges_of` is called only if their bytes are needed."""

    def read(self, start: int, stop: int) -> Array:
        """Read one range of bytes."""
        return self.spans(np.array([start]), np.array([stop]))

    def gather(self, starts: Array, size: int) -> Array:
        """Read `size` bytes from each of `starts`, end to end."""
        return self.spans(starts, starts + size)

    def spans(self, starts: Array, stops: Array) -> Array:
        """Read ranges of bytes, end to end."""
        blocks, lows, sizes = self._pieces(starts, stops)
        out = np.empty(int(sizes.sum()), np.uint8)
        wanted = _copies_by_block(blocks, lows, sizes, out)
        missing = []
        for block in sorted(wanted):
            if (data := self._cache.get(block)) is None:
                missing.append(block)
            else:
                _copy_out(data, wanted[block], out)
        step = max(_BYTES_AT_ONCE // self.block_bytes, 1)
        for start in range(0, len(missing), step):
            self._load(missing[start : start + step], wanted, out)
        return out

    def views(self, starts: Array, stops: Array) -> list[memoryview]:
        """Give each range of bytes, for the caller to copy."""
        view, ends = self.spans(starts, stops).data, (stops - starts).cumsum().tolist()
        return [view[start:end] for start, end in zip([0, *ends], ends, strict=False)]

    def padded(self, starts: Array, stops: Array) -> Array:
        """Read ranges of bytes into the rows of a matrix, with zeros after the shorter ones."""
        data, sizes = self.spans(starts, stops), stops - starts
        mask = prefix_mask(sizes, int(sizes.max()), np.array(True))
        matrix = np.zeros(mask.shape, np.uint8)
        matrix[mask] = data
        return matrix

    def _load(self, blocks: list[int], wanted: dict[int, _Copies], out: Array) -> None:
        codec, whole = self.blocks.info.codec, slice(0, self.block_bytes)
        pairs = list(zip(blocks, self.blocks.fetch(blocks), strict=True))
        # Checksums hold the GIL, so threads that did them would keep one another waiting.
        for block, data in pairs:
            self.blocks.check(block, data)

        def load(pair: tuple[int, Array]) -> tuple[int, Array] | None:
            block, data = pair
            copies = wanted[block]
            # A block that is wanted whole goes straight to its place, and is not worth keeping.
            source, target = copies[0]
            is_whole = len(copies) == 1 and type(source) is slice and source == whole
            if codec is not None:
                stored, data = data, out[target] if is_whole else np.empty(self.block_bytes, "u1")
                self._decode(block, stored, data)
                if is_whole:
                    return None
            _copy_out(data, copies, out)
            return None if is_whole else (block, data if codec else data.copy())

        if kept := [pair for pair in map_blocks(load, pairs) if pair]:
            self._cache.put_all(kept)

    def _decode(self, block: int, stored: Any, out: Array) -> None:
        try:
            codecs.decode(str(self.blocks.info.codec), stored, out)
        except ValueError as error:
            raise self.blocks.damage(block, str(error)) from None

    def _out_of_range(self) -> CorruptStoreError:
        return CorruptStoreError(
            f"The index of {self.blocks.files.location} points outside its data. "
            "Restore the store from a copy, or save it again with if_exists='overwrite'."
        )

    def _check_ranges(self, starts: Array, stops: Array) -> None:
        if len(starts) and (
            starts.min() < 0 or stops.max() > self.nbytes or (stops < starts).any()
        ):
            raise self._out_of_range()

    def _pieces(self, starts: Array, stops: Array) -> tuple[Array, Array, Array]:
        """Join neighbouring ranges and cut them at blocks: each piece's block, start and size."""
        self._check_ranges(starts, stops)
        if not (has_bytes := stops > starts).all():
            starts, stops = starts[has_bytes], stops[has_bytes]
        if not (is_apart := starts[1:] != stops[:-1]).all():
            starts, stops = starts[np.append(True, is_apart)], stops[np.append(is_apart, True)]
        return cut_ranges(starts, stops, self.block_bytes)


def cut_ranges(starts: Array, stops: Array, size: int) -> tuple[Array, Array, Array]:
    """Cut ranges at the multiples of `size`: each piece's unit, start within that, and size."""
    blocks = starts // size
    counts = (stops - 1) // size - blocks + 1
    ends = counts.cumsum()
    if len(ends) and ends[-1] > len(ends):
        blocks = (blocks - ends + counts).repeat(counts) + np.arange(ends[-1])
        starts = np.maximum(starts.repeat(counts), blocks * size)
        stops = np.minimum(stops.repeat(counts), (blocks + 1) * size)
    return blocks, starts - blocks * size, stops - starts


def _copies_by_block(blocks: Array, lows: Array, sizes: Array, out: Array) -> dict[int, _Copies]:
    starts = sizes.cumsum() - sizes
    if are_short(len(sizes), len(out)):
        blocks, lows, sizes, starts = np.stack([blocks, lows, sizes, starts])[:, blocks.argsort()]
        firsts = sizes.cumsum() - sizes
        targets = (starts - firsts).repeat(sizes) + np.arange(len(out))
        sources = (lows - starts).repeat(sizes) + targets
        distinct, first_pieces = np.unique(blocks, return_index=True)
        edges = [*firsts[first_pieces].tolist(), len(out)]
        pairs = zip(distinct.tolist(), map(slice, edges, edges[1:]), strict=True)
        return {block: [(sources[part], targets[part])] for block, part in pairs}
    copies: dict[int, _Copies] = defaultdict(list)
    for block, low, size, start in np.stack([blocks, lows, sizes, starts], 1).tolist():
        copies[block].append((slice(low, low + size), slice(start, start + size)))
    return copies


def _copy_out(block: Array, copies: _Copies, out: Array) -> None:
    for source, target in copies:
        out[target] = block[source]
