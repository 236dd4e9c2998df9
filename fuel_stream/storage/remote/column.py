"""Reads an array at a URL: as a local one where a disk cache has the pages, else as they come."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from fuel_stream.core.rows import RowNumbers, row_array
from fuel_stream.core.values import Array
from fuel_stream.exceptions import CorruptStoreError
from fuel_stream.storage.codecs import crc32c
from fuel_stream.storage.reading.blocks import Blocks
from fuel_stream.storage.reading.column import ByteRanges, Column
from fuel_stream.storage.reading.files import Files
from fuel_stream.storage.reading.mapped import open_column
from fuel_stream.storage.reading.store import Store
from fuel_stream.storage.remote.ahead import PagesAhead
from fuel_stream.storage.remote.disk_cache import CacheFile, CacheSettings, DiskCache
from fuel_stream.storage.remote.files import RemoteFiles
from fuel_stream.storage.remote.pages import Pages

_BYTES_AT_ONCE = 64 << 20


class RemoteStore(Store):
    """A store at a URL. Only its columns use the cache, so `verify` checks the store itself."""

    def __init__(self, files: RemoteFiles, verify: bool, cache: CacheSettings | None) -> None:
        super().__init__(files, is_folder=True, verify=verify)
        self._cache = cache and DiskCache(cache, files.manifest or b"")

    def column(self, key: str) -> Column:
        if key not in self._columns:
            blocks = self.blocks(key)
            column = RemoteColumn(blocks, key, self._cache) if len(blocks.table) else Column(blocks)
            self._columns.setdefault(key, column)
        return self._columns[key]


class RemoteColumn(Column):
    """Sends each read to a column over the cache's file, or down the plain path."""

    def __init__(self, blocks: Blocks, key: str, cache: DiskCache | None) -> None:
        super().__init__(blocks)
        assert isinstance(blocks.files, RemoteFiles)
        self._pages = pages = Pages(blocks, blocks.files)
        self._ahead, self._plain = PagesAhead(pages), Column(_PagedBlocks(blocks, pages))
        file = pages.file = cache.open(key, pages.sizes) if cache else None
        self._local = _local_column(blocks, pages, file) if file else None
        # The blocks that were on disk at the start, or have been read from there since.
        self._known = file.has[pages.of_block] != 0 if file else np.zeros(len(blocks.table), bool)
        self._is_all_known = bool(self._known.all())

    def take(self, rows: RowNumbers, out: Array | None = None) -> Array:
        if isinstance(rows, range):
            find = partial(self._in_range, rows.start * self.row_bytes, rows.stop * self.row_bytes)
            return self._read(lambda column: column.take(rows, out), find)
        return self._read(lambda column: column.take(rows, out), lambda: rows // self.block_rows)

    def read(self, start: int, stop: int) -> Array:
        return self._read(lambda c: c.read(start, stop), lambda: self._in_range(start, stop))

    def gather(self, starts: Array, size: int) -> Array:
        return self._read(lambda c: c.gather(starts, size), lambda: self._in(starts, starts + size))

    def spans(self, starts: Array, stops: Array) -> Array:
        return self._read(lambda c: c.spans(starts, stops), lambda: self._in(starts, stops))

    def padded(self, starts: Array, stops: Array) -> Array:
        return self._read(lambda c: c.padded(starts, stops), lambda: self._in(starts, stops))

    def prefetch_ranges(self, rows: RowNumbers, ranges_of: ByteRanges) -> None:
        if self._local is not None:
            self._local.prefetch_ranges(rows, ranges_of)
        if not self._is_all_known:
            self._ahead.hint(lambda: self._pages.of_block[self._in(*ranges_of(row_array(rows)))])

    def _in_range(self, start: int, stop: int) -> Array:
        size = self.block_bytes
        return np.arange(max(start, 0) // size, -(-min(stop, self.nbytes) // size))

    def _in(self, starts: Array, stops: Array) -> Array:
        return self._pieces(starts, stops)[0]

    def _read(self, read: Callable[[Column], Array], find_blocks: Callable[[], Array]) -> Array:
        if (self._is_all_known or self._bring(find_blocks())) and self._local is not None:
            try:
                return read(self._local)
            except CorruptStoreError:
                # The plain path mends the cache, or finds that the store itself is damaged.
                pass
        return read(self._plain)

    def _bring(self, blocks: Array) -> bool:
        """Put blocks on disk if there is room, and tell whether all of them are there."""
        # Blocks that are out of range are for the read itself to refuse.
        if np.count_nonzero(self._known.take(blocks, mode="clip")) == len(blocks):
            return True
        pages, file = self._pages, self._pages.file
        self._ahead.note_read(wanted := np.unique(pages.of_block.take(blocks, mode="clip")))
        if file is None:
            return False
        absent = wanted[file.has[wanted] == 0].tolist()
        step = max(_BYTES_AT_ONCE // pages.page_bytes, 1)
        for start in range(0, len(absent), step):
            if not file.cache.is_full:
                pages.get(absent[start : start + step])
        if not file.has[wanted].all():
            return False
        self._known.put(blocks, True, mode="clip")
        self._is_all_known = bool(self._known.all())
        return True


class _PagedBlocks(Blocks):
    """Cuts blocks out of pages. A page that fails its check is downloaded once more."""

    def __init__(self, blocks: Blocks, pages: Pages) -> None:
        vars(self).update(vars(blocks))
        self._pages = pages

    def fetch(self, blocks: Sequence[int]) -> list[Array]:
        pages, numbers = self._pages, list(blocks)
        owners, entries = pages.of_block[numbers], self.table[numbers]
        starts = entries[:, 0] - pages.offsets[owners]
        places = np.c_[owners, starts, starts + entries[:, 1], entries[:, 2]].tolist()
        found = pages.get(np.unique(owners).tolist())
        # What comes from the disk is checked even without `verify`.
        is_checked = self.verify or pages.file is not None
        result, fresh = [], set()
        for block, (page, start, stop, crc) in zip(numbers, places, strict=True):
            if page not in found:
                raise self.damage(block, "the data is missing")
            data = found[page][start:stop]
            if len(data) != stop - start or (is_checked and crc32c(data) != crc):
                if page not in fresh:
                    fresh.add(page)
                    found.update(pages.download([page]))
                super().check(block, data := found[page][start:stop])
            result.append(data)
        return result

    def check(self, block: int, data: Array) -> None:
        """Do nothing, as `fetch` has checked it."""


class _MappedFile(Files):
    def __init__(self, file: CacheFile) -> None:
        self.location, self._memory = str(file.path), file.memory

    def size(self, name: str) -> int:
        return len(self._memory)

    def read(self, name: str, spans: Sequence[tuple[int, int]]) -> list[Array]:
        return [self._memory[offset : offset + length] for offset, length in spans]

    def reopened(self) -> Files:
        return self

    def map(self, name: str) -> Array:
        return self._memory


def _local_column(blocks: Blocks, pages: Pages, file: CacheFile) -> Column:
    """Open the cache's file as the array of a local store."""
    table = np.array(blocks.table)
    table[:, 0] += (file.starts[:-1] - pages.offsets)[pages.of_block]
    info = replace(blocks.info, shard_blocks=None)
    return open_column(Blocks(_MappedFile(file), info, table, True, lambda *_: "The cache"))
