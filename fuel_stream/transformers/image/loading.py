"""Loading a picture file with Pillow, within a limit on its size."""

import io
import logging
import struct
import threading
from typing import Any

from fuel_stream.core.compat import require
from fuel_stream.core.values import whole_number

logger = logging.getLogger(__name__)

# Phone cameras reach 200 megapixels, which is past Pillow's own limit.
MAX_PIXELS = 2**28
_PILLOW_DEFAULT = 89_478_485
_limit_lock = threading.Lock()


class _TooLargeError(OSError):
    """A picture is past the limit, and may well be sound."""


def pillow(module: str = "Image") -> Any:
    return require(f"PIL.{module}", "image", "Working with pictures")


def checked_limit(max_pixels: int | None) -> int | None:
    return None if max_pixels is None else whole_number(max_pixels, "max_pixels")


def load_picture(encoded: bytes, name: str, max_pixels: int | None = None) -> Any:
    """Give a file's first frame as an upright Pillow image, or raise `OSError`."""
    images, operations = pillow(), pillow("ImageOps")
    try:
        try:
            picture = _load(encoded, name, max_pixels)
        except (images.DecompressionBombError, images.DecompressionBombWarning):
            picture = _load_large(encoded, name, max_pixels)
    except (MemoryError, _TooLargeError):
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


def _load(encoded: bytes, name: str, limit: int | None) -> Any:
    picture = pillow().open(io.BytesIO(encoded))
    if limit is not None and picture.width * picture.height > limit:
        raise _too_large(name, f"{picture.height} x {picture.width}", limit)
    picture.load()
    return picture


def _load_large(encoded: bytes, name: str, limit: int | None) -> Any:
    """Load under our limit in place of Pillow's, which can only be set for the whole process."""
    images = pillow()
    with _limit_lock:
        before = images.MAX_IMAGE_PIXELS
        # Pillow warns past its setting, and refuses past twice that.
        limit = limit or (MAX_PIXELS if before in (_PILLOW_DEFAULT, None) else 2 * before)
        images.MAX_IMAGE_PIXELS = limit
        try:
            return _load(encoded, name, limit)
        except (images.DecompressionBombError, images.DecompressionBombWarning):
            raise _too_large(name, "too many", limit) from None
        finally:
            images.MAX_IMAGE_PIXELS = before


def _too_large(name: str, size: str, limit: int) -> _TooLargeError:
    return _TooLargeError(
        f"Source {name!r} holds a picture of {size} pixels: the limit is {limit:,}. If there is "
        "memory for it, pass a larger max_pixels to ImagesFromBytes."
    )
