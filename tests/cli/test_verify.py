from pathlib import Path

import h5py
import numpy as np

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import H5PYDataset, IndexableDataset
from tests.cli.conftest import FUEL_FILES, write_pictures
from tests.stores import every_format

FIRST, SECOND = np.full(40, 0x41, "uint8"), np.full(40, 0x42, "uint8")


def spoil(path, content):
    files = [file for file in (Path(path), *Path(path).rglob("*")) if file.is_file()]
    (file,) = [file for file in files if content in file.read_bytes()]
    file.write_bytes(file.read_bytes().replace(content, b"\0" + content[1:], 1))


@every_format
def test_a_sound_store_passes_and_a_flipped_byte_fails(run, suffix):
    preprocess_dataset(IndexableDataset({"x": FIRST[None]}), path := f"a{suffix}")
    result = run("verify", path)
    assert (result.out.endswith("every checksum holds.\n"), result.err) == (True, "")
    spoil(path, FIRST.tobytes())
    assert "is damaged" in run("verify", path, status=1).out


def test_all_damage_is_listed_in_whichever_split(run):
    splits = {"a": IndexableDataset({"x": FIRST[None]}), "b": IndexableDataset({"y": SECOND[None]})}
    preprocess_dataset(splits, "a.zarr")
    spoil("a.zarr", FIRST.tobytes())
    spoil("a.zarr", SECOND.tobytes())
    first, second = [n for n in run("verify", "a.zarr", status=1).out.split("\n") if n[:2] == "- "]
    assert "'x'" in first
    assert "'y'" in second


def test_a_store_that_cannot_be_opened_is_damaged_too(run, store):
    store.write_bytes(store.read_bytes()[:-100])
    assert "cut short" in run("verify", store, status=1).out


def test_the_bar_runs_to_its_end(run, store):
    assert "100%" in run("verify", store, "--progress").err


def test_a_file_without_checksums_is_read_and_not_vouched_for(run):
    out = run("verify", FUEL_FILES / "fuel_ragged.hdf5").out
    assert "12 examples can be read" in out
    assert "may go unnoticed" in out


def test_unreadable_rows_of_a_fuel_file_are_named(run):
    with h5py.File("a.hdf5", "w") as file:
        file.create_dataset("x", data=np.stack([FIRST, SECOND]), chunks=(1, 40), fletcher32=True)
        file.attrs["split"] = H5PYDataset.create_split_array({"train": {"x": (0, 2)}})
    spoil("a.hdf5", SECOND.tobytes())
    assert "- split 'train', rows 1 to 1: " in run("verify", "a.hdf5", status=1).out


def test_broken_pictures_are_named(run):
    write_pictures("pets", "cat/1.png", "dog/1.png")
    Path("pets/dog/2.png").write_bytes(b"not a picture")
    (_, line) = run("verify", "pets", status=1).out.splitlines()
    assert line.startswith(f"- {Path('pets/dog/2.png').absolute()}: ")
