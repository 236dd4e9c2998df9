"""What it costs to import the package and to open a store, and helpers that measure costs."""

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
from scripts.bench import data
from scripts.bench.harness import BATCH, Result, best_of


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


def opening(folder: Path, scale: float) -> Iterator[Result]:
    actions = {}
    for count in 1000, int(10_000_000 * scale):
        dataset = data.labelled(np.zeros((count, 64), np.uint8))
        preprocess_dataset(dataset.stream(BATCH), path := folder / f"{count}.zarr", progress=False)
        actions[f"{count:,} rows"] = lambda path=path: PreprocessedDataset(path)[500]
    figures = {name: 1000 * own for name, own in best_seconds(actions, rounds=30).items()}
    small, large = figures.values()
    yield Result("Open a store and read one row", figures, "ms", {"× the time": large / small})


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
