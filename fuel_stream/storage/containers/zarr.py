"""A zarr v3 group. The staged files are its shards already; zarr itself writes the metadata."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from fuel_stream.core.values import Array
from fuel_stream.storage import disk
from fuel_stream.storage.block_layout import BlockLayout
from fuel_stream.storage.codecs import LEVELS, crc32c, with_crc
from fuel_stream.storage.containers.base import (
    MANIFEST_PATH,
    TABLE_PATH,
    assign_paths,
    axis_labels,
    block_table,
)
from fuel_stream.storage.dtypes import is_number
from fuel_stream.storage.manifest import ArrayInfo, Manifest
from fuel_stream.storage.writing.container import ArrayWriters, Container

TABLE_FILE = f"{TABLE_PATH}/c/0/0"
MANIFEST_FILE = f"{MANIFEST_PATH}/c/0"


def _outside_view(info: ArrayInfo) -> tuple[np.dtype[Any], tuple[int, ...]]:
    """Return the dtype and row shape that zarr sees: bytes, if the format cannot name the dtype."""
    dtype, shape = info.numpy_dtype, tuple(info.row_shape)
    if is_number(dtype) or dtype.kind in "mM":
        return dtype, shape
    return np.dtype(np.uint8), (*shape, dtype.itemsize)


def _dimension_names(manifest: Manifest, dense: dict[str, str]) -> dict[str, list[str]]:
    """Name the axes of each dense source so that one name has one size, as xarray demands."""
    arrays = {manifest.arrays[key].path for key in dense.values()}
    sizes: dict[str, int] = {}
    result = {}
    for source, key in dense.items():
        info = manifest.arrays[key]
        labels = ("batch", *(axis_labels(manifest, source) or ()))
        names: list[str] = []
        for axis, size in enumerate((info.rows, *_outside_view(info)[1])):
            name = labels[axis] if axis < len(labels) and labels[axis] else f"{info.path}_{axis}"
            while name in names or name in arrays or sizes.setdefault(name, size) != size:
                name += f"_{info.path}"
            names.append(name)
        result[key] = names
    return result


def _compressors(codec: str | None) -> list[Any]:
    from zarr import codecs

    if codec is None:
        return [codecs.Crc32cCodec()]
    options = {
        "lz4": lambda level: codecs.BloscCodec(cname="lz4", clevel=level, shuffle="shuffle"),
        "zstd": lambda level: codecs.ZstdCodec(level=level),
        "gzip": lambda level: codecs.GzipCodec(level=level),
    }
    return [options[codec](LEVELS[codec]), codecs.Crc32cCodec()]


def loose_files(manifest: Manifest, tables: dict[str, Array]) -> dict[str, bytes]:
    """Name the arrays, and make every file but the shards. The manifest is the last."""
    import zarr

    made: dict[str, Any] = {}
    root = zarr.create_group(zarr.storage.MemoryStore(made), attributes=manifest.attrs)

    names = _dimension_names(manifest, assign_paths(manifest))
    for key, info in manifest.arrays.items():
        dtype, row_shape = _outside_view(info)
        info.stored_rank = len(row_shape)
        root.create_array(
            info.path,
            shape=(info.rows, *row_shape),
            dtype=dtype,
            chunks=(info.block_rows, *row_shape),
            shards=(info.block_rows * (info.shard_blocks or 1), *row_shape),
            serializer=zarr.codecs.BytesCodec(endian="big" if dtype.str[0] == ">" else "little"),
            compressors=_compressors(info.codec),
            dimension_names=names.get(key),
        )
    table = block_table(manifest, tables)
    root.create_array(
        TABLE_PATH,
        shape=table.shape,
        dtype=table.dtype,
        chunks=(max(len(table), 1), 3),
        compressors=_compressors(None),
    )
    files = {name: buffer.to_bytes() for name, buffer in made.items()}
    manifest.files = {name: crc32c(data) for name, data in sorted(files.items())}
    text = manifest.to_bytes()
    files[f"{MANIFEST_PATH}/zarr.json"] = manifest_metadata(len(text))
    return {**files, TABLE_FILE: with_crc(table.tobytes()), MANIFEST_FILE: with_crc(text)}


def manifest_metadata(size: int) -> bytes:
    """Describe the manifest as an array of bytes.

    The manifest cannot hold this file's checksum, so its exact text is part of the format.
    """
    metadata = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": [size],
        "data_type": "uint8",
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [size]}},
        "chunk_key_encoding": {"name": "default"},
        "fill_value": 0,
        "codecs": [{"name": "bytes"}, {"name": "crc32c"}],
    }
    return json.dumps(metadata).encode()


class ZarrContainer(Container):
    layout = BlockLayout(sharded=True)

    def check_sealed(self, arrays: ArrayWriters) -> None:
        assign_paths(arrays.manifest)
        for staged in arrays.values():
            staged.info.stored_rank = len(_outside_view(staged.info)[1])
            for shard in range(staged.shards):
                if not staged.file(shard).exists():
                    disk.rename(
                        arrays.folder / "store" / staged.info.file_of(shard), staged.file(shard)
                    )
        super().check_sealed(arrays)

    def assemble(self, manifest: Manifest, arrays: ArrayWriters) -> Path:
        root = arrays.folder / "store"
        files = loose_files(manifest, {key: staged.table for key, staged in arrays.items()})
        for staged in arrays.values():
            staged.sync()
            for shard in range(staged.shards):
                target = root / staged.info.file_of(shard)
                target.parent.mkdir(parents=True, exist_ok=True)
                disk.rename(staged.file(shard), target)
        for name, data in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            disk.write_file(root / name, data)
        # Syncing after all the writes lets the file system commit them together.
        for name in files:
            disk.sync(root / name)
        for folder, _, _ in os.walk(root):
            disk.sync(Path(folder))
        return root
