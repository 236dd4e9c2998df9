"""How much workers speed up a save, and what each shard costs the coordinator of a cluster."""

import math
import time
from pathlib import Path

import numpy as np

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import IndexableDataset
from fuel_stream.transformers import Mapping

_ITEM_SECONDS = 0.01


def _busy_mapping():
    """Make a pure-Python function that takes about 10 ms on this machine."""

    def spin(steps):
        total = 0
        for step in range(steps):
            total += step * step % 7
        return total

    began = time.process_time()
    spin(10**6)
    steps = int(10**6 * _ITEM_SECONDS / (time.process_time() - began))
    return lambda item: (item[0] + spin(steps),)


def _workers(folder: Path, scale: float) -> dict[str, float]:
    items, mapping = max(int(1500 * scale), 4), _busy_mapping()
    rates = {}
    for workers in (0, 2):
        stream = IndexableDataset(np.arange(items)).stream().pipe(Mapping, mapping)
        began = time.perf_counter()
        preprocess_dataset(stream, folder / f"workers{workers}.h5", workers=workers, progress=False)
        rates[workers] = items / (time.perf_counter() - began)
    return {
        "save of a 10 ms mapping, no workers (items/s)": rates[0],
        "save of a 10 ms mapping, 2 workers, start-up included (items/s)": rates[2],
        "speed-up with 2 workers": rates[2] / rates[0],
    }


def _cluster(folder: Path, scale: float) -> dict[str, float]:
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
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        # This pays for the imports, here and in the workers.
        preprocess_dataset(IndexableDataset(np.arange(64)), folder / "warm.zarr", executor=client)
        began = time.process_time()
        preprocess_dataset(stream, path, executor=client, progress=False)
        # Dask's scheduler runs in this process, so its share is counted too.
        seconds = time.process_time() - began
    shard_rows = zarr.open_group(path, mode="r")["data"].shards[0]
    per_shard = seconds / math.ceil(rows / shard_rows)
    return {
        "cluster save, rows in a shard": shard_rows,
        "cluster save, CPU of the coordinator and scheduler for a shard (ms)": per_shard * 1000,
        "cluster save, workers that one coordinator feeds at 10 ms an item": (
            shard_rows * _ITEM_SECONDS / per_shard
        ),
    }


def measure(folder: Path, scale: float = 1.0) -> dict[str, float]:
    """Run both jobs. Dask's workers import the calling script, which needs a __main__ guard."""
    return {**_workers(folder, scale), **_cluster(folder, scale)}
