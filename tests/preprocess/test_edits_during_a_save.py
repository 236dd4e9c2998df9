"""A store never holds rows under the digest of other content than they came from."""

import contextlib
import io
import os
import tarfile

import h5py
import numpy as np
import pytest
import zarr

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import (
    FileDataset,
    IndexableDataset,
    JSONLinesDataset,
    ParquetDataset,
    TarDataset,
    TextFile,
)
from fuel_stream.exceptions import StoreError
from fuel_stream.transformers import Mapping
from tests.preprocess.faults import die, killed
from tests.preprocess.folders import lines

CHANGED = "changed while the save was running"


class Meddler:
    """Passes items on, and does what `at` holds for the number of a call."""

    _transient = ("at", "calls")

    def __init__(self, at=()):
        self.at, self.calls = dict(at), 0

    def __call__(self, item):
        self.at.pop(self.calls, lambda: None)()
        self.calls += 1
        return item


def write_tar(path, words):
    with tarfile.open(path, "w") as tar:
        for word in words:
            tar.addfile(tarfile.TarInfo(f"{word}.txt"), io.BytesIO())


def write_parquet(path, words):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    pq.write_table(pa.table({"text": list(words)}), path)


# How to write a file of one-letter words, and how to read such files.
FORMATS = {
    "lines": (lambda path, words: path.write_text(lines(*words)), JSONLinesDataset),
    "text": (
        lambda path, words: path.write_text("\n".join(words)),
        lambda paths: TextFile(paths, {c: ord(c) for c in "abcdX"}, None, None, None),
    ),
    "tar": (write_tar, TarDataset),
    "parquet": (write_parquet, ParquetDataset),
    "whole files": (lambda path, words: path.write_text(words), FileDataset),
}


class Shards:
    def __init__(self, folder, format="lines", contents="abcd"):
        self._write, self._open = FORMATS[format]
        self.paths = [folder / f"shard{number}" for number in range(len(contents))]
        self.store = folder / "saved.h5"
        for number, words in enumerate(contents):
            self.write(number, words)

    def write(self, number, words):
        self._write(self.paths[number], words)

    def save(self, meddler=None, shuffle=False, **options):
        stream = self._open(self.paths).stream(shuffle=shuffle, seed=0 if shuffle else None)
        stream = stream.pipe(Mapping, meddler or Meddler())
        return preprocess_dataset(stream, self.store, **{"commit_interval": 0, **options})

    def assert_saves_what_is_there(self, meddler=None, **options):
        rows = list(self.save(meddler, **options))
        np.testing.assert_equal(rows, list(self._open(self.paths).stream()))


@pytest.mark.parametrize("commit_interval", [0, 100])
@pytest.mark.parametrize("format", FORMATS)
def test_a_file_that_is_edited_before_it_is_read_stops_the_save(format, commit_interval, tmp_path):
    shards = Shards(tmp_path, format)
    with pytest.raises(StoreError, match=f"shard2 {CHANGED}"):
        shards.save(Meddler({0: lambda: shards.write(2, "X")}), commit_interval=commit_interval)
    shards.assert_saves_what_is_there()


@pytest.mark.parametrize("options", [{}, {"fingerprint": "v1"}])
def test_an_empty_shard_does_not_inherit_the_rows_of_one_that_was_filled(options, tmp_path):
    shards = Shards(tmp_path, contents=["a", "b", ""])
    with pytest.raises(StoreError, match=f"shard2 {CHANGED}"):
        shards.save(Meddler({0: lambda: shards.write(2, "X")}), **options)
    shards.paths.append(tmp_path / "shard3")
    shards.write(3, "")
    shards.assert_saves_what_is_there(if_exists="update", **options)


def test_a_file_that_is_put_back_with_its_old_time_leaves_no_rows(tmp_path):
    shards = Shards(tmp_path)
    before = shards.paths[2].stat()

    def put_back():
        shards.write(2, "c")
        os.utime(shards.paths[2], ns=(before.st_atime_ns, before.st_mtime_ns))

    with pytest.raises(StoreError, match=f"shard2 {CHANGED}"):
        shards.save(Meddler({0: lambda: shards.write(2, "X"), 2: put_back}))
    shards.assert_saves_what_is_there()


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_killed_save_has_committed_no_rows_of_an_edited_file(shuffle, tmp_path):
    shards = Shards(tmp_path, "whole files")

    def run():
        edit = Meddler({1: lambda: [shards.write(number, "X") for number in range(4)], 3: die})
        with contextlib.suppress(StoreError):
            shards.save(edit, shuffle)
        die()

    killed(run)
    Shards(tmp_path, "whole files")
    assert sorted(data for _, data in shards.save(shuffle=shuffle)) == [b"a", b"b", b"c", b"d"]


def test_an_update_stops_too_and_leaves_the_old_store(tmp_path):
    shards = Shards(tmp_path, contents=["a", "b", "c", "d"])
    shards.save()
    shards.write(0, "bbbbbbbb")
    shards.write(3, "c")
    with pytest.raises(StoreError, match=f"shard3 {CHANGED}"):
        shards.save(Meddler({0: lambda: shards.write(3, "X")}), if_exists="update")
    shards.write(3, "c")
    shards.assert_saves_what_is_there(if_exists="update")


@pytest.mark.parametrize("split", ["train", "other"])
def test_an_append_stops_too(split, tmp_path):
    shards = Shards(tmp_path)
    preprocess_dataset({split: JSONLinesDataset(shards.paths).stream()}, shards.store)
    with pytest.raises(StoreError, match=f"shard2 {CHANGED}"):
        shards.save(Meddler({0: lambda: shards.write(2, "X")}), if_exists="append")


def test_a_touch_costs_only_the_work_since_the_last_commit(tmp_path):
    shards = Shards(tmp_path, contents=["aaaa", "bbbb", "cccc"])
    with pytest.raises(StoreError, match=CHANGED):
        shards.save(Meddler({10: lambda: [path.touch() for path in shards.paths]}))
    shards.assert_saves_what_is_there(meddler := Meddler())
    assert meddler.calls == 3


def test_a_file_may_change_once_all_its_rows_are_committed(tmp_path):
    shards = Shards(tmp_path)
    assert shards.save(Meddler({3: lambda: shards.write(0, "X")}))[0][0] == "a"
    assert shards.save(if_exists="update").last_update == (3, 1, 1)
    shards.assert_saves_what_is_there()


def test_each_file_is_looked_at_about_once_however_many_commits_there_are(tmp_path, monkeypatch):
    shards = Shards(tmp_path, "whole files", "a" * 30)
    stat, seen = os.stat, []

    def counted(path, **options):
        seen.append(str(path))
        return stat(path, **options)

    shards.save(Meddler({0: lambda: monkeypatch.setattr(os, "stat", counted)}))
    assert max(seen.count(str(path)) for path in shards.paths) <= 3


def mapped(path, mode):
    np.save(path := path.with_suffix(".npy"), np.zeros(4))
    return np.load(path, mmap_mode=mode), lambda: np.save(path, np.ones(4))


def in_hdf5(path):
    for name, value in ((path, 0), (other := path.with_name("other"), 1)):
        with h5py.File(name, "w") as file:
            file["x"] = np.full(4, value)
    return h5py.File(path)["x"], lambda: path.write_bytes(other.read_bytes())


def in_zarr(path):
    # Chunks of the fill value have no files, so the edit only adds some.
    array = zarr.create_array(path, shape=(4,), chunks=(1,), dtype="f8")
    return zarr.open_array(path, mode="r"), lambda: array.set_basic_selection(..., 1)


ARRAYS = {
    "memory map": lambda path: mapped(path, "r"),
    "writable memory map": lambda path: mapped(path, "r+"),
    "hdf5": in_hdf5,
    "zarr": in_zarr,
}


@pytest.mark.parametrize("kind", ARRAYS)
def test_an_array_that_is_edited_stops_the_save(kind, tmp_path):
    array, edit = ARRAYS[kind](tmp_path / "input")
    stream = IndexableDataset(array).stream().pipe(Mapping, Meddler({1: edit}))
    with pytest.raises(StoreError, match=f"input.* {CHANGED}"):
        preprocess_dataset(stream, tmp_path / "saved.h5")


def test_so_does_an_array_that_a_function_holds_beside_parts(tmp_path):
    array, edit = mapped(tmp_path / "input", "r")
    stream = JSONLinesDataset(Shards(tmp_path).paths).stream().pipe(Mapping, Meddler({1: edit}))
    with pytest.raises(StoreError, match=f"input.npy {CHANGED}"):
        preprocess_dataset(stream.pipe(Mapping, lambda row: (row[0], array[0])), tmp_path / "s.h5")
