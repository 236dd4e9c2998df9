"""Transformers that bring pictures to a size."""

import math
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from fuel_stream.core.declarations import left_out
from fuel_stream.core.values import Array, stack, whole_number
from fuel_stream.streams import AbstractDataStream
from fuel_stream.transformers.image.base import (
    ImageTransformer,
    Size,
    checked_size,
    is_dense,
)
from fuel_stream.transformers.image.decoding import Receiver
from fuel_stream.transformers.image.handover import TakesPillowImages
from fuel_stream.transformers.image.loading import MAX_PIXELS, array_of
from fuel_stream.transformers.image.resampling import (
    RESIZE_FILTERS,
    resized,
    resized_picture,
)
from fuel_stream.transformers.image.windows import window_at


class _Rescaling(ImageTransformer):
    """Resamples each picture to its `_new_size`."""

    stateless = True
    max_pixels: int = MAX_PIXELS

    def __init__(
        self,
        data_stream: AbstractDataStream,
        resample: str | Mapping[str, str],
        max_pixels: int,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_stream, **kwargs)
        self.max_pixels = whole_number(max_pixels, "max_pixels")
        self.resample = self._filters(resample, RESIZE_FILTERS)

    def _fingerprint(self) -> dict[str, Any]:
        return super()._fingerprint() | left_out("max_pixels")

    def transform_source_example(self, source_example: Any, source_name: str) -> Array:
        image = self._checked_image(source_example, source_name)
        if not image.size:
            raise ValueError(f"Source {source_name!r} holds an empty picture: {image.shape}.")
        size: Any = self._new_size(*image.shape[-2:])
        if size == image.shape[-2:]:
            return image
        # The limit applies only where keeping the proportions enlarges a picture.
        is_fixed = None not in self._new_size(None, None)
        if not is_fixed and math.prod(size) > max(self.max_pixels, math.prod(image.shape[-2:])):
            raise ValueError(
                f"{self.stage_title} would enlarge a picture in source {source_name!r} from "
                f"{image.shape[-2:]} to {size}, past the limit of {self.max_pixels:,} pixels. "
                "Filter such pictures out, Resize to a (height, width), or raise max_pixels."
            )
        return resized(image, size[0], size[1], self.resample[source_name])

    def transform_source_batch(self, source_batch: Any, source_name: str) -> Any:
        images = [self.transform_source_example(image, source_name) for image in source_batch]
        return self._joined(images)

    def _joined(self, images: list[Array]) -> Any:
        return images


class MinimumImageDimensions(_Rescaling):
    """Enlarge small pictures, keeping their proportions; a batch becomes a list.

    Parameters
    ----------
    data_stream, **kwargs
        As for `SourcewiseTransformer`; ``which_sources`` chooses the sources.
    minimum_shape
        The least ``(height, width)``.
    resample, max_pixels
        As for `Resize`.
    """

    _rank_error = NotImplementedError

    def __init__(
        self,
        data_stream: AbstractDataStream,
        minimum_shape: int | Iterable[int],
        resample: str | Mapping[str, str] = "nearest",
        *,
        max_pixels: int = MAX_PIXELS,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_stream, resample, max_pixels, **kwargs)
        self.minimum_shape = checked_size(minimum_shape, "minimum_shape")

    def _new_size(self, height: int | None, width: int | None) -> tuple[int | None, int | None]:
        if not height or not width:
            return None, None
        factor = max(self.minimum_shape[0] / height, self.minimum_shape[1] / width, 1)
        return math.ceil(height * factor), math.ceil(width * factor)


class Resize(_Rescaling, TakesPillowImages):
    """Scale pictures to a size. A batch whose pictures then have one shape becomes one array.

    The dtype is kept. Any but uint8 is interpolated in float32, except by ``'nearest'``, which
    is exact.

    Parameters
    ----------
    data_stream, **kwargs
        As for `SourcewiseTransformer`; ``which_sources`` chooses the sources.
    shape
        ``(height, width)``, or one number: the shorter side, with the proportions kept.
    resample
        ``'nearest'``, ``'bilinear'``, ``'bicubic'``, ``'box'``, ``'hamming'`` or ``'lanczos'``;
        or a dict with one for each source. A declared mask always gets ``'nearest'``.
        ``'opencv'`` is OpenCV's bilinear filter: several times as fast, but it does not smooth,
        so shrinking to less than half makes edges jagged.
    max_pixels
        Keeping the proportions makes a thin strip huge. Past this size, that raises `ValueError`.
    """

    def __init__(
        self,
        data_stream: AbstractDataStream,
        shape: int | Iterable[int],
        resample: str | Mapping[str, str] = "bilinear",
        *,
        max_pixels: int = MAX_PIXELS,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_stream, resample, max_pixels, **kwargs)
        self.shape: int | Size = (
            checked_size(shape, "shape")
            if isinstance(shape, Iterable)
            else whole_number(shape, "shape")
        )

    def _new_size(self, height: int | None, width: int | None) -> tuple[int | None, int | None]:
        if not height or not width:
            return self.shape if isinstance(self.shape, tuple) else (None, None)
        return _size_for(self.shape, height, width)

    def _receiver(self, name: str) -> Receiver:
        return Receiver(partial(_shrunk, self.shape, self.resample[name]))

    def _joined(self, images: list[Array]) -> Any:
        return stack(images) if images else images


def _size_for(shape: int | Size, height: int, width: int) -> Size:
    if isinstance(shape, tuple):
        return shape
    shorter = min(height, width)
    return height * shape // shorter, width * shape // shorter


def _shrunk(shape: int | Size, resample: str, picture: Any, _: Any) -> Array:
    """Shrink a picture as soon as it is decoded, so that a batch never holds it at full size."""
    height, width = _size_for(shape, picture.height, picture.width)
    if height * width >= picture.height * picture.width:
        return array_of(picture)  # Resize checks the limit before it enlarges.
    return resized_picture(picture, height, width, resample)


class CenterCrop(ImageTransformer):
    """Cut a window from the middle of each picture; a batch becomes one array.

    Where the margin is odd, the extra pixel is cut from the bottom or the right.

    Parameters
    ----------
    data_stream, **kwargs
        As for `SourcewiseTransformer`; ``which_sources`` chooses the sources.
    window_shape
        ``(height, width)``, or the side of a square. A smaller picture raises `ValueError`.
    """

    stateless = True

    def __init__(
        self, data_stream: AbstractDataStream, window_shape: int | Iterable[int], **kwargs: Any
    ) -> None:
        super().__init__(data_stream, **kwargs)
        self.window_shape = checked_size(window_shape, "window_shape")

    def _check_together(self, examples: Mapping[str, Any]) -> None:
        super()._check_together(examples)
        if self._masks:
            self._check_one_size(examples)

    def transform_source_example(self, source_example: Any, source_name: str) -> Array:
        return self._middle(self._checked_image(source_example, source_name), source_name).copy()

    def transform_source_batch(self, source_batch: Any, source_name: str) -> Any:
        images = self._checked_images(source_batch, source_name)
        if isinstance(images, np.ndarray) and is_dense(images):
            return self._middle(images, source_name).copy()
        return stack([self._middle(image, source_name) for image in images]) if len(images) else []

    def _middle(self, images: Array, name: str) -> Array:
        down, across = self._room(images.shape, self.window_shape, name)
        return window_at(images, down // 2, across // 2, self.window_shape)

    def _new_size(self, height: int | None, width: int | None) -> Size:
        return self.window_shape
