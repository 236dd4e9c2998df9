"""Compression of single blocks, and their checksums."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import numpy as np
from google_crc32c import extend, value

from fuel_stream.values import Array

COMPRESSIONS = ("lz4", "zstd", "gzip")
# HDF5's "gzip" filter holds zlib streams.
CODECS = (*COMPRESSIONS, "zlib")
LEVELS = {"lz4": 5, "zstd": 3, "gzip": 4, "zlib": 4}

_BLOCKS_FOR_A_THREAD = 8
_MOST_THREADS = 4

_In = TypeVar("_In")
_Out = TypeVar("_Out")

crc32c: Callable[[Any], int] = value
extend_crc32c: Callable[[int, Any], int] = extend


def with_crc(data: bytes) -> bytes:
    """Append a checksum, as zarr's crc32c codec does."""
    return data + crc32c(data).to_bytes(4, "little")


def has_crc(data: bytes) -> bool:
    return len(data) > 4 and with_crc(data[:-4]) == data


@cache
def _codec(name: str) -> Any:
    import numcodecs

    if name == "lz4":
        # Blosc is the framing for LZ4 that both zarr v3 and HDF5's plugins have a name for.
        return numcodecs.Blosc("lz4", LEVELS[name], numcodecs.Blosc.SHUFFLE)
    classes = {"zstd": numcodecs.Zstd, "gzip": numcodecs.GZip, "zlib": numcodecs.Zlib}
    return classes[name](LEVELS[name])


def encode(codec: str, block: Any, itemsize: int) -> bytes:
    # Blosc compresses better when it knows where one number ends.
    width = itemsize if itemsize in (2, 4, 8) else 1
    return bytes(_codec(codec).encode(np.frombuffer(block, f"u{width}")))


def decode(codec: str, data: Any, out: Array) -> None:
    """Fill `out`, which has the block's exact size, or raise ValueError."""
    try:
        if codec == "lz4" and int.from_bytes(data[4:8], "little") != out.nbytes:
            raise ValueError("it has the wrong size")
        _codec(codec).decode(data, out)
    except Exception as error:
        raise ValueError(f"a block cannot be decompressed ({error})") from error


def on_threads(function: Callable[[_In], _Out], blocks: Sequence[_In]) -> list[_Out]:
    """Map over blocks, on a few threads if there are enough. None outlives the call."""
    threads = min(len(blocks) // _BLOCKS_FOR_A_THREAD, os.cpu_count() or 1, _MOST_THREADS)
    if threads < 2:
        return [function(block) for block in blocks]
    size = -(-len(blocks) // threads)

    def share(start: int) -> list[_Out]:
        return [function(block) for block in blocks[start : start + size]]

    with ThreadPoolExecutor(threads - 1) as pool:
        others = pool.map(share, range(size, len(blocks), size))
        return share(0) + [result for results in others for result in results]
