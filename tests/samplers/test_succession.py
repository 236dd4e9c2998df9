"""Shuffled streams that are built anew for each epoch."""

import json
from contextlib import closing

import numpy as np
import pytest

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import IndexableDataset
from fuel_stream.testing import assert_resumable
from fuel_stream.transformers import Mapping, Merge, MultiProcessing, Parallel, Prefetch, Take
from tests.samplers.helpers import batches

ENDINGS = {
    "plain": lambda stream: stream,
    "cut short": lambda stream: Take(stream, 3),
    "replayed": lambda stream: Mapping(stream, tuple, stateful=True),
    "in a thread": Prefetch,
    "in workers": lambda stream: Parallel(stream, 2, backend="thread"),
    "in a process": MultiProcessing,
}


def rows():
    return IndexableDataset(np.arange(200))


def epochs(stream, count=3):
    with closing(stream):
        return [batches(stream) for _ in range(count)]


@pytest.mark.parametrize("ending", ENDINGS.values(), ids=ENDINGS)
def test_a_new_stream_takes_the_next_order_and_its_state_restores_elsewhere(ending):
    data, expected = rows(), epochs(ending(rows().stream(20, shuffle=True)))
    assert epochs(ending(data.stream(20, shuffle=True)), 1) == expected[:1]
    with closing(ending(data.stream(20, shuffle=True))) as stream:
        iterator = iter(stream)
        assert batches([next(iterator)]) == expected[1][:1]
        state = json.loads(json.dumps(iterator.state_dict()))
    data = rows()
    with closing(ending(data.stream(20, shuffle=True))) as stream:
        (resumed := iter(stream)).load_state_dict(state)
        assert batches(resumed) == expected[1][1:]
    assert epochs(ending(data.stream(20, shuffle=True)), 1) == expected[2:]


def test_chunks_and_saved_batches_go_on_too(tmp_path):
    saved = preprocess_dataset(rows().stream(20), tmp_path / "a.h5")
    for data, size in (saved, None), (rows(), 20):
        assert len({str(batches(data.stream(size, shuffle="chunks"))) for _ in range(3)}) == 3


def test_a_seed_a_peek_and_a_save_leave_the_order_alone(tmp_path):
    data, expected = rows(), epochs(rows().stream(20, shuffle=True))
    assert (
        batches(data.stream(20, shuffle=True, seed=3))
        == epochs(data.stream(20, shuffle=True, seed=3))[0]
    )
    next(iter(data.stream(20, shuffle=True)))
    for number, name in enumerate(["a.h5", "a.h5", "b.h5"]):
        saved = preprocess_dataset(data.stream(20, shuffle=True), tmp_path / name)
        assert batches(saved.stream()) == expected[0]
        assert batches(data.stream(20, shuffle=True)) == expected[number]
    assert_resumable(lambda: data.stream(100, shuffle=True))


def test_streams_that_are_read_side_by_side_stay_in_line():
    left, right = rows(), rows()
    for _ in range(2):
        pairs = zip(left.stream(20, shuffle=True), right.stream(20, shuffle=True), strict=False)
        assert all(np.array_equal(*pair) for pair in pairs)
    list(left.stream(20, shuffle=True))
    merged = Merge([left.stream(20, shuffle=True), right.stream(20, shuffle=True)], ["a", "b"])
    assert all(np.array_equal(*pair) for pair in merged)


def test_on_several_ranks_the_stream_must_be_built_once():
    data = rows()
    for rank in range(2):
        list(data.stream(20, shuffle=True, rank=rank, world_size=2))
    with pytest.raises(ValueError, match="Build the stream once"):
        list(data.stream(20, shuffle=True, rank=0, world_size=2))
