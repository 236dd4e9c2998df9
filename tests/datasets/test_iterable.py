import itertools
import math
import pickle

import numpy as np
import pandas as pd
import pytest

from fuel_stream import SourceSpec
from fuel_stream.datasets import IterableDataset
from fuel_stream.transformers import Take


def test_sources_come_in_the_order_asked_for():
    dataset = IterableDataset({"a": [1, 2], "b": "xy", "c": range(2)}, sources=("b", "a"))
    assert list(dataset) == list(dataset) == [("x", 1), ("y", 2)]
    assert (len(dataset), dataset.iterables) == (2, ["xy", [1, 2]])


def test_a_generator_has_no_length_and_is_not_read_to_describe_it():
    dataset = IterableDataset(n for n in range(23))
    assert math.isnan(dataset.num_examples)
    assert dataset.spec == {"data": SourceSpec()}
    assert [len(batch) for (batch,) in dataset.stream(5)] == [5, 5, 5, 5, 3]


@pytest.mark.parametrize("read", [list, lambda items: next(iter(items))])
@pytest.mark.parametrize("is_rebuilt", [False, True])
def test_an_epoch_that_lacks_what_was_read_from_a_generator_raises(read, is_rebuilt):
    dataset = IterableDataset(n for n in range(2))
    read(stream := dataset.stream())
    with pytest.raises(ValueError, match="one-shot"):
        list(dataset.stream() if is_rebuilt else stream)


def test_an_endless_generator_goes_on_from_epoch_to_epoch():
    stream = IterableDataset(itertools.count()).stream().pipe(Take, 2)
    assert list(stream) + list(stream) == [(0,), (1,), (2,), (3,)]


def test_a_source_that_ends_early_is_named():
    with pytest.raises(ValueError, match=r"\['b'\] ended early"):
        list(IterableDataset({"a": [1, 2], "b": iter([1])}))


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: IterableDataset(5), "not an iterable"),
        (lambda: IterableDataset(lambda: [1]), "Call it"),
        (lambda: IterableDataset({"a": [1], "b": [1, 2]}), "one length"),
        (lambda: IterableDataset([1], sources=("x",)), "data"),
        (lambda: IterableDataset([1]).get_data(), "open"),
        (lambda: IterableDataset([1]).get_data(IterableDataset([1]).open(), [0]), "no requests"),
        (lambda: IterableDataset([1]).stream(shuffle=True), "in order"),
    ],
)
def test_misuse_is_explained(use, message):
    with pytest.raises(ValueError, match=message):
        use()


@pytest.mark.parametrize("values", [[1, 2, 3], range(1, 4), np.arange(1, 4), iter([1, 2, 3])])
def test_an_iterator_pickles_mid_epoch(values):
    iterator = iter(IterableDataset(values))
    next(iterator)
    assert list(pickle.loads(pickle.dumps(iterator))) == list(iterator) == [(2,), (3,)]


def test_assigning_iterables_replaces_the_data_and_its_spec():
    dataset = IterableDataset([1, 2])
    assert dataset.spec["data"].dtype == np.int64
    dataset.iterables = [["a"]]
    assert (list(dataset), dataset.spec["data"].dtype) == ([("a",)], str)


def test_a_data_frame_gives_its_rows_and_never_its_column_names():
    table = pd.DataFrame({"a": [1, 2], "b": ["x", "y"]})
    assert list(IterableDataset(table)) == [(1, "x"), (2, "y")]
    with pytest.raises(ValueError, match="column names"):
        IterableDataset({"table": table})
