"""Datasets of more files than a process may open, or than its memory should hold."""

import contextlib
import os
import shutil
import subprocess
import sys

import h5py
import numpy as np
import pytest
import tables

from fuel_stream import preprocess_dataset
from fuel_stream.converters.base import fill_hdf5_file
from fuel_stream.datasets import (
    AnnDataDataset,
    ConcatenatedDataset,
    H5PYDataset,
    IndexableDataset,
    PreprocessedDataset,
    PytablesDataset,
)
from fuel_stream.exceptions import StoreError
from tests.datasets.test_anndata import write

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc")

ROWS = np.arange(60 * 100).reshape(60, 100)


@contextlib.contextmanager
def room_for(count):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    limit = len(os.listdir("/proc/self/fd")) + count
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def h5ad(folder):
    return write(folder / "a.h5ad"), lambda path: AnnDataDataset(path, ["age"], layer="dense")


def zipped(folder):
    path = shutil.make_archive(folder / "a", "zip", write(folder / "a.zarr"))
    return path, lambda path: AnnDataDataset(path, layer="dense")


def fuel(folder):
    with h5py.File(folder / "a.h5", "w") as file:
        fill_hdf5_file(file, [("train", "x", ROWS)])
    return folder / "a.h5", lambda path: H5PYDataset(path, ["train"])


def pytables(folder):
    with tables.open_file(folder / "a.h5", "w") as file:
        file.create_array("/", "x", ROWS)
    return folder / "a.h5", lambda path: PytablesDataset(path, ["x"], data_node="/")


def store(folder):
    return preprocess_dataset(IndexableDataset(ROWS), folder / "a.h5").path, PreprocessedDataset


def copies(path, folder, count):
    copy = shutil.copytree if os.path.isdir(path) else shutil.copy
    return [copy(path, folder / f"copy{number}") for number in range(count)]


@pytest.mark.parametrize("make", [h5ad, zipped, fuel, pytables, store])
@pytest.mark.slow
def test_more_files_are_read_than_may_be_open(tmp_path, make):
    path, open_one = make(tmp_path)
    paths, expected = copies(path, tmp_path, 50), open_one(path)[:][0]
    with room_for(40):
        dataset = ConcatenatedDataset(map(open_one, paths))
        for seed in range(2):
            rows = np.random.default_rng(seed).permutation(len(dataset))
            assert np.array_equal(dataset[rows][0], expected[rows % 60])


def test_a_file_that_is_replaced_while_it_is_closed_for_room_is_refused(tmp_path):
    path, open_one = fuel(tmp_path)
    paths = copies(path, tmp_path, 50)
    with room_for(40):
        dataset = ConcatenatedDataset(map(open_one, paths))
        assert len(dataset[:][0]) == 50 * 60
        os.replace(path, paths[0])
        with pytest.raises(StoreError, match="copy0 was changed"):
            dataset[0]


def test_a_virtual_dataset_of_more_parts_than_may_be_open_gives_no_zeros(tmp_path):
    layout = h5py.VirtualLayout((60, 100), ROWS.dtype)
    for row, part in enumerate(copies(fuel(tmp_path)[0], tmp_path, 60)):
        layout[row] = h5py.VirtualSource(part, "x", ROWS.shape)[row]
    with h5py.File(tmp_path / "all.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
        file.attrs["split"] = H5PYDataset.create_split_array({"train": {"x": (0, 60)}})
    with room_for(40):
        batches = [batch for (batch,) in H5PYDataset(tmp_path / "all.h5", ["train"]).stream(4)]
    assert np.array_equal(np.concatenate(batches), ROWS)


MEASURE = """
import re, sys
from fuel_stream.datasets import ConcatenatedDataset, PreprocessedDataset
from fuel_stream.storage.reading import mapped

def private_kb():
    return int(re.search(r"RssAnon:\\s*(\\d+)", open("/proc/self/status").read())[1])

mapped._ALL_JOINED_BYTES = 2 << 20
PreprocessedDataset(sys.argv[1])[[0]]
before = private_kb()
dataset = ConcatenatedDataset(map(PreprocessedDataset, sys.argv[1:]))
rows = sum(len(batch) for _ in range(2) for (batch,) in dataset.stream(256, shuffle=True))
print(rows, private_kb() - before)
"""


@pytest.mark.parametrize("suffix", [".h5", ".zarr"])
@pytest.mark.slow
def test_small_stores_are_not_copied_into_private_memory(tmp_path, suffix):
    saved = preprocess_dataset(
        IndexableDataset(np.ones((100, 9000), "u1")), tmp_path / f"a{suffix}"
    )
    command = [sys.executable, "-c", MEASURE, *copies(saved.path, tmp_path, 40)]
    rows, grown_kb = map(int, subprocess.check_output(command).split())
    assert rows == 2 * 40 * 100
    assert grown_kb < 40 * 900 / 2
