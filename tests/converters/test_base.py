import h5py
import numpy as np
import pytest

from fuel_stream.converters.base import fill_hdf5_file
from fuel_stream.datasets import H5PYDataset
from tests.datasets.test_hdf5 import DENSE, FEATURES, TARGETS


@pytest.fixture
def file(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        yield file


def test_writes_what_fuel_wrote(file):
    sources = {"features": FEATURES, "targets": TARGETS}
    splits = {"train": slice(20), "test": slice(20, None)}
    fill_hdf5_file(
        file, [(s, n, a[rows]) for s, rows in splits.items() for n, a in sources.items()]
    )
    with h5py.File(DENSE) as fuels:
        for name in sources:
            np.testing.assert_array_equal(file[name][...], fuels[name][...], strict=True)
        ours, theirs = file.attrs["split"], fuels.attrs["split"]
    assert ours.dtype == theirs.dtype
    fields = [name for name in ours.dtype.names if name != "indices"]
    assert sorted(ours[fields].tolist()) == sorted(theirs[fields].tolist())
    assert not any(ours["indices"])


def test_split_may_lack_a_source_and_carry_a_comment(file):
    fill_hdf5_file(file, [("a", "x", [1], "first"), ("b", "x", [2, 3]), ("b", "y", [4, 5])])
    assert H5PYDataset(file, ("a",)).sources == ("x",)
    assert H5PYDataset(file, ("b",))[1] == (3, 5)
    assert file.attrs["split"]["comment"].tolist() == [b"first", b".", b".", b"."]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (("a", "y", [1, 2]), "differ in length"),
        (("b", "x", [0.5]), "one dtype and example shape"),
        (("b", "x", [[1, 2]]), "one dtype and example shape"),
        (("a", "x", [2]), "given twice"),
        (("a", "y", 5), "a row for each example"),
        (("a", "y", ["text"]), "preprocess_dataset saves text"),
        (("a", "y", np.ma.array([1], mask=[True])), "mask would be lost"),
    ],
)
def test_bad_data_raises_and_writes_nothing(entry, message, file):
    with pytest.raises(ValueError, match=message):
        fill_hdf5_file(file, [("a", "x", [1]), entry])
    assert not [*file, *file.attrs]


def test_existing_source_is_not_overwritten(file):
    file["y"] = [7]
    with pytest.raises(ValueError, match="already has 'y'"):
        fill_hdf5_file(file, [("a", "x", [1]), ("a", "y", [2])])
    assert list(file) == ["y"]
