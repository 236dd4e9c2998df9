"""One set of checks for every kind of wrapped array."""

import multiprocessing
import pickle

import h5py
import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

from fuel_stream.fingerprint import describe
from fuel_stream.readers import ForeignArray, wrap

DATA = np.random.default_rng(0).integers(0, 2**30, (203, 5, 7)).astype("int32")


def hdf5(file_options=(), **options):
    def make(folder, data):
        with h5py.File(folder / "a.h5", "w", **dict(file_options)) as file:
            file["odd"] = np.zeros(3, "uint8")
            file.create_dataset("group/x", data=data, **options)
        return h5py.File(folder / "a.h5")["group/x"]

    return make


def zarr_array(mode="r", **options):
    def make(folder, data):
        zarr.create_array(folder / "a.zarr", name="x", data=data, chunks=(64, 3, 7), **options)
        return zarr.open_array(folder / "a.zarr", path="x", mode=mode)

    return make


def memory_map(folder, data):
    np.save(folder / "a.npy", data)
    return np.load(folder / "a.npy", mmap_mode="r")


def reversed_view(folder, data):
    return memory_map(folder, np.asfortranarray(data[::-1]))[::-1]


KINDS = {
    "contiguous": hdf5(),
    "chunked": hdf5(chunks=(16, 5, 7)),
    "tiled": hdf5(chunks=(16, 2, 3)),
    "user block": hdf5({"userblock_size": 512}),
    "chunked, user block": hdf5({"userblock_size": 512, "libver": "latest"}, chunks=(9, 5, 4)),
    "gzip": hdf5(chunks=(16, 2, 7), compression="gzip"),
    "zarr 2": zarr_array(zarr_format=2),
    "zarr 3": zarr_array("r+"),
    "sharded": zarr_array(shards=(128, 6, 7)),
    "memory map": memory_map,
    "view of a map": reversed_view,
}


@pytest.fixture(params=KINDS, scope="module")
def array(request, tmp_path_factory):
    return wrap(KINDS[request.param](tmp_path_factory.mktemp("arrays"), DATA))


def test_every_request_reads_as_numpy_does(array):
    assert isinstance(array, ForeignArray)
    assert (array.shape, array.dtype) == (DATA.shape, DATA.dtype)
    rows = [[5, 1, 5, 0], [202, -1, 17, 100], [], np.array([9, 3], "uint8"), range(60, 70)]
    slices = [slice(None), slice(190, 999), slice(None, None, -7), slice(4, 4)]
    regions = [(slice(3, 20), 1, slice(2, 6)), (4, 2), (..., 3)]
    for key in [0, -1, np.int64(77), *rows, *slices, *regions]:
        result = array[key]
        assert_array_equal(result, DATA[key], strict=True)
        assert type(result) is np.ndarray
        result[...] = 0


def test_row_out_of_range_raises(array):
    for key in (203, -204, [0, 203]):
        with pytest.raises(IndexError, match="there are 203"):
            array[key]


def test_selection_counts_from_its_own_start(array):
    assert_array_equal(array.select(range(10, 50))[[3, 0, -1]], DATA[[13, 10, 49]])
    assert_array_equal(array.select(np.array([7, 90, 91]))[1:, 2], DATA[90:92, 2])


def test_pickles_as_its_path(array):
    array[[1, 2]]
    for part, expected in ((array, DATA), (array.select(range(9, 200)), DATA[9:200])):
        pickled = pickle.dumps(part)
        assert len(pickled) < 1500
        copy = pickle.loads(pickled)
        assert_array_equal(copy, expected)
        assert describe(part) == describe(copy)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_child_reads_what_the_parent_opened(array):
    array[[0, 150]]
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_array_equal(array[[200, 3, 90]], DATA[[200, 3, 90]])
    )
    child.start()
    child.join()
    assert child.exitcode == 0
    assert_array_equal(array[[151, 1]], DATA[[151, 1]])


@pytest.mark.parametrize("kind", ["contiguous", "zarr 2", "memory map"])
def test_file_that_lost_rows_is_refused_on_reopening(kind, tmp_path):
    for name, data in (("old", DATA), ("new", DATA[:70])):
        (tmp_path / name).mkdir()
        wrapped = wrap(KINDS[kind](tmp_path / name, data))
        if name == "old":
            pickled = pickle.dumps(wrapped)
    (tmp_path / "old").rename(tmp_path / "gone")
    (tmp_path / "new").rename(tmp_path / "old")
    with pytest.raises(ValueError, match="Make the dataset again"):
        pickle.loads(pickled)[0]


def test_other_values_are_left_alone():
    for value in (DATA, [1, 2], range(3)):
        assert wrap(value) is value
