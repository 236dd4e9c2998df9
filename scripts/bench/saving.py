"""Writing the same stream with each library, until it is on disk."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from fuel_stream import PreprocessedDataset, preprocess_dataset
from scripts.bench import data, peers
from scripts.bench.harness import BATCH, FORMATS, LIMIT, OURS, Result, best_of, remove, sync


def race_writers(folder: Path, source, batch_size, writers) -> dict[str, float | None]:
    stream = data.labelled(source).stream(batch_size)

    def turn(write, path):
        remove(path)
        start = time.perf_counter()
        write(path, stream)
        sync(path)
        return len(source) / (time.perf_counter() - start)

    def ours(path, stream):
        preprocess_dataset(stream, path, progress=False)

    turns = {name: partial(turn, write, folder / name) for name, write in writers.items()}
    for name, try_once in turns.items():
        try:
            try_once()
        except ModuleNotFoundError:
            turns[name] = None
    paths = {f"{OURS} {name}": folder / f"ours{suffix}" for name, suffix in FORMATS.items()}
    rates = best_of({**turns, **{n: partial(turn, ours, p) for n, p in paths.items()}}, rounds=5)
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
    rates = race_writers(folder, data.images(int(100_000 * scale)), BATCH, writers)
    yield Result("Save a batch stream", rates).versus("limit", 0.4).versus("best peer", 1)


def save_examples(folder: Path, scale: float) -> Iterator[Result]:
    writers = {"ArrayRecord": peers.write_array_record, "LitData": peers.write_litdata}
    rates = race_writers(folder, data.images(int(100_000 * scale)), None, writers)
    yield Result("Save an example stream", rates).versus("best peer", 3)
