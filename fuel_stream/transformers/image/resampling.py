"""Resizing and rotating, for arrays of any dtype and any number of channels."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from fuel_stream.core.compat import require
from fuel_stream.core.values import Array
from fuel_stream.transformers.image.loading import array_of, picture_of, pillow

ROTATION_FILTERS = ("nearest", "bilinear", "bicubic")
RESIZE_FILTERS = (*ROTATION_FILTERS, "box", "hamming", "lanczos", "opencv")


def checked_filters(
    resample: str | Mapping[str, str],
    sources: Sequence[str],
    masks: Collection[str],
    known: Sequence[str],
) -> dict[str, str]:
    """Turn one filter's name, or a name for each source, into the latter. Masks get nearest."""
    pillow()
    filters = dict(resample) if isinstance(resample, Mapping) else dict.fromkeys(sources, resample)
    if {*filters, *masks} != set(sources):
        raise ValueError(f"resample must name a filter for each of {sources}, not {resample}.")
    for name in filters.values():
        if str(name).lower() not in known:
            raise ValueError(f"Unknown resampling filter {name!r}: choose from {known}.")
        if name.lower() == "opencv":
            _opencv()
    for mask in masks:
        if isinstance(resample, Mapping) and filters.get(mask, "nearest").lower() != "nearest":
            raise ValueError(f"Source {mask!r} is a mask, so its filter can only be 'nearest'.")
        filters[mask] = "nearest"
    return {source: filters[source].lower() for source in sources}


def _opencv() -> Any:
    return require("cv2", "opencv", "resample='opencv'")


def resized(image: Array, height: int, width: int, resample: str) -> Array:
    if resample == "opencv":
        return _resized_by_opencv(image, height, width)
    return _resampled(image, resample, lambda picture, how: picture.resize((width, height), how))


def resized_picture(picture: Any, height: int, width: int, resample: str) -> Array:
    """Give what `resized` makes of an RGB or grey image's array."""
    if resample == "opencv":
        return _resized_by_opencv(array_of(picture), height, width)
    return array_of(picture.resize((width, height), pillow().Resampling[resample.upper()]))


def _planes(image: Array) -> Array:
    if np.ma.isMaskedArray(image):
        raise TypeError("Resampling would lose a masked array's mask: fill the array first.")
    return image if image.ndim == 3 else image[np.newaxis]


def _resized_by_opencv(image: Array, height: int, width: int) -> Array:
    planes, resize = _planes(image), _opencv().resize
    if image.dtype != np.uint8:
        planes = planes.astype(np.float32)
    result = np.empty((len(planes), height, width), planes.dtype)
    for plane, out in zip(planes, result, strict=True):
        resize(plane, (width, height), out)
    result = result if image.dtype == np.uint8 else _rounded(result, image)
    return result if image.ndim == 3 else result[0]


def rotated(image: Array, degrees: float, resample: str) -> Array:
    return _resampled(image, resample, lambda picture, how: picture.rotate(degrees, how))


def _resampled(image: Array, resample: str, operation: Callable[[Any, Any], Any]) -> Array:
    planes, how = _planes(image), pillow().Resampling[resample.upper()]

    def apply(plane: Array) -> Array:
        return np.asarray(operation(picture_of(plane[np.newaxis]), how))

    if image.dtype == np.uint8 and len(planes) == 3:
        # Only for three: Pillow takes a second or fourth channel for alpha, and weighs by it.
        result = array_of(operation(picture_of(planes), how))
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
