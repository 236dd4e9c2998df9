"""Random changes of colour."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fuel_stream.core.randomness import resolve_seed
from fuel_stream.core.values import Array
from fuel_stream.streams import AbstractDataStream
from fuel_stream.transformers.image.augmenting import RandomImageTransformer
from fuel_stream.transformers.image.base import checked_range
from fuel_stream.transformers.image.loading import array_of, picture_of, pillow

# Each setting, with Pillow's class for it and the value that changes nothing.
_SETTINGS = (
    ("brightness", "Brightness", 1),
    ("contrast", "Contrast", 1),
    ("saturation", "Color", 1),
    ("hue", None, 0),
)


class ColorJitter(RandomImageTransformer):
    """Change each picture's brightness, contrast, saturation and hue, in a random order.

    Pictures are uint8, with 3 channels or 1. The chosen sources of an example share the draws.
    Masks are left as they are.

    Parameters
    ----------
    data_stream, **kwargs
        As for `SourcewiseTransformer`; ``which_sources`` chooses the sources.
    brightness, contrast, saturation
        A number `n` draws a factor between ``max(0, 1 - n)`` and ``1 + n``. A pair gives the
        least and the most factor outright.
    hue
        The most to turn the colour wheel either way, up to 0.5 of a turn; or the least and most.
    seed
        None means ``config.default_seed``.
    """

    # A plane without channels is likely to be a mask, whose values must stay.
    _ranks = (3,)
    _how_to_alter = "name the pictures in which_sources"

    def __init__(
        self,
        data_stream: AbstractDataStream,
        brightness: float | Iterable[float] = 0,
        contrast: float | Iterable[float] = 0,
        saturation: float | Iterable[float] = 0,
        hue: float | Iterable[float] = 0,
        *,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_stream, None, resolve_seed(seed), **kwargs)
        pillow()
        self.which_sources = [name for name in self.which_sources if name not in self._masks]
        self._altered = frozenset(() if self._are_named else self.which_sources)
        self.brightness = _factors(brightness, "brightness")
        self.contrast = _factors(contrast, "contrast")
        self.saturation = _factors(saturation, "saturation")
        self.hue = checked_range(
            hue if isinstance(hue, Iterable) else (-hue, hue), "hue", -0.5, 0.5
        )

    def _changed(self, images: Sequence[Array], name: str) -> list[Array]:
        draws = self._generator().random((len(images), 2, len(_SETTINGS)))
        pairs = zip(images, draws, strict=True)
        return [self._jittered(image, name, *numbers) for image, numbers in pairs]

    def _jittered(self, image: Array, name: str, amounts: Array, turns: Array) -> Array:
        if image.dtype != np.uint8 or len(image) not in (1, 3) or np.ma.isMaskedArray(image):
            raise ValueError(
                f"ColorJitter needs plain uint8 arrays with 3 channels or 1, but source {name!r} "
                f"has {image.dtype} of shape {image.shape}. Put it before Cast and Normalize, and "
                "choose the sources with which_sources."
            )
        picture = picture_of(image)
        for index in turns.argsort().tolist():
            setting, enhancer, neutral = _SETTINGS[index]
            least, most = getattr(self, setting)
            if (amount := least + (most - least) * float(amounts[index])) == neutral:
                continue
            if enhancer:
                picture = getattr(pillow("ImageEnhance"), enhancer)(picture).enhance(amount)
            elif picture.mode == "RGB":
                picture = _turned(picture, amount)
        return array_of(picture)


def _factors(spread: float | Iterable[float], name: str) -> tuple[float, float]:
    if isinstance(spread, Iterable):
        return checked_range(spread, name)
    if not 0 <= spread < math.inf:
        raise ValueError(f"{name} must be 0 or more, not {spread}.")
    return max(0.0, 1.0 - spread), 1.0 + spread


def _turned(picture: Any, turns: float) -> Any:
    same = list(range(256))
    steps = round(turns * 256) % 256
    return picture.convert("HSV").point(same[steps:] + same[:steps] + 2 * same).convert("RGB")
