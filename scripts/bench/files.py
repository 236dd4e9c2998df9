"""From the files that a corpus comes in to a store on disk, beside Hugging Face datasets."""

import json
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from xopen import xopen

from fuel_stream import PreprocessedDataset, preprocess_dataset
from fuel_stream.datasets import JSONLinesDataset, ParquetDataset
from scripts.bench import peers
from scripts.bench.harness import OURS, Result, best_of, remove, sync

SHARDS = 8
DOCUMENTS = 120_000


def documents(count: int) -> dict[str, list]:
    """Pages of about 1.5 kB with Zipf's word counts, and a third of them not all ASCII."""
    rng = np.random.default_rng(0)
    letters = np.array(list("abcdefghijklmnopqrstuvwxyz"))
    words = ["".join(rng.choice(letters, size)) for size in rng.integers(2, 9, 20_000)]
    words[20] += ".\n"
    ends = np.cumsum(rng.lognormal(5.2, 0.8, count).astype(int) + 1)
    text = np.array(words, object)[rng.zipf(1.2, ends[-1]) % len(words)]
    pages = [" ".join(page.tolist()) for page in np.split(text, ends[:-1])]
    return {
        "id": list(range(count)),
        "url": [f"https://example.org/{n}" for n in range(count)],
        "text": [page if n % 3 else f"“{page}”" for n, page in enumerate(pages)],
        "score": rng.random(count).tolist(),
    }


def write_json_lines(path: Path, columns: dict[str, list]) -> None:
    with xopen(path, "wb", threads=0) as file:
        for row in zip(*columns.values(), strict=True):
            record = dict(zip(columns, row, strict=True))
            file.write(json.dumps(record, ensure_ascii=False).encode() + b"\n")


def write_parquet(path: Path, columns: dict[str, list]) -> None:
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.table(columns), path, row_group_size=5000)


def race_saves(folder: Path, scale: float, title, suffix, write, kind, loader) -> Iterator[Result]:
    datasets = peers.import_datasets(folder)
    columns = documents(max(int(DOCUMENTS * scale) // SHARDS, 10))
    write(first := folder / f"first{suffix}", columns)
    files = [str(folder / f"{number}{suffix}") for number in range(10 * SHARDS)]
    for file in files:
        Path(file).write_bytes(first.read_bytes())
    count, store, cache = SHARDS * len(columns["id"]), folder / "ours.zarr", folder / "cache"

    def ours(times):
        remove(store)
        start = time.perf_counter()
        preprocess_dataset(kind(files[: SHARDS * times]), store, progress=False)
        sync(store)
        return times * count / (time.perf_counter() - start)

    def theirs(times):
        # Its cache is a store already, so it is spared the copy that save_to_disk makes.
        remove(cache)
        start = time.perf_counter()
        load = getattr(datasets.Dataset, loader)
        saved = load(files[: SHARDS * times], cache_dir=cache)
        for file in saved.cache_files:
            sync(Path(file["filename"]))
        return len(saved) / (time.perf_counter() - start)

    for times, rounds in (1, 3), (10, 1):
        turns = {"datasets": partial(theirs, times), OURS: partial(ours, times)}
        rates = best_of(turns, rounds)
        last = PreprocessedDataset(store)[times * count - len(columns["id"]) :]
        if [batch.tolist() for batch in last] != list(columns.values()):
            raise AssertionError("The store holds wrong values.")
        yield Result(f"Save {times * count:,} documents from {title}", rates)


def json_lines(folder: Path, scale: float) -> Iterator[Result]:
    form = ".jsonl.zst", write_json_lines, JSONLinesDataset, "from_json"
    yield from race_saves(folder, scale, "JSON Lines in zstd", *form)


def parquet(folder: Path, scale: float) -> Iterator[Result]:
    form = ".parquet", write_parquet, ParquetDataset, "from_parquet"
    yield from race_saves(folder, scale, "Parquet", *form)
