"""The random crop that image classifiers are usually trained with."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

from fuel_stream.core.declarations import EpochState
from fuel_stream.core.randomness import resolve_seed
from fuel_stream.core.values import Array, Item, stack
from fuel_stream.streams import AbstractDataStream
from fuel_stream.streams.ranks import stage_rng
from fuel_stream.transformers.base import Seeded
from fuel_stream.transformers.image.base import Size, checked_range, checked_size
from fuel_stream.transformers.image.decoding import Receiver
from fuel_stream.transformers.image.handover import Decoded, TakesPillowImages
from fuel_stream.transformers.image.resampling import (
    RESIZE_FILTERS,
    resized,
    resized_picture,
)
from fuel_stream.transformers.image.windows import window_at

_TRIES = 10


class RandomResizedCrop(Seeded, TakesPillowImages):
    """Cut a window of random size and proportions from each picture, and scale it to one shape.

    A batch becomes one array. All the sources of an example show the same part, even at
    different resolutions. If ten windows in a row do not fit, the middle is taken.

    Parameters
    ----------
    data_stream, **kwargs
        As for `SourcewiseTransformer`; ``which_sources`` chooses the sources.
    shape
        The result's ``(height, width)``, or the side of a square.
    scale
        The least and the most of the picture's area that the window covers.
    ratio
        The least and the most of the window's width over its height.
    resample
        As for `Resize`.
    seed
        None means ``config.default_seed``.
    """

    stateless = True
    # For each example of the present item: its first source's size, and the window in that.
    _windows: EpochState[Sequence[tuple[Size, tuple[int, ...]]]] = ()

    def __init__(
        self,
        data_stream: AbstractDataStream,
        shape: int | Iterable[int],
        scale: Iterable[float] = (0.08, 1.0),
        ratio: Iterable[float] = (3 / 4, 4 / 3),
        *,
        resample: str | Mapping[str, str] = "bilinear",
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_stream, **kwargs)
        self.shape = checked_size(shape, "shape")
        self.scale, self.ratio = checked_range(scale, "scale", 0, 1), checked_range(ratio, "ratio")
        if not (self.scale[1] and self.ratio[0]):
            raise ValueError(f"scale and ratio must be above 0, not {scale} and {ratio}.")
        self.resample = self._filters(resample, RESIZE_FILTERS)
        self.seed = resolve_seed(seed)

    def _receiver(self, name: str) -> Receiver:
        if name != self.which_sources[0]:
            return Receiver(_kept)
        choose = partial(_window, self.scale, self.ratio)
        rng = stage_rng(self, self.child_epoch_iterator.position)
        cutter = _Cutter(choose, rng, self.shape, self.resample[name])
        return Receiver(cutter.cut, cutter.rows_needed)

    def _apply_sourcewise(self, data: Item, hook: Any) -> Item:
        for name in self.which_sources[:1]:
            value = data[self.data_stream.sources.index(name)]
            images = value if self.stage_is_batched else [value]
            sizes = [self._size_of(image, name) for image in images]
            draws = self._item_rng().random((len(sizes), _TRIES, 4)).tolist()
            windows = map(partial(_window, self.scale, self.ratio), sizes, draws)
            self._windows = list(zip(sizes, windows, strict=True))
        return super()._apply_sourcewise(data, hook)

    def _size_of(self, image: Any, name: str) -> Size:
        if not isinstance(image, Decoded):
            self._checked_image(image, name)
        if 0 in image.shape:
            raise ValueError(f"Source {name!r} holds an empty picture: {image.shape}.")
        return image.shape[-2], image.shape[-1]

    def transform_source_example(self, source_example: Any, source_name: str) -> Array:
        return self._cut(source_example, source_name, *self._windows[0])

    def transform_source_batch(self, source_batch: Any, source_name: str) -> Any:
        pairs = zip(source_batch, self._windows, strict=True)
        images = [self._cut(image, source_name, *window) for image, window in pairs]
        return stack(images) if images else images

    def _cut(self, image: Any, name: str, drawn_for: Size, window: tuple[int, ...]) -> Array:
        if (size := self._size_of(image, name)) != drawn_for:
            window = self._scaled(window, drawn_for, size)
        if isinstance(image, Decoded):
            if window in image.resized:
                return image.resized[window]
            return resized_picture(image.window(*window), *self.shape, self.resample[name])
        top, left, height, width = window
        part = window_at(image, top, left, (height, width))
        return resized(part, *self.shape, self.resample[name])

    def _scaled(self, window: tuple[int, ...], old: Size, new: Size) -> tuple[int, ...]:
        """Give the same window in a picture of another resolution."""
        # Each side may have been rounded by a pixel.
        if abs(old[0] * new[1] - old[1] * new[0]) > max(*old, *new):
            raise ValueError(
                f"One window cannot keep the sources {self.which_sources} aligned, as their "
                f"proportions differ: {old} and {new}. Crop each in a stage of its own."
            )
        corner, sides = [], []
        for start, side, before, after in zip(window[:2], window[2:], old, new, strict=True):
            corner.append(min(round(start * after / before), after - 1))
            sides.append(max(round((start + side) * after / before) - corner[-1], 1))
        return *corner, *sides

    def _new_size(self, height: int | None, width: int | None) -> Size:
        return self.shape


def _window(
    scale: Sequence[float], ratios: Sequence[float], size: Size, draws: list[list[float]]
) -> tuple[int, ...]:
    """Choose a top, a left, a height and a width, given four uniform numbers for each try."""
    (least, most), (narrowest, widest) = scale, ratios
    for for_area, for_ratio, down, across in draws:
        area = size[0] * size[1] * (least + (most - least) * for_area)
        ratio = narrowest * (widest / narrowest) ** for_ratio
        height, width = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if 0 < height <= size[0] and 0 < width <= size[1]:
            top, left = down * (size[0] - height + 1), across * (size[1] - width + 1)
            return int(top), int(left), height, width
    height = max(1, min(size[0], round(size[1] / narrowest)))
    width = max(1, min(size[1], round(size[0] * widest)))
    return (size[0] - height) // 2, (size[1] - width) // 2, height, width


def _kept(picture: Any, *_: Any) -> Decoded:
    return Decoded(picture, lambda: picture)


class _Cutter:
    """Crops each picture as it is decoded, so that a batch never holds it at full size.

    If an earlier picture is dropped, the windows shift, and later pictures are decoded again.
    """

    def __init__(
        self, choose: Callable[..., tuple[int, ...]], rng: Any, shape: Size, resample: str
    ) -> None:
        self._choose, self._rng, self._shape, self._resample = choose, rng, shape, resample

    @cached_property
    def _draws(self) -> Any:
        """The random numbers for the picture that is being decoded."""
        return self._rng.random((_TRIES, 4)).tolist()

    def rows_needed(self, size: Size) -> int:
        top, _, height, _ = self._choose(size, self._draws)
        return top + height

    def cut(self, picture: Any, decode: Callable[[], Any]) -> Decoded:
        result = Decoded(picture, decode)
        window = self._choose(result.shape[1:], self._draws)
        del self._draws
        part = _kept(picture).window(*window)
        result.resized[window] = resized_picture(part, *self._shape, self._resample)
        return result
