"""Tells where a store is, from the path or URL that a user gave."""

import os
from collections.abc import Mapping
from typing import Any

from fuel_stream.core.values import whole_number
from fuel_stream.storage.location import LocalLocation, StoreLocation
from fuel_stream.storage.remote.disk_cache import CacheSettings
from fuel_stream.storage.remote.location import RemoteLocation
from fuel_stream.storage.remote.options import StorageOptions
from fuel_stream.storage.remote.urls import check_not_mangled, checked_url, is_url


def absolute_location(path: str | os.PathLike[str]) -> str:
    """Make a path mean the same in any process and working folder."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"Expected the path of a store, not {path!r:.80}.")
    text = os.fsdecode(path)
    if not text:
        raise ValueError("Expected the path of a store, not ''.")
    if is_url(text):
        return checked_url(text)
    check_not_mangled(text)
    return os.path.abspath(os.path.expanduser(text))


def cache_settings(location: str, cache_dir: Any, cache_bytes: Any) -> CacheSettings | None:
    """Check the arguments that ask for a disk cache."""
    if cache_dir is None:
        if cache_bytes is not None:
            raise ValueError(
                "cache_bytes bounds the folder cache_dir, so give that too. "
                "For the cache in memory, set config.cache_bytes."
            )
        return None
    if not is_url(location):
        raise ValueError(f"cache_dir is for URLs, and {location} is a local path. Leave it out.")
    if not isinstance(cache_dir, str | os.PathLike):
        raise TypeError(f"cache_dir must be the path of a folder, not {cache_dir!r:.80}.")
    if not (text := os.fsdecode(cache_dir)) or is_url(text):
        raise ValueError("cache_dir must be a folder on this machine, and neither '' nor a URL.")
    folder = os.path.abspath(os.path.expanduser(text))
    if os.path.exists(folder) and not os.path.isdir(folder):
        raise ValueError(f"cache_dir must be a folder, and {folder} is a file.")
    if os.name != "posix":
        raise ValueError("cache_dir needs Linux or macOS. Copy the store to a local disk instead.")
    most_bytes = None if cache_bytes is None else whole_number(cache_bytes, "cache_bytes")
    return CacheSettings(folder, most_bytes)


def storage_settings(location: str, options: Any) -> StorageOptions | None:
    """Check `storage_options`, and keep their credentials out of pickles."""
    if not isinstance(options, Mapping | None):
        raise TypeError(f"storage_options must be a dict, not a {type(options).__name__}.")
    return StorageOptions(location, options) if options else None


def store_location(
    location: str, storage_options: Mapping[str, Any] | None, cache: CacheSettings | None = None
) -> StoreLocation:
    if is_url(location):
        return RemoteLocation(location, storage_settings(location, storage_options), cache)
    if storage_options:
        raise ValueError(f"storage_options is for URLs, and {location} is a local path.")
    return LocalLocation(location)
