"""What the geometric transformers share: checking pictures, and keeping a batch's form."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from fuel_stream.core.labels import Labels
from fuel_stream.core.spec import SourceSpec
from fuel_stream.core.values import Array, is_object_array, object_array, whole_number
from fuel_stream.transformers.image.decoding import IMAGE_AXES
from fuel_stream.transformers.sourcewise import ExpectsAxisLabels, SourcewiseTransformer

Size: TypeAlias = tuple[int, int]

PLANE_LABELS = (("height", "width"), ("y", "x"))


def checked_size(size: int | Iterable[int], name: str) -> Size:
    """Turn a ``(height, width)`` pair, or the side of a square, into a pair."""
    sides = tuple(size) if isinstance(size, Iterable) else (size, size)
    if len(sides) != 2:
        raise ValueError(f"{name} must be (height, width), not {size!r}.")
    return whole_number(sides[0], name), whole_number(sides[1], name)


def is_dense(batch: Any) -> bool:
    return isinstance(batch, np.ndarray) and not is_object_array(batch)


def in_form_of(batch: Any, images: list[Array]) -> Any:
    """Put same-sized results in the kind of container that `batch` is."""
    if is_dense(batch):
        return np.stack(images) if images else batch
    return object_array(images) if is_object_array(batch) else images


class ImageTransformer(SourcewiseTransformer, ExpectsAxisLabels):
    """A transformer that moves pixels within the last two axes, and keeps dtype and labels."""

    _ranks: tuple[int, ...] = (2, 3)
    _rank_error: type[Exception] = ValueError

    def _checked_image(self, image: Any, name: str) -> Array:
        if not isinstance(image, np.ndarray) or image.ndim not in self._ranks:
            kind = f"shape {image.shape}" if hasattr(image, "shape") else type(image).__name__
            forms = " or ".join(f"({', '.join(IMAGE_AXES[-rank:])})" for rank in self._ranks)
            raise self._rank_error(
                f"{self.stage_name} needs {forms} arrays, but an example of source {name!r} has "
                f"{kind}. Choose the sources with which_sources, and decode files with "
                "ImagesFromBytes."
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
        expected = ("batch", *IMAGE_AXES) if self.produces_batches else IMAGE_AXES
        self.verify_axis_labels(actual if fits else expected, actual, name)

    def _room(self, shape: Sequence[int], window: Size, name: str) -> Size:
        """Give the largest offsets at which a window still lies inside a picture."""
        room = shape[-2] - window[0], shape[-1] - window[1]
        if min(room) < 0:
            raise ValueError(
                f"{self.stage_name} cannot cut a window of {window} from a picture of "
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


def window_at(images: Array, top: int, left: int, size: Size) -> Array:
    return images[..., top : top + size[0], left : left + size[1]]
