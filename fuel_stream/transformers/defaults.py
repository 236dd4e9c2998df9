"""Transformers that datasets name in their ``default_transformers``."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from fuel_stream.core.declarations import left_out
from fuel_stream.core.labels import Labels
from fuel_stream.core.spec import SourceSpec
from fuel_stream.streams import AbstractDataStream
from fuel_stream.transformers.elementwise import Cast, ScaleAndShift
from fuel_stream.transformers.image import ImagesFromBytes
from fuel_stream.transformers.sourcewise import SourcewiseTransformer

__all__ = ["ToBytes", "rgb_images_from_encoded_bytes", "uint8_pixels_to_floatX"]

_Steps: TypeAlias = tuple[tuple[type, list[Any], dict[str, Any]], ...]


class ToBytes(SourcewiseTransformer):
    """Turn each example, an array, into its bytes; a batch becomes a list.

    Parameters
    ----------
    stream, **kwargs
        As for `SourcewiseTransformer`; ``which_sources`` chooses the sources.
    """

    stateless = True

    def __init__(self, stream: AbstractDataStream, **kwargs: Any) -> None:
        super().__init__(stream, **kwargs)

    def _fingerprint(self) -> dict[str, Any]:
        return super()._fingerprint() | left_out("stream")

    def transform_source_example(self, source_example: Any, source_name: str) -> bytes:
        if isinstance(source_example, bytes | bytearray):
            return bytes(source_example)
        is_array = isinstance(source_example, np.ndarray | np.generic)
        if not is_array or source_example.dtype.hasobject:
            raise TypeError(
                f"ToBytes needs arrays of numbers, but source {source_name!r} holds "
                f"{source_example!r:.80}. Choose the sources with which_sources."
            )
        return bytes(source_example.tobytes())

    def transform_source_batch(self, source_batch: Any, source_name: str) -> list[bytes]:
        return [self.transform_source_example(example, source_name) for example in source_batch]

    def _source_spec(self, spec: SourceSpec, name: str) -> SourceSpec:
        return SourceSpec(bytes, ())

    def _passed_labels(self, labels: Labels) -> Labels:
        axes = ("batch", "bytes") if self.stage_is_batched else ("bytes",)
        return {**labels, **dict.fromkeys(self.which_sources, axes)}


def uint8_pixels_to_floatX(which_sources: str | Sequence[str]) -> _Steps:
    """Return the ``(class, args, kwargs)`` steps that map 0..255 to ``config.floatX`` in [0, 1]."""
    return (
        (ScaleAndShift, [1 / 255, 0], {"which_sources": which_sources}),
        (Cast, ["floatX"], {"which_sources": which_sources}),
    )


def rgb_images_from_encoded_bytes(which_sources: str | Sequence[str]) -> _Steps:
    """Return the ``(class, args, kwargs)`` steps that decode picture files held as uint8 arrays."""
    return tuple(
        (step, [], {"which_sources": which_sources}) for step in (ToBytes, ImagesFromBytes)
    )
