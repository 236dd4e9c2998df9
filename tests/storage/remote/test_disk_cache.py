"""The disk cache, in front of a web server that shows every request."""

import errno
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

from fuel_stream import PreprocessedDataset, preprocess_dataset
from fuel_stream.datasets import IndexableDataset
from fuel_stream.exceptions import CorruptStoreError, StoreError
from fuel_stream.fingerprint import describe
from fuel_stream.storage import disk
from fuel_stream.transformers import Mapping, Padding
from tests.storage.remote.test_web import data_requests, publish
from tests.stores import assert_same

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs flock")

# Sixteen pages, of four rows each.
ROWS = np.arange(64 << 13, dtype=np.int32).reshape(64, -1)
PAGE = 128 << 10


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


def used(cache):
    return sum(512 * path.stat().st_blocks for path in cache.rglob("*.pages"))


def epoch(saved, **options):
    return np.concatenate([x for (x,) in saved.stream(4, **options)])


@pytest.mark.parametrize("compression", [None, "zstd", "lz4"])
def test_every_kind_of_source_reads_as_from_disk_and_then_without_requests(
    website, small_blocks, cache, compression
):
    data = {
        "x": np.arange(40 * 6.0).reshape(40, 6),
        "ragged": [np.arange(row % 7) for row in range(40)],
        "text": [str(row) * row for row in range(40)],
        "sparse": sparse.csr_array(np.eye(40)),
        "nested": [{"row": row} for row in range(40)],
    }
    path = website.folder / "a.zarr"
    local = preprocess_dataset(IndexableDataset(data), path, compression=compression)
    for shuffle in ("chunks", True, False):
        saved = PreprocessedDataset(f"{website.url}/a.zarr", cache_dir=cache)
        ours, theirs = (
            list(Padding(each.stream(9, shuffle=shuffle, seed=1), mask_sources=["ragged"]))
            for each in (saved, local)
        )
        assert_same(ours, theirs)
        assert_same(saved[3:3], local[3:3])
        asked = [path for _, path in website.requests if "_fuel_stream" not in path]
        assert bool(asked) == (shuffle == "chunks")
        website.requests.clear()


def test_a_store_larger_than_the_cache_gets_its_share_of_hits_in_each_epoch(
    website, cache, monkeypatch
):
    monkeypatch.setenv("FUEL_CACHE_BYTES", "0")
    saved = PreprocessedDataset(publish(website, ROWS), cache_dir=cache, cache_bytes=9 * PAGE)
    epoch(saved)
    for _ in range(2):
        website.requests.clear()
        assert_same(epoch(saved), ROWS)
        assert len(data_requests(website)) == 8
        assert 8 * PAGE <= used(cache) <= 9 * PAGE
    assert_same(saved[[63, 0]], (ROWS[[63, 0]],))


def test_only_stores_that_nobody_has_open_make_room(website, cache):
    options = {"cache_dir": cache, "cache_bytes": 20 * PAGE}
    first = PreprocessedDataset(publish(website, ROWS), **options)
    first[:]
    (folder,) = cache.glob("fuel_stream-*")
    (cache / "mine").mkdir()
    second = PreprocessedDataset(publish(website, -ROWS), **options)
    assert_same(second[:], (-ROWS,))
    assert folder.exists()
    assert used(cache) <= 20 * PAGE
    del first
    PreprocessedDataset(second.path, **options)[:]
    assert not folder.exists()
    assert (cache / "mine").exists()
    assert 16 * PAGE <= used(cache) <= 20 * PAGE


def test_a_lower_bound_shrinks_the_cache(website, cache):
    url = publish(website, ROWS)
    PreprocessedDataset(url, cache_dir=cache)[:]
    for most in (3 * PAGE, 1):
        assert_same(PreprocessedDataset(url, cache_dir=cache, cache_bytes=most)[:], (ROWS,))
        assert used(cache) <= most


def test_a_replaced_store_is_never_read_from_the_old_ones_pages(website, cache):
    old = PreprocessedDataset(publish(website, ROWS), cache_dir=cache, verify=False)
    old[0]
    new = PreprocessedDataset(publish(website, -ROWS), cache_dir=cache, verify=False)
    assert_same(new[:], (-ROWS,))
    with pytest.raises(StoreError, match="replaced or removed"):
        old[63]


def flip(path):
    with open(path, "r+b") as file:
        file.seek(5 * PAGE)
        file.write(b"damage")


@pytest.mark.parametrize("verify", [True, False])
@pytest.mark.parametrize("spoil", [flip, lambda path: os.truncate(path, 5 * PAGE), Path.unlink])
def test_a_damaged_cache_is_fetched_again_and_mended(website, cache, spoil, verify):
    url = publish(website, ROWS)
    PreprocessedDataset(url, cache_dir=cache)[:]
    spoil(*cache.rglob("*.pages"))
    for is_mended in (False, True):
        website.requests.clear()
        assert_same(epoch(PreprocessedDataset(url, cache_dir=cache, verify=verify)), ROWS)
        assert bool(data_requests(website)) != is_mended


def test_damage_to_the_store_is_reported_and_does_not_outlast_its_repair(website, cache):
    saved = PreprocessedDataset(publish(website, ROWS), cache_dir=cache)
    shard = website.folder / "a.zarr/x/c/0/0"
    whole = shard.read_bytes()
    flip(shard)
    with pytest.raises(CorruptStoreError, match=r"rows 16 to 19 .* in http"):
        saved[:]
    shard.write_bytes(whole)
    assert_same(saved[:], (ROWS,))
    flip(shard)
    with pytest.raises(CorruptStoreError, match="rows 16 to"):
        saved.verify()


@pytest.mark.parametrize("good_writes", [0, 4])
def test_a_full_disk_costs_one_warning(website, cache, monkeypatch, caplog, good_writes):
    url, write, turns = publish(website, ROWS), disk.write, iter(range(good_writes))

    def write_until_full(file, offset, data):
        if next(turns, None) is None:
            write(file, offset, data[: len(data) // 2])
            raise OSError(errno.ENOSPC, "No space left on device")
        write(file, offset, data)

    with monkeypatch.context() as patch:
        patch.setattr(disk, "write", write_until_full)
        assert_same(epoch(PreprocessedDataset(url, cache_dir=cache)), ROWS)
    (message,) = caplog.messages
    assert str(cache) in message
    assert "No space left" in message
    assert_same(epoch(PreprocessedDataset(url, cache_dir=cache)), ROWS)


def test_a_cache_that_cannot_be_made_or_is_removed_does_not_stop_the_run(website, cache, caplog):
    saved = PreprocessedDataset(publish(website, ROWS), cache_dir=cache, cache_bytes=99 * PAGE)
    saved[0]
    shutil.rmtree(cache)
    assert_same(epoch(saved), ROWS)
    cache.touch()
    assert_same(epoch(PreprocessedDataset(saved.path, cache_dir=cache / "below a file")), ROWS)
    assert len(caplog.messages) == 2


RANKS = """
import os, signal, sys
from fuel_stream import PreprocessedDataset
from fuel_stream.storage import disk

def die(file, offset, data, write=disk.write):
    write(file, offset, data[: len(data) // 2])
    os.kill(os.getpid(), signal.SIGKILL)

def start(rank):
    if pid := os.fork():
        return pid
    saved = PreprocessedDataset(sys.argv[1], cache_dir=sys.argv[2], cache_bytes=int(sys.argv[3]))
    for (x,) in saved.stream(2, shuffle=True, rank=rank, world_size=3):
        assert (x - x[:, :1] == range(1 << 13)).all()
        if rank == 0:
            disk.write = die
    sys.exit()

for ranks in ([0], [1, 2]):
    print([os.waitpid(pid, 0)[1] for pid in list(map(start, ranks))], flush=True)
"""


def test_ranks_share_the_bound_and_outlive_one_that_is_killed_while_it_writes(
    website, cache, monkeypatch
):
    url = publish(website, ROWS)
    monkeypatch.setenv("FUEL_CACHE_BYTES", "0")
    command = [sys.executable, "-c", RANKS, url, cache, str(12 * PAGE)]
    result = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[3])
    assert result.stdout == "[9]\n[0, 0]\n", result.stderr
    assert 10 * PAGE <= used(cache) <= 12 * PAGE
    assert_same(PreprocessedDataset(url, cache_dir=cache)[:], (ROWS,))


def test_the_cache_travels_in_pickles_and_counts_in_no_fingerprint_or_checkpoint(website, cache):
    url = publish(website, ROWS)
    plain, cached = PreprocessedDataset(url), PreprocessedDataset(url, cache_dir=cache)
    assert describe(plain) == describe(cached)
    streams = [each.stream(4, shuffle="chunks", seed=0) for each in (plain, cached)]
    iterators = [stream.get_epoch_iterator() for stream in streams]
    assert_same(*map(next, iterators))
    assert iterators[0].tell() == iterators[1].tell()
    website.requests.clear()
    for dataset in (cached, IndexableDataset({"x": cached.indexables[0]})):
        assert_same(pickle.loads(pickle.dumps(dataset))[:], (ROWS,))
    assert not data_requests(website)


def test_a_save_does_not_take_the_cache_for_an_input(website, cache, tmp_path):
    url = publish(website, ROWS)

    def save():
        table = PreprocessedDataset(url, cache_dir=cache)
        rows = IndexableDataset({"row": np.arange(3)}).stream()
        preprocess_dataset(Mapping(rows, lambda item: table[item[0]]), tmp_path / "b.h5")
        return (tmp_path / "b.h5").stat().st_ino

    first = save()
    shutil.rmtree(cache)
    assert save() == first


@pytest.mark.parametrize(
    ("options", "error", "problem"),
    [
        ({"cache_bytes": 5}, ValueError, "give that too"),
        ({"cache_dir": True}, TypeError, "path of a folder, not True"),
        ({"cache_dir": ""}, ValueError, "on this machine"),
        ({"cache_dir": "s3://box/cache"}, ValueError, "on this machine"),
        ({"cache_dir": __file__}, ValueError, "is a file"),
        ({"cache_dir": "c", "cache_bytes": "1GB"}, TypeError, "cache_bytes must be a whole"),
        ({"cache_dir": "c", "cache_bytes": 0}, ValueError, "cache_bytes must be at least 1"),
        ({"cache_dir": "c", "path": "a.zarr"}, ValueError, "cache_dir is for URLs"),
    ],
)
def test_bad_arguments_are_refused_before_any_request(website, options, error, problem):
    with pytest.raises(error, match=problem):
        PreprocessedDataset(**{"path": f"{website.url}/a.zarr", **options})
    assert not website.requests


def test_the_folders_that_are_made_are_private(website, cache):
    PreprocessedDataset(publish(website, ROWS), cache_dir=cache / "deeper")[0]
    folders = [cache, *filter(Path.is_dir, cache.rglob("*"))]
    assert [folder.stat().st_mode & 0o777 for folder in folders] == [0o700] * 3


@pytest.mark.parametrize("most", [None, 1])
def test_many_stores_do_not_each_measure_all_the_others(website, cache, monkeypatch, most):
    for number in range(40):
        preprocess_dataset(IndexableDataset(np.array([number])), website.folder / f"{number}.zarr")
    scanned, access = [], os.access
    monkeypatch.setattr(os, "access", lambda *args: scanned.append(args) or access(*args))
    options = {"cache_dir": cache, "cache_bytes": most}
    stores = [PreprocessedDataset(f"{website.url}/{n}.zarr", **options) for n in range(40)]
    assert [store[0][0] for store in stores] == list(range(40))
    assert len(scanned) <= 12 * len(stores)
