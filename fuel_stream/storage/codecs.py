"""Compression of single blocks, and their checksums."""

import sys
import zlib
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import chain
from typing import Any

import numpy as np
from google_crc32c import extend, value

from fuel_stream.core.threads import map_shares
from fuel_stream.core.values import Array

COMPRESSIONS = ("lz4", "zstd", "gzip")
# HDF5's "gzip" filter holds zlib streams.
CODECS = (*COMPRESSIONS, "zlib")
LEVELS = {"lz4": 5, "zstd": 3, "gzip": 4, "zlib": 4}
_FILE_PAGE_BYTES = 4096
# The entries in a page of the block table.
PAGE_ENTRIES = 128

# With fewer bytes than this, handing them to a thread costs more than it saves.
_BYTES_FOR_A_THREAD = 128 << 10
_WINDOW_BITS = {"zlib": 15, "gzip": 31}

# For loops in which a call's own cost shows. An array must be flat, and of bytes.
extend_array_crc32c: Callable[[int, Array | bytes], int] = extend
bytes_crc32c: Callable[[bytes], int] = value


def extend_crc32c(crc: int, data: Any) -> int:
    # Before 1.9.1, google-crc32c refuses a memoryview or a bytearray, but takes an array.
    result: int = extend(crc, np.frombuffer(data, np.uint8))
    return result


def crc32c(data: Any) -> int:
    return extend_crc32c(0, data)


def rows_have_crcs(rows: Array, crcs: Iterable[int]) -> bool:
    """Check rows of bytes in one call without the GIL, against the checksum that `crcs` imply."""
    import fastcrc

    a, b, c, d = _carries(rows.shape[1])
    total = 0
    for crc in crcs:
        # A table's entry has 64 bits, and a checksum only 32.
        if crc >> 32:
            return False
        total = crc ^ a[total & 255] ^ b[total >> 8 & 255] ^ c[total >> 16 & 255] ^ d[total >> 24]
    return fastcrc.crc32.iscsi(rows.data) == total


@cache
def _carries(size: int) -> list[list[int]]:
    """Tabulate what each byte of a checksum adds to the checksum `size` bytes further on.

    A CRC is linear, so that depends on no data, and follows from what each bit adds.
    """
    zeros, tables = np.zeros(size, np.uint8), [[0], [0], [0], [0]]
    plain = extend(0, zeros)
    for bit in range(32):
        carry = extend(1 << bit, zeros) ^ plain
        tables[bit // 8] += [entry ^ carry for entry in tables[bit // 8]]
    return tables


def piece_edges(block_bytes: int, pieces: int, start: int) -> list[int]:
    """Cut the blocks of an array that lies at `start` in its file into pieces to be checked.

    A piece that lay across two pages of the file would need both from the disk.
    """
    size = block_bytes // pieces
    early = start % _FILE_PAGE_BYTES % size
    return [0, *range(size - early, block_bytes - early, size), block_bytes]


def table_page_crcs(table: Array, pages: Iterable[int]) -> list[int]:
    """Sum up pages of a block table, less the offsets, which change as a store is assembled."""
    size = PAGE_ENTRIES
    return [bytes_crc32c(table[page * size : (page + 1) * size, 1:].tobytes()) for page in pages]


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
    classes = {"gzip": numcodecs.GZip, "zlib": numcodecs.Zlib}
    return classes[name](LEVELS[name])


@cache
def _decompress(name: str) -> Any:
    # These skip the checks of `Codec.decode`, which hold the GIL for much of a block's time.
    from numcodecs import blosc, zstd

    return blosc.decompress if name == "lz4" else zstd.decompress


def _encoder(codec: str, itemsize: int) -> Callable[[Any], bytes]:
    """Return a function that compresses blocks, for one thread."""
    if codec == "zstd":
        if sys.version_info >= (3, 14):
            from compression.zstd import ZstdCompressor
        else:
            from backports.zstd import ZstdCompressor
        # numcodecs sets up a new context for each block, which doubles the time of a small one.
        compress = ZstdCompressor(LEVELS[codec]).compress
        return lambda block: compress(block, ZstdCompressor.FLUSH_FRAME)
    # Blosc compresses better when it knows where one number ends.
    dtype = f"u{itemsize if itemsize in (2, 4, 8) else 1}"
    return lambda block: bytes(_codec(codec).encode(np.frombuffer(block, dtype)))


def encode(codec: str, blocks: Sequence[Any], itemsize: int) -> list[bytes]:
    """Compress blocks of one size, on a few threads."""

    def encode_share(share: slice) -> list[bytes]:
        return list(map(_encoder(codec, itemsize), blocks[share]))

    threads = len(blocks) * len(blocks[0]) // _BYTES_FOR_A_THREAD
    return list(chain.from_iterable(map_shares(encode_share, len(blocks), threads)))


def _declared_size(codec: str, data: Any) -> int | None:
    """Read what a Blosc or zstd frame says it holds; None if it does not say, or is cut."""
    head = data[:16].tobytes()
    if codec == "lz4":
        is_whole = len(head) == 16 and int.from_bytes(head[12:], "little") == len(data)
        return int.from_bytes(head[4:8], "little") if is_whole else None
    is_one_segment = head[4] >> 5 & 1
    start, width = 6 - is_one_segment, (is_one_segment, 2, 4, 8)[head[4] >> 6]
    if not width or head[4] & 3:
        return None
    return int.from_bytes(head[start : start + width], "little") + 256 * (width == 2)


def decode(codec: str, data: Any, out: Array) -> None:
    """Fill `out`, which has the block's exact size, or raise ValueError."""
    # numcodecs would leave the end of a buffer that is too large as it found it.
    try:
        if codec in _WINDOW_BITS:
            plain = zlib.decompressobj(_WINDOW_BITS[codec]).decompress(data, out.nbytes + 1)
            out.data[:] = plain
        elif _declared_size(codec, data) == out.nbytes:
            _decompress(codec)(data, out)
        else:
            raise ValueError("it has the wrong size")
    except Exception as error:
        raise ValueError(f"a block cannot be decompressed ({error})") from error


def decode_frames(data: Array, sizes: Array, out: Array) -> bool:
    """Decode joined zstd frames into the rows of `out`. If that fails, `decode` can say why."""
    ends = sizes.cumsum()
    starts, decompress = ends - sizes, _decompress("zstd")

    def decode_share(share: slice) -> None:
        decompress(data[starts[share][0] : ends[share][-1]], out[share].reshape(-1))

    try:
        # Frames of one size start alike, up to the end of the size that they state.
        flags = int(data[4])
        is_one_segment = flags >> 5 & 1
        length = 6 - is_one_segment + (is_one_segment, 2, 4, 8)[flags >> 6]
        heads = data[starts[:, None] + np.arange(length)]
        if _declared_size("zstd", data) != out.shape[1] or (heads != heads[0]).any():
            return False
        map_shares(decode_share, len(out), out.nbytes // _BYTES_FOR_A_THREAD)
    except (IndexError, RuntimeError, ValueError):
        # Older releases of numcodecs also end here, as they decode only one frame in a call.
        return False
    return True
