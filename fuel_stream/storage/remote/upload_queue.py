"""Uploads the staged data of an unfinished save."""

from collections import deque
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from fuel_stream.core.threads import Task, submit
from fuel_stream.storage.remote.bucket import BucketClient

_UPLOADS_AT_ONCE = 4


class UploadQueue:
    """Uploads in the background, but holds a writer back that gets too far ahead."""

    def __init__(self, bucket: BucketClient) -> None:
        self.bucket = bucket
        self._running: deque[Task[None]] = deque()
        self._obsolete: list[str] = []

    @cached_property
    def found(self) -> dict[str, int]:
        """The size of every object under the store's URL, when a save is resumed."""
        return self.bucket.sizes()

    def put(self, name: str, data: bytes | Path) -> None:
        """Start an upload. A file is deleted once it is in the bucket."""
        self._wait_for(_UPLOADS_AT_ONCE - 1)
        self._running.append(submit(self._upload, name, data))

    def _upload(self, name: str, data: bytes | Path) -> None:
        self.bucket.put({name: data})
        if isinstance(data, Path):
            data.unlink(missing_ok=True)

    def _wait_for(self, most_running: int) -> None:
        while len(self._running) > most_running:
            # One that has failed stays, so that no later commit can count on it.
            self._running[0].result()
            self._running.popleft()

    def wait(self) -> None:
        self._wait_for(0)

    def retire(self, names: Iterable[str]) -> None:
        """Note objects that only the last commit needs."""
        self._obsolete.extend(names)

    def sweep(self) -> None:
        """Delete what has been retired, now that a later commit stands."""
        self.bucket.delete(self._obsolete)
        self._obsolete.clear()

    def close(self, wait: bool) -> None:
        for upload in reversed(self._running):
            upload.cancel(block=wait)
