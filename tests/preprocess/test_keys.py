"""A store's rows know which example they came from, however the store was made."""

import contextlib

import numpy as np
import pytest

from fuel_stream import PreprocessedDataset, preprocess_dataset, preshuffle
from fuel_stream.cli import main
from fuel_stream.datasets import (
    Dataset,
    FileDataset,
    IndexableDataset,
    IterableDataset,
    JSONLinesDataset,
    MergedDataset,
)
from fuel_stream.exceptions import CorruptStoreError
from fuel_stream.schemes import ConstantScheme, SequentialExampleScheme
from fuel_stream.transformers import (
    Batch,
    Concatenate,
    FlatMapping,
    Mapping,
    MultiProcessing,
    Shuffle,
    Unpack,
)
from tests.preprocess.folders import assert_equals_rebuild, lines, photos, shards, write

SHARES = {"train": 0.8, "test": 0.2}


def held_out(dataset, **options):
    return {item[0] for item in dataset.split(SHARES, **options)["test"]}


def thrice(item):
    return [item] * 3


def numbers(start, stop):
    return IndexableDataset({"x": np.arange(start, stop)})


CHAINS = {
    "examples": lambda data: data.stream(),
    "batches": lambda data: data.stream(7),
    "unpacked": lambda data: data.stream(7).pipe(Unpack),
    "copies in batches": lambda data: (
        data.stream().pipe(FlatMapping, thrice).pipe(Batch, ConstantScheme(4))
    ),
    "shuffled copies": lambda data: data.stream().pipe(FlatMapping, thrice).pipe(Shuffle, 50),
}


@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize("dataset", ["files", "lines", "arrays"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"partition_bytes": 300},
        pytest.param({"workers": 2}, marks=pytest.mark.slow),
        pytest.param({"workers": 2, "partition_bytes": 300}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_a_store_splits_as_its_input_does(dataset, chain, options, quick_path):
    write(folder := quick_path / "data", shards(12) if dataset == "lines" else photos(60))
    if dataset == "lines":
        data = preprocess_dataset(JSONLinesDataset(folder), quick_path / "lines.h5")
        source = JSONLinesDataset(folder)
    else:
        data = source = FileDataset(folder) if dataset == "files" else numbers(0, 60)
    saved = preprocess_dataset(CHAINS[chain](source), quick_path / "a.records", **options)
    assert held_out(saved) == held_out(data) != set()
    assert not held_out(saved) & {item[0] for item in saved.split(SHARES)["train"]}


@pytest.mark.parametrize("chain", ["copies in batches", "shuffled copies"])
@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_the_rows_of_one_item_of_a_generator_stay_together(chain, workers, quick_path):
    stream = CHAINS[chain](IterableDataset(number for number in range(60)))
    saved = preprocess_dataset(stream, quick_path / "a.h5", workers=workers)
    assert held_out(saved) == held_out(numbers(0, 60))


@pytest.mark.slow
@pytest.mark.parametrize("chain", ["batches", "copies in batches"])
@pytest.mark.parametrize("dataset", [FileDataset, JSONLinesDataset])
def test_keys_and_parts_come_through_a_background_process(dataset, chain, quick_path):
    def stream():
        return CHAINS[chain](dataset(folder))

    for count in (11, 12):
        write(folder := quick_path / "data", shards(count))
        with contextlib.closing(MultiProcessing(stream())) as background:
            saved = preprocess_dataset(background, quick_path / "a.h5", if_exists="update")
    assert saved.last_update == (11, 1, 0)
    assert_equals_rebuild(stream(), quick_path / "a.h5")


def test_damaged_keys_are_found_and_not_used(quick_path):
    write(folder := quick_path / "data", photos(20))
    preprocess_dataset(files := FileDataset(folder), path := quick_path / "a.h5")
    keys = files.row_keys(range(20))
    path.write_bytes(path.read_bytes().replace(keys.tobytes(), keys[::-1].tobytes(), 1))
    for use in (PreprocessedDataset.verify, held_out):
        with pytest.raises(CorruptStoreError):
            use(PreprocessedDataset(path))


@pytest.mark.parametrize("mode", ["update", "overwrite"])
def test_no_row_changes_its_split_when_a_file_is_added(mode, quick_path):
    def save():
        return preprocess_dataset(FileDataset(folder), quick_path / "a.h5", if_exists=mode)

    write(folder := quick_path / "data", photos(200))
    before = held_out(save())
    write(folder, {"a/first.jpg": "new"})
    assert held_out(save()) - {"a/first.jpg"} == before
    assert 25 < len(before) < 55


@pytest.mark.parametrize("options", [{}, {"partitioned": True}], ids=str)
def test_appended_rows_are_numbered_on(options, quick_path):
    path = quick_path / "a.zarr"
    preprocess_dataset(numbers(0, 50), path, **options)
    saved = preprocess_dataset(numbers(50, 100), path, if_exists="append")
    assert held_out(saved) == held_out(numbers(0, 100))
    write(folder := quick_path / "data", {f"{n}.txt": str(n) for n in range(100, 150)})
    named = FileDataset(folder, sources=("data",))
    stream = named.stream().pipe(Mapping, lambda item: (np.int64(item[0]),), sources="x")
    saved = preprocess_dataset(stream, path, if_exists="append")
    assert held_out(saved) == held_out(numbers(0, 100)) | set(map(int, held_out(named)))


def test_row_numbers_take_no_room(quick_path):
    data = IndexableDataset(np.zeros(100_000, "u1"))
    preprocess_dataset(data, path := quick_path / "a.records", format="hdf5")
    assert path.stat().st_size < 150_000


def test_the_rows_of_two_datasets_are_told_apart(quick_path):
    both = Concatenate([numbers(0, 100).stream(), numbers(100, 200).stream()])
    found = held_out(preprocess_dataset(both, quick_path / "a.h5"))
    assert {x for x in found if x < 100} == held_out(numbers(0, 100))
    assert {x - 100 for x in found if x >= 100} != held_out(numbers(0, 100))


def test_preshuffle_and_convert_keep_the_keys(quick_path):
    write(folder := quick_path / "data", photos(100))
    shuffled = preshuffle(FileDataset(folder), quick_path / "a.h5", memory=16_000)
    assert shuffled.sources == ("path", "data")
    assert main(["convert", shuffled.path, str(quick_path / "b.zarr")]) == 0
    converted = PreprocessedDataset(quick_path / "b.zarr")
    assert held_out(shuffled) == held_out(converted) == held_out(FileDataset(folder))


@pytest.mark.parametrize("options", [{}, {"groups": "x"}], ids=str)
def test_a_saved_split_is_divided_anew(options, quick_path):
    train = numbers(0, 3000).split(SHARES, **options)["train"]
    saved = preshuffle(preprocess_dataset(train, quick_path / "a.h5"), quick_path / "b.h5")
    assert len(held_out(saved, **options)) == pytest.approx(0.2 * len(saved), rel=0.15)


def test_a_folder_is_not_merged_with_an_older_store_of_it(quick_path):
    write(folder := quick_path / "data", photos(20))
    saved = preprocess_dataset(FileDataset(folder, sources=("data",)), quick_path / "a.h5")
    assert len(MergedDataset([FileDataset(folder, sources=("path",)), saved])) == 20
    (folder / "d/019.jpg").rename(folder / "b/0.jpg")
    both = [FileDataset(folder, sources=("path",)), saved]
    with pytest.raises(ValueError, match=r"in different rows: row 0 would pair .*0\.jpg"):
        MergedDataset(both)
    assert len(MergedDataset(both, strict=False)) == 20
    assert len(MergedDataset([saved, numbers(0, 20)])) == 20


def test_a_second_folder_leaves_the_first_ones_rows(quick_path):
    def save(*names):
        files = FileDataset([quick_path / "data" / name for name in names])
        return preprocess_dataset(files, quick_path / "a.h5", if_exists="update")

    write(quick_path / "data", photos(20))
    before = held_out(save("b"))
    assert (saved := save("b", "d")).last_update == (10, 10, 0)
    assert {path for path in held_out(saved) if path.startswith("b/")} == before


def test_keys_follow_a_line_that_moves_through_a_chain_of_stores(quick_path):
    def save(mode):
        first = preprocess_dataset(JSONLinesDataset(folder), quick_path / "a.h5", if_exists=mode)
        return preprocess_dataset(first, quick_path / "b.h5", if_exists=mode)

    write(folder := quick_path / "data", shards(4, 30))
    save("update")
    texts = [f"shard 1 line {k}" for k in range(30)]
    write(folder, {"01.jsonl": lines(*texts[:5]) + "\n" + lines(*texts[5:])})
    (folder / "02.jsonl").rename(folder / "02b.jsonl")
    updated = save("update")
    assert updated.last_update.kept == 3
    assert held_out(updated) == held_out(save("overwrite"))


@pytest.mark.parametrize("own", [{"datasets": ["cats"]}, {"datasets": None}, {"_selection": [1]}])
def test_a_subclasss_own_attributes_are_not_taken_for_those_of_a_view(own, quick_path):
    class Pets(IndexableDataset):
        pass

    vars(pets := Pets(np.arange(3))).update(own)
    assert len(preprocess_dataset(pets, quick_path / "a.h5")) == 3


def test_a_dataset_whose_requests_are_not_rows_is_saved(quick_path):
    class Words(Dataset):
        provides_sources = ("size",)
        example_iteration_scheme = SequentialExampleScheme(["a", "bb", "ccc"])

        def get_data(self, state=None, request=None):
            return (len(request),)

    assert list(preprocess_dataset(Words(), quick_path / "a.h5")) == [(1,), (2,), (3,)]
