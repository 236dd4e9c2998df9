"""The input files of one save as they were when it digested them, and whether they still are.

A digest vouches for rows only if they were read from that content. Two things break this: an
object that was opened on earlier content, and a file that changes after it has been digested.
"""

import os
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from fuel_stream.exceptions import StoreError


def statuses(paths: Iterable[str]) -> Any:
    """Give a row for each path: its mode, inode, size and two times, or zeros if it is missing."""
    # The time of the last change of status cannot be set back, unlike that of the last edit.
    pack, packed = struct.Struct("<3Q2q").pack, bytearray()
    for path in paths:
        try:
            s = os.stat(path)
            packed += pack(s.st_mode, s.st_ino % 2**64, s.st_size, s.st_mtime_ns, s.st_ctime_ns)
        except (OSError, ValueError):
            packed += pack(0, 0, 0, 0, 0)
    return np.frombuffer(packed, "<u8").reshape(-1, 5)


def stamps(paths: Iterable[str]) -> list[bytes]:
    """Give a value for each file that any write to it changes, as does a touch."""
    return _as_stamps(statuses(paths))


def _as_stamps(rows: Any) -> list[bytes]:
    return list(rows.view("V40").ravel().tolist())


def files_in(root: str) -> list[str]:
    """List all the files under a folder, in order, following links."""
    files, seen = [], set()
    for folder, subfolders, names in os.walk(root, followlinks=True):
        subfolders.sort()
        if (real := os.path.realpath(folder)) in seen:  # A link leads back up.
            subfolders.clear()
        else:
            seen.add(real)
            files += [os.path.join(folder, name) for name in sorted(names)]
    return files


class Snapshot:
    """What a save has seen of its files. The first sight of each counts.

    Attributes
    ----------
    undeclared
        Files that no description names, as their values were digested through an open object.
    """

    def __init__(self) -> None:
        self.undeclared: set[str] = set()
        self._stamps: dict[str, bytes] = {}
        self._folders: dict[str, list[str]] = {}
        self._objects: dict[int, tuple[Sequence[str], Callable[[str], bool]]] = {}
        self._refreshes: dict[int, Callable[[], object]] = {}

    def note(self, paths: Sequence[str], rows: Any) -> None:
        """Keep the `statuses` of files that are about to be read."""
        self._stamps.update(
            pair
            for pair in zip(paths, _as_stamps(rows), strict=True)
            if pair[0] not in self._stamps
        )

    def note_folder(self, folder: str, files: list[str]) -> None:
        self._folders.setdefault(folder, files)

    def check_objects(self) -> None:
        """Raise if an object that has been described would not read its file's present content."""
        while self._refreshes:
            self._refreshes.popitem()[1]()
        while self._objects:
            # Last first, so that an array is up to date before whatever reads through it.
            _, (paths, is_current) = self._objects.popitem()
            # From here on, `check_files` sees any change.
            self.note(paths, statuses(paths))
            for path in paths:
                try:
                    if is_current(path):
                        continue
                except Exception as error:
                    raise _outdated(path) from error
                raise _outdated(path)

    def check_files(self, paths: Sequence[str]) -> None:
        """Raise if a file, or one in a folder, may have changed since it was digested."""
        for path, stamp in zip(paths, stamps(paths), strict=True):
            if (files := self._folders.get(path)) is not None:
                if added := set(files_in(path)).difference(files):
                    raise _changed(min(added))
                self.check_files(files)
            # Equal content would prove nothing: the file may have been edited and put back.
            if self._stamps.get(path, stamp) != stamp:
                raise _changed(path)


_current: ContextVar[Snapshot | None] = ContextVar("snapshot", default=None)


@contextmanager
def taking_snapshot() -> Iterator[None]:
    """Note, for the length of a save, the files that are digested and the objects described."""
    token = _current.set(Snapshot())
    try:
        yield
    finally:
        _current.reset(token)


def snapshot() -> Snapshot:
    """Give the running save's snapshot. Outside a save, what is noted is dropped."""
    return _current.get() or Snapshot()


def check_before_saving(
    owner: object, paths: Sequence[str], is_current: Callable[[str], bool]
) -> None:
    """Have the save that is describing `owner` ask, for each file, if it reads what is there now.

    `is_current` may bring its owner up to date. It runs after the description, which would
    swallow its errors.
    """
    snapshot()._objects.setdefault(id(owner), (paths, is_current))


def refresh_before_saving(owner: object, refresh: Callable[[], object]) -> None:
    """Have the save that is describing `owner` make it drop what it holds of its files."""
    snapshot()._refreshes[id(owner)] = refresh


def _outdated(path: str) -> StoreError:
    return StoreError(
        f"{path} has changed since it was opened, and the pipeline holds a dataset or an array "
        "that still shows the old file. Close or delete whatever has the file open, then open it "
        "again and make the pipeline anew."
    )


def _changed(path: str) -> StoreError:
    return StoreError(
        f"{path} changed while the save was running, so the rows since the last commit were not "
        "kept. Make the same call again once nothing writes to it: if it was only touched, the "
        "save resumes. If your function writes to it, open it inside the function."
    )
