"""Stages that buffer, reorder, cut short or combine streams."""

from functools import partial

import numpy as np

from fuel_stream import transformers as t
from fuel_stream.datasets import IterableDataset
from fuel_stream.schemes import ConstantScheme
from fuel_stream.transformers.buffering import Buffering, Splitting
from fuel_stream.transformers.sequences import NGrams, Window
from tests.transformers.catalogue import Entry, dense, ragged, text
from tests.transformers.catalogue.basic import FLOAT, on_both, shuffled

BASES = [Buffering, Splitting]


def target(example):
    return example[-1]


def noise(item, rng):
    return (item[-1] + rng.random(),)


def jittered(row):
    return {"noisy": row["targets"] + np.random.rand()}


def is_odd(row):
    return row["targets"] % 2


def twice(row):
    return [row, row]


def tried(stream):
    """These read one item of a copy of the chain, when they are first asked for their sources."""
    assert stream.sources
    return stream


def cached(source, read, size, **limits):
    return t.Cache(shuffled(source, read), ConstantScheme(size, **limits))


def sorted_batches(source):
    return t.Mapping(shuffled(source, 3), t.SortMapping(target))


def bucketed(source):
    return t.Bucket(shuffled(source), 2, key=None if source is ragged else target, window=4)


def only(name, source):
    return t.FilterSources(shuffled(source), name)


def with_more(join, stream, **options):
    return join([stream, ragged(None if stream.produces_examples else 2)], **options)


def nested():
    windows = NGrams(1, t.Shuffle(only("tokens", ragged), 3))
    return t.Cache(t.Shuffle(t.Bucket(windows, 2, key=target, window=4), 2), ConstantScheme(3))


SOURCES = (dense, ragged, text)

ENTRIES = {
    **{f"Cache-{s.__name__}": Entry(partial(cached, s, 5, 2)) for s in SOURCES},
    "Cache-joining": Entry(partial(cached, dense, 2, 5)),
    "Cache-limited": Entry(partial(cached, dense, 4, 3, num_examples=5)),
    **{f"SortMapping-{s.__name__}": Entry(partial(sorted_batches, s)) for s in SOURCES},
    **{f"Bucket-{s.__name__}": Entry(partial(bucketed, s)) for s in SOURCES},
    "Window": Entry(lambda: Window(-1, 1, 2, True, only("tokens", ragged)), counted=False),
    "Window-dense": Entry(lambda: Window(0, 1, 1, False, only("features", dense))),
    "NGrams": Entry(lambda: NGrams(2, only("tokens", ragged)), counted=False),
    "NGrams-text": Entry(lambda: NGrams(3, only("words", text)), counted=False),
    **on_both("Shuffle", partial(t.Shuffle, buffer_size=2), [dense, text]),
    "Shuffle-whole": Entry(lambda: t.Shuffle(ragged(), 100, seed=2)),
    "Shuffle-iterable": Entry(lambda: t.Shuffle(IterableDataset(range(9)).stream(), 3)),
    "Take-examples": Entry(lambda: t.Take(shuffled(dense), 4)),
    "Take-batches": Entry(lambda: t.Take(shuffled(dense, 2), 2), counted=False),
    "Take-all": Entry(lambda: t.Take(shuffled(text, 3), 9)),
    **on_both(
        "RandomMapping",
        partial(t.RandomMapping, mapping=noise, add_sources="noisy", spec={"noisy": FLOAT}),
        [dense],
    ),
    **on_both("map", lambda stream: tried(stream.map(jittered, spec={"noisy": FLOAT})), [dense]),
    **on_both("keep", lambda stream: stream.keep(*stream.sources[::-1]), [dense, ragged]),
    "filter": Entry(lambda: shuffled(dense).filter(is_odd), counted=False),
    "flat_map": Entry(lambda: tried(shuffled(ragged).flat_map(twice)), counted=False),
    **on_both("Concatenate", partial(with_more, t.Concatenate), [ragged]),
    **on_both("Mix", partial(with_more, t.Mix, weights=[1, 2]), [ragged], counted=False),
    **on_both("Mix-until-all", partial(with_more, t.Mix, until="all"), [ragged]),
    "nested-buffers": Entry(nested, counted=False),
}
