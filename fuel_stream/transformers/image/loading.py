"""Pillow's images: loading one within a limit on its size, and the way to and from arrays."""

import contextlib
import io
import logging
import struct
import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from fuel_stream.core.compat import require
from fuel_stream.core.values import Array, whole_number
from fuel_stream.transformers.image import jpeg, tiff

logger = logging.getLogger(__name__)

# Phone cameras reach 200 megapixels, which is past Pillow's own limit.
MAX_PIXELS = 2**28
_PILLOW_DEFAULT = 89_478_485
_limit_lock = threading.Lock()
# A key in an image's `info`. A file can set any that is a string.
_WHOLE_HEIGHT = object()

# Says how many of a picture's top rows will be used, given its height and width.
RowsNeeded: TypeAlias = Callable[[tuple[int, int]], int]


class _TooLargeError(OSError):
    """A picture is over the size limit, but not necessarily damaged."""


def pillow(module: str = "Image") -> Any:
    return require(f"PIL.{module}", "image", "Working with pictures")


def array_of(picture: Any) -> Array:
    """Copy an image into a ``(channel, height, width)`` array."""
    if picture.mode != "RGB":
        pixels = np.atleast_3d(np.asarray(picture)).transpose(2, 0, 1)
        return pixels.astype(pixels.dtype.newbyteorder("="), order="C")
    # Pillow picks out a channel faster than NumPy transposes.
    planes = np.empty((3, picture.height * picture.width), np.uint8)
    for plane, band in zip(planes, "RGB", strict=True):
        plane[:] = np.frombuffer(picture.tobytes("raw", band), np.uint8)
    return planes.reshape(3, picture.height, picture.width)


def picture_of(planes: Array) -> Any:
    """Make an image of a ``(channel, height, width)`` array: one channel, or up to 4 of uint8."""
    images = pillow()
    bands = [images.fromarray(np.ascontiguousarray(plane)) for plane in planes]
    if len(bands) == 1:
        return bands[0]
    return images.merge(("LA", "RGB", "RGBA")[len(bands) - 2], bands)


def checked_limit(max_pixels: int | None) -> int | None:
    return None if max_pixels is None else whole_number(max_pixels, "max_pixels")


def load_picture(
    encoded: bytes,
    name: str,
    max_pixels: int | None = None,
    min_size: int | None = None,
    rows_needed: RowsNeeded | None = None,
) -> Any:
    """Give a file's first frame as an upright Pillow image, or raise `OSError`.

    With `rows_needed`, it may lack rows after those: `whole_size` then gives its true size.
    A valid TIFF file that Pillow cannot read comes as an array.
    """
    images, operations = pillow(), pillow("ImageOps")
    load = partial(_load, encoded, name, min_size, rows_needed)
    try:
        try:
            picture = load(max_pixels)
        except (images.DecompressionBombError, images.DecompressionBombWarning):
            picture = _load_large(load, name, max_pixels)
    except (MemoryError, _TooLargeError):
        raise
    except Exception as error:  # Pillow's plugins raise many types on damaged data.
        is_unknown = isinstance(error, images.UnidentifiedImageError)
        if encoded.startswith(tiff.SIGNATURES):
            try:
                return tiff.read_tiff(encoded, name, max_pixels or MAX_PIXELS)
            except (MemoryError, tiff.UnusualTiffError):
                raise
            except Exception as other:
                if is_unknown and (isinstance(other, ImportError) or "imagecodecs" in str(other)):
                    raise OSError(
                        f"Source {name!r} holds a TIFF file that Pillow cannot read. {other}"
                    ) from other
        raise OSError(
            f"Source {name!r} holds a broken picture of {len(encoded)} bytes, starting "
            f"{encoded[:12]!r}: {'its format is unknown' if is_unknown else error}. "
            "Mend or remove the file; ImageFolder.find_broken() lists such files."
        ) from error
    with _ignoring_damaged_exif(name):
        operations.exif_transpose(picture, in_place=True)
    return picture


@contextlib.contextmanager
def _ignoring_damaged_exif(name: str) -> Iterator[None]:
    try:
        yield
    except (SyntaxError, ValueError, TypeError, struct.error) as error:
        # The pixels are intact, and viewers show such a picture as it is stored.
        logger.warning("Ignoring the damaged EXIF data of a picture in %r: %s", name, error)


def whole_size(picture: Any) -> tuple[int, int]:
    return picture.info.get(_WHOLE_HEIGHT, picture.height), picture.width


def _load(
    encoded: bytes,
    name: str,
    min_size: int | None,
    rows_needed: RowsNeeded | None,
    limit: int | None,
) -> Any:
    picture = pillow().open(io.BytesIO(encoded))
    if limit is not None and picture.width * picture.height > limit:
        raise _too_large(name, f"{picture.height} x {picture.width}", limit)
    if picture.format not in ("JPEG", "MPO"):
        picture.load()
        return picture
    width = picture.width
    drafted = picture.draft(None, (min_size, min_size)) if min_size else None
    scale = round(width / drafted[1][2]) if drafted else 1
    rows = rows_needed(whole_size(picture)) + jpeg.SPARE_ROWS if rows_needed else picture.height
    # Pillow would warn of a large picture's size again, for its shortened header.
    is_large = picture.width * picture.height > (pillow().MAX_IMAGE_PIXELS or MAX_PIXELS)
    is_short = rows < picture.height and not is_large and _is_upright(picture, name)
    if is_short and (shortened := jpeg.with_height(encoded, rows * scale)):
        # Whatever is wrong with the file, decoding all of it will tell.
        with contextlib.suppress(OSError, SyntaxError):
            top = pillow("JpegImagePlugin").JpegImageFile(io.BytesIO(shortened))
            top.draft(None, (1, rows))
            top.info[_WHOLE_HEIGHT] = picture.height
            return _decoded_jpeg(top, shortened)
    return _decoded_jpeg(picture, encoded)


def _is_upright(picture: Any, name: str) -> bool:
    with _ignoring_damaged_exif(name):
        return bool(picture.getexif().get(tiff.ORIENTATION, 1) == 1)
    return True


def _decoded_jpeg(picture: Any, encoded: bytes) -> Any:
    # libjpeg takes a slower way near the end of each piece that it is given.
    picture.decodermaxblock = len(encoded)
    picture.load()
    return picture


def _load_large(load: Callable[[int], Any], name: str, limit: int | None) -> Any:
    """Load under our limit in place of Pillow's, which can only be set for the whole process."""
    images = pillow()
    with _limit_lock:
        before = images.MAX_IMAGE_PIXELS
        # Pillow warns past its setting, and refuses past twice that.
        limit = limit or (MAX_PIXELS if before in (_PILLOW_DEFAULT, None) else 2 * before)
        images.MAX_IMAGE_PIXELS = limit
        try:
            return load(limit)
        except (images.DecompressionBombError, images.DecompressionBombWarning):
            raise _too_large(name, "too many", limit) from None
        finally:
            images.MAX_IMAGE_PIXELS = before


def _too_large(name: str, size: str, limit: int) -> _TooLargeError:
    return _TooLargeError(
        f"Source {name!r} holds a picture of {size} pixels: the limit is {limit:,}. If there is "
        "memory for it, pass a larger max_pixels to ImagesFromBytes."
    )
