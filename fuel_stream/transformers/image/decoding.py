"""From the bytes of a picture file to an array."""

import itertools
import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from fuel_stream.core.declarations import EpochState, left_out
from fuel_stream.core.failures import blame
from fuel_stream.core.spec import SourceSpec, declared_spec, masks_in
from fuel_stream.core.values import Array, whole_number
from fuel_stream.streams import AbstractDataStream
from fuel_stream.transformers.base import checked_names
from fuel_stream.transformers.image import tiff
from fuel_stream.transformers.image.loading import (
    MAX_PIXELS,
    RowsNeeded,
    array_of,
    checked_limit,
    load_picture,
    pillow,
)
from fuel_stream.transformers.sourcewise import SourcewiseTransformer, default_sources

IMAGE_AXES = ("channel", "height", "width")

_HANDED_OVER = ("RGB", "L")


class Receiver(NamedTuple):
    """What the next stage makes of a source's Pillow images, in place of arrays."""

    # Takes an image, and a function that decodes all of it again.
    take: Callable[[Any, Callable[[], Any]], Any]
    rows_needed: RowsNeeded | None = None


class ImagesFromBytes(SourcewiseTransformer):
    """Decode picture files into ``(channel, height, width)`` arrays; a batch becomes a list.

    A picture is turned upright by its EXIF orientation, and 12 or 16 bits are scaled down to 8.
    One that cannot be decoded raises `OSError`, and one of several frames `ValueError`. A file is
    its bytes, or a dict with ``"bytes"``, as in the image columns of Hugging Face's datasets.

    A mode such as ``'RGB'`` also raises `ValueError` for a TIFF file of grey bands, for signed or
    32-bit values, and for 16-bit grey that uses 12 bits or fewer. Pass ``color_mode=None``.

    Parameters
    ----------
    data_stream, **kwargs
        As for `SourcewiseTransformer`; ``which_sources`` chooses the sources. By default, those
        that the spec declares as numbers or text are left alone.
    color_mode
        A Pillow mode, such as ``'RGB'``, ``'RGBA'`` or ``'L'``. None keeps each file's own values:
        a palette's indices, 16-bit grey, and all the bands or pages of a TIFF file. 16-bit colour
        in other formats then raises `ValueError`, since Pillow cannot read all of its bits.
    masks
        Sources of class ids. They come as ``(height, width)`` arrays of the files' own values, with
        ``role="mask"``. A source that has that role already need not be named.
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
    # By source, how the next stage wants its pictures. It is set only while that stage reads.
    _receivers: EpochState[Mapping[str, Receiver]] = MappingProxyType({})

    def __init__(
        self,
        data_stream: AbstractDataStream,
        color_mode: str | None = "RGB",
        *,
        min_size: int | None = None,
        max_pixels: int | None = None,
        masks: str | Iterable[str] = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(data_stream, **kwargs)
        if kwargs.get("which_sources") is None:
            self.which_sources = default_sources(self, _is_numbers_or_text)
        modes = pillow().MODES
        if color_mode is not None and color_mode not in modes:
            raise ValueError(f"color_mode must be None or one of {modes}, not {color_mode!r}.")
        self.color_mode, self.max_pixels = color_mode, checked_limit(max_pixels)
        self.min_size = None if min_size is None else whole_number(min_size, "min_size")
        self.masks = checked_names(masks, data_stream, "masks")
        self.which_sources = dict.fromkeys((*self.which_sources, *self.masks))
        self._masks = masks_in(declared_spec(data_stream)).union(self.masks)

    def _fingerprint(self) -> dict[str, Any]:
        # Results have changed, but only without a mode.
        revision = 2 if self.color_mode is None else None
        return super()._fingerprint() | left_out("max_pixels") | {"revision": revision}

    def _get_data_for(self, receivers: Mapping[str, Receiver], request: Any) -> Any:
        self._receivers = receivers
        try:
            return self.get_data(request)
        finally:
            del self._receivers

    def transform_source_example(self, source_example: Any, source_name: str) -> Any:
        if isinstance(source_example, dict) and "bytes" in source_example:
            if source_example["bytes"] is None:
                raise ValueError(
                    f"Source {source_name!r} holds a picture with no bytes, only the path "
                    f"{source_example.get('path')!r}. Read such files in a Mapping."
                )
            source_example = source_example["bytes"]
        if not isinstance(source_example, bytes):
            raise TypeError(
                f"ImagesFromBytes needs bytes, but source {source_name!r} holds "
                f"{type(source_example).__name__}. Choose the sources with which_sources, or put "
                "ToBytes before it."
            )
        if source_name in self._masks:
            return _class_ids(self._own_values(source_example, source_name, None), source_name)
        if self.color_mode is None:
            return self._own_values(source_example, source_name, self.min_size)
        decode = partial(self._picture, source_example, source_name)
        receiver = self._receivers.get(source_name)
        if receiver and self.color_mode in _HANDED_OVER:
            return receiver.take(decode(receiver.rows_needed), decode)
        return array_of(decode())

    def _picture(self, encoded: bytes, name: str, rows_needed: RowsNeeded | None = None) -> Any:
        picture = load_picture(encoded, name, self.max_pixels, self.min_size, rows_needed)
        converted = _in_mode(picture, encoded, str(self.color_mode), name)
        if _may_have_frames(picture):
            # Looking for further frames moves the image on.
            converted = picture.copy() if converted is picture else converted
            _refuse_frames(picture, name)
        return converted

    def _own_values(self, encoded: bytes, name: str, min_size: int | None) -> Array:
        picture = load_picture(encoded, name, self.max_pixels, min_size)
        if isinstance(picture, np.ndarray):
            return picture
        values, highest = array_of(picture), _highest_value(picture, encoded)
        if picture.format == "TIFF" and (not tiff.is_exact(picture) or _has_more_frames(picture)):
            return tiff.read_tiff(encoded, name, self.max_pixels or MAX_PIXELS)
        _refuse_deep_colour(picture, highest, name)
        is_stretched = picture.mode == "L" or (picture.format == "PPM" and picture.mode != "F")
        if is_stretched and values.dtype != bool and highest not in (255, 65535):
            # Pillow stretches these over all of 8 or 16 bits, which can be undone exactly.
            full = 255 if highest < 255 else 65535
            values = np.rint(values * (highest / full)).astype(values.dtype)
        if picture.format != "TIFF" and _may_have_frames(picture):
            _refuse_frames(picture, name)
        return values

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
        if name in self._masks:
            return SourceSpec(None, (None, None), IMAGE_AXES[1:], role="mask")
        if self.color_mode is None:
            return SourceSpec(None, (None, None, None), IMAGE_AXES)
        mode = pillow("ImageMode").getmode(self.color_mode)
        dtype = np.dtype(mode.typestr).newbyteorder("=")
        return SourceSpec(dtype, (len(mode.bands), None, None), IMAGE_AXES)


def _is_numbers_or_text(spec: SourceSpec) -> bool:
    return isinstance(spec.dtype, np.dtype) or spec.dtype is str


def decode_picture(encoded: bytes, color_mode: str, source_name: str) -> Array:
    """Give a file's first frame, for a preview."""
    picture = load_picture(encoded, source_name)
    return array_of(_in_mode(picture, encoded, color_mode, source_name))


def _class_ids(planes: Array, name: str) -> Array:
    if len(planes) > 1 and (planes != planes[0]).any():
        raise ValueError(
            f"Source {name!r} is a mask, but holds a picture with {len(planes)} channels that "
            "differ. Decode it as a picture, and turn its colours into class ids in a Mapping."
        )
    return np.array(planes[0], np.uint8 if planes.dtype == bool else planes.dtype)


def _in_mode(picture: Any, encoded: bytes, mode: str, name: str) -> Any:
    """Give a loaded file's first frame in the mode that was asked for."""
    if isinstance(picture, np.ndarray) or (picture.format == "TIFF" and tiff.is_misread(picture)):
        raise ValueError(
            f"Source {name!r} holds a TIFF file whose bands or values have no meaning in mode "
            f"{mode}. Pass color_mode=None to get them as they are."
        )
    if _is_wide(mode):
        _refuse_deep_colour(picture, _highest_value(picture, encoded), name)
    elif _is_wide(picture.mode):
        picture = pillow().fromarray(_top_byte(picture, encoded, mode, name))
    if picture.mode == "P" != mode and "transparency" in picture.info:
        # Pillow warns when asked to drop a palette's transparency in one step.
        picture = picture.convert("RGBA")
    return picture if picture.mode == mode else picture.convert(mode)


def _refuse_deep_colour(picture: Any, highest: int, name: str) -> None:
    if highest > 255 and not _is_wide(picture.mode):
        raise ValueError(
            f"Source {name!r} holds a picture with several channels of {highest.bit_length()} "
            "bits, of which Pillow reads only the top 8. Pass color_mode='RGB' or 'RGBA' if those "
            "are enough, or decode it in a Mapping, with imagecodecs for example."
        )


def _refuse_frames(picture: Any, name: str) -> None:
    if _has_more_frames(picture):
        remedy = "Pass color_mode=None to get them as channels, or decode"
        raise ValueError(
            f"Source {name!r} holds a {picture.format} file with several pages or frames. "
            f"{remedy if picture.format == 'TIFF' else 'Decode'} the ones you want in a Mapping."
        )


def _is_wide(mode: str) -> bool:
    return mode.startswith(("I", "F"))


def _highest_value(picture: Any, encoded: bytes) -> int:
    """Give the most that a channel can hold in the file, which Pillow's mode does not tell."""
    bits = 16 if _is_wide(picture.mode) else 8
    if picture.format == "TIFF":
        bits = int(np.max(picture.tag_v2.get(tiff.BITS_PER_SAMPLE, 1)))
    elif picture.format == "PNG":
        bits = encoded[24]
    elif picture.format == "PPM" and picture.mode in ("L", "I", "RGB"):
        stated = re.sub(rb"#.*", b"", encoded[:4096]).split()[3:4]
        return int(stated[0]) if stated else 255
    return (1 << bits) - 1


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
        are_full = (not page.tag_v2.get(tiff.SUBFILE_TYPE, 0) & 1 for page in pages)
        return picture.is_animated and any(are_full)
    except Exception:  # There is more, though Pillow cannot read it.
        return True


def _top_byte(picture: Any, encoded: bytes, mode: str, name: str) -> Array:
    """Scale deep grey to 8 bits as Pillow scales deep colour. It would clip grey at 255."""
    # Pillow opens 16-bit PGM files in its 32-bit mode.
    if not picture.mode.startswith("I;16") and (picture.mode, picture.format) != ("I", "PPM"):
        raise ValueError(
            f"Source {name!r} holds a picture of mode {picture.mode}, whose values have no "
            f"set range to scale to {mode}. Pass color_mode=None and scale them yourself."
        )
    values = np.asarray(picture)
    # Pillow has stretched a PGM file's values over 16 bits.
    bits = 16 if picture.format == "PPM" else _highest_value(picture, encoded).bit_length()
    if bits == 16 and 0 < values.max() < 2**12:
        raise ValueError(
            f"Source {name!r} holds a 16-bit picture that uses 12 bits or fewer, so it would be "
            "nearly black in 8 bits. Pass color_mode=None to keep its values."
        )
    top: Array = (values >> (bits - 8)).astype(np.uint8)
    # Pillow inverts a TIFF in which zero is white only up to 8 bits.
    is_tiff = picture.format == "TIFF"
    return ~top if is_tiff and picture.tag_v2.get(tiff.PHOTOMETRIC) == tiff.WHITE_IS_ZERO else top
