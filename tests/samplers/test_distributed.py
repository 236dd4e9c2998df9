import contextlib
import copy
from collections import Counter

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import IndexableDataset
from fuel_stream.exceptions import StaleStoreError
from fuel_stream.samplers import ChunkSampler, DistributedSampler, WeightedSampler
from fuel_stream.samplers.rows import RowSampler
from fuel_stream.schemes import ConcatenatedScheme, ConstantScheme, ShuffledScheme
from fuel_stream.streams import DataStream
from fuel_stream.testing import assert_resumable
from fuel_stream.transformers import (
    Batch,
    Bucket,
    Filter,
    Mapping,
    Merge,
    Mix,
    Parallel,
    Prefetch,
    RandomMapping,
    Shuffle,
    Unpack,
)
from tests.samplers.helpers import Groups, Recording, batches, epoch, flat, over_rows, restored

KINDS = {
    "in order": lambda n, size: RowSampler(n, size, False, False, 0, False),
    "shuffled": lambda n, size: RowSampler(n, size, True, False, 0, False),
    "chunks": lambda n, size: ChunkSampler(n, size, chunk_size=5, preload_nchunks=3),
    "weights": lambda n, size: WeightedSampler(np.arange(n) + 1, size),
    "classes": lambda n, size: WeightedSampler.by_class(
        np.arange(n) % 3, size, chunk_size=3, preload_nchunks=4
    ),
    "custom": lambda n, size: Groups([size] * (n // size) + [n % size] * (n % size > 0)),
}
every_kind = pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)
every_order = pytest.mark.parametrize("shuffle", [False, True, "chunks"])
worlds = st.integers(1, 6)


def ranks(make, world_size, **options):
    return [
        DistributedSampler(make(), rank=rank, world_size=world_size, **options)
        for rank in range(world_size)
    ]


def can_share(rows, batch_size, world_size):
    return rows >= -(-rows // (batch_size * world_size)) * world_size


@every_kind
@given(rows=st.integers(1, 80), size=st.integers(1, 7), world_size=worlds)
def test_ranks_take_equal_steps_and_together_see_the_epoch_once(make, rows, size, world_size):
    if not can_share(rows, size, world_size):
        with pytest.raises(ValueError, match="drop_last=True"):
            epoch(ranks(lambda: make(rows, size), world_size)[0])
        return
    samplers = ranks(lambda: make(rows, size), world_size)
    found = [epoch(sampler) for sampler in samplers]
    assert {len(own) for own in found} == {-(-rows // (size * world_size))}
    assert all(1 <= len(batch) <= size for batch in flat(found))
    assert Counter(flat(flat(found))) == Counter(flat(epoch(make(rows, size))))
    for sampler, own in zip(samplers, found, strict=True):
        stream = over_rows(rows, sampler)
        stated = (None, None) if make is KINDS["custom"] else (len(flat(own)), len(own))
        assert (stream.num_examples, stream.num_batches) == stated


@every_kind
@given(count=st.integers(1, 20), size=st.integers(1, 5), world_size=worlds)
def test_drop_last_leaves_only_full_steps(make, count, size, world_size):
    count = max(count, world_size)
    samplers = ranks(lambda: make(count * size, size), world_size, drop_last=True)
    found = [epoch(sampler) for sampler in samplers]
    assert [[*map(len, own)] for own in found] == [[size] * (count // world_size)] * world_size
    assert Counter(flat(flat(found))) <= Counter(flat(epoch(make(count * size, size))))


@every_kind
@settings(max_examples=25)
@given(
    rows=st.integers(20, 90),
    size=st.integers(2, 6),
    runs=st.lists(st.tuples(worlds, st.integers(0, 6)), min_size=1, max_size=3),
    last_world=worlds,
)
def test_an_epoch_goes_on_through_any_changes_in_the_number_of_ranks(
    make, rows, size, runs, last_world
):
    state, seen = None, []
    for world_size, steps in [*runs, (last_world, rows)]:
        assume(can_share(rows, size, world_size) and can_share(rows - len(seen), size, world_size))
        samplers = ranks(lambda: make(rows, size), world_size)
        iterators = [sampler.get_request_iterator() for sampler in samplers]
        for iterator in iterators if state else ():
            iterator.seek(state)
        taken = [[list(r) for _, r in zip(range(steps), own, strict=False)] for own in iterators]
        assert len({len(own) for own in taken}) == 1
        seen += flat(flat(taken))
        state = iterators[0].tell()
    assert Counter(seen) == Counter(flat(epoch(make(rows, size))))


@every_order
@pytest.mark.parametrize(("before", "after"), [(4, 3), (1, 2), (2, 1)])
def test_a_checkpoint_of_rank_0_restores_on_another_number_of_ranks(shuffle, before, after):
    def job(world_size):
        dataset = IndexableDataset(np.arange(5003))
        return [
            dataset.stream(50, shuffle=shuffle, rank=rank, world_size=world_size).pipe(
                Mapping, lambda item: item
            )
            for rank in range(world_size)
        ]

    streams = job(before)
    for stream in streams:
        list(stream)
    iterators = [iter(stream) for stream in streams]
    seen = flat(batches(next(iterator) for iterator in iterators for _ in range(7)))
    streams, unbroken = job(after), job(after)
    rest = [batches(restored(stream, iterators[0].state_dict())) for stream in streams]
    assert len({len(own) for own in rest}) == 1
    assert sorted(seen + flat(flat(rest))) == list(range(5003))
    assert batches(streams[0]) == [batches(unbroken[0]) for _ in range(3)][2]


def piped(pipe, world_size):
    dataset = IndexableDataset(np.arange(60))
    return [
        pipe(dataset.stream(shuffle="chunks", rank=rank, world_size=world_size))
        for rank in range(world_size)
    ]


@pytest.mark.parametrize(
    "pipe",
    [
        lambda stream: Batch(stream, ConstantScheme(3)),
        Prefetch,
        lambda stream: Parallel(stream, 2, backend="thread"),
    ],
)
def test_batching_and_reading_ahead_allow_another_number_of_ranks(pipe):
    before, after = piped(pipe, 2), piped(pipe, 3)
    iterators = [iter(stream) for stream in before]
    seen = batches(next(iterator) for iterator in iterators for _ in range(3))
    seen += flat(batches(restored(stream, iterators[0].state_dict())) for stream in after)
    for stream in before + after:
        stream.close()
    assert sorted(flat(seen)) == list(range(60))


@pytest.mark.parametrize(
    "pipe",
    [
        lambda stream: Shuffle(stream, 4),
        lambda stream: Filter(stream, lambda item: item[0] % 2),
        lambda stream: Unpack(Batch(stream, ConstantScheme(4))),
    ],
)
def test_stages_that_hold_or_drop_items_change_ranks_only_between_epochs(pipe):
    iterator = iter(piped(pipe, 2)[0])
    next(iterator)
    with pytest.raises(ValueError, match=r"another number of ranks.*between epochs"):
        restored(piped(pipe, 3)[0], iterator.state_dict())
    list(iterator)
    stream, unbroken = piped(pipe, 3)[1], piped(pipe, 3)[1]
    assert not list(restored(stream, iterator.state_dict()))
    assert batches(stream) == [batches(unbroken) for _ in range(2)][1]


@every_kind
def test_a_rank_is_restored_at_every_step(make):
    assert_resumable(lambda: over_rows(31, ranks(lambda: make(31, 3), 3)[2]))


@every_order
def test_101_rows_on_4_ranks_shrink_the_last_batches(shuffle):
    dataset = IndexableDataset(np.arange(101))
    found = [batches(dataset.stream(2, shuffle=shuffle, rank=r, world_size=4)) for r in range(4)]
    assert [[*map(len, own)] for own in found] == [[2] * 13] + [[2] * 12 + [1]] * 3
    assert sorted(flat(flat(found))) == list(range(101))


def test_weights_hold_across_ranks_that_draw_different_rows():
    samplers = ranks(lambda: WeightedSampler([0, 1, 3], 50, num_samples=4000), 2)
    first, second = (flat(epoch(sampler)) for sampler in samplers)
    assert first != second
    assert len(first) == len(second) == 2000
    assert np.bincount(first + second) / 4000 == pytest.approx([0, 0.25, 0.75], rel=0.08)


@given(st.lists(st.integers(1, 5), min_size=1, max_size=15), worlds)
def test_custom_batches_are_split_but_never_joined(sizes, world_size):
    assume(sum(sizes) >= -(-len(sizes) // world_size) * world_size)
    found = [epoch(sampler) for sampler in ranks(lambda: Groups(sizes), world_size)]
    group_of = np.repeat(np.arange(len(sizes)), sizes)
    assert {len(own) for own in found} == {-(-len(sizes) // world_size)}
    assert all(len(set(group_of[batch])) == 1 for batch in flat(found))
    assert sorted(flat(flat(found))) == list(range(sum(sizes)))


@pytest.mark.parametrize("kind", ["shuffled", "chunks", "custom"])
def test_a_rank_reads_only_its_share_which_changes_each_epoch(kind):
    dataset = Recording(403)
    stream = DataStream(dataset, ranks(lambda: KINDS[kind](403, 4), 4)[1])
    first = flat(batches(stream))
    assert sorted(flat(dataset.reads)) == sorted(first)
    assert len(set(first) & set(flat(batches(stream)))) < 60


def test_ranks_read_runs_that_they_hardly_share():
    samplers = ranks(lambda: ChunkSampler(1000, 7, chunk_size=10, preload_nchunks=100), 3)
    touched = [{row // 10 for row in flat(epoch(sampler))} for sampler in samplers]
    assert sum(map(len, touched)) <= 102


def test_a_step_of_a_true_shuffle_does_not_depend_on_how_it_is_shared():
    dataset = IndexableDataset(np.arange(64))
    parts = [batches(dataset.stream(2, shuffle=True, rank=r, world_size=4)) for r in range(4)]
    steps = [sorted(flat(step)) for step in zip(*parts, strict=True)]
    assert steps == [sorted(rows) for rows in batches(dataset.stream(8, shuffle=True))]


def test_single_examples_that_do_not_divide_need_drop_last():
    dataset = IndexableDataset(np.arange(7))
    with pytest.raises(ValueError, match=r"7 examples .* 2 ranks .* drop_last=True"):
        dataset.stream(rank=0, world_size=2)
    assert flat(batches(dataset.stream(rank=1, world_size=2, drop_last=True))) == [4, 5, 6]


def test_one_ranks_save_is_not_reused_for_another(tmp_path):
    dataset = IndexableDataset(np.arange(8))
    preprocess_dataset(dataset.stream(2, rank=0, world_size=2), tmp_path / "part.h5")
    with pytest.raises(StaleStoreError):
        preprocess_dataset(dataset.stream(2, rank=1, world_size=2), tmp_path / "part.h5")


def test_saved_batches_go_on_with_another_number_of_ranks(tmp_path):
    saved = preprocess_dataset(IndexableDataset(np.arange(24)).stream(2), tmp_path / "all.zarr")
    before = [iter(saved.stream(shuffle=True, rank=rank, world_size=2)) for rank in range(2)]
    seen = batches(map(next, before * 3))
    for rank in range(3):
        stream = saved.stream(shuffle=True, rank=rank, world_size=3)
        seen += batches(restored(stream, before[0].state_dict()))
    assert sorted(seen) == batches(saved.stream())
    unpacked = iter(Unpack(saved.stream(rank=0, world_size=2)))
    next(unpacked)
    with pytest.raises(ValueError, match="another number of ranks"):
        restored(Unpack(saved.stream()), unpacked.state_dict())


def test_samplers_one_after_another_keep_their_number_of_ranks():
    def build(world_size):
        parts = [ranks(lambda: KINDS["chunks"](24, 2), world_size)[0] for _ in range(2)]
        return over_rows(24, ConcatenatedScheme(parts))

    assert_resumable(lambda: build(2), epochs=1)
    with pytest.raises(ValueError, match="another number of ranks"):
        restored(build(3), iter(build(2)).state_dict())


def test_rank_and_world_size_come_from_the_environment(monkeypatch):
    monkeypatch.delenv("RANK", raising=False)
    with pytest.raises(ValueError, match="RANK is not set"):
        DistributedSampler(Groups([1])).get_request_iterator()
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "two")
    with pytest.raises(ValueError, match="WORLD_SIZE is 'two'"):
        DistributedSampler(Groups([1]))
    monkeypatch.setenv("WORLD_SIZE", "2")
    stream = IndexableDataset(np.arange(4)).stream(2, rank=None, world_size=None)
    assert batches(stream) == [[2, 3]]


def test_a_stream_built_before_the_job_finds_its_rank_when_it_is_used(monkeypatch, tmp_path):
    def build():
        rows = IndexableDataset(np.arange(8)).stream(shuffle=True, rank=None, world_size=None)
        merged = Merge([rows, copy.deepcopy(rows)], ("data", "twin"))
        return Batch(Shuffle(merged, 2), ConstantScheme(2))

    monkeypatch.delenv("RANK", raising=False)
    monkeypatch.setenv("WORLD_SIZE", "2")
    early, saved = [build(), build()], [build(), build()]
    assert "Batch" in repr(early[0])
    seen = []
    for rank in range(2):
        monkeypatch.setenv("RANK", str(rank))
        seen.append(batches(early[rank]))
        assert seen[-1] == batches(build())
    assert sorted(flat(flat(seen))) == list(range(8))
    preprocess_dataset(saved[1], tmp_path / "share.h5")
    monkeypatch.setenv("RANK", "0")
    with pytest.raises(StaleStoreError):
        preprocess_dataset(saved[0], tmp_path / "share.h5")


@pytest.mark.parametrize(
    ("sampler", "rank", "error", "message"),
    [
        (Groups([2]), 2, ValueError, "rank must be below world_size"),
        (Groups([2]), -1, ValueError, "rank must be at least 0"),
        (ShuffledScheme(4, 2), 0, TypeError, "dataset.stream"),
        (DistributedSampler(Groups([2]), rank=0, world_size=1), 0, TypeError, "already"),
    ],
)
def test_bad_arguments_are_refused(sampler, rank, error, message):
    with pytest.raises(error, match=message):
        DistributedSampler(sampler, rank=rank, world_size=2)


def rows_of(rank, world_size=3, batch_size=2):
    dataset = IndexableDataset(np.arange(60))
    return dataset.stream(batch_size, shuffle=True, rank=rank, world_size=world_size)


def noise(stream):
    return RandomMapping(stream, lambda item, rng: (rng.integers(2**62, size=1),), seed=0)


def test_ranks_draw_different_numbers_from_one_seed_with_or_without_workers():
    draws = [batches(noise(rows_of(rank))) for rank in range(3)]
    assert len(set(flat(flat(draws)))) == 30
    assert draws[0] == batches(noise(rows_of(0, 1)))[:10]
    with contextlib.closing(Parallel(noise(rows_of(2)), 2, backend="thread")) as parallel:
        assert batches(parallel) == draws[2]


@pytest.mark.parametrize(
    "build",
    [
        lambda r: Mix([rows_of(r), rows_of(r)]),
        lambda r: Shuffle(noise(rows_of(r)), 4),
        lambda r: Bucket(rows_of(r, batch_size=None), 3, key=lambda item: item[0], window=9),
    ],
    ids=["Mix", "Shuffle", "Bucket"],
)
def test_stages_that_pick_items_keep_ranks_in_step_so_one_state_serves_all(build):
    expected = [batches(build(rank)) for rank in range(3)]
    assert len(set(map(len, expected))) == 1
    first = iter(build(0))
    for step in range(1, len(expected[0])):
        next(first)
        other = iter(build(2))
        other.load_state_dict(first.state_dict())
        assert batches(other) == expected[2][step:]


def test_another_ranks_state_is_refused_behind_a_filter_until_the_epoch_ends():
    def filtered(rank):
        return iter(Filter(rows_of(rank, batch_size=None), lambda item: item[0] % 2))

    first = filtered(0)
    next(first)
    filtered(0).load_state_dict(first.state_dict())
    with pytest.raises(ValueError, match=r"from rank 0, and this is rank 1\. Behind Filter"):
        filtered(1).load_state_dict(first.state_dict())
    list(first)
    filtered(1).load_state_dict(first.state_dict())


@pytest.mark.parametrize("batch_size", [None, 4])
def test_fewer_examples_than_ranks_get_advice_that_works(batch_size, caplog):
    dataset = IndexableDataset(np.arange(3))
    with pytest.raises(ValueError, match="at most 3 ranks"):
        dataset.stream(batch_size, rank=0, world_size=7)
    assert len(list(dataset.stream(batch_size, rank=2, world_size=3))) == 1
    assert not caplog.records
    with pytest.raises(ValueError, match="every epoch would be empty"):
        dataset.stream(batch_size, rank=0, world_size=7, drop_last=True)
