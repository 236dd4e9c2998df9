import pickle
from fractions import Fraction

import h5py
import numpy as np
import pytest

from fuel_stream import PreprocessedDataset, SourceSpec, preprocess_dataset
from fuel_stream.exceptions import CorruptStoreError, StoreError
from tests.stores import assert_same, examples, ragged


def write(path, records, dump):
    with open(path, "wb") as file:
        for record in records:
            dump(file, record)
    return path


def dump_pickle(file, record):
    pickle.dump(record, file)


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_pickled_dict_of_arrays_gives_a_source_for_each(tmp_path, protocol):
    data = {"x": np.arange(12.0).reshape(4, 3), "y": [0, 1, 0, 1], "name": list("abcd")}
    (tmp_path / "d.pkl").write_bytes(pickle.dumps(data, protocol))
    dataset = PreprocessedDataset(tmp_path / "d.pkl")
    assert dataset.spec["x"] == SourceSpec("f8", (3,))
    dataset[0][0][:] = -1
    assert_same(dataset[[3, 0]], (data["x"][[3, 0]], np.array([1, 0]), ragged(["d", "a"])))


def test_pickled_dict_of_unequal_arrays_is_refused(tmp_path):
    path = write(tmp_path / "d.pkl", [{"x": np.ones(2), "y": np.ones(3)}], dump_pickle)
    with pytest.raises(ValueError, match="'x': 2, 'y': 3"):
        PreprocessedDataset(path)


@pytest.mark.parametrize("dump", [np.save, dump_pickle])
def test_run_of_records_gives_an_example_for_each(tmp_path, dump):
    rows = np.arange(30, dtype="i2").reshape(5, 2, 3)
    dataset = PreprocessedDataset(write(tmp_path / "run", map(np.asfortranarray, rows), dump))
    assert dataset.spec == {"data": SourceSpec("i2", (2, 3))}
    assert_same([batch for (batch,) in dataset.stream(3)], [rows[:3], rows[3:]])
    assert_same(pickle.loads(pickle.dumps(dataset))[4], (rows[4],))


@pytest.mark.parametrize("dump", [np.save, dump_pickle])
def test_run_may_be_ragged_or_hold_objects(tmp_path, dump):
    records = [np.ones(2), {"a": 1}, np.ones(3, "u1"), None]
    dataset = PreprocessedDataset(write(tmp_path / "run", records, dump))
    assert_same([value for (value,) in dataset.stream()], records)
    assert_same(dataset[[2, 0]][0], ragged([records[2], records[0]]))


@pytest.mark.parametrize("dump", [np.save, dump_pickle])
def test_run_cut_inside_a_record_is_an_error(tmp_path, dump):
    whole = write(tmp_path / "run", [np.ones(2)] * 2, dump).read_bytes()
    for size in range(len(whole) // 2 + 1, len(whole)):
        (tmp_path / "run").write_bytes(whole[:size])
        with pytest.raises(CorruptStoreError, match="record 1"):
            PreprocessedDataset(tmp_path / "run")


@pytest.mark.parametrize("dump", [np.save, dump_pickle])
def test_other_classes_need_allow_pickle(tmp_path, dump):
    path = write(tmp_path / "run", [ragged([Fraction(1, 3)])], dump)
    with pytest.raises(StoreError, match=r"fractions\.Fraction.*allow_pickle=True"):
        PreprocessedDataset(path)
    assert PreprocessedDataset(path, allow_pickle=True)[0][0][0] == Fraction(1, 3)


def test_own_records_need_allow_pickle_unless_just_saved(tmp_path):
    path = tmp_path / "s.records"
    assert preprocess_dataset(examples([Fraction(1, 3)]), path)[0] == (Fraction(1, 3),)
    with pytest.raises(StoreError, match=r"source 'x', item 0.*allow_pickle=True"):
        PreprocessedDataset(path)[0]
    assert PreprocessedDataset(path, allow_pickle=True)[0] == (Fraction(1, 3),)


def test_run_that_changes_while_open_is_an_error(tmp_path):
    dataset = PreprocessedDataset(write(tmp_path / "run", [np.ones(2)] * 2, np.save))
    write(tmp_path / "run", [np.zeros(2)] * 3, np.save)
    with pytest.raises(StoreError, match="changed"):
        dataset[0]


def test_what_is_not_a_store_says_what_it_is(tmp_path):
    h5py.File(tmp_path / "plain.h5", "w").close()
    np.savez(tmp_path / "archive.npz", x=np.ones(2))
    (tmp_path / "notes.txt").write_text("hello\n")
    (tmp_path / "empty").touch()
    messages = {
        "plain.h5": "H5PYDataset",
        "archive.npz": "numpy.load",
        "notes.txt": "not a store",
        "empty": "is empty",
        ".": "folder",
    }
    for name, message in messages.items():
        with pytest.raises(StoreError, match=message):
            PreprocessedDataset(tmp_path / name)
    with pytest.raises(FileNotFoundError, match=r"absent\.zarr"):
        PreprocessedDataset(tmp_path / "absent.zarr")
    assert not (tmp_path / "absent.zarr").exists()
