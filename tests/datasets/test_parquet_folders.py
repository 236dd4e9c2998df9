"""Parquet as other tools write it: partitions, old timestamps, and shards that differ."""

import datetime as dt
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fuel_stream import SourceSpec, preprocess_dataset
from fuel_stream.datasets import IndexableDataset, ParquetDataset
from fuel_stream.exceptions import SpecError, StaleStoreError
from fuel_stream.transformers import SkipErrors

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    (tmp_path / "lr=0.1").mkdir()
    monkeypatch.chdir(tmp_path / "lr=0.1")


def write(name, values, **options):
    Path("t", name).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"x": values}), path := f"t/{name}.parquet", **options)
    return path


def column(dataset):
    return [x.tolist() if isinstance(x, np.ndarray) else x for x in dataset[:][0]]


@pytest.mark.parametrize("form", ["folder", "pattern", "list"])
def test_hive_folders_are_sources_after_the_others(form):
    rows = [(1, "a/b c", 5, "007"), (2, "train", -6, "7"), (3, "train", None, "7")]
    names = ("x", "split", "year", "id")
    table = pa.table(list(map(list, zip(*rows, strict=True))), names=names)
    pq.write_to_dataset(table, "t", list(names[1:]))
    files = {"folder": "t", "pattern": "t/**/*.parquet", "list": set(Path("t").rglob("*.parquet"))}
    dataset = pickle.loads(pickle.dumps(ParquetDataset(files[form])))
    assert dataset.sources == names
    assert list(dataset) == list(preprocess_dataset(dataset, "s.zarr")) == rows
    assert dataset[[2, 0]][1].tolist() == ["train", "a/b c"]


def test_partition_that_is_given_by_name_is_a_source_in_a_list_or_on_request():
    path = write("year=5/a", [1])
    assert list(ParquetDataset("t/year=5")) == [(1,)]
    assert list(ParquetDataset([path])) == [(1, 5)]
    assert ParquetDataset("t/year=5", ["year"]).spec == {"year": SourceSpec("int64", ())}


def test_files_that_swap_partitions_are_not_kept_by_an_update():
    first, second = write("split=a/0", [1]), write("split=b/0", [2])
    preprocess_dataset(ParquetDataset("t"), "s.zarr")
    for old, new in [(first, "spare"), (second, first), ("spare", second)]:
        os.rename(old, new)
    saved = preprocess_dataset(ParquetDataset("t"), "s.zarr", if_exists="update")
    assert list(saved) == [(2, "a"), (1, "b")]
    write("split=d/0", [3])
    saved = preprocess_dataset(ParquetDataset("t"), "s.zarr", if_exists="update")
    assert saved.last_update == (2, 1, 0)
    os.rename("t/split=b", "t/split=c")
    with pytest.raises(StaleStoreError):
        preprocess_dataset(ParquetDataset("t"), "s.zarr")


@pytest.mark.parametrize("files", ["t", "t/*/*.parquet", "t/year=5"])
@pytest.mark.parametrize("mark", ["_delta_log/0.json", ".hoodie/a", "metadata/v1.metadata.json"])
def test_table_that_keeps_deleted_rows_is_refused(mark, files):
    write("year=5/a", [1])
    Path("t", mark).parent.mkdir()
    Path("t", mark).touch()
    with pytest.raises(ValueError, match="deleted and replaced rows"):
        ParquetDataset(files)


@pytest.mark.parametrize("store_schema", [False, True])
def test_int96_keeps_far_dates_and_nanoseconds(store_schema):
    options = {"use_deprecated_int96_timestamps": True, "store_schema": store_schema}
    dates = [dt.datetime(9999, 12, 31), dt.datetime(1, 1, 1), dt.datetime(2024, 1, 2)]
    paths = [write("a", dates[:2], **options), write("b", dates[2:], **options)]
    assert ParquetDataset(paths)[:][0].tolist() == dates
    nested = [{"when": [date]} for date in dates]
    assert column(ParquetDataset(write("c", nested, **options))) == nested
    fine = np.array([1, -1001], "M8[ns]")
    assert np.array_equal(ParquetDataset(write("d", fine, **options))[:][0], fine)


@pytest.mark.parametrize(
    ("first", "second", "expected", "dtype"),
    [
        (np.array([1], "i4"), [2**40], [1, 2**40], "int64"),
        ([1], [0.5], [1.0, 0.5], "float64"),
        (np.array([1], "i4"), [2**40, None], [1, 2**40, None], object),
        (np.array([1], "M8[us]"), np.array([1], "M8[ns]"), np.array([1000, 1], "M8[ns]"), "M8[ns]"),
        ([[], []], [[1, 2]], [[], [], [1, 2]], object),
        (pa.array([[1]], pa.list_(pa.int8())), [[300]], [[1], [300]], object),
        ([[]], [["a"]], [[], ["a"]], object),
    ],
)
def test_shards_that_differ_are_promoted(first, second, expected, dtype):
    write("a", first), write("b", second)
    pq.write_table(pa.table({}), "t/0.parquet")
    dataset = ParquetDataset("t")
    assert dataset[:][0].dtype == dtype
    assert column(dataset) == column(preprocess_dataset(dataset, "s.zarr")) == list(expected)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([2**53 + 1], [0.5]),
        ([dt.datetime(9999, 1, 1)], np.array([1], "M8[ns]")),
        (np.array([2**63], "u8"), [-1]),
        (["a"], [b"a"]),
    ],
)
def test_promotion_that_would_change_a_value_is_refused(first, second):
    write("a", first), write("b", second)
    with pytest.raises(SpecError, match=r"'x' is .*a\.parquet.*one schema"):
        list(ParquetDataset("t").stream().pipe(SkipErrors))


def test_update_promotes_the_rows_that_it_had():
    write("a", [1, None])
    preprocess_dataset(ParquetDataset("t"), "s.zarr")
    write("b", [0.5])
    saved = preprocess_dataset(ParquetDataset("t"), "s.zarr", if_exists="update")
    assert_array_equal(saved[:][0], np.array([1, np.nan, 0.5]), strict=True)


def test_named_range_index_is_a_source():
    frame = pytest.importorskip("pandas").DataFrame({"x": list("abcde")}).rename_axis("id")
    frame[::2].to_parquet("a.parquet", row_group_size=2)
    frame.iloc[[3, 1, 4]].to_parquet("b.parquet")
    dataset = ParquetDataset("*.parquet")
    assert dataset.sources == ("x", "id")
    assert dataset[:][1].tolist() == [0, 2, 4, 3, 1, 4]


def test_file_with_none_of_the_sources_is_refused():
    write("a", [1])
    pq.write_table(pa.table({"y": [1]}), "t/b.parquet")
    with pytest.raises(SpecError, match=r"b\.parquet has none of the sources"):
        ParquetDataset("t", ["x"])


def test_views_inside_lists_and_structs():
    text = pa.string_view()
    for values in (
        pa.array([["a"], ["b", "c"], []], pa.list_(text)),
        pa.array([{"s": "a"}, None, {"s": "b"}], pa.struct({"s": text})),
    ):
        for dataset in (
            ParquetDataset(write("a", values)),
            IndexableDataset(pa.table({"x": values})),
        ):
            assert dataset[[2, 0]][0].tolist() == values.to_pylist()[::-2]


@pytest.mark.parametrize("batch_size", [None, 3])
def test_date_that_python_cannot_hold_names_its_file_and_column(batch_size):
    dates = pa.array([[0], [2**30, None], None], pa.list_(pa.date32()))
    dataset = ParquetDataset(write("a", dates))
    with pytest.raises(ValueError, match=r"a\.parquet, row 1: column 'x'"):
        list(dataset.stream(batch_size))


@pytest.mark.slow
@pytest.mark.parametrize("is_nested", [False, True])
def test_row_group_of_over_two_gigabytes(is_nested):
    values = [bytes([n]) * 2**20 for n in range(3)]
    chunk = pa.array([{"bytes": value} for value in values] if is_nested else values)
    path = write("a", pa.chunked_array([chunk] * 700))
    assert pq.read_metadata(path).num_row_groups == 1
    assert ParquetDataset(path)[[2099, 0, 1000]][0].tolist() == chunk.take([2, 0, 1]).to_pylist()
