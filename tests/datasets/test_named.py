import importlib

import h5py
import numpy as np
import pytest

from fuel_stream import datasets
from fuel_stream.converters.base import fill_hdf5_file
from fuel_stream.schemes import SequentialScheme
from fuel_stream.streams import DataStream
from tests.datasets.pickling import assert_pickles_and_resumes


@pytest.mark.parametrize(
    ("module", "name", "args", "stem", "is_scaled"),
    [
        ("mnist", "MNIST", (), "mnist", True),
        ("binarized_mnist", "BinarizedMNIST", (), "binarized_mnist", False),
        ("cifar10", "CIFAR10", (), "cifar10", True),
        ("cifar100", "CIFAR100", (), "cifar100", True),
        ("iris", "Iris", (), "iris", False),
        ("svhn", "SVHN", (2,), "svhn_format_2", True),
    ],
)
def test_reads_its_file_on_the_data_path(
    module, name, args, stem, is_scaled, tmp_path, monkeypatch
):
    named = getattr(importlib.import_module(f"fuel_stream.datasets.{module}"), name)
    assert named is getattr(datasets, name)
    monkeypatch.setenv("FUEL_DATA_PATH", str(tmp_path))
    with pytest.raises(FileNotFoundError, match=stem):
        named(*args, ("train",))
    with h5py.File(tmp_path / f"{stem}.hdf5", "w") as file:
        fill_hdf5_file(file, [("train", "features", np.array([[0], [255]], "uint8"))])

    dataset = named(*args, which_sets=("train",))
    assert dataset.filename == f"{stem}.hdf5"
    assert (dataset.data_sources is None) == (name == "SVHN")
    assert named(*args, ("train",), load_in_memory=False).data_sources is None
    ((batch,),) = DataStream.default_stream(dataset, iteration_scheme=SequentialScheme(2, 2))
    assert (batch.dtype, batch.max()) == (("float32", 1) if is_scaled else ("uint8", 255))
    assert_pickles_and_resumes(lambda: dataset.stream(1))
