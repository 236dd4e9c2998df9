import os
import sys

import h5py
import numpy as np
import pytest
import zarr

from fuel_stream.fingerprint import InputFile, content_digests, describe, files


def state(value):
    description = describe(value, files=False)
    assert description.unknown == ()
    paths = [path for paths in description.files for path in paths]
    return description.facts, content_digests(paths).tolist()


@pytest.fixture
def hashed(monkeypatch):
    """The files that are read to be hashed."""
    paths, real = [], files._file_digest
    monkeypatch.setattr(files, "_file_digest", lambda path: paths.append(path) or real(path))
    return paths


def write(folder, count):
    for i in range(count):
        (folder / str(i)).write_text(str(i))
    return [str(folder / str(i)) for i in range(count)]


def test_a_file_is_read_once_until_it_is_touched_or_edited(tmp_path, hashed):
    paths = write(tmp_path, 50)
    before = content_digests(paths).tolist()
    assert len(set(before)) == len(hashed) == 50
    hashed.clear()
    assert content_digests(paths[::-2]).tolist() == before[::-2]
    assert hashed == []
    os.utime(paths[3])
    status = os.stat(paths[4])
    (tmp_path / "4").write_text("7")
    os.utime(paths[4], ns=(status.st_atime_ns, status.st_mtime_ns))
    for _ in range(2):
        assert content_digests(paths).tolist() == [*before[:4], before[7], *before[5:]]
        assert hashed == paths[3:5]


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems have no XDG_CACHE_HOME")
def test_a_damaged_or_unwritable_cache_only_costs_time(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    paths = write(tmp_path, 50)
    before = content_digests(paths).tolist()
    tables = list((tmp_path / "cache/fuel_stream").iterdir())
    assert len(tables) > 2
    for size, table in enumerate(tables):
        table.write_bytes(table.read_bytes()[: 12 * size])
    assert content_digests(paths).tolist() == before
    monkeypatch.setenv("XDG_CACHE_HOME", paths[0])
    assert content_digests(paths).tolist() == before


def test_missing_files_pipes_and_huge_files_are_not_read(tmp_path, hashed, monkeypatch):
    monkeypatch.setattr(files, "LARGEST_HASHED", 0)
    os.mkfifo(tmp_path / "pipe")
    paths = [str(tmp_path / "gone"), str(tmp_path / "pipe"), *write(tmp_path, 1)]
    before = content_digests(paths).tolist()
    assert [digest == files.MISSING for digest in before] == [True, False, False]
    os.utime(paths[2], (1, 1))
    assert content_digests(paths)[2].tobytes() != before[2]
    assert hashed == []


def test_a_declared_folder_counts_by_the_names_and_contents_under_it(tmp_path):
    (inner := tmp_path / "a/inner").mkdir(parents=True)
    (inner / "x").write_text("1")
    (inner / "loop").symlink_to("..")
    before = state(InputFile(tmp_path / "a"))
    moved = (tmp_path / "a").rename(tmp_path / "b")
    assert state(InputFile(moved)) == before
    (moved / "inner/x").rename(moved / "inner/y")
    assert state(InputFile(moved)) != before


def test_declared_files_are_kept_in_order_and_apart_from_the_facts():
    lists = ([InputFile(f"/{name}") for name in names] for names in ("a", "cab"))
    few, many = (describe({"files": declared}, files=False) for declared in lists)
    assert few.facts == many.facts
    assert many.files == (("/c", "/a", "/b"),)


def test_the_names_of_declared_files_count_where_the_users_code_can_see_them():
    def holding(*paths):
        declared = list(map(InputFile, paths))
        return describe(lambda: declared, files=False).facts

    assert holding("/x/a", "/x/b") == holding("/y/a", "/y/b") != holding("/x/a", "/x/c")


def test_a_read_only_map_counts_by_its_file_and_the_part_viewed(tmp_path):
    np.save(path := tmp_path / "a.npy", np.zeros(10))
    mapped = np.load(path, mmap_mode="r")
    assert describe(np.asarray(mapped[2:])).files == ((str(path),),)
    assert describe(mapped[:5]) != describe(mapped[5:])
    assert describe(mapped.copy()) == describe(np.zeros(10))
    private = np.load(path, mmap_mode="c")
    before = describe(private)
    private[0] = 1
    assert describe(private) != before


def test_hdf5_counts_by_its_file_or_by_content_while_writable(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["a"] = file["b"] = np.zeros(3)
        before = describe(file)
        file["a"][1] = 1
        assert describe(file) != before
    with h5py.File(path) as file:
        assert describe(file["a"]) != describe(file["b"])
        assert describe(file["a"]).files == ((str(path),),)
    assert describe(file).unknown == ("a closed HDF5 file",)


@pytest.mark.parametrize("on_disk", [True, False])
def test_a_write_to_a_zarr_array_is_noticed(tmp_path, on_disk):
    group = zarr.open_group(tmp_path / "a.zarr" if on_disk else None, mode="w")
    array = group.create_array("x", shape=(4,), chunks=(2,), dtype="i4")
    before = [state(array), state(group)]
    array[3] = 1
    assert state(array) != before[0]
    assert state(group) != before[1]
