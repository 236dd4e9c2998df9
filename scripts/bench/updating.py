"""Keeping a store of many small files current."""

import os
import time
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import FileDataset, IndexableDataset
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


def list_and_stat(root: Path) -> None:
    for folder, _, names in os.walk(root):
        for name in names:
            os.stat(os.path.join(folder, name))


def measure(root: Path, count: int, times_rebuild: bool) -> dict[str, float]:
    embed, new = Embed(), max(count // 100, 1)

    def save(expected: tuple[int, int, int]):
        stream = FileDataset(root).stream().pipe(SourcewiseMapping, embed, "data")
        saved = preprocess_dataset(stream, f"{root}.zarr", if_exists="update", progress=False)
        if saved.last_update != expected:
            raise AssertionError(f"The update did {saved.last_update}, not {expected}.")
        return saved

    add_files(root, range(count))
    embed.seconds = 0.001 * times_rebuild
    seconds = {"rebuild": timed(save, (0, count, 0))}
    embed.seconds = 0.001
    add_files(root, range(count, count + new))
    seconds["update"] = timed(save, (count, new, 0))
    unchanged = partial(save, (count + new, 0, 0))
    seconds |= best_seconds({"unchanged": unchanged, "stat": partial(list_and_stat, root)}, 3)
    paths, vectors = unchanged()[:: max(count // 500, 1)]
    if [zlib.crc32((root / path).read_bytes()) for path in paths] != vectors[:, 0].tolist():
        raise AssertionError("The update saved wrong values.")
    return seconds


def updates(folder: Path, scale: float) -> Iterator[Result]:
    """Only the tenth of the files is rebuilt at 1 ms each: all of them would take two minutes."""
    count = max(int(10_000 * scale), 100)
    measure(folder / "warm", 100, False)
    few, many = measure(folder / "few", count, True), measure(folder / "many", 10 * count, False)
    titles = (
        "Update a store after 1% new files, at 1 ms a file",
        "List the files and find that nothing has changed",
    )
    yield from results(titles, "files", "os.walk and os.stat", count, few, many)


def results(titles, unit: str, limit: str, count: int, few: dict, many: dict) -> Iterator[Result]:
    figures = {
        f"{OURS} rebuild, {count:,} {unit}": few["rebuild"],
        f"{OURS} update, {count:,} {unit}": few["update"],
        f"{OURS} update, {10 * count:,} {unit}": many["update"],
    }
    ratios = {
        "× ten of those rebuilds": many["update"] / (10 * few["rebuild"]),
        f"× the time at 10 × the {unit}": many["update"] / few["update"],
    }
    yield Result(titles[0], figures, "s", ratios)
    figures = {
        f"{LIMIT}{limit}, {10 * count:,} {unit}": many["stat"],
        f"{OURS}, {count:,} {unit}": few["unchanged"],
        f"{OURS}, {10 * count:,} {unit}": many["unchanged"],
    }
    ratios = {
        "× limit": many["unchanged"] / many["stat"],
        f"× the time at 10 × the {unit}": many["unchanged"] / few["unchanged"],
    }
    yield Result(titles[1], figures, "s", ratios)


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
    titles = (
        "Update a table after 1% of labels and 1% of files change, at 1 ms a row",
        "Find that nothing in a table or its files has changed",
    )
    yield from results(titles, "rows", "os.stat", count, few, many)
