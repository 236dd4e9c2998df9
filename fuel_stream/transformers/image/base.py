"""What the stages that take pictures share: checking their arguments and their input."""

import math
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from fuel_stream.core.declarations import EpochState
from fuel_stream.core.labels import Labels
from fuel_stream.core.spec import SourceSpec
from fuel_stream.core.values import Array, Item, is_object_array, whole_number
from fuel_stream.streams import AbstractDataStream
from fuel_stream.transformers.image.decoding import IMAGE_AXES
from fuel_stream.transformers.sourcewise import ExpectsAxisLabels, SourcewiseTransformer

Size: TypeAlias = tuple[int, int]

PLANE_LABELS = (("height", "width"), ("y", "x"))
# Boxes and keypoints have at most this many numbers in a row.
_TABLE_COLUMNS = 8


def checked_size(size: int | Iterable[int], name: str) -> Size:
    """Turn a ``(height, width)`` pair, or the side of a square, into a pair."""
    sides = tuple(size) if isinstance(size, Iterable) else (size, size)
    if len(sides) != 2:
        raise ValueError(f"{name} must be (height, width), not {size!r}.")
    return whole_number(sides[0], name), whole_number(sides[1], name)


def checked_range(
    pair: Iterable[float], name: str, lowest: float = 0, highest: float = math.inf
) -> tuple[float, float]:
    ends = tuple(pair) if isinstance(pair, Iterable) else ()
    if len(ends) != 2 or not lowest <= ends[0] <= ends[1] <= highest or math.isinf(ends[1]):
        raise ValueError(
            f"{name} must be (least, most), in that order and within [{lowest}, {highest}], "
            f"not {pair!r}."
        )
    return float(ends[0]), float(ends[1])


def is_dense(batch: Any) -> bool:
    return isinstance(batch, np.ndarray) and not is_object_array(batch)


def _tables_among(shapes: dict[str, tuple[int, ...]]) -> list[str]:
    """Name the sources that fit neither the likeliest picture nor a scaled mask of it."""
    if not shapes:
        return []
    picture = max(shapes.values(), key=lambda s: (s[-1] > _TABLE_COLUMNS, len(s), s[-1]))
    height, width = picture[-2:]

    def is_table(shape: tuple[int, ...]) -> bool:
        if shape[-1] <= _TABLE_COLUMNS:
            return shape[-2:] != (height, width)
        return len(shape) == 2 and abs(shape[0] * width - shape[1] * height) > height + width

    return [name for name, shape in shapes.items() if is_table(shape)]


class ImageTransformer(SourcewiseTransformer, ExpectsAxisLabels):
    """A stage that takes pictures in the last two axes. By default it keeps dtype and labels."""

    _ranks: tuple[int, ...] = (2, 3)
    _rank_error: type[Exception] = ValueError
    _must_check_sources: EpochState[bool] = False

    def __init__(self, data_stream: AbstractDataStream, **kwargs: Any) -> None:
        super().__init__(data_stream, **kwargs)
        self._must_check_sources = kwargs.get("which_sources") is None

    def _apply_sourcewise(self, data: Item, hook: Any) -> Item:
        if self._must_check_sources:
            self._warn_of_tables(data)
            self._must_check_sources = False
        return super()._apply_sourcewise(data, hook)

    def _warn_of_tables(self, data: Item) -> None:
        """Warn of sources that were chosen only by default, and do not look like pictures."""
        shapes = {}
        for name, value in zip(self.data_stream.sources, data, strict=False):
            if self.stage_is_batched:
                value = next(iter(value), None) if np.iterable(value) else None
            is_array = isinstance(value, np.ndarray) and value.ndim in self._ranks
            if is_array and name in self.which_sources:
                shapes[name] = value.shape
        for name in _tables_among(shapes):
            if name not in (self.data_stream.axis_labels or {}):
                warnings.warn(
                    f"{self.stage_title} treats source {name!r}, of shape {shapes[name]}, as a "
                    "picture, which scrambles boxes, keypoints and the like. Name the pictures "
                    "in which_sources, and move coordinates with them in a RandomMapping.",
                    stacklevel=2,
                )

    def _checked_image(self, image: Any, name: str) -> Array:
        if not isinstance(image, np.ndarray) or image.ndim not in self._ranks:
            is_array = isinstance(image, np.ndarray | np.generic)
            kind = f"shape {image.shape}" if is_array else type(image).__name__
            forms = " or ".join(f"({', '.join(IMAGE_AXES[-rank:])})" for rank in self._ranks)
            raise self._rank_error(
                f"{self.stage_title} needs {forms} arrays, but an example of source {name!r} has "
                f"{kind}. Choose the sources with which_sources, decode files with "
                "ImagesFromBytes, and turn tensors into NumPy arrays."
            )
        self._check_labels(name)
        return image

    def _checked_images(self, batch: Any, name: str) -> Sequence[Array]:
        for image in batch[:1] if is_dense(batch) else batch:
            self._checked_image(image, name)
        images: Sequence[Array] = batch
        return images

    def _check_labels(self, name: str) -> None:
        if name in vars(self).get("_verified", ()):
            return
        actual: Any = (self.data_stream.axis_labels or {}).get(name)
        fits = actual is not None and tuple(actual[-2:]) in PLANE_LABELS
        expected = ("batch", *IMAGE_AXES) if self.stage_is_batched else IMAGE_AXES
        self.verify_axis_labels(actual if fits else expected, actual, name)

    def _room(self, shape: Sequence[int], window: Size, name: str) -> Size:
        """Give the largest offsets at which a window still lies inside a picture."""
        room = shape[-2] - window[0], shape[-1] - window[1]
        if min(room) < 0:
            raise ValueError(
                f"{self.stage_title} cannot cut a window of {window} from a picture of "
                f"{tuple(shape[-2:])} in source {name!r}. Put MinimumImageDimensions or Resize "
                "before it."
            )
        return room

    def _new_size(self, height: int | None, width: int | None) -> tuple[int | None, int | None]:
        """Give the size that a picture comes out with; None stands for a side that varies."""
        return height, width

    def _source_spec(self, spec: SourceSpec, name: str) -> SourceSpec:
        if spec.shape is None or len(spec.shape) not in self._ranks:
            return replace(spec, shape=None)
        return replace(spec, shape=(*spec.shape[:-2], *self._new_size(*spec.shape[-2:])))

    def _passed_labels(self, labels: Labels) -> Labels:
        return labels
