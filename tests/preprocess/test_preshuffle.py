import itertools
import tracemalloc
from collections import Counter

import numpy as np
import pytest
import scipy.sparse

from fuel_stream import preshuffle
from fuel_stream.core.values import object_array
from fuel_stream.datasets import IndexableDataset, IterableDataset
from fuel_stream.exceptions import StaleStoreError
from fuel_stream.storage.writing.split import SplitWriter
from tests.samplers.helpers import ListsOnly, Recording


def order(saved):
    return saved[:][0].tolist()


@pytest.mark.parametrize("name", ["out.h5", "out.zarr", "out.records"])
def test_every_kind_of_source_is_shuffled_with_its_row(tmp_path, name):
    matrix = scipy.sparse.random_array((200, 30), density=0.1, format="csr", dtype="f4", rng=0)
    dataset = IndexableDataset(
        {
            "row": np.arange(200, dtype="u1"),
            "image": np.arange(1200, dtype="f2").reshape(200, 2, 3),
            "text": [f"row {row}" for row in range(200)],
            "tokens": object_array([np.arange(row // 50) for row in range(200)]),
            "counts": matrix,
        },
        axis_labels={"image": ("batch", "y", "x")},
    )
    saved = preshuffle(dataset, tmp_path / name, memory=40_000)
    rows, images, texts, tokens, counts = saved[:]
    assert rows.tolist() != sorted(rows) == list(range(200))
    assert np.array_equal(images, dataset.image[rows])
    assert list(texts) == [f"row {row}" for row in rows]
    assert [own.tolist() for own in tokens] == [list(range(row // 50)) for row in rows]
    assert (counts != matrix[rows]).nnz == 0
    assert saved.spec == dataset.spec
    assert saved.stream().produces_examples
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_objects_and_datasets_written_for_fuel_are_shuffled(tmp_path):
    objects = IndexableDataset([{"row": row} for row in range(30)])
    found = [own["row"] for (own,) in preshuffle(objects, tmp_path / "a.records", memory=10_000)]
    assert found != sorted(found) == list(range(30))
    doubles, names = preshuffle(ListsOnly(), tmp_path / "b.h5", memory=4000)[:]
    assert sorted(zip(doubles, names, strict=True)) == [(2 * r, f"row {r}") for r in range(20)]


def test_all_orders_are_equally_likely_across_piles(tmp_path):
    # Piles of two rows. A shuffle that kept to piles, or took equally from each, would fail.
    dataset = IndexableDataset(np.arange(4))
    found = Counter(
        frozenset(order(preshuffle(dataset, tmp_path / f"{seed}", seed=seed, memory=320))[:2])
        for seed in range(60)
    )
    pairs = map(frozenset, itertools.combinations(range(4), 2))
    assert sum((found[pair] - 10) ** 2 / 10 for pair in pairs) < 15  # Chi-squared, at 1%.


def test_sorted_classes_end_up_in_every_run(tmp_path):
    saved = preshuffle(IndexableDataset(np.arange(10_000)), tmp_path / "out.h5", memory=80_000)
    rows = saved[:][0]
    assert {len(set(run // 1000)) for run in rows.reshape(-1, 200)} == {10}
    assert abs(np.corrcoef(rows, np.arange(10_000))[0, 1]) < 0.04


@pytest.mark.parametrize("is_ragged", [False, True])
@pytest.mark.slow
def test_memory_stays_within_what_is_given(tmp_path, is_ragged):
    dense = np.broadcast_to(np.uint8(1), (1500, 2**15))
    # Rows that grow, so that no one size is right for all piles.
    rows = object_array([row[: 20 * n] for n, row in enumerate(dense)]) if is_ragged else dense
    dataset = IndexableDataset(rows)
    preshuffle(IndexableDataset(rows[:2]), tmp_path / "imports.h5")
    tracemalloc.start()
    try:
        saved = preshuffle(dataset, tmp_path / "out.h5", memory=2**23, fingerprint="ones")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(saved) == 1500
    # The write buffers come on top, and how full they are depends on the clock.
    assert peak < 2**23 + 2**20


def test_the_seed_fixes_the_order_and_a_finished_shuffle_is_reused(tmp_path):
    dataset = Recording(50)
    first = order(preshuffle(dataset, tmp_path / "a.h5", seed=3))
    assert order(preshuffle(dataset, tmp_path / "b.zarr", seed=3, compression="zstd")) == first
    dataset.reads.clear()
    assert order(preshuffle(dataset, tmp_path / "a.h5", seed=3)) == first
    assert not dataset.reads
    with pytest.raises(StaleStoreError, match="seed"):
        preshuffle(dataset, tmp_path / "a.h5", seed=4)
    assert order(preshuffle(dataset, tmp_path / "a.h5", seed=4, if_exists="refresh")) != first


def test_rows_written_in_batches_equal_those_written_one_by_one(tmp_path, monkeypatch):
    matrix = scipy.sparse.random_array((400, 30), density=0.1, format="csr", rng=0)
    dataset, singles = IndexableDataset({"counts": matrix, "row": np.arange(400)}), Counter()

    def counted(writer, item, add=SplitWriter.add):
        singles[writer.info.batched] += 1
        add(writer, item)

    monkeypatch.setattr(SplitWriter, "add", counted)
    counts, rows = preshuffle(dataset, tmp_path / "a.h5")[:]
    assert singles[False] < 20
    assert (counts != matrix[rows]).nnz == 0
    assert np.array_equal(rows, preshuffle(dataset, tmp_path / "a.records")[:][1])


def test_an_interrupted_shuffle_ends_as_a_clean_one(tmp_path, monkeypatch):
    def fail_midway(writer, item, add=SplitWriter.add_examples):
        if writer.info.items >= 120:
            raise KeyboardInterrupt
        add(writer, item)

    dataset, options = IndexableDataset(np.arange(300)), {"memory": 10_000, "commit_interval": 0}
    with monkeypatch.context() as patch:
        patch.setattr(SplitWriter, "add_examples", fail_midway)
        with pytest.raises(KeyboardInterrupt):
            preshuffle(dataset, tmp_path / "a.h5", **options)
    assert not list(tmp_path.rglob("piles*"))
    resumed = order(preshuffle(dataset, tmp_path / "a.h5", **options))
    assert resumed == order(preshuffle(dataset, tmp_path / "b.h5", **options))


def test_an_empty_dataset_gives_an_empty_store(tmp_path):
    assert preshuffle(IndexableDataset(np.zeros((0, 3))), tmp_path / "a.h5")[:][0].shape == (0, 3)


@pytest.mark.parametrize(
    ("dataset", "memory", "error", "message"),
    [
        (IterableDataset([1]), 1000, TypeError, "indexable"),
        (IndexableDataset([1]), "1 GB", TypeError, "in bytes"),
        (IndexableDataset(np.zeros((2, 1000))), 1000, ValueError, "at least 32128"),
    ],
)
def test_bad_arguments_leave_nothing_behind(tmp_path, dataset, memory, error, message):
    with pytest.raises(error, match=message):
        preshuffle(dataset, tmp_path / "out.h5", memory=memory)
    assert not list(tmp_path.iterdir())
