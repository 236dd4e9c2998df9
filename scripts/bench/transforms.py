"""Scaling, casting and flattening data that is in memory."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fuel_stream.schemes import ConstantScheme
from fuel_stream.transformers import Batch, Cast, Flatten, ScaleAndShift
from scripts.bench import data, peers
from scripts.bench.harness import BATCH, LIMIT, OURS, Result, prepared, race

SCALE, SHIFT = 1 / 255, -0.5


def transformed(stream):
    chosen = {"which_sources": ("features",)}
    stream = stream.pipe(ScaleAndShift, SCALE, SHIFT, **chosen)
    return stream.pipe(Cast, "float32", **chosen).pipe(Flatten, **chosen)


def by_hand(batch):
    return (batch * SCALE + SHIFT).astype("float32").reshape(len(batch), -1)


def transforms(folder: Path, scale: float) -> Iterator[Result]:
    source = data.images(int(100_000 * scale))
    dataset, labels = data.labelled(source), np.arange(len(source))

    def check(batch, rows):
        return np.array_equal(batch, by_hand(source[rows]))

    def grain_epoch():
        import grain

        examples = grain.MapDataset.source(list(zip(source, labels, strict=True))).map(
            lambda pair: ((pair[0] * SCALE + SHIFT).astype("float32").reshape(-1), pair[1])
        )
        return lambda: peers.grain_batches(examples)

    epochs = prepared({"Grain": grain_epoch})
    epochs[OURS] = transformed(dataset.stream()).pipe(Batch, ConstantScheme(BATCH)).__iter__
    title = "Scale, cast and flatten"
    yield Result(f"{title} each example, then batch", race(epochs, check, len(source)))

    def numpy_epoch():
        return ((by_hand(source[rows]), labels[rows]) for rows in peers.requests(None, len(source)))

    epochs = {f"{LIMIT}NumPy": numpy_epoch, OURS: transformed(dataset.stream(BATCH)).__iter__}
    yield Result(f"{title} batches", race(epochs, check, len(source)))
