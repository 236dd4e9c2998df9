"""A save that is stopped goes on to the same store, with or without the workers it had."""

import gzip
import logging
import os
import time
from concurrent.futures import BrokenExecutor

import loky
import numpy as np
import pytest

from fuel_stream import PreprocessedDataset, preprocess_dataset
from fuel_stream.exceptions import IncompleteStoreError, WorkerError
from fuel_stream.storage import disk
from fuel_stream.transformers import Mapping
from tests.parallel.pipelines import eventually, rows
from tests.parallel.saves import CHAINS, lines, outcome, records
from tests.preprocess.faults import Disk, die, fill_disk, raising

pytestmark = pytest.mark.slow

RESUMED = [
    "flat, batched",
    "gzip files",
    "unpacked",
    "rebatched",
    "inner batch",
    "late None, batched",
    "bad lines, batched",
    "skipped before a batch",
    "skipped in batches",
    "shuffled",
    "keeps its first item",
    "keeps its first item, uncut",
    "first item fails",
    "stateful later",
    "random after a filter",
]


@pytest.mark.parametrize("name", RESUMED)
def test_ctrl_c_and_a_full_disk_resume_across_a_change_of_workers(
    name, files, processes, quick_path, monkeypatch
):
    faults = Disk(monkeypatch)
    expected = outcome(CHAINS[name](files), quick_path / "whole.zarr")
    for number, executors in enumerate([(processes, None), (None, processes), (processes,) * 2]):
        path = quick_path / f"{number}.zarr"
        for executor in executors:
            trouble = fill_disk if number else raising(KeyboardInterrupt)
            faults.arm(25 + 7 * number if executor else 150, trouble)
            options = {"executor": executor, "compression": "lz4", "commit_interval": 0}
            try:
                preprocess_dataset(CHAINS[name](files), path, **options)
            except (KeyboardInterrupt, OSError):
                continue
            assert executor is executors[1]
        faults.arm(None, None)
        assert outcome(CHAINS[name](files), path, executor=executors[1]) == expected


@pytest.mark.parametrize("is_compressed", [False, True])
def test_a_broken_file_is_fixed_and_the_save_resumes(is_compressed, processes, tmp_path):
    def write(number, is_broken=False):
        numbers = range(300 * number, 300 * number + 300)
        if is_compressed:
            data = gzip.compress(lines(numbers))[: -9 if is_broken else None]
        else:
            data = lines(numbers, {750} if is_broken else ())
        (tmp_path / f"{number}.jsonl{'.gz' * is_compressed}").write_bytes(data)

    def save():
        stream = records(tmp_path, "*.jsonl*").pipe(Mapping, tuple)
        return preprocess_dataset(stream, path, executor=processes, commit_interval=0)

    path = tmp_path / "out" / "a.zarr"
    for number in range(4):
        write(number, is_broken=number == 2)
    with pytest.raises((EOFError, ValueError), match=r"2\.jsonl"):
        save()
    with pytest.raises(IncompleteStoreError, match=r"committed [67]\d\d"):
        PreprocessedDataset(path)
    write(2)
    assert save()[:][0].tolist() == list(range(1200))


def test_a_save_that_lost_its_worker_resumes(tmp_path):
    def build():
        def die_once(item):
            if item[0] == 150 and (tmp_path / "doomed").exists():
                die()
            return item

        return rows(200).pipe(Mapping, die_once)

    (tmp_path / "doomed").touch()
    path, options = tmp_path / "a.zarr", {"commit_interval": 0, "fingerprint": "1"}
    with pytest.raises((WorkerError, BrokenExecutor)):
        preprocess_dataset(build(), path, workers=1, **options)
    with pytest.raises(IncompleteStoreError, match="committed"):
        PreprocessedDataset(path)
    (tmp_path / "doomed").unlink()
    assert preprocess_dataset(build(), path, **options)[:][0].tolist() == list(range(200))


def large_rows(check=lambda: None):
    """A task of these is too large to wait in memory."""
    return rows(12).pipe(Mapping, lambda item: check() or (np.full(3 << 20, item[0], "u1"),))


def assert_holds_large_rows(saved):
    assert [(row.min(), row.max()) for (row,) in saved.stream()] == [(n, n) for n in range(12)]
    assert os.listdir(os.path.dirname(saved.path)) == ["a.zarr"]


def fill_the_workers_disk():
    disk.write = lambda *_: fill_disk()


def hide_the_folder():
    fill_the_workers_disk()
    os.access = lambda *_: False


@pytest.mark.parametrize("trouble", [fill_the_workers_disk, hide_the_folder])
def test_workers_that_cannot_write_send_the_rows_back(trouble, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    with loky.ProcessPoolExecutor(1, initializer=trouble) as executor:
        saved = preprocess_dataset(large_rows(), tmp_path / "a.zarr", executor=executor)
    assert_holds_large_rows(saved)
    assert ("item by item" in caplog.text) == (trouble is fill_the_workers_disk)


def test_a_stopped_save_leaves_no_segments(processes, tmp_path, monkeypatch):
    def stop():
        eventually(lambda: list(tmp_path.rglob("segment-*")))
        raise KeyboardInterrupt

    write = disk.write
    with monkeypatch.context() as patch:
        patch.setattr(disk, "write", lambda *a: stop() if len(a[2]) > 2**20 else write(*a))
        with pytest.raises(KeyboardInterrupt):
            preprocess_dataset(large_rows(), tmp_path / "a.zarr", executor=processes)
    assert not list(tmp_path.rglob("segment*"))
    saved = preprocess_dataset(large_rows(), tmp_path / "a.zarr", executor=processes)
    assert_holds_large_rows(saved)


@pytest.mark.parametrize("has_workers", [False, True])
def test_commits_keep_up_with_a_function_that_turns_slow(has_workers, processes, tmp_path):
    path, first_slow = tmp_path / "a.zarr", 2 if has_workers else 3000

    def slow(item):
        time.sleep(0.1 * (item[0] >= first_slow))
        if item[0] == first_slow + 20:
            with pytest.raises(IncompleteStoreError, match="committed") as caught:
                PreprocessedDataset(path)
            assert int(str(caught.value).split("committed ")[1].split()[0]) > first_slow
        return item

    stream = rows(first_slow + 21).pipe(Mapping, slow)
    options = {"executor": processes} if has_workers else {}
    preprocess_dataset(stream, path, commit_interval=0.1, fingerprint="1", **options)
