import importlib
import sys
import textwrap

import pytest

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import IndexableDataset
from fuel_stream.transformers import SourcewiseMapping

PRELUDE = """\
import functools, json, os, pickle, random
from pathlib import Path
import numpy as np
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Write `prep.py` and any other modules into the working folder, and import it afresh."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    written = set()

    def forget():
        for name in written:
            sys.modules.pop(name, None)

    def load(source, **others):
        for name, text in {"prep": PRELUDE + textwrap.dedent(source), **others}.items():
            (tmp_path / f"{name}.py").write_text(textwrap.dedent(text))
            written.add(name)
        forget()
        importlib.invalidate_caches()
        return importlib.import_module("prep")

    yield load
    forget()


@pytest.fixture
def save():
    """Save what a function gives for the numbers 0 to 3, and give the rows."""

    def save(function, path="out.records", data=range(4), **options):
        stream = SourcewiseMapping(IndexableDataset(list(data)).stream(), function)
        return [row for (row,) in preprocess_dataset(stream, path, **options).stream()]

    return save
