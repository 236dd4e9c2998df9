"""A store depends on the data and the arguments, not on the workers or on timing."""

import contextlib
import logging
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

from fuel_stream import PreprocessedDataset, preprocess_dataset
from fuel_stream.exceptions import WorkerError
from fuel_stream.transformers import Mapping, SkipErrors, Unpack
from tests.parallel.pipelines import rows
from tests.parallel.saves import CHAINS, REFUSED, outcome, records

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", CHAINS)
def test_the_store_is_the_same_with_workers_and_holds_the_stream(name, files, processes, tmp_path):
    build, path = CHAINS[name], tmp_path / "serial.zarr"
    serial = outcome(build(files), path)
    assert outcome(build(files), tmp_path / "a.zarr", executor=processes) == serial
    assert path.exists() == (name not in REFUSED), serial
    if name in REFUSED:
        with pytest.raises((KeyError, RuntimeError, ValueError)) as caught:
            list(build(files))
        assert repr(caught.value) == serial[0]
        assert set(serial[1]) <= set(getattr(caught.value, "__notes__", ()))
    else:
        expected = [plain(item) for item in build(files)]
        assert [plain(item) for item in PreprocessedDataset(path).stream()] == expected


def test_a_batch_that_cannot_be_unpacked_is_refused_by_unpack(tmp_path):
    stream = rows(9, 3).pipe(Mapping, lambda item: ([0],), add_sources=("y",)).pipe(Unpack)
    with pytest.raises(ValueError, match=r"(?s)differ in length.*Unpack, at batch 0"):
        preprocess_dataset(stream, tmp_path / "a.zarr")


def plain(value):
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    return list(map(plain, value)) if isinstance(value, list | tuple) else value


@pytest.mark.parametrize("suffix", ["h5", "records"])
@pytest.mark.parametrize("kind", ["own workers", "standard executor", "dask"])
def test_the_store_is_the_same_for_every_kind_of_worker(kind, suffix, files, request, tmp_path):
    names = ["bad lines, batched", "one large file", "wide", "late None", "lazy"]
    with contextlib.ExitStack() as stack:
        if kind == "own workers":
            names, options = names[:1], {"workers": 2}
        elif kind == "dask":
            options = {"executor": request.getfixturevalue("client")}
        else:
            pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            options = {"executor": stack.enter_context(pool)}
        for name in names:
            serial = outcome(CHAINS[name](files), tmp_path / f"{name} alone.{suffix}")
            assert outcome(CHAINS[name](files), tmp_path / f"{name}.{suffix}", **options) == serial


def test_one_slow_item_changes_nothing(files, processes, tmp_path):
    def build(seconds):
        stream = CHAINS["wide"](files)
        return stream.pipe(Mapping, lambda item: time.sleep(seconds * (item[0][0] == 1)) or item)

    expected = outcome(build(0), tmp_path / "a.zarr")
    assert outcome(build(0.3), tmp_path / "b.zarr") == expected
    assert outcome(build(0.3), tmp_path / "c.zarr", executor=processes) == expected


@pytest.mark.parametrize("name", ["bad lines, batched", "flat", "inner batch", "lazy", "late None"])
def test_workers_run_whole_spans_to_the_end(name, files, processes, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    preprocess_dataset(CHAINS[name](files), tmp_path / "a.zarr", executor=processes)
    assert "because" not in caplog.text


@pytest.mark.parametrize("pattern", ["large.jsonl", "large.jsonl.gz", "many[57]*"])
def test_few_files_keep_every_worker_busy(pattern, files, processes, tmp_path):
    def slow(item):
        time.sleep(0.002 if pattern.startswith("many") else 0.0001)
        return os.getpid(), item[1]

    stream = records(files, pattern).pipe(Mapping, slow)
    pids = preprocess_dataset(stream, tmp_path / "a.zarr", executor=processes)[:][0]
    assert np.unique(pids, return_counts=True)[1].max() < 0.8 * len(pids)


@pytest.mark.parametrize("is_reader", [False, True])
def test_an_example_that_fails_only_in_a_worker_is_not_skipped(
    is_reader, files, processes, tmp_path
):
    here = os.getpid()

    def needs_a_plugin(item):
        if item[0] == 150 and os.getpid() != here:
            raise OSError("No plugin.")
        return item

    stream = (records(files) if is_reader else rows(300)).pipe(Mapping, needs_a_plugin)
    with pytest.raises(WorkerError, match="failed in a worker with OSError"):
        preprocess_dataset(stream.pipe(SkipErrors), tmp_path / "a.zarr", executor=processes)
