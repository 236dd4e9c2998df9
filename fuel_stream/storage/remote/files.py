"""Reads the files of a store at a URL, in few requests that run side by side."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fuel_stream.core.values import Array
from fuel_stream.exceptions import StoreError
from fuel_stream.storage.containers.zarr import MANIFEST_FILE
from fuel_stream.storage.reading.files import Files
from fuel_stream.storage.remote.bucket import Bucket
from fuel_stream.storage.remote.client import Version

# Reading across a gap this small costs less than another request.
_GAP_BYTES = 256 << 10
_REQUEST_BYTES = 4 << 20
_AHEAD_BYTES = 8 << 20
_CRC_BYTES = 4

_Spans = Sequence[tuple[int, int]]


class _Run(NamedTuple):
    """Bytes of a file from `start`. There are fewer than were asked for if the file ends."""

    name: str
    start: int
    stop: int
    data: Array

    def holds(self, name: str, offset: int, length: int) -> bool:
        return name == self.name and self.start <= offset <= self.stop - length


def _merged(spans: _Spans) -> list[list[int]]:
    """Give the starts and stops of ranges that cover the spans, with each span in one range."""
    ranges: list[list[int]] = []
    for offset, length in sorted(spans):
        last = ranges[-1] if ranges else None
        if last and offset <= last[1] + _GAP_BYTES and offset + length <= last[0] + _REQUEST_BYTES:
            last[1] = max(last[1], offset + length)
        else:
            ranges.append([offset, offset + length])
    return ranges


def _array_of(name: str) -> str:
    return name.rpartition("/c/")[0]


class RemoteFiles(Files):
    """The files of the store that is at a URL when this is made."""

    def __init__(self, bucket: Bucket) -> None:
        self.location, self._bucket = bucket.url, bucket
        fetched = bucket.get(MANIFEST_FILE)
        self.manifest = None if fetched is None else fetched.data
        # The uploads that are known to belong to this store.
        self._versions: dict[str, Version] = {}
        # The latest run of each array.
        self._latest: dict[str, _Run] = {}

    def size(self, name: str) -> int:
        if name == MANIFEST_FILE:
            size = None if self.manifest is None else len(self.manifest)
        else:
            size = self._bucket.size(name)
            self._check_not_replaced()
        if size is None:
            raise FileNotFoundError(self.path_of(name))
        return size

    def read(self, name: str, spans: _Spans) -> list[Array]:
        if name == MANIFEST_FILE and self.manifest is not None:
            whole = np.frombuffer(self.manifest, np.uint8)
            return [whole[offset : offset + length] for offset, length in spans]
        return next(self.read_many([(name, spans)]))

    def read_many(self, requests: Sequence[tuple[str, _Spans]]) -> Iterator[list[Array]]:
        held = dict(self._latest)
        wanted = [
            (name, start, stop)
            for name, spans in requests
            for start, stop in _plan(name, spans, held.get(_array_of(name)))
        ]
        runs = self._fetch(wanted)
        for name, spans in requests:
            if (own := runs.get(name, [])) is None:
                raise FileNotFoundError(self.path_of(name))
            yield [_cut(name, *span, own, held.get(_array_of(name))) for span in spans]

    def _fetch(self, wanted: list[tuple[str, int, int]]) -> dict[str, list[_Run] | None]:
        """Give each file's runs in order, or None if it is missing."""
        replies = self._bucket.get_many([(name, (start, stop)) for name, start, stop in wanted])
        pairs = list(zip(wanted, replies, strict=True))
        if not all(r and r.version and r.version == self._versions.get(w[0]) for w, r in pairs):
            self._check_not_replaced()
        runs: dict[str, list[_Run] | None] = {}
        for (name, start, stop), reply in pairs:
            if reply is None:
                runs[name] = None
            elif (own := runs.setdefault(name, [])) is not None:
                own.append(_Run(name, start, stop, np.frombuffer(reply.data, np.uint8)))
                self._versions[name], self._latest[_array_of(name)] = reply.version, own[-1]
        return runs

    def _check_not_replaced(self) -> None:
        """Raise if the manifest has changed. A save removes it before it changes any data."""
        if self.manifest is None or len(self.manifest) < _CRC_BYTES:
            return
        size = len(self.manifest)
        (ending,) = self._bucket.get_many([(MANIFEST_FILE, (size - _CRC_BYTES, size))])
        if ending is None or ending.data != self.manifest[-_CRC_BYTES:]:
            raise StoreError(
                f"{self.location} was replaced or removed after it was opened. Open it again."
            )

    def reopened(self) -> "RemoteFiles":
        return RemoteFiles(self._bucket)


def _plan(name: str, spans: _Spans, latest: _Run | None) -> list[list[int]]:
    """Choose the ranges to request. A reader that moves straight on gets ever longer ones."""
    ranges = _merged([s for s in spans if s[1] and not (latest and latest.holds(name, *s))])
    if latest and latest.name == name and len(ranges) == 1:
        start, stop = ranges[0]
        if latest.start < start <= latest.stop + _CRC_BYTES:
            return [[start, max(stop, start + min(2 * len(latest.data), _AHEAD_BYTES))]]
    return ranges


def _cut(name: str, offset: int, length: int, runs: list[_Run], held: _Run | None) -> Array:
    if not length:
        return np.empty(0, np.uint8)
    if held is not None and held.holds(name, offset, length):
        run = held
    else:
        run = runs[bisect_right(runs, offset, key=lambda run: run.start) - 1]
    return run.data[offset - run.start :][:length]
