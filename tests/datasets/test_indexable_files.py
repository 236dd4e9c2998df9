"""IndexableDataset over other libraries' arrays."""

import pickle
from collections import Counter

import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_array_equal

from fuel_stream import SourceSpec
from fuel_stream.datasets import IndexableDataset
from tests.datasets.pickling import assert_pickles_and_resumes

DATA = np.arange(3000, dtype="float32").reshape(100, 30)


class CountingStore(zarr.storage.WrapperStore):
    reads = Counter()  # noqa: RUF012

    async def get(self, key, prototype, byte_range=None):
        if key[0] == "c":
            self.reads[key, byte_range] += 1
        return await super().get(key, prototype, byte_range)


def counted(folder, read_only=False, **options):
    zarr.create_array(folder, data=DATA, chunks=(10, 15), **options)
    CountingStore.reads.clear()
    store = CountingStore(zarr.storage.LocalStore(folder, read_only=read_only))
    return zarr.open_array(store, mode="r" if read_only else "r+")


def hdf5(folder):
    with h5py.File(folder / "a.h5", "w") as file:
        array = file.create_dataset("x", data=DATA, chunks=(10, 30))
        array.dims[0].label, array.dims[1].label = "sample", "time"
    return h5py.File(folder / "a.h5")["x"]


def zarr3(folder):
    return zarr.create_array(folder, data=DATA, chunks=(10, 30), dimension_names=[None, "time"])


def zarr2(folder):
    names = {"_ARRAY_DIMENSIONS": ["sample", "time"]}
    return zarr.create_array(folder, data=DATA, chunks=(10, 30), zarr_format=2, attributes=names)


def memory_map(folder):
    array = np.memmap(folder / "a.bin", "float32", "w+", offset=12, shape=DATA.shape)
    array[:] = DATA
    return array


@pytest.mark.parametrize("make", [hdf5, zarr2, zarr3])
def test_labels_and_blocks_come_from_the_array(make, tmp_path):
    class Custom(IndexableDataset):
        def get_data(self, state=None, request=None):
            return super().get_data(state, request)

    array = make(tmp_path)
    dataset = IndexableDataset({"x": array, "y": list(range(100))}, start=20)
    assert dataset.spec["x"] == SourceSpec("float32", (30,), ("time",))
    assert dataset.axis_labels == Custom({"x": array}).axis_labels == {"x": ("batch", "time")}
    assert dataset.stored_block_rows == 10
    given = IndexableDataset({"x": array}, axis_labels={"x": ("batch", "step")})
    assert given.spec["x"].axis_labels == ("step",)


@pytest.mark.parametrize("make", [hdf5, zarr2, zarr3, memory_map])
def test_window_pickles_as_a_path_and_resumes(make, tmp_path):
    array = make(tmp_path)
    pickled = pickle.dumps(IndexableDataset(array, start=5, stop=-5))
    assert len(pickled) < 1500
    assert_array_equal(pickle.loads(pickled)[[89, 0, 0]][0], DATA[[94, 5, 5]], strict=True)
    assert_pickles_and_resumes(lambda: IndexableDataset(array, 8, 12).stream(3, shuffle=True))


@pytest.mark.parametrize("make", [zarr3, memory_map])
def test_writes_to_the_array_are_seen(make, tmp_path):
    dataset = IndexableDataset({"x": make(tmp_path)})
    assert dataset[0][0][0] == 0
    dataset.x[0, 0] = 7
    assert dataset[0][0][0] == 7


@pytest.mark.parametrize("options", [{}, {"shards": (50, 30)}])
def test_nothing_is_read_until_asked_and_then_each_chunk_once(options, tmp_path):
    dataset = IndexableDataset(counted(tmp_path, **options), start=10, stop=90)
    assert dataset.stream(8).spec["data"].shape == (30,)
    assert not CountingStore.reads
    rows = [75, 1, 2, 75, 70, 9]
    assert_array_equal(dataset[rows][0], DATA[10:][rows])
    assert set(CountingStore.reads.values()) == {1}
    assert len(CountingStore.reads) <= 4 + 2 * len(options)


def test_small_batches_in_order_decode_each_read_only_chunk_once(tmp_path):
    stream = IndexableDataset(counted(tmp_path, read_only=True)).stream(3)
    assert_array_equal(np.concatenate([batch for (batch,) in stream]), DATA)
    assert list(CountingStore.reads.values()) == [1] * 20


def test_relative_path_survives_a_change_of_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pickled = pickle.dumps(IndexableDataset(zarr3("a.zarr")))
    monkeypatch.chdir(tmp_path.parent)
    assert_array_equal(pickle.loads(pickled)[4][0], DATA[4])


def test_zip_store_is_not_emptied_by_unpickling(tmp_path):
    with zarr.storage.ZipStore(tmp_path / "a.zip", mode="w") as store:
        pickled = pickle.dumps(IndexableDataset(zarr.create_array(store, data=DATA)))
    assert_array_equal(pickle.loads(pickled)[[4, 2]][0], DATA[[4, 2]])


def test_copy_on_write_map_keeps_its_changes_in_a_pickle(tmp_path):
    np.save(tmp_path / "a.npy", DATA)
    array = np.load(tmp_path / "a.npy", mmap_mode="c")
    array[0] = -1
    assert pickle.loads(pickle.dumps(IndexableDataset(array)))[0][0][0] == -1


def test_assigning_to_indexables_replaces_the_source(tmp_path):
    dataset = IndexableDataset({"x": memory_map(tmp_path), "y": range(100)})
    assert dataset.spec["y"].dtype == "int64"
    dataset.indexables[1] = np.full(100, 0.5)
    assert (dataset[3][1], dataset.spec["y"].dtype) == (0.5, "float64")
    with pytest.raises(ValueError, match="one length"):
        dataset.indexables[1] = [1]


def test_group_gives_a_source_for_each_array(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for group in (zarr.create_group({}), file):
            group["y"], group["x"] = np.array([1, 2]), np.array([3, 4])
            group.create_group("notes")
            dataset = IndexableDataset(group)
            assert (dataset.sources, dataset[1]) == (("x", "y"), (4, 2))


def test_text_in_files_reads_as_str(tmp_path):
    words = zarr.create_array({}, shape=(3,), dtype=str)
    words[:] = ["a", "né", ""]
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["words"] = ["a", "né", ""]
        dataset = IndexableDataset({"zarr": words, "hdf5": file["words"]})
        assert dataset[1] == ("né", "né")
        assert [list(batch) for batch in dataset[[2, 0, 2]]] == [["", "a", ""]] * 2
        assert set(dataset.spec.values()) == {SourceSpec(str, ())}


@pytest.mark.parametrize(
    ("values", "dtype", "spec"),
    [
        ([0.5, 1.5, 2.5], "float32", SourceSpec("float32", ())),
        ([1, 2, 2**53 + 1], "Int64", SourceSpec("int64", ())),
        ([1, pd.NA, 2**53 + 1], "Int64", SourceSpec(object)),
        (["a", "b", "c"], object, SourceSpec(str, ())),
        (["a", "b", "c"], "string", SourceSpec(str, ())),
        (["a", "b", "a"], "category", SourceSpec(str, ())),
        ([5, 7, 5], "category", SourceSpec("int64", ())),
        (list(pd.date_range("2020", periods=3, tz="UTC")), object, SourceSpec(object)),
    ],
)
def test_pandas_column_is_read_by_position_with_one_dtype(values, dtype, spec):
    dataset = IndexableDataset(pd.Series(values, [2, 0, 1], dtype))
    (batch,) = dataset[[2, 0, 2]]
    assert batch.tolist() == [values[2], values[0], values[2]]
    assert dataset[0] == (values[0],)
    assert batch.dtype == dataset[:][0].dtype
    assert dataset.spec["data"] == spec


def test_missing_category_does_not_round_the_others():
    column = pd.Series(pd.Categorical.from_codes([0, -1], [2**53 + 1]))
    assert IndexableDataset(column)[:][0][0] == 2**53 + 1


def test_data_frame_gives_its_columns_or_is_one_source():
    frame = pd.DataFrame({"a": [1, 2, 3], "b": [4, 5, 6], "c": [0.5, 1.5, 2.5]}, index=[9, 8, 7])
    assert IndexableDataset(frame, start=1)[0] == (2, 5, 1.5)
    assert IndexableDataset({"x": frame[["a", "b"]]})[[2, 0]][0].tolist() == [[3, 6], [1, 4]]
    with pytest.raises(ValueError, match="needs one dtype"):
        IndexableDataset({"x": frame})
