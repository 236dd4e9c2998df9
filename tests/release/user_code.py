"""Pipelines with a user's functions and classes."""

import dataclasses
import json
import math
import re
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from picklable_itertools import chain

from fuel_stream import SourceSpec
from fuel_stream import transformers as t
from fuel_stream.datasets import Dataset, IterableDataset, PreprocessedDataset, TextFile
from fuel_stream.samplers import DistributedSampler, LoadRequest, Sampler
from fuel_stream.schemes import BatchScheme, ConstantScheme
from fuel_stream.streams import DataStream
from tests.release.inputs import dense, numbers, ragged, shuffled, text
from tests.release.sources import WORDS
from tests.release.stages import on_both

FLOAT = SourceSpec("float64", ())
OFFSET = 10
TABLE = np.arange(7) * 3
VOWELS = re.compile("[aeiou]")
VOCABULARY = Path("a.json")


def halved(item):
    return (item[-1] / 2,)


def reversed_sources(item):
    return item[::-1]


def swapped(item):
    return {"features": item["targets"], "targets": item["features"]}


def is_even(item):
    return item[-1] % 2 == 0


def noise(item, rng):
    return (item[-1] + rng.random(),)


def helper(value, power=2):
    return value**power + OFFSET


def through_globals(value):
    return helper(value) + TABLE[value] + math.floor(2.5)


def through_a_package(value):
    return sum(chain([value], [1]))


def without_vowels(word):
    return VOWELS.sub("", word)


def scaled(value, factor):
    return value * factor


def times(factor):
    return lambda value: value * factor


def looked_up(word):
    with open("a.json") as file:
        return json.load(file).get(word, 0)


def looked_up_by_constant(word):
    return json.loads(VOCABULARY.read_text()).get(word, 0)


def looked_up_in(path, word):
    with open(path) as file:
        return json.load(file).get(word, 0)


def squares():
    for number in range(6):
        yield number * number


class Settings(NamedTuple):
    factor: int
    name: str


@dataclasses.dataclass
class Scaler:
    settings: Settings

    def __call__(self, value):
        return value * self.settings.factor

    def negated(self, value):
        return -self(value)


class RunningSum:
    def __init__(self):
        self.total = 0

    def __call__(self, value):
        self.total = self.total + value
        return self.total


class Jitter:
    def __init__(self, rng):
        self.rng = rng

    def __call__(self, value):
        return value + self.rng.randint(100)


class Doubler(t.Transformer):
    def __init__(self, data_stream):
        super().__init__(data_stream, data_stream.produces_examples)

    def transform_example(self, example):
        return tuple(2 * value for value in example)

    transform_batch = transform_example


class Adder(t.AgnosticSourcewiseTransformer):
    stateless = True

    def __init__(self, data_stream, amount, **kwargs):
        super().__init__(data_stream, data_stream.produces_examples, **kwargs)
        self.amount = amount

    def transform_any_source(self, source_data, source_name):
        return source_data + self.amount


class EveryOther(t.Transformer):
    def get_data(self, request=None):
        next(self.child_epoch_iterator)
        return next(self.child_epoch_iterator)


class Cubes(Dataset):
    provides_sources = ("cube",)
    num_examples = 9

    def get_data(self, state=None, request=None):
        return ([row**3 for row in request],)


class Lines(Dataset):
    provides_sources = ("line",)
    example_iteration_scheme = None

    def __init__(self, path):
        self.path = path
        super().__init__()

    def open(self):
        with open(self.path) as file:
            return iter(file.readlines())

    def get_data(self, state=None, request=None):
        return (next(state),)


class Squares:
    def __iter__(self):
        return squares()


class Backwards(BatchScheme):
    def get_request_iterator(self):
        rows = list(self.indices)[::-1]
        return iter([rows[n : n + self.batch_size] for n in range(0, len(rows), self.batch_size)])


class Episodes(Sampler):
    def sample(self, rng):
        for episode in rng.permutation(3).tolist():
            order = rng.permutation(6)
            yield LoadRequest([slice(6 * episode, 6 * episode + 6)], [order[:3], order[3:]])


def on_targets(function, **options):
    return t.SourcewiseMapping(shuffled(ragged), function, "targets", **options)


def on_words(function):
    return t.SourcewiseMapping(shuffled(text), function, "words")


def in_threads():
    batches = shuffled(ragged).pipe(t.Filter, is_even).pipe(t.Batch, ConstantScheme(3))
    return batches.pipe(t.Padding, "tokens").pipe(t.Parallel, 2, backend="thread")


def noisy(stream, **options):
    return t.RandomMapping(stream, noise, add_sources="noisy", spec={"noisy": FLOAT}, **options)


PIPELINES = {
    **on_both("Mapping", partial(t.Mapping, mapping=reversed_sources), [dense]),
    **on_both(
        "Mapping-of-dicts", partial(t.Mapping, mapping=swapped, mapping_accepts=dict), [dense]
    ),
    **on_both(
        "Mapping-adding",
        partial(t.Mapping, mapping=halved, add_sources="half", spec={"half": FLOAT}),
        [text],
    ),
    **on_both("RandomMapping", noisy, [dense]),
    "RandomMapping-on-a-rank": lambda: noisy(numbers().stream(3, rank=1, world_size=2), seed=2),
    "RandomMapping-after-Filter": lambda: noisy(t.Filter(shuffled(ragged), is_even), seed=2),
    "Filter": lambda: t.Filter(shuffled(dense), is_even),
    "Parallel-over-Filter-and-Batch": in_threads,
    "TextFile-preprocessed": lambda: TextFile(["a.txt"], WORDS, preprocess=without_vowels).stream(),
    "store-to-store": lambda: noisy(PreprocessedDataset("store.zarr", "train").stream(3)),
    "function-with-globals": lambda: on_targets(through_globals, spec={"targets": SourceSpec()}),
    "function-with-a-package": lambda: on_targets(through_a_package),
    "function-with-a-pattern": lambda: on_words(without_vowels),
    "function-that-opens-a-file": lambda: on_words(looked_up),
    "function-that-reads-a-constant-path": lambda: on_words(looked_up_by_constant),
    "function-that-is-given-a-path": lambda: on_words(partial(looked_up_in, "a.json")),
    "partial": lambda: on_targets(partial(scaled, factor=3)),
    "closure": lambda: on_targets(times(3)),
    "lambda": lambda: on_targets(lambda value, shift=4: value - shift),
    "callable-dataclass": lambda: on_targets(Scaler(Settings(3, "thrice"))),
    "bound-method": lambda: on_targets(Scaler(Settings(3, "thrice")).negated),
    "stateful-callable": lambda: on_targets(RunningSum(), stateful=True),
    "callable-with-an-rng": lambda: on_targets(Jitter(np.random.RandomState(1))),
    **on_both("own-transformer", Doubler, [dense]),
    "own-stateless-transformer": lambda: Adder(shuffled(dense, 3), 5, which_sources=("targets",)),
    "own-get_data": lambda: EveryOther(shuffled(text), True),
    "own-dataset-and-scheme": lambda: DataStream(Cubes(), Backwards(9, 2)),
    "own-dataset-of-a-file": lambda: DataStream(Lines("a.txt")),
    "own-iterable": lambda: IterableDataset(Squares()).stream(2),
    "own-sampler": lambda: DataStream(numbers(), Episodes(4)),
    "own-sampler-on-a-rank": lambda: DataStream(
        numbers(), DistributedSampler(Episodes(4), rank=1, world_size=2)
    ),
}
