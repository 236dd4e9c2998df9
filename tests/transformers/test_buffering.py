"""Cache, Window, Shuffle and Bucket: what they give, and what a checkpoint costs."""

import itertools
import json

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from fuel_stream.datasets import Dataset, IndexableDataset, IterableDataset
from fuel_stream.schemes import ConstantScheme, SequentialExampleScheme, SequentialScheme
from fuel_stream.streams import DataStream
from fuel_stream.testing import assert_resumable
from fuel_stream.transformers import Batch, Bucket, Cache, Mapping, Shuffle, SortMapping, Take
from fuel_stream.transformers.image import RandomFixedSizeCrop
from fuel_stream.transformers.sequences import NGrams, Window


class Rows(Dataset):
    """Row i is [i, i, i]. Records what is read, and returns one buffer again and again."""

    provides_sources = ("data",)
    stateless = True
    _transient = ("read", "buffers", "limit")

    def __init__(self, limit=np.inf):
        super().__init__()
        self.read, self.buffers, self.limit = [], {}, limit

    def get_data(self, state=None, request=None):
        if np.max(request) >= self.limit:
            raise StopIteration
        self.read.extend(np.ravel(request).tolist())
        buffer = self.buffers.setdefault(np.shape(request), np.empty((*np.shape(request), 3), int))
        buffer[:] = np.expand_dims(request, -1)
        return (buffer,)


def examples(rows, count):
    return DataStream(rows, SequentialExampleScheme(count))


def first_value(example):
    return example[0][0]


BUFFERING = {
    "Cache": lambda rows, n: Cache(DataStream(rows, SequentialScheme(n, 10)), ConstantScheme(7)),
    "Window": lambda rows, n: Window(0, 1, 1, False, examples(rows, n)),
    "Shuffle": lambda rows, n: Shuffle(examples(rows, n), 64),
    "Bucket": lambda rows, n: Bucket(examples(rows, n), 4, key=first_value, window=20),
}


def ids(count, batch_size=None):
    return IndexableDataset(np.arange(count)).stream(batch_size)


def values(items):
    return [np.asarray(item[0]).tolist() for item in items]


def state_after(stream, count):
    iterator = iter(stream)
    head = list(itertools.islice(iterator, count))
    return head, json.dumps(iterator.state_dict()), iterator


def restored(stream, state):
    iterator = iter(stream)
    iterator.load_state_dict(json.loads(state))
    return iterator


@pytest.mark.parametrize("name", BUFFERING)
def test_upstream_may_refill_one_buffer(name):
    seen = np.concatenate([item[0].reshape(-1) for item in list(BUFFERING[name](Rows(), 100))])
    assert sorted(seen) == sorted(list(range(100)) * (2 if name == "Window" else 3))


@pytest.mark.parametrize(
    ("name", "delivered", "slack"),
    [("Cache", 201, 9), ("Window", 2801, 0), ("Shuffle", 1400, 4), ("Bucket", 352, 19)],
)
def test_restoring_goes_back_only_as_far_as_the_buffer_needs(name, delivered, slack, caplog):
    _, state, iterator = state_after(BUFFERING[name](Rows(), 1500), delivered)
    rest, rows = values(iterator), Rows()
    assert values(restored(BUFFERING[name](rows, 1500), state)) == rest
    oldest = min(np.min(item) for item in rest)
    assert 500 < oldest - slack <= min(rows.read)
    assert len(rows.read) == len(set(rows.read))
    assert len(state) < 1000
    assert not caplog.records


@pytest.mark.parametrize("name", BUFFERING)
def test_restoring_over_data_that_has_shrunk_raises(name):
    _, state, _ = state_after(BUFFERING[name](Rows(), 100), 1)
    with pytest.raises(ValueError, match="less data"):
        restored(BUFFERING[name](Rows(limit=0), 100), state)


@pytest.mark.parametrize("name", BUFFERING)
def test_nothing_is_carried_into_the_next_epoch(name):
    left_early, finished = BUFFERING[name](Rows(), 90), BUFFERING[name](Rows(), 90)
    next(iter(left_early))
    list(finished)
    assert values(left_early) == values(finished)


@pytest.mark.parametrize("name", BUFFERING)
def test_empty_stream_gives_nothing(name):
    assert list(BUFFERING[name](Rows(), 0)) == []


@pytest.mark.parametrize("taken", [0, 5, 20, 99])
@pytest.mark.parametrize("kind", [IndexableDataset, IterableDataset])
def test_shuffle_head_plus_tail_equals_the_uninterrupted_order(kind, taken):
    def build():
        return Shuffle(kind(list(range(100))).stream(), 16, seed=0)

    head, state, _ = state_after(build(), taken)
    assert values(head) + values(restored(build(), state)) == values(build())


def test_shuffle_resumes_anywhere_behind_a_running_generator():
    def build():
        pictures = IndexableDataset(np.arange(45 * 9).reshape(45, 1, 3, 3)).stream()
        return Shuffle(RandomFixedSizeCrop(pictures, 1), 32)

    assert_resumable(build, epochs=1)


@given(st.integers(0, 80), st.integers(1, 100))
def test_shuffle_gives_each_item_once_and_none_too_early(count, size):
    order = values(Shuffle(ids(count), size))
    assert sorted(order) == list(range(count))
    assert all(value < place + size for place, value in enumerate(order))


def test_shuffle_is_uniform_when_the_buffer_holds_everything():
    stream = Shuffle(ids(3), 3)
    _, counts = np.unique([values(stream) for _ in range(600)], axis=0, return_counts=True)
    assert len(counts) == 6
    assert counts.min() > 70


def test_shuffle_differs_by_seed_and_epoch():
    one, two = (Shuffle(ids(50), 10, seed=seed) for seed in (1, 2))
    orders = [tuple(values(stream)) for stream in (one, one, two, two)]
    assert len(set(orders)) == 4
    assert tuple(values(Shuffle(ids(50), 10))) == orders[0]
    with pytest.raises(ValueError, match="another seed"):
        restored(two, state_after(one, 1)[1])


@given(st.integers(0, 40), st.integers(1, 12), st.integers(1, 12))
def test_cache_gives_what_batching_would(count, read, size):
    stream = Cache(ids(count, read), ConstantScheme(size))
    assert values(stream) == values(Batch(ids(count), ConstantScheme(size)))


def test_cache_shows_the_waiting_examples():
    stream = Cache(ids(12, 5), ConstantScheme(3))
    assert stream.cache == [[]]
    assert [stream.cache[0] for _ in stream] == [[3, 4], [6, 7, 8, 9], [9], []]


def test_cache_cuts_sparse_batches_and_unmarked_ones():
    matrix = scipy.sparse.csr_array(np.eye(5))
    stream = Cache(IndexableDataset(matrix).stream(2), ConstantScheme(3))
    assert_array_equal(next(iter(stream))[0].toarray(), np.eye(5)[:3])
    chunks = IterableDataset([[1, 2], [], [3, 4, 5]]).stream()
    assert values(Cache(chunks, ConstantScheme(4))) == [[1, 2, 3, 4], [5]]


@pytest.mark.filterwarnings("ignore:Window gave nothing")
@given(st.integers(-5, 5), st.integers(1, 4), st.integers(1, 4), st.booleans())
def test_window_gives_every_pair_that_fits(offset, source, target, overlapping):
    sentences = [list(range(9)), [], [20], list(range(30, 35))]
    lead = offset + (0 if overlapping else source)
    expected = [
        (words[i : i + source], words[i + lead : i + lead + target])
        for words in sentences
        for i in range(len(words) - source + 1)
        if 0 <= i + lead <= len(words) - target
    ]
    stream = Window(offset, source, target, overlapping, IterableDataset(sentences).stream())
    assert list(stream) == expected


def test_ngrams_give_the_next_item():
    stream = NGrams(2, IterableDataset([[1, 2, 3, 4], [5, 6]]).stream(), target_source="next")
    assert list(stream) == [([1, 2], 3), ([2, 3], 4)]
    assert stream.sources == ("data", "next")


def test_writing_to_a_window_changes_no_other():
    iterator = iter(NGrams(2, IterableDataset([np.arange(4)]).stream()))
    next(iterator)[0][:] = -1
    assert next(iterator)[0].tolist() == [1, 2]


def sentences(count=203):
    lengths = np.random.default_rng(0).integers(1, 100, count)
    return IndexableDataset({"words": [[1] * n for n in lengths], "id": np.arange(count)}).stream()


def test_bucket_gives_each_example_once_with_little_padding():
    stream = Bucket(sentences(), 8, window=100)
    batches = list(stream)
    assert [len(numbers) for _, numbers in batches] == [8] * 25 + [3]
    assert sorted(np.concatenate([numbers for _, numbers in batches])) == list(range(203))
    longest = [max(map(len, words)) for words, _ in batches]
    assert sum(longest) * 8 < 1.2 * sum(len(row) for words, _ in batches for row in words)
    assert longest[:12] != sorted(longest[:12])
    assert longest != [max(map(len, words)) for words, _ in stream]


def test_bucket_with_a_random_key_is_replayed_to_the_same_result():
    def build():
        rng = np.random.default_rng(0)
        return Bucket(ids(9), 2, key=lambda example: example[0] + 9 * rng.random(), window=4)

    with pytest.warns(UserWarning, match="stateful"):
        assert_resumable(build, epochs=1)


@pytest.mark.parametrize(("reverse", "order"), [(False, [1, 0, 2]), (True, [0, 2, 1])])
def test_sort_mapping_is_stable_and_keeps_containers(reverse, order):
    words, numbers = ("bb", "a", "cc"), np.uint8([0, 1, 2])
    sort = SortMapping(lambda example: len(example[0]), reverse)
    by_length, their_numbers, rows = sort((words, numbers, scipy.sparse.csr_array(np.eye(3))))
    assert by_length == [words[row] for row in order]
    assert_array_equal(their_numbers, numbers[order], strict=True)
    assert_array_equal(rows.toarray(), np.eye(3)[order])


def test_take_reads_no_more_than_it_gives():
    rows = Rows()
    assert len(list(Take(examples(rows, 100), 3))) == 3
    assert rows.read == [0, 1, 2]


def uneven(batch):
    return (batch[0][:1],)


@pytest.mark.parametrize(
    ("error", "message", "build"),
    [
        (ValueError, "batch sizes", lambda: Cache(ids(4, 2), SequentialScheme(4, 2))),
        (
            ValueError,
            "differ in length",
            lambda: Cache(Mapping(ids(4, 2), uneven, "more"), ConstantScheme(1)),
        ),
        (ValueError, "Unpack", lambda: NGrams(2, ids(4, 2))),
        (ValueError, "one source", lambda: NGrams(2, sentences())),
        (ValueError, "target_source", lambda: NGrams(2, ids(4), "data")),
        (ValueError, "ngram_order", lambda: NGrams(0, ids(4))),
        (TypeError, "needs sequences", lambda: NGrams(2, ids(4))),
        (ValueError, "buffer_size", lambda: Shuffle(ids(4), 0)),
        (ValueError, "Unpack", lambda: Bucket(ids(4, 2), 2)),
        (ValueError, "counts examples", lambda: Bucket(ids(4), 8, window=2)),
        (TypeError, "key=", lambda: Bucket(ids(4), 2)),
        (RuntimeError, "StopIteration", lambda: Bucket(ids(4), 2, lambda _: next(iter(())))),
        (ValueError, "count", lambda: Take(ids(4), -1)),
    ],
)
def test_bad_input_says_what_is_wrong(error, message, build):
    with pytest.raises(error, match=message):
        list(build())


@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist])
@pytest.mark.parametrize("leading", [(8,), (2, 3)])
def test_bucket_sorts_by_the_axis_that_varies(leading, form):
    spectrograms = [form(np.zeros((*leading, 1 + i % 5))) for i in range(20)]
    batches = list(Bucket(IterableDataset({"x": spectrograms}).stream(), 4))
    widths = sorted([np.shape(example)[-1] for example in batch] for (batch,) in batches)
    assert widths == [[width] * 4 for width in range(1, 6)]


def test_a_window_warns_only_when_every_example_is_too_short():
    def ngrams(*sequences):
        return list(NGrams(3, IterableDataset({"x": list(sequences)}).stream()))

    with pytest.warns(UserWarning, match="all 2 examples of source 'x' are shorter than the 4"):
        assert not ngrams([1, 2], [1, 2, 3])
    assert ngrams([1, 2, 3, 4], [1]) == [([1, 2, 3], 4)]
    assert not ngrams()
