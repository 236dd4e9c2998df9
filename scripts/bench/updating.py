"""Keeping the store of a table that names many small files current."""

import os
import time
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import IndexableDataset
from fuel_stream.transformers import SourcewiseMapping
from scripts.bench.growth import best_seconds, timed
from scripts.bench.harness import LIMIT, OURS, Result

_FOLDERS = 100


class Embed:
    """Takes a millisecond for each file, unless it is only setting a store up."""

    def __init__(self) -> None:
        self.seconds = 0.001

    def _fingerprint(self) -> dict[str, object]:
        return {}

    def __call__(self, data: bytes) -> np.ndarray:
        end = time.perf_counter() + self.seconds
        while time.perf_counter() < end:
            pass
        return np.full(16, zlib.crc32(data), np.uint32)


def add_files(root: Path, numbers: range) -> None:
    for folder in range(_FOLDERS):
        os.makedirs(f"{root}/{folder:02}", exist_ok=True)
    for number in numbers:
        # Later files land all over the order.
        name = f"{root}/{number % _FOLDERS:02}/{zlib.crc32(b'%d' % number):08x}-{number}.bin"
        with open(name, "wb") as file:
            file.write(b"%0200d" % number)


def measure_table(root: Path, count: int, times_rebuild: bool) -> dict[str, float]:
    import pandas as pd

    add_files(root, range(count))
    paths = sorted(map(str, root.glob("*/*")))
    names = [os.path.relpath(path, root) for path in paths]
    table, embed = pd.DataFrame({"path": names, "label": np.arange(count) % 10}), Embed()

    def save(computed: int, dropped: int):
        rows = IndexableDataset(table).with_files({"data": "path"}, root=root)
        stream = rows.stream().pipe(SourcewiseMapping, embed, "data")
        saved = preprocess_dataset(stream, f"{root}.zarr", if_exists="update", progress=False)
        if saved.last_update != (count - computed, computed, dropped):
            raise AssertionError(f"The update did {saved.last_update}, for {computed} changes.")
        return saved

    def stat():
        for path in paths:
            os.stat(path)

    embed.seconds = 0.001 * times_rebuild
    seconds = {"rebuild": timed(save, count, 0)}
    embed.seconds = 0.001
    changed = np.random.default_rng(0).choice(count, (2, count // 100), replace=False)
    table.loc[changed[0], "label"] += 1
    for row in changed[1]:
        Path(paths[row]).write_text(f"edited {row}")
    seconds["update"] = timed(save, changed.size, changed.size)
    seconds |= best_seconds({"unchanged": partial(save, 0, 0), "stat": stat}, 3)
    _, labels, vectors = save(0, 0)[:]
    checksums = [zlib.crc32(Path(path).read_bytes()) for path in paths]
    if (labels.tolist(), vectors[:, 0].tolist()) != (table["label"].tolist(), checksums):
        raise AssertionError("The update saved wrong values.")
    return seconds


def table_updates(folder: Path, scale: float) -> Iterator[Result]:
    count = max(int(10_000 * scale), 100)
    measure_table(folder / "warm", 100, False)
    few = measure_table(folder / "few", count, True)
    many = measure_table(folder / "many", 10 * count, False)
    figures = {
        f"rebuilding {count:,} rows": few["rebuild"],
        "updating them": few["update"],
        f"updating {10 * count:,}": many["update"],
    }
    ratios = {"of a rebuild": few["update"] / few["rebuild"]}
    title = "Update a table after 1% of labels and 1% of files change, at 1 ms a row"
    yield Result(title, figures, "s", ratios)
    figures = {f"{LIMIT}os.stat": many["stat"], OURS: many["unchanged"]}
    ratios = {"× os.stat": many["unchanged"] / many["stat"]}
    yield Result(
        f"Find that none of {10 * count:,} rows and files has changed", figures, "s", ratios
    )
