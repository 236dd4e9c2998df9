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
from scripts.bench.growth import peak_megabytes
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

    def ours(workers, times=1):
        remove(store)
        start = time.perf_counter()
        preprocess_dataset(kind(files[: SHARDS * times]), store, workers=workers, progress=False)
        sync(store)
        return times * count / (time.perf_counter() - start)

    def theirs(workers, times=1):
        # Its cache is a store already, so it is spared the copy that save_to_disk makes.
        remove(cache)
        start = time.perf_counter()
        load = getattr(datasets.Dataset, loader)
        saved = load(files[: SHARDS * times], cache_dir=cache, num_proc=workers or None)
        for file in saved.cache_files:
            sync(Path(file["filename"]))
        return len(saved) / (time.perf_counter() - start)

    for workers, times, rounds in (0, 1, 5), (2, 1, 5), (2, 10, 1):
        turns = {"datasets": theirs, f"{OURS} zarr": ours}
        rates = best_of({name: partial(f, workers, times) for name, f in turns.items()}, rounds)
        last = PreprocessedDataset(store)[times * count - len(columns["id"]) :]
        if [batch.tolist() for batch in last] != list(columns.values()):
            raise AssertionError("The store holds wrong values.")
        job = f"{title} to a store, {workers or 'no'} workers{', ten times the data' * (times > 1)}"
        yield Result(job, rates).versus("datasets")

    remove(cache)
    small, large = (peak_megabytes(partial(ours, 0, times)) for times in (1, 10))
    heaps = {f"{count:,} documents": small, "ten times as many": large}
    yield Result(f"{title} to a store, peak Python heap", heaps, "MB")


def json_lines(folder: Path, scale: float) -> Iterator[Result]:
    form = ".jsonl.zst", write_json_lines, JSONLinesDataset, "from_json"
    yield from race_saves(folder, scale, "JSON Lines in zstd", *form)


def json_lines_gzip(folder: Path, scale: float) -> Iterator[Result]:
    form = ".jsonl.gz", write_json_lines, JSONLinesDataset, "from_json"
    yield from race_saves(folder, scale, "JSON Lines in gzip", *form)


def parquet(folder: Path, scale: float) -> Iterator[Result]:
    form = ".parquet", write_parquet, ParquetDataset, "from_parquet"
    yield from race_saves(folder, scale, "Parquet", *form)
