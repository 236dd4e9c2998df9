import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr

import fuel_stream
from fuel_stream import SourceSpec, preprocess_dataset
from fuel_stream.datasets import IndexableDataset
from tests.cli.conftest import write_pictures
from tests.cli.test_info import interrupt_a_save

HOSTILE = "\x1b[2J\x9b\u202e\x07"
MODULE = [sys.executable, "-W", "error", "-m", "fuel_stream"]
ENVIRONMENT = {**os.environ, "PYTHONPATH": str(Path(fuel_stream.__file__).parents[1])}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((), "COMMAND"),
        (("inspect", "a"), "invalid choice"),
        (("convert", "a"), "DST"),
        (("convert", "a", "b", "--compression", "rar"), "zstd"),
        (("convert", "a", "b", "--allow"), "unrecognized"),
        (("show", "a", "-n", "0"), "from 1"),
        (("show", "a", "--png", "a.h5"), "ends in .png"),
    ],
)
def test_a_mistaken_command_gives_one_line(refusal, arguments, expected):
    assert expected in refusal(*arguments, status=2)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (("show", "--split", "valid"), "no split 'valid', only ('train', 'test')"),
        (("show", "--source", "x"), "no source 'x'"),
        (("show", "--start", "23"), "has 23 examples"),
        (("show", "--png", "nowhere/a.png"), "nowhere/a.png: No such file"),
        (("convert", "b.zar"), "or pass --format"),
        (("convert", "b.records", "--compression", "lz4"), "compress"),
    ],
)
def test_an_option_that_does_not_fit_the_store_gives_one_line(refusal, store, arguments, expected):
    assert expected in refusal(arguments[0], store, *arguments[1:])


@pytest.mark.parametrize("command", [("info",), ("show",), ("convert", "out.h5")])
def test_a_path_that_holds_no_data_gives_one_line(refusal, command):
    Path("empty").mkdir()
    Path("notes.txt").write_text("Dear diary")
    zarr.create_group("other.zarr")
    h5py.File("other.h5", "w").close()
    Path("cut.h5").write_bytes(Path("other.h5").read_bytes()[:100])
    Path("a.jsonl").write_text('{"a": 1}')
    for name, mode in {"a.tar": "w", "a.tar.gz": "w:gz"}.items():
        with tarfile.open(name, mode) as tar:
            tar.add("notes.txt")
    for path, expected in {
        "a.tar": "TarDataset",
        "a.tar.gz": "TarDataset",
        "a.jsonl": "JSONLinesDataset",
        "missing.h5": "no store at this path",
        "empty": "no pictures",
        "notes.txt": "is not a store",
        "other.zarr": "did not write",
        "other.h5": "no 'split' attribute",
        "cut.h5": "cannot be opened as HDF5",
    }.items():
        line = refusal(command[0], path, *command[1:])
        assert expected in line
        assert path in line


def test_an_unfinished_save_cannot_be_verified_or_shown(refusal):
    interrupt_a_save("a.h5")
    assert "3 of 5 batches" in refusal("verify", "a.h5")
    assert "3 of 5 batches" in refusal("show", "a.h5")


def test_a_missing_extra_is_named(refusal, store, monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    assert '".[image]"' in refusal("show", store, "--png", "a.png")


def test_a_traceback_can_be_asked_for(run):
    with pytest.raises(FileNotFoundError):
        run("info", "missing", "--traceback")


def test_no_control_character_from_a_file_reaches_the_terminal(run):
    dataset = IndexableDataset(
        {HOSTILE: np.ones((1, 2)), "text": [HOSTILE]},
        spec={HOSTILE: SourceSpec("f8", (2,), (HOSTILE,))},
    )
    preprocess_dataset({HOSTILE: dataset}, "a.zarr", attrs={HOSTILE: HOSTILE}, fingerprint=HOSTILE)
    write_pictures("pets", "1.png")
    Path("pets", HOSTILE).touch()
    results = [
        run("info", "a.zarr"),
        run("show", "a.zarr"),
        run("convert", "a.zarr", "b.zarr", "--progress"),
        run("verify", "pets"),
        run("info", HOSTILE, status=1),
    ]
    for result in results:
        assert r"\x1b[2J\x9b\u202e\x07" in result.out + result.err
        assert set(result.out + result.err).isdisjoint("\x1b\x9b\u202e\x07")
    out = run("info", "a.zarr", "--json").out
    assert out.replace("\n", "").isprintable()
    assert json.loads(out)["attrs"] == {HOSTILE: HOSTILE}


def test_the_module_runs_on_a_terminal_that_has_only_ascii(store):
    environment = {**ENVIRONMENT, "PYTHONIOENCODING": "ascii"}
    assert rb'["a", "\xe9"]' in subprocess.check_output([*MODULE, "info", store], env=environment)


def test_a_closed_pipe_ends_the_command_quietly(store):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe:
        done = subprocess.run(
            [*MODULE, "show", store], stdout=pipe, stderr=subprocess.PIPE, env=ENVIRONMENT
        )
    assert (done.returncode, done.stderr) == (141, b"")
