"""Saves on workers, and what becomes of them when something goes wrong."""

import os
import signal

import loky
import numpy as np
import pytest
import zarr

from fuel_stream import PreprocessedDataset, preprocess_dataset
from fuel_stream.datasets import FileDataset, IndexableDataset
from fuel_stream.exceptions import IncompleteStoreError, SpecError
from fuel_stream.schemes import ConstantScheme
from fuel_stream.transformers import Batch, Mapping, Parallel, Prefetch, RandomMapping
from tests.parallel.pipelines import (
    PickyError,
    assert_same,
    eventually,
    fail_at_17,
    filtered,
    is_alive,
    jitter,
    leftovers,
    logged_rows,
    rows,
    script,
)

pytestmark = pytest.mark.slow


def pictures(count=203, batch_size=None, **options):
    features = np.arange(count * 6, dtype=np.float32).reshape(count, 2, 3)
    dataset = IndexableDataset({"features": features, "targets": np.arange(count)})
    return dataset.stream(batch_size, **options).pipe(RandomMapping, jitter)


REGULAR = {
    "examples": pictures,
    "shuffled batches": lambda: pictures(batch_size=3, shuffle=True),
    "chunk sampler": lambda: pictures(batch_size=3, shuffle="chunks"),
    "final Batch": lambda: pictures().pipe(Batch, ConstantScheme(3)).pipe(Prefetch),
    "inner Batch": lambda: pictures().pipe(Batch, ConstantScheme(5), 1).pipe(RandomMapping, jitter),
}


def assert_saved(saved, stream):
    saved.verify()
    assert_same(map(as_arrays, saved.stream()), map(as_arrays, stream))


def as_arrays(item):
    return tuple(map(np.asarray, item))


@pytest.mark.parametrize("suffix", ["h5", "zarr", "records"])
def test_a_save_on_workers_equals_the_stream(suffix, processes, tmp_path):
    saved = preprocess_dataset(filtered(), tmp_path / f"a.{suffix}", executor=processes)
    assert_saved(saved, filtered())
    shuffled = saved.stream(3, shuffle="chunks")
    assert_same(Parallel(shuffled, executor=processes), saved.stream(3, shuffle="chunks"))


def test_workers_write_blocks_of_the_size_asked_for(processes, tmp_path):
    def save(size):
        stream = IndexableDataset(np.arange(48_000.0).reshape(800, 60)).stream(25)
        options = {"executor": processes, "compression": "zstd", "block_bytes": size}
        return preprocess_dataset(stream, tmp_path / f"{size}.zarr", **options)

    usual, small = save(None), save(4096)
    assert zarr.open_group(small.path, mode="r")["data"].chunks == (8, 60)
    assert_same(*(saved.stream(9, shuffle="chunks") for saved in (small, usual)))


def test_our_own_workers_do_the_work_and_are_gone_afterwards(tmp_path):
    before, stream = leftovers(), rows().pipe(Mapping, lambda item: (os.getpid(),))
    saved = preprocess_dataset(stream, tmp_path / "a.h5", workers=2)
    assert len(saved) == 23
    assert os.getpid() not in saved[:][0]
    assert leftovers() <= before


def test_a_store_saved_with_no_workers_is_reused_with_two(tmp_path):
    def logged(item):
        with open(tmp_path / "calls", "a") as file:
            file.write("x")
        return item

    preprocess_dataset(rows().pipe(Mapping, logged), tmp_path / "a.zarr")
    preprocess_dataset(rows().pipe(Mapping, logged), tmp_path / "a.zarr", workers=2)
    assert (tmp_path / "calls").read_text() == "x" * 23


def test_an_executor_of_the_wrong_kind_is_refused(tmp_path):
    with pytest.raises(TypeError, match="Executor or a dask"):
        preprocess_dataset(rows(), tmp_path / "a.zarr", executor="dask")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("build", REGULAR.values(), ids=REGULAR)
def test_workers_save_examples_and_batches(build, processes, tmp_path):
    saved = preprocess_dataset(build(), tmp_path / "a.zarr", executor=processes)
    assert_saved(saved, build())
    np.testing.assert_array_equal(zarr.open_group(tmp_path / "a.zarr")["features"], saved[:][0])
    assert [path.name for path in tmp_path.iterdir()] == ["a.zarr"]


def first_byte(item):
    return (np.int64(item[0][0]),)


def test_a_store_that_workers_wrote_can_be_updated(processes, tmp_path):
    def save(numbers, **options):
        for number in numbers:
            (tmp_path / f"{number:03}.bin").write_bytes(bytes([number]))
        stream = (
            FileDataset(tmp_path / "*.bin", sources=["data"]).stream().pipe(Mapping, first_byte)
        )
        return preprocess_dataset(stream, tmp_path / "a.zarr", executor=processes, **options)

    save(range(0, 200, 2))
    saved = save([51], if_exists="update")
    assert saved.last_update == (100, 1, 0)
    assert saved[:][0].tolist() == sorted([*range(0, 200, 2), 51])


def test_items_are_not_edited_twice(tmp_path):
    def halve_in_place(item):
        item[0][...] /= 2
        return item

    stream = IndexableDataset(np.full((70, 3), 8.0)).stream().pipe(Mapping, halve_in_place)
    with loky.ProcessPoolExecutor(1) as one_worker:
        saved = preprocess_dataset(stream, tmp_path / "a.zarr", executor=one_worker)
    assert set(saved[:][0].ravel()) == {4}


@pytest.mark.parametrize("compression", ["lz4", "zstd", "gzip"])
def test_workers_compress_shards_of_many_blocks(compression, processes, tmp_path):
    def build():
        return IndexableDataset(np.arange(130.0).repeat(10**4).reshape(130, -1)).stream()

    path = tmp_path / "a.zarr"
    saved = preprocess_dataset(build(), path, executor=processes, compression=compression)
    assert_saved(saved, build())
    array = zarr.open_group(path)["data"]
    assert array.shards[0] > array.chunks[0]
    np.testing.assert_array_equal(array, saved[:][0])


def test_later_splits_and_appends_fill_the_open_shard_first(processes, tmp_path):
    path, counts = tmp_path / "a.zarr", {"train": 203, "test": 90}
    splits = {name: pictures(count) for name, count in counts.items()}
    saved = preprocess_dataset(splits, path, executor=processes)
    for name, count in counts.items():
        assert_saved(saved[name], pictures(count))
    appended = preprocess_dataset(
        {"test": pictures(60)}, path, executor=processes, if_exists="append"
    )
    assert_saved(appended["test"], [*pictures(90), *pictures(60)])


def test_batches_of_a_later_split_follow_a_short_one(processes, tmp_path):
    splits = {"train": pictures(batch_size=5), "test": pictures(batch_size=5)}
    saved = preprocess_dataset(splits, tmp_path / "a.zarr", executor=processes)
    assert_saved(saved["test"], pictures(batch_size=5))


def test_a_short_last_batch_is_saved_with_no_warning(processes, tmp_path, caplog):
    saved = preprocess_dataset(pictures(5, 3), tmp_path / "a.zarr", executor=processes)
    assert_saved(saved, pictures(5, 3))
    assert not [record for record in caplog.records if record.name.startswith("fuel_stream")]


def test_a_shape_that_changes_late_becomes_ragged(processes, tmp_path):
    def build():
        return rows(200).pipe(Mapping, lambda item: (np.full(2 + (item[0] == 150), item[0]),))

    saved = preprocess_dataset(build(), tmp_path / "a.zarr", executor=processes)
    assert_saved(saved, build())


def test_a_dtype_that_changes_late_is_refused_as_in_a_serial_save(processes, tmp_path):
    stream = rows(200).pipe(Mapping, lambda item: (item[0] / 2 if item[0] == 150 else item[0],))
    with pytest.raises(SpecError, match="source 'x', item 150: expected int64, got float64"):
        preprocess_dataset(stream, tmp_path / "a.zarr", executor=processes)


def test_an_error_in_a_worker_reaches_the_caller(processes, tmp_path):
    with pytest.raises(PickyError, match=r"Mapping\(fail_at_17\), at item 17"):
        preprocess_dataset(
            rows(200).pipe(Mapping, fail_at_17), tmp_path / "a.zarr", executor=processes
        )


def test_a_dask_worker_killed_halfway_through_a_task_loses_nothing(client, tmp_path):
    def die_once(item):
        if item[1] == 101 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return item

    stream = pictures().pipe(Mapping, die_once)
    saved = preprocess_dataset(stream, tmp_path / "a.zarr", executor=client)
    assert (tmp_path / "died").exists()
    assert_saved(saved, pictures())
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.zarr", "died"]
    client.wait_for_workers(2)


COORDINATOR = """
import sys
from fuel_stream import preprocess_dataset
from tests.parallel.pipelines import logged_rows

options = {"workers": 1}
if len(sys.argv) > 1:
    from distributed import Client
    options = {"executor": Client(sys.argv[1])}
stream = logged_rows(LOG, keeps_all=len(sys.argv) > 1)
preprocess_dataset(stream, "a.zarr", commit_interval=0, fingerprint="v1", **options)
"""


def committed(path):
    try:
        PreprocessedDataset(path)
    except (IncompleteStoreError, FileNotFoundError) as error:
        return int(str(error).partition("committed ")[2].partition(" ")[0] or 0)


@pytest.mark.parametrize("on_cluster", [False, True])
def test_a_killed_coordinator_resumes(on_cluster, request, processes, tmp_path):
    path, log, hold = tmp_path / "a.zarr", tmp_path / "log", tmp_path / "log.hold"
    executor = request.getfixturevalue("client") if on_cluster else processes
    args = [executor.scheduler.address] if on_cluster else []
    hold.touch()
    with script(tmp_path, f"LOG = {str(log)!r}{COORDINATOR}", *args) as process:
        eventually(lambda: process.poll() is not None or committed(path) >= 12)
        assert process.poll() is None, process.stderr.read()
    done = committed(path)
    if not on_cluster:
        eventually(lambda: not is_alive(int(log.read_text().split()[1])))
    hold.unlink()

    new_log = tmp_path / "new_log"
    stream = logged_rows(new_log, on_cluster)
    saved = preprocess_dataset(stream, path, executor=executor, fingerprint="v1")
    assert min(map(int, new_log.read_text().split()[::2])) >= done - 1
    assert_saved(saved, logged_rows(log, on_cluster))
