"""Saves that would lose, repeat or expose data."""

import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fuel_stream import PreprocessedDataset, preprocess_dataset
from fuel_stream.datasets import (
    FileDataset,
    ImageFolder,
    IndexableDataset,
    IterableDataset,
    JSONLinesDataset,
)
from fuel_stream.exceptions import SpecError, StaleStoreError
from fuel_stream.transformers import FilterSources, Mapping, Take
from tests.preprocess.faults import staging_of
from tests.stores import every_format

rebuilds = pytest.mark.parametrize("if_exists", ["update", "refresh"])


def numbers(*bounds):
    return IndexableDataset(np.arange(*bounds))


def append(data, path, **options):
    return preprocess_dataset(data, path, if_exists="append", **options)


@every_format
@rebuilds
def test_a_trial_replaces_no_store_until_overwrite_publishes_it(path, if_exists, capsys):
    def rows(count):
        return (
            numbers(100).stream().pipe(Mapping, lambda item: print("row") or item).pipe(Take, count)
        )

    preprocess_dataset(rows(100), path)
    for _ in range(2):
        with pytest.raises(StaleStoreError, match=r"(?s)lose 90 of the 100 rows.*'overwrite'"):
            preprocess_dataset(rows(10), path, if_exists=if_exists)
    assert len(PreprocessedDataset(path)) == 100
    assert "row" in capsys.readouterr().out
    assert len(preprocess_dataset(rows(10), path, if_exists="overwrite")) == 10
    assert not capsys.readouterr().out
    assert not staging_of(path).exists()
    assert len(preprocess_dataset(rows(2), path, if_exists=if_exists)) == 2


@rebuilds
def test_input_that_is_gone_empties_no_store_and_counts_once_it_is_back(tmp_path, if_exists):
    def save():
        files = JSONLinesDataset(f"{tmp_path}/*.jsonl")
        return preprocess_dataset(files, tmp_path / "a.zarr", if_exists=if_exists)

    (tmp_path / "local.jsonl").write_text('{"n": 0}\n')
    (mounted := tmp_path / "mounted.jsonl").write_text('{"n": 1}\n' * 20)
    save()
    mounted.unlink()
    with pytest.raises(StaleStoreError, match="lose 20 of the 21 rows"):
        save()
    mounted.write_text('{"n": 1}\n' * 30)
    assert len(save()) == 31


@pytest.mark.parametrize("if_exists", ["reuse", "update", "refresh"])
def test_only_overwrite_drops_a_split_or_appended_rows(tmp_path, if_exists):
    preprocess_dataset({"train": numbers(5), "test": numbers(2)}, split := tmp_path / "a.h5")
    preprocess_dataset(numbers(5), appended := tmp_path / "b.h5")
    append(numbers(2), appended)
    for path, cause in [(split, "'test'"), (appended, "appended")]:
        with pytest.raises(StaleStoreError, match=f"(?s){cause}.*if_exists='overwrite'"):
            preprocess_dataset(numbers(5), path, if_exists=if_exists)
        assert len(preprocess_dataset(numbers(5), path, if_exists="overwrite")) == 5


@every_format
@pytest.mark.parametrize("options", [{}, {"fingerprint": "v1"}])
def test_no_append_is_made_twice_unless_it_is_marked(path, options):
    for start in range(4):
        append(numbers(start, start + 1), path, **options)
    for start in range(4):
        with pytest.raises(StaleStoreError, match="would repeat its rows"):
            append(numbers(start, start + 1), path, **options)
    assert not staging_of(path).exists()
    append(numbers(1), path, attrs={"run": 2}, **options)
    assert append(numbers(1), path, fingerprint="v2")[:][0].tolist() == [0, 1, 2, 3, 0, 0]


def test_a_refused_append_uses_up_no_generator(tmp_path):
    append(IterableDataset(n for n in (1, 2)), path := tmp_path / "a.h5", fingerprint="v1")
    rows = IterableDataset(n for n in (3, 4))
    with pytest.raises(StaleStoreError, match="would repeat its rows"):
        append(rows, path, fingerprint="v1")
    assert append(rows, path, fingerprint="v2")[:][0].tolist() == [1, 2, 3, 4]


def test_an_append_whose_function_reads_a_changed_file_is_no_repeat(tmp_path):
    today = tmp_path / "today.txt"
    stream = numbers(1).stream().pipe(Mapping, lambda _: (int(today.read_text()),))
    for text in ("1", "22"):
        today.write_text(text)
        saved = append(stream, tmp_path / "a.h5")
    assert saved[:][0].tolist() == [1, 22]


def test_an_append_to_several_splits_must_name_one(tmp_path):
    preprocess_dataset({"train": numbers(5), "test": numbers(2)}, path := tmp_path / "a.h5")
    with pytest.raises(ValueError, match="Name the one to append to"):
        append(numbers(3), path)


@pytest.mark.parametrize("name", ["a.parquet", "a.CSV", "a.jsonl", "a.npz", "a.jsonl.gz"])
def test_another_formats_suffix_needs_a_format(tmp_path, name):
    with pytest.raises(ValueError, match="pass format="):
        preprocess_dataset(numbers(3), tmp_path / name)
    assert len(preprocess_dataset(numbers(3), tmp_path / name, format="records")) == 3


@pytest.mark.skipif(os.name != "posix", reason="needs modes")
@every_format
@pytest.mark.parametrize("if_exists", ["update", "overwrite", "append"])
def test_a_private_store_stays_private_also_while_it_is_staged(path, if_exists):
    preprocess_dataset(numbers(3), path)
    path.chmod(mode := 0o700 if path.is_dir() else 0o600)
    stream = numbers(1).stream().pipe(Mapping, lambda _: (staging_of(path).stat().st_mode & 0o777,))
    assert preprocess_dataset(stream, path, if_exists=if_exists)[-1] == (0o700,)
    assert path.stat().st_mode & 0o777 == mode


@pytest.mark.parametrize(("kind", "source"), [(FileDataset, "data"), (ImageFolder, "targets")])
def test_a_store_holds_no_names_of_its_files_or_their_folders(tmp_path, monkeypatch, kind, source):
    (folder := tmp_path / "secret-project/scans/cat").mkdir(parents=True)
    Image.new("L", (2, 2)).save(folder / "patient.png")
    monkeypatch.chdir(folder.parents[1])

    def save():
        stream = kind(folder.parent).stream().pipe(FilterSources, [source])
        preprocess_dataset(stream.pipe(Mapping, lambda item: item), "a.h5")

    save()
    assert b"patient" not in Path("a.h5").read_bytes()
    assert b"secret-project" not in Path("a.h5").read_bytes()
    Image.new("L", (3, 3)).save(folder / "patient.png")
    with pytest.raises(StaleStoreError, match=r"patient\.png changed"):
        save()


@pytest.mark.slow
@every_format
@pytest.mark.parametrize("wrap", [lambda v: [v], lambda v: (v,), lambda v: {"a": v}])
@pytest.mark.parametrize("batch_size", [None, 2])
def test_a_value_that_is_nested_too_deeply_is_named(path, wrap, batch_size):
    value = 1
    # Python 3.13 pickles up to 10,000 levels.
    for _ in range(11_000):
        value = wrap(value)
    with pytest.raises(SpecError, match=r"source 'x', items? 0.*nested too deeply"):
        preprocess_dataset(IndexableDataset({"x": [value, value]}).stream(batch_size), path)
