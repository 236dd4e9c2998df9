"""Writes the index of a partitioned store."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from fuel_stream.core.values import Array
from fuel_stream.storage import disk
from fuel_stream.storage.block_layout import BlockLayout, new_array
from fuel_stream.storage.codecs import crc32c
from fuel_stream.storage.containers.base import block_table
from fuel_stream.storage.containers.single_file import finish_file
from fuel_stream.storage.containers.zarr import MANIFEST_FILE
from fuel_stream.storage.header import HEADER_BYTES
from fuel_stream.storage.manifest import PARTITIONED_VERSION, Manifest
from fuel_stream.storage.npy import ALIGNMENT
from fuel_stream.storage.reading.store import PARTITIONED_MARK
from fuel_stream.storage.reading.validation import parse_manifest


def write_index(path: Path, manifest: Manifest, arrays: Mapping[str, Array]) -> Path:
    """Write a single-file store of these arrays, and add them to the manifest."""
    manifest.version, manifest.files = (
        PARTITIONED_VERSION,
        {MANIFEST_FILE: crc32c(PARTITIONED_MARK)},
    )
    tables, end = {}, HEADER_BYTES
    with disk.open_to_write(path) as file:
        file.truncate(0)
        for key, values in arrays.items():
            info = new_array(values.dtype, values.shape[1:], None, BlockLayout())
            manifest.arrays[key], info.rows, entries = info, len(values), []
            for start in range(0, info.rows, info.block_rows):
                block = values[start : start + info.block_rows].tobytes()
                disk.write(file, end, block)
                entries.append((end, len(block), crc32c(block)))
                end += len(block)
            tables[key] = np.array(entries, "<u8").reshape(-1, 3)
            end += -end % ALIGNMENT
        table, manifest.table_offset = block_table(manifest, tables), end
        text = manifest.to_bytes()
        # Never publish what readers would refuse.
        parse_manifest(text)
        disk.write(file, end, table.tobytes() + text)
    return finish_file(path, manifest, table, end + table.nbytes, text)
