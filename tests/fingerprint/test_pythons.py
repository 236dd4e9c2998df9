"""A store and a state are reused on another Python, with the same packages."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import fuel_stream
from fuel_stream.fingerprint import describe

ROOT = Path(fuel_stream.__file__).parents[1]
OTHER = os.environ.get("FUEL_TEST_OTHER_PYTHON")
needs_other = pytest.mark.skipif(not OTHER, reason="FUEL_TEST_OTHER_PYTHON names no Python")

SCRIPT = """
import abc, collections, contextlib, dataclasses, enum, functools, json, operator, re, sys, typing
from os.path import join
from pathlib import Path
from fuel_stream.fingerprint import describe

class Mode(enum.Enum):
    ON, OFF = 1, 2
    def flipped(self): return Mode(3 - self.value)

class Level(enum.IntFlag):
    LOW, HIGH = 1, 2

@dataclasses.dataclass(frozen=True, order=True)
class Options:
    \"\"\"Some options.

    Over two lines.
    \"\"\"
    size: int = 3
    tags: tuple = dataclasses.field(default_factory=tuple)

@dataclasses.dataclass(slots=True)
class Slotted:
    size: int = 3

class Point(typing.NamedTuple):
    x: int
    y: int = 0

Pair = collections.namedtuple("Pair", "a b")
T = typing.TypeVar("T")

class Base(abc.ABC, typing.Generic[T]):
    @abc.abstractmethod
    def __call__(self, x): ...

class Step(Base[int]):
    def __init__(self): self.root, self.words = Path("a"), collections.Counter("aab")
    @functools.cached_property
    def table(self): return {k: [v for v in range(n)] for k, n in self.words.items()}
    def __call__(self, x): return super().__call__(x) or self.table

@contextlib.contextmanager
def opened(path):
    with open(path) as file: yield file

@functools.lru_cache
def text(x, *rest, width=4, **more):
    try:
        return f"{x!r:>{width}} {x=} {{}}" + "%s" % (x,)
    except (KeyError, OSError) as error:
        raise ValueError from error
    finally:
        match x:
            case [a, *_] | {"k": a} if a: print(a)

WORD, STEP, FIRST = re.compile("a+"), Step(), operator.itemgetter(0)
FUNCTIONS = [
    lambda x: (Mode.ON.flipped(), Level.LOW), lambda x: (Options(), Slotted(), Options.__doc__),
    lambda x: (Point(1), Pair(1, 2)), STEP, lambda x: opened(join(Path(x), "b")), text,
    (lambda k: lambda x: [WORD.sub(k, w) for w in FIRST(x) if w in {"a", "b"}])("c"),
    functools.partial(json.dumps, indent=1), lambda x, v=(Options(), Point(1), Mode.ON): v,
]
print(json.dumps([describe(f, deep=deep).facts for f in FUNCTIONS for deep in (True, False)]))
"""


def run(python, script):
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    command = [python, script.name]
    return subprocess.check_output(command, env=environment, cwd=script.parent, text=True)


@needs_other
def test_code_is_described_alike(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    assert json.loads(run(OTHER, script)) == json.loads(run(sys.executable, script))


@needs_other
def test_the_readmes_store_is_reused(tmp_path):
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1]
    # NumPy counts by its version, which the two need not share.
    same_numpy = "import importlib.metadata as m\nm.version = lambda name: '1'\n"
    (script := tmp_path / "script.py").write_text(same_numpy + example)
    run(sys.executable, script)
    script.write_text(same_numpy + example.replace('"update"', '"reuse"'))
    assert "(2, 9)" in run(OTHER, script)


def test_source_counts_only_if_it_is_the_live_codes(load):
    old = load("f, g = lambda x: x + 1, lambda x: x + 2")
    Path("prep.py").write_text("\n\n\n\nf, g = lambda x: x + 3, lambda x: x + 2")
    stale = describe(old.f), describe(old.g)
    new = load("f, g = lambda x: x + 3, lambda x: x + 2")
    assert stale[0] != describe(new.f) != describe(new.g) == stale[1]


@pytest.mark.parametrize(
    "source",
    [
        "class Task:\n 'PROMPT'\nf = lambda x: Task.__doc__",
        "import inspect\ndef task(): 'PROMPT'\nf = lambda x: inspect.getdoc(task)",
        "import pydantic\nclass T(pydantic.BaseModel): 'PROMPT'\nf = lambda: T.model_json_schema()",
    ],
)
def test_a_docstring_counts_where_it_is_read(load, source):
    first, again, edited = (describe(load(source.replace("PROMPT", p)).f) for p in "aab")
    assert first == again != edited
