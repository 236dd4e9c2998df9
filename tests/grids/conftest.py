import collections
import itertools

import h5py
import pytest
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
