import io
import os
import pickle
import subprocess
import sys

import h5py
import hdf5plugin
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from fuel_stream.exceptions import CorruptStoreError
from fuel_stream.readers import HDF5Array, HDF5File, wrap

DATA = np.arange(600, dtype="int32").reshape(50, 12)
DTYPES = ["u1", "?", ">i4", "f2", "c8", "S3", [("a", "u1"), ("b", ">f8")]]


def stored(path, data=DATA, **options):
    with h5py.File(path, "w") as file:
        file["odd"] = np.zeros(1, "uint8")
        file.create_dataset("x", data=data, **options)
    return HDF5Array(HDF5File(path), "x")


@given(st.data(), st.lists(st.integers(1, 6), min_size=1, max_size=4), st.sampled_from(DTYPES))
def test_gather_equals_h5py(tmp_path_factory, data, shape, dtype):
    chunks = data.draw(st.none() | st.tuples(*[st.integers(1, size + 1) for size in shape]))
    rows = data.draw(st.lists(st.integers(0, shape[0] - 1), max_size=9))
    values = np.random.default_rng(0).integers(0, 99, shape).astype(dtype)
    options = {"chunks": chunks, "maxshape": [None] * len(shape)} if chunks else {}
    array = stored(tmp_path_factory.mktemp("gather") / "a.h5", values, **options)
    assert array._opened.mapped is not None
    assert_array_equal(array[rows], array.native[...][rows], strict=True)
    assert_array_equal(array[-1], array.native[...][-1], strict=True)


@pytest.mark.parametrize("chunks", [None, (7, 5)])
def test_uncompressed_rows_are_read_without_h5py(chunks, tmp_path, monkeypatch):
    array = stored(tmp_path / "a.h5", chunks=chunks)
    monkeypatch.delattr(h5py.Dataset, "__getitem__")
    assert_array_equal(array[[49, 0, 8]], DATA[[49, 0, 8]])


def test_compressed_chunks_are_read_once_and_only_if_needed(tmp_path):
    class Counting(io.FileIO):
        def readinto(self, buffer):
            starts.append(self.tell())
            return super().readinto(buffer)

    starts = []
    dataset = stored(tmp_path / "a.h5", chunks=(10, 12), compression="gzip").native
    offsets = [dataset.id.get_chunk_info(i).byte_offset for i in range(5)]
    with Counting(tmp_path / "a.h5") as raw, h5py.File(raw, rdcc_nbytes=0) as file:
        array = wrap(file["x"])
        starts.clear()
        assert_array_equal(array[[45, 3, 41, 3, 9]], DATA[[45, 3, 41, 3, 9]])
    assert [starts.count(offset) for offset in offsets] == [1, 0, 0, 0, 1]


@pytest.mark.parametrize("chunks", [None, (2,)])
def test_unwritten_rows_read_as_the_fill_value(chunks, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=512) as file:
        dataset = file.create_dataset("x", (6,), "int8", chunks=chunks, fillvalue=9)
        if chunks:
            dataset[:2] = 1
    assert HDF5Array(HDF5File(tmp_path / "a.h5"), "x")[[5, 0]].tolist() == [9, 1 if chunks else 9]


def test_type_that_libhdf5_converts_is_not_gathered(tmp_path):
    twelve_bits = h5py.h5t.STD_I16LE.copy()
    twelve_bits.set_precision(12)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        h5py.h5d.create(file.id, b"x", twelve_bits, h5py.h5s.create_simple((2,)))
        file["x"][:] = [-5, 7]
    assert HDF5Array(HDF5File(tmp_path / "a.h5"), "x")[[1, 0]].tolist() == [7, -5]


def test_data_in_other_files_is_read_from_there(tmp_path):
    stored(tmp_path / "real.h5")
    layout = h5py.VirtualLayout(DATA.shape, DATA.dtype)
    layout[:] = h5py.VirtualSource(tmp_path / "real.h5", "x", DATA.shape)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["filler"] = np.ones(9999)
        file["link"] = h5py.ExternalLink("real.h5", "x")
        file.create_virtual_dataset("virtual", layout)
        file.create_dataset("raw", data=DATA, external=str(tmp_path / "raw.bin"))
    for name in ("link", "virtual", "raw"):
        assert_array_equal(HDF5Array(HDF5File(tmp_path / "a.h5"), name)[[7, 2]], DATA[[7, 2]])


def test_file_open_for_writing_shows_its_latest_values(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        array = wrap(file.create_dataset("x", data=DATA, chunks=(10, 12)))
        assert array[3][0] == 36
        file["x"][3] = -1
        assert array[3][0] == -1


def test_many_scattered_rows_of_variable_length(tmp_path):
    rows = np.fromiter((np.arange(n % 5) for n in range(900)), object)
    array = stored(tmp_path / "a.h5", rows, dtype=h5py.vlen_dtype("int64"))
    request = list(range(899, 0, -3))
    assert [row.tolist() for row in array[request]] == [row.tolist() for row in rows[request]]


def test_file_cut_short_under_the_map_raises(tmp_path):
    array = stored(tmp_path / "a.h5")
    array[0]
    os.truncate(tmp_path / "a.h5", 0)
    with pytest.raises(CorruptStoreError, match="cut short"):
        array[0]


def test_file_replaced_while_open_is_not_mixed_with_the_new_one(tmp_path):
    dataset = stored(tmp_path / "a.h5").native
    stored(tmp_path / "b.h5", -DATA)
    os.replace(tmp_path / "b.h5", tmp_path / "a.h5")
    assert_array_equal(wrap(dataset)[[7, 2]], DATA[[7, 2]])


def test_plugin_filter_is_loaded_when_a_file_needs_it(tmp_path):
    array = stored(tmp_path / "a.h5", **hdf5plugin.Zstd())
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer)[1][0])"
    output = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps(array))
    assert int(output) == 12


def test_closed_dataset_is_refused(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset("x", data=DATA)
    with pytest.raises(ValueError, match="closed"):
        wrap(dataset)
