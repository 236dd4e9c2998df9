"""How much workers speed up a save, and what each shard costs the coordinator of a cluster."""

import math
import time
import timeit
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import loky
import numpy as np

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import IndexableDataset
from fuel_stream.transformers import Mapping
from scripts.bench.harness import LIMIT, OURS, Result, best_of

_ITEM_SECONDS = 0.01


def _busy_mapping():
    """Make a pure-Python function that takes about 10 ms on this machine."""

    def spin(steps):
        total = 0
        for step in range(steps):
            total += step * step % 7
        return total

    steps = int(10**6 * _ITEM_SECONDS / min(timeit.repeat(partial(spin, 10**6), number=1)))
    return lambda item: (item[0] + spin(steps),)


def workers(folder: Path, scale: float) -> Iterator[Result]:
    items, mapping = max(int(1500 * scale), 4), _busy_mapping()

    def rate(count):
        stream = IndexableDataset(np.arange(items)).stream().pipe(Mapping, mapping)
        began = time.perf_counter()
        path = folder / f"{count}.h5"
        preprocess_dataset(stream, path, workers=count, if_exists="overwrite", progress=False)
        return items / (time.perf_counter() - began)

    def bare_rate():
        began = time.perf_counter()
        with loky.ProcessPoolExecutor(2) as pool:
            list(pool.map(mapping, zip(range(items)), chunksize=10))
        return items / (time.perf_counter() - began)

    turns = {
        "no workers": partial(rate, 0),
        f"{LIMIT}2 processes, saving nothing": bare_rate,
        f"{OURS}, 2 workers": partial(rate, 2),
    }
    title = "Save a pure-Python mapping of 10 ms"
    yield Result(title, best_of(turns, rounds=5)).versus("no workers")


def cluster(folder: Path, scale: float) -> Iterator[Result]:
    import distributed
    import zarr

    rows, path = max(int(65536 * scale), 64), folder / "cluster.zarr"
    stream = IndexableDataset(np.arange(rows)).stream()
    stream = stream.pipe(Mapping, lambda item: (np.full(1024, item[0], np.float32),))
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            local_directory=str(folder),
        ) as local,
        distributed.Client(local, set_as_default=False) as client,
    ):
        # This pays for the imports, here and in the workers.
        preprocess_dataset(IndexableDataset(np.arange(64)), folder / "warm.zarr", executor=client)
        began = time.process_time()
        preprocess_dataset(stream, path, executor=client, progress=False)
        # Dask's scheduler runs in this process, so its share is counted too.
        seconds = time.process_time() - began
    shard_rows = zarr.open_group(path, mode="r")["data"].shards[0]
    per_shard = seconds / math.ceil(rows / shard_rows)
    figures = {
        "rows in a shard": shard_rows,
        "ms of CPU for a shard": per_shard * 1000,
        "workers that it could feed at 10 ms a row": shard_rows * _ITEM_SECONDS / per_shard,
    }
    yield Result("Cluster save", figures, "cost to the coordinator and Dask's scheduler")
