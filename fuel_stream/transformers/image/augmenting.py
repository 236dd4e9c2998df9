"""Random geometric transformers."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from fuel_stream.config_parser import config
from fuel_stream.core.declarations import EpochState
from fuel_stream.core.randomness import resolve_seed
from fuel_stream.core.values import Array, Item, is_object_array, object_array
from fuel_stream.streams import AbstractDataStream
from fuel_stream.streams.stage import Kind
from fuel_stream.transformers.base import Seeded
from fuel_stream.transformers.image.base import (
    ImageTransformer,
    Size,
    checked_size,
    is_dense,
)
from fuel_stream.transformers.image.resampling import ROTATION_FILTERS, rotated
from fuel_stream.transformers.image.windows import (
    cropped,
    flip_in_place,
    flipped,
    mirrored,
    window_at,
)


class RandomImageTransformer(Seeded, ImageTransformer):
    """Draws from Fuel's one running generator, or, given a seed, from each item's own."""

    stage_kind = Kind.MAP
    # The present item's draws, by the sizes of the pictures that they were made for.
    _draws: EpochState[dict[Any, Any] | None] = None

    def __init__(
        self,
        data_stream: AbstractDataStream,
        rng: "np.random.RandomState | None",
        seed: int | None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_stream, **kwargs)
        if rng is not None and seed is not None:
            raise ValueError(f"{self.stage_title} takes rng or seed, not both.")
        if rng is not None and not isinstance(rng, np.random.RandomState):
            raise TypeError(f"rng must be a numpy.random.RandomState, not {rng!r}. Or pass seed=.")
        self.seed = None if seed is None else resolve_seed(seed)
        self.rng = rng
        if seed is None:
            self.rng = rng or np.random.RandomState(config.default_seed)
            if len(self.which_sources) == 1 and not self._masks:
                self._ranks = (3,)  # As in Fuel.

    @property
    def stateless(self) -> bool:  # type: ignore[override]
        return self.seed is not None

    def _fingerprint(self) -> dict[str, Any]:
        # Results with Fuel's generator have changed, but only for several sources.
        is_shared = self.seed is None and len(self.which_sources) > 1
        return super()._fingerprint() | {"shared draws": is_shared or None}

    def _generator(self) -> Any:
        # Each source gets the item's generator anew, and so the same draws.
        return self.rng if self.seed is None else self._item_rng()

    def _apply_sourcewise(self, data: Item, hook: Any) -> Item:
        self._draws = {}
        try:
            return super()._apply_sourcewise(data, hook)
        finally:
            self._draws = None

    def _drawn_once(self, sizes: Iterable[Size], draw: Callable[[Any], Any]) -> Any:
        """Draw for a source, or repeat the draws of the item's earlier source of these sizes."""
        draws, key = {} if self._draws is None else self._draws, tuple(sizes)
        if key not in draws:
            draws[key] = draw(self._generator())
        return draws[key]

    def transform_source_example(self, source_example: Any, source_name: str) -> Array:
        return self._changed([self._checked_image(source_example, source_name)], source_name)[0]

    def transform_source_batch(self, source_batch: Any, source_name: str) -> Any:
        images = self._checked_images(source_batch, source_name)
        if is_dense(source_batch):
            return self._changed_array(source_batch, source_name)
        return self._joined(source_batch, self._changed(images, source_name))

    def _changed(self, images: Sequence[Array], name: str) -> list[Array]:
        """Draw for each picture, and apply the draws."""
        raise NotImplementedError

    def _changed_array(self, batch: Any, name: str) -> Array:
        """Do the same for a batch that is one array."""
        return np.stack(self._changed(batch, name)) if len(batch) else np.asarray(batch)

    def _joined(self, batch: Any, images: list[Array]) -> Any:
        return object_array(images) if is_object_array(batch) else images


class RandomFixedSizeCrop(RandomImageTransformer):
    """Cut a window from a random place in each picture.

    A batch that is one array stays so; any other becomes a list. Sources of one size share each
    draw, so that a picture and its mask stay aligned.

    Parameters
    ----------
    data_stream, **kwargs
        As for `SourcewiseTransformer`; ``which_sources`` chooses the sources.
    window_shape
        ``(height, width)``, or the side of a square. A smaller picture raises `ValueError`.
    rng
        Draw from this one generator, as Fuel does. With neither `rng` nor `seed`, it is
        ``RandomState(config.default_seed)``.
    seed
        Draw from each item's own generator, so that the stage can run in workers.
    """

    def __init__(
        self,
        data_stream: AbstractDataStream,
        window_shape: int | Iterable[int],
        rng: "np.random.RandomState | None" = None,
        *,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_stream, rng, seed, **kwargs)
        self.window_shape = checked_size(window_shape, "window_shape")

    def _check_together(self, examples: Mapping[str, Any]) -> None:
        super()._check_together(examples)
        # Fuel's scripts may crop unrelated pictures in one stage, but those all have channels.
        checked = (self._checked_images(own, name) for name, own in examples.items())
        has_plane = any(len(images) and images[0].ndim == 2 for images in checked)
        if self.seed is not None or self._masks or has_plane:
            self._check_one_size(examples)

    def _draw_offsets(self, count: int, size: Size, source: str) -> Array:
        """Draw a ``(top, left)`` for each picture of a batch that is one array."""
        room = self._room(size, self.window_shape, source)

        def draw(rng: Any) -> Any:
            if self.seed is not None:
                return rng.integers(0, room, (count, 2), endpoint=True)
            # Fuel draws all the lefts first, though for a list it goes picture by picture.
            lefts = rng.randint(0, room[1] + 1, size=count)
            return np.stack([rng.randint(0, room[0] + 1, size=count), lefts], axis=1)

        return np.asarray(self._drawn_once([size] * count, draw))

    def _changed_array(self, batch: Any, name: str) -> Array:
        if not len(batch):
            return window_at(batch, 0, 0, self.window_shape)
        offsets = self._draw_offsets(len(batch), batch.shape[-2:], name)
        return cropped(batch, offsets, self.window_shape)

    def _changed(self, images: Sequence[Array], name: str) -> list[Array]:
        rooms = [self._room(image.shape, self.window_shape, name) for image in images]

        def draw(rng: Any) -> Any:
            if self.seed is not None and rooms:
                return rng.integers(0, rooms, endpoint=True).tolist()
            return [[most and rng.randint(0, most + 1) for most in room] for room in rooms]

        offsets = self._drawn_once((image.shape[-2:] for image in images), draw)
        return [
            window_at(image, top, left, self.window_shape).copy()
            for image, (top, left) in zip(images, offsets, strict=True)
        ]

    def _joined(self, batch: Any, images: list[Array]) -> Any:
        return images

    def _new_size(self, height: int | None, width: int | None) -> Size:
        return self.window_shape


class Random2DRotation(RandomImageTransformer):
    """Rotate each picture about its middle by a random angle, filling the corners with zeros.

    Parameters
    ----------
    data_stream, rng, seed, **kwargs
        As for `RandomFixedSizeCrop`.
    maximum_rotation
        The largest angle either way, in radians, within (0, pi].
    resample
        ``'nearest'``, ``'bilinear'`` or ``'bicubic'``, or a dict with one for each source.
    """

    def __init__(
        self,
        data_stream: AbstractDataStream,
        maximum_rotation: float = math.pi,
        resample: str | Mapping[str, str] = "nearest",
        rng: "np.random.RandomState | None" = None,
        *,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_stream, rng, seed, **kwargs)
        if not 0 < maximum_rotation <= math.pi:
            raise ValueError(
                f"maximum_rotation is in radians and must lie in (0, pi], not {maximum_rotation}."
            )
        # In degrees, as Fuel keeps it.
        self.maximum_rotation = float(np.rad2deg(maximum_rotation))
        self.resample = self._filters(resample, ROTATION_FILTERS)

    def _changed(self, images: Sequence[Array], name: str) -> list[Array]:
        most = self.maximum_rotation
        # A mask turns with its picture at any resolution.
        sizes = () if self._masks else (image.shape[-2:] for image in images)
        angles = self._drawn_once(sizes, lambda rng: rng.uniform(-most, most, len(images)))
        pairs = zip(images, angles, strict=True)
        return [rotated(image, angle, self.resample[name]) for image, angle in pairs]


class RandomFlip(RandomImageTransformer):
    """Mirror pictures at random, with one draw for all the sources of an example.

    Parameters
    ----------
    data_stream, **kwargs
        As for `SourcewiseTransformer`; ``which_sources`` chooses the sources.
    probability
        The chance that an example is mirrored.
    axis
        ``'width'`` swaps left and right; ``'height'`` swaps top and bottom.
    seed
        None means ``config.default_seed``.
    """

    def __init__(
        self,
        data_stream: AbstractDataStream,
        probability: float = 0.5,
        *,
        axis: Literal["width", "height"] = "width",
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_stream, None, resolve_seed(seed), **kwargs)
        if not 0 <= probability <= 1:
            raise ValueError(f"probability must lie in [0, 1], not {probability}.")
        if axis not in ("width", "height"):
            raise ValueError(f"axis must be 'width' or 'height', not {axis!r}.")
        self.probability, self.axis = probability, axis

    def _draw_flips(self, count: int) -> Array:
        """Draw whether to mirror each picture of the present item."""
        return np.asarray(self._generator().random(count) < self.probability)

    @property
    def _axis_number(self) -> int:
        return -1 if self.axis == "width" else -2

    def _changed_array(self, batch: Any, name: str) -> Array:
        flips = self._draw_flips(len(batch))
        return flipped(batch, flips, self._axis_number) if len(batch) else np.asarray(batch)

    def _changed(self, images: Sequence[Array], name: str) -> list[Array]:
        pairs = zip(images, self._draw_flips(len(images)), strict=True)
        return [mirrored(image, self._axis_number) if flip else image for image, flip in pairs]

    def _choose_hook(self) -> str:
        hook, crop = super()._choose_hook(), self.data_stream
        if hook == "transform_batch" and type(self) is RandomFlip:
            cut = crop.which_sources if type(crop) is RandomFixedSizeCrop else ()
            if set(self.which_sources) <= set(cut):
                hook = self._hook_name = "_transform_windows"
        return hook

    def _transform_windows(self, batch: Item) -> Item:
        """Flip in place, which is safe because a crop has just made these arrays."""

        def flip(images: Any, name: str) -> Any:
            if not (is_dense(images) and len(images)):
                return self.transform_source_batch(images, name)
            flips = self._draw_flips(len(images))
            return flip_in_place(images, flips, self._axis_number)

        return self._apply_sourcewise(batch, flip)
