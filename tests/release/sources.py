"""Pipelines that between them use every built-in dataset, scheme, sampler and set-up of ranks."""

import os
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import zarr

from fuel_stream import SourceSpec, schemes
from fuel_stream import datasets as d
from fuel_stream import transformers as t
from fuel_stream.datasets.toy import Spiral, SwissRoll
from fuel_stream.grids import BatchGenerator, PatchDataset
from fuel_stream.samplers import ChunkSampler, DistributedSampler, WeightedSampler
from fuel_stream.streams import DataStream
from fuel_stream.transformers.image import ImagesFromBytes
from tests.release.inputs import every_kind, numbers, pixels, tokens

WORDS = {word: n for n, word in enumerate(["<S>", "</S>", "<UNK>", "the", "cat", "dog", "a", "t"])}
LABELS = np.repeat([0, 1, 2], [14, 6, 3])
SPEC = {"x": SourceSpec("int32", (None,), ("time",))}
AXES = ("c", "y", "x")
PATCH = {"y": 4, "x": 4}


def table():
    import pandas as pd

    return d.IndexableDataset(pd.DataFrame({"a": np.arange(6), "b": np.arange(6) / 4}))


def windows(**options):
    import xarray as xr

    heat = xr.Dataset({"heat": (("time", "lat", "lon"), pixels(2, 4, 6))}, {"lon": np.arange(6)})
    return BatchGenerator(heat, {"lat": 2, "lon": 3}, **options).as_dataset()


def scene():
    return zarr.open_array("scene.zarr", mode="r")


INDEXABLE = {
    "IndexableDataset-every-kind": every_kind,
    "IndexableDataset-cut": lambda: d.IndexableDataset(np.arange(20), start=3, stop=11),
    "IndexableDataset-spec": lambda: d.IndexableDataset({"x": tokens()}, spec=SPEC),
    "IndexableDataset-memmap": lambda: d.IndexableDataset(np.load("rows.npy", mmap_mode="r")),
    "IndexableDataset-h5py": lambda: d.IndexableDataset(h5py.File("plain.h5")["rows"]),
    "IndexableDataset-zarr": lambda: d.IndexableDataset(zarr.open_array("rows.zarr", mode="r")),
    "IndexableDataset-pandas": table,
    "H5PYDataset": lambda: d.H5PYDataset("iris.hdf5", ("train", "test")),
    "H5PYDataset-subset": lambda: d.H5PYDataset(
        os.path.abspath("iris.hdf5"), ("train",), [4, 0, 2, 5], sources=("features",)
    ),
    "H5PYDataset-in-memory": lambda: d.H5PYDataset("iris.hdf5", ("train",), slice(1, 6), True),
    "H5PYDataset-of-a-store": lambda: d.H5PYDataset("store.h5", ("train",)),
    "PytablesDataset": lambda: d.PytablesDataset("tables.h5", ("x",), 1, 8),
    **{
        named.__name__: partial(named, ("train",))
        for named in (d.MNIST, d.BinarizedMNIST, d.CIFAR10, d.CIFAR100, d.Iris)
    },
    "SVHN": lambda: d.SVHN(2, ("train",)),
    "AnnDataDataset": lambda: d.AnnDataDataset("cells.h5ad", obs=("kind", "depth")),
    "AnnDataDataset-layer": lambda: d.AnnDataDataset("cells.h5ad", layer="dense"),
    "ImageFolder": lambda: d.ImageFolder("few"),
    "ImageFolder-many": lambda: d.ImageFolder(Path("many").absolute()),
    **{
        f"PreprocessedDataset-{suffix}": partial(d.PreprocessedDataset, f"store.{suffix}", "train")
        for suffix in ("h5", "zarr", "records")
    },
    "PreprocessedDataset-splits": lambda: d.PreprocessedDataset(
        "store.zarr", ("train", "test"), sources=("targets",), verify=False
    ),
    "ConcatenatedDataset": lambda: d.ConcatenatedDataset([numbers(4), numbers(7)]),
    "ConcatenatedDataset-of-stores": lambda: d.ConcatenatedDataset(
        [d.PreprocessedDataset(name, "train") for name in ("store.h5", "store.zarr")]
    ),
    "Spiral": lambda: Spiral(8, 2, noise=0.1),
    "SwissRoll": lambda: SwissRoll(8, 0.1, seed=2),
    "PatchDataset": lambda: PatchDataset(pixels(2, 9, 10), PATCH, AXES, overlap={"x": 1}),
    "PatchDataset-zarr": lambda: PatchDataset(
        {"image": scene()}, PATCH, {"image": AXES}, halo={"y": 1}, edge="pad"
    ),
    "PatchDataset-masked": lambda: PatchDataset(
        pixels(2, 9, 10), PATCH, AXES, edge="partial", mask=np.eye(2, dtype=bool)
    ),
    "PatchDataset-random": lambda: PatchDataset.random(scene(), PATCH, 7, seed=1, axis_labels=AXES),
    "BatchGenerator": windows,
    "BatchGenerator-stacked": partial(windows, batch_dims={"time": 1}, concat_input_dims=True),
}
IN_ORDER = {
    "IterableDataset": lambda: d.IterableDataset({"a": [1, 2, 3, 4, 5], "b": list("vwxyz")}),
    "IterableDataset-array": lambda: d.IterableDataset(pixels(5, 2)),
    "TextFile": lambda: d.TextFile(["a.txt", "b.txt"], WORDS),
    "TextFile-characters": lambda: d.TextFile(
        [os.path.abspath("a.txt")], WORDS, None, None, level="character", encoding="utf-8"
    ),
}
DATASETS = {**INDEXABLE, **IN_ORDER}

SAMPLERS = {
    "ChunkSampler": lambda: ChunkSampler(23, 4, chunk_size=3, preload_nchunks=3, seed=1),
    "ChunkSampler-in-order": lambda: ChunkSampler(
        range(2, 21), 4, chunk_size=3, preload_nchunks=2, shuffle=False, drop_last=True
    ),
    "WeightedSampler": lambda: WeightedSampler(1.0 + LABELS, 4, seed=1),
    "WeightedSampler-once": lambda: WeightedSampler(
        1.0 + LABELS, 4, num_samples=14, replacement=False
    ),
    "by_class": lambda: WeightedSampler.by_class(LABELS, 4),
    "by_class-in-runs": lambda: WeightedSampler.by_class(
        LABELS, 4, class_weights={0: 2, 1: 1, 2: 1}, chunk_size=2, preload_nchunks=4, seed=2
    ),
}
SCHEMES = {
    "SequentialScheme": lambda: schemes.SequentialScheme(23, 5),
    "SequentialScheme-of-a-list": lambda: schemes.SequentialScheme([9, 2, 4, 7, 1], 2),
    "SequentialExampleScheme": lambda: schemes.SequentialExampleScheme(6),
    "ShuffledScheme": lambda: schemes.ShuffledScheme(23, 5),
    "ShuffledScheme-rng": lambda: schemes.ShuffledScheme(23, 5, np.random.RandomState(2), True),
    "ShuffledScheme-Generator": lambda: schemes.ShuffledScheme(23, 5, np.random.default_rng(2)),
    "ShuffledExampleScheme": lambda: schemes.ShuffledExampleScheme(9),
    "ConcatenatedScheme": lambda: schemes.ConcatenatedScheme(
        [schemes.ShuffledScheme(7, 3), schemes.SequentialScheme(range(7, 12), 2)]
    ),
    "cross_validation": lambda: list(
        schemes.cross_validation(schemes.ShuffledScheme, 21, 3, batch_size=4)
    )[1][0],
    **SAMPLERS,
    **{
        f"DistributedSampler-{name}": lambda make=make: DistributedSampler(
            make(), rank=1, world_size=2
        )
        for name, make in SAMPLERS.items()
    },
}
RANKS = {
    "alone": {},
    "dropping": {"drop_last": True, "seed": 9},
    "rank-0-of-2": {"rank": 0, "world_size": 2},
    "rank-2-of-3": {"rank": 2, "world_size": 3, "drop_last": True},
}

PIPELINES = {
    **{f"{name}-examples": lambda make=make: make().stream() for name, make in DATASETS.items()},
    **{f"{name}-batches": lambda make=make: make().stream(2) for name, make in IN_ORDER.items()},
    **{
        f"{name}-chunks": lambda make=make: make().stream(3, shuffle="chunks", seed=1)
        for name, make in INDEXABLE.items()
    },
    **{name: lambda make=make: DataStream(numbers(), make()) for name, make in SCHEMES.items()},
    **{
        f"stream-shuffle-{shuffle}-{name}": lambda shuffle=shuffle, options=options: numbers(
            203
        ).stream(16, shuffle=shuffle, **options)
        for shuffle in (False, True, "chunks")
        for name, options in RANKS.items()
    },
    "stream-examples-on-a-rank": lambda: numbers(12).stream(shuffle=True, rank=1, world_size=2),
    "default-transformers": lambda: DataStream.default_stream(
        d.MNIST(("train",)), iteration_scheme=schemes.ShuffledScheme(6, 2)
    ),
    "ImageFolder-decoded": lambda: ImagesFromBytes(
        (folder := d.ImageFolder("few")).stream(shuffle=True), which_sources=folder.sources[:1]
    ),
    "store-in-saved-batches": lambda: t.Flatten(d.PreprocessedDataset("store.h5", "test").stream()),
}
