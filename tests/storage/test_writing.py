"""The short cuts between a stream and the disk, which may change nothing but speed."""

import pickle
import time

import numpy as np
import pytest

from fuel_stream import PreprocessedDataset, preprocess_dataset
from fuel_stream.datasets import IndexableDataset
from fuel_stream.exceptions import IncompleteStoreError, SpecError
from fuel_stream.storage import disk
from fuel_stream.storage.manifest import Manifest
from fuel_stream.storage.writing.write_buffer import PAGE_BYTES
from fuel_stream.transformers import Mapping
from tests.stores import Items, assert_same, every_format, saved

FEATURES = np.random.default_rng(0).integers(0, 256, (3000, 3001), np.uint8)


@pytest.fixture
def writes(monkeypatch):
    """The offset and size of each write."""
    spans, write = [], disk.write

    def noted(file, offset, data):
        spans.append((offset, memoryview(data).nbytes))
        write(file, offset, data)

    monkeypatch.setattr(disk, "write", noted)
    return spans


@every_format
@pytest.mark.parametrize("batch_size", [None, 7, 1000])
def test_large_data_is_written_once_and_in_whole_huge_pages(path, writes, batch_size):
    saved = preprocess_dataset(IndexableDataset(FEATURES).stream(batch_size), path)
    np.testing.assert_array_equal(saved[:][0], FEATURES)
    assert sum(size for _, size in writes) < 1.1 * FEATURES.nbytes
    assert {(page * PAGE_BYTES, PAGE_BYTES) for page in (1, 2, 3)} <= set(writes)


@every_format
@pytest.mark.parametrize("width", [70_000, 70_001])
def test_large_rows_are_gathered_like_small_ones(path, width):
    features, rows = FEATURES.ravel()[: 9 * width].reshape(9, -1), [8, 0, 3, 3]
    assert_same(saved(IndexableDataset(features), path)[rows], (features[rows],))


def outcome(items, path, **options):
    try:
        return list(saved(Items(items, ("x", "y")), path, **options))
    except SpecError as error:
        return str(error)


USUAL = [3, 0.1, True, np.float32("nan"), np.array(3), np.arange(3, dtype=">i2"), np.ones((2, 1))]
USUAL += [np.datetime64(1, "s")]
ODD = [
    *USUAL,
    np.datetime64(1, "ms"),
    2**63,
    2**70,
    np.ones(1),
    np.ones((1, 2)),
    np.ma.array([1, 2, 3]),
    "a",
    None,
]


@every_format
@pytest.mark.parametrize("usual", USUAL, ids=repr)
@pytest.mark.slow
def test_gathered_examples_are_saved_as_single_ones_are(quick_path, suffix, usual):
    for number, odd in enumerate(ODD):
        items = [(odd if row == 12 else usual, row) for row in range(16)]
        gathered = outcome(items, quick_path / f"gathered{number}{suffix}")
        # A commit after every item leaves none to gather.
        single = outcome(items, quick_path / f"single{number}{suffix}", commit_interval=0)
        assert_same(gathered, single)


@pytest.mark.slow
def test_a_failure_loses_no_gathered_example(quick_path):
    def fail_once(example):
        calls.append(example[0])
        # A save that fails within a second keeps nothing.
        time.sleep(len(calls) == 1)
        assert len(calls) != 40
        return example

    calls, path = [], quick_path / "a.zarr"
    stream = IndexableDataset(np.arange(50)).stream().pipe(Mapping, fail_once, stateful=False)
    with pytest.raises(AssertionError):
        preprocess_dataset(stream, path, fingerprint="1")
    with pytest.raises(IncompleteStoreError, match="39 of 50"):
        PreprocessedDataset(path)
    assert saved(stream, path, fingerprint="1")[:][0].tolist() == list(range(50))


@every_format
def test_a_save_reads_its_manifest_no_more_often_for_having_many_splits(path, monkeypatch):
    parsed, from_json = [], Manifest.from_json
    monkeypatch.setattr(Manifest, "from_json", lambda data: parsed.append(1) or from_json(data))
    splits = preprocess_dataset({str(n): IndexableDataset(np.array([n])) for n in range(9)}, path)
    assert len(parsed) == 2
    assert [pickle.loads(pickle.dumps(split))[0][0] for split in splits.values()] == [*range(9)]
