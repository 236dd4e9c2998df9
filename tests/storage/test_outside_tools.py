"""Stores are standard files: these tests read them with no code of ours."""

import json

import h5py
import hdf5plugin  # noqa: F401  (registers the lz4 and zstd filters)
import numpy as np
import pytest
import tensorstore
import xarray
import zarr

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import IndexableDataset
from tests.storage.test_conformance import EXTREMES, images
from tests.stores import assert_same, examples, ragged

pytestmark = pytest.mark.usefixtures("small_blocks")
every_compression = pytest.mark.parametrize("compression", [None, "lz4", "zstd", "gzip"])

ROWS = [np.arange(n * 2, dtype="i2").reshape(n, 2) for n in (3, 0, 100, 1)]
TEXT = ["é", "", "two words", "z"]


def open_group(path):
    return h5py.File(path) if path.suffix == ".h5" else zarr.open_group(path, mode="r")


def load_all(path):
    records = []
    with open(path, "rb") as file:
        while file.peek(1):
            records.append(np.load(file, allow_pickle=True))
    return records


@every_compression
@pytest.mark.parametrize("count", [5, 500])
def test_h5py_sees_fuels_layout(tmp_path, compression, count):
    train, test = images(count), IndexableDataset({"features": images(3).features})
    splits = {"train": train.stream(64), "test": test}
    preprocess_dataset(splits, tmp_path / "s.h5", compression=compression)
    with h5py.File(tmp_path / "s.h5") as file:
        assert_same(file["features"][:], np.concatenate([train.features, test.features]))
        assert_same(file["targets"][:], train.targets)
        assert [d.label for d in file["features"].dims] == ["batch", "channel", "height", "width"]
        assert file.attrs["split"][["split", "source", "start", "stop", "available"]].tolist() == [
            (b"train", b"features", 0, count, True),
            (b"train", b"targets", 0, count, True),
            (b"test", b"features", count, count + 3, True),
            (b"test", b"targets", 0, 0, False),
        ]


@every_compression
def test_zarr_xarray_and_tensorstore_read_the_arrays(tmp_path, compression):
    path, dataset = tmp_path / "s.zarr", images(101)
    preprocess_dataset(dataset.stream(16), path, compression=compression, attrs={"by": "test"})
    assert_same(zarr.open_group(path, mode="r")["features"][:], dataset.features)
    opened = xarray.open_zarr(path, consolidated=False, chunks=None)
    assert opened.features.dims == ("batch", "channel", "height", "width")
    assert opened.attrs == {"by": "test"}
    assert_same(opened.targets.values, dataset.targets)
    place = {"driver": "zarr3", "kvstore": {"driver": "file", "path": str(path / "features")}}
    assert_same(tensorstore.open(place).result().read().result(), dataset.features)


def test_dimension_names_that_clash_get_the_source_as_a_suffix(tmp_path):
    labels = {"image": ("batch", "x", "x"), "small": ("batch", "x", "image")}
    train = IndexableDataset(
        {"image": np.ones((2, 4, 4)), "small": np.ones((2, 3, 1))}, axis_labels=labels
    )
    test = IndexableDataset({"image": np.ones((1, 4, 4))})
    preprocess_dataset({"train": train, "test": test}, tmp_path / "s.zarr")
    opened = xarray.open_zarr(tmp_path / "s.zarr", consolidated=False, chunks=None)
    assert opened.image.dims == ("batch", "x", "x_image")
    assert opened.small.dims == ("batch_small", "x_small", "image_small")


@pytest.mark.parametrize("suffix", [".h5", ".zarr"])
def test_every_dtype_is_readable_as_itself_or_as_its_bytes(tmp_path, suffix):
    preprocess_dataset(IndexableDataset(EXTREMES).stream(3), tmp_path / f"s{suffix}")
    group = open_group(tmp_path / f"s{suffix}")
    as_bytes = set()
    for name, values in EXTREMES.items():
        found = group[name][:]
        if found.shape != values.shape:
            as_bytes.add(name)
            found = found.view(values.dtype)[..., 0]
        assert np.array_equal(found, values, equal_nan=values.dtype.kind in "fM"), name
    more = {"struct", "accented field", "longdouble"} if suffix == ".zarr" else set()
    assert as_bytes == {"bfloat16", "like complex", *more}


@pytest.mark.parametrize("suffix", [".h5", ".zarr"])
def test_ragged_sources_are_values_and_offsets(tmp_path, suffix):
    preprocess_dataset(IndexableDataset({"rows": ROWS, "text": TEXT}), tmp_path / f"s{suffix}")
    group = open_group(tmp_path / f"s{suffix}")
    rows = np.split(group["rows/values"][:], group["rows/offsets"][1:-1])
    shapes = group["rows/shapes"][:].reshape(-1, 2)
    assert_same([row.reshape(shape) for row, shape in zip(rows, shapes, strict=True)], ROWS)
    text = np.split(group["text/values"][:], group["text/offsets"][1:-1])
    assert [part.tobytes().decode() for part in text] == TEXT
    assert list(json.loads(group["_fuel_stream/manifest"][:].tobytes())["sources"]) == [
        "rows",
        "text",
    ]


@pytest.mark.parametrize("batch_size", [None, 3])
def test_numpy_load_walks_a_records_file(tmp_path, batch_size):
    dataset = IndexableDataset(
        {"dense": np.ones((4, 5)), "rows": ragged(ROWS), "text": ragged(TEXT)}
    )
    preprocess_dataset(dataset.stream(batch_size), tmp_path / "s.records")
    header, *records = load_all(tmp_path / "s.records")
    expected = [value for item in dataset.stream(batch_size) for value in item]
    assert header["mark"] == b"fuel_stream"
    assert (header["items"] * 3, header["sources"]) == (len(expected), 3)
    assert_same(records[: len(expected)], expected)
    assert json.loads(records[-1].tobytes())["complete"] is True


def test_npy_records_are_aligned_and_need_no_pickle(tmp_path):
    values = [np.arange(n, dtype="u1") for n in (1, 7, 65, 3)]
    preprocess_dataset(examples(values), tmp_path / "s.records")
    with open(tmp_path / "s.records", "rb") as file:
        while file.peek(1):
            record = np.load(file, allow_pickle=False)
            assert (file.tell() - record.nbytes) % 64 == 0


@pytest.mark.parametrize("suffix", [".h5", ".zarr"])
def test_empty_store_opens_elsewhere(tmp_path, suffix):
    preprocess_dataset(images(0), tmp_path / f"s{suffix}", compression="zstd")
    assert open_group(tmp_path / f"s{suffix}")["features"][:].shape == (0, 3, 4, 5)
