"""Keeping a model fed. No GPU runs here: `bench_gpu.py` has the same jobs on a real one."""

import time
from collections.abc import Iterator
from functools import partial
from itertools import repeat
from pathlib import Path

import numpy as np

from fuel_stream import PreprocessedDataset, preprocess_dataset
from fuel_stream.datasets import IndexableDataset
from fuel_stream.schemes import SequentialScheme
from fuel_stream.streams import DataStream
from fuel_stream.transformers import Mapping
from scripts.bench.harness import BATCH, LIMIT, OURS, Result, best_of, prepared, read_rate, remove
from scripts.bench.replay import fresh_epoch, save_each_format

SHAPE = (3, 256, 256)
# About 20 ms, as ResNet-18's step takes on an H100.
STEP_LOOPS = 1_200_000
# ResNet-50's pictures a second there.
MODEL_RATES = {"float32": 5700, "bfloat16": 9900}
# In batches. The long one is about ImageNet's validation set; the short one shows the fixed costs.
LONG_SAVE, SHORT_SAVE = 200, 60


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


def _first_epoch(path: Path, seconds: float) -> float:
    return read_rate(lambda: _steps(_on_device(path)), seconds)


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
    yield Result(title, best_of(turns, rounds=4)).versus("limit")
    for name, path in paths.items():
        turns[name] = turns[name] and partial(_first_epoch, path, 2 * scale)
    yield Result(f"{title}, first epoch", best_of(turns, rounds=4)).versus("limit")


def embedding(folder: Path, scale: float) -> Iterator[Result]:
    """The function holds a real model, for the save to fingerprint, but only waits for it."""
    from torchvision.models import resnet50

    model, pictures = resnet50().eval(), _pictures(int(LONG_SAVE * scale)).stream(BATCH)
    source = preprocess_dataset(pictures, folder / "a.h5", fingerprint="random", progress=False)
    batch, short = source[:BATCH], max(int(SHORT_SAVE * scale), 1) * BATCH

    def embed(rate, item):
        time.sleep(BATCH / rate)
        return item[0][:, 0, :8].reshape(BATCH, model.fc.in_features).astype(np.float32), item[1]

    def alone(rate):
        return read_rate(lambda: map(partial(embed, rate), repeat(batch)), scale)

    def save(rate, count):
        remove(path := folder / "embeddings.h5")
        start = time.perf_counter()
        stream = DataStream(
            PreprocessedDataset(source.path), iteration_scheme=SequentialScheme(count, BATCH)
        )
        saved = preprocess_dataset(Mapping(stream, partial(embed, rate)), path, progress=False)
        seconds = time.perf_counter() - start
        if len(saved) != count or not np.array_equal(saved[-BATCH:][0], embed(rate, batch)[0]):
            raise AssertionError("The store holds wrong values.")
        return count / seconds

    for name, rate in MODEL_RATES.items():
        limit = f"{LIMIT}the function alone"
        turns = {f"{OURS}, {n:,} pictures": partial(save, rate, n) for n in (len(source), short)}
        rates = best_of({limit: partial(alone, rate), **turns}, rounds=3)
        result = Result(f"Saving embeddings, with a wait for a GPU in {name}", rates)
        for entry, own in result.ours.items():
            result.ratios[f"× limit{entry.removeprefix(OURS)}"] = own / rates[limit]
        yield result
