"""A contact sheet: pictures in a grid, each above its row number and class."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fuel_stream.core.spec import SourceSpec
from fuel_stream.core.tables import counted
from fuel_stream.core.values import Array, Item
from fuel_stream.transformers.image.base import PLANE_LABELS
from fuel_stream.transformers.image.decoding import decode_picture
from fuel_stream.transformers.image.loading import pillow

CELL, GAP, CAPTION = 128, 4, 14
_COLUMNS = 8
_BACKGROUND = (235, 235, 235)
_CHANNELS = (1, 2, 3, 4)
# Stretch uint8 pictures with no value above this, such as masks, or they would look black.
_DARK = 31


def draw_sheet(
    examples: Mapping[int, Item],
    spec: Mapping[str, SourceSpec],
    source: str | None,
    axes: Sequence[str] | None,
    path: str,
) -> str:
    """Write a PNG file of the examples, which are given by row, and say what was drawn."""
    if not examples:
        raise ValueError("There are no examples to draw.")
    source = _picture_source(spec) if source is None else source
    column, labels = list(spec).index(source), axes or spec[source].axis_labels
    pictures = []
    for row, item in examples.items():
        try:
            pictures.append(_pixels(item[column], labels, source))
        except (OSError, ValueError) as error:
            raise ValueError(f"Example {row} of source {source!r}: {error}") from error
    pictures, scaling = _as_bytes(pictures)
    captions = [_caption(row, item) for row, item in examples.items()]
    _grid(pictures, captions).save(path, "PNG")
    return f"Drew {counted(len(pictures), 'picture')} of {source!r} in {path}{scaling}."


def _plane(labels: Sequence[str] | None) -> tuple[str, str] | None:
    return next((plane for plane in PLANE_LABELS if set(plane) <= set(labels or ())), None)


def _picture_source(spec: Mapping[str, SourceSpec]) -> str:
    labelled = [name for name, own in spec.items() if _plane(own.axis_labels)]
    arrays = [name for name, own in spec.items() if len(own.shape or ()) in (2, 3)]
    # Fuel keeps picture files as ragged vectors of bytes.
    vectors = [name for name, own in spec.items() if (own.dtype, own.shape) == (np.uint8, (None,))]
    files = [name for name, own in spec.items() if own.dtype is bytes]
    if found := labelled or arrays or vectors or files:
        return found[0]
    raise ValueError(
        f"None of the sources {tuple(spec)} looks like pictures, which have 2 or 3 axes or are "
        "the bytes of files. Name one with --source."
    )


def _pixels(value: Any, labels: Sequence[str] | None, source: str) -> Array:
    """Return an example as (height, width, channel)."""
    if isinstance(value, np.ndarray) and (value.dtype, value.ndim) == (np.uint8, 1):
        value = value.tobytes()
    if isinstance(value, bytes):
        return decode_picture(value, "RGB", source).transpose(1, 2, 0)
    if not isinstance(value, np.ndarray) or not np.can_cast(value.dtype, np.longdouble):
        raise ValueError("it is neither an array of real numbers nor the bytes of a file.")
    if value.ndim not in (2, 3):
        raise ValueError(f"its shape is {value.shape}, but a picture has 2 or 3 axes.")
    labels = labels or _inferred_labels(value.shape)
    if len(labels) != value.ndim or (plane := _plane(labels)) is None:
        raise ValueError(
            f"its shape is {value.shape} and its axes are {tuple(labels) or 'unlabelled'}. Say "
            "which are height and width, as in --axes channel,height,width."
        )
    pixels = np.atleast_3d(np.moveaxis(value, [labels.index(axis) for axis in plane], (0, 1)))
    if pixels.shape[2] not in _CHANNELS:
        raise ValueError(f"it has {pixels.shape[2]} channels, and a picture has 1 to 4.")
    return pixels


def _inferred_labels(shape: tuple[int, ...]) -> tuple[str, ...]:
    """Label the axes if there is only one way to read them as a picture."""
    if len(shape) == 2:
        return PLANE_LABELS[0]
    is_first, is_last = shape[0] in _CHANNELS, shape[-1] in _CHANNELS
    if is_first == is_last:
        return ()
    return ("channel", *PLANE_LABELS[0]) if is_first else (*PLANE_LABELS[0], "channel")


def _as_bytes(pictures: list[Array]) -> tuple[list[Array], str]:
    """Stretch values over 0 to 255 by one rule for all pictures, so that they can be compared."""
    finite = [values for p in pictures if (values := p[np.isfinite(p)]).size]
    low = min((float(values.min()) for values in finite), default=0.0)
    high = max((float(values.max()) for values in finite), default=0.0)
    if all(picture.dtype == np.uint8 for picture in pictures) and high > _DARK:
        return pictures, ""
    # Halves, since the whole span of float64 overflows.
    span = high / 2 - low / 2 or 1
    fractions = [(picture.astype(np.float64) / 2 - low / 2) / span for picture in pictures]
    stretched = [np.rint(255 * np.nan_to_num(f).clip(0, 1)).astype(np.uint8) for f in fractions]
    return stretched, f", with {low:g} as black and {high:g} as white"


def _caption(row: int, item: Item) -> str:
    numbers = [value for value in item if isinstance(value, np.ndarray | np.generic)]
    classes = [str(n.item()) for n in numbers if n.size == 1 and n.dtype.kind in "biu"]
    return f"{row}: {classes[0]}" if classes else str(row)


def _grid(pictures: list[Array], captions: list[str]) -> Any:
    images = pillow()
    columns = min(len(pictures), max(_COLUMNS, math.isqrt(len(pictures))))
    across, down = CELL + GAP, CELL + CAPTION + GAP
    size = (GAP + columns * across, GAP + math.ceil(len(pictures) / columns) * down)
    sheet = images.new("RGB", size, _BACKGROUND)
    pen = pillow("ImageDraw").Draw(sheet)
    for number, (pixels, caption) in enumerate(zip(pictures, captions, strict=True)):
        left, top = GAP + number % columns * across, GAP + number // columns * down
        if pixels.size:
            tile = _tile(pixels)
            sheet.paste(tile, (left, top), tile)
        pen.text((left, top + CELL), caption, fill="black")
    return sheet


def _tile(pixels: Array) -> Any:
    images = pillow()
    tile = images.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).convert("RGBA")
    scale = CELL / max(tile.size)
    size = tuple(max(1, round(side * scale)) for side in tile.size)
    return tile.resize(size, images.Resampling.NEAREST if scale >= 1 else images.Resampling.BOX)
