"""A pipeline whose work can be counted, a disk that fails on cue, and children that get killed."""

import errno
import os
import signal
import traceback
import warnings
from pathlib import Path

import numpy as np

from fuel_stream import PreprocessedDataset
from fuel_stream.datasets import IndexableDataset
from fuel_stream.storage import disk
from fuel_stream.transformers import Mapping

SOURCES = ("id", "vector", "text")


class Work:
    """Makes rows. Each takes one second on its own clock, which is the one that saves go by."""

    _transient = ("made", "seconds", "trouble")

    def __init__(self):
        self.made, self.seconds, self.trouble = [], 0.0, {}

    def __call__(self, item):
        row = int(item[0])
        self.trouble.pop(row, lambda: None)()
        self.made.append(row)
        self.seconds += 1
        # From row 1000 on, the vectors stop having one length.
        return np.arange(24 + (row >= 1000) * (row % 3)) + row, f"row {row}"

    def stream(self, rows):
        ids = IndexableDataset({"id": np.array(rows)})
        return Mapping(ids.stream(), self, add_sources=SOURCES[1:])


def raising(error):
    def trouble():
        raise error

    return trouble


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def fork(function):
    """Run a function in a child process, and give the child's id."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        if child := os.fork():
            return child
    status = 1
    try:
        function()
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def exit_code(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def killed(function):
    """Run a function in a child process, which must end by SIGKILL."""
    assert exit_code(fork(function)) == -signal.SIGKILL


def fill_disk():
    raise OSError(errno.ENOSPC, "No space left on device")


class Disk:
    """Numbers each write, sync and rename, and can meet `trouble` halfway through one.

    It also holds the order that a power cut demands: no rename makes a journal or a store
    current while anything that was written, or any folder of the store, is yet to be synced.
    """

    def __init__(self, monkeypatch):
        self._write, self._rename, self._exchange = disk.write, disk.rename, disk.exchange
        self.can_exchange = True
        for name in ("write", "sync", "rename", "exchange"):
            monkeypatch.setattr(disk, name, getattr(self, name))
        self.arm(None, None)

    def arm(self, step, trouble):
        self.steps, self._step, self._trouble = [], step, trouble
        self._unsynced = set()

    def _begin(self, kind, path=""):
        self.steps.append((kind, Path(path).name))
        if len(self.steps) - 1 == self._step:
            self._trouble()

    def write(self, file, offset, data):
        data = bytes(data)
        self._write(file, offset, data[: len(data) // 2])
        self._begin("write")
        self._write(file, offset, data)
        self._unsynced.add(os.fstat(file.fileno()).st_ino)

    def sync(self, path):
        self._begin("sync", path)
        self._unsynced.discard(path.stat().st_ino)

    def rename(self, source, target):
        self._begin("rename", target)
        if target.name == "journal" or ".partial" not in str(target):
            assert not self._unsynced, f"{target} is made current before its data is synced"
        self._rename(source, target)
        if "store" in target.parent.parts:
            self._unsynced.add(target.parent.stat().st_ino)

    def exchange(self, first, second):
        if not self.can_exchange:
            return False
        self._begin("rename", second)
        assert not self._unsynced, f"{second} is made current before its data is synced"
        return self._exchange(first, second)


def contents(path):
    """Give all that a store holds, in a form that can be compared."""
    try:
        splits = PreprocessedDataset(path, "train").splits
    except FileNotFoundError:
        return None
    result = {}
    for name in splits:
        saved = PreprocessedDataset(path, name)
        rows = [[np.asarray(value).tolist() for value in item] for item in saved.stream()]
        result[name] = dict(saved.spec), rows
    saved.verify()
    return result


def staging_of(path):
    return path.with_name(path.name + ".partial")
