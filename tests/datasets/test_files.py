import os
import shutil
from pathlib import Path

import pytest

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import (
    ConcatenatedDataset,
    FileDataset,
    ImageFolder,
    IndexableDataset,
    IterableDataset,
    JSONLinesDataset,
    TarDataset,
    TextFile,
    WrappedDataset,
)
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
        ("in/*/", NAMES[:2]),
        ("in/.DS*", [".DS_Store"]),
        (["in/c.bin", "in/a"], [f"in/{name}" for name in ("c.bin", *NAMES[:2])]),
        ({f"in/{name}" for name in NAMES}, [f"in/{name}" for name in NAMES]),
        (["in", "in/*.txt", "in/a", "in/c.bin"], [f"in/{name}" for name in NAMES]),
        (["in/c.bin"] * 2, ["in/c.bin"] * 2),
        ("in/{c.bin,a.txt}", ["c.bin", "a.txt"]),
        ("in/*.{bin,wav,txt}", NAMES[2:]),
    ],
)
def test_paths_folders_patterns_and_lists_give_files_in_order(files, names, root):
    dataset = FileDataset(files)
    os.chdir(root)
    assert dataset.sources == ("path", "data")
    assert list(dataset) == [(name, name.removeprefix("in/").encode()) for name in names]


@pytest.mark.parametrize(
    "files",
    ["", "in/{a,x}.txt", "in/{a,x}/*", "in/{a", "in/*.wav", "out", ["in", "out"]],
)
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


def write(*names):
    """Make files of one record, which holds the file's name."""
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f'{{"name": "{name}"}}\n')
    return [(name,) for name in names]


@pytest.mark.parametrize("files", ["out", "out/*", "out/**/*.json"])
def test_what_tools_leave_is_left_out(files, root):
    rows = write("out/_DSC1.json", "out/part-0.json")
    write("out/_temporary/0/part-0.json", "out/@eaDir/a.json", "out/_committed_12", "out/_SUCCESS")
    assert list(JSONLinesDataset(files)) == rows
    assert len(FileDataset(files)) == 2


@pytest.mark.parametrize("name", ["b.jsonl.lz4", "a.jsonl.1", "part-00001"])
def test_file_that_may_be_a_shard_is_not_left_out_in_silence(name, root):
    rows = write("out/a.jsonl")
    write("out/a.jsonl.md5", "out/LICENSE-CC0")
    assert list(JSONLinesDataset("out")) == rows
    write(f"out/{name}")
    with pytest.raises(ValueError, match=f"{name} may be part of the data"):
        JSONLinesDataset("out")


@pytest.mark.parametrize("folder", ["run[1]", "data [v2]", "{a,b}", "a*"])
def test_folder_that_exists_is_no_pattern(folder, root):
    write("x/run1/a.jsonl", "x/a/a.jsonl")
    rows = write(f"x/{folder}/a.jsonl")
    assert list(JSONLinesDataset(f"x/{folder}/*.jsonl")) == rows


def test_ranges_and_the_home_folder_are_expanded(root, monkeypatch):
    rows = write("out/08.txt", "out/09.txt", "out/10.txt")
    monkeypatch.setenv("HOME", str(root.parent))
    assert list(JSONLinesDataset("~/out/{08..10}.txt")) == rows
    assert len(list(TextFile("~/out/{08..09}.*", {"?": 0}, None, None, "?"))) == 2
    write("pets/cat/1.png")
    assert len(ImageFolder("~/pets")) == 1


@pytest.mark.parametrize("files", ["out", "out/*", "out/**"])
@pytest.mark.parametrize("store", ["s.zarr", "s.h5", "s.records", "s.json"])
def test_store_in_its_input_folder_is_left_out(store, files, root):
    rows = write("out/a.jsonl")
    options = {"format": "records"} if store == "s.json" else {}
    for _ in range(2):
        saved = preprocess_dataset(JSONLinesDataset(files), f"out/{store}", **options)
        assert list(saved) == rows
        assert len(FileDataset(files)) == 1


def test_unfinished_store_is_left_out(root):
    def count(example):
        return (len(FileDataset("in")),)

    stream = IndexableDataset([1]).stream().pipe(Mapping, count)
    assert list(preprocess_dataset(stream, "in/s.zarr", fingerprint="1")) == [(len(NAMES),)]


@pytest.mark.parametrize("is_mount_point", [False, True])
@pytest.mark.parametrize(
    ("make", "files"),
    [(ImageFolder, "in"), (JSONLinesDataset, "in"), (FileDataset, "in/*/*"), (TarDataset, "in/**")],
)
def test_link_to_an_unmounted_folder_is_refused(make, files, is_mount_point, root):
    if is_mount_point:
        os.mkdir("disk")
    os.symlink(root.parent / "disk", "in/far")
    with pytest.raises(FileNotFoundError, match=r"mount it.*far"):
        make(files)
    assert len(FileDataset("in/*.bin")) == 1


@pytest.mark.parametrize("make", [IndexableDataset, IterableDataset, WrappedDataset])
@pytest.mark.parametrize("path", ["in", "absent.csv", "s3://bucket/data", Path("in")])
def test_path_is_not_taken_for_the_data(make, path, root):
    with pytest.raises(TypeError, match=r"is a path.*JSONLinesDataset"):
        make(path)


def test_text_is_still_a_sequence_of_letters():
    assert len(list(IterableDataset("To be, or not."))) == 14


@pytest.mark.parametrize("sources", [None, ["name"]])
def test_file_in_another_format_is_told_what_to_use(sources, root):
    write("out/a.jsonl")
    Path("a.csv").write_text("name,n\na,1\n")
    tar, packed = (shutil.make_archive("a", kind, "out") for kind in ("gztar", "zip"))
    for path, advice in {tar: "TarDataset", packed: "Extract it", "a.csv": "read_csv"}.items():
        with pytest.raises(ValueError, match=advice):
            JSONLinesDataset(path, sources)
    with pytest.raises(ValueError, match="Extract it"):
        ImageFolder(packed)
    with pytest.raises(ValueError, match="TarDataset"):
        list(TextFile(tar, {}, None, None, None))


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
    with pytest.raises(RuntimeError, match="dropped 2 examples"):
        list(stream)
    places = [f"{root / 'a/cat.png'} (dataset {number})" for number in (0, 1)]
    assert [failure.where for failure in stream.failures] == places
