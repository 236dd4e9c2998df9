"""The objects of a bucket as folders and files, so that they are found as on a disk."""

import contextlib
import fnmatch
import posixpath
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fuel_stream.core.remote_file import MISSING, ObjectStatus, RemoteFile, status_of
from fuel_stream.readers.folders import Entry, Folders, is_clutter
from fuel_stream.readers.remote.server import Server
from fuel_stream.storage.manifest import RESERVED
from fuel_stream.storage.remote.client import DeniedError
from fuel_stream.storage.remote.urls import is_web


class _Entry(NamedTuple):
    name: str
    path: str

    def is_dir(self) -> bool:
        return type(self.path) is not RemoteFile

    def is_symlink(self) -> bool:
        return False


def _may_be_folder(path: str) -> bool:
    name = posixpath.basename(path)
    return "." not in name and not is_clutter(name)


class RemoteFolders(Folders):
    """Lists each folder at most once. A web server has only the files that are named."""

    path = posixpath

    def __init__(self, server: Server) -> None:
        self._server = server
        self._listed: dict[str, dict[str, _Entry]] = {}
        # The folders that have been listed with all that is below them.
        self._trees: set[str] = set()

    def absolute(self, path: str) -> str:
        return path.rstrip("/")

    real = absolute

    def _entry(self, path: str) -> _Entry | None:
        folder, _, name = path.rpartition("/")
        return None if path == self._server.url else self._listing(folder).get(name)

    def is_folder(self, path: str) -> bool:
        if path == self._server.url:
            return True
        if path.rpartition("/")[0] not in self._listed:
            return bool(self._listing(path))
        return (entry := self._entry(path)) is not None and entry.is_dir()

    def exists(self, path: str) -> bool:
        return self.is_folder(path := self.absolute(path)) or self._entry(path) is not None

    def file(self, path: str) -> str:
        entry = self._entry(path)
        return path if entry is None else entry.path

    def check_link(self, path: str) -> None:
        """A bucket has no links."""

    def is_saved(self, path: str) -> bool:
        return type(path) is not RemoteFile and RESERVED in self._listing(path)

    def has_match(self, folder: str, pattern: str) -> bool:
        first, _, rest = pattern.partition("/")
        # The folder may be above those that the user may list.
        with contextlib.suppress(DeniedError):
            if "://" in folder and self.is_folder(below := f"{folder}/{first}"):
                return not rest or bool(fnmatch.filter(self._listing(below), rest))
        return False

    def scan(self, folder: str) -> list[Entry]:
        return list(self._listing(folder).values())

    def will_walk(self, folder: str, subfolders: Sequence[str]) -> None:
        if unlisted := [each for each in subfolders if not self._is_in_tree(each)]:
            others = sum(e.is_dir() and not is_clutter(e.name) for e in self.scan(folder))
            self._list([folder] if len(unlisted) == others > 1 else unlisted, is_deep=True)

    def _is_in_tree(self, folder: str) -> bool:
        while folder not in self._trees and folder != self._server.url:
            folder = folder.rpartition("/")[0]
        return folder in self._trees

    def _listing(self, folder: str) -> dict[str, _Entry]:
        if folder not in self._listed and not (is_web(folder) or self._is_in_tree(folder)):
            self._list([folder], is_deep=False)
        return self._listed.get(folder, {})

    def _list(self, folders: Sequence[str], *, is_deep: bool) -> None:
        server = self._server
        listings = server.bucket.scan(list(map(server.name_of, folders)), is_deep=is_deep)
        for folder, (objects, subfolders, _) in zip(folders, listings, strict=True):
            self._listed[folder] = {}
            for name in subfolders:
                self._add(f"{server.url}/{name}", folder)
            for file in self._files(objects.items(), folder):
                self._add(file if file.status != MISSING else str(file), folder)
        self._trees.update(folders if is_deep else ())

    def _files(self, objects: Iterable[tuple[str, ObjectStatus]], folder: str) -> list[RemoteFile]:
        url, server = self._server.url, self._server
        files = [RemoteFile(f"{url}/{name}", server, status) for name, status in objects]
        files = [file for file in files if file.startswith(f"{folder}/")]
        # Consoles mark a folder with an empty object, which obstore lists without its last slash.
        empty = [file for file in files if not status_of(file).size and _may_be_folder(file)]
        statuses = server.bucket.statuses(map(server.name_of, empty))
        for file, status in zip(empty, statuses, strict=True):
            file.status = status
        return files

    def _add(self, path: str, top: str) -> None:
        """Enter a file or folder, and the folders between it and `top`."""
        while path != top:
            folder, _, name = path.rpartition("/")
            entries = self._listed.setdefault(folder, {})
            if name in entries and entries[name].is_dir():
                return
            entries[name], path = _Entry(name, path), folder
