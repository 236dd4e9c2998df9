"""The files that a path, a folder, a pattern or a list of these stands for."""

import errno
import glob
import itertools
import logging
import operator
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import NamedTuple, TypeAlias

from fuel_stream.core.tables import counted

logger = logging.getLogger(__name__)

Files: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "$recycle.bin", "@eadir", "icon\r"}
_COMPRESSED = re.compile(r"\.(gz|bz2|xz|zst|zstd)$")
_WILDCARD = re.compile(r"[*?[]")
_name_of = operator.attrgetter("name")


class FoundFiles(NamedTuple):
    """Absolute paths, and the folders that were searched for them."""

    paths: list[str]
    folders: list[str]


def find_files(files: Files, suffixes: tuple[str, ...] = ()) -> FoundFiles:
    """List files in the order given. What a folder or a pattern matches is sorted.

    A folder gives only the files with one of `suffixes`, if there are any, compressed or not.
    """
    found = FoundFiles([], [])
    for given in [files] if isinstance(files, str | os.PathLike) else files:
        name = os.path.expanduser(given)
        path = os.path.abspath(name)
        if os.path.isdir(name):
            folder, paths = path, _in_folder(path, suffixes)
        elif os.path.exists(name):
            folder, paths = os.path.dirname(path), [path]
        else:
            fixed = itertools.takewhile(lambda p: not _WILDCARD.search(p), PurePath(name).parts)
            folder, paths = os.path.abspath(PurePath(*fixed)), _matches(name, suffixes)
        if not paths:
            kind = f"{' or '.join(suffixes)} file" if suffixes and os.path.isdir(name) else "file"
            advice = "download it first" if "://" in name else "check the path or the pattern"
            raise FileNotFoundError(errno.ENOENT, f"Found no {kind}; {advice}", name)
        found.paths.extend(paths)
        found.folders.append(folder)
    if not found.paths:
        raise ValueError("The list of files is empty. If it comes from a pattern, check that.")
    return found


def _matches(pattern: str, suffixes: tuple[str, ...]) -> list[str]:
    paths: set[str] = set()
    searched: set[PurePath] = set()
    for match in sorted(map(os.path.abspath, glob.iglob(pattern, recursive=True))):
        if any(part.lower() in _CLUTTER for part in PurePath(match).parts):
            continue
        if not os.path.isdir(match):
            paths.add(match)
        elif searched.isdisjoint(PurePath(match).parents):
            searched.add(PurePath(match))
            paths.update(_in_folder(match, suffixes))
    return sorted(paths, key=lambda path: list(map(_sort_key, path.split(os.sep))))


def _in_folder(folder: str, suffixes: tuple[str, ...]) -> list[str]:
    paths: list[str] = []
    others: list[str] = []
    for path in files_under(folder):
        is_wanted = not suffixes or _COMPRESSED.sub("", path.lower()).endswith(suffixes)
        (paths if is_wanted else others).append(path)
    # Spark and Dask leave notes such as _SUCCESS and _metadata beside their data.
    if others := [path for path in others if not os.path.basename(path).startswith("_")]:
        logger.warning(
            "Leaving out %s not named as %s, such as %r. A pattern can match any name.",
            counted(len(others), "file"),
            " or ".join(suffixes),
            others[0],
        )
    return paths


def composed(name: str) -> str:
    # macOS may store an accent as a character of its own, which would sort differently.
    return unicodedata.normalize("NFC", name)


def _sort_key(name: str) -> tuple[str, str]:
    return composed(name), name


def is_clutter(name: str) -> bool:
    """Tell a hidden file or folder, or one that an operating system has left."""
    return name.startswith(".") or name.lower() in _CLUTTER


def entries_of(folder: str) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        shown = [entry for entry in entries if not is_clutter(entry.name)]
    # Composing changes no ASCII name, and slows down the listing of a large folder.
    is_ascii = all(map(str.isascii, map(_name_of, shown)))
    return sorted(shown, key=_name_of if is_ascii else lambda entry: _sort_key(entry.name))


def files_under(folder: str, above: frozenset[str] = frozenset()) -> Iterator[str]:
    """Walk a folder in order, following links, except those that lead back up."""
    real = os.path.realpath(folder)
    if real in above:
        return
    for entry in entries_of(folder):
        if entry.is_dir():
            yield from files_under(entry.path, above | {real})
        else:
            yield entry.path
