import datetime
import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import IndexableDataset
from fuel_stream.exceptions import (
    CorruptStoreError,
    IncompleteStoreError,
    SpecError,
    StaleStoreError,
    StoreError,
)
from fuel_stream.grids import BatchGenerator
from tests.grids.conftest import assert_same_batches, climate, watched

MONTHLY = {"input_dims": {"y": 5, "x": 7}, "batch_dims": {"time": 1}}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "batches.zarr"


def round_trip(generator, path, **options):
    generator.to_zarr(path, **options)
    saved = BatchGenerator.from_zarr(path)
    assert_same_batches(saved, generator)
    return saved


@pytest.mark.parametrize(
    "arguments",
    [
        {"input_dims": {"x": 3, "y": 4}, "input_overlap": {"x": 1}},
        {"input_dims": {"x": 3}, "batch_dims": {"time": 3}, "edge": "partial"},
        {"input_dims": {"x": 3}, "batch_dims": {"time": 3}, "edge": "pad"},
        {"input_dims": {"y": 2, "x": 3}, "batch_dims": {"time": 2}, "concat_input_dims": True},
        # The last batch has one window, and so its coordinates have one dimension fewer.
        {
            "input_dims": {"x": 2},
            "batch_dims": {"x": 6},
            "concat_input_dims": True,
            "edge": "shift",
        },
    ],
)
@pytest.mark.parametrize("variable", [None, "heat"], ids=["Dataset", "DataArray"])
def test_saved_batches_and_arguments_come_back_the_same(path, arguments, variable):
    generator = BatchGenerator(climate()[variable] if variable else climate(), **arguments)
    saved = round_trip(generator, path)
    for name in ("input_dims", "input_overlap", "batch_dims", "concat_input_dims", "edge"):
        assert getattr(saved, name) == getattr(generator, name)


def test_a_stacked_index_selects_and_unstacks_as_before(path):
    generator = BatchGenerator(climate(), {"x": 3})
    saved = pickle.loads(pickle.dumps(round_trip(generator, path, compression="zstd")))
    xr.testing.assert_identical(saved[1].unstack(), generator[1].unstack())
    xr.testing.assert_identical(saved[1].sel(y=3), generator[1].sel(y=3))
    np.testing.assert_equal(saved.as_dataset()[:], generator.as_dataset()[:])


def test_text_odd_names_and_attributes_keep_their_types(path):
    attrs = {
        "missing": np.float32("nan"),
        "bounds": (-np.inf, 2**70, 1j),
        "nested": {1: [b"\x00", None], "when": datetime.datetime(2001, 2, 3, 4)},
        "flags": np.array([[1, 2]], np.uint8),
        "names": np.array(["a", "bc"]),
    }
    data = xr.Dataset(
        {"a/b": (("band", "y", "x"), np.ones((2, 2, 4), np.int8)), 7: ("x", list("wxyz"))},
        {"band": ["red", "near infrared"], "note": ("x", np.array([b"a", None, "c", 4], object))},
        attrs,
    )
    saved = round_trip(BatchGenerator(data, {"x": 2}), path)
    assert repr(saved[0].attrs) == repr(attrs)
    saved[0].attrs["nested"].clear()
    assert saved[0].attrs["nested"]


@pytest.mark.parametrize("name", [None, "x"])
def test_a_data_array_keeps_its_name_or_lack_of_one(path, name):
    round_trip(BatchGenerator(xr.DataArray(np.ones(4), {"x": range(4)}, name=name), {"x": 2}), path)


def test_dates_in_a_model_calendar_come_back(path):
    pytest.importorskip("cftime")
    time = xr.date_range("2000-02-28", periods=4, calendar="360_day", use_cftime=True)
    data = climate().assign_coords(time=time)
    saved = round_trip(BatchGenerator(data, {"y": 5, "x": 7}, batch_dims={"time": 2}), path)
    assert saved[1].time.dt.day.values.tolist() == [30, 1]
    assert type(saved[1].time.values[0]) is type(time[0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data.assign_attrs(model=object()), "attribute holds a value of type object"),
        (lambda data: data.assign(kind=("x", pd.Categorical(list("aabbccd")))), "'kind'"),
    ],
)
def test_what_cannot_be_saved_is_refused_and_not_dropped(path, change, message):
    with pytest.raises(SpecError, match=message):
        BatchGenerator(change(climate()), **MONTHLY).to_zarr(path)
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize("side", [4, 600], ids=["small", "large"])
def test_a_batch_lies_in_one_chunk_and_plain_xarray_opens_it(path, side):
    values = np.random.default_rng(0).integers(9, size=(2, side, side))
    data = xr.DataArray(values, dims=("time", "y", "x"), name="heat")
    BatchGenerator(data, {"y": side, "x": side}, batch_dims={"time": 1}).to_zarr(path)
    assert zarr.open_array(path / "heat").chunks[1:] == (1, side, side)
    np.testing.assert_array_equal(xr.open_zarr(path, consolidated=False)["heat"][:, 0], values)


def test_a_failed_save_resumes_and_a_finished_one_is_reused(path):
    data, reads = watched(climate())
    reads.broken = {2}
    with pytest.raises(OSError, match="disk went away"):
        BatchGenerator(data, **MONTHLY).to_zarr(path, commit_interval=0)
    with pytest.raises(IncompleteStoreError):
        BatchGenerator.from_zarr(path)

    data, reads = watched(climate())
    for _ in range(2):
        saved = BatchGenerator(data, **MONTHLY).to_zarr(path)
    assert 0 not in reads.months
    assert reads.months.count(3) == 1
    assert_same_batches(saved, BatchGenerator(climate(), **MONTHLY))


@pytest.mark.parametrize("chunks", [None, {}], ids=["lazy", "dask"])
def test_a_changed_input_file_makes_the_save_stale(tmp_path, path, chunks):
    source = tmp_path / "source.zarr"
    climate().to_zarr(source, consolidated=False)

    def save(**options):
        data = xr.open_zarr(source, chunks=chunks, consolidated=False)
        return BatchGenerator(data, **MONTHLY).to_zarr(path, **options)

    save()
    save()
    zarr.open_array(source / "heat")[0, 0, 0] = -1
    with pytest.raises(StaleStoreError, match="heat"):
        save()
    assert save(if_exists="refresh")[0]["heat"][0, 0, 0] == -1


@pytest.mark.parametrize("chunks", [None, {}], ids=["lazy", "dask"])
def test_reading_or_reopening_a_netcdf_file_does_not_make_the_save_stale(tmp_path, path, chunks):
    climate()["heat"].reset_coords(drop=True).to_netcdf(tmp_path / "source.nc", engine="scipy")
    for peek in (False, True):
        with xr.open_dataset(tmp_path / "source.nc", engine="scipy", chunks=chunks) as data:
            generator = BatchGenerator(data, **MONTHLY)
            if peek:
                generator[0]
            round_trip(generator, path)


def test_variables_keep_their_order_which_is_no_reason_to_save_again(path):
    saved = BatchGenerator(climate()[["land", "heat"]], **MONTHLY).to_zarr(path)
    assert list(saved[0]) == ["land", "heat"]
    reused = BatchGenerator(climate()[["heat", "land"]], **MONTHLY).to_zarr(path)
    assert_same_batches(reused, saved)


def test_other_arguments_or_attributes_make_the_save_stale(path):
    BatchGenerator(climate(), {"x": 3}).to_zarr(path)
    with pytest.raises(StaleStoreError):
        BatchGenerator(climate(), {"x": 3}, {"x": 1}).to_zarr(path)
    with pytest.raises(StaleStoreError):
        BatchGenerator(climate().assign_attrs(title="Other"), {"x": 3}).to_zarr(path)
    with pytest.raises(ValueError, match="cannot be appended"):
        BatchGenerator(climate(), {"x": 3}).to_zarr(path, if_exists="append")


def test_a_damaged_batch_is_noticed(path):
    BatchGenerator(climate(), **MONTHLY).to_zarr(path)
    shard = next(file for file in (path / "heat" / "c").rglob("*") if file.is_file())
    content = bytearray(shard.read_bytes())
    content[content.index(np.float32(33).tobytes())] ^= 1
    shard.write_bytes(content)
    with pytest.raises(CorruptStoreError):
        BatchGenerator.from_zarr(path)[0]


def test_another_kind_of_store_is_refused(path):
    preprocess_dataset(IndexableDataset(np.arange(3)), save_path=path)
    with pytest.raises(StoreError, match="not saved by BatchGenerator"):
        BatchGenerator.from_zarr(path)


@pytest.mark.slow
def test_workers_save_the_same_batches(path):
    round_trip(BatchGenerator(climate(), **MONTHLY), path, workers=2)
