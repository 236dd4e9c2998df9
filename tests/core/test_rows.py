"""One set of checks for every kind of `Rows` that holds an array."""

import h5py
import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

from fuel_stream import PreprocessedDataset, preprocess_dataset
from fuel_stream.core.gather import LARGE_ROW_BYTES
from fuel_stream.core.rows import MemoryRows, Rows
from fuel_stream.datasets import IndexableDataset
from fuel_stream.datasets.rows import ConcatenatedRows, DatasetRows
from fuel_stream.readers import wrap


def hdf5(**options):
    def make(folder, data):
        with h5py.File(folder / "a.h5", "w") as file:
            file.create_dataset("x", data=data, **options)
        return wrap(h5py.File(folder / "a.h5")["x"])

    return make


def memory_map(folder, data):
    np.save(folder / "a.npy", data)
    return wrap(np.load(folder / "a.npy", mmap_mode="r"))


def stored(name, **options):
    return lambda folder, data: (
        preprocess_dataset(IndexableDataset(data), folder / name, **options).data
    )


def scattered_splits(folder, data):
    splits = {"a": data[:4], "other": data[:3], "b": data[4:]}
    preprocess_dataset({n: IndexableDataset(d) for n, d in splits.items()}, folder / "a.h5")
    return PreprocessedDataset(folder / "a.h5", ["a", "b"]).data


KINDS = {
    "memory": lambda folder, data: MemoryRows(data),
    "memory map": memory_map,
    "hdf5": hdf5(),
    "hdf5 in chunks": hdf5(chunks=True),
    "zarr": lambda folder, data: wrap(zarr.create_array({}, data=data)),
    "store.h5": stored("a.h5"),
    "store.zarr": stored("a.zarr"),
    "store.records": stored("a.records"),
    "compressed store": stored("a.zarr", compression="lz4"),
    "scattered splits": scattered_splits,
}
FILL_OUT = {"memory", "memory map", "hdf5", "store.h5", "store.zarr", "scattered splits"}


@pytest.mark.parametrize("width", [3, LARGE_ROW_BYTES // 4])
@pytest.mark.parametrize("kind", KINDS)
def test_rows_and_their_views_read_as_numpy_does(tmp_path, kind, width):
    data = np.arange(10 * width, dtype=">i4").reshape(10, width)
    whole = KINDS[kind](tmp_path, data)
    choices = [range(2, 9), range(9, 0, -2), np.array([7, 7, 0, 3, 9])]
    for rows, expected in [(whole, data), *((whole.select(c), data[c]) for c in choices)]:
        assert (rows.shape, rows.dtype) == (expected.shape, expected.dtype)
        assert rows.example_spec().shape == (width,)
        assert_array_equal(rows.example(4), expected[4], strict=True)
        for wanted in (range(1, 4), range(2, 2), np.array([4, 0, 4]), np.array([], np.int64)):
            for out in (None, np.empty((len(wanted), width), data.dtype)):
                assert_array_equal(rows.take(wanted, out), expected[wanted], strict=True)
    out = np.empty((2, width), data.dtype)
    assert np.shares_memory(whole.take(np.array([5, 1]), out), out) or kind not in FILL_OUT


class Listening(Rows):
    shape, dtype = (10,), np.dtype(object)

    def take(self, rows, out=None):
        raise AssertionError("A hint reads nothing.")

    def prefetch(self, rows):
        self.heard = list(rows)


def test_a_hint_reaches_each_part_in_its_own_numbers():
    first, second = Listening(), Listening()
    joined = ConcatenatedRows([first, second.select(range(5, 10))], {})
    joined.select(range(8, 15)).prefetch(np.array([6, 0, 2]))
    assert (first.heard, second.heard) == ([8], [9, 5])


def test_a_view_of_a_whole_dataset_gives_the_chosen_sources():
    dataset = IndexableDataset({"a": list("wxyz"), "b": [0, 1, 2, 3], "c": [0] * 4})
    view = DatasetRows(dataset, ("b", "a")).select(np.array([3, 1]))
    assert (len(view), view[0], view[:]) == (2, (3, "z"), ([3, 1], ["z", "x"]))
