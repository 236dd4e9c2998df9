import os

import pytest

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import ConcatenatedDataset, FileDataset, ImageFolder, JSONLinesDataset
from fuel_stream.exceptions import StaleStoreError
from fuel_stream.transformers import Mapping, SkipErrors
from fuel_stream.transformers.image import ImagesFromBytes
from tests.datasets.pickling import assert_pickles_and_resumes

NAMES = ["a/1.txt", "a/z/2.txt", "a.txt", "b[1].txt", "c.bin"]


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [*NAMES[::-1], ".DS_Store", "a/._1.txt", "__MACOSX/x.txt", "a/Thumbs.db"]:
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_text(name)
    return tmp_path / "in"


@pytest.mark.parametrize(
    ("files", "names"),
    [
        ("in", NAMES),
        ("in/", NAMES),
        ("in/*", NAMES),
        ("in/**", NAMES),
        ("in/**/*.txt", NAMES[:4]),
        ("in/*/z/*", ["a/z/2.txt"]),
        ("in/b[1].txt", ["b[1].txt"]),
        (["in/c.bin", "in/a"], ["c.bin", *NAMES[:2]]),
    ],
)
def test_paths_folders_patterns_and_lists_give_files_in_order(files, names, root):
    dataset = FileDataset(files)
    os.chdir(root)
    assert dataset.sources == ("path", "data")
    assert list(dataset) == [(name, name.encode()) for name in names]


@pytest.mark.parametrize("files", ["in/*.wav", "out", ["in", "out"], "s3://bucket/*"])
def test_matching_nothing_is_an_error(files, root):
    with pytest.raises(FileNotFoundError, match="Found no file"):
        FileDataset(files)


def test_empty_list_is_an_error():
    with pytest.raises(ValueError, match="empty"):
        FileDataset([])


def test_folder_gives_only_files_of_the_format_and_logs_the_others(root, caplog):
    with pytest.raises(FileNotFoundError, match=r"no \.jsonl or"):
        JSONLinesDataset(root)
    (root / "a/x.NDJSON").write_text('{"n": 1}')
    (root / "_SUCCESS").touch()
    assert list(JSONLinesDataset(root)) == [(1,)]
    assert "Leaving out 5 files" in caplog.records[-1].message


def refuse_bin(example):
    if example[0].endswith(".bin"):
        raise ValueError("no")
    return example


def test_later_error_names_the_file_in_any_order(root):
    dataset = FileDataset(root, start=1)
    stream = dataset.stream(shuffle=True).pipe(Mapping, refuse_bin).pipe(SkipErrors)
    assert len(list(stream)) == 3
    assert [failure.where for failure in stream.failures] == [str(root / "c.bin")]


def test_pickles_and_resumes(root):
    assert_pickles_and_resumes(lambda: FileDataset(root).stream(2, shuffle=True))


@pytest.mark.parametrize("change", [lambda p: p.write_text("new"), lambda p: p.rename(f"{p}2")])
def test_store_is_stale_once_a_file_is_edited_or_renamed(change, root):
    for _ in range(2):
        assert preprocess_dataset(FileDataset(root), "s.zarr")[4] == ("c.bin", b"c.bin")
    change(root / "c.bin")
    with pytest.raises(StaleStoreError):
        preprocess_dataset(FileDataset(root), "s.zarr")


def test_concatenation_and_pictures_name_their_files(root):
    (root / "a/cat.png").write_text("not a picture")
    pictures = ImageFolder(root / "a")
    stream = ConcatenatedDataset([pictures] * 2).stream().pipe(ImagesFromBytes).pipe(SkipErrors)
    assert list(stream) == []
    places = [f"{root / 'a/cat.png'} (dataset {number})" for number in (0, 1)]
    assert [failure.where for failure in stream.failures] == places
