"""Partitioned stores in a bucket, and behind a web server."""

import contextlib
import itertools
import os

import numpy as np
import pytest

from fuel_stream import PreprocessedDataset, preprocess_dataset
from fuel_stream.cli import main
from fuel_stream.datasets import IndexableDataset
from fuel_stream.exceptions import CorruptStoreError, StaleStoreError, StoreError
from fuel_stream.storage.remote.bucket import BucketClient
from tests.parallel.pipelines import local_cluster
from tests.storage.partitions import (
    numbers,
    partitions_of,
    save_partitioned,
    values,
)
from tests.storage.remote.test_s3 import place  # noqa: F401
from tests.storage.test_partitioned import TOKENS, assert_reads_alike, ordinary
from tests.stores import THOROUGH, examples

pytestmark = [pytest.mark.xdist_group("s3"), pytest.mark.usefixtures("small_blocks")]


@pytest.fixture
def bucket(place, quick_path):  # noqa: F811
    place.inputs = quick_path / "inputs"
    return place


def save(bucket, groups, **options):
    return save_partitioned(
        bucket.url, groups, bucket.inputs, storage_options=bucket.options, **options
    )


def assert_only_the_store_is_left(bucket):
    named = {f"partitions/{each.name}" for each in partitions_of(bucket.url, bucket.options)}
    found = {"/".join(name.split("/")[:2]) for name in bucket.names()}
    own = {"_fuel_stream/index", "_fuel_stream/manifest"}
    assert found - {"_fuel_stream/partial"} == named | own


def test_a_store_in_a_bucket_reads_as_the_joined_one(bucket, tmp_path):
    saved = save(bucket, TOKENS, compression="zstd")
    assert_reads_alike(saved, ordinary(tmp_path / "a.zarr", TOKENS))
    saved.verify()
    assert_only_the_store_is_left(bucket)


def test_an_update_deletes_only_the_partitions_that_it_drops(bucket):
    before = save(bucket, numbers(2, 2, 2))
    assert before[2] == (2,)
    kept = partitions_of(bucket.url, bucket.options)[0]
    assert values(save(bucket, [*numbers(2), [np.int64(7)]])) == [0, 1, 7]
    assert_only_the_store_is_left(bucket)
    assert before[0] == (0,)
    with pytest.raises(StoreError, match="was replaced"):
        before[4]
    bucket.client.delete(f"partitions/{kept.name}/_fuel_stream/manifest/c/0")
    with pytest.raises(CorruptStoreError, match="it is missing"):
        bucket.open()[1]


def test_either_form_replaces_the_other(bucket):
    bucket.save(examples([5]))
    names = bucket.names()
    assert values(save(bucket, numbers(1, 1))) == [0, 1]
    assert_only_the_store_is_left(bucket)
    assert values(bucket.save(examples([6]), if_exists="overwrite", partitioned=False)) == [6]
    assert bucket.names() == names


@pytest.mark.slow
def test_workers_write_their_partitions_to_the_bucket(bucket, tmp_path):
    groups = numbers(*[3] * 6)
    assert values(save(bucket, groups[:4], workers=2)) == list(range(12))
    with local_cluster(tmp_path) as client:
        assert values(save(bucket, groups, executor=client)) == list(range(18))
    assert [each.rows for each in partitions_of(bucket.url, bucket.options)] == [3] * 6
    assert_only_the_store_is_left(bucket)


@pytest.mark.slow
@pytest.mark.parametrize("old", ["ordinary", "updated", "appended to"])
def test_a_save_that_stops_at_any_request_leaves_no_gap_and_is_finished(bucket, old, monkeypatch):
    run, new = BucketClient._run, [9, 1] if old == "appended to" else [1, 9]
    groups = [[1]] if old == "appended to" else [[1], [9]]
    options = {"if_exists": "append" if old == "appended to" else "update", "commit_interval": 0}
    save(bucket, [[9]])
    for step in itertools.count(0, 1 if THOROUGH else 3):
        if old == "ordinary":
            bucket.save(examples([9]), if_exists="overwrite", partitioned=False)
        changes = itertools.count()

        def stop(client, method, calls, changes=changes, step=step):
            is_change = method in ("put", "delete") and calls and "lease" not in calls[0][0]
            if is_change and next(changes) == step:
                raise KeyboardInterrupt
            return run(client, method, calls)

        with monkeypatch.context() as patch:
            patch.setattr(BucketClient, "_run", stop)
            try:
                save(bucket, groups, **options)
                break
            except KeyboardInterrupt:
                assert values(bucket.open()) in ([9], new)
        # An append that has tidied up its journal is refused as a repeat.
        with contextlib.suppress(StaleStoreError):
            save(bucket, groups, **options)
        assert values(bucket.open()) == new
        # What is left once the index has been replaced goes with the next save that writes.
        save(bucket, [[9]], if_exists="overwrite")
        assert_only_the_store_is_left(bucket)
    assert step > 2


@pytest.mark.skipif(os.name != "posix", reason="needs flock")
def test_the_disk_cache_keeps_partitions_across_updates(website, tmp_path):
    path, url = website.folder / "a.zarr", f"{website.url}/a.zarr"
    save_partitioned(path, numbers(100, 100))
    assert values(PreprocessedDataset(url, cache_dir=tmp_path)) == list(range(200))
    save_partitioned(path, numbers(100))
    website.requests.clear()
    assert values(PreprocessedDataset(url, cache_dir=tmp_path)) == list(range(100))
    assert not [name for _, name in website.requests if "/x/c/" in name]
    assert main(["verify", url]) == main(["info", url]) == 0


@pytest.mark.parametrize("partition_bytes", [None, 200])
def test_a_store_in_a_bucket_splits_as_its_input_does(bucket, partition_bytes):
    rows = IndexableDataset(np.arange(100)).select(slice(40, None))
    options = {"storage_options": bucket.options, "partition_bytes": partition_bytes}
    both = (rows, preprocess_dataset(rows, bucket.url, **options))
    given, saved = (list(each.split({"train": 0.5, "test": 0.5})["test"]) for each in both)
    assert saved == given
