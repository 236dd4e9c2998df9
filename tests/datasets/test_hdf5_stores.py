"""H5PYDataset over the stores that preprocess_dataset writes."""

import pickle

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from fuel_stream import SourceSpec, preprocess_dataset
from fuel_stream.datasets import H5PYDataset, IndexableDataset, IterableDataset
from fuel_stream.exceptions import CorruptStoreError, IncompleteStoreError, StoreError
from tests.datasets.pickling import assert_pickles_and_resumes

SOURCES = {
    "x": np.arange(24, dtype="float32").reshape(8, 3),
    "a/b": np.arange(8).astype("datetime64[D]"),
    "ragged": [np.full((n % 3, 2), n, "int16") for n in range(8)],
    "text": [f"né {n}" for n in range(8)],
    "raw": [bytes(n) for n in range(8)],
    "counts": sparse.csr_array(np.eye(8, 5)),
}
LABELS = {"x": ("batch", "feature"), "ragged": ("batch", "time", "xy")}


@pytest.fixture(scope="module", params=[None, "gzip", "zstd"])
def path(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("stores") / "a.h5"
    splits = {
        "train": IndexableDataset(SOURCES, 0, 5, axis_labels=LABELS),
        "test": IndexableDataset(SOURCES, 5, 8, axis_labels=LABELS).stream(2),
        "unlabeled": IndexableDataset({"x": -SOURCES["x"]}),
    }
    preprocess_dataset(splits, save_path=path, compression=request.param, progress=False)
    return path


@pytest.mark.parametrize("in_memory", [False, True])
def test_every_kind_of_source_reads_back(path, in_memory):
    dataset = H5PYDataset(path, ("test", "train"), slice(1, 8), in_memory)
    assert dataset.sources == tuple(sorted(SOURCES))
    batch = dict(zip(dataset.sources, dataset[[6, 0, 6]], strict=True))
    example = dict(zip(dataset.sources, dataset[3], strict=True))
    assert_array_equal(batch.pop("counts").toarray(), np.eye(8, 5)[[7, 1, 7]])
    assert_array_equal(example["counts"].toarray(), np.eye(8, 5)[4:5], strict=True)
    for name, values in batch.items():
        for value, row in zip([*values, example[name]], [7, 1, 7, 4], strict=True):
            assert_array_equal(value, SOURCES[name][row], strict=True)
    assert dataset.spec["ragged"] == SourceSpec("int16", (None, 2), ("time", "xy"))
    assert dataset.spec["counts"].sparse
    assert dataset.vlen_sources == ["ragged"]
    assert {name: dataset.axis_labels[name] for name in LABELS} == LABELS


def test_open_file_and_static_methods(path):
    with h5py.File(path) as file:
        assert H5PYDataset.get_all_sources(file) == tuple(SOURCES)
        assert H5PYDataset.get_provided_sources(file, "unlabeled") == ("x",)
        assert H5PYDataset.get_axis_labels(file)["ragged"] == LABELS["ragged"]
        assert H5PYDataset(file, ("test",), sources=("text",))[0] == ("né 5",)
    assert_array_equal(H5PYDataset(path, ("unlabeled",))[:][0], -SOURCES["x"])


def test_pickles_and_resumes(path):
    assert_pickles_and_resumes(
        lambda: H5PYDataset(path, ("test",), sources=("ragged", "text")).stream(2, shuffle=True)
    )


def save(path, values, **options):
    preprocess_dataset(IndexableDataset(values), save_path=path, progress=False, **options)
    return path


def test_changed_byte_is_noticed(tmp_path):
    path = save(tmp_path / "a.h5", np.frombuffer(b"precious", "uint8"))
    path.write_bytes(path.read_bytes().replace(b"precious", b"Precious"))
    with pytest.raises(CorruptStoreError):
        H5PYDataset(path, ("train",))[0]


def test_pickle_does_not_read_a_store_that_replaced_its_own(tmp_path):
    pickled = pickle.dumps(H5PYDataset(save(tmp_path / "a.h5", [1, 2]), ("train",)))
    save(tmp_path / "a.h5", [3, 4], if_exists="overwrite")
    with pytest.raises(StoreError, match="replaced"):
        pickle.loads(pickled)[0]


@pytest.mark.parametrize("name", ["a.zarr", "a.records"])
def test_store_of_another_format_points_to_its_reader(name, tmp_path):
    with pytest.raises(ValueError, match="PreprocessedDataset"):
        H5PYDataset(save(tmp_path / name, [1, 2]), ("train",))


def test_unfinished_save_is_explained(tmp_path):
    failing = IterableDataset(1 // n for n in (1, 1, 0))
    with pytest.raises(ZeroDivisionError):
        preprocess_dataset(failing, save_path=tmp_path / "a.h5", fingerprint="1", commit_interval=0)
    with pytest.raises(IncompleteStoreError):
        H5PYDataset(tmp_path / "a.h5", ("train",))


@pytest.mark.parametrize("size", [200, 4096])
@pytest.mark.parametrize("values", [[1, 2], ["a", "b"]])
def test_store_whose_first_page_is_zeroed_is_called_damaged(tmp_path, size, values):
    with open(path := save(tmp_path / "a.h5", values), "r+b") as file:
        file.write(bytes(size))
    with pytest.raises(CorruptStoreError, match=r"a\.h5 is damaged"):
        H5PYDataset(path, ("train",))
    with h5py.File(path) as file, pytest.raises(CorruptStoreError):
        H5PYDataset(file, ("train",))


def test_copy_that_h5py_made_is_an_ordinary_file(tmp_path):
    with (
        h5py.File(save(tmp_path / "a.h5", [1, 2])) as old,
        h5py.File(tmp_path / "b.h5", "w") as new,
    ):
        for name in old:
            old.copy(name, new)
        new.attrs["split"] = H5PYDataset.create_split_array({"train": {"data": (0, 2)}})
    assert H5PYDataset(tmp_path / "b.h5", ("train",))[:][0].tolist() == [1, 2]
