"""A small store with every kind of source, and ways to tamper with a store's own records."""

import json

import numpy as np
import scipy.sparse

from fuel_stream import PreprocessedDataset, preprocess_dataset
from fuel_stream.storage import open_store
from fuel_stream.storage.codecs import crc32c, with_crc
from fuel_stream.storage.header import HEADER_BYTES, pack_header, unpack_header
from tests.stores import Items, ragged

SOURCES = ("dense", "ragged", "text", "sparse")
MANIFEST_FILE, TABLE_FILE = "_fuel_stream/manifest/c/0", "_fuel_stream/blocks/c/0/0"
LAYOUTS = [(".h5", None), (".h5", "gzip"), (".zarr", None), (".zarr", "zstd"), (".records", None)]


def save_sample(path, compression=None, seed=0):
    rng = np.random.default_rng(seed)

    def batch(size):
        return (
            rng.integers(0, 2**62, (size, 8)),
            ragged([rng.random((row % 3, 2)) for row in range(size)]),
            ragged([f"é{rng.integers(10**9)}" for _ in range(size)]),
            scipy.sparse.csr_array(np.eye(size, 16) * rng.random()),
        )

    splits = {"train": [batch(16), batch(16), batch(8)], "test": [batch(3)]}
    streams = {name: Items(items, SOURCES, batched=True) for name, items in splits.items()}
    preprocess_dataset(streams, path, compression=compression, fingerprint="sample")
    return splits


def reads_of(path, **options):
    """Open a store, and give functions that between them read all of it in every way."""
    reads = []
    for split in ("train", "test"):
        store = PreprocessedDataset(path, split, **options)
        reads.append(lambda store=store: list(store.stream()))
        reads.append(lambda store=store: store[np.arange(len(store))[::-7]])
    return reads


def files_of(path):
    return sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]


def manifest_of(path):
    return open_store(path).manifest.to_json()


def forge_manifest(path, manifest):
    """Replace a store's manifest, and make the checksums agree."""
    text = manifest if isinstance(manifest, bytes) else json.dumps(manifest).encode()
    if path.is_dir():
        (path / MANIFEST_FILE).write_bytes(with_crc(text))
        return
    size = path.stat().st_size
    with open(path, "ab") as file:
        file.write(text)
    forge_header(
        path,
        manifest_offset=size,
        manifest_bytes=len(text),
        manifest_crc=crc32c(text),
        file_bytes=size + len(text),
    )


def forge_header(path, **fields):
    with open(path, "r+b") as file:
        header = unpack_header(file.read(HEADER_BYTES))
        file.seek(0)
        file.write(pack_header(header._replace(**fields)))


def forge_table(path, manifest, key, table):
    """Replace one array's block table, and make the checksums agree."""
    array, data = manifest["arrays"][key], table.astype("<i8").tobytes()
    with open(path / TABLE_FILE if path.is_dir() else path, "r+b") as file:
        file.seek(manifest["table_offset"] + 24 * array["first_block"])
        file.write(data)
    arrays = {**manifest["arrays"], key: {**array, "table_crc": crc32c(data)}}
    forge_manifest(path, {**manifest, "arrays": arrays})


def block_place(path, key, block):
    """Give the file and offset of one block of an array."""
    store = open_store(path)
    info = store.manifest.arrays[key]
    return path / info.file_of(block // (info.shard_blocks or 1)), int(store.table(key)[block, 0])


def flip(file, offset):
    data = bytearray(file.read_bytes())
    data[offset] ^= 4
    file.write_bytes(data)
