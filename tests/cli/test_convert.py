import pickle
import shutil
import sys
from fractions import Fraction
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy import sparse

from fuel_stream import PreprocessedDataset, preprocess_dataset
from fuel_stream.datasets import H5PYDataset, IndexableDataset
from fuel_stream.storage import open_store
from fuel_stream.transformers import Padding
from tests.cli.conftest import FUEL_FILES, pictures, write_pictures
from tests.cli.test_verify import spoil
from tests.stores import Items, assert_same, every_format, examples, ragged


def assert_same_store(actual, expected, **options):
    splits = tuple(open_store(expected).manifest.splits)
    for split in splits:
        new, old = (PreprocessedDataset(path, split, **options) for path in (actual, expected))
        assert (new.splits, new.attrs) == (splits, old.attrs)
        assert list(new.spec.items()) == list(old.spec.items())
        assert new.stream().produces_examples == old.stream().produces_examples
        assert_same(list(new.stream()), list(old.stream()))


@pytest.mark.parametrize(
    "steps",
    [
        [("b.zarr", "--compression", "zstd"), ("c.records",), ("d.h5",)],
        [("b.records",), ("c.zarr",), ("d", "--format", "hdf5", "--compression", "gzip")],
    ],
)
def test_everything_survives_a_trip_through_all_formats(run, steps):
    dataset = IndexableDataset(
        {
            "z/dense": np.arange(14, dtype=">f2").reshape(7, 2),
            "ragged": ragged([np.arange(n % 4, dtype="int8") for n in range(7)]),
            "text": ["", "é\0", *"abcde"],
            "file": [bytes(n) for n in range(7)],
            "counts": sparse.csr_matrix(np.eye(7, 3, dtype="float32")),
            "when": np.arange(7).astype("datetime64[s]"),
        },
        axis_labels={"ragged": ("batch", "time")},
    )
    splits = {
        "padded": dataset.stream(3).pipe(Padding, "ragged"),
        "batches": dataset.stream(2),
        "examples": dataset,
        "uneven": Items([(np.ones(n, "uint64"),) for n in (3, 0, 1)], batched=True),
        "empty": IndexableDataset({"x": np.empty(0, "uint64")}),
    }
    source = "a.h5"
    preprocess_dataset(splits, source, attrs={"z": [1, {"a": None}], "big": 2**70})
    for destination, *options in steps:
        run("convert", source, destination, *options)
        assert_same_store(destination, "a.h5")
        asked = dict(zip(options[::2], options[1::2], strict=True))
        assert open_store(destination).manifest.compression == asked.get("--compression")
        source = destination
    assert open_store(source).manifest.format == "hdf5"


def test_the_size_of_the_blocks_can_be_chosen(run, refusal):
    preprocess_dataset(IndexableDataset(np.arange(1000)), "a.h5")
    run("convert", "a.h5", "b.h5", "--block-bytes", "1024")
    assert_same_store("b.h5", "a.h5")
    assert open_store("b.h5").manifest.arrays["s0.values"].block_rows == 128
    assert "block_bytes must be" in refusal("convert", "a.h5", "c.h5", "--block-bytes", "9" * 10)


def test_what_only_records_hold_is_kept_there_and_refused_elsewhere(run, refusal):
    splits = {
        "mixed": examples([np.int8(1), "a", {"k": [{None}]}, np.ones(2), (1, "b")]),
        "lopsided": Items([(np.ones(2), np.ones(3))], ("y", "z"), batched=True),
    }
    preprocess_dataset(splits, "a.records")
    assert "mixed (5 examples), lopsided (1 batch)" in run("convert", "a.records", "b.pkl").out
    assert_same_store("b.pkl", "a.records")
    assert "source 'x'" in refusal("convert", "a.records", "b.h5")
    assert not list(Path().glob("b.h5*"))


class Marker:
    """Leaves a file behind if it is ever unpickled."""

    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


@pytest.mark.parametrize("is_store", [True, False])
def test_no_command_unpickles_a_class_without_the_flag(run, refusal, is_store):
    if is_store:
        preprocess_dataset(IndexableDataset([Marker()]), "a.pkl", fingerprint="v1")
        run("info", "a.pkl"), run("verify", "a.pkl")
    else:
        Path("a.pkl").write_bytes(pickle.dumps(Marker()))
        refusal("info", "a.pkl"), refusal("verify", "a.pkl")
    assert "pass --allow-pickle" in refusal("convert", "a.pkl", "b.pkl")
    assert "pass --allow-pickle" in refusal("show", "a.pkl")
    assert not Path("unpickled").exists()
    run("show", "a.pkl", "--allow-pickle")
    assert Path("unpickled").exists()


def test_the_flag_converts_any_class(run):
    preprocess_dataset(examples([Fraction(1, 3)]), "a.pkl")
    run("convert", "a.pkl", "b.pkl", "--allow-pickle")
    assert_same_store("b.pkl", "a.pkl", allow_pickle=True)


@every_format
@pytest.mark.parametrize("name", ["fuel_dense.hdf5", "fuel_ragged.hdf5"])
def test_fuels_files_keep_their_splits_and_labels(run, name, suffix):
    assert run("convert", FUEL_FILES / name, f"a{suffix}").err == ""
    with h5py.File(FUEL_FILES / name) as file:
        splits = H5PYDataset.get_all_splits(file)
    for split in splits:
        old, new = (
            H5PYDataset(FUEL_FILES / name, (split,)),
            PreprocessedDataset(f"a{suffix}", split),
        )
        assert (new.splits, new.spec) == (splits, old.spec)
        assert_same(list(new), list(old))


def test_a_fuel_files_attrs_are_kept_and_anything_else_is_named(run):
    shutil.copy(FUEL_FILES / "fuel_dense.hdf5", "a.hdf5")
    with h5py.File("a.hdf5", "a") as file:
        file.attrs.update(mean=np.array([0.5, 2]), name=np.bytes_("toy"), missing=np.nan)
        file["notes/vocabulary"] = [1, 2]
        file["targets"].attrs["unit"] = "class"
    (warning,) = run("convert", "a.hdf5", "b.zarr").err.splitlines()
    assert all(name in warning for name in ("'missing'", "'notes/vocabulary'", "'unit'"))
    assert PreprocessedDataset("b.zarr", "test").attrs == {"mean": [0.5, 2], "name": "toy"}


def test_a_picture_folder_keeps_each_files_bytes(run):
    names = ["cat/1.png", "dog/1.jpg", "dog/2.png"]
    write_pictures("pets", *names)
    run("convert", "pets", "a.h5")
    saved = PreprocessedDataset("a.h5")
    assert list(saved) == [(Path("pets", n).read_bytes(), int("dog" in n)) for n in names]
    assert saved.attrs == {"classes": ["cat", "dog"]}


def test_folders_named_as_splits_become_splits_with_one_numbering(run, refusal):
    write_pictures("pets", "train/cat/1.png", "train/dog/1.png", "val/dog/1.png", "test/1.png")
    write_pictures("pets", "stray.png")
    assert "stray.png is in none of the splits" in refusal("convert", "pets", "a.h5")
    Path("pets/stray.png").unlink()
    run("convert", "pets", "a.h5")
    val = PreprocessedDataset("a.h5", "val")
    assert (val.splits, val[0][1]) == (("train", "val", "test"), 1)
    assert PreprocessedDataset("a.h5", "test").sources == ("features",)


def test_a_pickled_dict_of_arrays_converts(run):
    Path("a.pkl").write_bytes(pickle.dumps({"x": np.eye(3, dtype="f2")}))
    run("convert", "a.pkl", "b.h5")
    assert_same(PreprocessedDataset("b.h5")[:], (np.eye(3, dtype="f2"),))


def test_a_repeat_is_reused_and_another_store_needs_the_flag(run, refusal, store):
    run("convert", store, "b.zarr")
    first = open_store("b.zarr").manifest.id
    run("convert", store, "b.zarr")
    preprocess_dataset(pictures(2), store, if_exists="overwrite")
    assert "Pass --overwrite" in refusal("convert", store, "b.zarr")
    assert open_store("b.zarr").manifest.id == first
    run("convert", store, "b.zarr", "--overwrite")
    assert_same_store("b.zarr", store)


def test_an_interrupted_conversion_goes_on_from_its_last_commit(run, store, monkeypatch):
    module, get_data = sys.modules["fuel_stream.cli.convert"], PreprocessedDataset.get_data
    reads = []

    def read(self, state=None, request=None):
        reads.append(request)
        if len(reads) == 5:
            raise KeyboardInterrupt
        return get_data(self, state, request)

    monkeypatch.setattr(
        module, "preprocess_dataset", partial(preprocess_dataset, commit_interval=0)
    )
    monkeypatch.setattr(PreprocessedDataset, "get_data", read)
    assert run("convert", store, "b.zarr", status=130).err == "fuel-stream: error: Interrupted.\n"
    assert "4 of 5 batches" in run("info", "b.zarr").out
    run("convert", store, "b.zarr")
    assert reads[0] not in reads[5:]
    assert_same_store("b.zarr", store)


def test_neither_the_source_nor_other_files_are_ever_replaced(refusal, store):
    before = store.read_bytes()
    Path("link.h5").symlink_to(store)
    Path("notes.txt").write_text("mine")
    assert "overlaps" in refusal("convert", store, "link.h5", "--overwrite")
    assert "even with --overwrite" in refusal(
        "convert", store, "notes.txt", "--overwrite", "--format=zarr"
    )
    assert (store.read_bytes(), Path("notes.txt").read_text()) == (before, "mine")


def test_damage_is_not_copied_under_fresh_checksums(refusal):
    preprocess_dataset(IndexableDataset(np.full((1, 40), 0x41, "uint8")), "a.h5")
    spoil("a.h5", b"A" * 40)
    assert "fails its checksum" in refusal("convert", "a.h5", "b.h5")
    assert not Path("b.h5").exists()
