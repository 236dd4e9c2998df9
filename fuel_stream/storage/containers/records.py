"""One file of npy and pickle records: a header, the items, the index, the manifest."""

from pathlib import Path
from typing import IO, Any

import numpy as np

from fuel_stream.storage import disk
from fuel_stream.storage.block_layout import BlockLayout
from fuel_stream.storage.containers.base import block_table
from fuel_stream.storage.containers.single_file import copy_array, finish_file, moved_table
from fuel_stream.storage.header import HEADER_BYTES
from fuel_stream.storage.manifest import BODY, Manifest
from fuel_stream.storage.npy import ALIGNMENT, npy_header
from fuel_stream.storage.writing.container import ArrayWriters, Container


def _begin_record(file: IO[bytes], at: int, dtype: np.dtype[Any], shape: tuple[int, ...]) -> int:
    header = npy_header(dtype, shape, at % ALIGNMENT) or b""
    disk.write(file, at, header)
    return at + len(header)


class RecordsContainer(Container):
    layout = BlockLayout(head_bytes=HEADER_BYTES)

    def check(self, manifest: Manifest) -> None:
        if manifest.compression is not None:
            raise ValueError(
                "A records file cannot be compressed, since numpy.load could not read it then. "
                "Save to .zarr or .h5, or leave out compression."
            )

    def assemble(self, manifest: Manifest, arrays: ArrayWriters) -> Path:
        body = arrays[BODY]
        path, end = body.file(), HEADER_BYTES + body.nbytes
        tables = {BODY: body.table}
        with disk.open_to_write(path) as file:
            file.truncate(end)
            for key, staged in arrays.items():
                if key != BODY:
                    info = staged.info
                    start = _begin_record(file, end, info.numpy_dtype, (info.rows, *info.row_shape))
                    copy_array(staged, file, start)
                    tables[key], end = moved_table(staged, start), start + staged.nbytes
            table = block_table(manifest, tables)
            manifest.table_offset = _begin_record(file, end, table.dtype, table.shape)
            disk.write(file, manifest.table_offset, table.tobytes())
            text, end = manifest.to_bytes(), manifest.table_offset + table.nbytes
            start = _begin_record(file, end, np.dtype(np.uint8), (len(text),))
            disk.write(file, start, text)
        return finish_file(path, manifest, table, start, text)
