"""What an error says about its example, and what it does to the items after it."""

import sys

import numpy as np
import pytest

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import IndexableDataset, TextFile
from fuel_stream.exceptions import WorkerError
from fuel_stream.schemes import ConstantScheme
from fuel_stream.transformers import (
    Batch,
    Concatenate,
    Mapping,
    Parallel,
    Prefetch,
    RandomMapping,
    Shuffle,
    Transformer,
    Unpack,
)


def rows(*args, **options):
    return IndexableDataset(np.arange(9)).stream(*args, **options)


def fail_at_2(item):
    if np.any(np.equal(item[0], 2)):
        raise KeyError("two")
    return item


def threads(stream):
    return Parallel(stream, backend="thread")


class Catching(Transformer):
    def get_data(self, request=None):
        while True:
            try:
                return next(self.child_epoch_iterator)
            except KeyError:
                pass


class FuelStyle(Transformer):
    def get_data(self, request=None):
        return fail_at_2(next(self.child_epoch_iterator))


def noisy(first):
    stream = rows().pipe(Mapping, first).pipe(Mapping, tuple)
    return stream.pipe(RandomMapping, lambda item, rng: (rng.random(),))


@pytest.mark.parametrize("wrap", [lambda stream: stream, threads, Prefetch])
def test_a_failed_item_uses_up_its_position(wrap):
    clean = list(noisy(tuple))
    assert list(wrap(Catching(noisy(fail_at_2), True))) == clean[:2] + clean[3:]


def test_a_replay_passes_the_errors_that_the_first_run_passed():
    def build():
        return rows().pipe(Mapping, fail_at_2, stateful=True)

    iterator, restored = iter(build()), iter(build())
    next(iterator), next(iterator)
    with pytest.raises(KeyError):
        next(iterator)
    next(iterator)
    restored.load_state_dict(iterator.state_dict())
    assert list(restored) == [(row,) for row in range(4, 9)]


@pytest.mark.parametrize("wrap", [lambda stream: stream, threads, Prefetch])
@pytest.mark.parametrize(
    "build",
    [
        lambda: rows(shuffle=True).pipe(Mapping, fail_at_2),
        lambda: rows(shuffle="chunks").pipe(Shuffle, 4).pipe(Mapping, fail_at_2),
        lambda: rows().pipe(Batch, ConstantScheme(4)).pipe(Unpack).pipe(Mapping, fail_at_2),
        lambda: Concatenate([IndexableDataset([0]).stream(), rows()]).pipe(Mapping, fail_at_2),
        lambda: FuelStyle(rows(shuffle=True), True),
    ],
)
def test_an_error_names_its_row_in_any_order_of_reading(build, wrap):
    with pytest.raises(KeyError) as caught:
        list(wrap(build()))
    assert caught.value.__notes__[1:] == ["It came from row 2."]


def test_an_error_in_a_batch_names_its_first_rows():
    with pytest.raises(KeyError, match=r"a batch of row 0; row 1; .*row 7 and 1 more"):
        list(rows(9).pipe(Mapping, fail_at_2))


@pytest.mark.parametrize("wrap", [lambda stream: stream, threads])
def test_an_error_names_the_file_the_line_and_the_position(wrap, tmp_path):
    paths = [tmp_path / "a.txt", tmp_path / "b.txt"]
    paths[0].write_text("1\n" * 30)
    paths[1].write_text("1\n1\n2\n1\n")
    dataset = TextFile(paths, {"1": 1, "2": 2}, None, None, None)
    with pytest.raises(KeyError, match=r"at item 32\.\nIt came from .*b\.txt, line 3\."):
        list(wrap(dataset.stream().pipe(Mapping, fail_at_2)))


class Doubling(Transformer):
    stateless, waiting = True, ()

    def get_data(self, request=None):
        self.waiting = self.waiting or [next(self.child_epoch_iterator)] * 2
        return self.waiting.pop()


class Pairing(Transformer):
    stateless = True

    def transform_example(self, example):
        return (example[0] + next(self.child_epoch_iterator)[0],)


def test_a_stage_that_is_falsely_stateless_is_kept_from_workers_or_raises():
    numbers = IndexableDataset(np.arange(8))
    assert [n for (n,) in threads(Doubling(numbers.stream(), True))] == sorted([*range(8)] * 2)
    with pytest.raises(WorkerError, match="declared stateless"):
        list(threads(Pairing(numbers.stream(), True)))


def test_a_chain_too_long_for_python_says_what_to_do(tmp_path):
    stream, limit = rows(), sys.getrecursionlimit()
    for _ in range(210):
        stream = Mapping(stream, tuple)
    with pytest.raises(RecursionError, match=r"211 stages.*setrecursionlimit\(\d+\)") as caught:
        preprocess_dataset(stream, tmp_path / "a.records", fingerprint="long")
    sys.setrecursionlimit(int(str(caught.value).rpartition("(")[2].rstrip(").")))
    try:
        assert len(preprocess_dataset(stream, tmp_path / "a.records", fingerprint="long")) == 9
    finally:
        sys.setrecursionlimit(limit)
