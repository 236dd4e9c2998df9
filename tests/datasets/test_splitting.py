import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fuel_stream.datasets import IndexableDataset, MergedDataset

SHARES = {"train": 0.7, "valid": 0.2, "test": 0.1}


def split(values, shares=SHARES, **options):
    dataset = IndexableDataset({"value": values, "row": np.arange(len(values))})
    return {name: part[:][1].tolist() for name, part in dataset.split(shares, **options).items()}


@given(st.integers(10, 300))
def test_every_row_is_in_one_split_of_the_right_size(length):
    parts = split(np.zeros(length))
    assert sorted(row for rows in parts.values() for row in rows) == list(range(length))
    for name, rows in parts.items():
        assert abs(len(rows) - SHARES[name] * length) < 1
        assert rows == sorted(rows)


def test_the_seed_decides():
    values = np.zeros(100)
    assert split(values) == split(values) != split(values, seed=5)
    assert split(values, groups="row") != split(values, groups="row", seed=5)


@pytest.mark.parametrize(
    "form", [np.array, lambda y: y[:, None], lambda y: np.eye(3)[y], lambda y: list(map(str, y))]
)
def test_each_split_gets_its_share_of_each_class(form):
    labels = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [2000, 90, 10]))
    counts = [
        np.bincount(labels[r]).tolist() for r in split(form(labels), stratify="value").values()
    ]
    assert counts == [[1400, 63, 7], [400, 18, 2], [200, 9, 1]]


def test_many_tiny_classes_leave_the_sizes_exact():
    assert list(map(len, split(np.arange(100) // 2, stratify="value").values())) == [70, 20, 10]


def test_a_group_stays_whole_and_in_its_split_as_the_data_grows():
    groups = np.random.default_rng(0).integers(0, 2000, 6000)
    before, after = (
        {name: set(own[rows]) for name, rows in split(own, groups="value").items()}
        for own in (groups[:500][::-1], groups)
    )
    assert sum(map(len, after.values())) == len(set(groups))
    for name, share in SHARES.items():
        assert before[name] < after[name]
        assert len(after[name]) / len(set(groups)) == pytest.approx(share, abs=0.03)


def test_a_group_is_the_same_in_any_dtype():
    ids, days = np.arange(60), np.arange(60).astype("M8[D]")
    names = [f"é{n}" for n in ids]
    for forms in (
        [ids, ids.astype("u1")[:, None], ids.astype("f4"), ids.tolist()],
        [names, np.array(names)],
        [days, days.astype("M8[ns]")],
    ):
        first, *others = [split(form, groups="value") for form in forms]
        assert others == [first] * len(others)


def test_a_split_that_comes_out_empty_is_warned_of():
    with pytest.warns(UserWarning, match="only 1 groups"):
        split([None, float("nan")], groups="value")


@pytest.mark.parametrize(
    ("shares", "options", "message"),
    [
        ([0.5, 0.5], {}, "needs a dict"),
        ({"a": 80, "b": 20}, {}, "add up to 1"),
        ({"a": 1.5, "b": -0.5}, {}, "add up to 1"),
        ({"a": float("nan")}, {}, "add up to 1"),
        (SHARES, {"stratify": "label"}, "must name one of the sources"),
        (SHARES, {"groups": np.arange(2)}, "must name one of the sources"),
        (SHARES, {"groups": "row", "stratify": "row"}, "not both"),
        (SHARES, {"groups": "value"}, "cannot be a class or a group"),
    ],
)
def test_bad_arguments_are_refused(shares, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        split([object(), object()], shares, **options)


@pytest.mark.parametrize("view", [lambda d: d, lambda d: MergedDataset([d.select(slice(None))])])
def test_a_split_by_group_can_be_split_again_by_the_same_groups(view):
    rest = IndexableDataset({"patient": np.arange(4000)})
    for _ in range(3):
        parts = view(rest).split({"rest": 0.8, "held": 0.2}, groups="patient")
        assert len(parts["held"]) / len(rest) == pytest.approx(0.2, abs=0.03)
        rest = parts["rest"]
