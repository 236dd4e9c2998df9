"""The one loop that runs a chain for a save, in this process or in a worker."""

import hashlib
import json
import math
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

import numpy as np

from fuel_stream.core.keys import NO_KEY
from fuel_stream.core.values import Array, Item, bytes_in
from fuel_stream.fingerprint import describe
from fuel_stream.preprocess.chunks import Chunk, Runs
from fuel_stream.preprocess.key_tracing import KeyTracing
from fuel_stream.storage.writing.pieces import batch_size
from fuel_stream.streams.iterator import DataIterator
from fuel_stream.streams.loop import Block, Loop
from fuel_stream.transformers.batching import split_batch

# A chunk is large enough to hide the cost of writing it, and small enough for the CPU's cache.
_CHUNK_BYTES = 1 << 20
_CHUNK_SECONDS = 0.05
_MOST_EXAMPLES = 8192
# Columns are written by another thread, which has a fixed cost.
_COLUMN_BYTES = 4 << 20
_MOST_COLUMN_ROWS = 1 << 16
# Spend at most 1% of the time on checkpoints (marks).
_WORK_PER_MARK = 100


@dataclass
class Tracing:
    """How to read a stream's items as chunks.

    Attributes
    ----------
    has_parts, part_ends
        Whether rows are traced to parts, and the dataset's row at which each ends if it has rows.
    unpacks
        Whether the stream gives batches, of which the store takes the examples.
    """

    keys: KeyTracing = field(default_factory=KeyTracing)
    has_parts: bool = False
    part_ends: Array | None = None
    unpacks: bool = False

    def chunk_of(
        self, block: Block, iterator: DataIterator, mark: dict[str, Any] | None = None
    ) -> Chunk:
        """Describe the block that an iterator has just given. A block of batches holds one."""
        chunk, origins = Chunk(block, len(block), mark=mark), block.origins
        examples: int | None = chunk.size
        if self.unpacks:
            chunk.rows = _unpacked(block.items[0], iterator)
            examples = chunk.size = len(chunk.rows)
        elif iterator.data_stream.stage_is_batched:
            (batch,) = block.items
            examples = batch_size(batch[0]) if isinstance(batch, tuple | list) and batch else None
            chunk.last_batch = examples
        if not origins or len(origins) != examples:
            chunk.keys = np.full(examples or 0, NO_KEY)
            return chunk
        chunk.keys = self.keys.keys_of(origins)
        if self.has_parts:
            chunk.runs = Runs.of(origins, self.part_ends)
            chunk.label = origins[-1][1][1] if self.part_ends is None else None
        return chunk


def _unpacked(batch: Item, iterator: DataIterator) -> Block:
    """Return the examples that `Unpack` would, as whole columns if the writer takes these."""
    if len(sizes := set(map(batch_size, batch))) == 1 and None not in sizes:
        return Block(columns=batch)
    try:
        return Block(split_batch(batch, iterator.data_stream.sources))
    except (TypeError, ValueError) as error:
        error.add_note(f"Raised in the stage Unpack, at batch {iterator.position - 1}.")
        raise


def item_digest(item: Item) -> str:
    facts = json.dumps(describe(item, files=False).facts, sort_keys=True)
    return hashlib.sha256(facts.encode()).hexdigest()


def run(
    iterator: DataIterator,
    tracing: Tracing,
    *,
    must_copy: bool | None = None,
    next_commit: Callable[[], float] | None = None,
    goes_on: Callable[[], bool] | None = None,
    most: int = _MOST_EXAMPLES,
) -> Generator[Chunk, None, None]:
    """Yield an iterator's items as chunks. The items before an error come before it is raised.

    Parameters
    ----------
    next_commit
        Gives its time. With it, some chunks get a mark: the cursor before a single item, and that
        item's digest. One is made when a commit is near, and otherwise as often as is cheap.
    goes_on
        Asked before each chunk.
    most
        The most examples in a chunk, unless they come as columns.
    """
    loop = Loop(iterator, must_copy=must_copy, for_store=True)
    reader = _BlockReader(loop, 1 if iterator.data_stream.stage_is_batched else most)
    mark_due, took = 0.0, 0.0
    while goes_on is None or goes_on():
        block, mark, began = Block(), None, monotonic()
        left = math.inf if next_commit is None else next_commit() - began
        try:
            if next_commit is not None and (began >= mark_due or left <= 2 * took):
                mark, cost = _read_with_mark(loop, block)
                mark_due = monotonic() + _WORK_PER_MARK * cost
            else:
                reader.read(block, min(left, _CHUNK_SECONDS))
        except BaseException as error:
            if block:
                yield tracing.chunk_of(block, iterator)
            if isinstance(error, StopIteration):
                return
            raise
        took = monotonic() - began
        yield tracing.chunk_of(block, iterator, mark)


def _read_with_mark(loop: Loop, block: Block) -> tuple[dict[str, Any], float]:
    """Read one item. Return its mark, and the seconds that the mark has added."""
    began = monotonic()
    cursor = loop.iterator.tell()
    cost = monotonic() - began
    loop.read(block, 1)
    began = monotonic()
    return {"cursor": cursor, "digest": item_digest(block.items[0])}, cost + monotonic() - began


class _BlockReader:
    """Reads as columns where it can, and sizes each block by the one before."""

    def __init__(self, loop: Loop, most: int) -> None:
        self._loop, self._most, self._count = loop, most, 1
        # The examples to read one by one, the next time that there are no columns at hand.
        self._singles = 1

    def read(self, block: Block, seconds: float) -> None:
        loop, count, began = self._loop, self._count, monotonic()
        if count == 1 or not loop.has_columns:
            loop.read(block, count, seconds, _CHUNK_BYTES)
        elif found := loop.read_columns(count):
            block.columns, block.origins, self._singles = found.columns, found.origins, 1
        else:
            # A reader has columns again once a single read has opened a file or passed a bad line.
            loop.read(block, min(self._singles, count), seconds, _CHUNK_BYTES)
            self._singles = min(2 * self._singles, self._most)
        if self._most > 1:
            self._resize(block, monotonic() - began)

    def _resize(self, block: Block, seconds: float) -> None:
        if block.columns is None:
            by_size = _CHUNK_BYTES // max(bytes_in(block.items[-1]), 1)
        else:
            by_size = _COLUMN_BYTES * len(block) // max(sum(map(bytes_in, block.columns)), 1)
        by_time = 2 * _CHUNK_SECONDS * len(block) / max(seconds, 1e-9)
        # Grow step by step, in case the last examples were unusually small.
        most = self._most if block.columns is None else _MOST_COLUMN_ROWS
        self._count = max(int(min(4 * self._count, by_size, by_time, most)), 1)
