"""One flat array on its way to disk, written in whole blocks."""

import array
import math
import os
import struct
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from fuel_stream.core.values import Array
from fuel_stream.storage import codecs, disk
from fuel_stream.storage.block_layout import PIECE_BYTES, BlockLayout, doublings_within, shard_index
from fuel_stream.storage.codecs import bytes_crc32c, crc32c, extend_array_crc32c
from fuel_stream.storage.manifest import ArrayInfo
from fuel_stream.storage.writing.write_buffer import AlignedWriteBuffer

# The most that is read at once to be copied.
COPY_BYTES = 8 << 20
_FLUSH_BYTES = 512 << 10
_COMPRESSED_FLUSH_BYTES = 4 << 20

_pack_crc = struct.Struct("<I").pack


def as_bytes(values: Array) -> Array:
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8)


class ArrayWriter:
    """Appends rows to an array's staged files, and keeps its block table.

    Only whole blocks reach the files before `seal`, so a commit never fragments them.
    """

    def __init__(self, stem: Path, info: ArrayInfo, layout: BlockLayout) -> None:
        self.stem, self.info, self.layout = stem, info, layout
        # The rows that shuffle="chunks" takes together. A seeded order depends on them.
        self.run_rows = info.block_rows
        # An offset, a length and a checksum for each block.
        self._table = array.array("Q")
        self._committed_blocks = 0
        # Each block's checksum as it stood after each of its pieces; zeros where that is unknown.
        self._sums = array.array("I")
        self._unsynced: set[Path] = set()
        self._buffer: AlignedWriteBuffer | None = None
        self.pending = bytearray()
        self._written_bytes = 0
        least = _COMPRESSED_FLUSH_BYTES if info.codec else _FLUSH_BYTES
        self._flush_bytes = max(least, info.block_bytes)

    @property
    def nbytes(self) -> int:
        """The size of the rows appended so far."""
        return self._written_bytes + len(self.pending)

    @property
    def blocks(self) -> int:
        return len(self._table) // 3

    @property
    def table(self) -> Array:
        return np.array(self._table, "<u8").reshape(-1, 3)

    @cached_property
    def pieces(self) -> int:
        """The number of pieces in a block that can be checked apart."""
        info = self.info
        if info.codec is not None or not self.layout.reads_rows:
            return 1
        most = doublings_within(PIECE_BYTES // 2 + 1, info.block_bytes)
        return math.gcd(most, info.block_rows)

    @cached_property
    def _cut_pieces(self) -> Callable[[Any], tuple[bytes, ...]]:
        # Copying all the pieces in one call is quicker than making a view of each.
        edges = codecs.piece_edges(self.info.block_bytes, self.pieces, self.layout.head_bytes)
        return struct.Struct("".join(f"{stop - start}s" for start, stop in pairwise(edges))).unpack

    @property
    def sums(self) -> Array:
        """The running checksums, with a row for each block."""
        self._pad_sums(self.blocks)
        return np.array(self._sums, "<u4").reshape(-1, self.pieces)

    def _pad_sums(self, blocks: int) -> None:
        self._sums.frombytes(bytes(4 * max(blocks * self.pieces - len(self._sums), 0)))

    def _checksum(self, number: int, block: Any, pieces: int) -> int:
        """Return a block's checksum, and note its pieces' on the way."""
        if pieces == 1 or len(block) % pieces or len(block) != self.info.block_bytes:
            return crc32c(block)
        if len(self._sums) < number * pieces:
            self._pad_sums(number)
        sums = list(accumulate(self._cut_pieces(block), extend_array_crc32c, initial=0))
        self._sums.fromlist(sums[1:])
        return sums[-1]

    def file(self, shard: int = 0) -> Path:
        return self.stem.with_name(f"{self.stem.name}.{shard}")

    @property
    def _table_file(self) -> Path:
        return self.stem.with_name(f"{self.stem.name}.table")

    @property
    def shards(self) -> int:
        return -(-self.blocks // (self.info.shard_blocks or max(self.blocks, 1)))

    def append_bytes(self, data: bytes | memoryview) -> None:
        self.pending += data
        if len(self.pending) >= self._flush_bytes:
            self._flush()

    def append_ints(self, values: Sequence[int]) -> None:
        """Append to an int64 array. For a few values this is much quicker than NumPy."""
        self.append_bytes(struct.pack(f"<{len(values)}q", *values))

    def append(self, values: Array) -> None:
        if values.nbytes < self._flush_bytes:
            self.append_bytes(values.tobytes())
            return
        # Whole blocks of a large value skip `pending`, which saves a copy.
        data, size = as_bytes(values).data, self.info.block_bytes
        start = -len(self.pending) % size
        stop = start + (len(data) - start) // size * size
        self.pending += data[:start]
        self._flush()
        step = max(_COMPRESSED_FLUSH_BYTES // size, 1) * size
        for offset in range(start, stop, step):
            self._write(data[offset : min(offset + step, stop)])
        self.pending += data[stop:]

    def copy_from(self, read: Callable[[int, int], Array], start: int, stop: int) -> None:
        """Append a range of another array's bytes, in bounded pieces."""
        for offset in range(start, stop, COPY_BYTES):
            self.append(read(offset, min(offset + COPY_BYTES, stop)))

    def flatten(self) -> None:
        """Count single elements as rows from now on. The blocks stay as they are."""
        self.run_rows *= math.prod(self.info.row_shape)
        self.info.block_rows *= math.prod(self.info.row_shape)
        self.info.row_shape = []

    def _flush(self) -> None:
        size = len(self.pending) - len(self.pending) % self.info.block_bytes
        if size:
            data, self.pending = self.pending, self.pending[size:]
            self._write(memoryview(data)[:size])

    def _write(self, data: memoryview) -> None:
        size, codec = self.info.block_bytes, self.info.codec
        blocks: list[Any] = [data[start : start + size] for start in range(0, len(data), size)]
        if codec is not None:
            blocks = codecs.encode(codec, blocks, self.info.numpy_dtype.itemsize)
        while blocks:
            limit = self.info.shard_blocks
            room = limit - self.blocks % limit if limit else len(blocks)
            self._put(blocks[:room])
            blocks = blocks[room:]
        self._written_bytes += len(data)

    def _end(self) -> tuple[int, int]:
        """Return the shard and the offset where the next block goes."""
        limit = self.info.shard_blocks
        shard, within = divmod(self.blocks, limit) if limit else (0, self.blocks)
        if not within:
            return shard, self.layout.head_bytes
        return shard, self._table[-3] + self._table[-2] + 4 * self.layout.sharded

    def _put(self, blocks: list[Any]) -> None:
        """Write blocks that all belong in one file."""
        shard, start = self._end()
        if self.info.codec is not None:
            crcs = list(map(bytes_crc32c, blocks))
        else:
            crcs = [self._checksum(n, b, self.pieces) for n, b in enumerate(blocks, self.blocks)]
        sizes, pieces = list(map(len, blocks)), blocks
        steps = sizes
        if self.layout.sharded:
            steps = [size + 4 for size in sizes]
            pieces = list(chain.from_iterable(zip(blocks, map(_pack_crc, crcs), strict=True)))
        offsets = accumulate(steps, initial=start)
        self._table.extend(chain.from_iterable(zip(offsets, sizes, crcs, strict=False)))
        # Small blocks cost less to join than to hand over one by one.
        is_small = sum(sizes) < 4 * PIECE_BYTES * len(blocks)
        self._store(shard, start, [b"".join(pieces)] if is_small else pieces)
        if self.info.shard_blocks and self.blocks % self.info.shard_blocks == 0:
            self._close_shard(self.info.shard_blocks)

    def _close_shard(self, blocks: int) -> None:
        """End the last shard, which holds so many blocks, with its index."""
        table = np.array(self._table[-3 * blocks :], np.uint64).reshape(-1, 3)
        end = self._table[-3] + self._table[-2] + 4
        self._store(self.shards - 1, end, [shard_index(table, self.info.shard_blocks or 0)])
        self._flush_buffer()

    def _store(self, shard: int, offset: int, pieces: list[Any]) -> None:
        if self._buffer is None:
            self._unsynced.add(self.file(shard))
            self._buffer = AlignedWriteBuffer(self.file(shard), offset)
        self._buffer.extend(pieces)

    def _flush_buffer(self) -> None:
        if self._buffer is not None:
            self._buffer.flush()
            self._buffer = None

    def link(self, store: str, info: ArrayInfo, shard: int) -> None:
        """Share a shard with the store at `store`, to be adopted; raise OSError if that fails."""
        os.link(f"{store}/{info.file_of(shard)}", self.file(shard))

    def adopt(self, table: Array, sums: Array | None = None) -> None:
        """Take in whole shards that are already in place as the next `file`s."""
        first = self.shards
        if sums is not None and sums.shape == (len(table), self.pieces):
            self._pad_sums(self.blocks)
            self._sums.frombytes(sums.astype(np.uint32).tobytes())
        self._table.extend(table.reshape(-1).tolist())
        self._written_bytes += len(table) * self.info.block_bytes
        self._unsynced.update(self.file(shard) for shard in range(first, self.shards))

    def seal(self) -> None:
        """Write the last block, and fix the array's size."""
        info = self.info
        info.rows = self.nbytes // info.row_bytes
        self.run_rows = max(min(self.run_rows, info.rows), 1)
        self._flush()
        # A small array gets a small block and a small shard, which spares it the padding.
        if not self.blocks:
            info.block_rows = max(info.rows, 1)
        if info.shard_blocks and self.blocks < info.shard_blocks:
            info.shard_blocks = min(info.shard_blocks, max(info.blocks, 1))
            is_indexed = bool(self.pending) or not self.blocks
        else:
            is_indexed = not info.shard_blocks or info.blocks % info.shard_blocks == 0
        if self.pending:
            if info.codec or self.layout.sharded:
                self.pending += bytes(info.block_bytes - len(self.pending))
            self._write(memoryview(self.pending))
            self.pending = bytearray()
        if info.shard_blocks and not is_indexed:
            self._close_shard((self.blocks - 1) % info.shard_blocks + 1)
        self._flush_buffer()
        self._written_bytes = info.rows * info.row_bytes

    def sync(self) -> None:
        for path in sorted(self._unsynced):
            disk.sync(path)
        self._unsynced.clear()

    def commit(self) -> dict[str, int]:
        """Make the whole blocks durable. The caller's journal must hold `pending`."""
        self._flush()
        self._flush_buffer()
        if self.blocks > self._committed_blocks:
            self._unsynced.add(self._table_file)
            with disk.open_to_write(self._table_file) as file:
                new = np.array(self._table[3 * self._committed_blocks :], "<u8")
                disk.write(file, 24 * self._committed_blocks, new)
            self._committed_blocks = self.blocks
        self.sync()
        return {"blocks": self.blocks, "written_bytes": self._written_bytes, "run": self.run_rows}

    def resume(self, state: dict[str, int], pending: bytes, sealed: bool) -> None:
        """Go back to a commit; raise OSError if what it counts on is missing or damaged."""
        size = 24 * state["blocks"]
        table = b"".join(disk.read_pieces(self._table_file, 0, size)) if size else b""
        self._table = array.array("Q", np.frombuffer(table, "<u8").tolist())
        self._committed_blocks, self._written_bytes = self.blocks, state["written_bytes"]
        self.pending, self.run_rows = bytearray(pending), state.get("run", self.run_rows)
        if sealed:
            return
        self.check_blocks()
        shard, end = self._end()
        if self.file(shard).exists() and end > self.layout.head_bytes:
            with disk.open_to_write(self.file(shard)) as file:
                file.truncate(end)
            shard += 1
        while self.file(shard).exists():
            self.file(shard).unlink()
            shard += 1

    def stored_blocks(self) -> Iterator[bytes]:
        """Read each block back, as it is in the files."""
        limit = self.info.shard_blocks or self.blocks
        for shard in range(self.shards):
            with open(self.file(shard), "rb", _FLUSH_BYTES) as file:
                size = file.seek(0, 2)
                entries = self._table[3 * shard * limit : 3 * (shard + 1) * limit]
                for offset, length in zip(entries[::3], entries[1::3], strict=True):
                    if offset + length > size:
                        raise OSError(f"{self.file(shard)} is cut short.")
                    file.seek(offset)
                    yield file.read(length)

    def stored_bytes(self) -> Iterator[bytes]:
        """Read back a sealed array that is neither compressed nor sharded."""
        if self.blocks:
            head = self.layout.head_bytes
            yield from disk.read_pieces(self.file(), head, head + self.nbytes)

    def check_blocks(self) -> None:
        self._sums, count = array.array("I"), self.pieces
        for number, block in enumerate(self.stored_blocks()):
            if self._checksum(number, block, count) != self._table[3 * number + 2]:
                raise OSError(f"A block of {self.stem} fails its checksum.")
        if limit := self.info.shard_blocks:
            table = self.table
            for shard in range(self.shards):
                self._check_framing(self.file(shard), table[shard * limit :][:limit], limit)

    def _check_framing(self, path: Path, table: Array, limit: int) -> None:
        """Check what only zarr reads of a shard: each block's trailer, and the index."""
        wanted = [(start + size, crc.to_bytes(4, "little")) for start, size, crc in table.tolist()]
        # A shard has its index once it is full, or once sealing has counted the rows.
        if len(table) == limit or self.info.rows:
            wanted.append((wanted[-1][0] + 4, shard_index(table, limit)))
        with open(path, "rb") as file:
            for offset, data in wanted:
                file.seek(offset)
                if file.read(len(data)) != data:
                    raise OSError(f"{path} is damaged.")
