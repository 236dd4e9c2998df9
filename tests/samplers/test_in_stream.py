import numpy as np
import pytest

from fuel_stream.datasets import IndexableDataset, IterableDataset
from fuel_stream.samplers import ChunkSampler, DistributedSampler
from fuel_stream.schemes import SequentialScheme
from fuel_stream.streams import DataStream
from fuel_stream.testing import assert_resumable

DATASET = IndexableDataset(np.arange(40))


def sampler():
    return ChunkSampler(40, 4, chunk_size=2, preload_nchunks=4, seed=1)


def rows(stream):
    return [row for (batch,) in stream for row in batch.tolist()]


def test_a_sampler_or_scheme_takes_the_place_of_the_batch_size(tmp_path):
    for dataset in DATASET, DATASET.stream(7).save(tmp_path / "store.zarr"):
        assert rows(dataset.stream(sampler())) == rows(DataStream(DATASET, sampler()))
        assert rows(dataset.stream(SequentialScheme(10, 3))) == list(range(10))
    assert_resumable(lambda: DATASET.stream(sampler()))


def test_a_new_stream_goes_on_to_the_samplers_next_epoch():
    own, stream = sampler(), DataStream(DATASET, sampler())
    assert [rows(DATASET.stream(own)) for _ in "ab"] == [rows(stream) for _ in "ab"]


def test_ranks_share_what_a_checkpoint_of_one_rank_leaves():
    iterator, own = iter(DATASET.stream(sampler())), sampler()
    seen = next(iterator)[0].tolist()
    for rank in 0, 1:
        rest = iter(DATASET.stream(own, rank=rank, world_size=2))
        rest.load_state_dict(iterator.state_dict())
        seen += rows(rest)
    assert sorted(seen) == list(range(40))


@pytest.mark.parametrize(
    ("dataset", "scheme", "options", "message"),
    [
        (DATASET, sampler(), {"shuffle": True, "seed": 0}, "shuffle or seed"),
        (DATASET, sampler(), {"drop_last": True, "examples": True}, "drop_last or examples"),
        (DATASET, SequentialScheme(4, 2), {"world_size": 2}, "between ranks"),
        (DATASET, DistributedSampler(sampler()), {"world_size": 2}, "its own rank"),
        (IterableDataset([1]), sampler(), {}, "in order"),
    ],
)
def test_options_that_clash_raise(dataset, scheme, options, message):
    with pytest.raises(ValueError, match=message):
        dataset.stream(scheme, **options)
