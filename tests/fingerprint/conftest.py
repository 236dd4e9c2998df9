import importlib
import sys
import textwrap

import pytest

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
