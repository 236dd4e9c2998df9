"""Random chains of built-in stages over odd data."""

import copy
import random
from collections import deque
from functools import partial
from operator import itemgetter

import numpy as np
import pandas as pd
import scipy.sparse

from fuel_stream import transformers as t
from fuel_stream.datasets import IndexableDataset, IterableDataset
from fuel_stream.schemes import ConstantScheme
from fuel_stream.transformers import image

ODD_FLOATS = np.array([np.nan, -0.0, np.inf, 1.5, -np.inf, 1e-30, 7], "f4")
WORDS = ["", "é", "nul\0", "四", "a longer one"]
X = {"which_sources": ("x",)}


def counting(*shape):
    return np.arange(np.prod(shape, dtype=int)).reshape(shape)


# For each kind: its traits, and a function from a number of rows to a column.
COLUMNS = {
    "nan": ({"numbers", "axes"}, lambda n: np.resize(ODD_FLOATS, (n, 3))),
    "scalar": ({"numbers"}, lambda n: np.resize(ODD_FLOATS, n)),
    "big-endian": ({"numbers", "axes"}, lambda n: counting(n, 2).astype(">i4")),
    "strided": ({"numbers", "axes"}, lambda n: counting(4, n).T[::-1, ::2]),
    "zero-width": ({"numbers", "axes"}, lambda n: np.zeros((n, 0), "f2")),
    "pictures": ({"numbers", "axes", "pictures"}, lambda n: counting(n, 3, 5, 4).astype("u1")),
    "ragged": ({"numbers", "axes"}, lambda n: [np.arange(i, i + i % 4) for i in range(n)]),
    "ragged-big-endian": (
        {"numbers", "axes"},
        lambda n: [np.full((i % 3, 2), i, ">f8") for i in range(n)],
    ),
    "dates": (set(), lambda n: np.resize(np.array(["NaT", "2001-02-03", "1969"], "M8[s]"), n)),
    "records": (set(), lambda n: np.array([(i, np.nan) for i in range(n)], "u1, f4")),
    "text": (set(), lambda n: [WORDS[i % 5] for i in range(n)]),
    "bytes": (set(), lambda n: [WORDS[i % 5].encode() for i in range(n)]),
    "sparse": ({"sparse"}, lambda n: scipy.sparse.csr_array(counting(n, 4) % 3 * np.float32(0.5))),
}


def fill_sequence(buffer, row):
    buffer[0], buffer[1] = row, row + 1


def fill_csr(buffer, row):
    buffer.data[:] = row + 1


# For each kind: its traits, a function that makes a buffer, and one that puts a row in it.
BUFFERS = {
    "array": ({"numbers", "axes"}, lambda: np.zeros(2), fill_sequence),
    "list": (set(), lambda: [0, 0], fill_sequence),
    "dict": ({"objects"}, dict, fill_sequence),
    "deque": ({"objects"}, lambda: deque([0, 0]), fill_sequence),
    "Series": ({"objects"}, lambda: pd.Series([0, 0]), fill_sequence),
    "CSR": ({"sparse"}, lambda: scipy.sparse.csr_array(np.eye(1, 3)), fill_csr),
}


class Refilled:
    """Yields one buffer again and again with new contents or, if `is_tame`, copies of it."""

    def __init__(self, kind, rows, is_tame):
        self.kind, self.rows, self.is_tame = kind, rows, is_tame

    def __iter__(self):
        # Unlike a generator, this pickles.
        return map(partial(self._filled, BUFFERS[self.kind][1]()), range(self.rows))

    def _filled(self, buffer, row):
        BUFFERS[self.kind][2](buffer, row)
        return copy.deepcopy(buffer) if self.is_tame else buffer


def is_kept(item):
    return np.sum(item[-1]) % 3 != 0


def renumbered(item, rng):
    return (*item[:-1], item[-1] + rng.integers(100))


def incremented(item):
    return incremented_in_place(copy.deepcopy(item))


def incremented_in_place(item):
    value = item[0]
    value += 1
    return (value, *item[1:])


def increment(stream, is_tame):
    return t.Mapping(stream, incremented if is_tame else incremented_in_place)


# For each stage: the traits that it needs, those that it adds and removes, and how to add it,
# given a small number.
STAGES = {
    "Batch": ("examples", "+batches -examples", lambda s, n: t.Batch(s, ConstantScheme(n))),
    "Bucket": (
        "examples",
        "+batches -examples",
        lambda s, n: t.Bucket(s, n, itemgetter(-1), 2 * n, seed=n),
    ),
    "Unpack": ("batches", "+examples -batches", lambda s, n: t.Unpack(s)),
    "Cache": ("batches", "", lambda s, n: t.Cache(s, ConstantScheme(n))),
    "SortMapping": ("batches", "", lambda s, n: t.Mapping(s, t.SortMapping(itemgetter(-1)))),
    "Padding": ("batches axes", "-axes -pictures", lambda s, n: t.Padding(s, ("x",))),
    "Shuffle": ("", "", lambda s, n: t.Shuffle(s, n, seed=n)),
    "Take": ("", "", lambda s, n: t.Take(s, 2 * n)),
    "Filter": ("", "", lambda s, n: t.Filter(s, is_kept)),
    "RandomMapping": ("", "-pictures", lambda s, n: t.RandomMapping(s, renumbered, seed=n)),
    "Cast": ("numbers", "-pictures", lambda s, n: t.Cast(s, "float64", **X)),
    "ScaleAndShift": ("numbers", "-pictures", lambda s, n: t.ScaleAndShift(s, 0.5, n, **X)),
    "Flatten": ("axes", "-pictures", lambda s, n: t.Flatten(s, **X)),
    "crop": ("pictures", "", lambda s, n: image.RandomFixedSizeCrop(s, (2, 2), seed=n, **X)),
    "flip": ("pictures", "", lambda s, n: image.RandomFlip(s, seed=n, **X)),
    "rotation": (
        "pictures",
        "",
        lambda s, n: image.Random2DRotation(s, rng=np.random.RandomState(n), **X),
    ),
    "increment": ("numbers examples", "-pictures", None),
}


class Chain:
    """A pipeline, drawn from `seed`, of an odd source "x" and an integer source "row"."""

    def __init__(self, seed):
        draw = random.Random(seed)
        kinds = [*COLUMNS, *BUFFERS]
        self.kind, turn = kinds[seed % len(kinds)], seed // len(kinds) % 3
        self.rows = draw.choice([0, 1, *range(7, 15)])
        traits = set({**COLUMNS, **BUFFERS}[self.kind][0])
        # An edit in place can harm the dataset only if no stage has copied the value yet.
        starts_with_edit = "axes" in traits and "pictures" not in traits and turn == 2
        self.size = None if starts_with_edit else draw.choice([None, None, 1, 3, 4])
        self.order = draw.choice([False, True, "chunks", "iterable"])
        traits.add("batches" if self.size else "examples")
        self.holds_objects = "objects" in traits
        self.join = draw.choice([None] * 4 + [t.Concatenate, t.Mix])
        self.stages = []
        if starts_with_edit:
            self.stages.append(("increment", 1))
        if "pictures" in traits:
            self.stages.append((("crop", "flip", "rotation")[turn], 1))
        for _ in range(draw.randint(1, 5)):
            name = draw.choice([n for n, s in STAGES.items() if traits >= set(s[0].split())])
            for change in STAGES[name][1].split():
                (traits.add if change[0] == "+" else traits.discard)(change[1:])
            self.stages.append((name, draw.randint(2, 4)))

    def __repr__(self):
        return f"Chain({vars(self)})"

    def build(self, is_tame=False):
        """Build the stream. A tame one neither refills a buffer nor edits a value in place."""
        stream = self._read(is_tame)
        if self.join:
            stream = self.join([stream, self._read(is_tame)])
        for name, number in self.stages:
            add = STAGES[name][2]
            stream = add(stream, number) if add else increment(stream, is_tame)
        return stream

    def _read(self, is_tame):
        rows = np.arange(self.rows)
        if self.kind in BUFFERS:
            values = Refilled(self.kind, self.rows, is_tame)
            return IterableDataset({"x": values, "row": rows}).stream(self.size)
        sources = {"x": COLUMNS[self.kind][1](self.rows), "row": rows}
        labels = {"x": ("batch", "channel", "height", "width")} if self.kind == "pictures" else None
        if self.order == "iterable" and self.kind not in ("sparse", "pictures"):
            return IterableDataset(sources).stream(self.size)
        shuffle = self.order if self.size and self.order != "iterable" else bool(self.order)
        return IndexableDataset(sources, axis_labels=labels).stream(self.size, shuffle=shuffle)
