"""Tables, and the files that their rows name, are updated row by row."""

import contextlib
import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import FileDataset, ImageFolder, IndexableDataset
from fuel_stream.transformers import Mapping, SkipErrors, SourcewiseMapping
from tests.preprocess.folders import (
    CHAINS,
    SPOT_CHECK,
    Encoder,
    assert_equals_rebuild,
    photos,
    write,
)
from tests.preprocess.test_update import SUFFIXES, THOROUGH, update


def table_of(folder, count=40):
    write(folder, files := photos(count))
    return pd.DataFrame({"path": list(files), "label": np.arange(count) % 3})


def mask_path(row):
    return Path("masks", row["path"]).with_suffix(".png")


def test_rows_hold_the_files_that_they_name(quick_path):
    table = table_of(quick_path, 4)
    write(quick_path, {"masks/d/001.png": "mask 1"})
    files = {"image": "path", "mask": mask_path}
    rows = IndexableDataset(table).with_files(files, root=quick_path, optional="mask")
    assert rows.sources == ("path", "label", "image", "mask")
    assert rows[1] == ("d/001.jpg", 1, b"photo 1", b"mask 1")
    assert rows[[2, 1]][3].tolist() == [None, b"mask 1"]
    strict = IndexableDataset(table).with_files(files, root=quick_path)
    stream = strict.stream().pipe(SkipErrors, limit=3)
    saved = preprocess_dataset(stream, quick_path / "a.h5")
    assert [item[0] for item in saved] == ["d/001.jpg"]
    assert saved.failures[0].where.endswith("000.png, row 0")
    assert saved.failures[0].error.startswith("FileNotFoundError")


@pytest.mark.parametrize("dataset", [FileDataset, ImageFolder])
def test_a_folders_rows_find_their_files_by_their_own_path(dataset, quick_path):
    write(folder := quick_path / "data", photos(4))
    write(quick_path, {f"masks/{name[:-4]}.png": name for name in photos(4)})
    rows = dataset(folder).select([3, 0]).with_files({"mask": mask_path}, root=quick_path)
    assert [item[-1] for item in rows] == [b"d/003.jpg", b"b/000.jpg"]


@pytest.mark.parametrize(
    ("files", "options", "error", "words"),
    [
        ("path", {}, TypeError, "needs a dict"),
        ({"label": "path"}, {}, ValueError, "'label' already"),
        ({"image": "paht"}, {}, ValueError, "must be one of the sources"),
        ({"image": "label"}, {}, TypeError, "Row 0 gives .* as the path for 'image'"),
        ({"image": "path"}, {"optional": "mask"}, ValueError, r"optional names \['mask'\]"),
        ({"image": lambda row: row["file"]}, {}, KeyError, "no source 'file'"),
    ],
)
def test_a_mistake_in_with_files_is_named(files, options, error, words, quick_path):
    with pytest.raises(error, match=words):
        IndexableDataset(table_of(quick_path, 2)).with_files(files, **options)


def test_a_split_of_absolute_paths_does_not_depend_on_the_working_directory(quick_path):
    def held_out(directory):
        with contextlib.chdir(directory):
            rows = IndexableDataset({"path": paths}).with_files({"image": "path"})
            return list(rows.split({"train": 0.5, "test": 0.5})["test"].rows)

    paths = [quick_path / "data" / name for name in table_of(quick_path / "data")["path"]]
    assert held_out(quick_path) == held_out(quick_path / "data")


def test_only_edited_rows_are_computed_in_a_chain_of_stores(quick_path):
    first, second, folder = Encoder(), Encoder(), quick_path / "data"

    def save(table):
        first.seen.clear()
        second.seen.clear()
        rows = IndexableDataset(table).with_files({"image": "path"}, root=folder)
        saved = update(rows.stream().pipe(SourcewiseMapping, first.encode, "image"), paths[0])
        stream = saved.stream(8).pipe(Mapping, second.batch)
        return saved, update(stream, paths[1]), stream

    paths, table = (quick_path / "a.h5", quick_path / "b.h5"), table_of(folder)
    save(table)
    assert save(table)[0].last_update == (40, 0, 0)
    assert not first.seen
    table.loc[7, "label"] = 9
    write(folder, {"b/020.jpg": "edited", "c/new.jpg": "new"})
    added = pd.DataFrame({"path": ["c/new.jpg"], "label": [0]})
    table = pd.concat([table[30:], added, table[:29]], ignore_index=True)
    saved, last, stream = save(table)
    assert saved.last_update == last.last_update == (37, 3, 3)
    assert {"edited", "new", "photo 7"} <= set(first.seen)
    assert max(len(first.seen), len(second.seen)) <= 3 + SPOT_CHECK
    assert_equals_rebuild(stream, paths[1])


@pytest.mark.parametrize("kind", [list, np.array, pd.Series])
def test_one_edited_caption_is_one_computed_row(kind, quick_path):
    def save(captions):
        rows = IndexableDataset({"caption": kind(captions), "pixels": pixels})
        return update(rows.stream(8).pipe(Mapping, Encoder().batch), quick_path / "a.h5")

    captions, pixels = [f"caption {n}" for n in range(40)], np.arange(240.0).reshape(40, 2, 3)
    save(captions)
    captions[3] = "a much longer caption"
    assert save(captions).last_update == (39, 1, 1)
    pixels[5, 1, 2] = 0
    assert save(captions).last_update == (39, 1, 1)


@pytest.mark.parametrize("kind", ["sparse", "tensor"])
def test_a_matrix_is_updated_by_row(kind, quick_path):
    def save():
        rows = IndexableDataset(convert(values)).stream()
        return update(rows.pipe(SourcewiseMapping, lambda x: float(x.sum())), quick_path / "a.h5")

    convert = scipy.sparse.csr_array if kind == "sparse" else pytest.importorskip("torch").tensor
    values = np.eye(20)
    save()
    values[9, 0] = 2
    assert ((saved := save()).last_update, saved[9]) == ((19, 1, 1), (3,))


@pytest.mark.parametrize("kind", [scipy.sparse.csr_array, scipy.sparse.coo_array])
def test_a_sparse_example_whose_values_move_to_other_rows_is_computed(kind, quick_path):
    def save():
        rows = IndexableDataset(list(map(kind, values))).stream()
        return update(rows.pipe(SourcewiseMapping, lambda x: x.toarray()), quick_path / "a.h5")

    values = np.eye(2) * np.arange(1, 21)[:, None, None]
    save()
    values[9] = [[10, 10], [0, 0]]
    assert save()[9][0].tolist() == [[10, 10], [0, 0]]


def test_objects_in_a_table_count_with_their_code(quick_path):
    class Box:
        def __init__(self, side):
            self.side = side

        def size(self):
            return self.side**2

    def save(sides):
        stream = IndexableDataset(list(map(Box, sides))).stream()
        return update(stream.pipe(SourcewiseMapping, lambda box: box.size()), quick_path / "a.h5")

    save(range(20))
    assert save(range(21)).last_update == (20, 1, 0)
    Box.size = lambda self: self.side**2 + (self.side == 2)
    assert save(range(21))[2] == (5,)


def test_a_file_that_a_function_opens_rebuilds_and_the_log_names_with_files(quick_path, caplog):
    def save(table):
        stream = IndexableDataset(table).stream()
        stream = stream.pipe(SourcewiseMapping, lambda name: (folder / name).read_text(), "path")
        return update(stream, quick_path / "a.h5")

    table = table_of(folder := quick_path / "data")
    save(table[:39])
    assert save(table).last_update == (39, 1, 0)
    assert not caplog.text
    write(folder, {"d/001.jpg": "edited"})
    assert save(table)[1][0] == "edited"
    assert "001.jpg changed" in caplog.text
    assert "with_files" in caplog.text


def test_an_optional_file_that_appears_or_goes_is_computed(quick_path):
    def save(optional="image"):
        rows = IndexableDataset(table).with_files({"image": "path"}, root=folder, optional=optional)
        return update(rows, quick_path / "a.h5")

    table = table_of(folder := quick_path / "data")
    (folder / "b/002.jpg").unlink()
    assert save()[2][2] is None
    (folder / "b/004.jpg").rename(folder / "b/002.jpg")
    assert list((saved := save())[2:5][2]) == [b"photo 4", b"photo 3", None]
    assert saved.last_update == (38, 2, 2)
    with pytest.raises(FileNotFoundError):
        save(())


def test_a_shuffled_selection_is_updated_by_row(quick_path):
    def stream(order):
        rows = IndexableDataset(table).with_files({"image": "path"}, root=folder).select(order)
        return rows.stream().pipe(SourcewiseMapping, Encoder().encode, "image").pipe(SkipErrors)

    table, order = table_of(folder := quick_path / "data"), np.random.default_rng(0).permutation(40)
    write(folder, {"b/010.jpg": "broken"})
    update(stream(order), path := quick_path / "a.h5")
    assert update(stream(order[::-1]), path).last_update == (39, 1, 0)
    assert_equals_rebuild(stream(order[::-1]), path)


WORDS = st.sampled_from(["broken", *"abcdefgh"])
ROWS = st.tuples(st.sampled_from("pqrstu"), st.integers(0, 3))
EDITS = st.one_of(
    st.tuples(st.sampled_from(["add", "edit", "remove", "move"]), st.integers(0, 20), ROWS),
    st.tuples(st.just("write"), st.sampled_from("pqrstu"), st.one_of(st.none(), WORDS)),
)


@pytest.mark.slow
@settings(max_examples=500 if THOROUGH else 25)
@given(
    st.booleans(),
    st.sampled_from(list(CHAINS)),
    st.sampled_from(SUFFIXES if THOROUGH else [".records", ".h5"]),
    st.lists(ROWS, min_size=3, max_size=10),
    st.lists(st.lists(EDITS, min_size=1, max_size=4), min_size=1, max_size=2),
    st.sampled_from([None, None, 1, 200]),
    st.sampled_from([0] * 9 + [2] if THOROUGH else [0]),
)
def test_after_random_edits_an_update_equals_a_rebuild(
    has_files, chain, suffix, rows, rounds, partition_bytes, workers
):
    texts = {name: f"file {name}" for name in "pqrstuz"}
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.path.isdir("/dev/shm") else None) as root:
        path, before = Path(root, f"saved{suffix}"), set()
        for edits in [[], *rounds]:
            for edit, place, value in edits:
                if edit == "write":
                    texts[place] = value or "file"
                elif edit == "add" or not rows:
                    rows.insert(place, value)
                elif edit == "move":
                    rows.insert(value[1], rows.pop(place % len(rows)))
                else:
                    rows[place % len(rows) : place % len(rows) + 1] = [value] * (edit == "edit")
            # Enough sound rows, or SkipErrors would refuse to drop most of the epoch.
            every = rows + [("z", 10 + n) for n in range(16)]
            names, labels = zip(*every, strict=True)
            if has_files:
                write(root, texts)
                table = IndexableDataset({"name": list(names), "label": np.array(labels)})
                data = table.with_files({"text": "name"}, root=root)
                data.sources = ("text", "label")
            else:
                data = IndexableDataset({"text": [texts[n] for n in names], "label": list(labels)})
            stream = CHAINS[chain](data, Encoder())
            counts = update(stream, path, partition_bytes=partition_bytes, workers=workers)
            now = [(texts[name], label) for name, label in every]
            if chain in ("examples", "batches"):
                sound = [row for row in now if row in before and row[0] != "broken"]
                assert counts.last_update.kept == len(sound)
            assert_equals_rebuild(stream, path, partition_bytes=partition_bytes)
            before = set(now)


@pytest.mark.parametrize("has_labels", [True, False])
def test_files_can_replace_the_source_of_their_paths(tmp_path, has_labels):
    def view(names, source="image"):
        labels = {"label": [int(name[-1]) for name in names]} if has_labels else {}
        table = IndexableDataset({"image": names, **labels})
        return table.with_files({source: "image"}, root=tmp_path)

    def update(names):
        saved = view(names).save(tmp_path / "saved.zarr", if_exists="update")
        assert saved.sources == ("image", "label")[: 1 + has_labels]
        assert list(saved["image"]) == [(tmp_path / name).read_bytes() for name in names]
        ours, theirs = (d.split({"a": 0.5, "b": 0.5})["a"] for d in (saved, view(names, "data")))
        assert list(ours["image"]) == list(theirs["data"])
        return saved.last_update.computed

    names = [f"a{n}" for n in range(20)]
    for name in names:
        (tmp_path / name).write_text(name)
    assert update(names[1:]) == 19
    (tmp_path / "a5").write_text("new")
    assert update(names) == 2
    update([(tmp_path / name).rename(tmp_path / f"b{name}").name for name in names])
