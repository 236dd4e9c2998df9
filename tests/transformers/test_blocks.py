import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fuel_stream.datasets import IndexableDataset
from fuel_stream.schemes import ConstantScheme
from fuel_stream.testing import _compare
from fuel_stream.transformers import (
    Batch,
    Cast,
    FilterSources,
    Flatten,
    Mapping,
    Normalize,
    Rename,
    ScaleAndShift,
)

STAGES = [
    lambda stream: ScaleAndShift(stream, 1 / 255, -0.5),
    lambda stream: ScaleAndShift(stream, np.float32(3), 1),
    lambda stream: ScaleAndShift(stream, np.ones((1, 1)), 0),
    lambda stream: Cast(stream, "float32"),
    lambda stream: Cast(stream, ">f8", which_sources=stream.sources[:1]),
    lambda stream: Cast(stream, bool),
    Flatten,
    lambda stream: Normalize(stream, 3, 7),
    lambda stream: Rename(stream, {"x": "z"}, "ignore"),
    lambda stream: FilterSources(stream, stream.sources[:1]),
]


@given(
    stages=st.lists(st.sampled_from(STAGES), max_size=4),
    dtype=st.sampled_from(["u1", "f2", "f4", ">i4", "?"]),
    shape=st.sampled_from([(), (0,), (3,), (2, 3), (3, 100, 100)]),
    order=st.sampled_from("CF"),
    size=st.integers(1, 8),
)
def test_the_short_cut_equals_reading_one_by_one(stages, dtype, shape, order, size):
    values = np.random.default_rng(0).integers(0, 200, (7, *shape)).astype(dtype, order)

    def build():
        stream = IndexableDataset({"x": values, "y": np.arange(7)}).stream(shuffle=True)
        for stage in stages:
            stream = stage(stream)
        return stream

    fast = Batch(build(), ConstantScheme(size))
    plain = Batch(Mapping(build(), tuple), ConstantScheme(size))
    for _ in range(2):
        _compare(list(fast), list(plain), "The short cut")


def test_full_batches_take_one_read_and_are_the_callers_own(monkeypatch):
    values, requests = np.zeros((5, 2), "f4"), []
    dataset = IndexableDataset(values)
    read = dataset.get_data
    monkeypatch.setattr(dataset, "get_data", lambda _, r: requests.append(r) or read(None, r))
    for (batch,) in dataset.stream().pipe(Cast, "f4").pipe(Flatten).pipe(Batch, ConstantScheme(2)):
        batch += 1
    assert [np.size(request) for request in requests] == [2, 2, 1]
    assert not values.any()


def test_an_error_still_names_its_stage_and_example():
    stream = IndexableDataset(np.array([0, 1, 2, np.nan])).stream().pipe(Cast, int)
    with pytest.raises(ValueError, match="Cast, at item 3"):
        list(Batch(stream, ConstantScheme(2)))


def test_lists_are_not_scanned_to_start_an_epoch():
    dataset = IndexableDataset([1, 2])
    next(iter(Batch(dataset.stream(), ConstantScheme(2))))
    assert not dataset._scanned
