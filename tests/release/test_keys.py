"""A store of 0.1.0 has no keys, so its parts or its row numbers stand for them."""

from pathlib import Path

import pytest

from fuel_stream import PreprocessedDataset, preprocess_dataset
from tests.release import added
from tests.release.inputs import numbers
from tests.release.recording import PIPELINES, STORES

pytestmark = pytest.mark.parametrize("commit", ["ffb74d0"])


def owners(dataset):
    """Name each row's split under several seeds, which tells nearly any two keys apart."""
    found = [""] * len(dataset)
    for seed in range(12):
        for name, view in dataset.split({"a": 0.5, "b": 0.5}, seed=seed).items():
            for row in view.rows:
                found[row] += name
    return found


@pytest.mark.usefixtures("_own_inputs")
@pytest.mark.parametrize("suffix", ["h5", "zarr", "records"])
def test_a_store_with_parts_keeps_its_splits_as_it_grows(copy, suffix):
    path, save = copy("stores", name := f"in_parts.{suffix}"), STORES[name]
    before = owners(PreprocessedDataset(path))
    assert before != owners(numbers(len(before)))
    assert owners(save(path, if_exists="adopt")) == before
    # The new file comes first. The last has a failure, so its 2 rows are computed and keyed anew.
    added.write_documents("corpus/-1.jsonl", 12)
    saved = save(path, if_exists="update")
    updated, new = owners(saved), len(saved) - len(before)
    assert updated[new:-2] == before[:-2]
    added.write_documents("corpus/9.jsonl", 20)
    assert owners(save(path, if_exists="append"))[: len(updated)] == updated


@pytest.mark.parametrize("suffix", ["h5", "zarr", "records"])
def test_an_append_keeps_the_splits_of_a_store_with_parts(copy, suffix):
    before = owners(PreprocessedDataset(path := copy("stores", name := f"in_parts.{suffix}")))
    assert owners(STORES[name](path, if_exists="append"))[: len(before)] == before


def test_a_store_without_parts_splits_by_row_number(copy):
    saved = PreprocessedDataset(copy("stores", "preshuffled.zarr"))
    assert owners(saved) == owners(numbers(len(saved)))


@pytest.mark.usefixtures("_own_inputs")
@pytest.mark.parametrize(
    ("name", "file"),
    [("FileDataset-examples", "notes/3.txt"), ("ImageFolder-examples", "few/*/*.png")],
)
def test_an_update_keeps_the_rows_and_splits_of_a_folder(copy, name, file):
    before = owners(PreprocessedDataset(path := copy("pipelines", name)))
    preprocess_dataset(PIPELINES[name](), path, if_exists="adopt")
    first = min(Path().glob(file))
    first.with_stem("!").write_bytes(first.read_bytes() + b"more")
    saved = preprocess_dataset(PIPELINES[name](), path, if_exists="update")
    assert saved.last_update == (len(before), 1, 0)
    assert owners(saved)[1:] == before
