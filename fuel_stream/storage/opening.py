"""Tells where a store is, from the path or URL that a user gave."""

import os
from collections.abc import Mapping
from typing import Any

from fuel_stream.storage.location import LocalLocation, StoreLocation
from fuel_stream.storage.remote.location import RemoteLocation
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


def store_location(location: str, storage_options: Mapping[str, Any] | None) -> StoreLocation:
    if is_url(location):
        return RemoteLocation(location, storage_options)
    if storage_options:
        raise ValueError(f"storage_options is for URLs, and {location} is a local path.")
    return LocalLocation(location)
