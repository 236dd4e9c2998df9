"""The input files of one save as they were when it digested them, and whether they still are.

A digest vouches for rows only if they were read from that content. Two things break this: an
object that was opened on earlier content, and a file that changes after it has been digested.
"""

import os
import struct
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from fuel_stream.core.remote_file import RemoteFile, look_up, remote_among, status_of
from fuel_stream.exceptions import StoreError


def statuses(paths: Sequence[str]) -> Any:
    """Give a row for each path: its mode, inode, size and two times, or zeros if it is missing.

    A file at a URL has only a size and, for an inode, a checksum of its ETag.
    """
    # The time of the last change of status cannot be set back, unlike that of the last edit.
    pack, packed = struct.Struct("<3Q2q").pack, bytearray()
    if remote := remote_among(paths):
        _look_up_once(remote)
    for path in paths:
        if type(path) is RemoteFile:
            status = status_of(path)
            packed += pack(0, zlib.crc32(repr(status).encode()), status.size, 0, 0)
            continue
        try:
            s = os.stat(path)
            packed += pack(s.st_mode, s.st_ino % 2**64, s.st_size, s.st_mtime_ns, s.st_ctime_ns)
        except (OSError, ValueError):
            packed += pack(0, 0, 0, 0, 0)
    return np.frombuffer(packed, "<u8").reshape(-1, 5)


def _look_up_once(files: list[RemoteFile]) -> None:
    """Have a save see each object as it is now. Every read checks that it has stayed so."""
    if (current := _current.get()) is None:
        look_up(file for file in files if file.status is None)
    else:
        look_up(new := [file for file in files if id(file) not in current.looked_up])
        current.looked_up.update(zip(map(id, new), new, strict=True))


def stamps(paths: Sequence[str]) -> list[bytes]:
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
    looked_up
        The files at URLs whose status has been brought up to date, by their `id`.
    nonce
        Stands for the content of an object that has no ETag, so no other save finds it unchanged.
    """

    def __init__(self) -> None:
        self.undeclared: set[str] = set()
        self.looked_up: dict[int, RemoteFile] = {}
        self.nonce = os.urandom(16)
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
