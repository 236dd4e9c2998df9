"""Writing the same stream with each library, until it is on disk."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from fuel_stream import PreprocessedDataset, preprocess_dataset
from scripts.bench import data, peers
from scripts.bench.harness import BATCH, FORMATS, LIMIT, OURS, Result, best_of, remove, sync


def race_writers(
    folder: Path, source, stream, writers, compression=None
) -> dict[str, float | None]:
    def turn(write, path):
        remove(path)
        start = time.perf_counter()
        write(path, stream)
        sync(path)
        return len(source) / (time.perf_counter() - start)

    def ours(path, stream):
        preprocess_dataset(stream, path, compression=compression, progress=False)

    turns = {name: partial(turn, write, folder / name) for name, write in writers.items()}
    for name, try_once in turns.items():
        try:
            try_once()
        except ModuleNotFoundError:
            turns[name] = None
    paths = {f"{OURS} {name}": folder / f"ours{suffix}" for name, suffix in FORMATS.items()}
    if compression:
        del paths[f"{OURS} records"]
    rates = best_of({**turns, **{n: partial(turn, ours, p) for n, p in paths.items()}}, rounds=3)
    for name, path in paths.items():
        if not np.array_equal(PreprocessedDataset(path)[:][0], source):
            raise AssertionError(f"{name} saved wrong values.")
    return rates


def save_batches(folder: Path, scale: float) -> Iterator[Result]:
    writers = {
        f"{LIMIT}file.write": peers.write_raw,
        "h5py": peers.append_h5py,
        "zarr with zarrs": peers.append_zarr,
    }
    source = data.images(int(100_000 * scale))
    rates = race_writers(folder, source, data.labelled(source).stream(BATCH), writers)
    yield Result("Save a batch stream", rates)


def save_zstd(folder: Path, scale: float) -> Iterator[Result]:
    """All use level 3. A chunk for each batch is the quickest to save, but cannot be shuffled."""
    writers = {
        "h5py": partial(peers.append_h5py, zstd=True),
        "h5py, a row to a chunk": partial(peers.append_h5py, zstd=True, chunk_rows=1),
        "zarr with zarrs": partial(peers.append_zarr, zstd=True),
    }
    source = data.images(int(50_000 * scale))
    rates = race_writers(folder, source, data.labelled(source).stream(BATCH), writers, "zstd")
    yield Result("Save a batch stream, zstd", rates)


def save_examples(folder: Path, scale: float) -> Iterator[Result]:
    source = data.images(int(100_000 * scale))
    dataset = data.labelled(source)
    writers = {
        f"{LIMIT}file.write of batches": lambda path, _: peers.write_raw(
            path, dataset.stream(BATCH)
        ),
        "ArrayRecord": peers.write_array_record,
        "LitData": peers.write_litdata,
    }
    rates = race_writers(folder, source, dataset.stream(), writers)
    yield Result("Save an example stream", rates)
