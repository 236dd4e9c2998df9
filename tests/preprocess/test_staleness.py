"""A store is reused by the pipeline that made it, and by no other."""

import functools
import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import fuel_stream
from fuel_stream import preprocess_dataset
from fuel_stream.datasets import IndexableDataset, IterableDataset, TextFile
from fuel_stream.exceptions import CorruptStoreError, StaleStoreError
from fuel_stream.storage import open_store
from fuel_stream.transformers import Cast, Mapping, RandomMapping, SourcewiseMapping
from tests.preprocess.faults import contents, staging_of
from tests.stores import SUFFIXES, every_format

in_records = pytest.mark.parametrize("suffix", [".records"])

PREP = """
SKIPPED = {"a", "b", "c", "d"}

def add(x):
    print("called")
    return x + 1 if str(x) not in SKIPPED else x
"""
MAIN = f"""
import json
import numpy as np
import prep
from fuel_stream import preprocess_dataset
from fuel_stream.datasets import IndexableDataset
from fuel_stream.exceptions import StaleStoreError
from fuel_stream.transformers import SourcewiseMapping

results = []
for suffix in {SUFFIXES}:
    stream = IndexableDataset(np.load("input.npy", mmap_mode="r")).stream(2, shuffle=True, seed=1)
    try:
        saved = preprocess_dataset(SourcewiseMapping(stream, prep.add), "out" + suffix)
        results.append(sorted(saved[:][0].tolist()))
    except StaleStoreError as error:
        results.append(str(error))
print(json.dumps(results))
"""


@pytest.mark.slow
def test_new_processes_reuse_a_store_until_its_code_or_input_is_edited(quick_path):
    def run(hash_seed, prep):
        (quick_path / "prep.py").write_text(prep)
        root = str(Path(fuel_stream.__file__).parents[1])
        environment = {**os.environ, "PYTHONHASHSEED": str(hash_seed), "PYTHONPATH": root}
        command = [sys.executable, "-c", "import sys; sys.dont_write_bytecode = True" + MAIN]
        *calls, results = subprocess.check_output(
            command, env=environment, cwd=quick_path
        ).splitlines()
        return len(calls), json.loads(results)

    np.save(quick_path / "input.npy", [10, 20])
    assert run(1, PREP) == (3, [[11, 21]] * 3)
    assert run(2, "# A comment moves every line.\n" + PREP) == (0, [[11, 21]] * 3)
    np.save(quick_path / "input.npy", [10, 30])
    calls, errors = run(3, PREP.replace("x + 1", "x + 2"))
    assert (calls, len(errors)) == (0, 3)
    for error in errors:
        assert "function prep.add changed" in error
        assert f"file {quick_path / 'input.npy'} changed" in error


@every_format
def test_the_same_call_reuses_whatever_the_workers_and_progress(path, work):
    stream = RandomMapping(work.stream(range(5)), lambda item, rng: item, seed=1)
    first = preprocess_dataset(stream, path)
    work.made.clear()
    for options in ({}, {"workers": 2, "progress": True, "commit_interval": 1}):
        for if_exists in ("reuse", "refresh"):
            assert len(preprocess_dataset(stream, path, if_exists=if_exists, **options)) == 5
    first.verify()
    assert work.made == []


def pipeline(data=(1, 2, 3), seed=0, size=2, dtype="float32", factor=2):
    stream = IndexableDataset(np.array(data)).stream(size, shuffle=True, seed=seed)
    return Cast(SourcewiseMapping(stream, lambda x: x * factor), dtype)


EDITS = {
    r"DataStream\S*: dataset changed": ({"data": (1, 2, 4)}, {}),
    r"DataStream\S*: iteration_scheme changed": ({"seed": 1}, {}),
    "iteration_scheme changed": ({"size": 3}, {}),
    "Cast: .*dtype changed from .*float32.* to .*float64": ({"dtype": "float64"}, {}),
    r"factor changed from 2 to 3": ({"factor": 3}, {}),
    "attrs changed": ({}, {"attrs": {"a": 1}}),
    "fingerprint changed from None to 'v1'": ({}, {"fingerprint": "v1"}),
    "format changed": ({}, {"format": "hdf5"}),
    "the stages changed": ({}, {"transformers": [(Cast, ["float32"], {})]}),
}


@in_records
@pytest.mark.parametrize("message", EDITS)
def test_an_edit_is_named_and_deletes_nothing_until_a_refresh(message, path):
    edit, options = EDITS[message]
    preprocess_dataset(pipeline(), path)
    before = path.read_bytes()
    with pytest.raises(StaleStoreError, match=message):
        preprocess_dataset(pipeline(**edit), save_path=path, **options)
    assert path.read_bytes() == before
    assert not staging_of(path).exists()
    saved = preprocess_dataset(pipeline(**edit), save_path=path, if_exists="refresh", **options)
    assert saved[:][0].tolist() == [x for (batch,) in pipeline(**edit) for x in batch]
    assert path.read_bytes() != before


@every_format
def test_an_input_file_replaced_at_the_same_path_is_named(path):
    def save():
        words = TextFile([str(text)], {"a": 0, "b": 1}, None, None, None)
        return preprocess_dataset(words, path)

    (text := path.with_name("corpus.txt")).write_text("a b\n")
    assert save()[0][0].tolist() == save()[0][0].tolist() == [0, 1]
    text.write_text("b a a\n")
    with pytest.raises(StaleStoreError, match=r"corpus\.txt changed"):
        save()


@in_records
def test_a_store_made_from_a_store_follows_it(path):
    def save(values, **options):
        first = preprocess_dataset(IndexableDataset(values), path.with_stem("first"), **options)
        return preprocess_dataset(first, path)

    assert save([1])[0] == save([1])[0] == (1,)
    with pytest.raises(StaleStoreError):
        save([2], if_exists="refresh")


@every_format
def test_overwrite_always_rebuilds(path, work):
    for _ in range(2):
        preprocess_dataset(work.stream(range(2)), path, if_exists="overwrite")
    assert work.made == [0, 1, 0, 1]


@every_format
def test_what_cannot_be_described_needs_a_fingerprint_to_be_reused(path):
    def save(rows, **options):
        return len(preprocess_dataset(IterableDataset(x for x in range(rows)), path, **options))

    assert save(3) == 3
    with pytest.raises(StaleStoreError, match=r"one-shot iterator.*fingerprint="):
        save(3)
    assert save(4, fingerprint="v1", if_exists="refresh") == 4
    assert save(5, fingerprint="v1") == 4
    with pytest.raises(StaleStoreError, match="from 'v1' to 'v2'"):
        save(5, fingerprint="v2")


@in_records
def test_a_spent_generator_cannot_replace_its_store_with_an_empty_one(path):
    dataset = IterableDataset(x for x in range(3))
    preprocess_dataset(dataset, path, fingerprint="v1")
    assert len(preprocess_dataset(dataset, path, fingerprint="v1")) == 3
    with pytest.raises(ValueError, match="already been read"):
        preprocess_dataset(dataset, path, if_exists="overwrite")
    assert len(contents(path)["train"][1]) == 3


@every_format
@pytest.mark.parametrize("if_exists", ["refresh", "overwrite"])
def test_a_store_that_cannot_be_opened_is_rebuilt_only_when_asked(if_exists, path):
    preprocess_dataset(pipeline(), path)
    victim = path / "_fuel_stream/manifest/c/0" if path.is_dir() else path
    victim.write_bytes(victim.read_bytes()[:-9])
    with pytest.raises(CorruptStoreError):
        preprocess_dataset(pipeline(), path)
    preprocess_dataset(pipeline(), path, if_exists=if_exists).verify()


KEY = "hunter2"
HEADERS = {"k": b"hunter2"}


def f(item, key=None):
    return item if KEY else key


class Client:
    def __init__(self, key):
        self.key = key

    def __call__(self, item):
        return item if self.key else None


@in_records
@pytest.mark.parametrize(
    "mapping",
    [
        f,
        lambda item: item if HEADERS else None,
        lambda item, key=KEY: item if key else None,
        lambda item: item if "hunter2" else None,
        functools.partial(f, key=KEY),
        Client(KEY),
        Client(SimpleNamespace(key=KEY)).__call__,
    ],
)
def test_strings_that_user_code_holds_are_not_stored(mapping, path):
    preprocess_dataset(Mapping(IndexableDataset([1]).stream(), mapping), path)
    assert b"hunter2" not in path.read_bytes()
    assert open_store(path).manifest.pipelines[0]["splits"]["train"][1]["facts"]


@in_records
def test_a_changed_secret_is_noticed_and_not_shown(path, monkeypatch):
    preprocess_dataset(Mapping(IndexableDataset([1]).stream(), f), path)
    monkeypatch.setitem(globals(), "KEY", "hunter3")
    with pytest.raises(StaleStoreError, match=r"constant \S*KEY changed\n") as caught:
        preprocess_dataset(Mapping(IndexableDataset([1]).stream(), f), path)
    assert "hunter" not in str(caught.value)
