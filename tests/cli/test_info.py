import json
import os

import numpy as np
import pytest

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import IndexableDataset
from fuel_stream.transformers import Mapping
from tests.cli.conftest import FUEL_FILES, pictures, write_pictures
from tests.stores import every_format


def fail_at_twelve(batch):
    if 12 in batch[1]:
        raise RuntimeError("The power failed.")
    return batch


def interrupt_a_save(path, **options):
    stream = pictures(20).stream(4).pipe(Mapping, fail_at_twelve)
    with pytest.raises(RuntimeError, match="power"):
        preprocess_dataset(stream, path, commit_interval=0, **options)


def test_a_store_is_described_split_by_split(run, store):
    lines = run("info", store).out.splitlines()
    assert lines[:2] == [str(store), f"hdf5, {store.stat().st_size / 1000:.1f} kB"]
    assert lines[3:8] == [
        "train: 23 examples in 5 batches",
        "  source    dtype  shape      axis labels",
        "  features  uint8  (1, 3, 4)  channel, height, width",
        "  targets   int16  ()",
        "  made by DataStream(IndexableDataset) > Cast",
    ]
    assert "test: 4 examples" in lines
    assert lines[-1] == '  classes  ["a", "é"]'


def test_json_holds_the_same_facts(run):
    dataset = IndexableDataset({"x": [np.ones(1, "f4"), np.ones(2, "f4")]})
    preprocess_dataset(dataset, "a.zarr", compression="gzip", fingerprint="v1", attrs={"k": 1})
    sizes = [os.path.getsize(f"{top}/{n}") for top, _, names in os.walk("a.zarr") for n in names]
    spec = {"dtype": "float32", "shape": [None], "axis_labels": None, "sparse": False}
    assert json.loads(run("info", "a.zarr", "--json").out) == {
        "path": os.path.abspath("a.zarr"),
        "complete": True,
        "format": "zarr",
        "compression": "gzip",
        "bytes": sum(sizes),
        "splits": {"train": {"examples": 2, "batches": None, "sources": {"x": spec}}},
        "attrs": {"k": 1},
        "pipelines": [{"fingerprint": "v1", "stages": {"train": ["DataStream(IndexableDataset)"]}}],
        "unfinished": None,
    }


def test_an_append_is_listed_after_the_first_pipeline(run):
    preprocess_dataset(pictures(2), "a.h5")
    preprocess_dataset(pictures(3), "a.h5", if_exists="append", fingerprint="more")
    assert run("info", "a.h5").out.splitlines()[-2:] == [
        "  made by DataStream(IndexableDataset)",
        "  added to by DataStream(IndexableDataset), with fingerprint 'more'",
    ]


@every_format
def test_an_unfinished_save_shows_its_progress(run, suffix):
    interrupt_a_save(f"a{suffix}")
    for path in (f"a{suffix}", f"a{suffix}.partial"):
        assert "has committed 3 of 5 batches of split 'train'." in run("info", path).out
    facts = json.loads(run("info", f"a{suffix}", "--json").out)
    split = facts["unfinished"]["splits"]["train"]
    assert not facts["complete"]
    assert (split["examples"], split["batches"], split["expected_items"]) == (12, 3, 5)


def test_an_unfinished_overwrite_shows_beside_the_old_store(run, store):
    interrupt_a_save(store, if_exists="overwrite")
    out = run("info", store).out
    assert out.index("train: 23 examples") < out.index("An unfinished") < out.index("train: 12 ex")


def test_fuels_own_files_are_described(run):
    facts = json.loads(run("info", FUEL_FILES / "fuel_ragged.hdf5", "--json").out)
    assert facts["format"] == "fuel-hdf5"
    assert {n: (s["examples"], list(s["sources"])) for n, s in facts["splits"].items()} == {
        "train": (5, ["images", "targets"]),
        "valid": (5, ["images", "targets"]),
        "unlabeled": (2, ["images"]),
    }
    assert "channel, height, width" in run("info", FUEL_FILES / "fuel_dense.hdf5").out


def test_a_picture_folder_lists_its_classes(run):
    write_pictures("pets", "cat/1.png", "dog/1.png", "dog/2.jpg")
    out = run("info", "pets").out
    assert "train: 3 examples" in out
    assert '["cat", "dog"]' in out
