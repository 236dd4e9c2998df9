"""The objects under one URL, by their names within it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from fuel_stream.core.remote_file import MISSING, ObjectStatus
from fuel_stream.storage.remote import client, request_subprocess
from fuel_stream.storage.remote.client import (
    Client,
    Conflict,
    Fetched,
    Listing,
    ServiceError,
    Version,
)


class BucketClient:
    """Safe across threads and fork. A request that fails for good raises `ServiceError`."""

    def __init__(
        self, url: str, options: Mapping[str, Any], timeouts: Sequence[float] = ()
    ) -> None:
        self.url, self._settings = url, (url, dict(options), timeouts or client.TIMEOUTS)
        self._client = Client(*self._settings)

    def with_timeouts(self, timeouts: Sequence[float]) -> "BucketClient":
        """Give the same bucket, with so many seconds for each try of a request."""
        return BucketClient(self.url, self._settings[1], timeouts)

    def impatient(self) -> "BucketClient":
        """Give the same bucket, for requests that may as well fail."""
        url, options, timeouts = self._settings
        return BucketClient(url, {**options, "retry_config": {"max_retries": 1}}, timeouts[:1])

    def _run(self, method: str, calls: Sequence[tuple[Any, ...]]) -> list[Any]:
        if not calls:
            return []
        if request_subprocess.is_needed():
            return request_subprocess.run(self._settings, method, calls)
        return self._client.run(method, calls)

    def _run_all(self, method: str, calls: Sequence[tuple[Any, ...]]) -> list[Any]:
        results = self._run(method, calls)
        for call, result in zip(calls, results, strict=True):
            if isinstance(result, Exception):
                raise ServiceError(
                    f"The request to {method} {self.url}/{call[0]} was refused. Check that the "
                    "bucket exists, and that nothing else is changing it."
                )
        return results

    def get_many(
        self, requests: Sequence[tuple[str, tuple[int, int] | None]]
    ) -> list[Fetched | None]:
        """Fetch a start and stop, or all, of each object; None for one that is missing."""
        return [r if isinstance(r, Fetched) else None for r in self._run("get", requests)]

    def get(self, name: str) -> Fetched | None:
        return self.get_many([(name, None)])[0]

    def size(self, name: str) -> int | None:
        return self.sizes_of([name])[0]

    def sizes_of(self, names: Iterable[str]) -> list[int | None]:
        return [None if status == MISSING else status.size for status in self.statuses(names)]

    def statuses(self, names: Iterable[str]) -> list[ObjectStatus]:
        found = self._run("look_up", [(name,) for name in names])
        return [status if isinstance(status, ObjectStatus) else MISSING for status in found]

    def read(self, name: str, span: tuple[int, int] | None) -> tuple[bytes, ObjectStatus]:
        """Fetch an input, and say which upload it is from. Its bucket must exist."""
        (result,) = self._run("get", [(name, span)])
        if isinstance(result, Fetched):
            return result.data, result.status
        if re.search("NoSuchBucket|ContainerNotFound", str(result)):
            raise ServiceError(f"There is no bucket {self.url}. Check the URL and storage_options.")
        return b"", MISSING

    def scan(
        self, folders: Iterable[str], *, is_deep: bool = True, most_pages: int | None = None
    ) -> list[Listing]:
        """List folders side by side: all that is under each, or only what lies directly in it."""
        return self._run_all("list", [(folder, is_deep, most_pages) for folder in folders])

    def sizes(self, folder: str = "") -> dict[str, int]:
        """List every object under a folder, at any depth."""
        return {name: status.size for name, status in self.scan([folder])[0].objects.items()}

    def entries(self, folder: str = "") -> list[str]:
        """Name the objects and folders that lie directly in a folder."""
        return list(self._run_all("entries", [(folder,)])[0])

    def put(self, objects: Mapping[str, bytes | Path]) -> None:
        self._run_all("put", [(name, data, "overwrite") for name, data in objects.items()])

    def put_if(self, name: str, data: bytes, version: Version | None) -> Version | None:
        """Replace that version of an object, or create it if None; give None if that is refused."""
        (result,) = self._run("put", [(name, data, "create" if version is None else version)])
        return None if isinstance(result, Conflict | FileNotFoundError) else result

    def copy(self, pairs: Iterable[tuple[str, str]]) -> None:
        """Have the service copy objects. No data passes through this machine."""
        self._run_all("copy", list(pairs))

    def delete(self, names: Iterable[str]) -> None:
        self._run("delete", [(name,) for name in names])
