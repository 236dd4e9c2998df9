"""A save that is stopped goes on from its last commit, and ends as a clean run does."""

import errno
import os
import signal
import time

import numpy as np
import pytest
import scipy.sparse

from fuel_stream import PreprocessedDataset, preprocess_dataset
from fuel_stream.datasets import IndexableDataset, IterableDataset
from fuel_stream.exceptions import IncompleteStoreError, SpecError, StaleStoreError
from fuel_stream.preprocess import running
from fuel_stream.schemes import ConstantScheme
from fuel_stream.storage.writing.array_writer import ArrayWriter
from fuel_stream.transformers import Batch, Filter, Mapping, Padding, RandomMapping, Shuffle
from tests.preprocess.faults import SOURCES, contents, die, fill_disk, killed, raising, staging_of
from tests.stores import assert_same, every_format

pytestmark = pytest.mark.usefixtures("small_blocks")

CHAINS = {
    "plain": lambda stream: stream,
    "filtered and noisy": lambda stream: RandomMapping(
        Filter(stream, lambda item: item[0] % 3),
        lambda item, rng: (item[0], item[1] + rng.random(), item[2]),
        seed=7,
    ),
    "shuffled into padded batches": lambda stream: Padding(
        Batch(Shuffle(stream, 4, seed=1), ConstantScheme(3)), mask_sources=("vector",)
    ),
}
in_records = pytest.mark.parametrize("suffix", [".records"])


def stop_at(row, work, save):
    work.trouble[row] = raising(ZeroDivisionError)
    with pytest.raises(ZeroDivisionError):
        save()
    work.made.clear()


def kill_at(row, work, save):
    work.trouble[row] = die
    killed(save)
    work.trouble.clear()


@every_format
@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.slow
def test_a_save_killed_near_row_57_recomputes_little(chain, path, work):
    def save(path=path):
        preprocess_dataset(CHAINS[chain](work.stream(range(100))), path)

    kill_at(57, work, save)
    with pytest.raises(
        IncompleteStoreError, match=r"committed \d\d( of \d+)? \w+ of split 'train'"
    ):
        PreprocessedDataset(path)
    save()
    # The commit interval, the item that is checked, and what a buffer had held.
    assert len(work.made) <= 43 + 5 + (12 if "shuffled" in chain else 2)
    save(clean := path.with_stem("clean"))
    assert contents(path) == contents(clean)
    assert not staging_of(path).exists()


@in_records
def test_commits_follow_the_real_clock_however_small_the_output(path):
    def embed(item):
        time.sleep(0.002)
        if item[0] == 57 and not staging_of(path).with_suffix(".done").exists():
            die()
        return item

    def save():
        stream = Mapping(IndexableDataset(np.arange(60)).stream(), embed)
        return preprocess_dataset(stream, path, commit_interval=0.004, fingerprint="v1")

    killed(save)
    with pytest.raises(IncompleteStoreError, match=r"committed 5[4-7] of 60 examples"):
        PreprocessedDataset(path)
    staging_of(path).with_suffix(".done").touch()
    assert save()[:][0].tolist() == list(range(60))


@every_format
def test_commits_leave_no_trace_in_the_finished_store(path, work):
    def sizes(path):
        files = sorted(path.rglob("*")) if path.is_dir() else [path]
        return [file.stat().st_size for file in files if file.is_file()]

    def save():
        preprocess_dataset(work.stream(range(30)), path, commit_interval=0)

    stop_at(11, work, save)
    save()
    preprocess_dataset(work.stream(range(30)), clean := path.with_stem("clean"), commit_interval=99)
    assert sizes(path) == sizes(clean)


@every_format
@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_an_error_or_ctrl_c_loses_no_item(error, path, work):
    def save():
        return preprocess_dataset(work.stream(range(20)), path, commit_interval=3600)

    interrupt = lambda: signal.raise_signal(signal.SIGINT)  # noqa: E731
    work.trouble[13] = interrupt if error is KeyboardInterrupt else raising(error)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(error):
            save()
    finally:
        signal.signal(signal.SIGINT, handler)
    work.made.clear()
    assert save()[:][0].tolist() == list(range(20))
    assert work.made == list(range(12, 20))


@in_records
def test_items_too_quick_to_mark_one_by_one_are_kept_as_well(path, work, monkeypatch):
    def slow_digest(item, digest=running.item_digest):
        work.seconds += 0.05
        return digest(item)

    def save():
        return preprocess_dataset(work.stream(range(20)), path, commit_interval=3600)

    monkeypatch.setattr(running, "item_digest", slow_digest)
    stop_at(16, work, save)
    assert save()[:][0].tolist() == list(range(20))
    assert 10 <= work.made[0] < 15


@every_format
def test_a_save_that_fails_at_once_leaves_nothing(path, work):
    stop_at(0, work, lambda: preprocess_dataset(work.stream(range(5)), path))
    assert os.listdir(path.parent) == []


@in_records
def test_a_full_disk_does_not_hide_the_error_that_stopped_the_stream(path, work, disk):
    def fail_twice():
        disk.arm(0, fill_disk)
        raise ZeroDivisionError

    work.trouble[2] = fail_twice
    with pytest.raises(ZeroDivisionError):
        preprocess_dataset(work.stream(range(5)), path)
    assert len(disk.steps) == 1


@every_format
def test_finished_splits_are_not_made_again(path, work):
    def save():
        splits = {"train": work.stream(range(6)), "test": work.stream(range(6, 9))}
        return preprocess_dataset(splits, path)

    stop_at(6, work, save)
    assert [split[:][0].tolist() for split in save().values()] == [list(range(6)), [6, 7, 8]]
    assert work.made == [6, 7, 8]


@pytest.mark.parametrize(
    ("suffix", "compression"), [(".h5", "gzip"), (".zarr", "lz4"), (".records", None)]
)
def test_every_kind_of_source_survives_a_stop_at_every_item(path, work, compression):
    def kinds(item):
        row = int(item[0])
        late_dtype, late_rank = [row] * (row > 3), np.ones((2,) * (1 + row // 5), "f4")
        sparse = scipy.sparse.csr_array(np.eye(1, 9, row))
        late_object = {"row": row} if row > 5 and compression is None else np.int8(row)
        return late_dtype, late_rank, sparse, bytes(row * 90), late_object

    def save(path=path):
        stream = Mapping(work.stream(range(8)), kinds, add_sources=tuple("abcde"))
        return preprocess_dataset(stream, path, compression=compression, fingerprint="v1")

    for row in range(1, 8):
        stop_at(row, work, save)
    resumed, clean = save(), save(path.with_stem("clean"))
    resumed.verify()
    assert resumed.spec == clean.spec
    assert_same(list(resumed), list(clean))


@in_records
def test_a_last_item_that_comes_out_differently_stops_the_save(path, work):
    def save(start, **options):
        stream = work.stream(range(start, start + 9))
        return preprocess_dataset(stream, path, fingerprint="v1", **options)

    stop_at(5, work, lambda: save(0))
    with pytest.raises(StaleStoreError, match="Item 4 of split 'train' differs"):
        save(50)
    assert save(50, if_exists="adopt")[:][0].tolist() == [0, 1, 2, 3, 4, 55, 56, 57, 58]


@every_format
def test_a_generator_resumes_by_replay_when_a_fingerprint_vouches_for_it(path, work, caplog):
    def save(**options):
        stream = IterableDataset({"id": (row for row in range(9))}).stream()
        return preprocess_dataset(Mapping(stream, work, add_sources=SOURCES[1:]), path, **options)

    stop_at(5, work, save)
    with pytest.raises(StaleStoreError, match=r"one-shot.*fingerprint="):
        save()
    stop_at(5, work, lambda: save(fingerprint="v1", if_exists="refresh"))
    assert save(fingerprint="v1")[:][0].tolist() == list(range(9))
    assert "cannot seek" in caplog.text


@every_format
def test_another_pipeline_leaves_an_unfinished_save_alone_unless_told(path, work):
    stop_at(5, work, lambda: preprocess_dataset(work.stream(range(9)), path))
    with pytest.raises(StaleStoreError, match=r"unfinished save .* 5 of 9 examples"):
        preprocess_dataset(work.stream(range(8)), path)
    with pytest.raises(IncompleteStoreError, match="5 of 9"):
        PreprocessedDataset(staging_of(path))
    assert len(preprocess_dataset(work.stream(range(8)), path, if_exists="refresh")) == 8
    assert work.made == list(range(8))


@in_records
@pytest.mark.parametrize(("first", "start"), [("reuse", 0), ("overwrite", 4)])
def test_overwrite_resumes_only_an_overwrite(first, start, path, work):
    stop_at(5, work, lambda: preprocess_dataset(work.stream(range(9)), path, if_exists=first))
    preprocess_dataset(work.stream(range(9)), path, if_exists="overwrite")
    assert work.made == list(range(start, 9))


@every_format
@pytest.mark.parametrize("harm", ["flip", "cut", "remove"])
def test_damaged_staged_files_are_never_built_on(harm, path, work, caplog):
    def save(path=path):
        preprocess_dataset(work.stream(range(9)), path, fingerprint="v1")

    save(clean := path.with_stem("clean"))
    for pattern in ("journal", "*/*.table", "*/*.0"):
        path = path.with_stem(f"store{len(caplog.records)}{pattern[-1]}")
        stop_at(7, work, lambda: save(path))  # noqa: B023
        victim = max(staging_of(path).glob(pattern), key=lambda file: file.stat().st_size)
        data = bytearray(victim.read_bytes())
        data[-30] ^= 1
        victim.write_bytes(data if harm == "flip" else data[:-100])
        if harm == "remove":
            victim.unlink()
        save(path)
        assert work.made == list(range(9))
        assert contents(path) == contents(clean)


@in_records
def test_a_passing_disk_error_on_resume_costs_no_work(path, work, monkeypatch):
    def save():
        preprocess_dataset(work.stream(range(9)), path)

    stop_at(7, work, save)
    with monkeypatch.context() as patch:
        patch.setattr(
            ArrayWriter, "check_blocks", lambda _: raising(OSError(errno.EIO, "I/O error"))()
        )
        with pytest.raises(OSError, match="I/O error"):
            save()
    save()
    assert work.made == [6, 7, 8]


@pytest.mark.parametrize("suffix", [".h5", ".zarr"])
def test_an_item_that_is_refused_halfway_is_never_committed(path, work):
    def save(bad):
        def spoil(item):
            return (*item[:2], {"a set"} if item[0] == bad else item[2])

        stream = Mapping(work.stream(range(9)), spoil)
        return preprocess_dataset(stream, path, fingerprint="v1", commit_interval=3)

    with pytest.raises(SpecError, match="'text', item 7"):
        save(bad=7)
    assert_same(list(save(bad=None)), list(work.stream(range(9))))
