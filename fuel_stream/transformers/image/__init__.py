"""Transformers for pictures, held as ``(channel, height, width)`` arrays."""

from fuel_stream.transformers.image.decoding import ImagesFromBytes

__all__ = ["ImagesFromBytes"]
