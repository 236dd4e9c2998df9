"""An epoch goes on with another batch size, on any number of ranks."""

import numpy as np
import pytest

from fuel_stream.datasets import IndexableDataset, IterableDataset
from fuel_stream.samplers import DistributedSampler, WeightedSampler
from fuel_stream.schemes import ConstantScheme, ShuffledScheme
from fuel_stream.transformers import Batch, Cast, Filter, Prefetch, Repeat, Shuffle, Take
from tests.samplers.helpers import batches, flat, over_rows, restored

ROWS = 1200


def streamed(shuffle):
    def build(size, rank=0, world_size=1, rows=ROWS):
        dataset = IndexableDataset(np.arange(rows))
        return dataset.stream(size, shuffle=shuffle, rank=rank, world_size=world_size)

    return build


def weighted(size, rank=0, world_size=1, chunk_size=1):
    sampler = WeightedSampler.by_class(np.arange(ROWS) // 900, size, chunk_size=chunk_size)
    return over_rows(ROWS, DistributedSampler(sampler, rank=rank, world_size=world_size))


shuffled = streamed(True)
BUILDERS = {
    "in order": streamed(False),
    "shuffled": shuffled,
    "chunks": streamed("chunks"),
    "weighted": weighted,
    "classes in runs": lambda *args: weighted(*args, chunk_size=4),
    "later stages": lambda *args: Prefetch(Cast(shuffled(*args), "i4")),
}


def steps_of(build, runs):
    """Give the rows of each step, over runs of (batch size, world size, steps or None)."""
    state, steps = None, []
    for size, world_size, count in runs:
        streams = [build(size, rank, world_size) for rank in range(world_size)]
        iterators = [restored(stream, state) if state else iter(stream) for stream in streams]
        shares = [batches(it if count is None else map(next, [it] * count)) for it in iterators]
        assert all(len(rows) <= size for rows in flat(shares))
        steps += [sorted(flat(step)) for step in zip(*shares, strict=True)]
        state = iterators[-1].state_dict()
    return steps


@pytest.mark.parametrize("name", BUILDERS)
@pytest.mark.parametrize(
    "runs",
    [
        [(8, 2, 5), (4, 4, None)],
        [(8, 1, 3), (5, 1, 2), (8, 1, 1), (13, 3, 2), (13, 3, 1), (7, 1, None)],
        [(600, 1, 1), (9, 2, None)],
        [(8, 2, 0), (9, 2, None), (3, 5, None)],
    ],
)
def test_the_rest_of_the_epoch_is_what_was_unseen(name, runs):
    whole = steps_of(BUILDERS[name], [(8, 1, None)])
    assert sorted(flat(steps_of(BUILDERS[name], runs))) == sorted(flat(whole))


@pytest.mark.parametrize("name", ["in order", "shuffled", "chunks"])
@pytest.mark.parametrize("rows", [13, 14, 15, 23])
def test_the_uneven_last_steps_of_an_epoch_are_accounted_for(name, rows):
    steps = steps_of(lambda *args: BUILDERS[name](*args, rows), [(4, 3, 1), (2, 1, None)])
    assert sorted(flat(steps)) == list(range(rows))


@pytest.mark.parametrize(
    "build",
    [
        shuffled,
        weighted,
        lambda size, *ranks: Batch(shuffled(None, *ranks), ConstantScheme(size)),
        lambda *args: Take(Repeat(shuffled(*args)), 200),
    ],
    ids=["shuffled", "weighted", "Batch", "Repeat"],
)
@pytest.mark.parametrize("stop", [5, 75])
def test_two_ranks_of_8_go_on_as_four_of_4_with_the_same_steps(build, stop):
    assert steps_of(build, [(8, 2, stop), (4, 4, None)]) == steps_of(build, [(8, 2, None)])


@pytest.mark.parametrize(
    "build",
    [
        lambda size, *_: over_rows(30, ShuffledScheme(30, size)),
        lambda size, *_: Batch(
            Filter(IterableDataset(range(60)).stream(), lambda x: x[0] < 30), ConstantScheme(size)
        ),
    ],
)
def test_fuels_schemes_go_on_with_another_batch_size(build):
    assert sorted(flat(steps_of(build, [(4, 1, 2), (7, 1, None)]))) == list(range(30))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda size: Shuffle(shuffled(size), 3), "another batch size, which Shuffle rules out"),
        (lambda size: shuffled(size, rows=90 + size), "another pipeline"),
        (lambda size: Batch(shuffled(None), ConstantScheme(size, times=9)), "another pipeline"),
    ],
)
def test_a_state_that_cannot_be_cut_anew_is_refused(build, message):
    iterator = iter(build(4))
    next(iterator)
    with pytest.raises(ValueError, match=message):
        restored(build(5), iterator.state_dict())


def test_a_rest_that_the_new_ranks_cannot_share_is_refused_with_advice_that_works():
    iterator = iter(shuffled(None, 0, 2))
    next(iterator)
    with pytest.raises(ValueError, match="Restore it with the number of ranks"):
        iter(shuffled(None, 0, 4)).load_state_dict(iterator.state_dict())
