"""The files that a path, a folder, a pattern or a list of these stands for."""

import collections
import errno
import fnmatch
import glob
import itertools
import logging
import operator
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePath
from typing import Any, NamedTuple, TypeAlias

from braceexpand import braceexpand

from fuel_stream.core.tables import counted
from fuel_stream.storage import staging
from fuel_stream.storage.manifest import FORMAT_OF_SUFFIX
from fuel_stream.storage.reading.store import is_store

logger = logging.getLogger(__name__)

Files: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

# What tools leave beside data. A leading underscore alone is not enough: cameras write _DSC1.jpg.
_LEFTOVERS = (
    # Spark, Hadoop, Hive and Dask
    *("_temporary", "_SUCCESS", "_metadata", "_common_metadata", "_spark_metadata", "_delta_log"),
    *("_committed_*", "_started_*", "_tmp.*", "_task_tmp.*", "*._COPYING_", "*_$folder$"),
    # Operating systems and file servers
    *("__MACOSX", "Icon\r", ".AppleDouble", ".Trash*", ".thumbnails", "lost+found", "Thumbs.db"),
    *("desktop.ini", "$RECYCLE.BIN", "System Volume Information", "*:Zone.Identifier"),
    *("@eaDir", "#recycle", "#snapshot"),
    # Python, Jupyter, git and WebDataset
    *("__pycache__", ".ipynb_checkpoints", ".git", "__meta__"),
)
is_leftover = re.compile("|".join(map(fnmatch.translate, _LEFTOVERS)), re.IGNORECASE).match

# Tables whose folders keep the Parquet files of deleted rows, by a pattern that marks each.
_VERSIONED_TABLES = {
    "_delta_log": "a Delta",
    ".hoodie": "a Hudi",
    "metadata/*.metadata.json": "an Iceberg",
}
# So few files with one suffix are each opened, in case they are stores that were given that name.
_FEW_FILES = 16
_COMPRESSED = re.compile(r"\.(gz|bz2|xz|zst|zstd)$")
_WILDCARD = re.compile(r"[*?[]")
_name_of = operator.attrgetter("name")


class FoundFiles(NamedTuple):
    """Absolute paths, and the folders that were searched for them."""

    paths: list[str]
    folders: list[str]

    @property
    def root(self) -> str:
        return os.path.commonpath(self.folders)


def find_files(files: Files, suffixes: tuple[str, ...] = ()) -> FoundFiles:
    """List files in the order given. A set, and what a folder or a pattern matches, are sorted.

    A folder gives only the files with one of `suffixes`, if there are any, compressed or not.
    A file comes twice only if the same path or pattern is given twice.
    """
    given = [files] if isinstance(files, str | os.PathLike) else files
    names = [os.fspath(name) for name in given]
    if isinstance(files, set | frozenset):
        names.sort(key=_path_key)
    if "" in names:
        raise FileNotFoundError(errno.ENOENT, "Found no file; the path is empty", "")
    if not names:
        raise ValueError("The list of files is empty. If it comes from a pattern, check that.")
    found = FoundFiles([], [])
    first_found_by: dict[str, str] = {}
    for name in names:
        for folder, patterns in _expanded(os.path.expanduser(name)):
            whole = os.path.normpath(os.path.join(folder, patterns[0]))
            if len(patterns) == 1 and os.path.exists(whole) and not os.path.isdir(whole):
                paths = [whole]
            else:
                paths = _search(folder, patterns, suffixes)
            if not paths:
                kind = f"{' or '.join(suffixes)} file" if suffixes and whole == folder else "file"
                advice = "download it first" if "://" in name else "check the path or the pattern"
                shown = name if "://" in name else whole
                raise FileNotFoundError(errno.ENOENT, f"Found no {kind}; {advice}", shown)
            found.paths.extend(p for p in paths if first_found_by.setdefault(p, whole) == whole)
            found.folders.append(folder)
    return found


def _expanded(name: str) -> list[tuple[str, list[str]]]:
    """Expand braces. Give folders, each with patterns below it of which one must match."""
    folder, rest = _split_at_folder(name)
    if os.path.lexists(name):
        return [(folder, [rest])]
    try:
        choices = list(braceexpand(rest, escape=False))
    except ValueError:  # The braces do not pair up.
        choices = [rest]
    # Each of "shard-{0..9}*" must exist, but "*.{jpg,png}" may find only one of the two.
    groups: dict[tuple[str, str], list[str]] = {}
    for choice in choices:
        below, pattern = _split_at_folder(os.path.join(folder, choice))
        groups.setdefault((below, _WILDCARD.split(pattern)[0]), []).append(pattern)
    return [(below, patterns) for (below, _), patterns in groups.items()]


def _split_at_folder(name: str) -> tuple[str, str]:
    """Cut a path after the deepest folder that exists, whatever characters its name has."""
    folder, rest = os.path.abspath(name), []
    while not os.path.isdir(folder) and os.path.basename(folder):
        folder, last = os.path.split(folder)
        rest.append(last)
    # A last slash makes a pattern match only folders.
    return folder, os.sep.join(reversed(rest)) + os.sep * (bool(rest) and name.endswith(os.sep))


def _search(folder: str, patterns: list[str], suffixes: tuple[str, ...]) -> list[str]:
    matches = {path for each in patterns for path in _matches(folder, each.split(os.sep))}
    paths: list[str] = []
    in_folders: list[str] = []
    searched: set[PurePath] = set()
    for match in sorted(matches):
        if not os.path.isdir(match):
            paths.append(match)
        elif searched.isdisjoint(PurePath(match).parents):
            searched.add(PurePath(match))
            in_folders += files_under(match)
    in_folders = without_stores([path for path in in_folders if path not in matches])
    paths = without_stores(paths) + (_of_format(in_folders, suffixes) if suffixes else in_folders)
    _refuse_versioned_tables(paths)
    return paths if matches == {folder} else sorted(paths, key=_path_key)


def _matches(path: str, parts: Sequence[str], above: frozenset[str] = frozenset()) -> Iterator[str]:
    """Match as `glob` does, but a name that exists stands for itself, and leftovers never match."""
    if not parts:
        yield path
    elif not os.path.isdir(path):
        return
    elif not parts[0]:
        yield path
    elif parts[0] == "**":
        if (real := os.path.realpath(path)) not in above:
            yield from _matches(path, parts[1:] or ["*"])
            for entry in entries_of(path):
                if entry.is_dir():
                    yield from _matches(entry.path, parts, above | {real})
    elif os.path.lexists(named := os.path.join(path, parts[0])):
        _check_link(named)
        yield from _matches(named, parts[1:])
    else:
        for entry in entries_of(path, parts[0]):
            yield from _matches(entry.path, parts[1:])


def _of_format(paths: list[str], suffixes: tuple[str, ...]) -> list[str]:
    """Keep the files with one of the suffixes, and raise for any other that looks like a shard."""
    wanted = {path: None for path in paths if _COMPRESSED.sub("", path.lower()).endswith(suffixes)}
    others, kinds = [path for path in paths if path not in wanted], " or ".join(suffixes)
    for path in others:
        name, (stem, last) = os.path.basename(path).lower(), os.path.splitext(path)
        # An index or a checksum is named after its file, and so is a rotated log.
        is_sidecar = stem in wanted and not last[1:].isdigit()
        has_suffix = any(f"{suffix}." in name for suffix in suffixes)
        # Notes and checksums, such as SHA256, are named in capitals.
        is_numbered = not last and name[-1].isdigit() and not os.path.basename(path).isupper()
        if (has_suffix and not is_sidecar) or is_numbered:
            raise ValueError(
                f"{path} may be part of the data, but is not named as {kinds}. Choose the files "
                f"with a pattern, such as '*{suffixes[0]}' to leave it out or '*' to read it."
            )
    if others:
        message = "Leaving out %s not named as %s, such as %r. A pattern can match any name."
        logger.warning(message, counted(len(others), "file"), kinds, others[0])
    return list(wanted)


def _refuse_versioned_tables(paths: list[str]) -> None:
    folders = {os.path.dirname(path) for path in paths if path.endswith(".parquet")}
    above = {parent for folder in folders for parent in PurePath(folder, "file").parents}
    for folder, (mark, kind) in itertools.product(sorted(above), _VERSIONED_TABLES.items()):
        if glob.glob(mark, root_dir=folder):
            raise ValueError(
                f"{folder} is {kind} table, whose files also hold deleted and replaced rows. Read "
                "it with its own library, and pass the Arrow table to IndexableDataset or write "
                "it to plain Parquet files."
            )


def _is_saved(path: str) -> bool:
    """Tell a store, or the folder in which one is being built."""
    try:
        if path.endswith(staging.SUFFIX):
            return staging.Staging(Path(path.removesuffix(staging.SUFFIX))).exists
        return is_store(path)
    except PermissionError:
        return False


def without_stores(paths: list[str]) -> list[str]:
    """Leave out the files that `preprocess_dataset` wrote."""
    suffixes = [os.path.splitext(path)[1].lower() for path in paths]
    counts = collections.Counter(suffixes)
    doubtful = {*FORMAT_OF_SUFFIX, *(each for each in counts if counts[each] <= _FEW_FILES)}
    pairs = zip(paths, suffixes, strict=True)
    return [path for path, suffix in pairs if suffix not in doubtful or not _is_saved(path)]


def holds_only_stores(folder: str) -> bool:
    with os.scandir(folder) as entries:
        has_store = False
        for entry in entries:
            if not is_clutter(entry.name):
                is_folder = entry.is_dir(follow_symlinks=False)
                if not (_is_saved(entry.path) or (is_folder and holds_only_stores(entry.path))):
                    return False
                has_store = True
    return has_store


def _check_link(path: str) -> None:
    if not os.path.islink(path):
        return
    if os.path.isdir(path):
        # The place where a disk is to be mounted is an empty folder.
        with os.scandir(path) as entries:
            problem = "" if any(entries) else "is empty"
    else:
        problem = "" if os.path.exists(path) else "does not exist"
    if problem:
        advice = (
            f"A link leads to {os.readlink(path)}, which {problem}; mount it or remove the link"
        )
        raise FileNotFoundError(errno.ENOENT, advice, path)


def composed(name: str) -> str:
    # macOS may store an accent as a character of its own, which would sort differently.
    return unicodedata.normalize("NFC", name)


def _sort_key(name: str) -> tuple[str, str]:
    return composed(name), name


def _path_key(path: str) -> list[tuple[str, str]]:
    return list(map(_sort_key, path.split(os.sep)))


def is_clutter(name: str) -> bool:
    """Tell a hidden file or folder, or one that a tool has left."""
    return name.startswith(".") or bool(is_leftover(name))


def entries_of(folder: str, pattern: str | None = None) -> list[os.DirEntry[str]]:
    """List a folder in order, without clutter and the folders of stores. A broken link raises."""
    is_left_out = is_leftover if pattern and pattern.startswith(".") else is_clutter
    with os.scandir(folder) as entries:
        shown = [e for e in entries if pattern is None or fnmatch.fnmatch(e.name, pattern)]
    shown = [entry for entry in shown if not is_left_out(entry.name)]
    for link in filter(os.DirEntry.is_symlink, shown):
        _check_link(link.path)
    shown = [entry for entry in shown if not (entry.is_dir() and _is_saved(entry.path))]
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


def refuse_path(value: Any, dataset: object) -> None:
    """Raise if a dataset of values is given a path, which would give a row for each letter."""
    if isinstance(value, str):
        is_line = "\n" not in value
        is_path = is_line and (re.search(r"^\S*[/\\]\S*$|\.\w+$", value) or os.path.exists(value))
    else:
        is_path = isinstance(value, os.PathLike) and not hasattr(value, "__len__")
    if is_path:
        raise TypeError(
            f"{type(dataset).__name__} takes the data itself, but {value!r:.200} is a path. Use "
            "JSONLinesDataset, ParquetDataset, TarDataset, TextFile, FileDataset, ImageFolder or "
            "PreprocessedDataset, or load the file first. For a row for each letter, pass a list."
        )
