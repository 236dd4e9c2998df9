"""Reads the files of a store at a URL, in few requests that run side by side."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fuel_stream.core.values import Array
from fuel_stream.exceptions import StoreError
from fuel_stream.storage.containers.zarr import MANIFEST_FILE
from fuel_stream.storage.reading.files import Files
from fuel_stream.storage.remote.bucket import BucketClient
from fuel_stream.storage.remote.client import Version

# Reading across a gap this small costs less than another request.
_GAP_BYTES = 256 << 10
_REQUEST_BYTES = 4 << 20
_CRC_BYTES = 4

_Spans = Sequence[tuple[int, int]]


class _FetchedBytes(NamedTuple):
    """Bytes of a file from `start`. There are fewer than were asked for if the file ends."""

    name: str
    start: int
    stop: int
    data: Array


def _merged(spans: _Spans) -> list[list[int]]:
    """Give the starts and stops of ranges that cover the spans, with each span in one range."""
    ranges: list[list[int]] = []
    for offset, length in sorted(span for span in spans if span[1]):
        last = ranges[-1] if ranges else None
        if last and offset <= last[1] + _GAP_BYTES and offset + length <= last[0] + _REQUEST_BYTES:
            last[1] = max(last[1], offset + length)
        else:
            ranges.append([offset, offset + length])
    return ranges


class RemoteFiles(Files):
    """The files of the store that is at a URL when this is made, or under its `prefix`."""

    def __init__(self, bucket: BucketClient, prefix: str = "") -> None:
        self._bucket, self._prefix = bucket, prefix
        self.location = f"{bucket.url}/{prefix}".removesuffix("/")
        fetched = bucket.get(prefix + MANIFEST_FILE)
        self.manifest = None if fetched is None else fetched.data
        # The uploads that are known to belong to this store.
        self._versions: dict[str, Version] = {}

    def size(self, name: str) -> int:
        if name == MANIFEST_FILE:
            size = None if self.manifest is None else len(self.manifest)
        else:
            size = self._bucket.size(self._prefix + name)
            self._check_not_replaced(self._bucket)
        if size is None:
            raise FileNotFoundError(self.path_of(name))
        return size

    def read(self, name: str, spans: _Spans) -> list[Array]:
        if name == MANIFEST_FILE and self.manifest is not None:
            whole = np.frombuffer(self.manifest, np.uint8)
            return [whole[offset : offset + length] for offset, length in spans]
        return next(self.read_many([(name, spans)]))

    def read_many(self, requests: Sequence[tuple[str, _Spans]]) -> Iterator[list[Array]]:
        for (name, _), reply in zip(requests, self.fetch(requests), strict=True):
            if reply is None:
                raise FileNotFoundError(self.path_of(name))
            yield reply

    @cached_property
    def _impatient_bucket(self) -> BucketClient:
        return self._bucket.impatient()

    def fetch(
        self, requests: Sequence[tuple[str, _Spans]], is_needed: bool = True
    ) -> list[list[Array] | None]:
        """Give each file's spans, or None if it is missing.

        Unless they are needed, give up soon: retries would hold threads, and the process's exit.
        """
        bucket = self._bucket if is_needed else self._impatient_bucket
        wanted = [(name, (a, b)) for name, spans in requests for a, b in _merged(spans)]
        replies = bucket.get_many([(self._prefix + name, span) for name, span in wanted])
        pairs = list(zip(wanted, replies, strict=True))
        if not all(r and r.version and r.version == self._versions.get(w[0]) for w, r in pairs):
            self._check_not_replaced(bucket)
        runs: dict[str, list[_FetchedBytes]] = defaultdict(list)
        missing = {name for (name, _), reply in pairs if reply is None}
        for (name, (start, stop)), reply in pairs:
            if reply is not None:
                runs[name].append(
                    _FetchedBytes(name, start, stop, np.frombuffer(reply.data, np.uint8))
                )
                self._versions[name] = reply.version
        return [
            None if name in missing else [_cut(runs[name], *span) for span in spans]
            for name, spans in requests
        ]

    def _check_not_replaced(self, bucket: BucketClient) -> None:
        """Raise if the manifest has changed. A save removes it before it changes any data."""
        if self.manifest is None or len(self.manifest) < _CRC_BYTES:
            return
        size = len(self.manifest)
        (ending,) = bucket.get_many([(self._prefix + MANIFEST_FILE, (size - _CRC_BYTES, size))])
        if ending is None or ending.data != self.manifest[-_CRC_BYTES:]:
            raise StoreError(
                f"{self.location} was replaced or removed after it was opened. Open it again."
            )

    def reopened(self) -> "RemoteFiles":
        return RemoteFiles(self._bucket, self._prefix)


def _cut(runs: list[_FetchedBytes], offset: int, length: int) -> Array:
    if not length:
        return np.empty(0, np.uint8)
    run = runs[bisect_right(runs, offset, key=lambda run: run.start) - 1]
    return run.data[offset - run.start :][:length]
