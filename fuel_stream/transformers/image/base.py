"""What the stages that take pictures share: checking their arguments and their input."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn, TypeAlias

import numpy as np

from fuel_stream.core.failures import never_skip
from fuel_stream.core.labels import Labels
from fuel_stream.core.spec import SourceSpec, declared_spec, masks_in
from fuel_stream.core.values import Array, Item, is_object_array, whole_number
from fuel_stream.streams import AbstractDataStream
from fuel_stream.transformers.image.decoding import IMAGE_AXES
from fuel_stream.transformers.image.resampling import checked_filters
from fuel_stream.transformers.sourcewise import (
    ExpectsAxisLabels,
    SourcewiseTransformer,
    default_sources,
)

Size: TypeAlias = tuple[int, int]

PLANE_LABELS = (("height", "width"), ("y", "x"))
# Boxes and keypoints have at most this many numbers in a row.
_TABLE_COLUMNS = 8
_MOST_COLOURS = 4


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


def _is_table(shape: tuple[int, ...], picture: tuple[int, ...], is_named: bool) -> bool:
    """Tell an array that fits neither the picture beside it nor a scaled mask of that."""
    height, width = picture[-2:]
    if shape[-1] <= _TABLE_COLUMNS:
        return shape[-2:] != (height, width)
    is_unlike = abs(shape[0] * width - shape[1] * height) > height + width
    return not is_named and len(shape) == 2 and is_unlike


def _is_label(spec: SourceSpec) -> bool:
    """Tell text, single numbers and vectors of classes. Any other vector may be a box."""
    if spec.dtype is str:
        return True
    if spec.dtype is object or spec.dtype is bytes or spec.shape is None or len(spec.shape) > 1:
        return False
    are_classes = spec.categories is not None or spec.axis_labels == ("class",)
    return are_classes or spec.shape in ((), (1,))


def _may_be_mask(image: Any) -> bool:
    is_float = isinstance(image, np.ndarray) and image.dtype.kind == "f"
    return len(image.shape) == 2 or (image.shape[0] == 1 and not is_float)


class ImageTransformer(SourcewiseTransformer, ExpectsAxisLabels):
    """A stage that takes pictures in the last two axes. By default it keeps dtype and labels.

    By default, text, single numbers and vectors of classes are left alone. A source is a mask if
    its spec says so, and a picture if its labels do. Any other is taken for a picture unless its
    shape casts doubt on that, which raises.
    """

    _ranks: tuple[int, ...] = (2, 3)
    _rank_error: type[Exception] = ValueError
    # The sources whose values the stage would change although the user has not singled them out.
    _altered: frozenset[str] = frozenset()
    _how_to_alter = "name the filter of each source in a dict for resample"

    def __init__(self, data_stream: AbstractDataStream, **kwargs: Any) -> None:
        super().__init__(data_stream, **kwargs)
        self._are_named = kwargs.get("which_sources") is not None
        if not self._are_named:
            self.which_sources = default_sources(self, _is_label)
        self._masks = masks_in(declared_spec(data_stream)).intersection(self.which_sources)

    def _filters(self, resample: str | Mapping[str, str], known: Sequence[str]) -> dict[str, str]:
        """Give each source's filter."""
        filters = checked_filters(resample, self.which_sources, self._masks, known)
        if not isinstance(resample, Mapping):
            self._altered = frozenset(name for name in filters if filters[name] != "nearest")
        return filters

    def _apply_sourcewise(self, data: Item, hook: Any) -> Item:
        if len(self.which_sources) > 1:
            pairs = zip(self.data_stream.sources, data, strict=False)
            examples = {
                name: value if self.stage_is_batched else [value]
                for name, value in pairs
                if name in self.which_sources
            }
            self._check_together(examples)
        return super()._apply_sourcewise(data, hook)

    def _check_together(self, examples: Mapping[str, Any]) -> None:
        """Refuse a source that, beside the others, looks like coordinates or an undeclared mask."""
        firsts: dict[str, Any] = {
            n: next(iter(own), None) for n, own in examples.items() if np.iterable(own)
        }
        images = {n: i for n, i in firsts.items() if len(getattr(i, "shape", ())) in (2, 3)}
        shapes = [image.shape for image in images.values()]
        picture = max(shapes, key=lambda s: (s[-1] > _TABLE_COLUMNS, len(s), s[-1]), default=())
        has_colour = not all(map(_may_be_mask, images.values()))
        for name, image in images.items():
            if name in self._masks:
                continue
            if _is_table(image.shape, picture, self._are_named) and not self._labels_of(name):
                self._refuse(
                    name,
                    image,
                    "it looks like boxes or keypoints, which this stage would scramble. Leave it "
                    "out of which_sources, and move coordinates with their picture in a "
                    "RandomMapping. If it is a picture, give it axis_labels.",
                )
            if name in self._altered and has_colour and _may_be_mask(image):
                self._refuse(
                    name,
                    image,
                    "it may be a mask, whose class ids this stage would change. If so, declare it "
                    "with SourceSpec(role='mask') or ImagesFromBytes(masks=). If not, "
                    f"{self._how_to_alter}.",
                )

    def _check_one_size(self, examples: Mapping[str, Any]) -> None:
        """Refuse to cut one window from sources whose sizes differ."""
        checked = [self._checked_images(own, name) for name, own in examples.items()]
        for images in zip(*checked, strict=True):
            if len(sizes := {image.shape[-2:] for image in images}) > 1:
                raise ValueError(
                    f"One window cannot keep the sources {self.which_sources} aligned, as their "
                    f"sizes differ: {sorted(sizes)}. Resize them alike, or crop each in a stage "
                    "of its own."
                )

    def _refuse(self, name: str, image: Any, reason: str) -> NoReturn:
        error = ValueError(
            f"{self.stage_title} cannot take source {name!r}, of shape {image.shape}, for a "
            f"picture: {reason}"
        )
        never_skip(error)
        raise error

    def _labels_of(self, name: str) -> Any:
        return (self.data_stream.axis_labels or {}).get(name)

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
        is_last_shortest = image.ndim == 3 and image.shape[2] < min(image.shape[:2])
        if is_last_shortest and len(image) > _MOST_COLOURS and not self._labels_of(name):
            self._refuse(
                name,
                image,
                "its channels seem to come last. Put Transpose with the axes (2, 0, 1) before "
                f"this stage, or give the source the axis_labels {IMAGE_AXES} if they come first.",
            )
        return image

    def _checked_images(self, batch: Any, name: str) -> Sequence[Array]:
        for image in batch[:1] if is_dense(batch) else batch:
            self._checked_image(image, name)
        images: Sequence[Array] = batch
        return images

    def _check_labels(self, name: str) -> None:
        if name in vars(self).get("_verified", ()):
            return
        actual = self._labels_of(name)
        expected = ("batch", *IMAGE_AXES) if self.stage_is_batched else IMAGE_AXES
        if actual is None or tuple(actual[-2:]) in PLANE_LABELS:
            actual = expected
        self.verify_axis_labels(expected, actual, name)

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
        shape = None
        if spec.shape is not None and len(spec.shape) in self._ranks:
            shape = (*spec.shape[:-2], *self._new_size(*spec.shape[-2:]))
        return replace(spec, shape=shape).with_names(spec.categories)

    def _passed_labels(self, labels: Labels) -> Labels:
        return labels
