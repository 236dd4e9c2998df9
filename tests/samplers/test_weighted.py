import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fuel_stream.samplers import WeightedSampler
from tests.samplers.helpers import epoch, flat, over_rows


def shares(sampler, rows):
    drawn = flat(epoch(sampler))
    return np.bincount(drawn, minlength=rows) / len(drawn)


@given(
    st.lists(st.sampled_from([0, 5e-324, 0.5, 3, 1e308]), min_size=1, max_size=20).filter(any),
    st.integers(1, 7),
    st.integers(0, 30),
    st.booleans(),
)
def test_exactly_num_samples_rows_are_drawn_and_none_of_no_weight(weights, size, count, again):
    count = count if again else min(count, np.count_nonzero(weights))
    sampler = WeightedSampler(weights, size, num_samples=count, replacement=again)
    found = epoch(sampler)
    drawn = flat(found)
    assert len(drawn) == count
    assert all(weights[row] > 0 for row in drawn)
    assert again or len(set(drawn)) == count
    assert {len(rows) for rows in found[:-1]} <= {size}
    assert over_rows(len(weights), sampler).num_batches == len(found)


def test_rows_are_drawn_in_proportion_and_anew_each_epoch():
    sampler = WeightedSampler([1, 2, 5], 100, num_samples=8000)
    assert shares(sampler, 3) == pytest.approx([1 / 8, 2 / 8, 5 / 8], abs=0.02)
    assert epoch(sampler) != epoch(sampler)


def test_without_replacement_each_draw_is_from_the_rows_that_are_left():
    sampler = WeightedSampler([1, 0, 3, 6], 3, replacement=False)
    orders = [tuple(epoch(sampler)[0]) for _ in range(1000)]
    assert orders.count((3, 2, 0)) / 1000 == pytest.approx(0.6 * 0.75, abs=0.05)
    assert orders.count((2, 3, 0)) / 1000 == pytest.approx(0.3 * 6 / 7, abs=0.05)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1], "number 1 is -1"),
        ([np.nan, 1], "number 0 is nan"),
        ([1, np.inf], "number 1 is inf"),
        ([0, 0], "all zero"),
        ([], "there are none"),
        ([[1, 2]], "flat sequence"),
        (["1"], "flat sequence"),
    ],
)
def test_bad_weights_are_refused(weights, message):
    with pytest.raises(ValueError, match=message):
        WeightedSampler(weights, 2)


def test_more_draws_than_rows_need_replacement():
    with pytest.raises(ValueError, match="only 2 rows have a weight"):
        WeightedSampler([1, 0, 1], 2, num_samples=3, replacement=False)


@pytest.mark.parametrize("chunk_size", [1, 4])
@pytest.mark.parametrize(
    ("class_weights", "expected"),
    [
        (None, [1 / 3] * 3),
        ([1, 0, 3], [0.25, 0, 0.75]),
        ({"c": 2, "b": 1, "a": 1}, [0.25, 0.25, 0.5]),
    ],
)
def test_classes_get_their_shares_and_rows_near_an_edge_get_theirs(
    chunk_size, class_weights, expected
):
    # One class is split in two, and one is shorter than a run.
    labels = np.array(list("cccaaaaaaaaabbccc"))
    sampler = WeightedSampler.by_class(
        labels, 512, class_weights=class_weights, num_samples=60_001, chunk_size=chunk_size
    )
    by_row = [expected["abc".index(label)] / (labels == label).sum() for label in labels]
    assert shares(sampler, len(labels)) == pytest.approx(by_row, rel=0.12)
    assert len(flat(epoch(sampler))) == 60_001


def test_classes_are_read_in_runs_and_mixed_in_batches():
    labels = np.repeat([0, 1, 2], [9000, 500, 500])[:, None]
    sampler = WeightedSampler.by_class(labels, 50, chunk_size=25)
    runs = flat(load.slices for load in sampler.sample(np.random.default_rng(0)))
    assert np.mean([run.stop - run.start for run in runs]) > 20
    assert np.mean([len(np.unique(labels[rows])) for rows in epoch(sampler)]) > 2.9


@pytest.mark.parametrize(
    ("labels", "class_weights", "message"),
    [
        ([0, 1], {0: 1}, r"lacks \[1\]"),
        ([0, 1], {0: 1, 1: 1, 7: 1}, r"names \[7\]"),
        ([0, 1], [1, 1, 1], "3 numbers, but there are 2 classes"),
        ([0, 1], [1, -1], "class_weights must be finite and not negative"),
        ([0, np.nan], None, "row 1 is NaN"),
        (np.eye(3), None, "one class for each row"),
    ],
)
def test_bad_classes_are_refused(labels, class_weights, message):
    with pytest.raises(ValueError, match=message):
        WeightedSampler.by_class(labels, 2, class_weights=class_weights)


def test_masked_or_missing_values_are_refused():
    masked = np.ma.array([1, 100, 1], mask=[False, True, False])
    for make in (WeightedSampler, WeightedSampler.by_class):
        with pytest.raises(ValueError, match="are masked"):
            make(masked, 2)
    with pytest.raises(TypeError, match="Give every row a class"):
        WeightedSampler.by_class(["cat", None, "dog"], 2)


@pytest.mark.parametrize("labels", [[0, 0, 1, -1], [0.0, 1.0, -100.0], ["a", "b", ""]])
def test_a_label_that_usually_means_missing_is_refused(labels):
    with pytest.raises(ValueError, match=rf"33% of the draws. Pass ignore=\[{labels[-1]!r}\]"):
        WeightedSampler.by_class(labels, 2)
    assert shares(
        WeightedSampler.by_class(labels, 50, num_samples=200, ignore=[]), len(labels)
    ).all()


def test_nan_among_strings_is_no_class():
    with pytest.raises(ValueError, match="row 1 is NaN"):
        WeightedSampler.by_class(["cat", np.nan, "dog"], 2)


def test_negative_labels_that_are_classes_are_drawn():
    assert shares(WeightedSampler.by_class([-1, 1], 50, num_samples=100), 2).all()
    stated = WeightedSampler.by_class([-1, 0, 1], 50, class_weights=[1, 1, 1], num_samples=100)
    assert shares(stated, 3).all()


@pytest.mark.parametrize("chunk_size", [1, 3])
@pytest.mark.parametrize(
    ("labels", "ignore"),
    [
        ([0, -1, 0, 1], -1),
        ([0, 7, 0, 1], [7, 8]),
        ([0, np.nan, 0, 1], [float("nan")]),
        (["a", None, "a", "b"], [None]),
        (np.array(["a", np.nan, "a", "b"], object), np.nan),
        (["a", np.nan, "a", "b"], [np.nan]),
        (["a", -1, "a", "b"], -1),
        (["a", "unknown", "a", "b"], "unknown"),
    ],
)
def test_ignored_labels_are_never_drawn_and_the_rest_are_balanced(labels, ignore, chunk_size):
    options = {"num_samples": 6000, "chunk_size": chunk_size, "ignore": ignore}
    found = shares(WeightedSampler.by_class(labels, 500, **options), 4)
    assert found[1] == 0
    assert np.allclose(found, [0.25, 0, 0.25, 0.5], atol=0.04)


def test_ignoring_every_label_is_refused():
    with pytest.raises(ValueError, match="every label"):
        WeightedSampler.by_class([3, 3], 1, ignore=3)
