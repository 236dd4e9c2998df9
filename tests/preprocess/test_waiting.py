import os
import time

import numpy as np
import pytest

from fuel_stream import PreprocessedDataset, preprocess_dataset
from fuel_stream.datasets import IndexableDataset
from fuel_stream.exceptions import StoreBusyError
from fuel_stream.storage.staging import Staging
from fuel_stream.transformers import Mapping
from tests.preprocess.faults import die, exit_code, fork


@pytest.fixture
def suffix():
    return ".records"


class Logged:
    """Notes each row that any process computes, and holds the first until all have started."""

    _transient = ("log", "dies_at", "ranks")

    def __init__(self, log, ranks, dies_at=None):
        self.log, self.ranks, self.dies_at = log, ranks, dies_at

    def __call__(self, item):
        while os.fstat(self.ranks).st_size < 3:
            time.sleep(0.01)
        os.write(self.log, bytes([item[0]]))
        if os.fstat(self.log).st_size == self.dies_at:
            die()
        return item


def launch(path, monkeypatch, dies_at=None, **options):
    """Save on three ranks. Give their exit codes, and the rows that they computed."""
    log, ranks = (os.open(path.with_name(n), os.O_CREAT | os.O_APPEND | os.O_RDWR) for n in "lr")
    enter = Staging.__enter__

    def rank():
        def first_try(staging):
            Staging.__enter__ = enter
            os.write(ranks, b".")
            return enter(staging)

        Staging.__enter__ = first_try
        stream = IndexableDataset(np.arange(8)).stream().pipe(Mapping, Logged(log, ranks, dies_at))
        saved = preprocess_dataset(stream, path, commit_interval=0, **options)
        assert saved[:][0].tolist()[-8:] == list(range(8))

    monkeypatch.setenv("WORLD_SIZE", "3")
    codes = sorted(map(exit_code, [fork(rank) for _ in range(3)]))
    os.close(log), os.close(ranks)
    return codes, list(path.with_name("l").read_bytes())


@pytest.mark.parametrize("if_exists", ["reuse", "refresh", "update", "overwrite", "append"])
def test_one_rank_builds_and_the_others_reuse(if_exists, path, monkeypatch):
    if if_exists != "reuse":
        preprocess_dataset(IndexableDataset(np.arange(2)), path)
    assert launch(path, monkeypatch, if_exists=if_exists) == ([0, 0, 0], list(range(8)))
    assert len(PreprocessedDataset(path)) == 8 + 2 * (if_exists == "append")


def test_another_rank_takes_over_from_a_builder_that_dies(path, monkeypatch):
    assert launch(path, monkeypatch, dies_at=6) == ([-9, 0, 0], [0, 1, 2, 3, 4, 5, 4, 5, 6, 7])


@pytest.mark.parametrize(("ranks", "wait"), [("1", None), ("2", False), ("2", 0), ("1", 0.1)])
def test_a_save_that_may_not_wait_any_longer_is_busy(ranks, wait, path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", ranks)
    with Staging(path), pytest.raises(StoreBusyError, match="wait=True"):
        preprocess_dataset(IndexableDataset([1]), path, wait=wait)


@pytest.mark.parametrize("wait", [-1, "yes", float("nan")])
def test_a_wait_that_is_no_time_is_refused(wait, path):
    with pytest.raises(ValueError, match="wait must be"):
        preprocess_dataset(IndexableDataset([1]), path, wait=wait)
