"""An open store: its manifest, and a reader for each of its arrays."""

import copy
import errno
import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fuel_stream.core.values import Array
from fuel_stream.exceptions import CorruptStoreError, StoreError
from fuel_stream.storage.codecs import PAGE_ENTRIES, crc32c, has_crc, with_crc
from fuel_stream.storage.containers.zarr import MANIFEST_FILE, TABLE_FILE
from fuel_stream.storage.header import HEADER_BYTES, Header, resembles_header, unpack_header
from fuel_stream.storage.manifest import (
    MAX_MANIFEST_BYTES,
    RESERVED,
    VERSION,
    Manifest,
    pages_key,
    sums_key,
)
from fuel_stream.storage.reading.blocks import Blocks
from fuel_stream.storage.reading.column import Column
from fuel_stream.storage.reading.files import Files, LocalFiles
from fuel_stream.storage.reading.mapped import open_column
from fuel_stream.storage.reading.places import name_rows
from fuel_stream.storage.reading.table_pages import TablePages
from fuel_stream.storage.reading.validation import MAX_BYTES, NewerVersion, parse_manifest
from fuel_stream.storage.staging import SUFFIX, Staging

REMEDY = "Restore it from a copy, or save it again with if_exists='overwrite'."
# A block larger than this is believed only once its file is seen to have room for it.
_LARGE_BLOCK_BYTES = 16 << 20
# What a partitioned store has in place of a folder's manifest. Older releases say to upgrade.
PARTITIONED_MARK = with_crc(b'{"version":3,"partitioned":true}')


class PartitionedError(StoreError):
    """The folder is a partitioned store, which its location opens by its index."""


def is_store(path: str | os.PathLike[str]) -> bool:
    """Check whether `preprocess_dataset` wrote what is at a local path, damaged or not."""
    path = Path(path)
    if path.is_dir():
        return (path / RESERVED).is_dir()
    if not path.is_file():
        return False
    with open(path, "rb") as file:
        return resembles_header(file.read(HEADER_BYTES))


def check_exists(path: Path) -> None:
    """Raise the error that explains why there is nothing at a path, or nothing finished."""
    if path.name.endswith(SUFFIX) and path.stem and Staging(path.with_suffix("")).exists:
        raise Staging(path.with_suffix("")).incomplete_error()
    if not path.exists():
        if Staging(path).exists:
            raise Staging(path).incomplete_error()
        raise FileNotFoundError(errno.ENOENT, "There is no store at this path", str(path))


def open_store(path: str | os.PathLike[str], verify: bool = True) -> "Store":
    """Open an ordinary local store."""
    path = Path(os.path.realpath(path))
    while True:
        is_folder = path.is_dir()
        files = LocalFiles(path, MANIFEST_FILE if is_folder else "")
        check_exists(path)
        try:
            return Store(files, is_folder, verify)
        except StoreError:
            # A store that another writer replaced just now is not damaged: open the new one.
            if not files.is_replaced and is_folder == path.is_dir():
                raise


class Store:
    """Reads the manifest at once, and everything else when it is first needed."""

    def __init__(self, files: Files, is_folder: bool, verify: bool = True) -> None:
        self.files, self.verify = files, verify
        self.header: Header | None = None
        self.table_file = TABLE_FILE if is_folder else ""
        self._columns: dict[str, Column] = {}
        name = MANIFEST_FILE if is_folder else ""
        try:
            text = self._folder_manifest() if is_folder else self._file_manifest()
            self.manifest, self.manifest_bytes = self._parse(text, is_folder), len(text)
        except NewerVersion as version:
            raise StoreError(
                f"{files.location} has format version {version}, and this fuel_stream reads up to "
                f"{VERSION}. Upgrade fuel_stream to open it."
            ) from None
        except FileNotFoundError:
            raise self.damage(name, "it is missing") from None
        except ValueError as problem:
            raise self.damage(name, str(problem)) from None

    def __getstate__(self) -> dict[str, Any]:
        # Columns hold views of memory maps, and are opened again on demand.
        return {**vars(self), "_columns": {}}

    def damage(self, name: str, problem: str) -> CorruptStoreError:
        return CorruptStoreError(f"{self.files.path_of(name)} is damaged: {problem}. {REMEDY}")

    def _read(self, name: str, offset: int, size: int) -> bytes:
        return self.files.read(name, [(offset, size)])[0].tobytes()

    def _folder_manifest(self) -> bytes:
        size = self.files.size(MANIFEST_FILE)
        if size > MAX_MANIFEST_BYTES + 4:
            raise ValueError("the manifest is larger than 64 MiB")
        data = self._read(MANIFEST_FILE, 0, size)
        if data == PARTITIONED_MARK:
            raise PartitionedError(
                f"{self.files.location} is partitioned. Open it with PreprocessedDataset."
            )
        if not has_crc(data):
            raise ValueError("the manifest fails its checksum")
        return data[:-4]

    def _file_manifest(self) -> bytes:
        header = self.header = unpack_header(self._read("", 0, HEADER_BYTES))
        if header.version > VERSION:
            raise NewerVersion(header.version)
        if (size := self.files.size("")) < header.file_bytes:
            raise ValueError(f"it is cut short, to {size} of {header.file_bytes} bytes")
        if not 0 < header.manifest_bytes <= MAX_MANIFEST_BYTES or header.manifest_offset < 0:
            raise ValueError("the manifest claims an absurd size")
        text = self._read("", header.manifest_offset, header.manifest_bytes)
        if crc32c(text) != header.manifest_crc:
            raise ValueError("the manifest fails its checksum")
        return text

    def _parse(self, text: bytes, is_folder: bool) -> Manifest:
        try:
            manifest = parse_manifest(text)
        except ValueError as problem:
            raise ValueError(f"the manifest is refused, as {problem}") from None
        if manifest.partitioned != self.files.is_index:
            raise ValueError("a partitioned store's index is out of place")
        if not manifest.partitioned and is_folder != (manifest.format == "zarr"):
            raise ValueError("the manifest belongs to another format")
        self._check_claims(manifest)
        return manifest

    def _check_claims(self, manifest: Manifest) -> None:
        """Check the manifest's sizes against the files, so that none can exhaust the memory."""
        arrays = manifest.arrays.values()
        blocks = max((array.first_block + array.blocks for array in arrays), default=0)
        needs = {self.table_file: manifest.table_offset + 24 * blocks}
        for array in arrays:
            if array.shard_blocks is None:
                needs[""] = max(needs[""], array.least_stored(array.rows * array.row_bytes))
            elif array.rows and array.block_bytes > _LARGE_BLOCK_BYTES:
                needs[array.file_of(0)] = array.least_stored(array.block_bytes)
        for name, size in needs.items():
            try:
                if self.files.size(name) < size:
                    raise self.damage(name, "it is shorter than the manifest claims")
            except FileNotFoundError:
                raise self.damage(name, "it is missing") from None

    def unread_copy(self, files: Files) -> "Store":
        """Return a store that trusts this one's manifest, and checks all else in `files` anew."""
        store = copy.copy(self)
        store.files, store.verify, store._columns = files, True, {}
        return store

    def table(self, key: str) -> Array:
        """Read an array's block table: an offset, a length and a checksum for each block."""
        info = self.manifest.arrays[key]
        offset = self.manifest.table_offset + 24 * info.first_block
        try:
            data = self._read(self.table_file, offset, 24 * info.blocks)
        except FileNotFoundError:
            raise self.damage(self.table_file, "it is missing") from None
        if len(data) != 24 * info.blocks or crc32c(data) != info.table_crc:
            raise self.damage(self.table_file, "the block table fails its checksum")
        table = np.frombuffer(data, "<i8").reshape(-1, 3)
        least = np.full(info.blocks, info.least_stored(info.block_bytes), np.int64)
        if info.codec is None and info.blocks:
            least[-1] = (info.rows * info.row_bytes - 1) % info.block_bytes + 1
        if (table < 0).any() or (table >= MAX_BYTES).any() or (table[:, 1] < least).any():
            raise self.damage(self.table_file, "the block table claims an absurd size")
        return table

    def blocks(
        self, key: str, table: Array | None = None, pages: TablePages | None = None
    ) -> Blocks:
        # With a copy of the store there is no reference cycle, so maps are released promptly.
        namer = partial(name_rows, self.unread_copy(self.files), key)
        table = self.table(key) if table is None else table
        return Blocks(self.files, self.manifest.arrays[key], table, self.verify, namer, pages)

    def _paged_blocks(self, key: str) -> Blocks | None:
        """Open an array without reading its whole table, if the store allows that."""
        info, crcs = self.manifest.arrays[key], self.manifest.arrays.get(pages_key(key))
        if crcs is None or info.codec is None or crcs.rows != -(-info.blocks // PAGE_ENTRIES):
            return None
        try:
            data = self.files.map(self.table_file)
        except FileNotFoundError:
            return None
        offset = self.manifest.table_offset + 24 * info.first_block
        if data is None or len(data) < offset + 24 * info.blocks:
            return None
        table, store = (
            np.ndarray((info.blocks, 3), "<i8", data, offset),
            self.unread_copy(self.files),
        )
        found = Column(store.blocks(pages_key(key))).between(0, crcs.rows)
        return self.blocks(key, table, TablePages(table, found, partial(store.table, key)))

    def column(self, key: str) -> Column:
        if key not in self._columns:
            sums = sums_key(key)
            has_sums = sums in self.manifest.arrays
            open_sums = partial(self.unread_copy(self.files).column, sums) if has_sums else None
            self._columns[key] = open_column(self._paged_blocks(key) or self.blocks(key), open_sums)
        return self._columns[key]
