"""Saves partitioned stores whose partitions hold just the values that a test names."""

import pickle
import shutil

import numpy as np

from fuel_stream import PreprocessedDataset, preprocess_dataset
from fuel_stream.datasets import FileDataset
from fuel_stream.storage.opening import store_location
from fuel_stream.transformers import FlatMapping


def _unpickled(item):
    return [(value,) for value in pickle.loads(item[0])]


def stream_of(folder, groups):
    """Write a file for each group of values, and give a stream of them as the source "x"."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for number, group in enumerate(groups or [[]]):
        (folder / f"{number:03}").write_bytes(pickle.dumps(list(group), 5))
    return FlatMapping(FileDataset(folder, sources=["data"]).stream(), _unpickled, sources=["x"])


def save_partitioned(path, splits, inputs=None, **options):
    """Save a partition for each group of values, and open all the splits."""
    splits = splits if isinstance(splits, dict) else {"train": splits}
    inputs = inputs or path.with_name("inputs")
    streams = {name: stream_of(inputs / name, groups) for name, groups in splits.items()}
    options = {"if_exists": "update", "fingerprint": "groups", **options}
    preprocess_dataset(streams, path, partition_bytes=1, **options)
    return PreprocessedDataset(path, list(splits), storage_options=options.get("storage_options"))


def partitions_of(path, options=None):
    return store_location(str(path), options).open().partitions("train")


def numbers(*sizes):
    """Give groups of so many rows, which count from 0."""
    return np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])


def values(dataset):
    return dataset[:][0].tolist()
