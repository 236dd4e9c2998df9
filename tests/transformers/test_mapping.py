import random

import numpy as np
import pytest

from fuel_stream import SourceSpec
from fuel_stream.datasets import IndexableDataset
from fuel_stream.exceptions import SpecError
from fuel_stream.transformers import Filter, Mapping, SkipErrors, SourcewiseMapping


def pairs(batch_size=None):
    return IndexableDataset({"a": [1, 2, 3], "b": [10, 20, 30]}).stream(batch_size)


@pytest.mark.parametrize("container", [tuple, list, iter, lambda v: dict(enumerate(v)).values()])
def test_any_sequence_of_values_becomes_a_tuple(container):
    assert next(iter(Mapping(pairs(), lambda item: container(item[::-1])))) == (10, 1)


def test_added_sources_follow_the_others_which_keep_their_spec():
    stream = Mapping(pairs(), lambda item: (sum(item),), add_sources=["sum"])
    assert (stream.sources, next(iter(stream))) == (("a", "b", "sum"), (1, 10, 11))
    assert stream.spec == {**pairs().spec, "sum": SourceSpec()}


def test_dicts_are_matched_by_name():
    swap = Mapping(pairs(), lambda item: {"b": item["a"], "a": item["b"]}, mapping_accepts=dict)
    add = Mapping(pairs(), lambda item: {**item, "c": 0}, ("c",), dict)
    assert (next(iter(swap)), next(iter(add))) == ((10, 1), (1, 10, 0))


def test_a_sourcewise_mapping_gets_whole_batches_of_its_sources():
    stream = SourcewiseMapping(pairs(2), sum, "b")
    assert list(stream) == [([1, 2], 30), ([3], 30)]
    assert stream.spec == {"a": pairs().spec["a"], "b": SourceSpec()}


def test_filter_keeps_whole_items_and_honours_get_data():
    stream = Filter(pairs(), lambda item: item[0] != 2)
    iterator = stream.get_epoch_iterator(as_dict=True)
    assert (stream.get_data(), list(iterator)) == ((1, 10), [{"a": 3, "b": 30}])
    assert list(Filter(pairs(2), lambda batch: len(batch[0]) == 1)) == [([3], [30])]


def test_a_function_that_draws_or_says_so_is_stateful():
    rng = np.random.default_rng(0)
    assert Mapping(pairs(), lambda item: item).stateless
    assert not Mapping(pairs(), lambda item: item, stateful=True).stateless
    assert not Mapping(pairs(), lambda item: (rng.random(), 0)).stateless
    assert not SourcewiseMapping(pairs(), lambda value: np.random.rand()).stateless
    assert not Filter(pairs(), lambda item: random.random() < 0.5).stateless


@pytest.mark.parametrize(
    ("use", "error", "message"),
    [
        (lambda: Mapping(pairs(), None), TypeError, "needs a function"),
        (lambda: Mapping(pairs(), tuple, "a"), ValueError, "repeat a name"),
        (lambda: Mapping(pairs(), tuple, mapping_accepts=set), ValueError, "list or dict"),
        (lambda: Mapping(pairs(), tuple, spec={"c": SourceSpec()}), SpecError, "'c'"),
        (lambda: Mapping(pairs(), tuple, spec={"a": "int64"}), TypeError, "SourceSpec"),
        (lambda: list(Mapping(pairs(), np.array)), TypeError, "must return a tuple"),
        (lambda: list(Mapping(pairs(), lambda item: item[:1])), ValueError, "sources="),
        (lambda: list(Mapping(pairs(), tuple, None, dict)), TypeError, "must return a dict"),
        (lambda: list(Mapping(pairs(), lambda d: {**d, "c": 0}, None, dict)), KeyError, "'c'"),
        (lambda: Mapping(pairs(), tuple).get_data(1), ValueError, "no requests"),
        (lambda: Filter(pairs(), bool).get_data(1), ValueError, "no requests"),
    ],
)
def test_misuse_is_explained(use, error, message):
    with pytest.raises(error, match=message):
        use()


@pytest.mark.parametrize("batch_size", [None, 3])
def test_a_dict_that_adds_a_source_keeps_its_edits(batch_size):
    def edit(row):
        return {"a": row["b"], "n": row["a"]}

    stream = Mapping(pairs(batch_size), edit, "n", dict)
    assert np.array(next(iter(stream))).reshape(3, -1)[:, 0].tolist() == [10, 10, 1]
    assert stream.spec["a"] == pairs().spec["a"]


def test_an_edit_that_breaks_the_kept_spec_needs_a_new_one():
    def edit(row):
        return {"a": row["a"] / 2, "n": 0}

    with pytest.raises(SpecError, match="changed source 'a'"):
        list(Mapping(pairs(), edit, "n", dict))
    assert next(iter(Mapping(pairs(), edit, "n", dict, spec={"a": SourceSpec()}))) == (0.5, 10, 0)


@pytest.mark.parametrize(
    ("batch_size", "predicate"),
    [
        (3, lambda batch: [a > 1 for a in batch[0]]),
        (1, lambda batch: [a > 1 for a in batch[0]]),
        (3, lambda batch: (a > 1 for a in batch[0])),
        (3, lambda batch: np.asarray(batch[0]) > 1),
        (None, lambda item: (item[0] > 1,)),
    ],
)
def test_a_filter_refuses_several_verdicts_for_one_item(batch_size, predicate):
    with pytest.raises(TypeError, match="one truth value"):
        list(Filter(pairs(batch_size), predicate).pipe(SkipErrors, Exception))


def test_a_filter_takes_a_list_of_matches_for_its_truth():
    assert list(Filter(pairs(), lambda item: ["match"] * (item[0] - 2))) == [(3, 30)]
