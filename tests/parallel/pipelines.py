"""Chains and checks that the tests of parallel work share. Workers import it, so keep it light."""

import contextlib
import glob
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import psutil

from fuel_stream.datasets import IndexableDataset, IterableDataset
from fuel_stream.schemes import ConstantScheme, ShuffledScheme
from fuel_stream.streams import DataStream
from fuel_stream.testing import _compare
from fuel_stream.transformers import (
    AgnosticTransformer,
    Batch,
    Filter,
    Mapping,
    Merge,
    RandomMapping,
    Unpack,
)

ROOT = Path(__file__).parents[2]
# Ours, and loky's.
THREAD_NAMES = ("fuel_stream", "ExecutorManagerThread", "QueueFeederThread")


def rows(count=23, batch_size=None, **options):
    return IndexableDataset({"x": np.arange(count)}).stream(batch_size, **options)


def uneven(item):
    time.sleep(int(np.sum(item[0]) * 7919) % 4 / 3000)
    return item


def noisy(item, rng):
    return (item[0] + rng.random(np.shape(item[0])),)


def not_a_third(item):
    return int(item[0]) % 3 != 0


def pid_of(item):
    return (os.getpid(),)


class FuelNoise(AgnosticTransformer):
    """A stage as Fuel's users write them: it declares nothing, and draws from a RandomState."""

    def __init__(self, data_stream, rng=None):
        super().__init__(data_stream, data_stream.produces_examples)
        self.rng = rng or np.random.RandomState(3)

    def transform_any(self, data):
        return (data[0] + self.rng.rand(),)


class PickyError(KeyError):
    """Pickle cannot rebuild it, and it holds something that cannot be pickled."""

    def __init__(self, row, reason):
        super().__init__(f"row {row} is {reason}")
        self.row, self.lock = row, threading.Lock()


def fail_at_17(item):
    if item[0] == 17:
        raise PickyError(17, "bad")
    return item


def jitter(item, rng):
    return (item[0] + rng.random(item[0].shape, np.float32), item[1])


def seeded():
    return rows(shuffle=True).pipe(Mapping, uneven).pipe(RandomMapping, noisy, seed=1)


def filtered():
    kept = seeded().pipe(Filter, not_a_third).pipe(RandomMapping, noisy, seed=1)
    return kept.pipe(Batch, ConstantScheme(4)).pipe(RandomMapping, noisy).pipe(Mapping, uneven)


def fuel_style():
    batches = DataStream(IndexableDataset({"x": np.arange(23)}), ShuffledScheme(23, 5))
    return FuelNoise(batches.pipe(Mapping, uneven).pipe(Unpack)).pipe(RandomMapping, noisy)


def merged():
    listed = DataStream(IterableDataset({"y": list(range(30))})).pipe(RandomMapping, noisy)
    return Merge([seeded(), FuelNoise(listed).pipe(Mapping, uneven)], ("x", "y"), strict=False)


def sharing_a_generator():
    rng = np.random.RandomState(5)
    return FuelNoise(FuelNoise(rows(), rng).pipe(Mapping, uneven), rng).pipe(Mapping, uneven)


def chunked():
    return rows(60, 4, shuffle="chunks").pipe(RandomMapping, noisy)


CHAINS = [seeded, filtered, fuel_style, merged, sharing_a_generator, chunked]


def assert_same(actual, expected):
    _compare(list(actual), list(expected), "The parallel run")


def leftovers(pid=None):
    """List the worker processes, threads and shared folders that a process has of ours."""
    pid = pid or os.getpid()
    places = ("/dev/shm", tempfile.gettempdir())
    found = {path for place in places for path in glob.glob(f"{place}/fuel_stream-{pid}-*")}
    if pid == os.getpid():
        found.update(t for t in threading.enumerate() if t.name.startswith(THREAD_NAMES))
        for child in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if "popen_loky" in " ".join(child.cmdline()):
                    found.add(child.pid)
    return found


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "The condition never came true."
        time.sleep(0.02)


def logged_rows(log, keeps_all):
    """Rows that take no time up to 57, and then wait for as long as the file "hold" exists."""

    def slow(item):
        with open(log, "a") as file:
            print(item[0], os.getpid(), file=file)
        eventually(lambda: item[0] < 57 or not os.path.exists(f"{log}.hold"))
        return item

    stream = rows(100).pipe(Mapping, slow).pipe(RandomMapping, noisy)
    return stream if keeps_all else stream.pipe(Filter, lambda item: int(item[0]) % 3)


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextlib.contextmanager
def script(folder, source, *args):
    """Run a script, in a process group of its own, and read its output by lines."""
    path = folder / "script.py"
    path.write_text(source)
    with subprocess.Popen(
        [sys.executable, "-u", path, *map(str, args)],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": str(ROOT)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def local_cluster(folder, workers=2):
    import pytest

    distributed = pytest.importorskip("distributed")
    with (
        distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            # No dashboard, and a free loopback port for the health pages that are still served.
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            local_directory=str(folder),
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client
