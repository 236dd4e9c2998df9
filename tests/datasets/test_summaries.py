import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from fuel_stream.datasets import Dataset, IndexableDataset, IterableDataset, WrappedDataset
from fuel_stream.transformers import Normalize

RNG = np.random.default_rng(0)
KINDS = [IndexableDataset, IterableDataset]


def assert_figures(stats, values, axis):
    values = np.asarray(values, float)
    np.testing.assert_array_equal(stats.count, (~np.isnan(values)).sum(axis))
    for name in "mean", "std", "min", "max":
        expected = getattr(np, f"nan{name}")(values, axis)
        assert np.shape(getattr(stats, name)) == expected.shape
        np.testing.assert_allclose(getattr(stats, name), expected, rtol=1e-6)


class Unreadable:
    def __len__(self):
        return 3

    def __getitem__(self, row):
        raise AssertionError


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", ["u1", "f2", ">i4", "f8", "?"])
@pytest.mark.parametrize(("axis", "others"), [(None, None), (0, (0, 2)), (-1, (0, 1))])
def test_stats_are_numpys(kind, dtype, axis, others):
    values = RNG.integers(0, 256, (300, 3, 5)).astype(dtype)
    assert_figures(kind({"x": values}).stats("x", axis), values, others)


def test_stats_go_by_channel_and_fit_normalize():
    labels = {"x": ("batch", "height", "channel", "width")}
    dataset = IndexableDataset({"x": RNG.random((20, 3, 3, 3)) * 9}, axis_labels=labels)
    stats = dataset.stats("x")
    (batch,) = next(iter(dataset.stream(20).pipe(Normalize, mean=stats.mean, std=stats.std)))
    np.testing.assert_allclose([batch.mean((0, 1, 3)) + 1, batch.std((0, 1, 3))], 1)


def test_stats_are_stable_and_exact_at_the_edges():
    values = 1e9 + RNG.random(5000)
    assert_figures(IndexableDataset(values).stats("data"), values, None)
    assert IndexableDataset(np.full(999, 0.1)).stats("data").std == 0
    assert IndexableDataset(np.array([1, 2**62 + 1])).stats("data").max == 2**62 + 1
    assert IndexableDataset(np.array([np.inf, 1, 2])).stats("data").mean == np.inf
    nothing = IndexableDataset([None, None]).stats("data")
    assert nothing.count == 0
    assert np.isnan([nothing.mean, nothing.std, nothing.min]).all()


@pytest.mark.parametrize("kind", KINDS)
def test_stats_leave_out_what_is_missing(kind):
    rows = [[np.nan, 1], None, [2, None], np.ma.array([9, 4], mask=[1, 0]), [], [5, 6.5]]
    expected = [[np.nan, 1], [2, np.nan], [np.nan, 4], [5, 6.5]]
    assert_figures(kind({"x": rows}).stats("x", 0), expected, 0)
    assert_figures(kind({"x": [None, 1, 2.5, np.nan, pd.NA]}).stats("x"), [1, 2.5], None)


@pytest.mark.parametrize("axis", [None, -1])
def test_stats_of_ragged_and_sparse_rows(axis, tmp_path):
    boxes = [RNG.random((n % 4, 4)) for n in range(50)]
    dense = RNG.normal(size=(50, 6)) * (RNG.random((50, 6)) < 0.3)
    dense[:, 0], dense[0, 0], dense[3, 1] = 2 + RNG.random(50), np.nan, np.nan
    dataset = IndexableDataset({"boxes": boxes, "genes": scipy.sparse.csr_array(dense)})
    for each in dataset, dataset.save(tmp_path / "store.zarr"):
        assert_figures(each.stats("boxes", axis), np.concatenate(boxes), axis and 0)
        assert_figures(each.stats("genes", axis), dense, axis and 0)


def test_stats_take_flat_memory():
    dataset = IndexableDataset(np.broadcast_to(np.ones(1000), (8000, 1000)))
    tracemalloc.start()
    assert dataset.stats("data").count == 8_000_000
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10_000_000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("txet",), "Did you mean 'text'"),
        (("text",), "real numbers"),
        (("ids", 0), "does not vary"),
        (("ids", 1), "no axis 1"),
        (("ids", "channel"), "no axis 'channel'"),
    ],
)
def test_stats_refuse(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        IndexableDataset({"text": ["1", "2"], "ids": [[1], [2, 3]]}).stats(*arguments)


@pytest.mark.parametrize(
    ("values", "rows"),
    [
        (["a", "b", "a", b"a", None, "", None, "\ud800"], [0, 1, 3, 4, 5, 7]),
        (np.array([0.0, -0.0, np.nan, -np.nan, 1]), [0, 2, 4]),
        (np.array([2**62, 2**62 + 1, 2**62]), [0, 1]),
        ([1, 1.0, None, np.int8(1), "1", [1], 2**70, 2**70], [0, 2, 4, 5, 6]),
        ([np.arange(2), [0, 1], np.arange(2)[None], [], np.arange(0)], [0, 2, 3]),
        ([{"a": 1, "b": ["x"]}, {"b": ["x"], "a": 1}, {"a": 1, "b": "x"}], [0, 2]),
        ([["ab", "c"], ["a", "bc"], ["ab", "c"]], [0, 1]),
        (np.array(["2020", "2021", "2020"], "M8[s]"), [0, 1]),
        (scipy.sparse.csr_array([[0, 1], [1, 0], [0, 1]]), [0, 1]),
        (np.tile(np.eye(3), (900, 1)), [0, 1, 2]),
        ([], []),
    ],
)
def test_unique_keeps_the_first_row_of_each_value(values, rows):
    assert list(IndexableDataset({"x": values}).unique("x").rows) == rows


def test_unique_refuses_what_it_cannot_compare_or_pick():
    with pytest.raises(TypeError, match="source 'data'"):
        IndexableDataset([object()]).unique("data")
    with pytest.raises(TypeError, match="in order"):
        IterableDataset([1]).unique("data")


def test_only_that_source_is_read():
    dataset = IndexableDataset({"image": Unreadable(), "label": np.array([4, 4, 7])})
    assert dataset.stats("label").mean == 5
    assert dataset.unique("label")["label"].tolist() == [4, 7]


def test_a_whole_source_comes_as_a_batch_would(tmp_path):
    data = {"n": np.arange(30), "text": ["a"] * 30, "ids": [np.arange(n // 9) for n in range(30)]}
    store = (arrays := IndexableDataset(data)).save(tmp_path / "store.hdf5")
    records = IndexableDataset({"x": [1, None, [2]]}).save(tmp_path / "store.records")
    wrapped = WrappedDataset([(1, 0), (2.5, 0)])
    for dataset in arrays, store, records, store.select([3, 1]), IterableDataset(data), wrapped:
        for name, batch in zip(dataset.sources, next(iter(dataset.stream(30))), strict=True):
            assert repr(dataset[name]) == repr(batch)
    arrays["n"][0] = 9
    assert data["n"][0] == 0


@pytest.mark.parametrize("kind", KINDS)
def test_a_misspelt_source_names_the_nearest(kind):
    with pytest.raises(KeyError, match="Did you mean 'label'"):
        kind({"label": [1]})["lable"]


def test_a_users_text_requests_reach_its_get_data():
    class ByName(Dataset):
        provides_sources, num_examples = ("label",), 2

        def get_data(self, state=None, request=None):
            return ({"cat": 0}[request] if isinstance(request, str) else np.array(request),)

    assert ByName()["cat"] == (0,)
    assert ByName()["label"].tolist() == [0, 1]
    with pytest.raises(KeyError, match="Did you mean 'label'"):
        ByName()["lable"]


@pytest.mark.parametrize("big", [2**60, -(2**63), 2**63, 2**70])
@pytest.mark.parametrize("wrap", [lambda n: n, lambda n: [n, 1], lambda n: [[0.5, n]]])
def test_unique_compares_large_integers_with_floats_exactly(big, wrap):
    values = [big, float(big), big + 1, big + 1, big + 2]
    dataset = IndexableDataset({"x": list(map(wrap, values)), "row": np.arange(5)})
    assert dataset.unique("x")["row"].tolist() == [0, 2, 4]
