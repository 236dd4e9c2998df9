"""Concatenate, Mix, Repeat and RandomMapping."""

import itertools
from contextlib import closing

import numpy as np
import pytest

from fuel_stream import SourceSpec
from fuel_stream.datasets import IndexableDataset, IterableDataset
from fuel_stream.transformers import (
    Cast,
    Concatenate,
    Mix,
    Parallel,
    Prefetch,
    RandomMapping,
    Repeat,
    Take,
)


def ids(start, stop, batch_size=None):
    return IndexableDataset(np.arange(start, stop)).stream(batch_size)


def values(stream):
    return [value for (value,) in stream]


def test_concatenate_matches_sources_by_name():
    first = IndexableDataset({"x": np.zeros((1, 2)), "y": np.int8([1])}).stream()
    second = IndexableDataset({"y": np.int8([2, 3]), "x": np.zeros((2, 5))}).stream()
    stream = Concatenate([first, second])
    for _ in range(2):
        assert [(len(x), y) for x, y in stream] == [(2, 1), (5, 2), (5, 3)]
    assert stream.spec == {"x": SourceSpec("float64", (None,)), "y": SourceSpec("int8", ())}


def test_concatenate_passes_over_empty_streams():
    assert values(Concatenate([ids(0, 0), ids(0, 2), ids(0, 0), ids(2, 3)])) == [0, 1, 2]


def test_mix_follows_the_weights_and_each_streams_order():
    mixed = np.array(values(Mix([ids(-9, 0), ids(0, 3000), ids(3000, 6000)], [0, 1, 3], seed=0)))
    rare, common = mixed[mixed < 3000], mixed[mixed >= 3000]
    assert common.tolist() == list(range(3000, 6000))
    assert rare.tolist() == list(range(len(rare)))
    assert 0.72 < len(common) / len(mixed) < 0.78


def test_mix_until_all_gives_every_item_once():
    assert sorted(values(Mix([ids(0, 3), ids(3, 50)], [9, 1], until="all"))) == list(range(50))


def test_mix_differs_by_seed_and_epoch():
    one, two = (Mix([ids(0, 30), ids(30, 60)], seed=seed) for seed in (1, 2))
    assert len({tuple(values(stream)) for stream in (one, one, two, two)}) == 4


def test_mix_takes_endless_streams():
    streams = [IterableDataset(itertools.repeat(letter)).stream() for letter in "ab"]
    assert set(values(Take(Mix(streams), 40))) == {"a", "b"}


def test_mix_stays_ended():
    iterator = iter(Mix([ids(0, 1), ids(1, 99)]))
    assert len(list(iterator)) < 99
    assert list(iterator) == []


def noise(item, rng):
    return (item[0] + rng.random(),)


def test_random_mapping_draws_anew_for_each_row_epoch_seed_and_stage():
    def zeros():
        return IndexableDataset(np.zeros(8)).stream()

    one, two = (RandomMapping(zeros(), noise, seed=seed) for seed in (1, 2))
    first = values(one)
    assert len({*first, *values(one), *values(two), *values(two)}) == 32
    assert one.stateless
    assert values(RandomMapping(Cast(zeros(), float), noise)) == first
    twice = values(RandomMapping(RandomMapping(zeros(), noise), noise))
    assert not np.isclose(twice, np.multiply(first, 2)).any()


def twice_the_same():
    stream = ids(0, 2)
    return Concatenate([stream, Cast(stream, int)])


@pytest.mark.parametrize(
    ("message", "build"),
    [
        ("share a stage", twice_the_same),
        ("one or more", lambda: Concatenate([])),
        ("all give", lambda: Concatenate([ids(0, 2), ids(0, 2, 1)])),
        ("same sources", lambda: Mix([ids(0, 2), IndexableDataset({"x": [1]}).stream()])),
        ("2 weights", lambda: Mix([ids(0, 2)], [1, 2])),
        ("not all 0", lambda: Mix([ids(0, 2)], [0])),
        ("not negative", lambda: Mix([ids(0, 2), ids(0, 2)], [2, -1])),
        ("finite", lambda: Mix([ids(0, 2)], [np.nan])),
        ("until", lambda: Mix([ids(0, 2)], until="last")),
    ],
)
def test_bad_arguments_say_what_is_wrong(message, build):
    with pytest.raises(ValueError, match=message):
        build()


def shuffled_ids():
    return Cast(IndexableDataset(np.arange(6)).stream(shuffle=True), "i4")


@pytest.mark.parametrize(
    "wrap", [lambda s: s, Prefetch, lambda s: Parallel(s, backend="thread")], ids=["", "P", "W"]
)
def test_repeat_joins_fresh_epochs_however_much_of_its_last_was_read(wrap):
    plain = shuffled_ids()
    epochs = [values(plain) + values(plain) for _ in range(3)]
    with closing(wrap(Repeat(shuffled_ids(), 2))) as stream:
        assert values(stream) == epochs[0]
        assert values(itertools.islice(stream, 5)) == epochs[1][:5]
        assert values(stream) == epochs[2]


def test_an_endless_repeat_is_cut_to_a_known_number_of_steps():
    stream = Take(Cast(Repeat(ids(0, 5, 2)), "i4"), 7)
    assert stream.num_batches == 7
    assert [len(batch) for batch in values(stream)] == [2, 2, 1, 2, 2, 1, 2]


def test_repeating_nothing_does_not_hang():
    assert values(Repeat(ids(0, 0), 3)) == []
    with pytest.raises(ValueError, match="is empty"):
        values(Repeat(ids(0, 0)))
    with pytest.raises(ValueError, match="epochs must be at least 1"):
        Repeat(ids(0, 5), 0)


def test_reading_ahead_into_the_next_epoch_of_a_repeat_leaves_no_trace():
    plain, stream = (Repeat(Repeat(shuffled_ids(), 2), 2) for _ in range(2))
    count = (plain.num_batches or plain.num_examples) // 2 - 1
    with closing(Take(Parallel(Cast(stream, "i8"), backend="thread"), count)) as stream:
        plain = Take(plain, count)
        assert [values(stream) for _ in range(3)] == [values(plain) for _ in range(3)]
