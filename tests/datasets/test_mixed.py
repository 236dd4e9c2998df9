import tracemalloc

import numpy as np
import pytest

from fuel_stream.datasets import IndexableDataset, MixedDataset
from fuel_stream.testing import assert_resumable


def mixed(sizes, weights, count, **options):
    """Mix datasets in which row r of number d holds 1000 d + r."""
    parts = [IndexableDataset(1000 * d + np.arange(size)) for d, size in enumerate(sizes)]
    return MixedDataset(parts, weights, count, **options)


@pytest.mark.parametrize(
    ("sizes", "weights", "count", "counts"),
    [
        ([900, 20], [0.7, 0.3], 1000, (700, 300)),
        ([7, 7, 7], [1, 1, 1], 100, (34, 33, 33)),
        ([1, 0, 50, 9, 3], [5, 0, 1, 30, 4], 400, (50, 0, 10, 300, 40)),
        ([10], [2], 25, (25,)),
    ],
)
def test_shares_are_exact_repeats_are_even_and_datasets_are_spread(sizes, weights, count, counts):
    mix = mixed(sizes, weights, count)
    (values,) = mix[:]
    assert mix.counts == counts
    assert [mix[row][0] for row in range(-5, 5)] == [*values[-5:], *values[:5]]
    for number, size in enumerate(sizes):
        is_own = values // 1000 == number
        assert is_own.sum() == counts[number]
        assert np.abs(is_own.cumsum() - np.arange(1, count + 1) * is_own.mean()).max() <= 1.5
        assert not size or np.ptp(np.bincount(values[is_own] % 1000, minlength=size)) <= 1


def test_each_pass_and_each_seed_has_an_order_of_its_own():
    first, second = mixed([50], [1], 100, seed=0)[:][0].reshape(2, 50).tolist()
    assert first != second
    assert sorted(first) == sorted(second) == list(range(50))
    assert mixed([50], [1], 50, seed=0)[:][0].tolist() == first
    assert mixed([50], [1], 50, seed=1)[:][0].tolist() not in (first, second)


def test_a_shuffled_epoch_is_the_whole_mix_and_resumes():
    mix = mixed([5, 9], [1, 2], 30)
    stream = mix.stream(4, shuffle=True)
    first, second = (np.concatenate([rows for (rows,) in stream]).tolist() for _ in range(2))
    assert first != second
    assert sorted(first) == sorted(second) == sorted(mix[:][0])
    assert_resumable(lambda: mix.stream(4, shuffle=True, rank=1, world_size=2))


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("count", [10**9, 10**13])
def test_a_huge_mix_is_streamed_and_resumed_on_other_ranks_in_little_memory(count, shuffle):
    mix = mixed([900, 20], [0.7, 0.3], count)
    iter(mixed([1], [1], 1).stream()).state_dict()
    tracemalloc.start()
    try:
        before = iter(mix.stream(8, shuffle=shuffle, rank=0, world_size=2))
        next(before)
        after = iter(mix.stream(1000, shuffle=shuffle, rank=3, world_size=4))
        after.load_state_dict(before.state_dict())
        (values,) = next(after)
        assert tracemalloc.get_traced_memory()[1] < 5 * 2**20
    finally:
        tracemalloc.stop()
    assert mix.counts == (count * 7 // 10, count * 3 // 10)
    assert abs((values >= 1000).sum() - 300) <= (50 if shuffle else 1)


@pytest.mark.parametrize(
    ("sizes", "weights", "count", "message"),
    [
        ([3, 3], [1, -1], 9, "not negative, but number 1 is -1"),
        ([3, 3], [0, 0], 9, "all zero"),
        ([3, 3], [1], 9, "2 datasets but 1 weights"),
        ([3, 0], [1, 1], 9, "Dataset 1 is empty"),
        ([3], [1], -1, "num_examples must be at least 0"),
        ([], [], 9, "MixedDataset needs at least one"),
    ],
)
def test_bad_input_is_refused(sizes, weights, count, message):
    with pytest.raises(ValueError, match=message):
        mixed(sizes, weights, count)


def test_later_mixes_repeat_no_row_before_its_dataset_is_used_up():
    first = mixed([60, 20], [3, 1], 40, seed=3)
    second = mixed([60, 20], [1, 0], 10, after=first)
    third = mixed([60, 20], [2, 3], 50, after=second)
    values = np.concatenate([mix["data"] for mix in (first, second, third)])
    assert sorted(values[values < 1000]) == list(range(60))
    for small in values[values >= 1000].reshape(2, 20):
        assert sorted(small) == list(range(1000, 1020))
    keys = np.concatenate([mix.row_keys(range(len(mix))) for mix in (first, second, third)])
    assert len(set(zip(values, keys, strict=True))) == len(set(keys)) == 80


def test_after_needs_the_same_datasets_and_seed():
    first = mixed([5, 5], [1, 1], 4, seed=3)
    with pytest.raises(ValueError, match="Dataset 0 is not the same"):
        MixedDataset([IndexableDataset(-np.arange(5))] * 2, [1, 1], 4, after=first)
    with pytest.raises(ValueError, match="Dataset 1 is not the same"):
        mixed([5], [1], 4, after=first)
    with pytest.raises(ValueError, match="Leave seed out"):
        mixed([5, 5], [1, 1], 4, seed=4, after=first)
    with pytest.raises(TypeError, match="earlier MixedDataset"):
        mixed([5, 5], [1, 1], 4, after=first.stream())
