"""Pipelines that between them use every built-in stage that takes no function of the user's."""

from functools import partial
from operator import itemgetter
from pathlib import Path

import numpy as np

from fuel_stream import transformers as t
from fuel_stream.datasets import IndexableDataset, IterableDataset
from fuel_stream.schemes import ConstantScheme
from fuel_stream.transformers import defaults, image
from fuel_stream.transformers.sequences import NGrams, Window
from tests.release.inputs import dense, doubles, encoded, ragged, shuffled, text

SOURCES = (dense, ragged, text)
CHANNELS = np.float32([1, 2, 3]).reshape(3, 1, 1)


def on_both(name, add, sources):
    """Put `add` after an example stream and a batch stream of each of `sources`."""
    return {
        f"{name}-{source.__name__}-{'batches' if size else 'examples'}": (
            lambda source=source, size=size: add(shuffled(source, size))
        )
        for source in sources
        for size in (None, 3)
    }


def on_pictures(name, stage, *args, **kwargs):
    def add(stream):
        return stage(stream, *args, which_sources="features", **kwargs)

    return on_both(name, add, [dense, decoded])


def decoded(size=None, **options):
    return image.ImagesFromBytes(encoded(size, **options))


def jpeg():
    return IndexableDataset({"features": [Path("photo.jpg").read_bytes()] * 2}).stream()


def batched(source, strictness=0, **limits):
    return t.Batch(shuffled(source), ConstantScheme(3, **limits), strictness)


def cached(source, read, size, **limits):
    return t.Cache(shuffled(source, read), ConstantScheme(size, **limits))


def merged(size):
    return t.Merge([shuffled(dense, size), ragged(size)], ("features", "targets", "tokens", "more"))


def only(name, source):
    return t.FilterSources(shuffled(source), name)


def with_more(join, stream, **options):
    return join([stream, ragged(None if stream.produces_examples else 2)], **options)


def with_rng(stage, *args, size=None):
    rng = np.random.RandomState(5)
    return stage(dense(size), *args, rng=rng, which_sources=("features",))


def sharing_rng():
    options = {"rng": np.random.RandomState(5), "which_sources": ("features",)}
    return image.Random2DRotation(image.RandomFixedSizeCrop(dense(2), (3, 3), **options), **options)


def augmented(**options):
    stream = dense(2, shuffle=True, **options)
    stream = image.RandomFixedSizeCrop(stream, (2, 3), seed=4, which_sources="features")
    return image.RandomFlip(stream, seed=4, which_sources="features")


def nested():
    windows = NGrams(1, t.Shuffle(only("tokens", ragged), 3))
    return t.Cache(t.Shuffle(t.Bucket(windows, 2, itemgetter(-1), 4), 2), ConstantScheme(3))


PIPELINES = {
    **{f"Batch-{s.__name__}": partial(batched, s) for s in SOURCES},
    "Batch-dropping": partial(batched, dense, strictness=1),
    "Batch-limited": partial(batched, dense, num_examples=5),
    "Batch-of-Unpack": lambda: t.Batch(t.Unpack(shuffled(dense, 3)), ConstantScheme(2, times=2)),
    **{f"Unpack-{s.__name__}": lambda s=s: t.Unpack(shuffled(s, 3)) for s in SOURCES},
    "Padding": lambda: t.Padding(shuffled(ragged, 3), "tokens"),
    "Padding-dense": lambda: t.Padding(dense(3), "features", mask_dtype=bool),
    "Padding-lists": lambda: t.Padding(IterableDataset({"ids": [[], [1, 2], [3], [7]]}).stream(2)),
    "Merge-examples": partial(merged, None),
    "Merge-batches": partial(merged, 3),
    **on_both("Cast", partial(t.Cast, dtype="floatX"), [dense, ragged]),
    **on_both("ScaleAndShift", partial(t.ScaleAndShift, scale=0.5, shift=-1), [dense, ragged]),
    **on_both(
        "ScaleAndShift-by-channel",
        partial(t.ScaleAndShift, scale=CHANNELS, shift=1, which_sources="features"),
        [dense],
    ),
    **on_both("Flatten", t.Flatten, [dense, ragged]),
    **on_both("Rename", partial(t.Rename, names={"targets": "y"}), [text]),
    **on_both("FilterSources", partial(t.FilterSources, sources=["tokens"]), [ragged]),
    **on_both("OneHot", partial(t.OneHot, num_classes=12), [ragged]),
    **on_both("ForceFloatX", t.ForceFloatX, [doubles, text]),
    **on_both("ToBytes", defaults.ToBytes, [ragged]),
    **on_both("ImagesFromBytes", image.ImagesFromBytes, [encoded]),
    **on_both("ImagesFromBytes-grey", partial(image.ImagesFromBytes, color_mode="L"), [encoded]),
    "ImagesFromBytes-as-they-are": lambda: image.ImagesFromBytes(encoded(), color_mode=None),
    "ImagesFromBytes-jpeg": lambda: image.ImagesFromBytes(jpeg()),
    **on_pictures("MinimumImageDimensions", image.MinimumImageDimensions, (6, 6)),
    **on_pictures("Resize", image.Resize, (3, 7)),
    **on_pictures("Resize-shorter-side", image.Resize, 6, "bicubic"),
    **on_pictures("CenterCrop", image.CenterCrop, (2, 3)),
    **on_pictures("RandomFixedSizeCrop", image.RandomFixedSizeCrop, (2, 3)),
    **on_pictures("RandomFixedSizeCrop-seeded", image.RandomFixedSizeCrop, (2, 3), seed=1),
    **on_pictures("Random2DRotation", image.Random2DRotation),
    **on_pictures("Random2DRotation-seeded", image.Random2DRotation, 1.0, "bilinear", seed=1),
    **on_pictures("RandomFlip", image.RandomFlip),
    **on_pictures("RandomFlip-seeded", image.RandomFlip, 0.7, axis="height", seed=1),
    **on_pictures("Normalize", t.Normalize, [1, 2, 3], 2, axis="channel"),
    **on_pictures("Transpose", t.Transpose, ("height", "width", "channel")),
    "RandomFixedSizeCrop-rng-examples": partial(with_rng, image.RandomFixedSizeCrop, (2, 3)),
    "RandomFixedSizeCrop-rng-batches": partial(with_rng, image.RandomFixedSizeCrop, (2, 3), size=3),
    "Random2DRotation-rng": partial(with_rng, image.Random2DRotation, size=3),
    "stages-that-share-an-rng": sharing_rng,
    "augmented": augmented,
    "augmented-on-rank-1": partial(augmented, rank=1, world_size=2),
    **{f"Cache-{s.__name__}": partial(cached, s, 5, 2) for s in SOURCES},
    "Cache-joining": partial(cached, dense, 2, 5),
    "Cache-limited": partial(cached, dense, 4, 3, num_examples=5),
    "Cache-of-crops": lambda: t.Cache(image.RandomFixedSizeCrop(decoded(2), 3), ConstantScheme(3)),
    **{
        f"SortMapping-{s.__name__}": lambda s=s: t.Mapping(
            shuffled(s, 3), t.SortMapping(itemgetter(-1), reverse=s is text)
        )
        for s in SOURCES
    },
    "Bucket": lambda: t.Bucket(shuffled(ragged), 2, window=4),
    "Bucket-by-key": lambda: t.Bucket(shuffled(text), 2, key=itemgetter(-1), seed=6),
    "Window": lambda: Window(-1, 1, 2, True, only("tokens", ragged)),
    "Window-dense": lambda: Window(0, 1, 1, False, only("features", dense)),
    "NGrams": lambda: NGrams(2, only("tokens", ragged)),
    "NGrams-text": lambda: NGrams(3, only("words", text)),
    **on_both("Shuffle", partial(t.Shuffle, buffer_size=2), [dense, text]),
    "Shuffle-whole": lambda: t.Shuffle(ragged(), 100, seed=2),
    "Shuffle-iterable": lambda: t.Shuffle(IterableDataset(range(9)).stream(), 3),
    "Take-examples": lambda: t.Take(shuffled(dense), 4),
    "Take-batches": lambda: t.Take(shuffled(dense, 2), 2),
    "Take-all": lambda: t.Take(shuffled(text, 3), 9),
    **on_both("Concatenate", partial(with_more, t.Concatenate), [ragged]),
    **on_both("Mix", partial(with_more, t.Mix, weights=[1, 2]), [ragged]),
    **on_both("Mix-until-all", partial(with_more, t.Mix, seed=8, until="all"), [ragged]),
    "nested-buffers": nested,
    "Parallel-threads": lambda: t.Parallel(augmented(), backend="thread"),
    "Parallel-processes": lambda: t.Parallel(augmented(), 1),
    "Prefetch": lambda: t.Prefetch(shuffled(dense), 3),
    "Prefetch-of-Shuffle": lambda: t.Prefetch(t.Shuffle(ragged(), 3)),
    "MultiProcessing": lambda: t.MultiProcessing(shuffled(dense, 3)),
}
