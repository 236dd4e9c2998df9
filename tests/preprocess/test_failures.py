import json

import numpy as np
import pytest

from fuel_stream import PreprocessedDataset, preprocess_dataset
from fuel_stream.cli import main
from fuel_stream.datasets import IndexableDataset
from fuel_stream.transformers import Mapping, SkipErrors
from tests.preprocess.faults import raising
from tests.stores import every_format


def refuse_sevens(item):
    if item[0] % 7 == 0:
        raise ValueError(f"\x1b[2J{item[0]} is unlucky")
    return item


def skipping(stream):
    return stream.pipe(Mapping, refuse_sevens).pipe(SkipErrors)


def numbers(*bounds):
    return skipping(IndexableDataset(np.arange(*bounds)).stream())


def places(saved):
    return [failure.where for failure in saved.failures]


@every_format
def test_each_split_keeps_its_failures_and_an_append_adds_to_them(path):
    stream = numbers(1, 16)
    preprocess_dataset({"train": stream, "clean": numbers(1, 5), "test": numbers(6, 9)}, path)
    preprocess_dataset({"test": numbers(12, 16)}, path, if_exists="append")
    list(stream)
    assert PreprocessedDataset(path, "train").failures == stream.failures
    assert PreprocessedDataset(path, "clean").failures == []
    both = PreprocessedDataset(path, ["test", "train"])
    assert places(both) == ["row 1", "row 2", "row 6", "row 13"]
    both.verify()


def test_a_resumed_save_lists_each_failure_once(tmp_path, work):
    work.trouble[17] = raising(RuntimeError("stop"))
    options = {"save_path": tmp_path / "a.h5", "commit_interval": 0}
    with pytest.raises(RuntimeError):
        preprocess_dataset(skipping(work.stream(range(30))), **options)
    work.made.clear()
    saved = preprocess_dataset(skipping(work.stream(range(30))), **options)
    assert places(saved) == [f"row {row}" for row in range(0, 30, 7)]
    assert min(work.made) == 16


def test_failures_gives_way_to_a_source_and_can_be_assigned(tmp_path):
    saved = preprocess_dataset(IndexableDataset({"failures": [3, 4]}), tmp_path / "a.h5")
    assert saved.failures[:].tolist() == [3, 4]
    saved.failures = "mine"
    assert saved.failures == "mine"


def test_convert_keeps_failures_and_info_shows_them_as_safe_text(tmp_path, capsys):
    saved = preprocess_dataset(numbers(200), tmp_path / "a.h5")
    copy = str(tmp_path / "b.zarr")
    assert main(["convert", saved.path, copy]) == 0
    assert PreprocessedDataset(copy).failures == saved.failures
    main(["info", copy])
    text = capsys.readouterr().out
    assert "skipped 29 examples\n    row 0, in Mapping(refuse_sevens): ValueError: " in text
    assert "and 9 more" in text
    assert "\x1b" not in text
    main(["info", copy, "--json"])
    listed = json.loads(capsys.readouterr().out)["splits"]["train"]["failures"]
    assert listed == [failure._asdict() for failure in saved.failures]
