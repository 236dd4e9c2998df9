import itertools
import pickle

import numpy as np
import pytest

from fuel_stream.datasets import IndexableDataset, IterableDataset
from fuel_stream.iterator import DataIterator
from fuel_stream.schemes import ConstantScheme, SequentialExampleScheme
from fuel_stream.streams import DataStream
from fuel_stream.transformers import Batch, Cast, Filter, Mapping, SourcewiseMapping, Transformer


def numbers():
    return IndexableDataset(np.arange(6)).stream()


def fails_on_four(item):
    return {4: lambda: {}["missing"]}.get(int(item[0]), lambda: item)()


def leaks(item):
    return next(iter(()))


class Leaking(Transformer):
    def transform_example(self, example):
        return leaks(example)


class Pairing(Transformer):
    def transform_example(self, example):
        return (example[0] + next(self.child_epoch_iterator)[0],)


@pytest.mark.parametrize("stage", [Mapping, Filter])
def test_an_error_keeps_its_type_and_names_the_one_stage_and_item(stage):
    stream = numbers().pipe(stage, fails_on_four).pipe(Cast, int).pipe(Batch, ConstantScheme(3))
    with pytest.raises(KeyError) as caught:
        list(stream)
    assert caught.value.__notes__ == [
        f"Raised in the stage {stage.__name__}(fails_on_four), at item 4.",
        "It came from row 4.",
    ]


def test_an_error_in_a_dataset_names_it():
    stream = DataStream(IndexableDataset(np.arange(3)), SequentialExampleScheme([0, 7]))
    with pytest.raises(IndexError, match=r"DataStream\(IndexableDataset\), at item 1"):
        list(Batch(stream, ConstantScheme(2)))


def test_reading_can_go_on_after_an_error():
    iterator = iter(Mapping(numbers(), fails_on_four))
    assert len(list(itertools.islice(iterator, 4))) == 4
    with pytest.raises(KeyError):
        next(iterator)
    assert list(iterator) == [(5,)]


@pytest.mark.parametrize(
    ("stage", "argument", "name"),
    [
        (Mapping, leaks, "leaks"),
        (Filter, leaks, "leaks"),
        (SourcewiseMapping, leaks, "leaks"),
        (Leaking, True, "Leaking"),
    ],
)
def test_a_leaked_stop_iteration_never_ends_the_epoch(stage, argument, name):
    with pytest.raises(RuntimeError, match=f"{name}.* raised StopIteration"):
        list(numbers().pipe(stage, argument).pipe(Batch, ConstantScheme(2)))


def test_a_hook_that_reads_ahead_may_meet_the_true_end():
    assert list(Pairing(IterableDataset([1, 2, 3, 4, 5]).stream(), True)) == [(3,), (7,)]


def test_dicts_need_a_name_for_every_value():
    stream = IterableDataset({"a": [1], "b": [2]}).stream()
    assert [next(epoch) for epoch in itertools.islice(stream.iterate_epochs(True), 2)] == [
        {"a": 1, "b": 2}
    ] * 2
    stream.sources = ("a",)
    with pytest.raises(ValueError, match="2 values for the sources"):
        next(stream.get_epoch_iterator(as_dict=True))


def test_an_item_of_the_wrong_length_is_refused_with_the_sources_named():
    stream = IndexableDataset({"x": [1], "y": [2]}).stream()
    stream.sources = ("only",)
    with pytest.raises(ValueError, match=r"gave 2 values for the sources \('only',\)"):
        next(stream.get_epoch_iterator(as_dict=True))


def test_an_iterator_can_be_made_and_pickled_without_a_stream():
    assert pickle.loads(pickle.dumps(DataIterator(None))).data_stream is None
