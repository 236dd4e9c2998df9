"""Nulls and time zones in tables, which stay arrays."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from fuel_stream import PreprocessedDataset, SourceSpec
from fuel_stream.cli import main
from fuel_stream.datasets import ConcatenatedDataset, IndexableDataset, ParquetDataset
from fuel_stream.exceptions import SpecError
from fuel_stream.transformers import Cast, Filter

PARIS = pa.timestamp("us", "Europe/Paris")
TABLE = pa.table(
    {
        "float": pa.array([0.5, None], pa.float32()),
        "zoned": pa.array([1, None], PARIS),
        "span": pa.array([1, None], pa.duration("ms")),
    }
)
ARRAYS = np.array([0.5, None], "f4"), np.array([1, None], "M8[us]"), np.array([1, None], "m8[ms]")


def parquet(path, table, **options):
    pq.write_table(pa.table(table), path)
    return ParquetDataset(path, **options)


def assert_is_the_table(dataset):
    for found, expected in zip(dataset[[0, 1]], ARRAYS, strict=True):
        assert_array_equal(found, expected, strict=True)
    assert all(map(np.isnan, dataset[1]))
    assert dataset.to_arrow().equals(TABLE)


@pytest.mark.parametrize(
    "table",
    [
        TABLE,
        pl.DataFrame(TABLE),
        TABLE.to_pandas(),
        TABLE.to_pandas().astype({"float": "Float32"}),
        TABLE.to_pandas(types_mapper=pd.ArrowDtype),
    ],
)
def test_tables_in_memory_mark_nulls_and_keep_zones(table):
    assert_is_the_table(IndexableDataset(table))


@pytest.mark.parametrize("name", ["s.zarr", "s.h5", "s.records"])
def test_nulls_and_zones_pass_through_stages_stores_and_convert(tmp_path, name):
    assert_is_the_table(dataset := parquet(tmp_path / "a.parquet", TABLE))
    stream = dataset.stream().pipe(Filter, lambda row: True).batch(2)
    assert_is_the_table(stream.save(tmp_path / name))
    main(["convert", str(tmp_path / name), str(tmp_path / "copy.zarr")])
    assert_is_the_table(PreprocessedDataset(tmp_path / "copy.zarr"))
    assert Cast(dataset.stream(), "int64", which_sources=("zoned",)).spec["zoned"].timezone is None


def test_a_file_that_lacks_a_column_has_nulls_in_it(tmp_path):
    parquet(tmp_path / "a.parquet", TABLE[:1].append_column("id", [[0]]))
    parquet(tmp_path / "b.parquet", {"id": [1]})
    for found, expected in zip(ParquetDataset(tmp_path)[:], ARRAYS, strict=False):
        assert_array_equal(found, expected, strict=True)
    assert ParquetDataset(tmp_path, fill={"float": 2})[:][0].tolist() == [0.5, 2]


def test_several_zones_become_utc_and_never_mix_with_none(tmp_path):
    paris, tokyo, local = (
        parquet(tmp_path / f"{n}.parquet", {"t": pa.array([n], pa.timestamp("us", zone))})
        for n, zone in enumerate(["Europe/Paris", "Asia/Tokyo", None])
    )
    paris.save(store := tmp_path / "s.zarr")
    joins = [
        lambda n, _: ParquetDataset([tmp_path / "0.parquet", tmp_path / f"{n}.parquet"]),
        lambda _, other: ConcatenatedDataset([paris, other]),
        lambda _, other: other.save(store, if_exists="append"),
    ]
    for join in joins:
        assert join(1, tokyo).spec["t"] == SourceSpec("M8[us]", (), timezone="UTC")
        with pytest.raises(SpecError, match=r"zone|tz="):
            join(2, local)


def test_nan_is_not_appended_to_a_store_that_has_none_for_nulls(tmp_path):
    IndexableDataset({"float": [0.5, None]}).save(tmp_path / "s.zarr")
    with pytest.raises(SpecError, match="overwrite"):
        IndexableDataset(TABLE.select(["float"])).save(tmp_path / "s.zarr", if_exists="append")


@pytest.mark.parametrize(
    ("column", "fill", "dtype"),
    [
        (pa.array([1, None], pa.int8()), -1, "i1"),
        (pa.array([1, None], pa.uint64()), 2**64 - 1, "u8"),
        (pa.array([1, None], pa.float32()), 0, "f4"),
        (pa.array([True, None]), False, "?"),
        (pa.array(["a", None]), "", str),
        (pa.array(["a", None]).dictionary_encode(), "b", str),
        (pa.array([b"a", None]), b"", bytes),
        (pa.array([1, None], PARIS), np.datetime64("2020-01-01"), "M8[us]"),
        (pa.array([1, None], pa.date32()), dt.date(2020, 1, 1), "M8[D]"),
        (pa.nulls(2), 3, "i8"),
    ],
)
def test_fill_keeps_a_column_plain(tmp_path, column, fill, dtype):
    dataset = parquet(tmp_path / "a.parquet", {"x": column}, fill={"x": fill})
    for each in dataset, dataset.save(tmp_path / "s.zarr"):
        assert each.spec["x"].dtype == SourceSpec(dtype).dtype
        assert each[1][0] == each[[1, 0]][0][0] == fill


@pytest.mark.parametrize(
    ("kind", "fill"),
    [
        *((pa.int8(), fill) for fill in (300, 0.5, "1", True, np.nan)),
        (pa.float32(), 1e300),
        (pa.string(), 0),
        (pa.string(), b""),
        (PARIS, 0),
        (PARIS, dt.datetime(2020, 1, 1)),
        (pa.date32(), np.datetime64("2020-01-01T12:00:00")),
        (pa.list_(pa.int8()), [1]),
    ],
)
def test_a_fill_that_does_not_fit_is_refused(tmp_path, kind, fill):
    with pytest.raises(ValueError, match="for column 'x', which is"):
        parquet(tmp_path / "a.parquet", {"x": pa.nulls(1, kind)}, fill={"x": fill})


def test_a_misspelt_fill_names_the_nearest_source(tmp_path):
    with pytest.raises(ValueError, match="Did you mean 'float'"):
        parquet(tmp_path / "a.parquet", TABLE, fill={"flaot": 0})


def test_an_update_with_another_fill_keeps_no_rows(tmp_path):
    for fill in 1, 2:
        dataset = parquet(tmp_path / "a.parquet", {"x": [0, None]}, fill={"x": fill})
        assert dataset.save(tmp_path / "s.zarr", if_exists="update")[1] == (fill,)


@pytest.mark.parametrize("name", ["s.zarr", "s.h5", "s.records"])
@pytest.mark.parametrize("odd", ["é", "\0", "\ud800", None])
def test_short_texts_are_shuffled_from_a_store(tmp_path, name, odd):
    texts = [odd if n % 7 == 3 else "x" * (n % 5) for n in range(3000)]
    store = IndexableDataset({"text": texts, "row": np.arange(3000)})
    store = store.save(tmp_path / name, block_bytes=4096)
    for found, rows in store.stream(100, shuffle=True):
        assert found.tolist() == [texts[row] for row in rows]


def test_a_zone_passes_through_map_into_a_store(tmp_path):
    stream = parquet(tmp_path / "a.parquet", TABLE).map(lambda row: row)
    assert_is_the_table(stream.save(tmp_path / "a.h5"))
