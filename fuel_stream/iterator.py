"""The iterator over one epoch of a stream."""

from fuel_stream.streams.iterator import DataIterator

__all__ = ["DataIterator"]
