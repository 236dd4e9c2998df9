"""How cost grows with the data, and what it costs to start."""

import os
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from fuel_stream import PreprocessedDataset, preprocess_dataset
from fuel_stream.datasets import IndexableDataset
from fuel_stream.transformers import Mapping
from scripts.bench import data
from scripts.bench.harness import BATCH, FORMATS, Result, best_of, remove
from scripts.bench.replay import fresh_epoch


def timed(action: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - start


def best_seconds(actions: dict[object, Callable[[], object]], rounds: int) -> dict[object, float]:
    speeds = best_of({key: lambda a=a: 1 / timed(a) for key, a in actions.items()}, rounds)
    return {key: 1 / best for key, best in speeds.items()}


def peak_megabytes(action: Callable[[], object]) -> float:
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def tenfold(folder: Path, scale: float) -> Iterator[Result]:
    """Save and shuffle 0.3 GB and 3 GB."""
    source = data.images(int(100_000 * scale))
    counts = (len(source), 10 * len(source))

    def save(count, path):
        stream = IndexableDataset(np.arange(count)).stream(BATCH)
        stream = stream.pipe(Mapping, lambda b: (source[b[0] % len(source)],), ("features",))
        preprocess_dataset(stream, path, fingerprint="bench", progress=False)

    def replay(path):
        for _ in fresh_epoch(path):
            pass

    times, heaps = {}, {}
    for name, suffix in FORMATS.items():
        paths = {count: folder / f"{count}{suffix}" for count in counts}
        saving = dict.fromkeys(counts, np.inf)
        for count, path in paths.items():
            heaps[f"{name}, saving {count:,}"] = peak_megabytes(partial(save, count, path))
            heaps[f"{name}, shuffling {count:,}"] = peak_megabytes(partial(replay, path))
        # The small job runs ten times a turn: the best of many short turns would only be lucky.
        reading = dict.fromkeys(counts, np.inf)
        for count, path in [*paths.items()] * 4:
            seconds = np.zeros(2)
            for _ in range(repeats := counts[1] // count):
                remove(path)
                seconds[0] += timed(save, count, path)
                # The start of a long save may have left the page cache by its end.
                seconds[1] += min(timed(replay, path), timed(replay, path))
            saving[count] = min(saving[count], seconds[0] / repeats)
            reading[count] = min(reading[count], seconds[1] / repeats)
        for job, seconds in (("saving", saving), ("shuffling", reading)):
            times[f"{name}, {job}"] = seconds[counts[1]] / seconds[counts[0]]
        for path in paths.values():
            remove(path)
    yield Result("Ten times the data", times, "× the time")
    yield Result("Peak heap", heaps, "MB")


def opening(folder: Path, scale: float) -> Iterator[Result]:
    counts, figures, ratios = (1000, int(10_000_000 * scale)), {}, []
    for name, suffix in FORMATS.items():
        actions = {}
        for count in counts:
            path = folder / f"{count}{suffix}"
            dataset = data.labelled(np.zeros((count, 64), np.uint8))
            preprocess_dataset(dataset.stream(BATCH), path, progress=False)
            actions[count] = lambda path=path: PreprocessedDataset(path)[500]
        seconds = best_seconds(actions, rounds=30)
        figures.update({f"{name}, {count:,} rows": seconds[count] * 1000 for count in counts})
        ratios.append(seconds[counts[1]] / seconds[counts[0]])
    ratio = {"× the time for a thousand rows": max(ratios)}
    yield Result("Open a store and read one row", figures, "ms", ratio)


def importing(folder: Path, scale: float) -> Iterator[Result]:
    statements = ["import numpy", "import fuel_stream", "from fuel_stream import *"]
    # An installed package has its bytecode cached, which a clone may not.
    environment = {**os.environ, "PYTHONPYCACHEPREFIX": str(folder), "PYTHONDONTWRITEBYTECODE": ""}

    def speed(statement):
        script = f"from time import perf_counter as now; t = now(); {statement}; print(now() - t)"
        return 1 / float(subprocess.check_output([sys.executable, "-c", script], env=environment))

    speeds = best_of({statement: partial(speed, statement) for statement in statements}, rounds=15)
    times = {f"`{statement}`": 1000 / best for statement, best in speeds.items()}
    of_numpy, ours, _ = times.values()
    ratio = {"× NumPy's time, for `import fuel_stream`": ours / of_numpy}
    yield Result("Import", times, "ms", ratio)
