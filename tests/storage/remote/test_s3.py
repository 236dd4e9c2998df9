"""Saving to and replaying from a real S3 server: SeaweedFS, if `weed` is on the PATH."""

import contextlib
import json
import logging
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import zarr

from fuel_stream import PreprocessedDataset, preprocess_dataset, preshuffle
from fuel_stream.datasets import ImageFolder, IndexableDataset
from fuel_stream.exceptions import (
    CorruptStoreError,
    IncompleteStoreError,
    StaleStoreError,
    StoreBusyError,
    StoreError,
)
from fuel_stream.storage.remote import lease
from fuel_stream.storage.remote.bucket import BucketClient
from fuel_stream.storage.remote.names import LEASE, STAGING
from fuel_stream.transformers import Mapping
from tests.parallel.pipelines import local_cluster
from tests.preprocess import folders
from tests.storage.remote.pipelines import Stop, assert_holds, counting, example, stop_at
from tests.storage.remote.servers import BUCKET, KEY, SECRET, retries
from tests.stores import Items, assert_same, ragged

pytestmark = [pytest.mark.xdist_group("s3"), pytest.mark.usefixtures("small_blocks")]


class Place:
    """A URL of a test's own, and a plain client for the objects under it."""

    def __init__(self, server):
        prefix = f"{uuid.uuid4().hex}/my data.zarr"
        self.url, self.options = f"s3://{BUCKET}/{prefix}", dict(server.options)
        self.client = server.client(prefix)

    def save(self, data, **options):
        options = {"fingerprint": "1", "storage_options": self.options, **options}
        return preprocess_dataset(data, self.url, **options)

    def open(self, *args):
        return PreprocessedDataset(self.url, *args, storage_options=self.options)

    def names(self, prefix=None):
        return {meta["path"] for meta in self.client.list(prefix).collect()}

    def objects(self):
        return {name: bytes(self.client.get(name).bytes()) for name in self.names()}


@pytest.fixture
def place(s3_server, tmp_path, monkeypatch):
    s3_server.start()
    (tmp_path / "temp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temp"))
    yield Place(s3_server)
    assert not list((tmp_path / "temp").glob("fuel_stream*"))


@pytest.fixture
def short_leases(monkeypatch):
    monkeypatch.setattr(lease, "RENEWAL_SECONDS", 0.05)
    return lambda seconds: monkeypatch.setattr(lease, "TERM_SECONDS", seconds)


def mixed_batches():
    def batch(n):
        return (
            np.full((n, 16), n, np.float32),
            ragged([np.arange(size) for size in range(n)]),
            ragged([f"é{size}" for size in range(n)]),
            scipy.sparse.csr_array(np.eye(n, 20)),
        )

    return Items([batch(n) for n in (9, 12, 3)], ("50% x", "r", "text", "sparse"), batched=True)


def test_every_kind_of_source_replays_and_is_stored_as_on_disk(place, tmp_path):
    splits = {"train": mixed_batches(), "test": mixed_batches()}
    options = {"compression": "zstd", "attrs": {"by": "us"}, "commit_interval": 0}
    place.save(splits, **options)
    assert_same(list(place.open("test").stream()), mixed_batches().items)
    preprocess_dataset(splits, folder := tmp_path / "a.zarr", fingerprint="1", **options)
    files = {p.relative_to(folder).as_posix(): p for p in folder.rglob("*") if p.is_file()}
    objects = place.objects()
    assert set(objects) == set(files)
    assert all(
        objects[name] == files[name].read_bytes() for name in files if "manifest" not in name
    )


def test_zarr_itself_reads_the_store(place):
    place.save(counting(range(40))).verify()
    group = zarr.open_group(zarr.storage.ObjectStore(place.client, read_only=True), mode="r")
    assert_same(group["x"][:], np.stack([example(number)[0] for number in range(40)]))


def test_an_empty_stream_makes_an_empty_store(place):
    assert len(place.save(IndexableDataset({"x": np.zeros((0, 3))}))) == 0


def test_a_store_is_reused_refused_when_stale_and_refreshed(place):
    def save(size, **options):
        return place.save(IndexableDataset({"x": np.arange(size)}), fingerprint=None, **options)

    first = save(400)
    objects = place.objects()
    save(400)
    with pytest.raises(StaleStoreError, match=r"s3://stores/.* may not match"):
        save(5)
    assert place.objects() == objects
    with pytest.raises(StaleStoreError, match="lose 395 of the 400 rows"):
        save(5, if_exists="refresh")
    assert len(place.open()) == 400
    assert len(save(5, if_exists="overwrite")) == 5
    assert save(4, if_exists="refresh")[:][0].tolist() == [0, 1, 2, 3]
    assert place.names("x/c") == {"x/c/0"}
    with pytest.raises(StoreError, match="replaced or removed"):
        first[0]


def test_an_update_computes_only_new_files_and_equals_a_rebuild(place, tmp_path):
    def stream():
        return folders.CHAINS["batches"](ImageFolder(tmp_path / "data"), encoder)

    encoder = folders.Encoder()
    folders.write(tmp_path / "data", folders.photos(40))
    place.save(stream())
    folders.write(tmp_path / "data", {"b/010a.jpg": "broken", "d/011.jpg": "edited"})
    saved = place.save(stream(), if_exists="update")
    assert saved.last_update == (39, 2, 1)
    saved.verify()
    rebuilt = preprocess_dataset(stream(), tmp_path / "rebuilt.zarr")
    assert folders.everything(saved) == folders.everything(rebuilt)


def test_a_writer_that_waits_reuses_the_store_of_the_first(place, short_leases):
    def slow(item):
        time.sleep(0.2)
        calls.append(item)
        return item

    def save(_):
        stream = IndexableDataset(np.arange(3)).stream().pipe(Mapping, slow)
        return len(place.save(stream, wait=True))

    calls = []
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(save, range(2))) == [3, 3]
    assert len(calls) == 3


def test_a_store_can_be_overwritten_with_what_is_read_from_it(place):
    saved = place.save(counting(range(40)))
    assert_holds(place.save(saved.stream(7), if_exists="overwrite"), range(40))


def test_an_append_leaves_the_full_shards_untouched(place):
    place.save(counting(range(40)))
    place.client.put("x/c/1/0", place.client.get("x/c/1/0").bytes(), attributes={"mark": "old"})
    assert_holds(place.save(counting(range(40, 70)), if_exists="append"), range(70))
    assert place.client.get("x/c/1/0").attributes["mark"] == "old"
    place.save({"test": counting(range(5))}, if_exists="append")["test"].verify()
    assert_holds(place.open("test"), range(5))


def test_objects_of_the_users_own_are_left_alone(place):
    place.client.put("photos/cat.jpg", b"meow")
    with pytest.raises(FileExistsError, match="not written by preprocess_dataset"):
        place.save(counting(range(3)), if_exists="overwrite")
    assert place.objects() == {"photos/cat.jpg": b"meow"}


def test_a_lost_shard_raises_and_an_overwrite_mends_a_damaged_store(place):
    place.save(counting(range(40)))
    place.client.delete("x/c/1/0")
    with pytest.raises(CorruptStoreError, match=r"'x', rows 16 to 19 .* missing in s3://"):
        place.open()[17]
    place.client.delete("_fuel_stream/manifest/c/0")
    with pytest.raises(CorruptStoreError):
        place.save(counting(range(40)))
    assert_holds(place.save(counting(range(20)), if_exists="overwrite"), range(20))


def test_a_failure_before_the_first_commit_leaves_nothing(place):
    with pytest.raises(Stop):
        place.save(counting(range(40), stop_at(0)))
    assert not place.names()
    with pytest.raises(FileNotFoundError, match=r"my data\.zarr"):
        place.open()


def test_the_local_disk_holds_only_a_few_shards(place, tmp_path, monkeypatch):
    held, put = [], BucketClient.put

    def count_shards(*arguments):
        held.append(len(list((tmp_path / "temp").glob("fuel_stream*/s0.values.[0-9]*"))))
        put(*arguments)

    monkeypatch.setattr(BucketClient, "put", count_shards)
    assert len(place.save(counting(range(320)), commit_interval=600)) == 320
    assert 1 <= max(held) <= 5


KILLED = """
import json, os, signal, sys
from fuel_stream import preprocess_dataset
from fuel_stream.storage import block_layout
from tests.storage.remote.pipelines import counting

block_layout.BLOCK_BYTES, block_layout.SHARD_BYTES = 256, 1024
stream = counting(range(40), lambda number: number == 26 and os.kill(os.getpid(), signal.SIGKILL))
options = json.loads(sys.argv[2])
preprocess_dataset(stream, sys.argv[1], fingerprint="1", commit_interval=0, storage_options=options)
"""


def test_a_killed_save_is_resumed_from_the_bucket_alone(place, tmp_path, short_leases):
    (machine := tmp_path / "other machine").mkdir()
    killed = subprocess.run(
        [sys.executable, "-c", KILLED, place.url, json.dumps(place.options)],
        cwd=Path(__file__).parents[3],
        env={"TMPDIR": str(machine)},
    )
    assert killed.returncode == -signal.SIGKILL
    shutil.rmtree(machine)
    with pytest.raises(IncompleteStoreError, match="26 of 40 examples"):
        place.open()
    short_leases(0.3)
    with pytest.raises(StaleStoreError, match="unfinished save at s3://"):
        place.save(counting(range(40)), fingerprint="2")
    computed = []
    assert_holds(place.save(counting(range(40), computed.append)), range(40))
    assert computed == list(range(25, 40))
    assert not place.names(STAGING)


def test_a_second_writer_is_refused_while_the_first_is_alive(place, short_leases):
    def intrude(number):
        if number == 2:
            with pytest.raises(StoreBusyError, match="Another writer is saving to s3://"):
                place.save(counting(range(100, 105)), if_exists="overwrite")

    assert_holds(place.save(counting(range(5), intrude)), range(5))


def test_a_writer_that_has_lost_its_lease_harms_nothing(place, short_leases, monkeypatch):
    def take_over(number):
        if number == 10:
            place.save(counting(range(100, 140)), if_exists="overwrite")

    short_leases(0.2)
    monkeypatch.setattr(lease.Lease, "_keep_renewing", lambda _: None)
    with pytest.raises(StoreBusyError, match="lost its lease"):
        place.save(counting(range(40), take_over))
    assert_holds(place.open(), range(100, 140))


def test_of_writers_that_race_for_an_expired_lease_one_wins(place, short_leases):
    short_leases(0.2)
    place.client.put(LEASE, b"a writer that has died")
    leases = [lease.Lease(BucketClient(place.url, place.options)) for _ in range(2)]
    together, winners = threading.Barrier(2), []

    def race(own):
        version = own._wait_for_expiry()
        together.wait(20)
        own._wait_for_expiry = lambda: version
        with contextlib.suppress(StoreBusyError):
            own.acquire()
            own._stopped.set()
            winners.append(own)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(race, leases))
    assert len(winners) == 1


def test_credentials_reach_no_object_message_or_repr(place, caplog):
    caplog.set_level(logging.DEBUG, "fuel_stream")
    with pytest.raises(Stop):
        place.save(counting(range(6), stop_at(4)), commit_interval=0)
    texts = [place.objects()]
    saved = place.save(counting(range(6)))
    # A store that is made from a remote one describes that one in its own manifest.
    place.save(saved.stream(2), fingerprint=None, if_exists="overwrite")
    place.options["secret_access_key"] = f"not-{SECRET}"
    with pytest.raises(StoreError, match=r"403.*SignatureDoesNotMatch") as caught:
        place.open()
    texts += [place.objects(), saved, caplog.text, traceback.format_exception(caught.value)]
    assert KEY not in repr(texts)
    assert SECRET not in repr(texts)


def test_a_missing_bucket_is_named(place):
    place.url = "s3://no-such-bucket/a.zarr"
    with pytest.raises(StoreError, match="NoSuchBucket"):
        place.save(counting(range(3)))


def test_preshuffle_saves_to_a_url(place):
    dataset = IndexableDataset({"x": np.arange(50)})
    shuffled = preshuffle(dataset, place.url, storage_options=place.options)[:][0].tolist()
    assert shuffled != sorted(shuffled) == list(range(50))


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with local_cluster(tmp_path_factory.mktemp("dask")) as client:
        yield client


def test_a_save_from_a_cluster_resumes(place, client):
    with pytest.raises(Stop):
        place.save(counting(range(67), stop_at(41)), executor=client, commit_interval=0)
    saved = place.save(counting(range(67)), executor=client)
    assert_holds(saved, range(67))
    assert not place.names(STAGING)


def test_a_clusters_workers_read_from_a_url(place, client, tmp_path):
    stream = place.save(counting(range(40))).stream(8)
    assert_holds(preprocess_dataset(stream, tmp_path / "copy.h5", executor=client), range(40))


def test_a_save_waits_for_a_server_that_goes_away_and_comes_back(place, s3_server):
    comeback = threading.Timer(0.5, s3_server.start)

    def pull_the_plug(number):
        if number == 18:
            s3_server.kill()
            comeback.start()

    saved = place.save(counting(range(24), pull_the_plug), commit_interval=0)
    comeback.join()
    assert_holds(saved, range(24))


def test_a_save_that_gives_up_on_the_server_resumes_when_it_is_back(place, s3_server):
    place.options["retry_config"] = retries(1)
    stream = counting(range(40), lambda number: number == 22 and s3_server.kill())
    with pytest.raises(StoreError, match="goes on from its last commit"):
        place.save(stream, commit_interval=0)
    s3_server.start()
    computed = []
    assert_holds(place.save(counting(range(40), computed.append)), range(40))
    assert computed == list(range(21, 40))


def test_a_chosen_size_of_block_lasts_through_an_append(place, monkeypatch):
    monkeypatch.setattr("fuel_stream.storage.writing.container._LEAST_PAGED_BLOCKS", 2)
    dataset = IndexableDataset(np.arange(300))
    place.save(dataset, compression="zstd", block_bytes=1024)
    saved = place.save(dataset, if_exists="append", attrs={"run": 2})
    saved.verify()
    assert saved[:][0].tolist() == [*range(300)] * 2
    block_rows = saved._selection.store.manifest.arrays["s0.values"].block_rows
    assert (block_rows, saved.stored_block_rows) == (128, 32)
