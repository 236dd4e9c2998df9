"""The environment, the command line and modules' settings count, and reach the workers."""

import io
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFile

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import IndexableDataset
from fuel_stream.exceptions import StaleStoreError, WorkerError
from fuel_stream.transformers import Parallel, SkipErrors, SourcewiseMapping

READERS = [
    "f = lambda x: os.environ['SCALE']",
    "f = lambda x: os.getenv('ELACS'[::-1])",
    "from os import environ\nf = lambda x: environ.get('SCALE') if x == 3 else ''",
    "f = lambda x: os.environ.copy()['SCALE']",
    "f = lambda x: dict(os.environ)['SCALE']",
    "N = 'SCALE'\n@functools.cache\ndef g(): return os.environ[N]\ng()\nf = lambda x: g()",
    "f = lambda x: os.path.expandvars('$SCALE')",
    "@functools.cache\ndef g(): return os.environ['SCALE']\ng()\nf = lambda x: g()",
]


@pytest.mark.parametrize("source", READERS)
def test_a_variable_of_the_environment_counts(load, save, monkeypatch, source):
    # The worker threads of an earlier test's stream watch the environment until it is collected.
    before = type(os.environ)
    monkeypatch.setenv("SCALE", "hunter2")
    rows = save(load(source).f, data=[3])
    monkeypatch.setenv("OTHER", "1")
    assert save(load(source).f, data=[3]) == rows == ["hunter2"]
    monkeypatch.setenv("SCALE", "3")
    with pytest.raises(StaleStoreError, match="environment variable SCALE changed"):
        save(load(source).f, data=[3])
    assert type(os.environ).__module__ in ("os", before.__module__)


def test_so_does_its_absence_and_only_a_digest_is_stored(load, save, monkeypatch):
    function = load("f = lambda x: len(os.getenv('SCALE', '')) + ('MODE' in os.environ)").f
    monkeypatch.setenv("SCALE", "hunter2")
    save(function)
    assert b"hunter2" not in Path("out.records").read_bytes()
    monkeypatch.setenv("MODE", "")
    with pytest.raises(StaleStoreError, match="MODE"):
        save(function)


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("LOCAL_RANK", "f = lambda x: len(os.environ['LOCAL_RANK'])"),
        ("CUDA_VISIBLE_DEVICES", "f = lambda x: len(os.environ['CUDA_VISIBLE_DEVICES'])"),
        ("HF_TOKEN", "f = lambda x: len(os.environ['HF_TOKEN'])"),
        ("OTHER", "f = lambda x: len({**os.environ}) * len(os.environ.copy()) > 0"),
        ("OTHER", "def f(x):\n os.environ['OTHER'] = '5'\n return os.environ['OTHER']"),
    ],
)
def test_some_variables_are_no_inputs(load, save, monkeypatch, name, source):
    monkeypatch.setenv(name, "1")
    rows = save(load(source).f)
    monkeypatch.setenv(name, "2")
    assert save(load(source).f) == rows


@pytest.mark.parametrize(
    "source",
    [
        "import sys\nf = lambda x: sys.argv[1]",
        "from sys import argv\nf = lambda x: argv[1]",
        "def f(x):\n import sys\n return ' '.join(sys.argv[1:2])",
    ],
)
def test_the_command_line_counts(load, save, monkeypatch, source):
    monkeypatch.setattr(sys, "argv", ["prep.py", "2"])
    assert save(load(source).f) == ["2"] * 4
    sys.argv[0] = "/elsewhere/prep.py"
    sys.argv += ["--quiet"] * ("[1]" in source)
    assert save(load(source).f) == ["2"] * 4
    sys.argv[1] = "3"
    with pytest.raises(StaleStoreError, match=r"sys\.argv"):
        save(load(source).f)


def test_a_variable_that_only_workers_read_counts(load, save, monkeypatch):
    function = load(READERS[0]).f
    monkeypatch.setenv("SCALE", "2")
    assert save(function, workers=1) == ["2"] * 4
    monkeypatch.setenv("SCALE", "3")
    with pytest.raises(StaleStoreError, match="SCALE"):
        save(function)


def test_workers_with_another_environment_are_refused(save, processes, monkeypatch, tmp_path):
    processes.submit(int).result()
    monkeypatch.setenv("SCALE", "2")
    with pytest.raises(WorkerError, match="SCALE"):
        save(lambda x: os.getenv("SCALE", ""), tmp_path / "a.h5", executor=processes)


SETTINGS = "SCALE = 1\nOPTIONS = {'shift': 0}\nclass Config:\n power = 1\nfinish = abs"
USER = """
    import settings as s
    def f(x): return s.finish(x ** s.Config.power * s.SCALE + s.OPTIONS["shift"])
"""


def test_settings_that_are_made_at_run_time_reach_the_workers(load, save):
    module = load(USER, settings=SETTINGS)
    settings = module.s
    settings.SCALE, settings.OPTIONS["shift"], settings.Config.power = 10, 1, 2
    settings.finish = lambda x: -x
    assert save(module.f, workers=1) == [-1, -11, -41, -91]


def test_workers_that_would_import_other_code_are_refused(load, save):
    function = load("def f(x): return x").f
    Path("prep.py").write_text("def f(x): return -x")
    with pytest.raises(WorkerError, match=r"function prep\.f.*Reload"):
        save(function, workers=1)


def test_an_example_that_fails_only_in_workers_is_not_skipped(tmp_path, monkeypatch, processes):
    def size(data):
        return np.asarray(Image.open(io.BytesIO(data))).size

    noise = np.random.default_rng(0).integers(256, size=(64, 64), dtype="u1")
    Image.fromarray(noise).save(file := io.BytesIO(), "jpeg")
    files = [file.getvalue(), b"broken", file.getvalue()[:-500]]
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    stream = SkipErrors(SourcewiseMapping(IndexableDataset(files).stream(), size))
    for workers in ({"workers": 1}, {"executor": processes}):
        with pytest.raises(WorkerError, match="failed in a worker with OSError, but not in this"):
            preprocess_dataset(stream, tmp_path / "a.h5", **workers)
    assert len(preprocess_dataset(stream, tmp_path / "a.h5")) == 2


@pytest.mark.parametrize("make", [np.array, list])
def test_data_that_is_edited_between_epochs_reaches_the_workers(make):
    labels = make([0, 1, 2])
    stream = SourcewiseMapping(IndexableDataset(labels).stream(), lambda x: (x, os.getpid()))
    stream = Parallel(stream, 1)
    assert list(stream) == list(stream)
    labels[1] = 7
    assert [label for ((label, _),) in stream] == [0, 7, 2]
    stream.close()


def test_a_read_of_the_environment_may_outlast_the_save(load, save, monkeypatch):
    monkeypatch.setenv("SCALE", "3")
    module = load("begun = []\nf = lambda x: begun.append(os.environ.__getitem__) or x")
    save(module.f)
    assert module.begun[0]("SCALE") == "3"
