"""Datasets as Arrow tables and streams."""

import datetime as dt
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse

from fuel_stream import SourceSpec
from fuel_stream.datasets import IndexableDataset, IterableDataset, ParquetDataset
from fuel_stream.exceptions import SpecError

RECORD = np.dtype([("a", "i2"), ("b", "f4", 2)])
NOON = dt.datetime(2024, 1, 2, 12)
GRID = [[[0, 1], [2, 3]], [[4, 5], [6, 7]]]
CASES = {
    "ints": (np.array([1, 2], ">i2"), pa.int16(), [1, 2]),
    "floats": (np.array([0.5, np.nan], "f4"), pa.float32(), [0.5, None]),
    "bools": ([True, False], pa.bool_(), [True, False]),
    "text": (np.array(["a", "é"]), pa.large_string(), ["a", "é"]),
    "bytes": ([b"a\0", b""], pa.large_binary(), [b"a\0", b""]),
    "hours": (np.array([NOON, None], "M8[h]"), pa.timestamp("s"), [NOON, None]),
    "days": (np.array([NOON, None], "M8[D]"), pa.date32(), [NOON.date(), None]),
    "durations": (np.array([1, 2], "m8[D]"), pa.duration("s"), [dt.timedelta(n) for n in (1, 2)]),
    "fixed": (np.array(GRID, "u1"), pa.list_(pa.list_(pa.uint8(), 2), 2), GRID),
    "ragged": ([np.arange(2), np.arange(0)], pa.large_list(pa.int64()), [[0, 1], []]),
    "ragged-lists": ([[], [1, 2]], pa.large_list(pa.int64()), [[], [1, 2]]),
    "pictures": (
        [np.ones((1, 2), "u1"), np.zeros((2, 1), "u1")],
        pa.large_list(pa.large_list(pa.uint8())),
        [[[1, 1]], [[0], [0]]],
    ),
    "sparse": (scipy.sparse.csr_array(np.eye(2)), pa.list_(pa.float64(), 2), [[1, 0], [0, 1]]),
    "records": (
        np.array([(1, [2, 3])] * 2, RECORD),
        pa.struct({"a": pa.int16(), "b": pa.list_(pa.float32(), 2)}),
        [{"a": 1, "b": [2, 3]}] * 2,
    ),
    "masked": (np.ma.masked_array([1, 2], [0, 1]), pa.int64(), [1, None]),
    "late-type": ([None, 2**60 + 1], pa.int64(), [None, 2**60 + 1]),
    "late-float": ([1, 0.5], pa.float64(), [1, 0.5]),
    "nulls": ([None, None], pa.null(), [None, None]),
    "decimals": ([Decimal("1.5"), Decimal("10.25")], pa.decimal128(4, 2), [1.5, 10.25]),
    "nested": (
        [{"a": np.ones((1, 1))}, {"b": ["x"]}],
        pa.struct({"a": pa.list_(pa.list_(pa.float64())), "b": pa.list_(pa.string())}),
        [{"a": [[1]], "b": None}, {"a": None, "b": ["x"]}],
    ),
}


@pytest.mark.parametrize("is_saved", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_each_kind_of_source_has_its_type(case, is_saved, tmp_path):
    values, kind, expected = CASES[case]
    dataset, is_saved = IndexableDataset({"x": values}), is_saved and case != "masked"
    table = (dataset.save(tmp_path / "s.zarr") if is_saved else dataset).to_arrow()
    table.validate(full=True)
    assert (table["x"].type, table["x"].to_pylist()) == (kind, expected)


def test_rows_that_can_be_read_only_once_get_one_schema():
    values = [None] * 100 + [1, 0.5]
    table = IterableDataset({"x": iter(values)}).to_arrow()
    assert (table["x"].type, table["x"].to_pylist()) == (pa.float64(), values)


@pytest.mark.parametrize(
    "values", [np.array([1j]), [1, "a"], [0.5, True], ["a", b"a"], [NOON.date(), NOON], [object()]]
)
def test_what_arrow_cannot_hold_is_refused_by_name(values):
    with pytest.raises(SpecError, match="Arrow cannot hold source 'x'"):
        IndexableDataset({"x": values}).to_arrow()


def test_arrow_columns_keep_their_types():
    table = pa.table(
        {
            "small": pa.array([1, None], pa.int8()),
            "map": pa.array([[("a", 1)], None], pa.map_(pa.string(), pa.int32())),
            "list": pa.array([[1, None], [2]], pa.list_(pa.int16())),
        }
    )
    assert IndexableDataset(table).to_arrow().equals(table)
    assert IndexableDataset(table[:0]).to_arrow().num_rows == 0


def test_files_whose_structs_differ_lose_no_field(tmp_path):
    for name in "ab":
        pq.write_table(pa.table({"x": [{name: 1}]}), tmp_path / f"{name}.parquet")
    found = ParquetDataset(tmp_path).to_arrow()["x"].to_pylist()
    assert found == [{"a": 1, "b": None}, {"a": None, "b": 1}]


def test_a_stream_reads_a_bounded_batch_at_a_time():
    pictures = np.broadcast_to(np.uint8(1), (10**6, 1 << 20))
    reader = pa.RecordBatchReader.from_stream(IndexableDataset({"x": pictures}))
    assert max(reader.read_next_batch().nbytes for _ in range(5)) <= 8 << 20


def test_polars_pandas_and_duckdb_read_a_store(tmp_path):
    times = pd.Series(pd.to_datetime([NOON, None, NOON])).dt.tz_localize("Asia/Tokyo")
    columns = {"label": np.array([1, -1, 0]), "x": np.array([1, np.nan, 2]), "time": times}
    spec = {"label": SourceSpec("int64", (), categories=["cat", "dog"])}
    store = IndexableDataset(columns, spec=spec).save(tmp_path / "s.zarr")
    frame = pl.DataFrame(store)
    assert frame["label"].to_list() == ["dog", None, "cat"]
    assert frame["time"].dtype.time_zone == "Asia/Tokyo"
    frame = pa.table(store).to_pandas()
    assert frame["label"].cat.categories.tolist() == ["cat", "dog"]
    assert frame["time"][0] == times[0]
    query = "select avg(x), max(label), count(time) from store"
    assert duckdb.sql(query).fetchall() == [(1.5, "dog", 2)]


def test_a_dataset_is_not_taken_for_a_table():
    dataset = IndexableDataset({"x": np.arange(3), "y": np.arange(3)})
    assert IndexableDataset(dataset).sources == IterableDataset(dataset).sources == ("data",)
    loader = pytest.importorskip("torch.utils.data").DataLoader(dataset, 3)
    assert [batch[0].tolist() for batch in loader] == [[0, 1, 2]]
