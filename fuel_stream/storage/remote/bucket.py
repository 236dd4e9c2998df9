"""The objects under one URL, by their names within it."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from fuel_stream.storage.remote import client, request_subprocess
from fuel_stream.storage.remote.client import Client, Conflict, Fetched, ServiceError, Version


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
        sizes = self._run("size", [(name,) for name in names])
        return [size if isinstance(size, int) else None for size in sizes]

    def sizes(self, folder: str = "") -> dict[str, int]:
        """List every object under a folder, at any depth."""
        return dict(self._run_all("list", [(folder,)])[0])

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
