"""The strings and names that a description came across, and the files among them."""

import contextlib
import functools
import os
from collections.abc import Collection
from dataclasses import dataclass, field, fields
from types import FunctionType

from fuel_stream.fingerprint.files import is_data

LONGEST_PATH = 4096
_LONGEST_NAME = 255
_LISTING_PAYS_FROM = 64
_CODE_SUFFIXES = (".py", ".pyc", ".ipynb")


@dataclass
class Mentions:
    """What a description came across on its way."""

    # The strings that variables and containers hold, in order; and those in libraries' objects.
    held: dict[str, None] = field(default_factory=dict)
    held_by_libraries: dict[str, None] = field(default_factory=dict)
    literals: set[str] = field(default_factory=set)
    # The attributes and globals that code uses, and the variables that it visibly changes.
    names: set[str] = field(default_factory=set)
    changed: set[str] = field(default_factory=set)
    lent: set[str] = field(default_factory=set)  # To other code, which might change them.
    streams: list[object] = field(default_factory=list)  # And datasets.
    functions: dict[FunctionType, None] = field(default_factory=dict)  # The user's.
    # Those that numba compiles, which cannot open files and must stay as they are.
    compiled: set[object] = field(default_factory=set)
    # The functions that may remember a file from one call to the next.
    caches: list[FunctionType] = field(default_factory=list)
    # Whether code that may run only once names a global generator.
    may_draw: bool = False
    has_filled_cache: bool = False
    # Whether ``hash`` is given to other code, whose calls of it cannot be watched.
    hands_on_hash: bool = False

    def update(self, other: "Mentions") -> None:
        for name in (each.name for each in fields(self)):
            own, more = getattr(self, name), getattr(other, name)
            setattr(self, name, own + more if isinstance(own, list) else own | more)

    @functools.cached_property
    def held_files(self) -> list[str]:
        return existing_files(self.held)


def may_be_path(text: str) -> bool:
    if len(text) <= _LONGEST_NAME:
        return bool(text)
    return len(text) < LONGEST_PATH and os.sep in text[: _LONGEST_NAME + 1]


def existing_files(texts: Collection[str]) -> list[str]:
    """Pick the paths of input files, with few system calls when the texts are words or prose."""
    if len(texts) >= _LISTING_PAYS_FROM:
        with contextlib.suppress(OSError):
            here = {name.lower() for name in os.listdir()} | {"", ".", ".."}
            texts = [t for t in texts if t.partition("/")[0].lower() in here or "\\" in t]
    return list(filter(is_input, texts))


def is_input(path: str) -> bool:
    return os.path.exists(path) and not path.endswith(_CODE_SUFFIXES) and is_data(path)
