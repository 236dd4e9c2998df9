"""Stages that work on pictures and other arrays."""

import io
from functools import partial

import numpy as np
from PIL import Image

from fuel_stream import transformers as t
from fuel_stream.datasets import IndexableDataset
from fuel_stream.schemes import ConstantScheme
from fuel_stream.transformers import defaults, image
from fuel_stream.transformers.image.augmenting import RandomImageTransformer
from fuel_stream.transformers.image.base import ImageTransformer
from fuel_stream.transformers.image.handover import TakesPillowImages
from tests.transformers.catalogue import Entry, dense, ragged, text
from tests.transformers.catalogue.basic import on_both

BASES = [ImageTransformer, RandomImageTransformer, TakesPillowImages]


def encoded(batch_size=None, **options):
    """Stream PNG files of many sizes as `features`."""
    rng, files = np.random.default_rng(0), []
    for height, width in [(4, 5), (6, 4), (5, 5), (4, 9), (7, 6)]:
        file = io.BytesIO()
        Image.fromarray(rng.integers(0, 256, (height, width, 3), np.uint8)).save(file, "png")
        files.append(file.getvalue())
    return IndexableDataset({"features": files}).stream(batch_size, **options)


def decoded(batch_size=None, **options):
    return image.ImagesFromBytes(encoded(batch_size, **options))


def doubles(batch_size=None, **options):
    sources = {"features": np.linspace(0, 1, 10).reshape(5, 2), "targets": np.arange(5.0)}
    sources["ragged"] = [np.ones(length) for length in range(5)]
    return IndexableDataset(sources).stream(batch_size, **options)


def on_pictures(name, transformer, *args, **kwargs):
    def add(stream):
        return transformer(stream, *args, which_sources="features", **kwargs)

    return on_both(name, add, [dense, decoded])


def labelled_bytes(stream):
    # Fuel's label for bytes names an axis that the spec does not have, so it is left out here.
    return t.Mapping(defaults.ToBytes(stream), tuple, spec=defaults.ToBytes(stream).spec)


ENTRIES = {
    **on_both("ImagesFromBytes", image.ImagesFromBytes, [encoded]),
    **on_both("ImagesFromBytes-grey", partial(image.ImagesFromBytes, color_mode="L"), [encoded]),
    **on_both("ToBytes", labelled_bytes, [ragged], counted=False),
    **on_pictures("MinimumImageDimensions", image.MinimumImageDimensions, (6, 6)),
    **on_pictures("Resize", image.Resize, (3, 7)),
    **on_pictures("Resize-shorter-side", image.Resize, 6),
    **on_pictures("CenterCrop", image.CenterCrop, (2, 3)),
    **on_pictures("RandomFixedSizeCrop", image.RandomFixedSizeCrop, (2, 3)),
    **on_pictures("RandomFixedSizeCrop-seeded", image.RandomFixedSizeCrop, (2, 3), seed=1),
    **on_pictures("Random2DRotation", image.Random2DRotation),
    **on_pictures("Random2DRotation-seeded", image.Random2DRotation, seed=1),
    **on_pictures("RandomFlip", image.RandomFlip),
    **on_pictures("RandomResizedCrop", image.RandomResizedCrop, (2, 3), seed=1),
    **on_both("ColorJitter", partial(image.ColorJitter, brightness=0.5, hue=0.2), [decoded]),
    **on_both("ImagesToBytes", image.ImagesToBytes, [decoded]),
    **on_pictures("Normalize", t.Normalize, [1, 2, 3], 2, axis="channel"),
    **on_pictures("Transpose", t.Transpose, ("height", "width", "channel")),
    **on_both("OneHot", partial(t.OneHot, num_classes=12), [ragged]),
    **on_both("ForceFloatX", t.ForceFloatX, [doubles, text]),
    "image-chain": Entry(
        lambda: decoded(2).pipe(image.RandomFixedSizeCrop, 3).pipe(t.Cache, ConstantScheme(3))
    ),
}
