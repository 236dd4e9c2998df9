import os

import numpy as np
import pytest

from fuel_stream import PreprocessedDataset, preprocess_dataset
from fuel_stream.cli import main
from fuel_stream.datasets import FileDataset, ImageFolder, JSONLinesDataset, MergedDataset
from fuel_stream.transformers import Filter, Mapping, Padding, SkipErrors
from tests.preprocess.folders import (
    CHAINS,
    SPOT_CHECK,
    Encoder,
    assert_equals_rebuild,
    everything,
    lines,
    photos,
    shards,
    write,
)


class Model:
    _transient = ("rows",)

    def __init__(self):
        self.rows = 0

    def __call__(self, batch):
        self.rows += len(batch[0])
        return (np.array([[vector.sum(), len(vector)] for vector in batch[0]]),)


def update(stream, path):
    return preprocess_dataset(stream, path, if_exists="update")


@pytest.mark.parametrize(
    ("first", "batch_size"), [("examples", 8), ("batches", None), ("batches", 5)]
)
def test_new_files_carry_through_to_the_next_store(first, batch_size, quick_path):
    def embedded():
        pixels = CHAINS[first](ImageFolder(quick_path / "data"), Encoder())
        stream = update(pixels, quick_path / "pixels.zarr").stream(batch_size)
        return stream.pipe(Mapping, model, sources="embedding")

    model, path = Model(), quick_path / "embeddings.h5"
    write(quick_path / "data", {**photos(60), "b/010a.jpg": "broken"})
    update(embedded(), path)
    write(quick_path / "data", photos(10, 60))
    model.rows = 0
    assert update(embedded(), path).last_update == (60, 10, 0)
    assert 10 <= model.rows <= 10 + SPOT_CHECK
    model.rows = 0
    assert update(embedded(), path).last_update == (70, 0, 0)
    assert model.rows == 0
    assert_equals_rebuild(embedded(), path)


def test_the_next_store_goes_by_the_rows_that_it_reads_and_not_by_the_files(quick_path):
    def both(scale):
        def measure(item):
            return np.array([len(item[0]) * scale]), item[1]

        first = ImageFolder(quick_path / "data").stream().pipe(Mapping, measure)
        sizes = PreprocessedDataset(update(first, quick_path / "a.h5").path, sources=["features"])
        return update(sizes.stream(4).pipe(Mapping, Model()), quick_path / "b.h5").last_update

    write(quick_path / "data", {f"b/{n}.jpg": "x" * n for n in range(11, 20)})
    assert both(1) == (0, 9, 0)
    write(quick_path / "data", {"b/11.jpg": "y" * 11, "a/1.jpg": "z"})
    assert both(1) == (9, 1, 0)
    assert both(100) == (0, 10, 10)


def test_a_row_that_fails_in_the_next_store_is_named_by_its_new_number(quick_path):
    def stream():
        text = update(JSONLinesDataset(quick_path / "data"), quick_path / "text.records")
        return text.stream(3).pipe(Mapping, Encoder().batch).pipe(SkipErrors)

    write(quick_path / "data", {**shards(4), "02a.jsonl": lines("a", "broken", "b")})
    assert update(stream(), quick_path / "b.h5").failures[0].where == "row 16"
    write(quick_path / "data", {"0.jsonl": lines("first")})
    saved = update(stream(), quick_path / "b.h5")
    assert (saved.last_update, saved.failures[0].where) == ((4, 2, 0), "row 17")
    assert_equals_rebuild(stream(), quick_path / "b.h5")


def test_a_converted_store_with_failures_still_offers_its_parts(quick_path):
    def embed():
        pixels = CHAINS["examples"](ImageFolder(quick_path / "data"), Encoder())
        saved, copy = update(pixels, quick_path / "a.records"), str(quick_path / "copy.h5")
        assert main(["convert", saved.path, copy, "--overwrite"]) == 0
        assert PreprocessedDataset(copy).failures == saved.failures != []
        stream = PreprocessedDataset(copy).stream(4).pipe(Mapping, Model(), sources="embedding")
        return update(stream, quick_path / "b.records").last_update

    write(quick_path / "data", {**photos(6), "d/x.jpg": "broken"})
    embed()
    write(quick_path / "data", photos(1, 6))
    assert embed() == (6, 1, 0)


def column(folder, source, path, unwanted=None):
    stream = FileDataset(folder, sources=[source]).stream()
    return update(stream.pipe(Filter, lambda item: item[0] != unwanted), path)


@pytest.mark.parametrize("change", ["edited", "all edited", "reordered", "moved and edited"])
def test_stores_of_different_versions_of_the_same_files_are_not_merged(change, quick_path):
    folder, files = quick_path / "data", {name: f"text {name}" for name in "abcde"}
    write(folder, files)
    first = column(folder, "data", quick_path / "a.h5")
    chained = update(first.stream().pipe(Mapping, tuple, sources="copy"), quick_path / "b.h5")
    assert len(MergedDataset([first, chained, column(folder, "path", quick_path / "c.h5")])) == 5
    if change == "moved and edited":
        folder = folder.rename(quick_path / "moved")
    if change == "reordered":
        os.rename(folder / "a", folder / "z")
    else:
        write(folder, {name: f"new {name}" for name in (files if "all" in change else "c")})
    first = column(folder, "data", quick_path / "a.h5")
    with pytest.raises(ValueError, match=r"a\.h5 and .*b\.h5 .* different versions"):
        MergedDataset([first, chained])
    chained = update(first.stream().pipe(Mapping, tuple, sources="copy"), quick_path / "b.h5")
    assert MergedDataset([first, chained])[2] == first[2] * 2


def test_stores_that_left_out_different_rows_are_not_merged_and_unrelated_ones_are(quick_path):
    write(quick_path / "images", {name: f"image {name}" for name in "abc"})
    write(quick_path / "masks", {name: f"mask {name}" for name in "ab"})
    images = column(quick_path / "images", "data", quick_path / "a.h5", b"image c")
    assert (
        len(MergedDataset([images, column(quick_path / "masks", "path", quick_path / "b.h5")])) == 2
    )
    with pytest.raises(ValueError, match="left out"):
        MergedDataset([images, column(quick_path / "images", "path", quick_path / "c.h5", "a")])


def test_splits_by_group_keep_their_rows_as_the_data_grows(quick_path):
    def splits():
        whole = FileDataset(quick_path / "data", sources=["data", "path"])
        views = whole.split({"train": 0.7, "valid": 0.3}, groups="path", seed=1)
        return {name: CHAINS["batches"](view, Encoder()) for name, view in views.items()}

    write(quick_path / "data", {**photos(20), "c/x.jpg": "broken"})
    update(splits(), quick_path / "a.h5")
    write(quick_path / "data", photos(6, 20))
    saved = update(splits(), quick_path / "a.h5")
    assert np.sum([each.last_update for each in saved.values()], 0).tolist() == [20, 7, 0]
    rebuilt = preprocess_dataset(splits(), quick_path / "b.h5")
    assert list(map(everything, saved.values())) == list(map(everything, rebuilt.values()))


def test_a_store_of_padded_batches_reaches_the_next_function_as_it_was_saved(quick_path, caplog):
    def sums():
        stream = FileDataset(quick_path / "data", sources=("data",)).stream(4)
        stream = stream.pipe(Mapping, lambda batch: ([np.frombuffer(b, "u1") for b in batch[0]],))
        padded = update(stream.pipe(Padding), quick_path / "padded.h5")
        return padded.stream().pipe(Mapping, lambda batch: (batch[1].sum(axis=1),), sources="sum")

    write(quick_path / "data", {f"{n}.txt": "x" * n for n in range(10, 22)})
    update(sums(), quick_path / "sums.h5")
    write(quick_path / "data", {"22.txt": "x" * 22})
    assert update(sums(), quick_path / "sums.h5")[:][0].tolist() == list(range(10, 23))
    assert "gives saved batches that its rows do not make up again" in caplog.text
