"""Keeping a model fed. No GPU runs here: `bench_gpu.py` has the same jobs on a real one."""

import time
from collections.abc import Iterator
from functools import partial
from itertools import repeat
from pathlib import Path

import numpy as np

from fuel_stream import PreprocessedDataset, preprocess_dataset
from fuel_stream.datasets import IndexableDataset
from fuel_stream.transformers import Mapping
from scripts.bench.harness import BATCH, LIMIT, OURS, Result, best_of, prepared, read_rate, remove
from scripts.bench.replay import fresh_epoch, save_each_format

SHAPE = (3, 256, 256)
# About 20 ms, as ResNet-18's step takes on an H100.
STEP_LOOPS = 1_200_000
# ResNet-50's pictures a second there, in bfloat16.
MODEL_RATE = 9900
SAVED_BATCHES = 100


def _pictures(batches: int) -> IndexableDataset:
    picture = np.random.default_rng(0).integers(0, 256, SHAPE, np.uint8)
    count = max(batches, 2) * BATCH
    features = np.broadcast_to(picture, (count, *SHAPE))
    return IndexableDataset({"features": features, "targets": np.arange(count)})


def _steps(batches):
    for batch in batches:
        for _ in range(STEP_LOOPS):
            pass
        yield batch


def _on_device(path: Path):
    from fuel_stream.pytorch import TorchStream

    # Like a GPU, and unlike "cpu", this device needs no core for the copy.
    return TorchStream(fresh_epoch(path), device="meta")


def training(folder: Path, scale: float) -> Iterator[Result]:
    """The loop's step is all Python, which is the worst case for the threads that read."""
    paths = save_each_format(_pictures(int(40 * scale)), folder / "ours")
    streams = {f"{LIMIT}a batch that is there": repeat([range(BATCH)])}
    streams |= prepared({name: partial(_on_device, path) for name, path in paths.items()})
    turns = {
        name: None if stream is None else partial(read_rate, partial(_steps, stream), 2 * scale)
        for name, stream in streams.items()
    }
    title = "196 kB examples read ahead of a loop that holds the GIL"
    yield Result(title, best_of(turns, rounds=3))


def embedding(folder: Path, scale: float) -> Iterator[Result]:
    """The function holds a real model, for the save to fingerprint, but only waits for it."""
    from torchvision.models import resnet50

    model, pictures = resnet50().eval(), _pictures(int(SAVED_BATCHES * scale)).stream(BATCH)
    source = preprocess_dataset(pictures, folder / "a.h5", fingerprint="random", progress=False)
    batch, count = source[:BATCH], len(source)

    def embed(item):
        time.sleep(BATCH / MODEL_RATE)
        return item[0][:, 0, :8].reshape(BATCH, model.fc.in_features).astype(np.float32), item[1]

    def alone():
        return read_rate(lambda: map(embed, repeat(batch)), scale)

    def save():
        remove(path := folder / "embeddings.h5")
        start = time.perf_counter()
        stream = PreprocessedDataset(source.path).stream(BATCH)
        saved = preprocess_dataset(Mapping(stream, embed), path, progress=False)
        seconds = time.perf_counter() - start
        if len(saved) != count or not np.array_equal(saved[-BATCH:][0], embed(batch)[0]):
            raise AssertionError("The store holds wrong values.")
        return count / seconds

    turns = {f"{LIMIT}the function alone": alone, OURS: save}
    yield Result("Save embeddings, with a sleep in place of a GPU", best_of(turns, rounds=2))
