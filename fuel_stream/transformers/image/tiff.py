"""Scientific TIFF files, of which Pillow would drop bands or pages, or change values."""

import io
import math
from typing import Any

import numpy as np

from fuel_stream.core.compat import require
from fuel_stream.core.values import Array

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

# Tags, and some of their values.
SUBFILE_TYPE, BITS_PER_SAMPLE, PHOTOMETRIC, ORIENTATION = 254, 258, 262, 274
_SAMPLES_PER_PIXEL, _EXTRA_SAMPLES, _SAMPLE_FORMAT = 277, 338, 339
WHITE_IS_ZERO, _BLACK_IS_ZERO = 0, 1
_UNSIGNED, _PREMULTIPLIED = 1, 1


class UnusualTiffError(OSError):
    """A valid file that does not fit one array, or the limit on its size."""


def _tag(picture: Any, number: int, default: int) -> int:
    return int(np.max(picture.tag_v2.get(number) or default))


def is_misread(picture: Any) -> bool:
    """Tell a file that Pillow has opened, but of which it does not even show a true picture."""
    bits, is_unsigned = _tag(picture, BITS_PER_SAMPLE, 1), _is_unsigned(picture)
    is_grey = _tag(picture, PHOTOMETRIC, WHITE_IS_ZERO) <= _BLACK_IS_ZERO
    is_wrapped = bits == (32 if is_unsigned else 8)
    return is_wrapped or (is_grey and _lacks_bands(picture))


def is_exact(picture: Any) -> bool:
    """Tell a file of whose first page Pillow gives every value as it is stored."""
    bits, bands = _tag(picture, BITS_PER_SAMPLE, 1), len(picture.getbands())
    if is_misread(picture) or _lacks_bands(picture) or (bits > 8 and bands > 1):
        return False
    if not _is_unsigned(picture):
        return bits == 32 and picture.tag_v2.prefix == b"II"
    is_inverted = bits > 1 and picture.tag_v2.get(PHOTOMETRIC) == WHITE_IS_ZERO
    return not is_inverted and _tag(picture, _EXTRA_SAMPLES, 0) != _PREMULTIPLIED


def _is_unsigned(picture: Any) -> bool:
    return _tag(picture, _SAMPLE_FORMAT, _UNSIGNED) == _UNSIGNED


def _lacks_bands(picture: Any) -> bool:
    return _tag(picture, _SAMPLES_PER_PIXEL, 1) != len(picture.getbands())


def read_tiff(encoded: bytes, name: str, max_pixels: int) -> Array:
    """Give a file's bands or pages as an upright ``(channel, height, width)`` array."""
    tifffile = require("tifffile", "tiff", f"The TIFF file in source {name!r}")
    with tifffile.TiffFile(io.BytesIO(encoded)) as file:
        series = [own for own in file.series if not own.keyframe.is_reduced]
        kinds, first = {(own.shape, own.dtype) for own in series}, series[0]
        # Pages that were written one at a time are a series each.
        if len(kinds) > 1 or first.ndim + (len(series) > 1) > 3:
            raise UnusualTiffError(
                f"Source {name!r} holds a TIFF file with {len(series)} series, the first of shape "
                f"{first.shape}, which is not one stack of planes. Decode it in a Mapping, with "
                "tifffile."
            )
        # A picture within the limit may have four channels.
        if len(series) * math.prod(first.shape) > 4 * max_pixels:
            raise UnusualTiffError(
                f"Source {name!r} holds a TIFF file of shape {first.shape}: the limit is 4 planes "
                f"of {max_pixels:,} pixels. Pass a larger max_pixels to ImagesFromBytes."
            )
        plane = first.axes.index("Y"), first.axes.index("X")
        stacks = [np.moveaxis(own.asarray(), plane, (-2, -1)) for own in series]
        orientation = int(first.keyframe.tags.valueof(ORIENTATION, 1))
    planes = np.concatenate([stack.reshape(-1, *stack.shape[-2:]) for stack in stacks])
    planes = planes.swapaxes(1, 2) if orientation > 4 else planes
    mirrored = {2: (2,), 3: (1, 2), 4: (1,), 6: (2,), 7: (1, 2), 8: (1,)}.get(orientation, ())
    return np.flip(planes, mirrored).astype(planes.dtype.newbyteorder("="), order="C")
