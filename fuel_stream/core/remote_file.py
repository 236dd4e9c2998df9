"""An input file at a URL. It is a string like any other path, so most code need not know."""

import os
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple, Self


class ObjectStatus(NamedTuple):
    """What tells one upload of an object from the next."""

    size: int
    etag: str
    # Only for an object with no ETag. It is too coarse to show that the object is unchanged.
    modified: str = ""


MISSING = ObjectStatus(0, "missing")


class RemoteFile(str):
    """A URL, with the server that has it.

    Attributes
    ----------
    status
        That of the upload which is read: a reply from any other raises. None until it is looked up.
    """

    __slots__ = ("server", "status")
    server: Any
    status: ObjectStatus | None

    def __new__(cls, url: str, server: Any, status: ObjectStatus | None = None) -> Self:
        file = super().__new__(cls, url)
        file.server, file.status = server, status
        return file

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteFile, (str(self), self.server, self.status)

    def _fingerprint(self) -> dict[str, Any]:
        return {"url": str(self)}


def remote_among(paths: Iterable[str]) -> list[RemoteFile]:
    return [path for path in paths if type(path) is RemoteFile]


def look_up(files: Iterable[RemoteFile]) -> None:
    """Set each file's status to what its server says now."""
    by_server = defaultdict(list)
    for file in files:
        by_server[file.server].append(file)
    for server, own in by_server.items():
        server.look_up(own)


def status_of(file: RemoteFile) -> ObjectStatus:
    if file.status is None:
        look_up([file])
    return file.status or MISSING


def file_size(path: str) -> int:
    """Give the size of a file on a disk or at a URL; 0 if it is missing."""
    if type(path) is RemoteFile:
        return status_of(path).size
    return os.path.getsize(path) if os.path.exists(path) else 0
