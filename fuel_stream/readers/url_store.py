"""A read-only zarr store at a URL. Importing this module imports zarr."""

import asyncio
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

from zarr.abc.store import RangeByteRequest, Store, SuffixByteRequest

from fuel_stream.storage.remote.bucket import BucketClient
from fuel_stream.storage.remote.client import DeniedError
from fuel_stream.storage.remote.options import StorageOptions

_METADATA = {"zarr.json", ".zarray", ".zgroup", ".zattrs", ".zmetadata"}


class URLStore(Store):  # type: ignore[misc]
    """Unlike zarr's own store over obstore, it works after a fork and keeps secrets from errors."""

    supports_writes = supports_deletes = supports_listing = False

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        super().__init__(read_only=True)
        self._bucket, self._options = BucketClient(url, options), StorageOptions(url, options)
        # The last refusal of a metadata file, which is the cause if nothing opens.
        self.denied: DeniedError | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return URLStore, (self._bucket.url, self._options)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, URLStore) and other._bucket.url == self._bucket.url

    def __repr__(self) -> str:
        return self._bucket.url

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        try:
            data = await asyncio.to_thread(self._fetch, key, byte_range)
        except DeniedError as error:
            # zarr asks for the metadata of both formats. A refused chunk must not read as zeros.
            if key.rpartition("/")[2] not in _METADATA:
                raise
            self.denied, data = error, None
        return None if data is None else prototype.buffer.from_bytes(data)

    def _fetch(self, key: str, byte_range: Any) -> bytes | None:
        span = None
        if isinstance(byte_range, RangeByteRequest):
            span = byte_range.start, byte_range.end
        elif byte_range is not None:
            if (size := self._bucket.size(key)) is None:
                return None
            is_suffix = isinstance(byte_range, SuffixByteRequest)
            span = max(0, size - byte_range.suffix) if is_suffix else byte_range.offset, size
        (fetched,) = self._bucket.get_many([(key, span)])
        return None if fetched is None else fetched.data

    async def get_partial_values(self, prototype: Any, key_ranges: Iterable[Any]) -> Any:
        return await asyncio.gather(*(self.get(key, prototype, part) for key, part in key_ranges))

    async def exists(self, key: str) -> bool:
        return await asyncio.to_thread(self._bucket.size, key) is not None

    def _refuse(self, *_: Any) -> NoReturn:
        raise NotImplementedError(f"{self} can only be read by key.")

    set = delete = list = list_dir = list_prefix = _refuse
