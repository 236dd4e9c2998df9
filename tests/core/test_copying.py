import collections
import dataclasses
import threading

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from fuel_stream.core.copying import copied
from fuel_stream.datasets import Dataset, IndexableDataset, IterableDataset
from fuel_stream.schemes import ConstantScheme
from fuel_stream.transformers import Batch, Mapping, Parallel, Prefetch, Shuffle, Unpack


class Box:
    value = None


@dataclasses.dataclass
class Record:
    value: list


def set_attribute(box, number):
    box.value = number


def set_first(values, number):
    values[0] = number


# How to make a buffer, refill it, and read it.
BUFFERS = {
    "deque": (lambda: collections.deque([0]), set_first, lambda b: b[0]),
    "CSR": (
        lambda: scipy.sparse.csr_array([[1.0]]),
        lambda b, n: set_first(b.data, n),
        lambda b: b.data[0],
    ),
    "Series": (lambda: pd.Series([0]), set_first, lambda b: b[0]),
    "set": (set, lambda b, n: b.clear() or b.add(n), max),
    "object": (Box, set_attribute, lambda b: b.value),
    "dataclass": (lambda: Record([0]), lambda b, n: set_first(b.value, n), lambda b: b.value[0]),
    "deep": (
        lambda: [[[[{"a": [0]}]]]],
        lambda b, n: set_first(b[0][0][0][0]["a"], n),
        lambda b: b[0][0][0][0]["a"][0],
    ),
}
HOLDERS = {
    "Batch": lambda stream: Batch(stream, ConstantScheme(4)).pipe(Unpack),
    "Shuffle": lambda stream: Shuffle(stream, 4),
    "Prefetch": Prefetch,
    "workers": lambda stream: Parallel(stream.pipe(Mapping, tuple), backend="thread"),
}


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
@pytest.mark.parametrize("kind", BUFFERS)
def test_a_refilled_value_is_held_as_it_was(kind, hold):
    make, refill, read = BUFFERS[kind]

    def generate(buffer):
        for number in range(1, 9):
            refill(buffer, number)
            yield buffer

    items = list(hold(IterableDataset(generate(make())).stream()))
    assert sorted(read(value) for (value,) in items) == list(range(1, 9))


class Listed(Dataset):
    provides_sources, num_examples = ("x",), 2

    def __init__(self, values):
        super().__init__()
        self.values = values

    def get_data(self, state=None, request=None):
        return (self.values[request],)


def increment(item):
    for x in item[0] if isinstance(item[0], list) else item:
        x += 1
    return item


@pytest.mark.parametrize(
    "build",
    [
        lambda: IndexableDataset(np.zeros((2, 1))).stream(),
        lambda: IndexableDataset([np.zeros(1), np.zeros(1)]).stream(2),
        lambda: IndexableDataset(pd.Series([np.zeros(1), np.zeros(1)])).stream(),
        lambda: IterableDataset([np.zeros(1), np.zeros(1)]).stream(),
        lambda: Listed(np.zeros((2, 1))).stream(),
    ],
)
def test_an_edit_in_place_does_not_reach_the_dataset(build):
    stream = build().pipe(Mapping, increment)
    assert [np.ravel(list(stream)).tolist() for _ in range(3)] == [[1, 1]] * 3


def test_a_datasets_own_objects_keep_their_identity():
    boxes = [Box(), Box(), Box()]
    assert list(IterableDataset(boxes).stream(2).pipe(Unpack)) == [(box,) for box in boxes]


def test_what_cannot_be_copied_is_kept_and_a_cycle_ends():
    lock, cycle = threading.Lock(), []
    cycle.append(cycle)
    twin = copied({"lock": lock, "cycle": cycle})
    assert twin["lock"] is lock
    assert twin["cycle"] is not cycle
