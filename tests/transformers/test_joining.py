"""Merge: the rows that it pairs belong together, or the user hears of it."""

import itertools
import json

import numpy as np
import pytest

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import IndexableDataset, IterableDataset, JSONLinesDataset
from fuel_stream.samplers import ChunkSampler, DistributedSampler
from fuel_stream.schemes import ConstantScheme
from fuel_stream.streams import DataStream
from fuel_stream.testing import assert_resumable
from fuel_stream.transformers import (
    Batch,
    Cast,
    Filter,
    Mapping,
    Merge,
    Parallel,
    Prefetch,
    Repeat,
    Shuffle,
    SkipErrors,
    Take,
    Unpack,
)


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


def rows(count=10, batch_size=None, **options):
    return IndexableDataset(np.arange(count)).stream(batch_size, **options)


def generated(count=10, batch_size=None):
    return IterableDataset(n for n in range(count)).stream(batch_size)


def without(stream, *dropped):
    return Filter(stream, lambda item: item[0] not in dropped)


def fail_at_2(item):
    if item[0] == 2:
        raise ValueError("broken")
    return item


@pytest.fixture(params=["rows", "shuffled", "list", "lines"])
def make(request, tmp_path):
    (path := tmp_path / "lines.jsonl").write_text(
        "".join(json.dumps({"n": n}) + "\n" for n in range(10))
    )
    return {
        "rows": rows,
        "shuffled": lambda: rows(shuffle=True, seed=1),
        "list": lambda: IterableDataset(list(range(10))).stream(),
        "lines": lambda: JSONLinesDataset(path).stream(),
    }[request.param]


@pytest.mark.parametrize(
    "sides",
    [
        lambda a, b: [without(a, 2), b],
        lambda a, b: [without(a, 2), without(b, 7)],
        lambda a, b: [a, SkipErrors(Mapping(b, fail_at_2))],
    ],
)
def test_no_wrong_pair_comes_after_an_example_is_dropped(make, sides):
    seen = []
    with pytest.raises(ValueError, match=r"Merge would.*strict=False"):
        seen.extend(Merge(sides(make(), make()), "ab"))
    assert all(a == b for a, b in seen)
    assert len(list(Merge(sides(make(), make()), "ab", strict=False))) == 9


def test_skip_errors_does_not_skip_a_wrong_pair():
    with pytest.raises(ValueError, match="gave row 3, but stream 1 gave row 2"):
        list(SkipErrors(Merge([without(rows(), 2), rows()], "ab")))


@pytest.mark.parametrize(
    "then",
    [
        lambda stream: stream,
        lambda stream: Batch(stream, ConstantScheme(3)),
        lambda stream: Shuffle(stream, 4),
        lambda stream: Parallel(stream, 2, backend="thread"),
        Prefetch,
    ],
)
def test_the_same_filter_on_both_sides_merges_and_resumes(make, then):
    def build():
        return Merge([then(without(make(), 0, 2, 9)) for _ in "ab"], "ab")

    for stream in (build(), Parallel(build(), 2, backend="thread")):
        left, right = map(np.hstack, zip(*stream, strict=True))
        assert left.tolist() == right.tolist()
        assert len(left) == 7
    assert_resumable(build)


@pytest.mark.parametrize("backend", ["thread", "process"])
def test_a_wrong_pair_is_seen_through_workers(backend):
    merged = Merge([without(rows(), 2), without(rows(), 7)], "ab")
    with pytest.raises(ValueError, match="gave row 3, but stream 1 gave row 2"):
        list(Parallel(merged, 1, backend=backend))


def test_streams_that_are_not_paired_by_row_number_merge():
    apart = [without(rows(shuffle=True, seed=seed), 2) for seed in (1, 2)]
    assert len(list(Merge(apart, "ab"))) == 9
    kept = IndexableDataset(np.delete(np.arange(10), 2)).stream()
    assert all(a == b for a, b in Merge([without(rows(), 2), kept], "ab"))


@pytest.mark.parametrize(
    "endless", [lambda: Repeat(rows(3)), lambda: IterableDataset(itertools.count()).stream()]
)
def test_an_endless_stream_goes_beside_any_other(endless):
    assert len(list(Merge([endless(), without(rows(), 2), endless()], "abc"))) == 9


@pytest.mark.parametrize("batch_size", [None, 5])
def test_known_lengths_must_agree(batch_size):
    with pytest.raises(ValueError, match="10 and 7 examples"):
        Merge([rows(10, batch_size), rows(7, batch_size)], "ab")
    assert len(list(Merge([Take(rows(10), 7), rows(7)], "ab"))) == 7


@pytest.mark.parametrize("batch_size", [None, 5])
@pytest.mark.parametrize("counts", [(10, 7), (7, 10)])
def test_unknown_lengths_are_compared_at_the_end(counts, batch_size):
    merged = Merge([generated(count, batch_size) for count in counts], "ab")
    with pytest.raises(ValueError, match="Merge would"):
        list(merged)


def test_branches_that_would_take_turns_are_refused():
    once = IterableDataset(iter(range(4)))
    for sides in (
        [Cast(rows(), "int8")] * 2,
        [rows(shuffle=True)] * 2,
        [once.stream(), once.stream()],
    ):
        with pytest.raises(ValueError, match="share a stage"):
            Merge(sides, "ab")
    assert all(a == b for a, b in Merge([rows()] * 2, "ab"))


def test_strict_changes_no_store_and_no_state(tmp_path):
    lax, strict = (Merge([rows(), rows()], "ab", strict=flag) for flag in (False, True))
    assert iter(lax).state_dict() == iter(strict).state_dict()
    preprocess_dataset(lax, tmp_path / "pairs.h5")
    assert len(preprocess_dataset(strict, tmp_path / "pairs.h5")) == 10
