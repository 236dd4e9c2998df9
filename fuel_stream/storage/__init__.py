"""Arrays to bytes and back. Nothing here knows of streams."""

from fuel_stream.storage.reading.store import is_store, open_store

__all__ = ["is_store", "open_store"]
