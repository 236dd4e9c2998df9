"""The files that a pipeline's strings name, for libraries whose reading cannot be observed."""

import contextlib
import functools
import os
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import PurePath
from types import CodeType

from fuel_stream.fingerprint.files import is_data, is_zarr_folder

_LONGEST_PATH = 4096
_LISTING_PAYS_FROM = 64
_MOST_HELD_PIECES = 2
_CODE_SUFFIXES = (".py", ".pyc", ".ipynb")
_SEPARATORS = re.compile(r"[/\\]|\{[^{}]*\}|%[0-9.]*[sd]")
_NUMBER = re.compile("[0-9]+")
# Any other installed package may open files in C. These do it through Python, or not at all.
_OBSERVABLE_PACKAGES = {
    *("numpy", "PIL", "yaml", "tqdm", "regex", "picklable_itertools", "toolz"),
    *("absl", "pydantic", "pydantic_core", "omegaconf", "attr", "annotated_types"),
}
_UNOBSERVABLE_MODULES = {"subprocess", "threading", "concurrent", "multiprocessing", "ctypes"}
_UNOBSERVABLE_CALLS = {"system", "popen", "submit", "stat", "getsize", "getmtime"}
_PROBES = {"exists", "isfile", "is_file", "FileNotFoundError", "OSError"}
_WRITING = re.compile(r"[wax][bt+-]?|r\+b?|(im)?write.*|save.*|dump|to_\w+|\w*Writer")


@dataclass
class Mentions:
    """What a description came across on its way."""

    # The strings that variables and containers hold, in order, and whether each is in a list.
    held: dict[str, bool] = field(default_factory=dict)
    literals: set[str] = field(default_factory=set)
    names: set[str] = field(default_factory=set)  # Of the attributes and globals that code uses.
    packages: set[tuple[str, str]] = field(default_factory=set)  # Each with its kind of origin.
    streams: list[object] = field(default_factory=list)  # And datasets.
    # The functions that may remember a file from one call to the next.
    caches: list[CodeType] = field(default_factory=list)
    calls_hash: bool = False

    def hold(self, values: Iterable[object], *, in_list: bool = False) -> None:
        texts = (str(value) for value in values if issubclass(type(value), (str, PurePath)))
        self.held.update((text, in_list) for text in texts if 0 < len(text) < _LONGEST_PATH)

    def update(self, other: "Mentions") -> None:
        self.held |= other.held
        self.literals |= other.literals
        self.names |= other.names
        self.packages |= other.packages
        self.streams += other.streams
        self.caches += other.caches
        self.calls_hash |= other.calls_hash

    @property
    def may_read_unobserved(self) -> bool:
        installed = {name for kind, name in self.packages if kind == "installed"}
        standard = {name for kind, name in self.packages if kind == "standard"}
        return bool(
            installed - _OBSERVABLE_PACKAGES
            or standard & _UNOBSERVABLE_MODULES
            or self.names & _UNOBSERVABLE_CALLS
        )

    @property
    def may_write(self) -> bool:
        return any(map(_WRITING.fullmatch, self.names | self.literals))

    @property
    def looks_for_files(self) -> bool:
        """Whether the code may do without a file, so that one which appears later matters."""
        return not self.names.isdisjoint(_PROBES)

    @functools.cached_property
    def held_paths(self) -> list[str]:
        """The held strings that exist, with few system calls when they are words or prose."""
        texts: Collection[str] = self.held
        if len(texts) >= _LISTING_PAYS_FROM:
            with contextlib.suppress(OSError):
                here = {name.lower() for name in os.listdir()} | {"", ".", ".."}
                texts = [t for t in texts if t.partition("/")[0].lower() in here or "\\" in t]
        return [text for text in texts if os.path.exists(text)]

    @functools.cached_property
    def held_files(self) -> list[str]:
        return [path for path in self.held_paths if is_input(path)]

    def spelled_files(self) -> list[str]:
        """Find the files whose paths can be put together from the strings and from numbers.

        The search starts in the working folder and in each folder that a string names. It goes on
        into every entry whose name is made of literals and at most two other pieces.
        """
        literals = {piece for text in self.literals for piece in _SEPARATORS.split(text)}
        held = {piece for text in self.held for piece in _SEPARATORS.split(text)}
        folders = {""}
        for text in (*self.literals, *self.held):
            if os.sep in text or text in self.literals:
                folders.add(os.path.dirname(text))
            if text.endswith(".py"):  # A module's __file__, whose folder's neighbours are near.
                folders.add(os.path.dirname(os.path.dirname(text)))
        files = set(self.held_files)
        folders.update(set(self.held_paths) - files, self.literals)
        files.update(filter(is_input, self.literals))
        waiting, seen = sorted(folders - {os.sep}, reverse=True), set()
        while waiting:
            folder = waiting.pop()
            if not os.path.isdir(folder or os.curdir) or (real := os.path.realpath(folder)) in seen:
                continue
            seen.add(real)
            for name in () if is_zarr_folder(folder) else _entries(folder):
                if _is_spelled(name, literals, held):
                    path = os.path.join(folder, name)
                    files.add(path) if is_input(path) else waiting.append(path)
        return sorted(files)


def is_input(path: str) -> bool:
    return bool(path) and not path.endswith(_CODE_SUFFIXES) and is_data(path)


def _entries(folder: str) -> Iterator[str]:
    with contextlib.suppress(OSError):
        yield from os.listdir(folder or os.curdir)


def _is_spelled(name: str, literals: set[str], held: set[str]) -> bool:
    # For each length of the name's start, the fewest pieces other than literals that spell it.
    costs = {0: 0}
    for start in range(len(name)):
        if start not in costs:
            continue
        number = _NUMBER.match(name, start)
        for stop in range(start + 1, len(name) + 1):
            piece = name[start:stop]
            if piece in literals or piece in held or (number and stop == number.end()):
                cost = costs[start] + (piece not in literals)
                if cost <= costs.get(stop, _MOST_HELD_PIECES):
                    costs[stop] = cost
    return len(name) in costs
