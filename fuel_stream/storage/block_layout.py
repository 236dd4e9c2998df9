"""How an array is cut into blocks and shards."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fuel_stream.core.values import Array
from fuel_stream.exceptions import SpecError
from fuel_stream.storage.codecs import with_crc
from fuel_stream.storage.dtypes import dtype_to_json
from fuel_stream.storage.manifest import MAX_COMPRESSED_BLOCK_BYTES, MAX_SHARD_BLOCKS, ArrayInfo

BLOCK_BYTES = 128 << 10
SHARD_BYTES = 1 << 30
# A shuffle checks and decodes about this much for a row, which is a page of the file.
PIECE_BYTES = 4096

# Smaller rows compress too badly alone, and their arrays mostly fit the cache of blocks.
_LEAST_FRAMED_ROW_BYTES = 1024


@dataclass(frozen=True)
class BlockLayout:
    """How a container wants its blocks laid out while they are staged."""

    # Room before the first block, so that the staged file can become the store itself.
    head_bytes: int = 0
    # Whether each array has shard files of its own, as zarr defines them.
    sharded: bool = False
    # The codec that the format means by "gzip".
    gzip_codec: str = "gzip"
    # For a container that wants smaller shards than usual.
    most_shard_bytes: int | None = None
    # Whether a single row can be read cheaply, as from a disk but not over a network.
    reads_rows: bool = True


def doublings_within(size: int, limit: int) -> int:
    """Return the largest power of two by which `size` stays within `limit`, or else 1."""
    return 1 << max((limit // size).bit_length() - 1, 0)


def new_array(
    dtype: np.dtype[Any],
    row_shape: tuple[int, ...],
    codec: str | None,
    layout: BlockLayout,
    block_bytes: int | None = None,
) -> ArrayInfo:
    """Describe a new array. A block's rows are a power of two, to line up with batches."""
    row_bytes = dtype.itemsize * math.prod(row_shape)
    if codec is not None and row_bytes > MAX_COMPRESSED_BLOCK_BYTES:
        raise SpecError(
            f"An example of shape {row_shape} takes 2 GiB or more, which is too much to compress."
            "\nCut it into smaller examples, or leave out compression."
        )
    # Only zstd decodes many small blocks in one call.
    is_framed = codec == "zstd" and layout.reads_rows and row_bytes >= _LEAST_FRAMED_ROW_BYTES
    block_rows = doublings_within(
        row_bytes, block_bytes or (PIECE_BYTES if is_framed else BLOCK_BYTES)
    )
    shard_bytes = min(SHARD_BYTES, layout.most_shard_bytes or SHARD_BYTES)
    fitting = max(shard_bytes // (block_rows * row_bytes), 1)
    shard_blocks = min(fitting, MAX_SHARD_BLOCKS) if layout.sharded else None
    return ArrayInfo(dtype_to_json(dtype), list(row_shape), block_rows, codec, shard_blocks)


def usual_block_rows(info: ArrayInfo) -> int:
    return doublings_within(info.row_bytes, BLOCK_BYTES)


def shard_index(table: Array, shard_blocks: int) -> bytes:
    """Make the index that ends a zarr shard, from its blocks' rows of the block table."""
    index = np.full((shard_blocks, 2), 2**64 - 1, "<u8")
    index[: len(table)] = table[:, :2] + np.array([0, 4], np.uint64)
    return with_crc(index.tobytes())
