import pickle

import numpy as np
import pytest

from fuel_stream.samplers import ChunkSampler, LoadRequest, Sampler, WeightedSampler
from fuel_stream.streams import DataStream
from fuel_stream.testing import assert_resumable
from tests.samplers.helpers import (
    Fixed,
    Groups,
    Recording,
    batches,
    epoch,
    flat,
    over_rows,
    restored,
)

SAMPLERS = {
    "custom": lambda: Groups([3, 1, 4, 2, 5, 2, 6]),
    "chunks": lambda: ChunkSampler(23, 3, chunk_size=4, preload_nchunks=2),
    "chunks, dropping": lambda: ChunkSampler(
        23, 3, chunk_size=4, preload_nchunks=2, drop_last=True
    ),
    "chunks, examples": lambda: ChunkSampler(9, None, chunk_size=2, preload_nchunks=2),
    "weights": lambda: WeightedSampler(np.arange(23), 4),
    "classes": lambda: WeightedSampler.by_class(
        np.arange(23) // 9, 4, chunk_size=3, preload_nchunks=3
    ),
}
every_sampler = pytest.mark.parametrize("make", SAMPLERS.values(), ids=SAMPLERS)


def test_a_load_is_read_once_and_cut_into_its_batches():
    dataset = Recording(60)
    load = LoadRequest([slice(50, 52), slice(5, 5), slice(10, 12)], [[1, 2], np.array([3, 0, 0])])
    stream = DataStream(dataset, Fixed(load, LoadRequest([], [])))
    assert batches(stream) == [[51, 10], [11, 50, 50]]
    assert dataset.reads == [[50, 51, 10, 11]]
    assert stream.num_batches is None


@pytest.mark.parametrize(
    ("load", "error", "message"),
    [
        (LoadRequest([slice(8, 11)], [[0]]), IndexError, "row 10.* has 10 examples"),
        (LoadRequest([slice(-2, 3)], [[0]]), ValueError, "out of range"),
        (LoadRequest([slice(4, 2)], [[0]]), ValueError, "out of range"),
        (LoadRequest([slice(0, None)], [[0]]), ValueError, r"slice\(start, stop\)"),
        (LoadRequest([slice(0, 4, 2)], [[0]]), ValueError, r"slice\(start, stop\)"),
        (LoadRequest([(0, 4)], [[0]]), ValueError, r"slice\(start, stop\)"),
        (LoadRequest([slice(0, 2.5)], [[0]]), TypeError, "float"),
        (LoadRequest(slice(0, 4), [[0]]), TypeError, "not iterable"),
        (LoadRequest([slice(5, 7)], [[5, 6]]), ValueError, "position 5 is out of range"),
        (LoadRequest([slice(0, 4)], [[-1]]), ValueError, "position -1 is out of range"),
        (LoadRequest([slice(0, 4)], [0, 1]), ValueError, "one or more ints"),
        (LoadRequest([slice(0, 4)], [[]]), ValueError, "one or more ints"),
        (LoadRequest([slice(0, 4)], [[0.5]]), ValueError, "one or more ints"),
        (LoadRequest([slice(0, 2)], [[True, False]]), ValueError, "one or more ints"),
        ([0, 1], TypeError, "not a LoadRequest"),
    ],
)
def test_a_bad_load_raises_and_names_the_sampler(load, error, message):
    iterator = iter(over_rows(10, Fixed(LoadRequest([slice(2)], [[1]]), load)))
    assert next(iterator)[0].tolist() == [1]
    with pytest.raises(error, match=f"Fixed.*{message}"):
        next(iterator)


@every_sampler
def test_a_sampler_for_a_longer_dataset_is_refused(make):
    with pytest.raises(IndexError, match=f"{type(make()).__name__} asks for row"):
        list(over_rows(8, make()))


def test_a_failed_sampler_does_not_pass_for_a_finished_one():
    iterator = iter(over_rows(4, Fixed(LoadRequest([slice(2)], [[1]]), None)))
    next(iterator)
    for _ in range(2):
        with pytest.raises(TypeError, match="Request 1 of Fixed"):
            next(iterator)


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [(lambda: None, TypeError, "must yield"), (iter([]).__next__, RuntimeError, "StopIteration")],
)
def test_a_sample_method_that_yields_nothing_by_mistake_raises(body, error, message):
    class Mistaken(Sampler):
        def sample(self, rng):
            return body()

    with pytest.raises(error, match=message):
        list(over_rows(4, Mistaken()))


@every_sampler
def test_checkpoints_restore_at_every_step(make):
    assert_resumable(lambda: over_rows(23, make()))


@every_sampler
def test_an_iterator_pickles_within_a_window(make):
    stream = over_rows(23, make())
    iterator = iter(stream)
    next(iterator)
    copy = pickle.loads(pickle.dumps(iterator))
    assert batches(copy) == batches(iterator)
    assert batches(copy.data_stream) == batches(stream)


@every_sampler
def test_sample_gives_the_epoch_that_the_stream_gets(make):
    class Wrapped(Sampler):
        def sample(self, rng):
            return make().sample(rng)

    assert epoch(Wrapped()) == epoch(make())


def test_a_subclass_of_a_built_in_sampler_has_its_own_sample_used():
    class FirstWindow(ChunkSampler):
        def sample(self, rng):
            yield next(super().sample(rng))

    def build():
        return over_rows(20, FirstWindow(20, 2, chunk_size=2, preload_nchunks=3))

    assert len(batches(build())) == 3
    assert build().num_batches is None
    assert_resumable(build)


def test_a_sampler_may_follow_the_epoch_and_need_not_call_init():
    class Growing(Sampler):
        def __init__(self):
            pass

        def sample(self, rng):
            yield LoadRequest([slice(self.epoch + 1)], [[i] for i in range(self.epoch + 1)])

    stream = over_rows(9, Growing())
    assert [flat(batches(stream)) for _ in range(3)] == [[0], [0, 1], [0, 1, 2]]
    assert_resumable(lambda: over_rows(9, Growing()))


def test_a_sampler_that_does_not_repeat_itself_is_not_restored():
    class Unseeded(Sampler):
        def sample(self, rng):
            yield LoadRequest([slice(99)], np.random.default_rng().permutation(99).reshape(3, 33))

    state = iter(over_rows(99, Unseeded())).state_dict()
    with pytest.raises(ValueError, match="Unseeded does not repeat epoch 0"):
        restored(over_rows(99, Unseeded()), state)


def test_a_state_from_other_weights_is_refused():
    state = iter(over_rows(200, WeightedSampler(np.arange(200), 8))).state_dict()
    with pytest.raises(ValueError, match="WeightedSampler does not repeat"):
        restored(over_rows(200, WeightedSampler(np.ones(200), 8)), state)
