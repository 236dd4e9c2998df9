"""Starts a new store from the arrays of a finished one, which stays as it is."""

import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fuel_stream.storage.manifest import Manifest, pages_key, run_key, sums_key
from fuel_stream.storage.reading.provenance import parts_without_keys
from fuel_stream.storage.reading.store import Store
from fuel_stream.storage.writing.array_writer import ArrayWriter
from fuel_stream.storage.writing.container import Container
from fuel_stream.storage.writing.writer import StoreWriter


def continued_manifest(old: Manifest, new_id: str) -> Manifest:
    manifest = copy.deepcopy(replace(old, id=new_id, complete=False, arrays={}, pipelines=[]))
    manifest.pipelines = _summaries(old.pipelines)
    return manifest


def continue_store(store: Store, folder: Path, new_id: str, container: Container) -> StoreWriter:
    """Return a writer that has already written all that `store` holds."""
    old = store.manifest
    writer = StoreWriter(folder, continued_manifest(old, new_id), container)
    # Sealing makes these anew.
    derived = {name(key) for key in old.arrays for name in (pages_key, run_key, sums_key)}
    for key, info in old.arrays.items():
        if key in derived:
            continue
        row_shape = tuple(info.row_shape)
        staged = writer.arrays.create(key, info.numpy_dtype, row_shape, info.codec is not None)
        _link_shards(store, key, staged)
        column = store.column(key)
        staged.copy_from(column.read, staged.nbytes, column.nbytes)
    for name, split in old.splits.items():
        # Once rows are added, the parts no longer cover the split.
        if (parts := parts_without_keys(store, name)) is not None:
            keys = parts.numbered_keys(np.arange(split.rows))
            writer.arrays.create(split.key("keys"), keys.dtype).append(keys)
    return writer


def _summaries(pipelines: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Cut earlier appends down to their distinct chains, so that the manifest does not grow.

    Their facts are never compared again.
    """
    first, *appended = pipelines
    outlines = {}
    for pipeline in appended:
        splits = {
            name: [{"stage": entry["stage"]} for entry in chain]
            for name, chain in pipeline["splits"].items()
        }
        outline = {"settings": {}, "fingerprint": pipeline["fingerprint"], "splits": splits}
        outlines[repr(outline)] = outline
    return [first, *outlines.values()]


def _link_shards(store: Store, key: str, staged: ArrayWriter) -> None:
    """Share an array's full shards with the old store, where the file system can."""
    info = store.manifest.arrays[key]
    # The only shard of a small array was cut to fit, and would be too small a unit to grow by.
    if info.shard_blocks is None or info.blocks <= info.shard_blocks:
        return
    staged.info.block_rows, staged.info.shard_blocks = info.block_rows, info.shard_blocks
    run = store.manifest.arrays.get(run_key(key))
    staged.run_rows = info.block_rows if run is None else run.row_shape[0]
    table, size = store.table(key), info.shard_blocks
    sums = store.column(sums_key(key)) if sums_key(key) in store.manifest.arrays else None
    for shard in range(info.rows // (info.block_rows * size)):
        try:
            staged.link(store.files.location, info, shard)
        except OSError:
            return
        own = slice(shard * size, (shard + 1) * size)
        staged.adopt(table[own], None if sums is None else sums[own])
