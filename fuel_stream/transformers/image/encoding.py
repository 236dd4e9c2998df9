"""From an array to the bytes of a picture file."""

import io
from typing import Any

import numpy as np

from fuel_stream.core.labels import Labels
from fuel_stream.core.spec import SourceSpec
from fuel_stream.core.values import whole_number
from fuel_stream.streams import AbstractDataStream
from fuel_stream.transformers.image.base import ImageTransformer
from fuel_stream.transformers.image.loading import picture_of, pillow

# The dtypes and channel counts that each format holds. Pillow would convert others in silence.
_HOLDS: dict[str, dict[str, tuple[int, ...]]] = {
    "JPEG": {"uint8": (1, 3)},
    "PNG": {"uint8": (1, 2, 3, 4), "uint16": (1,)},
    "WEBP": {"uint8": (1, 3, 4)},
}


class ImagesToBytes(ImageTransformer):
    """Encode pictures as files, for a store that is far smaller; a batch becomes a list.

    Parameters
    ----------
    data_stream, **kwargs
        As for `SourcewiseTransformer`; ``which_sources`` chooses the sources.
    format
        ``'JPEG'``, ``'PNG'`` or ``'WEBP'``. Only PNG keeps every value, so a mask always gets it.
    quality
        From 1 to 100. PNG ignores it.
    """

    stateless = True
    _how_to_alter = "encode it in a stage of its own"

    def __init__(
        self,
        data_stream: AbstractDataStream,
        format: str = "JPEG",
        quality: int = 90,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_stream, **kwargs)
        pillow()
        self.format = str(format).upper().replace("JPG", "JPEG")
        if self.format not in _HOLDS:
            raise ValueError(f"format must be one of {tuple(_HOLDS)}, not {format!r}.")
        self._altered = frozenset(() if self.format == "PNG" else self.which_sources)
        self.quality = whole_number(quality, "quality")
        if self.quality > 100:
            raise ValueError(f"quality must be at most 100, not {quality}.")

    def transform_source_example(self, source_example: Any, source_name: str) -> bytes:
        image = self._checked_image(source_example, source_name)
        format = "PNG" if source_name in self._masks else self.format
        planes, holds = image if image.ndim == 3 else image[np.newaxis], _HOLDS[format]
        if np.ma.isMaskedArray(image):
            raise TypeError("Encoding would lose a masked array's mask: fill the array first.")
        if not image.size or len(planes) not in holds.get(image.dtype.name, ()):
            kinds = " or ".join(f"{kind} with {counts} channels" for kind, counts in holds.items())
            raise ValueError(
                f"{format} holds {kinds}, but source {source_name!r} has {image.dtype} of "
                f"shape {image.shape}. Choose another format or other which_sources, or put Cast "
                "or Transpose before ImagesToBytes."
            )
        file = io.BytesIO()
        picture_of(planes).save(file, format, quality=self.quality)
        return file.getvalue()

    def transform_source_batch(self, source_batch: Any, source_name: str) -> list[bytes]:
        return [self.transform_source_example(image, source_name) for image in source_batch]

    def _source_spec(self, spec: SourceSpec, name: str) -> SourceSpec:
        return SourceSpec(bytes, (), role="mask" if name in self._masks else None)

    def _passed_labels(self, labels: Labels) -> Labels:
        return {name: axes for name, axes in labels.items() if name not in self.which_sources}
