"""Choosing the epoch, and keeping ranks in the same one."""

import itertools
import multiprocessing

import pytest

from fuel_stream.transformers import Filter, Repeat, SkipErrors, Take
from tests.pytorch.test_stream import (
    STREAMS,
    TorchStream,
    epochs,
    loader,
    noisy,
    pytestmark,  # noqa: F401
    restored,
    rows,
    torch,
    with_own_generator,
)
from tests.samplers.helpers import batches, flat


def share(rank=0, batch_size=8):
    return rows(96).stream(batch_size, shuffle=True, rank=rank, world_size=2)


def in_steps():
    return rows(12).stream(4, shuffle=True).pipe(Repeat).pipe(Take, 7)


@pytest.mark.parametrize("build", [*STREAMS.values(), with_own_generator, in_steps])
def test_set_epoch_goes_forward_and_back_and_later_passes_follow(build):
    dataset, expected = TorchStream(build()), epochs(build(), 4)
    for epoch in (2, 0, 1, 2):
        dataset.set_epoch(epoch)
        assert epochs(dataset, 2) == expected[epoch : epoch + 2]
    with pytest.raises(ValueError, match="epoch"):
        dataset.set_epoch(-1)


@pytest.mark.parametrize("persistent", [False, True])
def test_set_epoch_reaches_workers(persistent):
    dataset, expected = TorchStream(noisy()), epochs(noisy(), 3)
    items = loader(dataset, 2, persistent_workers=persistent)
    for epoch in (2, 2, 0):
        dataset.set_epoch(epoch)
        assert batches(items) == expected[epoch]
    assert batches(items) == expected[1]


def test_set_epoch_keeps_a_loaded_place_in_that_epoch_once(caplog):
    dataset, expected = TorchStream(noisy()), epochs(noisy(), 2)
    dataset.set_epoch(1)
    next(iter(dataset))
    again = restored(noisy, state := dataset.state_dict())
    for first in (1, 0):
        again.set_epoch(1)
        assert batches(again) == expected[1][first:]
    assert not caplog.text
    restored(noisy, state).set_epoch(0)
    assert "discards a loaded state of epoch 1" in caplog.text


@pytest.mark.parametrize("workers", [0, 2])
def test_a_peek_on_one_rank_costs_no_epoch(workers, caplog):
    first, second = TorchStream(share(0)), TorchStream(share(1))
    for _ in range(2):
        next(iter(loader(first, 0)))
        seen = batches(loader(first, workers)) + batches(second)
        assert sorted(flat(seen)) == list(range(96))
    assert not caplog.text


def test_so_does_a_peek_at_the_stream_or_through_a_loader_that_collates():
    next(iter(stream := share()))
    assert epochs(TorchStream(stream), 2) == epochs(share(), 2)
    items = torch.utils.data.DataLoader(TorchStream(share(batch_size=None)), batch_size=8)
    next(iter(items))
    assert epochs(items, 2) == epochs(share(), 2)


def test_a_loop_of_peeks_moves_on():
    dataset = TorchStream(share())
    found = [next(iter(dataset))[0].tolist() for _ in range(4)]
    assert found[1:] == [epoch[0] for epoch in epochs(share(), 3)]


@pytest.mark.parametrize(("workers", "steps"), [(0, 2), (1, 1)])
def test_any_other_brief_pass_warns_unless_the_epoch_is_set(workers, steps, caplog):
    dataset, expected = TorchStream(share()), epochs(share(), 2)
    list(itertools.islice(loader(dataset, workers), steps))
    dataset.set_epoch(0)
    list(itertools.islice(loader(dataset, workers), steps))
    assert not caplog.text
    assert batches(dataset) == expected[1]
    assert "Call set_epoch" in caplog.text


@pytest.mark.parametrize("workers", [0, 1])
def test_a_shuffled_stream_with_no_ranks_is_refused_in_a_job(workers, monkeypatch, caplog):
    monkeypatch.setenv("WORLD_SIZE", "2")
    for name in ("chunks", "Fuel's scheme", "iterable"):
        with pytest.raises(ValueError, match="replicated=True"):
            batches(loader(TorchStream(STREAMS[name]()), workers))
    assert batches(TorchStream(share()))
    assert batches(TorchStream(noisy(), replicated=True))
    assert not caplog.text
    epochs(TorchStream(rows().stream(4)), 2)
    assert caplog.text.count("has no ranks") == 1


@pytest.mark.parametrize("drop", [SkipErrors, lambda stream: Filter(stream, lambda item: True)])
def test_ranks_may_drop_items_only_if_their_steps_are_fixed(drop):
    for stream in (drop(share()), drop(share()).pipe(Repeat, 2), drop(share()).pipe(Take, 7)):
        with pytest.raises(ValueError, match="uneven=True"):
            batches(TorchStream(stream))
    assert len(batches(TorchStream(drop(share()), uneven=True))) == 6
    assert len(batches(TorchStream(drop(share()).pipe(Take, 6)))) == 6
    assert len(batches(TorchStream(drop(share()).pipe(Repeat).pipe(Take, 9)))) == 9


@pytest.mark.parametrize("workers", [0, 2])
def test_a_loader_that_is_built_for_each_epoch_takes_the_next_order(workers):
    data, expected = rows(), epochs(rows().stream(4, shuffle=True), 3)
    for epoch in expected:
        assert batches(loader(TorchStream(data.stream(4, shuffle=True)), workers)) == epoch
    (told := TorchStream(data.stream(4, shuffle=True))).set_epoch(1)
    assert batches(loader(told, workers)) == expected[1]


def test_ranks_that_inherit_one_dataset_count_their_own_epochs():
    dataset, context = TorchStream(noisy()), multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    for _ in range(2):
        rank = context.Process(target=lambda: results.put(epochs(loader(dataset, 1), 2)))
        rank.start()
        rank.join()
        assert rank.exitcode == 0
        assert results.get() == epochs(noisy(), 2)


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_go_on_along_an_endless_repeat_and_a_state_follows(persistent):
    ours, expected = TorchStream(in_steps()), epochs(in_steps(), 4)
    passes = loader(ours, 2, persistent_workers=persistent)
    assert batches(passes) == expected[0]
    items = iter(passes)
    seen = batches([next(items), next(items)])
    within = ours.state_dict(delivered=2)
    assert seen + batches(next(items) for _ in range(5)) == expected[1]
    assert next(items, None) is None
    after = ours.state_dict(delivered="all")
    assert epochs(passes, 2) == expected[2:]
    assert epochs(loader(restored(in_steps, within), 1), 2) == [expected[1][2:], expected[2]]
    assert epochs(loader(restored(in_steps, after), 1), 2) == expected[2:]
    (told := TorchStream(in_steps())).set_epoch(2)
    assert epochs(loader(told, 1), 2) == expected[2:]
