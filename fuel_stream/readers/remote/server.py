"""The requests for input files, to one bucket or web server."""

import errno
import os
import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from urllib.parse import unquote

from fuel_stream.core.failures import never_skip
from fuel_stream.core.remote_file import MISSING, ObjectStatus, RemoteFile
from fuel_stream.core.values import ceil_div
from fuel_stream.exceptions import StoreError
from fuel_stream.storage.opening import storage_settings
from fuel_stream.storage.remote.bucket import BucketClient
from fuel_stream.storage.remote.client import DeniedError
from fuel_stream.storage.remote.urls import checked_origin, is_url, is_web
from fuel_stream.watching.accesses import is_in_saved_function

# A page of a listing takes about as long as looking up this many objects side by side.
_LOOK_UPS_PER_PAGE = 32


class Server:
    """A bucket or a web server, whose URL has no path."""

    def __init__(self, url: str, options: Mapping[str, Any] | None) -> None:
        self.url, self._options = url, storage_settings(url, options)
        self.bucket = BucketClient(url, options or {})

    def __reduce__(self) -> tuple[Any, ...]:
        return Server, (self.url, self._options)

    def name_of(self, url: str) -> str:
        name = url[len(self.url) + 1 :]
        return unquote(name) if is_web(self.url) else name

    def look_up(self, files: Sequence[RemoteFile]) -> None:
        """Set the status of files: from a listing as far as that is quicker, then one by one."""
        names = [self.name_of(file) for file in files]
        found: dict[str, ObjectStatus] = {}
        is_complete = False
        if len(names) > 1 and not is_web(self.url):
            folder = os.path.commonprefix(names).rpartition("/")[0]  # noqa: RUF071
            try:
                pages = ceil_div(len(names), _LOOK_UPS_PER_PAGE)
                ((found, _, is_complete),) = self.bucket.scan([folder], most_pages=pages)
            except DeniedError:
                pass  # Reading an object needs no right to list the bucket.
        rest = [] if is_complete else list(set(names) - found.keys())
        found |= zip(rest, self.bucket.statuses(rest), strict=True)
        for file, name in zip(files, names, strict=True):
            file.status = found.get(name, MISSING)

    def fetch(self, file: RemoteFile, span: tuple[int, int] | None = None) -> bytes:
        """Download a file, or its bytes from a start to a stop, as its status says that it is."""
        expected = file.status
        if expected != MISSING:
            # A whole object is asked for with no range, which any web server can answer.
            span = None if expected is not None and span == (0, expected.size) else span
            data, status = self.bucket.read(self.name_of(file), span)
            if expected not in (None, status):
                raise StoreError(
                    f"{file} has been replaced or removed since it was listed. Make the dataset "
                    "again once nothing writes to it. A save keeps the rows that it has committed."
                )
            if status != MISSING:
                return data
        raise FileNotFoundError(errno.ENOENT, "There is no object at this URL", str(file))


def _service(url: str) -> str:
    return url if is_web(url) else url.partition(":")[0]


class Servers:
    """Gives the URLs of one dataset their servers, which share its `storage_options`."""

    def __init__(self, options: Mapping[str, Any] | None, known: Iterable[Server] = ()) -> None:
        self._options, self._known = options, {server.url: server for server in known}

    def file(self, url: str) -> RemoteFile:
        """Check a URL that a user gave. Nothing is requested."""
        start, name = re.fullmatch(r"(.*?://[^/]*)/?(.*)", url, re.DOTALL).groups()  # type: ignore[union-attr]
        if (server := self._known.get(start)) is None:
            server = self._known[start] = self._server(checked_origin(start))
        if is_web(server.url) and re.search("[?#]", name):
            raise ValueError(
                f"A URL of {server.url} has a query or a fragment, which might hold a secret. Give "
                "only the file's path, and any token in storage_options."
            )
        name = posixpath.normpath(f"/{name.lstrip('/')}")
        return RemoteFile(server.url + name.rstrip("/"), server)

    def _server(self, url: str) -> Server:
        if is_in_saved_function():
            error = ValueError(
                f"A function of this pipeline makes a dataset of {url}, so the save could not tell "
                "when those files change. Make it outside the function, or use with_files."
            )
            never_skip(error)
            raise error
        first = next(iter(self._known.values()), None)
        if self._options and first is not None and _service(first.url) != _service(url):
            raise ValueError(
                f"storage_options would be sent to both {first.url} and {url}. Make a dataset for "
                "each, so that neither is given the other's credentials."
            )
        return Server(url, self._options)


def refuse_unused_options(options: Mapping[str, Any] | None, paths: Iterable[str]) -> None:
    if options and not any(map(is_url, paths)):
        raise ValueError("storage_options is for URLs, but all the paths are local.")
