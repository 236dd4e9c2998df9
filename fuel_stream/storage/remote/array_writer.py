"""One flat array on its way to a bucket.

Only the shard that is being filled lies on this machine, and it is uploaded whole when it is full.
Until then each commit uploads what is new of it as a part, which serves only to resume from.
Objects are named by their checksums, so a writer that has lost its lease overwrites no data.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fuel_stream.core.values import Array
from fuel_stream.storage import disk
from fuel_stream.storage.block_layout import BlockLayout, shard_index
from fuel_stream.storage.codecs import crc32c
from fuel_stream.storage.manifest import ArrayInfo
from fuel_stream.storage.remote.names import WORK
from fuel_stream.storage.remote.upload_queue import UploadQueue
from fuel_stream.storage.writing.array_writer import ArrayWriter


class _UploadedRange(NamedTuple):
    start: int
    stop: int
    crc: int

    def name(self, file: str) -> str:
        return f"{WORK}/{file}-{self.start}-{self.stop}-{self.crc:08x}"


class _Kept(NamedTuple):
    """The leading shards that an append shares with the old store, and where that has them."""

    shards: int = 0
    path: str = ""
    stored_rank: int = 0


class Shard(NamedTuple):
    """A finished shard in the bucket."""

    name: str
    size: int


def shard_name(key: str, number: int, table: Array) -> str:
    return f"{WORK}/{key}.{number}-{crc32c(table.tobytes()):08x}"


class RemoteArrayWriter(ArrayWriter):
    def __init__(
        self, stem: Path, info: ArrayInfo, layout: BlockLayout, uploads: UploadQueue
    ) -> None:
        super().__init__(stem, info, layout)
        self._uploads = uploads
        # The shards that need nothing more from this machine.
        self._sent = 0
        self._kept = _Kept()
        # The parts of the block table and of the unfinished shard, by the name of the local file.
        self._parts: dict[str, list[_UploadedRange]] = {}

    @property
    def _shard_blocks(self) -> int:
        return self.info.shard_blocks or 1

    def _shard(self, number: int) -> Shard:
        step = 3 * self._shard_blocks
        table = np.array(self._table[number * step : (number + 1) * step], "<u8").reshape(-1, 3)
        size = int(table[-1, :2].sum()) + 4 + len(shard_index(table, self._shard_blocks))
        if number < self._kept.shards:
            old = replace(self.info, path=self._kept.path, stored_rank=self._kept.stored_rank)
            return Shard(old.file_of(number), size)
        return Shard(shard_name(self.stem.name, number, table), size)

    def sent_shards(self) -> list[Shard]:
        return [self._shard(number) for number in range(self._sent)]

    def _send(self, shards: int) -> None:
        for number in range(self._sent, shards):
            self._uploads.put(self._shard(number).name, self.file(number))
            self._sent += 1

    def _close_shard(self, blocks: int) -> None:
        super()._close_shard(blocks)
        self._send(self.blocks // self._shard_blocks)

    def link(self, store: str, info: ArrayInfo, shard: int) -> None:
        self._kept = _Kept(shard + 1, info.path, info.stored_rank)
        self._sent = shard + 1

    def seal(self) -> None:
        super().seal()
        self._send(self.shards)

    def sync(self) -> None:
        # Nothing on this machine outlives the process.
        self._unsynced.clear()

    def commit(self) -> dict[str, Any]:
        state = super().commit()
        before, self._parts = self._parts, {}
        if self.blocks:
            self._add_part(self._table_file, before, 24 * self.blocks, merges=True)
        if self._sent < self.shards:
            self._add_part(self.file(self._sent), before, self._end()[1], merges=False)
        self._uploads.retire(_names(before) - _names(self._parts))
        return {**state, "sent": self._sent, "kept": self._kept, "parts": self._parts}

    def _add_part(
        self, file: Path, before: dict[str, list[_UploadedRange]], size: int, merges: bool
    ) -> None:
        parts = self._parts[file.name] = list(before.get(file.name, ()))
        start = parts[-1].stop if parts else 0
        if start == size:
            return
        # The table grows for as long as the save runs. With each part over twice as long as the
        # next, there are never many.
        while merges and parts and parts[-1].stop - parts[-1].start <= 2 * (size - start):
            start = parts.pop().start
        data = b"".join(disk.read_pieces(file, start, size))
        parts.append(_UploadedRange(start, size, crc32c(data)))
        self._uploads.put(parts[-1].name(file.name), data)

    def resume(self, state: dict[str, Any], pending: bytes, sealed: bool) -> None:
        self._sent, self._kept = state["sent"], _Kept(*state["kept"])
        self._parts = {
            file: [_UploadedRange(*p) for p in parts] for file, parts in state["parts"].items()
        }
        for file, parts in self._parts.items():
            self._download(self.stem.with_name(file), parts)
        super().resume(state, pending, sealed)

    def _download(self, file: Path, parts: list[_UploadedRange]) -> None:
        pieces = []
        names = [part.name(file.name) for part in parts]
        replies = self._uploads.bucket.get_many([(name, None) for name in names])
        for part, name, reply in zip(parts, names, replies, strict=True):
            if reply is None or crc32c(reply.data) != part.crc:
                raise OSError(f"{self._uploads.bucket.url}/{name} is missing or damaged.")
            pieces.append(reply.data)
        disk.write_file(file, b"".join(pieces))

    def check_blocks(self) -> None:
        """Check the listing, not the bytes: an upload is whole, and every read checks its own."""
        for name, size in self.sent_shards():
            if self._uploads.found.get(name) != size:
                raise OSError(f"{self._uploads.bucket.url}/{name} is missing or damaged.")


def _names(parts: dict[str, list[_UploadedRange]]) -> set[str]:
    return {part.name(file) for file, own in parts.items() for part in own}
