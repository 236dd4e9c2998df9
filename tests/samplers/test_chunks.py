import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fuel_stream.samplers import ChunkSampler
from fuel_stream.streams import DataStream
from tests.samplers.helpers import Recording, batches, epoch, flat, over_rows, restored

sizes = st.integers(1, 12)


@settings(max_examples=80)
@given(st.integers(0, 9), st.integers(0, 70), sizes, sizes, sizes, st.booleans(), st.booleans())
def test_any_sizes_give_each_row_once_in_the_stated_batches(
    start, count, batch_size, chunk_size, nchunks, shuffle, drop_last
):
    rows = range(start, start + count)
    options = {"chunk_size": chunk_size, "preload_nchunks": nchunks, "shuffle": shuffle}
    sampler = ChunkSampler(rows, batch_size, drop_last=drop_last, **options)
    found = epoch(sampler)
    full, rest = divmod(count, batch_size)
    assert [*map(len, found)] == [batch_size] * full + [rest] * (rest > 0 and not drop_last)
    seen = flat(found)
    assert len(set(seen)) == len(seen)
    assert set(seen) <= set(rows)
    assert shuffle or seen == list(rows[: len(seen)])
    stream = over_rows(rows.stop, sampler)
    assert (stream.num_examples, stream.num_batches) == (len(seen), len(found))
    for load in sampler.sample(np.random.default_rng(0)):
        read = sum(run.stop - run.start for run in load.slices)
        assert read <= max(chunk_size * nchunks, batch_size) + rest * drop_last


@pytest.mark.parametrize("chunk_size", [10, 200])
def test_drop_last_loses_other_rows_in_each_epoch(chunk_size):
    sampler = ChunkSampler(103, 10, chunk_size=chunk_size, preload_nchunks=1, drop_last=True)
    lost = [frozenset(range(103)) - set(flat(epoch(sampler))) for _ in range(20)]
    assert {len(rows) for rows in lost} == {3}
    assert len(set(lost)) > 15


def test_runs_stay_in_line_with_blocks_while_the_short_one_moves():
    sampler = ChunkSampler(103, 1, chunk_size=10, preload_nchunks=1)
    places = {flat(epoch(sampler)).index(102) // 10 for _ in range(30)}
    assert len(places) > 5
    whole = ChunkSampler(103, 1, chunk_size=10, preload_nchunks=11)
    (load,) = whole.sample(np.random.default_rng(0))
    assert [run.start for run in load.slices] == list(range(0, 103, 10))


def test_rows_sorted_by_class_come_out_mixed():
    found = epoch(ChunkSampler(10_000, 64, chunk_size=100, preload_nchunks=20))
    assert np.mean([len({row // 1000 for row in rows}) for rows in found]) >= 7


def test_a_billion_rows_start_in_little_memory():
    tracemalloc.start()
    try:
        sampler = ChunkSampler(10**9, 64, chunk_size=10_000, preload_nchunks=8)
        first = list(next(sampler.get_request_iterator()))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(set(first)) == 64
    assert peak < 8 * 2**20


def test_restoring_reads_no_earlier_window():
    def build():
        return DataStream(Recording(1000), ChunkSampler(1000, 5, chunk_size=5, preload_nchunks=4))

    iterator = iter(build())
    for _ in range(181):
        next(iterator)
    stream = build()
    assert batches(restored(stream, iterator.state_dict())) == batches(iterator)
    assert len(flat(stream.dataset.reads)) == 100


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"examples": -1}, ValueError, "examples"),
        ({"examples": [1, 2]}, TypeError, "range"),
        ({"examples": range(0, 9, 2)}, ValueError, "neighbouring"),
        ({"examples": range(-1, 9)}, ValueError, "from 0 up"),
        ({"batch_size": 0}, ValueError, "batch_size"),
        ({"chunk_size": 0}, ValueError, "chunk_size"),
        ({"preload_nchunks": 1.5}, TypeError, "preload_nchunks"),
    ],
)
def test_bad_sizes_are_refused(change, error, message):
    good = {"examples": 9, "batch_size": 2, "chunk_size": 2, "preload_nchunks": 2}
    with pytest.raises(error, match=message):
        ChunkSampler(**{**good, **change})
