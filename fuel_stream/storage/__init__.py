"""Arrays to bytes and back. Nothing here knows of streams."""

from fuel_stream.storage.reading.store import open_store

__all__ = ["open_store"]
