import os
import sys

import numpy as np
import pytest

from fuel_stream.datasets import IndexableDataset
from tests.pytorch.test_stream import TorchStream, loader, pytestmark  # noqa: F401


@pytest.mark.skipif(sys.platform != "linux", reason="Counts descriptors in /proc.")
def test_a_ragged_batch_from_workers_holds_a_descriptor_for_each_source():
    tokens = [np.arange(row % 7, dtype="int32") for row in range(512)]
    boxes = [np.full((row % 3, 2), row, "float32") for row in range(512)]
    stream = IndexableDataset({"tokens": tokens, "boxes": boxes}).stream(256)
    before = len(os.listdir("/proc/self/fd"))
    found = list(loader(TorchStream(stream), 2))
    assert len(os.listdir("/proc/self/fd")) - before < 20
    for source, expected in enumerate([tokens, boxes]):
        values = [row.numpy() for batch in found for row in batch[source]]
        for value, row in zip(values, expected, strict=True):
            np.testing.assert_array_equal(value, row, strict=True)
