import collections
import itertools

import h5py
import numpy as np
import pytest
import xarray as xr
import zarr
from zarr.storage import MemoryStore, WrapperStore

KINDS = ["numpy", "zarr2", "zarr3", "sharded", "hdf5", "contiguous"]


@pytest.fixture
def stored(tmp_path):
    """Give a function that puts values into an array of some kind, open for writing."""
    numbers, files = itertools.count(), []

    def store(values, kind, chunks, labels=None):
        path = tmp_path / f"array{next(numbers)}"
        if kind == "numpy":
            return values.copy()
        if kind in ("hdf5", "contiguous"):
            files.append(h5py.File(path, "w"))
            options = {"chunks": chunks, "compression": "gzip"} if kind == "hdf5" else {}
            array = files[-1].create_dataset("data", data=values, **options)
            for axis, label in zip(array.dims, labels or (), strict=False):
                axis.label = label
            return array
        if kind == "zarr2":
            options = {"zarr_format": 2, "attributes": {"_ARRAY_DIMENSIONS": labels or []}}
        else:
            shards = tuple(2 * n for n in chunks) if kind == "sharded" else None
            options = {"shards": shards, "dimension_names": labels}
        return zarr.create_array(path, data=values, chunks=chunks, **options)

    yield store
    for file in files:
        file.close()


class CountingStore(WrapperStore):
    """Counts how often each chunk is fetched, which is how often it is decoded."""

    def __init__(self, store):
        super().__init__(store)
        self.reads = collections.Counter()

    async def get(self, key, prototype, byte_range=None):
        if "c" in key.split("/"):
            self.reads[key] += 1
        return await super().get(key, prototype, byte_range)


def counted(values, chunks):
    """Give a zarr array of these values, and the count of reads of each of its chunks."""
    store = CountingStore(MemoryStore())
    array = zarr.create_array(store, data=values, chunks=chunks)
    store.reads.clear()
    return array, store.reads


def climate():
    """A Dataset with what real ones have: dates, a falling axis, 2-D and scalar coordinates."""
    heat = np.arange(4 * 5 * 7, dtype=np.float32).reshape(4, 5, 7)
    return xr.Dataset(
        {
            "heat": (("time", "y", "x"), heat, {"units": "K", "range": np.float32([0, 400])}),
            "land": (("y", "x"), heat[0] % 3 == 0),
        },
        {
            "time": np.arange("2001-01", "2001-05", dtype="M8[M]").astype("M8[ns]"),
            "y": ("y", np.arange(4, -1, -1), {"units": "degrees_north"}),
            "x": ("x", np.arange(7) / 2, {"units": "degrees_east"}),
            "height": (("y", "x"), heat[1] * 2),
            "level": 850,
        },
        {"title": "Four months"},
    )


def watched(data):
    """Make the heat lazy, and give a record of its reads."""
    reads = Reads()

    def read(block, block_id):
        if block_id[0] in reads.broken:
            raise OSError("The disk went away.")
        reads.months.append(block_id[0])
        return block

    lazy = data["heat"].chunk(time=1).data
    lazy = lazy.map_blocks(read, meta=np.empty((0, 0, 0), lazy.dtype), name="watched")
    return data.assign(heat=data["heat"].copy(data=lazy)), reads


class Reads:
    """The months that were read, and those that fail. Neither is part of a fingerprint."""

    def __init__(self):
        self.months, self.broken = [], set()

    def _fingerprint(self):
        return {}


def assert_same_batches(actual, expected):
    assert len(actual) == len(expected)
    for ours, theirs in zip(actual, expected, strict=True):
        xr.testing.assert_identical(ours, theirs)
        assert set(ours.xindexes) == set(theirs.xindexes)
        for name in [*theirs.coords, *getattr(theirs, "data_vars", ())]:
            assert ours[name].dtype == theirs[name].dtype
