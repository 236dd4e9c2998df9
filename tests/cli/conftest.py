from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fuel_stream import preprocess_dataset
from fuel_stream.cli import main
from fuel_stream.datasets import IndexableDataset
from fuel_stream.transformers import Cast

FUEL_FILES = Path(__file__).parents[1] / "datasets" / "data"


@dataclass
class Result:
    status: int
    out: str
    err: str


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command in an empty folder, and check its exit status."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        try:
            actual = main(list(map(str, arguments)))
        except SystemExit as exit:
            actual = exit.code
        result = Result(actual, *capsys.readouterr())
        assert actual == status, result
        return result

    return run


@pytest.fixture
def refusal(run):
    """Run a command that must fail with one line, and give that line."""

    def refusal(*arguments, status=1):
        result = run(*arguments, status=status)
        assert result.out == ""
        (line,) = result.err.splitlines()
        assert line.startswith("fuel-stream: error: ")
        return line

    return refusal


def pictures(count):
    return IndexableDataset(
        {
            "features": (np.arange(count * 12) % 251).astype("uint8").reshape(count, 1, 3, 4),
            "targets": np.arange(count),
        },
        axis_labels={"features": ("batch", "channel", "height", "width")},
    )


@pytest.fixture
def store(tmp_path):
    train = pictures(23).stream(5).pipe(Cast, "int16", which_sources="targets")
    test = pictures(4).stream().pipe(Cast, "int16", which_sources="targets")
    path = tmp_path / "store.h5"
    preprocess_dataset({"train": train, "test": test}, path, attrs={"classes": ["a", "é"]})
    return path


def write_pictures(root, *names):
    for number, name in enumerate(names):
        Path(root, name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8 + number, 6), (40 * number, 100, 200)).save(Path(root, name))
