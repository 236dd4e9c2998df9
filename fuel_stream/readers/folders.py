"""Walks folders for data, leaving out hidden files, tools' leftovers and our own stores."""

import collections
import errno
import fnmatch
import glob
import operator
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

from fuel_stream.storage import staging
from fuel_stream.storage.manifest import FORMAT_OF_SUFFIX
from fuel_stream.storage.reading.store import is_store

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

# So few files with one suffix are each opened, in case they are stores that were given that name.
_FEW_FILES = 16
_name_of = operator.attrgetter("name")


def is_clutter(name: str) -> bool:
    """Tell a hidden file or folder, or one that a tool has left."""
    return name.startswith(".") or bool(is_leftover(name))


def composed(name: str) -> str:
    # macOS may store an accent as a character of its own, which would sort differently.
    return unicodedata.normalize("NFC", name)


def sort_key(name: str) -> tuple[str, str]:
    return composed(name), name


class Entry(Protocol):
    """What we use of `os.DirEntry`."""

    @property
    def name(self) -> str: ...

    @property
    def path(self) -> str: ...

    def is_dir(self) -> bool: ...

    def is_symlink(self) -> bool: ...


class Folders:
    """The folders of this machine. A bucket's subclass replaces the methods before `entries`."""

    path = os.path

    def absolute(self, path: str) -> str:
        return os.path.abspath(path)

    def real(self, path: str) -> str:
        return os.path.realpath(path)

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def exists(self, path: str) -> bool:
        return os.path.lexists(path)

    def file(self, path: str) -> str:
        """Give a path in the form in which readers take it."""
        return path

    def check_link(self, path: str) -> None:
        if not os.path.islink(path):
            return
        if os.path.isdir(path):
            # The place where a disk is to be mounted is an empty folder.
            with os.scandir(path) as entries:
                problem = "" if any(entries) else "is empty"
        else:
            problem = "" if os.path.exists(path) else "does not exist"
        if problem:
            advice = f"A link leads to {os.readlink(path)}, which {problem}"
            raise FileNotFoundError(errno.ENOENT, f"{advice}; mount it or remove the link", path)

    def is_saved(self, path: str) -> bool:
        """Tell a store, or the folder in which one is being built."""
        try:
            if path.endswith(staging.SUFFIX):
                return staging.Staging(Path(path.removesuffix(staging.SUFFIX))).exists
            return is_store(path)
        except PermissionError:
            return False

    def has_match(self, folder: str, pattern: str) -> bool:
        return bool(glob.glob(pattern, root_dir=folder))

    def scan(self, folder: str) -> list[Entry]:
        with os.scandir(folder) as entries:
            return list(entries)

    def will_walk(self, folder: str, subfolders: Sequence[str]) -> None:
        """Hear that some of a folder's folders are about to be listed."""

    def entries(self, folder: str, pattern: str | None = None) -> list[Entry]:
        """List a folder in order, without clutter and stores' folders. A broken link raises."""
        is_left_out = is_leftover if pattern and pattern.startswith(".") else is_clutter
        entries = self.scan(folder)
        shown = [e for e in entries if pattern is None or fnmatch.fnmatch(e.name, pattern)]
        shown = [entry for entry in shown if not is_left_out(entry.name)]
        for link in filter(operator.methodcaller("is_symlink"), shown):
            self.check_link(link.path)
        subfolders = [entry.path for entry in shown if entry.is_dir()]
        self.will_walk(folder, subfolders)
        if stores := set(filter(self.is_saved, subfolders)):
            shown = [entry for entry in shown if entry.path not in stores]
        # Composing changes no ASCII name, and slows down the listing of a large folder.
        is_ascii = all(map(str.isascii, map(_name_of, shown)))
        return sorted(shown, key=_name_of if is_ascii else lambda entry: sort_key(entry.name))

    def files_under(self, folder: str, above: frozenset[str] = frozenset()) -> Iterator[str]:
        """Walk a folder in order, following links, except those that lead back up."""
        if (real := self.real(folder)) in above:
            return
        for entry in self.entries(folder):
            if entry.is_dir():
                yield from self.files_under(entry.path, above | {real})
            else:
                yield entry.path

    def without_stores(self, paths: list[str]) -> list[str]:
        """Leave out the files that `preprocess_dataset` wrote."""
        suffixes = [os.path.splitext(path)[1].lower() for path in paths]
        counts = collections.Counter(suffixes)
        doubtful = {*FORMAT_OF_SUFFIX, *(each for each in counts if counts[each] <= _FEW_FILES)}
        pairs = zip(paths, suffixes, strict=True)
        return [path for path, suffix in pairs if suffix not in doubtful or not self.is_saved(path)]

    def holds_only_stores(self, folder: str) -> bool:
        entries = [entry for entry in self.scan(folder) if not is_clutter(entry.name)]
        return bool(entries) and all(
            self.is_saved(entry.path)
            or (entry.is_dir() and not entry.is_symlink() and self.holds_only_stores(entry.path))
            for entry in entries
        )


DISK = Folders()
