"""Calls that save: each takes the path to save to, and further options."""

import os
from functools import partial

import numpy as np

from fuel_stream import preprocess_dataset, preshuffle
from fuel_stream import transformers as t
from fuel_stream.datasets import IndexableDataset, PreprocessedDataset, TextFile
from tests.release.inputs import dense, every_kind, numbers, pixels, ragged, shuffled, text
from tests.release.sources import WORDS
from tests.release.stages import augmented
from tests.release.user_code import looked_up_in, on_targets, on_words, times

COMPRESSIONS = (None, "gzip", "lz4", "zstd")
LAYOUTS = {
    **{f"{c or 'plain'}.{suffix}": c for suffix in ("h5", "zarr") for c in COMPRESSIONS},
    "plain.records": None,
}
OUTAGE = "FUEL_STREAM_TEST_OUTAGE"


def splits():
    # The rows of "wide" fill several blocks.
    wide = IndexableDataset({"wide": np.tile(pixels(9, 1, 200), (1, 200, 1))})
    return {"train": every_kind().stream(3), "wide": wide, "test": every_kind()}


def in_layout(name, path, **options):
    attrs = {"classes": ["cat", "dog"], "mean": 0.5}
    return preprocess_dataset(splits(), path, compression=LAYOUTS[name], attrs=attrs, **options)


def objects():
    values = [{"a": 1, "b": [None, 2.5]}, None, (1, "x"), {3}]
    return IndexableDataset({"note": np.fromiter(values, object)})


def listing_stages(path, **options):
    stages = [(t.Cast, ["float32"], {}), (t.ScaleAndShift, [2, 1], {"which_sources": "features"})]
    return preprocess_dataset(dense().dataset, stages, path, **options)


def saving(build, save=preprocess_dataset, **fixed):
    return lambda path, **options: save(build(), path, **fixed, **options)


STORES = {
    **{name: partial(in_layout, name) for name in LAYOUTS},
    "objects.records": saving(objects),
    "listed-stages.h5": listing_stages,
    "empty.zarr": saving(partial(numbers, 0)),
    "named-format.bin": saving(partial(text, 2), format="hdf5"),
    "fingerprint.h5": saving(ragged, fingerprint="v1"),
    "fingerprint-attrs.zarr": saving(ragged, fingerprint="v1", attrs={"note": "long " * 40}),
    "workers.zarr": saving(augmented, workers=2),
    "preshuffled.zarr": saving(numbers, preshuffle, seed=1, compression="zstd"),
    "preshuffled-store.h5": saving(partial(PreprocessedDataset, "store.h5", "train"), preshuffle),
}


def appended(path):
    preprocess_dataset(ragged(), path)
    preprocess_dataset(shuffled(ragged), path, if_exists="append")
    return preprocess_dataset({"train": ragged(), "test": text(2)}, path, if_exists="append")


APPENDED = [f"appended.{suffix}" for suffix in ("h5", "zarr", "records")]

# Each is saved as edit(False), and the files named "edited" are changed afterwards.
EDITS = {
    "argument": lambda edited: t.ScaleAndShift(dense(), 2 + edited, 0),
    "seed": lambda edited: dense(shuffle=True, seed=int(edited)),
    "batch-size": lambda edited: dense(2 + edited),
    "array": lambda edited: IndexableDataset(np.arange(5) + edited).stream(),
    "stage": lambda edited: t.Flatten(dense()) if edited else dense(),
    "closure": lambda edited: on_targets(times(2 + edited)),
    "code": lambda edited: on_targets((lambda x: x + 1) if edited else (lambda x: x - 1)),
    "dataset-file": lambda edited: TextFile(["edited.txt"], WORDS).stream(),
    "function-file": lambda edited: on_words(partial(looked_up_in, "edited.json")),
}


def unreliable(item):
    if os.environ.get(OUTAGE) and item[-1] == 4:
        raise ConnectionError("The server is down.")
    return item


def interruptible(path, **options):
    stream = t.Mapping(t.Shuffle(shuffled(ragged), 2, seed=1), unreliable)
    data = {"first": text(3), "second": stream}
    return preprocess_dataset(data, path, commit_interval=0, **options)


def interruptible_append(path, **options):
    if not os.path.exists(path):
        preprocess_dataset(numbers(3), path)
    stream = t.Mapping(numbers(8).stream(), unreliable)
    return preprocess_dataset(stream, path, commit_interval=0, if_exists="append", **options)


UNFINISHED = {
    "described.h5": interruptible,
    "described.zarr": partial(interruptible, compression="zstd"),
    "described.records": interruptible,
    "fingerprint.h5": partial(interruptible, compression="gzip", fingerprint="v1"),
    "fingerprint.zarr": partial(interruptible, fingerprint="v1"),
    "append.zarr": interruptible_append,
}

# Each is stopped when its new store is in place, and only its journal is left to remove.
PUBLISHED = {
    "described.zarr": interruptible_append,
    "fingerprint.h5": partial(interruptible_append, fingerprint="v1"),
}
