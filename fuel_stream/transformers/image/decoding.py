"""From the bytes of a picture file to an array."""

import io
import logging
import struct
from typing import Any

import numpy as np

from fuel_stream.core.compat import require
from fuel_stream.core.spec import SourceSpec
from fuel_stream.core.values import Array
from fuel_stream.streams import AbstractDataStream
from fuel_stream.transformers.sourcewise import SourcewiseTransformer

logger = logging.getLogger(__name__)

IMAGE_AXES = ("channel", "height", "width")


def pillow(module: str = "Image") -> Any:
    return require(f"PIL.{module}", "image", "Working with pictures")


class ImagesFromBytes(SourcewiseTransformer):
    """Decode picture files into ``(channel, height, width)`` arrays; a batch becomes a list.

    A picture is turned upright by its EXIF orientation, and 16 bits are scaled down to 8.
    One that cannot be decoded raises `OSError`.

    Parameters
    ----------
    data_stream, **kwargs
        As for `SourcewiseTransformer`; ``which_sources`` chooses the sources.
    color_mode
        A Pillow mode, such as ``'RGB'``, ``'RGBA'`` or ``'L'``. None keeps each file's own, so
        a palette picture gives its indices and 16-bit grey keeps its 16 bits.
    """

    stateless = True

    def __init__(
        self, data_stream: AbstractDataStream, color_mode: str | None = "RGB", **kwargs: Any
    ) -> None:
        super().__init__(data_stream, **kwargs)
        modes = pillow().MODES
        if color_mode is not None and color_mode not in modes:
            raise ValueError(f"color_mode must be None or one of {modes}, not {color_mode!r}.")
        self.color_mode = color_mode

    def transform_source_example(self, source_example: Any, source_name: str) -> Array:
        if not isinstance(source_example, bytes):
            raise TypeError(
                f"ImagesFromBytes needs bytes, but source {source_name!r} holds "
                f"{type(source_example).__name__}. Choose the sources with which_sources, or put "
                "ToBytes before it."
            )
        return decode_picture(source_example, self.color_mode, source_name)

    def transform_source_batch(self, source_batch: Any, source_name: str) -> list[Array]:
        images: list[Array] = []
        for encoded in source_batch:
            try:
                images.append(self.transform_source_example(encoded, source_name))
            except (OSError, ValueError) as error:
                error.add_note(f"The picture is example {len(images)} of its batch.")
                raise
        return images

    def _source_spec(self, spec: SourceSpec, name: str) -> SourceSpec:
        if self.color_mode is None:
            return SourceSpec(None, (None, None, None), IMAGE_AXES)
        mode = pillow("ImageMode").getmode(self.color_mode)
        dtype = np.dtype(mode.typestr).newbyteorder("=")
        return SourceSpec(dtype, (len(mode.bands), None, None), IMAGE_AXES)


def decode_picture(encoded: bytes, color_mode: str | None, source_name: str) -> Array:
    picture = _upright_picture(encoded, source_name)
    if color_mode is not None and color_mode != picture.mode:
        picture = _converted(picture, color_mode, source_name)
    pixels = np.atleast_3d(np.asarray(picture)).transpose(2, 0, 1)
    return pixels.astype(pixels.dtype.newbyteorder("="), order="C")


def _upright_picture(encoded: bytes, name: str) -> Any:
    images, operations = pillow(), pillow("ImageOps")
    try:
        picture = images.open(io.BytesIO(encoded))
        picture.load()
    except MemoryError:
        raise
    except Exception as error:  # Pillow's plugins raise many types on damaged data.
        is_unknown = isinstance(error, images.UnidentifiedImageError)
        raise OSError(
            f"Source {name!r} holds a broken picture of {len(encoded)} bytes, starting "
            f"{encoded[:12]!r}: {'its format is unknown' if is_unknown else error}. "
            "Mend or remove the file; ImageFolder.find_broken() lists such files."
        ) from error
    try:
        operations.exif_transpose(picture, in_place=True)
    except (SyntaxError, ValueError, TypeError, struct.error) as error:
        # The pixels are sound, and viewers show such a picture as it is stored.
        logger.warning("Ignoring the damaged EXIF data of a picture in %r: %s", name, error)
    return picture


def _converted(picture: Any, mode: Any, name: str) -> Any:
    is_wide = picture.mode.startswith(("I", "F"))
    if is_wide and not mode.startswith(("I", "F")):
        # Pillow would clip at 255. It opens 16-bit PGM files in its 32-bit mode.
        if not picture.mode.startswith("I;16") and (picture.mode, picture.format) != ("I", "PPM"):
            raise ValueError(
                f"Source {name!r} holds a picture of mode {picture.mode}, whose values have no "
                f"set range to scale to {mode}. Pass color_mode=None and scale them yourself."
            )
        # The high byte is what Pillow keeps of 16-bit colour, so grey and colour agree.
        picture = pillow().fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    elif picture.mode == "P" and "transparency" in picture.info:
        # Pillow warns when asked to drop a palette's transparency in one step.
        picture = picture.convert("RGBA")
    return picture.convert(mode)
