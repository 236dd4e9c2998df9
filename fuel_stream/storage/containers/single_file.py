"""What HDF5 and records share: one file, with a header that points to the manifest."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

import numpy as np

from fuel_stream.core.values import Array
from fuel_stream.storage import disk
from fuel_stream.storage.codecs import crc32c, extend_crc32c
from fuel_stream.storage.header import HEADER_BYTES, Header, pack_header
from fuel_stream.storage.manifest import Manifest
from fuel_stream.storage.writing.array_writer import ArrayWriter


def moved_table(staged: ArrayWriter, start: int) -> Array:
    """Return a staged array's block table, shifted to `start`."""
    table = staged.table
    table[:, 0] = table[:, 0] - np.uint64(staged.layout.head_bytes) + np.uint64(start)
    return table


def copy_array(staged: ArrayWriter, file: IO[bytes], start: int) -> None:
    for piece in staged.stored_bytes():
        disk.write(file, start, piece)
        start += len(piece)


def rest_spans(
    table: Array, table_offset: int, manifest_span: tuple[int, int], file_bytes: int
) -> Iterator[tuple[int, int]]:
    """Yield the start and stop of each range of bytes that only outside tools read."""
    own = [(0, HEADER_BYTES), (table_offset, table.nbytes), manifest_span, (file_bytes, 0)]
    spans = np.concatenate([table[:, :2].astype(np.int64), np.array(own, np.int64)])
    spans = spans[np.lexsort((spans[:, 1], spans[:, 0]))]
    ends, starts = np.maximum.accumulate(spans.sum(axis=1))[:-1], spans[1:, 0]
    is_gap = ends < starts
    return zip(ends[is_gap].tolist(), starts[is_gap].tolist(), strict=True)


def crc_of(pieces: Iterable[bytes | Array]) -> int:
    crc = 0
    for piece in pieces:
        crc = extend_crc32c(crc, piece)
    return crc


def finish_file(
    path: Path, manifest: Manifest, table: Array, manifest_offset: int, text: bytes
) -> Path:
    """Write the header of a file that has all else in place, and make it durable."""
    size = path.stat().st_size
    spans = rest_spans(table, manifest.table_offset, (manifest_offset, len(text)), size)
    widths = {len(split.parts) for split in manifest.splits.values()}
    header = Header(
        version=manifest.version,
        items=sum(split.items for split in manifest.splits.values()),
        sources=widths.pop() if len(widths) == 1 else -1,
        manifest_offset=manifest_offset,
        manifest_bytes=len(text),
        manifest_crc=crc32c(text),
        file_bytes=size,
        rest_crc=crc_of(piece for span in spans for piece in disk.read_pieces(path, *span)),
    )
    with disk.open_to_write(path) as file:
        disk.write(file, 0, pack_header(header))
    disk.sync(path)
    return path
