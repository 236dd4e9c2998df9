"""Pillow's geometric operations, for arrays of any dtype and any number of channels."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fuel_stream.core.values import Array
from fuel_stream.transformers.image.loading import pillow

ROTATION_FILTERS = ("nearest", "bilinear", "bicubic")
RESIZE_FILTERS = (*ROTATION_FILTERS, "box", "hamming", "lanczos")


def checked_filters(
    resample: str | Mapping[str, str], sources: Sequence[str], known: Sequence[str]
) -> dict[str, str]:
    """Turn one filter's name, or a name for each source, into the latter."""
    pillow()
    filters = dict(resample) if isinstance(resample, Mapping) else dict.fromkeys(sources, resample)
    if set(filters) != set(sources):
        raise ValueError(f"resample must name a filter for each of {sources}, not {resample}.")
    for name in filters.values():
        if str(name).lower() not in known:
            raise ValueError(f"Unknown resampling filter {name!r}: choose from {known}.")
    return {source: name.lower() for source, name in filters.items()}


def resized(image: Array, height: int, width: int, resample: str) -> Array:
    return _resampled(image, resample, lambda picture, how: picture.resize((width, height), how))


def rotated(image: Array, degrees: float, resample: str) -> Array:
    return _resampled(image, resample, lambda picture, how: picture.rotate(degrees, how))


def _resampled(image: Array, resample: str, operation: Callable[[Any, Any], Any]) -> Array:
    images = pillow()

    def apply(pixels: Array) -> Array:
        return np.asarray(operation(images.fromarray(pixels), images.Resampling[resample.upper()]))

    planes = image if image.ndim == 3 else image[np.newaxis]
    if np.ma.isMaskedArray(image):
        raise TypeError("Resampling would lose a masked array's mask: fill the array first.")
    if image.dtype == np.uint8 and len(planes) == 3:
        # Only for three: Pillow takes a second or fourth channel for alpha, and weighs by it.
        result = apply(planes.transpose(1, 2, 0)).transpose(2, 0, 1).copy()
    elif image.dtype == np.uint8:
        result = np.stack([apply(plane) for plane in planes])
    elif resample == "nearest":
        result = _picked(planes, apply)
    else:
        result = _rounded(np.stack([apply(plane.astype(np.float32)) for plane in planes]), image)
    return result if image.ndim == 3 else result[0]


def _picked(planes: Array, apply: Callable[[Array], Array]) -> Array:
    """Move pixel numbers rather than values, which is exact in every dtype. 0 is 'outside'."""
    count, height, width = planes.shape
    numbers = apply(np.arange(1, height * width + 1, dtype=np.int32).reshape(height, width))
    result: Array = planes.reshape(count, -1).take(numbers - 1, axis=1)
    result[:, numbers == 0] = 0
    return result


def _rounded(values: Array, like: Array) -> Array:
    if like.dtype.kind == "b":
        return values >= 0.5
    if like.dtype.kind in "iu":
        # Bicubic and Lanczos filters overshoot at edges, which would wrap around.
        limits = np.iinfo(like.dtype)
        highest = np.floor(np.nextafter(float(limits.max + 1), 0))
        values = np.rint(values, dtype=np.float64).clip(limits.min, highest)
    return values.astype(like.dtype, copy=False)
