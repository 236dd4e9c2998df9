"""Merge: the rows that it pairs belong together, or the user hears of it."""

import itertools

import numpy as np
import pytest

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import IndexableDataset
from fuel_stream.samplers import ChunkSampler, DistributedSampler
from fuel_stream.streams import DataStream
from fuel_stream.transformers import Cast, Merge, Take, Unpack


def numbered(rows, width=1):
    return IndexableDataset({"x": np.repeat(np.arange(rows)[:, None], width, axis=1)})


def is_aligned(pairs):
    return all(np.array_equal(a[..., 0], b[..., 0]) for a, b in pairs)


def test_stores_with_other_blocks_are_refused_by_chunks_and_the_advice_works(tmp_path):
    stores = [
        preprocess_dataset(numbered(600, width).stream(100), tmp_path / f"{width}.h5")
        for width in (1, 2000)
    ]
    with pytest.raises(ValueError, match="wrong rows: streams 0 and 1 shuffle 600 rows"):
        Merge([Cast(store.stream(50, shuffle="chunks"), "float32") for store in stores], "ab")
    with pytest.raises(ValueError, match="wrong rows"):
        Merge([stores[0].stream(50, shuffle=True), stores[1].stream(50, shuffle="chunks")], "ab")
    assert is_aligned(Merge([store.stream(50, shuffle=True) for store in stores], "ab"))
    alike = [DataStream(s, ChunkSampler(600, 50, chunk_size=16, preload_nchunks=4)) for s in stores]
    assert is_aligned(Merge(alike, "ab"))
    unpaired = [store.stream(50, shuffle="chunks", seed=n) for n, store in enumerate(stores)]
    assert len(list(Merge(unpaired, "ab"))) == 12


@pytest.mark.parametrize("world_size", [1, 2])
def test_merge_refuses_exactly_the_chunk_samplers_whose_orders_differ(world_size):
    def stream(batch_size, chunk_size, runs):
        sampler = ChunkSampler(40, batch_size, chunk_size=chunk_size, preload_nchunks=runs)
        shared = DistributedSampler(sampler, rank=0, world_size=world_size)
        return Unpack(DataStream(numbered(40), shared))

    settings = list(itertools.product([2, 4], [2, 5, 40, 64], [2, 3, 20]))
    orders = {given: [int(x[0]) for (x,) in stream(*given)] for given in settings}
    for first, second in itertools.combinations(settings, 2):
        if orders[first] == orders[second]:
            Merge([stream(*first), stream(*second)], "ab")
        else:
            with pytest.raises(ValueError, match="wrong rows"):
                Merge([stream(*first), stream(*second)], "ab")


@pytest.mark.parametrize("batch_size", [None, 2])
def test_saving_a_merge_of_unequal_streams_names_both_lengths(tmp_path, batch_size):
    short, long = numbered(4).stream(batch_size), numbered(6).stream(batch_size)
    with pytest.warns(UserWarning, match="4 and 6 examples"):
        preprocess_dataset(Cast(Merge([short, long], "ab"), "int8"), tmp_path / "uneven.h5")
    cut = Take(long, 4 // (batch_size or 1))
    assert len(preprocess_dataset(Merge([short, cut], "ab"), tmp_path / "even.h5")) == 4
