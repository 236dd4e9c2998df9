"""Saves on file systems that lack something. Each lack is simulated at the system call."""

import errno
import fcntl
import os
import stat
from pathlib import Path

import numpy as np
import psutil
import pytest

from fuel_stream import PreprocessedDataset, preprocess_dataset
from fuel_stream.datasets import IndexableDataset
from fuel_stream.exceptions import StoreBusyError, StoreError
from fuel_stream.storage import disk
from fuel_stream.storage.containers import hdf5
from tests.preprocess.faults import die, killed, raising, staging_of
from tests.stores import every_format

pytestmark = pytest.mark.usefixtures("small_blocks")


def save(path, rows, **options):
    return preprocess_dataset(IndexableDataset(np.array(rows)), path, **options)


def rows_of(path):
    return PreprocessedDataset(path)[:][0].tolist()


def failing(number):
    return lambda *_: raising(OSError(number, os.strerror(number)))()


def is_in_use(path):
    """Tell whether this process has a file, or any in a folder, open or mapped."""
    process = psutil.Process()
    used = [Path(file.path) for file in (*process.open_files(), *process.memory_maps(False))]
    return any(file.is_relative_to(path) for file in used)


@pytest.fixture
def windows(monkeypatch):
    replace = os.replace

    def replace_unless_in_use(source, target):
        if is_in_use(source) or is_in_use(target):
            raise PermissionError(errno.EACCES, "Access is denied", str(target))
        replace(source, target)

    monkeypatch.setattr(os, "replace", replace_unless_in_use)
    monkeypatch.setattr(disk, "exchange", lambda *_: False)


@every_format
@pytest.mark.parametrize("if_exists", ["overwrite", "refresh", "append"])
@pytest.mark.slow
def test_a_store_is_replaced_where_open_files_cannot_be_renamed(path, if_exists, request):
    save(path, range(100))
    request.getfixturevalue("windows")
    save(path, range(20), if_exists=if_exists)
    assert rows_of(path) == [*range(100 * (if_exists == "append")), *range(20)]


@pytest.mark.parametrize("suffix", [".h5"])
def test_a_reader_that_blocks_an_append_is_named_and_no_work_is_lost(path, work, request):
    reader = preprocess_dataset(work.stream([0]), path)
    request.getfixturevalue("windows")
    with pytest.raises(PermissionError, match="close that and make the same call"):
        preprocess_dataset(work.stream([1]), path, if_exists="append")
    del reader
    assert len(preprocess_dataset(work.stream([1]), path, if_exists="append")) == 2
    assert work.made == [0, 1]


@pytest.mark.parametrize("suffix", [".zarr"])
def test_a_store_that_is_being_read_is_replaced_where_open_files_cannot_be_removed(
    path, monkeypatch, caplog
):
    def unlink_unless_in_use(name, *, dir_fd=None):
        folder = "" if dir_fd is None else os.readlink(f"/proc/self/fd/{dir_fd}")
        if Path(name).name == "0" and is_in_use(Path(folder, name)):
            raise OSError(errno.EBUSY, "Device or resource busy")
        unlink(name, dir_fd=dir_fd)

    reader, unlink = save(path, range(3)), os.unlink
    assert reader[2] == (2,)
    monkeypatch.setattr(os, "unlink", unlink_unless_in_use)
    monkeypatch.setattr(disk, "exchange", lambda *_: False)
    for rows in ([5], [6]):
        save(path, rows, if_exists="overwrite")
        assert rows_of(path) == rows
    assert "still in use" in caplog.text
    del reader
    save(path, [6])
    assert not staging_of(path).exists()


@pytest.mark.parametrize("suffix", [".records"])
@pytest.mark.parametrize("number", [errno.ENOLCK, errno.EOPNOTSUPP])
def test_without_flock_a_save_warns_and_still_keeps_others_out(path, work, monkeypatch, number):
    def save_another():
        with pytest.raises(StoreBusyError, match=r"remove .*softlock"):
            save(path, [7])

    def save_rows():
        return preprocess_dataset(work.stream(range(4)), path, commit_interval=0)

    monkeypatch.setattr(fcntl, "flock", failing(number))
    with pytest.warns(UserWarning, match="cannot be locked with flock"):  # noqa: PT031
        work.trouble[1] = die
        killed(save_rows)
        work.trouble = {2: save_another}
        assert len(save_rows()) == 4
    assert not work.trouble
    assert not staging_of(path).exists()


@every_format
@pytest.mark.parametrize("kind", ["folders", "files"])
def test_without_fsync_a_save_warns(path, monkeypatch, kind):
    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode) == (kind == "folders"):
            failing(errno.EINVAL)()

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.warns(UserWarning, match=f"cannot sync {kind}"):
        save(path, range(3), commit_interval=0)
    assert rows_of(path) == [0, 1, 2]


@pytest.mark.parametrize("suffix", [".h5"])
def test_a_sync_that_fails_stops_the_save(path, monkeypatch):
    monkeypatch.setattr(os, "fsync", failing(errno.EIO))
    with pytest.raises(OSError, match="Input/output"):
        save(path, range(3))
    assert not path.exists()


@pytest.mark.parametrize("is_supported", [True, False])
def test_macos_is_asked_to_empty_the_drives_cache(tmp_path, monkeypatch, is_supported):
    def control(_, command):
        calls.append(command)
        if not is_supported:
            failing(errno.ENOTSUP)()

    calls = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    monkeypatch.setattr(os, "fsync", lambda _: calls.append("fsync"))
    disk.sync(tmp_path)
    assert calls == ([51] if is_supported else [51, "fsync"])


@pytest.mark.parametrize("suffix", [".h5"])
def test_a_store_that_cannot_be_read_back_replaces_nothing(path, monkeypatch):
    save(path, range(3))
    monkeypatch.setattr(hdf5, "_chunk_offset_error", lambda: 8)
    with pytest.raises(StoreError, match="cannot be read back"):
        save(path, range(5), if_exists="overwrite", compression="gzip")
    assert rows_of(path) == [0, 1, 2]
