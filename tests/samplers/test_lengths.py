import numpy as np
import pytest

from fuel_stream.samplers import DistributedSampler, LengthSampler
from fuel_stream.testing import assert_resumable
from tests.samplers.helpers import batches, epoch, flat, over_rows, restored

LENGTHS = np.random.default_rng(0).integers(0, 60, 300)


def on_ranks(world_size, lengths=LENGTHS, **options):
    samplers = (
        DistributedSampler(LengthSampler(lengths, 200), rank=r, world_size=world_size, **options)
        for r in range(world_size)
    )
    return [over_rows(len(lengths), sampler) for sampler in samplers]


def test_batches_fit_the_budget_with_little_padding_and_change_each_epoch():
    sampler = LengthSampler(LENGTHS, 200, seed=1)
    first, second = epoch(sampler), epoch(sampler)
    sizes = [len(rows) * LENGTHS[rows].max() for rows in first]
    assert sorted(flat(first)) == sorted(flat(second)) == list(range(300))
    assert max(sizes) <= 200
    assert sum(sizes) < 1.05 * LENGTHS.sum()
    assert np.mean(sizes) > 160
    assert set(map(frozenset, first)) != set(map(frozenset, second))
    assert sampler.stated_counts() == (300, len(first))
    assert epoch(LengthSampler(LENGTHS, 200, seed=1)) == first


@pytest.mark.parametrize("world_size", [2, 3, 7, 64])
def test_ranks_take_equal_steps_and_see_each_example_once(world_size):
    streams = on_ranks(world_size)
    shares = [batches(stream) for stream in streams]
    assert {len(share) for share in shares} == {streams[0].num_batches}
    assert sorted(flat(flat(shares))) == list(range(300))
    assert all(len(rows) > 0 and len(rows) * LENGTHS[rows].max() <= 200 for rows in flat(shares))


@pytest.mark.parametrize("drop_last", [False, True])
def test_an_epoch_goes_on_with_another_number_of_ranks(drop_last):
    before = [iter(stream) for stream in on_ranks(7, drop_last=drop_last)]
    seen = batches(map(next, before * 3))
    after = [batches(restored(s, before[0].state_dict())) for s in on_ranks(1, drop_last=drop_last)]
    assert sorted(flat(seen + flat(after))) == list(range(300))
    assert_resumable(lambda: on_ranks(2, LENGTHS[:30], drop_last=drop_last)[1])


@pytest.mark.parametrize(
    ("lengths", "max_tokens", "message"),
    [
        ([1, 9, 12], 8, r"2 example.* example 1, of length 9\. Raise max_tokens to 12"),
        ([1, -1], 8, "number 1 is -1"),
        ([1.5], 8, "whole number"),
        ([1], 0, "max_tokens must be at least 1"),
    ],
)
def test_bad_input_is_refused(lengths, max_tokens, message):
    with pytest.raises(ValueError, match=message):
        LengthSampler(lengths, max_tokens)


def test_too_few_examples_for_the_ranks_are_refused():
    with pytest.raises(ValueError, match="drop_last"):
        on_ranks(2, [200] * 3)


@pytest.mark.parametrize("rows", [299, 301])
def test_the_lengths_of_another_dataset_are_refused(rows):
    sampler = LengthSampler(LENGTHS, 200)
    for scheme in (sampler, DistributedSampler(sampler, rank=0, world_size=2)):
        with pytest.raises(ValueError, match=f"has 300 lengths, but .* has {rows} examples"):
            iter(over_rows(rows, scheme))
