"""From the bytes of a picture file to an array."""

import itertools
import re
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from fuel_stream.core.declarations import EpochState, left_out
from fuel_stream.core.failures import blame
from fuel_stream.core.spec import SourceSpec
from fuel_stream.core.values import Array, whole_number
from fuel_stream.streams import AbstractDataStream
from fuel_stream.transformers.image.loading import (
    RowsNeeded,
    array_of,
    checked_limit,
    load_picture,
    pillow,
)
from fuel_stream.transformers.sourcewise import SourcewiseTransformer

IMAGE_AXES = ("channel", "height", "width")

_HANDED_OVER = ("RGB", "L")

# TIFF tags.
_SUBFILE_TYPE, _BITS_PER_SAMPLE, _PHOTOMETRIC = 254, 258, 262


class Receiver(NamedTuple):
    """What the next stage makes of a source's Pillow images, in place of arrays."""

    # Takes an image, and a function that decodes all of it again.
    take: Callable[[Any, Callable[[], Any]], Any]
    rows_needed: RowsNeeded | None = None


class ImagesFromBytes(SourcewiseTransformer):
    """Decode picture files into ``(channel, height, width)`` arrays; a batch becomes a list.

    A picture is turned upright by its EXIF orientation, and 12 or 16 bits are scaled down to 8.
    One that cannot be decoded raises `OSError`. Of several pages or frames, the first is given,
    with a warning.

    Parameters
    ----------
    data_stream, **kwargs
        As for `SourcewiseTransformer`; ``which_sources`` chooses the sources.
    color_mode
        A Pillow mode, such as ``'RGB'``, ``'RGBA'`` or ``'L'``. None keeps each file's own, so
        a palette picture gives its indices and 16-bit grey keeps its 16 bits. 16-bit colour
        then raises `ValueError`, since Pillow cannot read all of its bits.
    min_size
        Decode a JPEG at a half, a quarter or an eighth of its size, which is far faster, if no
        side then falls below this. Other formats keep their size.
    max_pixels
        A larger picture raises `OSError` before it is decoded. By default 2**28 (268 megapixels),
        or Pillow's limit if ``PIL.Image.MAX_IMAGE_PIXELS`` has been changed.
    """

    stateless = True
    min_size: int | None = None
    max_pixels: int | None = None
    # By source, those of the stage that is waiting for an item.
    _receivers: EpochState[Mapping[str, Receiver]] = MappingProxyType({})

    def __init__(
        self,
        data_stream: AbstractDataStream,
        color_mode: str | None = "RGB",
        *,
        min_size: int | None = None,
        max_pixels: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_stream, **kwargs)
        modes = pillow().MODES
        if color_mode is not None and color_mode not in modes:
            raise ValueError(f"color_mode must be None or one of {modes}, not {color_mode!r}.")
        self.color_mode, self.max_pixels = color_mode, checked_limit(max_pixels)
        self.min_size = None if min_size is None else whole_number(min_size, "min_size")

    def _fingerprint(self) -> dict[str, Any]:
        return super()._fingerprint() | left_out("max_pixels")

    def _get_data_for(self, receivers: Mapping[str, Receiver], request: Any) -> Any:
        self._receivers = receivers
        try:
            return self.get_data(request)
        finally:
            del self._receivers

    def transform_source_example(self, source_example: Any, source_name: str) -> Any:
        if not isinstance(source_example, bytes):
            raise TypeError(
                f"ImagesFromBytes needs bytes, but source {source_name!r} holds "
                f"{type(source_example).__name__}. Choose the sources with which_sources, or put "
                "ToBytes before it."
            )
        decode = partial(self._picture, source_example, source_name)
        receiver = self._receivers.get(source_name)
        # In any other mode, the picture may go on as an array, for which it must be whole.
        is_taken = self.color_mode in _HANDED_OVER
        picture = decode(receiver.rows_needed if receiver and is_taken else None)
        if receiver and picture.mode in _HANDED_OVER:
            return receiver.take(picture, decode)
        return array_of(picture)

    def _picture(self, encoded: bytes, name: str, rows_needed: RowsNeeded | None = None) -> Any:
        picture = load_picture(encoded, name, self.max_pixels, self.min_size, rows_needed)
        return _first_frame(picture, encoded, self.color_mode, name)

    def transform_source_batch(self, source_batch: Any, source_name: str) -> list[Array]:
        images: list[Array] = []
        for encoded in source_batch:
            try:
                images.append(self.transform_source_example(encoded, source_name))
            except (OSError, ValueError) as error:
                error.add_note(f"The picture is example {len(images)} of its batch.")
                blame(error, len(images))
                raise
        return images

    def _source_spec(self, spec: SourceSpec, name: str) -> SourceSpec:
        if self.color_mode is None:
            return SourceSpec(None, (None, None, None), IMAGE_AXES)
        mode = pillow("ImageMode").getmode(self.color_mode)
        dtype = np.dtype(mode.typestr).newbyteorder("=")
        return SourceSpec(dtype, (len(mode.bands), None, None), IMAGE_AXES)


def decode_picture(encoded: bytes, color_mode: str | None, source_name: str) -> Array:
    picture = load_picture(encoded, source_name)
    return array_of(_first_frame(picture, encoded, color_mode, source_name))


def _first_frame(picture: Any, encoded: bytes, color_mode: str | None, source_name: str) -> Any:
    """Give a loaded file's picture in the mode that was asked for."""
    bits = _stored_bits(picture, encoded)
    if bits > 8 and not _is_wide(picture.mode) and (color_mode is None or _is_wide(color_mode)):
        raise ValueError(
            f"Source {source_name!r} holds a picture with several channels of {bits} bits, of "
            "which Pillow reads only the top 8. Pass color_mode='RGB' or 'RGBA' if those are "
            "enough, or decode it in a Mapping, with tifffile or imagecodecs for example."
        )
    converted = picture
    if color_mode is not None and color_mode != picture.mode:
        converted = _converted(picture, color_mode, bits, source_name)
    elif _may_have_frames(picture):
        converted = picture.copy()  # Looking for further frames moves the image on.
    if _may_have_frames(picture) and _has_more_frames(picture):
        warnings.warn(
            f"Source {source_name!r} holds a {picture.format} file with several pages or frames, "
            "and only the first is decoded. For all of them, decode it in a Mapping.",
            stacklevel=2,
        )
    return converted


def _is_wide(mode: str) -> bool:
    return mode.startswith(("I", "F"))


def _stored_bits(picture: Any, encoded: bytes) -> int:
    """Give the bits per channel in the file, which Pillow's mode does not tell."""
    if picture.format == "TIFF":
        return int(np.max(picture.tag_v2.get(_BITS_PER_SAMPLE, 1)))
    if picture.format == "PNG":
        return encoded[24]
    if picture.format == "PPM" and picture.mode == "RGB":
        highest = re.sub(rb"#.*", b"", encoded[:4096]).split()[3:4]
        return int(highest[0]).bit_length() if highest else 8
    return 16 if _is_wide(picture.mode) else 8


def _may_have_frames(picture: Any) -> bool:
    # The further frames of a camera's JPEG are previews, and those of a PSD file its layers.
    if picture.format in ("MPO", "PSD"):
        return False
    # Asking the instance's property would already look for them.
    return hasattr(type(picture), "is_animated") or "is_animated" in vars(picture)


def _has_more_frames(picture: Any) -> bool:
    """Tell a file with further pictures that are not mere previews. This moves on from frame 0."""
    try:
        if picture.format != "TIFF":
            return bool(picture.is_animated)
        pages = itertools.islice(pillow("ImageSequence").Iterator(picture), 1, None)
        return picture.is_animated and any(not p.tag_v2.get(_SUBFILE_TYPE, 0) & 1 for p in pages)
    except Exception:  # There is more, though Pillow cannot read it.
        return True


def _converted(picture: Any, mode: str, bits: int, name: str) -> Any:
    if _is_wide(picture.mode) and not _is_wide(mode):
        picture = pillow().fromarray(_top_byte(picture, mode, bits, name))
    elif picture.mode == "P" and "transparency" in picture.info:
        # Pillow warns when asked to drop a palette's transparency in one step.
        picture = picture.convert("RGBA")
    return picture.convert(mode)


def _top_byte(picture: Any, mode: str, bits: int, name: str) -> Array:
    """Scale deep grey to 8 bits as Pillow scales deep colour. It would clip grey at 255."""
    # Pillow opens 16-bit PGM files in its 32-bit mode.
    if not picture.mode.startswith("I;16") and (picture.mode, picture.format) != ("I", "PPM"):
        raise ValueError(
            f"Source {name!r} holds a picture of mode {picture.mode}, whose values have no "
            f"set range to scale to {mode}. Pass color_mode=None and scale them yourself."
        )
    values = np.asarray(picture)
    if bits == 16 and 0 < values.max() < 2**12:
        warnings.warn(
            f"Source {name!r} holds a 16-bit picture that uses 12 bits or fewer, so it is nearly "
            "black in 8 bits. Pass color_mode=None to keep its values.",
            stacklevel=2,
        )
    top: Array = (values >> (bits - 8)).astype(np.uint8)
    # Pillow inverts a TIFF in which zero is white only up to 8 bits.
    return ~top if picture.format == "TIFF" and picture.tag_v2.get(_PHOTOMETRIC) == 0 else top
