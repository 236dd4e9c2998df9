"""Runs the README and the manual. docs/contributing.md gives the rules."""

import doctest
import linecache
import re
import runpy
import shlex
import sys
import textwrap
import tomllib
from pathlib import Path
from types import ModuleType

import pytest

from fuel_stream.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted([*ROOT.glob("docs/*.md"), *ROOT.glob("docs/guides/*.md")])]
FENCE = re.compile(r"^( *)```+ *(\w*)[^\n]*\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


def blocks(page):
    """Yield each block's language, and its text at the same lines as in the page."""
    text = page.read_text(encoding="utf-8")
    for match in FENCE.finditer(text):
        yield match[2], "\n" * text.count("\n", 0, match.start(3)) + textwrap.dedent(match[3])


def make_samples(page, monkeypatch):
    for command in re.findall(r"`python (scripts/make_samples.py \w+)`", page.read_text("utf-8")):
        monkeypatch.setattr(sys, "argv", command.split())
        runpy.run_path(str(ROOT / sys.argv[0]), run_name="__main__")


def run_page(page, monkeypatch, capsys):
    # As in a script, so that pickles, workers and fingerprints treat its functions alike.
    script = ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", script)
    linecache.checkcache(str(page))
    for language, text in blocks(page):
        if language in ("python", "py"):
            code = compile(text, str(page), "exec")
            if not re.match(r"\s*# not run: \S", text):
                exec(code, vars(script))
                check_printed(text, capsys.readouterr().out)
        elif language == "console":
            run_commands(text, capsys)


def check_printed(text, printed):
    for expected in re.findall(r"# prints (.*)", text):
        pattern = ".*".join(map(re.escape, expected.split("...")))
        assert re.search(f"^{pattern}$", printed, re.MULTILINE), (expected, printed)


def run_commands(text, capsys):
    for command, expected in re.findall(r"^\$ fuel-stream (.*)\n((?:(?!\$ ).*\n)*)", text, re.M):
        capsys.readouterr()
        main(shlex.split(command))
        printed = "".join(capsys.readouterr())
        assert doctest.OutputChecker().check_output(expected, printed, doctest.ELLIPSIS), printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_block_runs_or_says_why_not(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    make_samples(page, monkeypatch)
    try:
        run_page(page, monkeypatch, capsys)
    except ImportError as error:
        # The one package that `make test` leaves out, for its size. CI installs it.
        if "torch" not in (error.name, getattr(error.__cause__, "name", None)):
            raise
        pytest.skip("The rest of this page needs PyTorch.")


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("```python\nx = 0\n```\n\n- A list:\n\n  ```python\n  1 / x\n  ```\n", ZeroDivisionError),
        ("```python\n# not run:\n1 / 0\n```\n", ZeroDivisionError),
        ("```python\n# not run: slow\nif\n```\n", SyntaxError),
        ("```python\nprint(12)  # prints 1\n```\n", AssertionError),
        ("```console\n$ fuel-stream info missing\nhdf5, ...\n```\n", AssertionError),
    ],
)
def test_a_wrong_block_fails(text, error, tmp_path, monkeypatch, capsys):
    (page := tmp_path / "page.md").write_text(text)
    with pytest.raises(error):
        run_page(page, monkeypatch, capsys)


def test_install_commands_name_the_projects_path_and_real_extras():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    extras = ",".join(re.findall(r'pip install "\.\[(.*?)\]"', text)).split(",")
    assert set(extras) <= set(project["optional-dependencies"])
    assert not re.search(r"pip install \W?fuel[-_]stream", text)
