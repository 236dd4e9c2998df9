"""Transformers for pictures, held as ``(channel, height, width)`` arrays."""

from fuel_stream.transformers.image.augmenting import (
    Random2DRotation,
    RandomFixedSizeCrop,
    RandomFlip,
)
from fuel_stream.transformers.image.colour import ColorJitter
from fuel_stream.transformers.image.decoding import ImagesFromBytes
from fuel_stream.transformers.image.encoding import ImagesToBytes
from fuel_stream.transformers.image.resized_crop import RandomResizedCrop
from fuel_stream.transformers.image.sizing import CenterCrop, MinimumImageDimensions, Resize

__all__ = [
    "CenterCrop",
    "ColorJitter",
    "ImagesFromBytes",
    "ImagesToBytes",
    "MinimumImageDimensions",
    "Random2DRotation",
    "RandomFixedSizeCrop",
    "RandomFlip",
    "RandomResizedCrop",
    "Resize",
]
