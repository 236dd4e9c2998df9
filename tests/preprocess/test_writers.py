"""One writer at a time, and nothing of the user's is replaced."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fuel_stream import PreprocessedDataset, preprocess_dataset
from fuel_stream.datasets import IndexableDataset
from fuel_stream.exceptions import IncompleteStoreError, StoreBusyError, StoreError
from fuel_stream.storage.location import LocalLocation
from fuel_stream.storage.reading.store import Store
from tests.preprocess.faults import contents, die, exit_code, fork, killed, staging_of
from tests.stores import every_format


@pytest.fixture
def pipes():
    """Two pipes: one for a child to say that it is there, and one for it to wait on."""
    ends = [*os.pipe(), *os.pipe()]
    yield ends
    os.write(ends[3], b".")
    for end in ends:
        os.close(end)


@every_format
def test_a_second_writer_is_refused_until_the_first_is_dead(path, work, pipes):
    def save(**options):
        return preprocess_dataset(work.stream(range(9)), path, commit_interval=0, **options)

    work.trouble[5] = lambda: (os.write(pipes[1], b"."), os.read(pipes[2], 1))
    child = fork(save)
    try:
        os.read(pipes[0], 1)
        work.trouble.clear()
        for mode in ("reuse", "refresh", "overwrite", "append"):
            with pytest.raises(StoreBusyError, match="Another writer"):
                save(if_exists=mode)
        with pytest.raises(IncompleteStoreError, match="5 of 9"):
            PreprocessedDataset(path)
    finally:
        os.kill(child, signal.SIGKILL)
        exit_code(child)
    assert len(save()) == 9
    assert work.made == [4, 5, 6, 7, 8]


@pytest.mark.parametrize("suffix", [".records"])
def test_the_orphan_of_a_dead_writer_does_not_hold_its_lock(path, work, pipes):
    def leave_an_orphan():
        fork(lambda: (os.write(pipes[1], b"."), os.read(pipes[2], 1)))
        die()

    work.trouble[2] = leave_an_orphan
    killed(lambda: preprocess_dataset(work.stream(range(4)), path))
    os.read(pipes[0], 1)
    work.trouble.clear()
    assert len(preprocess_dataset(work.stream(range(4)), path)) == 4


@pytest.mark.parametrize("suffix", [".records"])
def test_the_lock_holds_within_a_process_after_a_fork_and_through_a_link(path, work):
    path.with_name("link").symlink_to(path)

    def save_again(path):
        with pytest.raises(StoreBusyError):
            preprocess_dataset(work.stream([7]), path)

    def intrude():
        assert exit_code(fork(lambda: save_again(path))) == 0
        save_again(path)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(save_again, path.with_name("link")).result()

    work.trouble[1] = intrude
    assert preprocess_dataset(work.stream(range(3)), path)[:][0].tolist() == [0, 1, 2]


@pytest.mark.parametrize("suffix", [".records"])
def test_racing_appends_lose_no_rows(path, work):
    def append(start):
        for row in range(start, start + 5):
            while True:
                try:
                    stream = work.stream([row])
                    preprocess_dataset(stream, path, if_exists="append", fingerprint=str(row))
                    break
                except StoreBusyError:
                    time.sleep(0.001)

    children = [fork(lambda start=start: append(start)) for start in (0, 5, 10)]
    assert [exit_code(child) for child in children] == [0, 0, 0]
    assert sorted(PreprocessedDataset(path)[:][0]) == list(range(15))


@every_format
@pytest.mark.parametrize("look", [(LocalLocation, "is_vacant"), (Store, "_check_claims")])
def test_a_store_published_between_two_looks_is_appended_to(path, work, monkeypatch, look):
    def append(row):
        preprocess_dataset(work.stream([row]), path, if_exists="append", fingerprint=str(row))

    def interrupted(*args):
        monkeypatch.undo()
        append(1)
        return getattr(*look)(*args)

    before = [0] if look[0] is Store else []
    for row in before:
        append(row)
    monkeypatch.setattr(*look, interrupted)
    append(2)
    assert PreprocessedDataset(path)[:][0].tolist() == [*before, 1, 2]


@every_format
def test_reuse_needs_no_lock_and_disturbs_no_overwrite(path, work):
    def reuse():
        assert len(preprocess_dataset(work.stream(range(3)), path)) == 3

    reuse()
    work.trouble[4] = reuse
    preprocess_dataset(work.stream(range(6)), path, if_exists="overwrite", commit_interval=0)
    assert len(contents(path)["train"][1]) == 6


@every_format
def test_a_staging_folder_of_the_users_own_is_left_alone(path, work):
    (staging_of(path) / "work").mkdir(parents=True)
    with pytest.raises(StoreError, match="holds something else"):
        preprocess_dataset(work.stream(range(3)), path)
    assert os.listdir(staging_of(path)) == ["work"]


@pytest.mark.parametrize("suffix", [".zarr"])
@pytest.mark.parametrize("has_store", [False, True])
def test_files_put_at_the_path_during_a_save_are_kept_and_so_is_the_work(has_store, path, work):
    def save():
        return preprocess_dataset(work.stream(range(3)), path, if_exists="overwrite")

    if has_store:
        save()
    work.trouble[1] = lambda: (path.mkdir(exist_ok=True), (path / "notes").write_text("mine"))
    with pytest.raises(FileExistsError):
        save()
    (path / "notes").unlink()
    work.made.clear()
    assert len(save()) == 3
    assert work.made == []


@every_format
def test_long_long_is_int64_when_a_store_is_continued(path):
    stream = IndexableDataset(np.ones((3, 2), np.longlong)).stream()
    for run in range(2):
        saved = preprocess_dataset(stream, path, if_exists="append", attrs={"run": run})
    assert (saved[:][0].dtype, saved[:][0].shape) == (np.int64, (6, 2))
