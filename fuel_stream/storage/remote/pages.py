"""Downloads an array by pages, which are runs of blocks, and keeps them on disk or in memory."""

import contextlib
import os
import threading
from collections.abc import Iterable, Sequence
from itertools import groupby

import numpy as np

from fuel_stream.core.cache import BlockCache
from fuel_stream.core.threads import Task, submit
from fuel_stream.core.values import Array
from fuel_stream.storage.reading.blocks import Blocks
from fuel_stream.storage.remote.disk_cache import CacheFile
from fuel_stream.storage.remote.files import RemoteFiles

# A request for less takes about as long.
PAGE_BYTES = 128 << 10
# What a disk cache will keep anyway is downloaded in groups of pages, which takes fewer requests.
_GROUP_BYTES = 1 << 20

# It guards the notes of what is being downloaded, and is never held during a request.
lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )


class Pages:
    """Gives the pages of an array as they are stored, unchecked. Safe across threads and fork."""

    def __init__(self, blocks: Blocks, files: RemoteFiles) -> None:
        self._info, self._files = blocks.info, files
        table, count = blocks.table, max(PAGE_BYTES // blocks.info.block_bytes, 1)
        shards, within = np.divmod(np.arange(len(table)), blocks.shard_blocks)
        is_first = within % count == 0
        firsts = is_first.nonzero()[0]
        self.of_block: Array = is_first.cumsum() - 1
        self._shards = shards[firsts]
        self.offsets = np.minimum.reduceat(table[:, 0], firsts)
        self.sizes = np.maximum.reduceat(table[:, 0] + table[:, 1], firsts) - self.offsets
        self.page_bytes = count * blocks.info.block_bytes
        self.file: CacheFile | None = None
        self._memory = BlockCache()
        self._running: dict[int, Task[dict[int, Array]]] = {}

    def __len__(self) -> int:
        return len(self.sizes)

    def _held(self, page: int) -> Array | None:
        if self.file is not None and self.file.has[page]:
            return self.file.page(page)
        return self._memory.get(page)

    def lacks(self, page: int) -> bool:
        return page not in self._running and self._held(page) is None

    def start(self, pages: Iterable[int], is_needed: bool = False) -> Task[dict[int, Array]] | None:
        """Begin to download those of some pages that are neither here nor on their way."""
        with lock:
            if not (wanted := [page for page in pages if self.lacks(page)]):
                return None
            if self.file is not None and self.file.may_fill:
                size = max(_GROUP_BYTES // self.page_bytes, 1)
                groups = {page // size * size for page in wanted}
                near = (p for first in groups for p in range(first, min(first + size, len(self))))
                wanted = list(filter(self.lacks, near))
            task = submit(self._run, wanted, is_needed)
            self._running.update(dict.fromkeys(wanted, task))
            return task

    def _run(self, pages: list[int], is_needed: bool) -> dict[int, Array]:
        try:
            return self.download(pages, is_needed)
        finally:
            with lock:
                for page in pages:
                    self._running.pop(page, None)

    def get(self, pages: Sequence[int]) -> dict[int, Array]:
        """Wait for pages. Those of a missing file are left out."""
        with lock:
            others = {self._running[page] for page in pages if page in self._running}
            found = {page: data for page in pages if (data := self._held(page)) is not None}
            own = self.start([page for page in pages if page not in found], is_needed=True)
        if own is not None:
            found.update(own.result())
        for task in others:
            # What failed ahead of its time is tried again, for an error of our own.
            with contextlib.suppress(Exception):
                found.update(task.result())
        if rest := [page for page in pages if page not in found]:
            found.update(self.download(rest))
        return found

    def download(self, pages: Iterable[int], is_needed: bool = True) -> dict[int, Array]:
        """Fetch pages, held or not, and keep them."""
        groups = [(s, list(g)) for s, g in groupby(sorted(pages), self._shards.__getitem__)]
        requests = [
            (self._info.file_of(int(shard)), np.c_[self.offsets[own], self.sizes[own]].tolist())
            for shard, own in groups
        ]
        found: dict[int, Array] = {}
        for (_, own), reply in zip(groups, self._files.fetch(requests, is_needed), strict=True):
            found.update(zip(own, reply or (), strict=False))
        whole = {page: data for page, data in found.items() if len(data) == self.sizes[page]}
        if self.file is not None:
            self.file.add(whole)
        for page, data in whole.items():
            if self._held(page) is None:
                # A view would keep the whole reply alive.
                self._memory.put(page, data.copy())
        return found
