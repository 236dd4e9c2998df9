"""A wide Parquet table with nulls: saved beside Hugging Face datasets, shuffled beside Polars."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from fuel_stream import PreprocessedDataset, preprocess_dataset
from fuel_stream.datasets import ParquetDataset
from scripts.bench import peers
from scripts.bench.harness import BATCH, OURS, Result, best_of, read_rate, remove, sync

SHARDS = 4
ROWS = 1_000_000
FILL = {"visits": -1, "coupon": ""}


def table(count: int):
    """Make 25 columns, of which the last is the row number. A tenth of some are null."""
    import pyarrow as pa

    rng = np.random.default_rng(0)
    words = np.array([f"{'é' * (n % 9 == 0)}item-{n}" for n in range(5000)], object)

    def with_nulls(values, kind=None):
        return pa.array(values, kind, mask=rng.random(count) < 0.1)

    zoned = pa.timestamp("us", "Europe/Paris")
    columns = {
        **{f"int{n}": rng.integers(0, 10 ** (n + 2), count) for n in range(6)},
        **{f"float{n}": with_nulls(rng.normal(size=count)) for n in range(9)},
        **{f"time{n}": with_nulls(rng.integers(0, 2 * 10**15, count), zoned) for n in range(2)},
        **{f"flag{n}": rng.random(count) < 0.5 for n in range(2)},
        **{f"text{n}": rng.choice(words, count) for n in range(3)},
        "visits": with_nulls(rng.integers(0, 1000, count)),
        "coupon": with_nulls(rng.choice(words, count)),
        "row": np.arange(count),
    }
    return pa.table(columns)


def tables(folder: Path, scale: float) -> Iterator[Result]:
    import polars
    import pyarrow.parquet

    datasets = peers.import_datasets(folder)
    size = max(int(ROWS * scale) // SHARDS, BATCH)
    whole, count = table(size * SHARDS), size * SHARDS
    files = [str(folder / f"{number}.parquet") for number in range(SHARDS)]
    for number, file in enumerate(files):
        pyarrow.parquet.write_table(whole.slice(number * size, size), file, row_group_size=100_000)
    store, cache, frame = folder / "ours.zarr", folder / "cache", polars.read_parquet(files)

    def ours(fill):
        remove(store)
        start = time.perf_counter()
        preprocess_dataset(ParquetDataset(files, fill=fill), store, progress=False)
        sync(store)
        return count / (time.perf_counter() - start)

    def theirs():
        remove(cache)
        start = time.perf_counter()
        for file in datasets.Dataset.from_parquet(files, cache_dir=cache).cache_files:
            sync(Path(file["filename"]))
        return count / (time.perf_counter() - start)

    def gathered():
        order = np.random.default_rng().permutation(count)
        return ((frame[order[start : start + BATCH]],) for start in range(0, count, BATCH))

    for fill in None, FILL:
        title = f"A table of 25 columns, {'with' if fill else 'without'} fill"
        rates = best_of({"datasets": theirs, f"{OURS} zarr": partial(ours, fill)}, 3)
        yield Result(f"{title}, from Parquet to a store", rates)

        saved = PreprocessedDataset(store)
        stream = saved.stream(BATCH, shuffle=True)
        rows = next(iter(stream))[-1]
        expected = frame[rows].with_columns(
            polars.col(name).fill_null(value) for name, value in (fill or {}).items()
        )
        if not polars.DataFrame(saved.select(rows)).equals(expected):
            raise AssertionError("The store holds wrong values.")
        epochs = {"Polars": gathered, f"{OURS} zarr": stream.get_epoch_iterator}
        rates = best_of({name: partial(read_rate, epoch) for name, epoch in epochs.items()}, 5)
        yield Result(f"{title}, shuffled", rates)
