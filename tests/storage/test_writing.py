"""How bytes reach the disk, where that decides speed and not contents."""

import numpy as np
import pytest

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import IndexableDataset
from fuel_stream.storage import disk
from fuel_stream.storage.writing.outbox import PAGE_BYTES
from tests.stores import every_format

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
