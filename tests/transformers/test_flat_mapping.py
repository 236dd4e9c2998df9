import os
import pickle

import numpy as np
import pytest

from fuel_stream import SourceSpec
from fuel_stream.datasets import IndexableDataset
from fuel_stream.exceptions import SpecError
from fuel_stream.testing import assert_resumable
from fuel_stream.transformers import FlatMapping, Mapping, Parallel, RandomMapping


def docs():
    return IndexableDataset({"id": [0, 1, 2, 3], "text": ["a b c", "", "d", "e f"]}).stream()


def words(doc):
    for word in doc["text"].split():
        yield {"word": word}


def words_and_pid(doc):
    return [{**row, "pid": os.getpid()} for row in words(doc)]


def split(function=words, **options):
    return docs().pipe(FlatMapping, function, mapping_accepts=dict, **options)


PAIRS = [(0, "a"), (0, "b"), (0, "c"), (2, "d"), (3, "e"), (3, "f")]


def test_a_name_that_the_dict_lacks_passes_through():
    stream = split(sources=("id", "word"), spec={"word": SourceSpec(str, ())})
    assert list(stream) == PAIRS
    assert (stream.spec["word"], stream.num_examples) == (SourceSpec(str, ()), None)


def test_a_mapping_names_its_result_in_the_same_way():
    stream = docs().pipe(Mapping, lambda doc: {"n": len(doc[1])}, sources=("n", "id"))
    assert list(stream) == [(5, 0), (0, 1), (1, 2), (3, 3)]
    assert list(docs().pipe(Mapping, lambda doc: (doc[0],), sources="id"))[1] == (1,)


@pytest.mark.parametrize("typo", [lambda doc: {"txet": "x"}, lambda doc: {**doc, "txet": "x"}])
def test_a_key_that_may_be_misspelt_is_refused(typo):
    with pytest.raises(SpecError, match="txet"):
        list(docs().pipe(Mapping, typo, sources="text", mapping_accepts=dict))
    with pytest.raises(SpecError, match="txet"):
        list(split(lambda doc: [typo(doc)]))


def test_a_key_like_no_source_is_left_out_of_a_result_that_has_them_all():
    stream = docs().pipe(Mapping, lambda doc: {**doc, "n": 1}, sources="text", mapping_accepts=dict)
    assert list(stream) == [(text,) for _, text in docs()]


def test_other_keys_are_left_out_where_no_source_could_pass_through():
    assert list(split(words_and_pid, sources="word")) == [pair[1:] for pair in PAIRS]


def test_it_runs_in_workers():
    stream = Parallel(split(words_and_pid, sources=("id", "word", "pid")), 1)
    items = list(stream)
    stream.close()
    assert [item[:2] for item in items] == PAIRS
    assert os.getpid() not in {item[2] for item in items}


@pytest.mark.parametrize("workers", [(0, 0), (2, 2), (0, 2), (2, 0)])
def test_it_seeks_within_an_input_on_any_number_of_workers(workers, caplog):
    def build(count):
        stream = split(sources=("id", "word")).pipe(RandomMapping, lambda i, r: (i[1], r.random()))
        return Parallel(stream, count, backend="thread")

    expected = list(build(0))
    for done in range(len(expected) + 1):
        iterator, restored = iter(build(workers[0])), iter(build(workers[1]))
        for _ in range(done):
            next(iterator)
        restored.load_state_dict(iterator.state_dict())
        assert list(restored) == list(iterator) == expected[done:]
    assert "cannot seek" not in caplog.text


def test_it_pickles_and_resumes():
    assert_resumable(lambda: Parallel(split(sources=("id", "word")), backend="thread"))
    iterator = iter(split(sources=("id", "word")))
    next(iterator)
    assert list(pickle.loads(pickle.dumps(iterator))) == PAIRS[1:]


def test_a_refilled_buffer_is_copied():
    def refill(item):
        buffer = np.zeros(1)
        for value in range(3):
            buffer[0] = value
            yield (buffer,)

    stream = IndexableDataset([0]).stream().pipe(FlatMapping, refill)
    assert [x[0] for (x,) in list(stream)] == [0, 1, 2]


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda doc: doc[1], TypeError, "must yield its items"),
        (lambda doc: None, TypeError, "must yield its items"),
        (lambda doc: doc[1].split(), TypeError, r"write `\(value,\)`"),
        (lambda doc: [(1, 2)], SpecError, "gave 2 values"),
        (lambda doc: [{"wrod": 1}], SpecError, r"no value for the sources \['word'\]"),
    ],
)
def test_a_wrong_result_says_what_is_needed(function, error, message):
    with pytest.raises(error, match=message):
        list(docs().pipe(FlatMapping, function, sources="word"))


def test_bad_names_are_refused():
    with pytest.raises(ValueError, match="different names"):
        split(sources=("a", "a"))
    with pytest.raises(ValueError, match="not both"):
        Mapping(docs(), tuple, add_sources="a", sources="b")
