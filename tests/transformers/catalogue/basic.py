"""Batching, padding, elementwise stages, mappings, and stages that name or join sources."""

from functools import partial

import numpy as np

from fuel_stream import SourceSpec
from fuel_stream import transformers as t
from fuel_stream.datasets import IterableDataset
from fuel_stream.schemes import ConstantScheme
from fuel_stream.transformers.joining import JoinedStream
from fuel_stream.transformers.mapping import CallsFunction, MapsItems
from tests.transformers.catalogue import Entry, dense, ragged, text

BASES = [
    MapsItems,
    t.Transformer,
    t.AgnosticTransformer,
    t.SourcewiseTransformer,
    t.AgnosticSourcewiseTransformer,
    t.ElementwiseTransformer,
    CallsFunction,
    JoinedStream,
]


def halved_targets(item):
    return (item[-1] / 2,)


def reversed_sources(item):
    return item[::-1]


def starts_even(item):
    return np.ravel(item[-1])[0] % 2 == 0


def shuffled(source, size=None):
    return source(size, shuffle=True, seed=3)


def on_both(name, add, sources=(dense, ragged, text), **options):
    """Make entries that put `add` after example and batch streams of each of `sources`."""
    return {
        f"{name}-{source.__name__}-{'batches' if size else 'examples'}": Entry(
            lambda source=source, size=size: add(shuffled(source, size)), **options
        )
        for source in sources
        for size in (None, 3)
    }


def twice(item):
    return [item, item]


def batched(source, strictness=0, **limits):
    return t.Batch(shuffled(source), ConstantScheme(3, **limits), strictness)


def merged(size):
    names = ("features", "targets", "tokens", "more")
    return t.Merge([shuffled(dense, size), ragged(size)], names)


def unpacked(source):
    return t.Unpack(shuffled(source, 3))


def lists():
    return IterableDataset({"ids": [[], [1, 2], [3], [4, 5, 6], [7]]}).stream(2)


FLOAT = SourceSpec("float64", ())
NUMBERS = (dense, ragged)
CHANNELS = np.float32([1, 2, 3]).reshape(3, 1, 1)

ENTRIES = {
    **{f"Batch-{s.__name__}": Entry(partial(batched, s)) for s in (dense, ragged, text)},
    **{f"Unpack-{s.__name__}": Entry(partial(unpacked, s)) for s in (dense, ragged, text)},
    "Batch-dropping": Entry(lambda: batched(dense, strictness=1)),
    "Batch-limited": Entry(lambda: batched(dense, num_examples=5)),
    "Batch-of-Unpack": Entry(lambda: t.Batch(unpacked(dense), ConstantScheme(2, times=2))),
    "Padding": Entry(lambda: t.Padding(shuffled(ragged, 3), "tokens")),
    "Padding-dense": Entry(lambda: t.Padding(dense(3), "features", mask_dtype=bool)),
    "Padding-lists": Entry(lambda: t.Padding(lists())),
    "Merge-examples": Entry(lambda: merged(None)),
    "Merge-batches": Entry(lambda: merged(3)),
    **on_both("Cast", partial(t.Cast, dtype="floatX"), NUMBERS),
    **on_both("ScaleAndShift", partial(t.ScaleAndShift, scale=0.5, shift=-1), NUMBERS),
    **on_both(
        "ScaleAndShift-by-channel",
        partial(t.ScaleAndShift, scale=CHANNELS, shift=1, which_sources="features"),
        [dense],
    ),
    **on_both("Flatten", t.Flatten, NUMBERS),
    **on_both("Rename", partial(t.Rename, names={"targets": "y"}), [dense, text]),
    **on_both("FilterSources", partial(t.FilterSources, sources=["tokens"]), [ragged]),
    **on_both("Filter", partial(t.Filter, predicate=starts_even), [dense], counted=False),
    **on_both("SkipErrors", t.SkipErrors, [dense], counted=False),
    **on_both(
        "FlatMapping",
        partial(t.FlatMapping, mapping=twice),
        [dense],
        vague=("features", "targets"),
        counted=False,
    ),
    **on_both(
        "Mapping",
        partial(t.Mapping, mapping=reversed_sources),
        [dense],
        vague=("features", "targets"),
        counted=False,
    ),
    **on_both(
        "Mapping-adding",
        partial(t.Mapping, mapping=halved_targets, add_sources="half", spec={"half": FLOAT}),
        [dense, text],
    ),
    **on_both(
        "SourcewiseMapping",
        partial(
            t.SourcewiseMapping, mapping=np.sqrt, which_sources="targets", spec={"targets": FLOAT}
        ),
        [ragged],
    ),
}
