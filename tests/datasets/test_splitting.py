import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fuel_stream.datasets import (
    ConcatenatedDataset,
    FileDataset,
    ImageFolder,
    IndexableDataset,
    MergedDataset,
    MixedDataset,
    PackedDataset,
    ParquetDataset,
    WrappedDataset,
)
from fuel_stream.grids import BatchGenerator, PatchDataset

SHARES = {"train": 0.7, "valid": 0.2, "test": 0.1}


def split(values, shares=SHARES, **options):
    dataset = IndexableDataset({"value": values, "row": np.arange(len(values))})
    return {name: part[:][1].tolist() for name, part in dataset.split(shares, **options).items()}


@given(st.integers(10, 300))
def test_every_row_is_in_one_split_of_the_right_size(length):
    parts = split(np.zeros(length), exact=True)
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


def contents(dataset, shares=SHARES, **options):
    """Give the distinct values that the first source has in each split."""
    parts = dataset.split(shares, **options).values()
    return [{v for row in part[:][0] for v in np.ravel(row).tolist()} for part in parts]


def are_apart(parts):
    return all(parts) and sum(map(len, parts)) == len(set().union(*parts))


def write_parquet(path, text):
    pandas = pytest.importorskip("pandas")
    pandas.DataFrame({"name": [f"{text}a", f"{text}b"]}).to_parquet(path)


@pytest.mark.parametrize(
    ("kind", "suffix"), [(FileDataset, "txt"), (ImageFolder, "png"), (ParquetDataset, "parquet")]
)
def test_a_file_that_is_added_moves_no_row(tmp_path, kind, suffix):
    write = write_parquet if kind is ParquetDataset else lambda path, text: path.write_text(text)
    (folder := tmp_path / "cats").mkdir()
    for number in range(1, 201):
        write(folder / f"{number}.{suffix}", str(number))
    before = contents(kind(tmp_path))
    write(folder / f"0.{suffix}", "0")
    after = contents(kind(tmp_path))
    assert are_apart(after)
    assert before != after
    assert all(old <= new for old, new in zip(before, after, strict=True))


@pytest.mark.parametrize("labels", [range(300), [f"id{n}" for n in range(300)]])
def test_a_table_that_is_filtered_and_sorted_keeps_rows_in_their_splits(labels):
    table = pytest.importorskip("pandas").DataFrame({"x": np.arange(300)}, index=labels)
    fewer = table[table.x % 3 > 0].sort_values("x", ascending=False)
    before, after = contents(IndexableDataset(table)), contents(IndexableDataset(fewer))
    assert after == [{x for x in part if x % 3} for part in before]


def test_the_repeats_of_a_row_are_in_one_split():
    small, large = IndexableDataset(np.arange(40)), IndexableDataset(np.arange(100, 400))
    mix = MixedDataset([small, large, small], [1, 1, 1], 1000)
    for dataset in (mix, WrappedDataset(mix), ConcatenatedDataset([small, small])):
        assert are_apart(contents(dataset))
    pairs = IndexableDataset({"row": np.arange(40), "label": np.arange(40) % 2})
    assert are_apart(contents(MixedDataset([pairs], [1], 200), stratify="label"))


def test_packed_rows_are_split_unless_their_examples_repeat():
    texts = IndexableDataset({"tokens": list(np.arange(700).reshape(100, 7))})
    assert are_apart(contents(PackedDataset(texts, 10)))
    with pytest.raises(ValueError, match="split before you mix or pack"):
        PackedDataset(MixedDataset([texts], [1], 300), 10).split(SHARES)


def patches(side=64, first=0, make=PatchDataset, **options):
    pixels = first + np.arange(side * side).reshape(side, side)
    return make(pixels, {"y": 8, "x": 8}, axis_labels=("y", "x"), **options)


@pytest.mark.parametrize(
    "options",
    [
        {"overlap": {"x": 4}},
        {"halo": {"y": 1}},
        {"make": PatchDataset.random, "num_patches": 30},
        {"make": PatchDataset.random, "num_patches": 30, "resample": True},
    ],
)
def test_overlapping_patches_are_split_by_array_or_not_at_all(options):
    with pytest.raises(ValueError, match="Split by region"):
        patches(**options).split(SHARES)
    assert len(patches(**options).split(SHARES, exact=True)) == 3
    several = ConcatenatedDataset([patches(16, 1000 * n, **options) for n in range(6)])
    assert are_apart([{pixel // 1000 for pixel in part} for part in contents(several)])


@pytest.mark.parametrize("side", [64, 67])
@pytest.mark.parametrize("edge", ["shift", "pad", "partial", "drop"])
def test_patches_side_by_side_are_split_with_no_pixel_in_common(side, edge):
    assert are_apart(contents(patches(side, edge=edge)))


def test_windows_are_split_unless_they_overlap():
    series = pytest.importorskip("xarray").DataArray(np.arange(200), dims="time")
    assert are_apart(contents(BatchGenerator(series, {"time": 5}).as_dataset()))
    with pytest.raises(ValueError, match="Split by region"):
        BatchGenerator(series, {"time": 5}, {"time": 2}).as_dataset().split(SHARES)


def test_a_split_of_a_split_draws_anew():
    rest = IndexableDataset(np.arange(4000))
    for _ in range(3):
        parts = rest.split({"rest": 0.8, "held": 0.2})
        assert len(parts["held"]) / len(rest) == pytest.approx(0.2, abs=0.03)
        rest = parts["rest"]


@pytest.mark.parametrize("seed", range(5))
def test_a_split_that_would_be_empty_takes_the_nearest_row(seed):
    rows = np.zeros(20)
    tiny = split(rows, {"train": 1 - 1e-5, "valid": 1e-5, "none": 0}, seed=seed)
    assert list(map(len, tiny.values())) == [19, 1, 0]
    assert set(tiny["valid"]) <= set(split(rows, {"train": 0.8, "valid": 0.2}, seed=seed)["valid"])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"exact": True}, [[7, 10, 17, 18], [9, 13]]),
        ({"stratify": "value"}, [[0, 7, 15, 18], [6, 17]]),
    ],
)
def test_exact_draws_are_those_of_earlier_releases(options, expected):
    parts = split(np.arange(20) % 2, seed=3, **options)
    assert [parts["valid"], parts["test"]] == expected


def test_a_split_takes_at_most_12_bytes_a_row():
    dataset = IndexableDataset(np.zeros(3_000_000, np.uint8))
    dataset.select(slice(100)).split(SHARES)  # Imports do not count.
    tracemalloc.start()
    try:
        dataset.split({"train": 0.98, "valid": 0.02})
        assert tracemalloc.get_traced_memory()[1] <= 12 * len(dataset)
    finally:
        tracemalloc.stop()
