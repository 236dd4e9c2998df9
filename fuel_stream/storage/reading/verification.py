"""Checks every byte of a store, those that only outside tools read included."""

from collections.abc import Callable, Iterator

import numpy as np

from fuel_stream.core.values import Array
from fuel_stream.exceptions import CorruptStoreError, StoreError
from fuel_stream.storage.block_layout import shard_index
from fuel_stream.storage.codecs import crc32c, has_crc, with_crc
from fuel_stream.storage.containers.base import MANIFEST_PATH
from fuel_stream.storage.containers.single_file import crc_of, rest_spans
from fuel_stream.storage.containers.zarr import manifest_metadata
from fuel_stream.storage.manifest import ArrayInfo
from fuel_stream.storage.reading.blocks import Blocks
from fuel_stream.storage.reading.files import Files
from fuel_stream.storage.reading.store import REMEDY, Store

_BYTES_AT_ONCE = 32 << 20


def verify_store(opened: Store, on_progress: Callable[[int, int], None] | None = None) -> None:
    """Raise a `CorruptStoreError` that lists all damage. Progress is in blocks done, of all."""
    store = opened.unread_copy(opened.files.reopened())
    problems = list(_check_manifest(store))
    total, done = sum(array.blocks for array in store.manifest.arrays.values()), 0
    tables = [np.empty((0, 3), np.int64)]
    for key in store.manifest.arrays:
        try:
            blocks = store.blocks(key)
            tables.append(blocks.table)
        except CorruptStoreError:
            info = store.manifest.arrays[key]
            problem = (
                f"The block table of array {info.path or key} in {_table_path(store)} is damaged"
            )
            if info.shard_blocks is None:
                problems.append(f"{problem}, so its data cannot be checked.")
                continue
            problems.append(f"{problem}.")
            blocks = store.blocks(key, _table_from_shards(store.files, info))
        for shard in range(-(-len(blocks.table) // blocks.shard_blocks)):
            for count in _check_shard(blocks, shard, problems):
                done += count
                if on_progress is not None:
                    on_progress(done, total)
    is_table_whole = len(tables) == 1 + len(store.manifest.arrays)
    table = np.concatenate(tables) if is_table_whole else None
    problems.extend(
        _check_folder(store, table) if store.header is None else _check_file(store, table)
    )
    if problems:
        raise CorruptStoreError(
            "\n".join([f"{store.files.location} is damaged:", *(f"- {p}" for p in problems)])
            + f"\n{REMEDY}"
        )


def _check_manifest(store: Store) -> Iterator[str]:
    """Open the store again. If that fails, the manifest in memory serves to check the rest."""
    try:
        current = Store(store.files, is_folder=store.header is None)
    except CorruptStoreError as error:
        yield str(error).removesuffix(REMEDY).strip()
        return
    if current.manifest.id != store.manifest.id:
        raise StoreError(f"{store.files.location} was replaced after it was opened. Open it again.")


def _table_from_shards(files: Files, info: ArrayInfo) -> Array:
    """Rebuild a block table from zarr's own indexes. What they cannot vouch for fails to check."""
    table, count = np.full((info.blocks, 3), (0, 0, 1), np.int64), info.shard_blocks or 1
    for shard, first in enumerate(range(0, info.blocks, count)):
        name, entries = info.file_of(shard), table[first : first + count]
        try:
            start = max(files.size(name) - 16 * count - 4, 0)
        except FileNotFoundError:
            continue
        index = files.read(name, [(start, 16 * count + 4)])[0].tobytes()
        if len(index) == 16 * count + 4 and has_crc(index):
            spans = np.frombuffer(index, "<i8", 2 * len(entries)).reshape(-1, 2) - [0, 4]
            entries[:, :2] = spans.clip(0, start)
            crcs = files.read(name, [(end, 4) for end in entries[:, :2].sum(axis=1).tolist()])
            entries[:, 2] = [int.from_bytes(crc.tobytes(), "little") for crc in crcs]
    return table


def _table_path(store: Store) -> str:
    return store.files.path_of(store.table_file)


def _check_shard(blocks: Blocks, shard: int, problems: list[str]) -> Iterator[int]:
    """Check one file's blocks of an array, yielding the number done at each step."""
    files, name, first = blocks.files, blocks.info.file_of(shard), shard * blocks.shard_blocks
    table = blocks.table[first : first + blocks.shard_blocks]
    trailer = 4 if blocks.info.shard_blocks else 0
    step = max(_BYTES_AT_ONCE // blocks.info.block_bytes, 1)
    bad: list[tuple[int, int]] = []
    try:
        for start in range(0, len(table), step):
            entries = table[start : start + step].tolist()
            pieces = files.read(name, [(offset, size + trailer) for offset, size, _ in entries])
            for block, ((_, size, crc), data) in enumerate(
                zip(entries, pieces, strict=True), first + start
            ):
                ending = crc.to_bytes(8, "little")[:trailer]
                if (
                    len(data) < size
                    or crc32c(data[:size]) != crc
                    or data[size:].tobytes() != ending
                ):
                    bad.append((bad.pop()[0] if bad and bad[-1][1] == block else block, block + 1))
            yield len(entries)
    except FileNotFoundError:
        problems.append(blocks.problem(first, first + len(table), "the data is missing"))
        return
    problems.extend(blocks.problem(*run, "the data is damaged") for run in bad)
    if trailer:
        index = shard_index(table.astype(np.uint64), blocks.shard_blocks)
        found = files.read(name, [(int(table[-1, :2].sum()) + trailer, len(index) + 1)])[0]
        if found.tobytes() != index:
            problems.append(f"The shard index in {files.path_of(name)} is damaged.")


def _check_file(store: Store, table: Array | None) -> Iterator[str]:
    header, files = store.header, store.files
    if header is None or table is None:
        return
    manifest_span = (header.manifest_offset, header.manifest_bytes)
    spans = rest_spans(table, store.manifest.table_offset, manifest_span, header.file_bytes)
    pieces = (files.read("", [(start, stop - start)])[0] for start, stop in spans)
    if crc_of(pieces) != header.rest_crc or files.size("") != header.file_bytes:
        yield f"The metadata that other tools read in {files.location} has changed."


def _check_folder(store: Store, table: Array | None) -> Iterator[str]:
    files = store.files
    expected = dict(store.manifest.files)
    if table is not None:
        data = table.astype("<u8").tobytes()
        expected[store.table_file] = crc32c(with_crc(data))
    expected[f"{MANIFEST_PATH}/zarr.json"] = crc32c(manifest_metadata(store.manifest_bytes))
    for name, crc in expected.items():
        try:
            if crc32c(files.read(name, [(0, files.size(name))])[0]) != crc:
                yield f"{files.path_of(name)} has changed."
        except FileNotFoundError:
            yield f"{files.path_of(name)} is missing."
