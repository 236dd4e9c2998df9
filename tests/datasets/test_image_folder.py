import os
import unicodedata

import numpy as np
import pytest
from PIL import Image

from fuel_stream import SourceSpec, preprocess_dataset
from fuel_stream.datasets import ImageFolder
from fuel_stream.fingerprint import describe
from fuel_stream.transformers.image import ImagesFromBytes
from tests.datasets.pickling import assert_pickles_and_resumes


def fill(root, *names):
    """Make files that each hold their own name."""
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(name.encode())
    return root


def names(dataset):
    return [content.decode() for content in dataset[:][0]]


def test_classes_are_the_sorted_folders(tmp_path):
    files = ["cat/1.png", "cat/2.JPG", "cat/old/é.Jpeg", "dog/1.webp"]
    dataset = ImageFolder(fill(tmp_path, *reversed(files)))
    assert dataset.classes == ["cat", "dog"]
    assert names(dataset) == files
    assert dataset.paths == tuple(str(tmp_path / name) for name in files)
    assert dataset[3] == (b"dog/1.webp", 1)
    assert dataset[[3, 0, 3]][1].tolist() == [1, 0, 1]
    assert dataset.spec == {"features": SourceSpec(bytes, ()), "targets": SourceSpec("int64", ())}
    assert ImageFolder(tmp_path, start=2).paths == dataset.paths[2:]
    assert dataset.stream(2).stateless


def test_pictures_in_no_folder_have_no_targets(tmp_path):
    dataset = ImageFolder(fill(tmp_path, "b.png", "a.png", "__MACOSX/a.png", "notes/a.txt"))
    assert (dataset.sources, dataset.classes) == (("features",), [])
    assert names(dataset) == ["a.png", "b.png"]


def test_clutter_is_ignored_in_silence(tmp_path, caplog):
    hidden = [".DS_Store", ".cache/1.png", "cat/._1.png", "cat/.ipynb_checkpoints/1.png"]
    dataset = ImageFolder(fill(tmp_path, "cat/1.png", "cat/Thumbs.db", "__MACOSX/1.png", *hidden))
    assert (dataset.classes, names(dataset), dataset.skipped) == (["cat"], ["cat/1.png"], [])
    assert not caplog.text


def test_other_files_and_empty_classes_are_reported(tmp_path, caplog):
    dataset = ImageFolder(fill(tmp_path, "ant/labels.csv", "cat/1.png"))
    assert dataset.skipped == [str(tmp_path / "ant" / "labels.csv")]
    assert (dataset.classes, dataset[0][1]) == (["ant", "cat"], 1)
    assert "labels.csv" in caplog.text
    assert "['ant']" in caplog.text


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_accents_sort_alike_however_the_system_stores_them(form, tmp_path):
    fill(tmp_path, unicodedata.normalize(form, "été/1.png"), "hiver/1.png")
    assert ImageFolder(tmp_path).classes == ["hiver", "été"]


def test_links_are_followed_but_not_in_circles(tmp_path):
    fill(tmp_path, "root/cat/1.png", "elsewhere/2.png")
    os.symlink(tmp_path / "elsewhere", tmp_path / "root" / "dog")
    os.symlink(tmp_path / "root", tmp_path / "root" / "cat" / "up")
    assert names(ImageFolder(tmp_path / "root")) == ["root/cat/1.png", "elsewhere/2.png"]


@pytest.mark.parametrize(
    ("files", "message"),
    [(["a.txt"], "no pictures"), (["cat/1.png", "stray.png"], r"no class, such as .*stray\.png")],
)
def test_unusable_folder_raises(files, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        ImageFolder(fill(tmp_path, *files))


def test_folders_named_as_splits_are_refused_unless_they_are_the_classes(tmp_path):
    fill(tmp_path, "train/cat/1.png", "Test/cat/1.png", "notes/a.txt")
    with pytest.raises(ValueError, match=r"named as splits.*classes="):
        ImageFolder(tmp_path)
    assert ImageFolder(tmp_path, classes=["train", "Test"])[:][1].tolist() == [1, 0]
    assert "train" in ImageFolder(fill(tmp_path, "car/1.png")).classes


def test_split_has_the_classes_of_its_training_folder(tmp_path):
    fill(tmp_path, "train/bee/1.png", "train/cat/1.png", "val/cat/1.png", "dev/owl/1.png")
    fill(tmp_path, "test/ant/1.png", "test/cat/1.png")
    val, test, dev = (ImageFolder(tmp_path / name) for name in ("val", "test", "dev"))
    assert (val.categories["targets"], val[0][1]) == (["bee", "cat"], 1)
    assert (test.classes, test[:][1].tolist()) == (["bee", "cat", "ant"], [2, 1])
    assert dev.classes == ["owl"]
    own = ImageFolder(tmp_path / "val", classes=["cat"])
    assert own[0][1] == 0
    assert describe(own) != describe(val)


@pytest.mark.parametrize("classes", [["dog"], ["cat", "cat"], {"cat"}])
def test_classes_must_number_every_folder_in_one_way(classes, tmp_path):
    with pytest.raises(ValueError, match="classes"):
        ImageFolder(fill(tmp_path, "cat/1.png"), classes=classes)


@pytest.mark.parametrize("store", ["a.zarr", "a.h5", "a/b.zarr", "a/b/c.h5", "cat/a.zarr"])
def test_store_in_the_folder_is_no_class(store, tmp_path):
    fill(tmp_path, "cat/1.png", "dog/1.png")
    for _ in range(2):
        dataset = ImageFolder(tmp_path)
        assert (dataset.classes, dataset.skipped) == (["cat", "dog"], [])
        preprocess_dataset(dataset, tmp_path / store)


def test_missing_folder_raises(tmp_path):
    with pytest.raises(FileNotFoundError):
        ImageFolder(tmp_path / "absent")


def test_broken_picture_raises_with_a_position_that_leads_to_its_file(tmp_path):
    for name in "ac":
        Image.new("RGB", (3, 2), (9, 8, 7)).save(tmp_path / f"{name}.png")
    dataset = ImageFolder(fill(tmp_path, "b.png"))
    pictures = iter(ImagesFromBytes(dataset.stream()))
    assert np.array_equal(next(pictures)[0][:, 0, 0], [9, 8, 7])
    with pytest.raises(OSError, match="at item 1"):
        next(pictures)
    assert dataset.find_broken() == [dataset.paths[1]] == [str(tmp_path / "b.png")]


def test_fingerprint_follows_the_pictures_and_nothing_else(tmp_path):
    before = describe(ImageFolder(fill(tmp_path, "cat/1.png")))
    assert describe(ImageFolder(fill(tmp_path, ".DS_Store", "saved.h5"))) == before
    (tmp_path / "cat" / "1.png").write_bytes(b"edited")
    assert describe(ImageFolder(tmp_path)) != before


def test_pickles_and_resumes(tmp_path):
    fill(tmp_path, "cat/1.png", "cat/2.png", "dog/1.png")
    assert_pickles_and_resumes(lambda: ImageFolder(tmp_path).stream(2, shuffle=True))
