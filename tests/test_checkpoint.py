import json
import logging
import pickle
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fuel_stream.datasets import Dataset, IndexableDataset, IterableDataset
from fuel_stream.iterator import DataIterator
from fuel_stream.schemes import (
    BatchSizeScheme,
    ConcatenatedScheme,
    ConstantScheme,
    IndexScheme,
    SequentialExampleScheme,
    ShuffledExampleScheme,
    ShuffledScheme,
)
from fuel_stream.streams import AbstractDataStream, DataStream
from fuel_stream.streams.epochs import rewind
from fuel_stream.streams.stage import Kind
from fuel_stream.testing import assert_resumable
from fuel_stream.transformers import (
    Batch,
    Cache,
    Cast,
    Concatenate,
    Filter,
    Mapping,
    Merge,
    Mix,
    Padding,
    RandomMapping,
    Shuffle,
    Take,
    Transformer,
    Unpack,
)


def numbers(count=5):
    return IndexableDataset(np.arange(count))


def shuffled(rng=None, count=5):
    return DataStream(numbers(count), ShuffledExampleScheme(count, rng))


def state_after(stream, items):
    iterator = iter(stream)
    for _ in range(items):
        next(iterator)
    return json.loads(json.dumps(iterator.state_dict())), iterator


def restored(stream, state):
    iterator = iter(stream)
    iterator.load_state_dict(state)
    return iterator


class Recording:
    """Rows of growing length, which note that they were read."""

    def __init__(self, count):
        self.count, self.read = count, []

    def __len__(self):
        return self.count

    def __getitem__(self, row):
        self.read.append(row)
        return [row] * (1 + row % 3)


class RunningSum(Transformer):
    """Remembers its total from one epoch to the next."""

    def __init__(self, data_stream):
        super().__init__(data_stream, produces_examples=True)
        self.total = 0

    def transform_example(self, example):
        self.total += int(example[0])
        return (self.total,)


class Noise(Transformer):
    def __init__(self, data_stream, rng):
        super().__init__(data_stream, produces_examples=True)
        self.rng = rng

    def transform_example(self, example):
        return (example[0] + self.rng.random(),)


class SeekingNoise(Noise):
    stage_kind = Kind.MAP


class Rotating(IndexScheme):
    """Starts one further on after each epoch that was read to its end."""

    turn = 0

    def get_request_iterator(self):
        yield from np.roll(self.indices, -self.turn).tolist()
        self.turn += 1


class LazyDraws(IndexScheme):
    def __init__(self, examples, rng):
        super().__init__(examples)
        self.rng = rng

    def get_request_iterator(self):
        return (int(self.rng.random() * len(self.indices)) for _ in self.indices)


class RandomSizes(BatchSizeScheme):
    def __init__(self):
        self.rng = np.random.RandomState(0)

    def get_request_iterator(self):
        while True:
            yield self.rng.randint(1, 4)


class Echo(AbstractDataStream):
    """A stream that writes only get_epoch_iterator."""

    sources = ("data",)

    def __init__(self, upstream):
        super().__init__()
        self.upstream, self.produces_examples = upstream, True

    def get_epoch_iterator(self, as_dict=False):
        return (item for item in self.upstream.get_epoch_iterator() for _ in range(2))


class LazyWrapper(Noise):
    def get_epoch_iterator(self, **kwargs):
        yield from super().get_epoch_iterator(**kwargs)


class HandMade(Noise):
    def get_epoch_iterator(self, as_dict=False):
        self.child_epoch_iterator = self.data_stream.get_epoch_iterator()
        return DataIterator(self, None, as_dict)


class Growing(Dataset):
    """Read by index and with no state, yet different in each epoch."""

    provides_sources = ("data",)
    epoch = 0

    def next_epoch(self, state):
        self.epoch += 1

    def get_data(self, state=None, request=None):
        return (10 * self.epoch + request,)


class Reshuffled(IterableDataset):
    def __init__(self):
        super().__init__([0, 1, 2, 3, 4])
        self.rng = np.random.RandomState(0)

    def open(self):
        return zip(self.rng.permutation(self.iterables[0]))


class Jittered(IndexableDataset):
    def __init__(self, rng):
        super().__init__(np.arange(5))
        self.rng = rng

    def get_data(self, state=None, request=None):
        return (super().get_data(state, request)[0] + self.rng.random(),)


def twice(upstream, left=lambda stream: stream):
    return Merge([left(upstream), upstream], ("left", "right"), strict=False)


PIPELINES = {
    "iterable": lambda rng: IterableDataset([1, 2, 3]).stream(2),
    "empty": lambda rng: numbers(0).stream(2),
    "fuel batches": lambda rng: DataStream(numbers(), ShuffledScheme(5, 2, rng)),
    "joined schemes": lambda rng: DataStream(
        numbers(), ConcatenatedScheme([ShuffledScheme(3, 2, rng), ShuffledScheme([3, 4], 2, rng)])
    ),
    "stage with memory": lambda rng: RunningSum(shuffled()).pipe(Batch, ConstantScheme(2)),
    "stage with RandomState": lambda rng: Noise(shuffled(), rng),
    "seeking stage with Generator": lambda rng: SeekingNoise(shuffled(), np.random.default_rng(0)),
    "seeking stage with Random": lambda rng: SeekingNoise(shuffled(), random.Random(0)),
    "scheme with memory": lambda rng: DataStream(numbers(), Rotating(5)),
    "scheme that draws lazily": lambda rng: DataStream(numbers(), LazyDraws(5, rng)),
    "random batch sizes": lambda rng: Batch(shuffled(), RandomSizes()),
    "random sizes, asked again at the end": lambda rng: Batch(
        Unpack(Batch(shuffled(), RandomSizes())), ConstantScheme(3)
    ),
    "foreign iterator": lambda rng: Echo(shuffled(count=3)),
    "foreign iterator upstream": lambda rng: Batch(Echo(shuffled()), ConstantScheme(4)),
    "generator around super": lambda rng: LazyWrapper(shuffled(), rng),
    "iterator made by hand": lambda rng: HandMade(shuffled(), rng),
    "dataset with own epochs": lambda rng: DataStream(Growing(), SequentialExampleScheme(3)),
    "dataset that shuffles on open": lambda rng: Reshuffled().stream(),
    "dataset that draws": lambda rng: Jittered(rng).stream(),
    "rng of dataset and scheme": lambda rng: DataStream(Jittered(rng), LazyDraws(5, rng)),
    "rng of stage and scheme": lambda rng: SeekingNoise(shuffled(rng), rng),
    "rng of two stages": lambda rng: SeekingNoise(Noise(shuffled(rng), rng), rng),
    "rng of two branches": lambda rng: Merge(
        [SeekingNoise(shuffled(), rng), shuffled(rng)], ("left", "right")
    ),
    "rng of two schemes": lambda rng: Merge([shuffled(rng), shuffled(rng)], ("left", "right")),
    "shared indexed upstream": lambda rng: twice(shuffled()),
    "shared iterable upstream": lambda rng: twice(IterableDataset(range(6)).stream()),
    "shared transformer": lambda rng: twice(Cast(shuffled(count=6), "int8")),
    "shared upstream, one replayed": lambda rng: twice(shuffled(), RunningSum),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_restoring_anywhere_gives_the_uninterrupted_run(name):
    assert_resumable(lambda: PIPELINES[name](np.random.RandomState(7)), epochs=3)


@pytest.mark.parametrize("name", PIPELINES)
def test_a_state_taken_after_a_restore_is_as_good_as_any(name):
    def build():
        return PIPELINES[name](np.random.RandomState(7))

    reference = build()
    expected = [item for _ in range(3) for item in reference]
    seen, ended, state = [], 0, iter(build()).state_dict()
    while ended < 3:
        stream = build()
        iterator = restored(stream, state)
        if (item := next(iterator, None)) is None:
            ended, iterator = ended + 1, iter(stream)
        else:
            seen.append(item)
        state = iterator.state_dict()
    np.testing.assert_equal(seen, expected)


ROOTS = [
    lambda rng: shuffled(rng),
    lambda rng: numbers().stream(shuffle=True),
    lambda rng: IterableDataset(range(5)).stream(),
    lambda rng: DataStream(Jittered(rng), Rotating(5)),
]
STAGES = [
    lambda stream, rng: Shuffle(stream, 3),
    lambda stream, rng: Take(stream, 3),
    lambda stream, rng: Unpack(Batch(stream, ConstantScheme(2), strictness=1)),
    lambda stream, rng: Unpack(Cache(Batch(stream, ConstantScheme(3)), ConstantScheme(2))),
    lambda stream, rng: Unpack(Batch(stream, RandomSizes())),
    lambda stream, rng: Filter(stream, lambda item: int(item[0]) % 3),
    lambda stream, rng: RandomMapping(stream, lambda item, own: (item[0] + own.random(),)),
    lambda stream, rng: stream.filter(lambda row: int(*row.values()) % 3),
    lambda stream, rng: stream.map(lambda row: {k: v + np.random.rand() for k, v in row.items()}),
    lambda stream, rng: stream.flat_map(lambda row: [row, row]).keep(*stream.sources).take(7),
    lambda stream, rng: RunningSum(stream),
    lambda stream, rng: SeekingNoise(stream, rng),
    lambda stream, rng: SeekingNoise(stream, np.random.default_rng(0)),
    lambda stream, rng: Concatenate([stream, shuffled(rng, 2)]),
    lambda stream, rng: Mix([stream, shuffled(count=2)], [2, 1]),
    lambda stream, rng: LazyWrapper(stream, rng),
]


@settings(max_examples=20)
@given(st.sampled_from(ROOTS), st.lists(st.sampled_from(STAGES), min_size=2, max_size=4))
def test_any_chain_of_buffers_generators_and_memories_restores(root, stages):
    def build():
        rng = np.random.RandomState(7)
        stream = root(rng)
        for stage in stages:
            stream = stage(stream, rng)
        return stream

    assert_resumable(build)


def test_seeking_reads_no_earlier_row(caplog):
    def build(rows):
        examples = IndexableDataset(rows).stream().pipe(Mapping, lambda item: item)
        kept = Filter(examples, lambda item: item[0][0] % 2 == 0)
        return kept.pipe(Batch, ConstantScheme(2)).pipe(Padding)

    state, original = state_after(build(Recording(4000)), 900)
    rows = Recording(4000)
    np.testing.assert_equal(next(restored(build(rows), state)), next(original))
    assert rows.read == [3599, 3600, 3601, 3602]
    assert not caplog.records


def test_unpack_goes_back_only_to_the_start_of_its_batch():
    state, _ = state_after(Unpack(IndexableDataset(Recording(100)).stream(10)), 57)
    rows = Recording(100)
    assert next(restored(Unpack(IndexableDataset(rows).stream(10)), state)) == ([57],)
    assert rows.read == list(range(50, 60))


@pytest.mark.parametrize("name", ["rng of stage and scheme", "shared indexed upstream"])
def test_harmless_sharing_still_seeks(name, caplog):
    state, _ = state_after(PIPELINES[name](np.random.RandomState(7)), 3)
    restored(PIPELINES[name](np.random.RandomState(7)), state)
    assert "fuel_stream.checkpoint" not in {record.name for record in caplog.records}


def test_a_replay_is_logged_with_its_cost(caplog):
    state, _ = state_after(IterableDataset(n for n in range(9)).stream(), 6)
    assert next(restored(IterableDataset(n for n in range(9)).stream(), state)) == (6,)
    (record,) = caplog.records
    assert record.levelno == logging.WARNING
    assert "cannot seek: replaying and discarding 6 items" in record.getMessage()


def test_a_mapping_that_captures_a_generator_is_replayed_with_advice():
    def build():
        rng = np.random.default_rng(0)
        return Mapping(shuffled(), lambda item: (item[0] + rng.random(),))

    state, original = state_after(build(), 2)
    with pytest.warns(UserWarning, match="RandomMapping"):
        iterator = restored(build(), state)
    assert list(iterator) == list(original)


def test_a_scheme_given_the_global_generator_restores_its_order():
    def build():
        np.random.seed(3)
        return shuffled(np.random, count=20)

    before, stream = np.random.get_state(), build()
    list(stream)
    state, original = state_after(stream, 2)
    assert list(restored(build(), state)) == list(original)
    np.random.set_state(before)


def add(amount):
    return lambda item: (item[0] + amount,)


@pytest.mark.parametrize(
    "build",
    [
        pytest.param(lambda n: numbers().stream(shuffle=True, seed=n), id="seed"),
        pytest.param(lambda n: shuffled(np.random.RandomState(n)), id="scheme's rng"),
        pytest.param(lambda n: Noise(shuffled(), np.random.RandomState(n)), id="stage's rng"),
        pytest.param(lambda n: numbers().stream(None if n == 1 else n), id="batched or not"),
        pytest.param(lambda n: numbers(5 + n).stream(), id="length"),
        pytest.param(lambda n: Mapping(shuffled(), add(n)), id="closure"),
        pytest.param(lambda n: Cast(shuffled(), f"i{n}"), id="argument"),
        pytest.param(lambda n: shuffled() if n == 1 else Cast(shuffled(), int), id="stage"),
    ],
)
def test_a_state_from_another_pipeline_is_refused_and_changes_nothing(build):
    state, _ = state_after(build(1), 2)
    iterator = iter(build(2))
    with pytest.raises(ValueError, match="another pipeline"):
        iterator.load_state_dict(state)
    np.testing.assert_equal(list(iterator), list(build(2)))


def test_what_is_not_a_state_is_refused():
    state, iterator = state_after(shuffled(), 1)
    with pytest.raises(ValueError, match="state_dict"):
        iterator.load_state_dict({"position": 1})
    with pytest.raises(ValueError, match="upgrade"):
        iterator.load_state_dict({**state, "version": 99})


def test_data_that_has_shrunk_is_reported():
    state, _ = state_after(IterableDataset(n for n in range(9)).stream(), 6)
    with pytest.raises(ValueError, match=r"after 6 items.*only 4"):
        restored(IterableDataset(n for n in range(4)).stream(), state)


@pytest.mark.parametrize(
    "name",
    [
        "iterable",
        "fuel batches",
        "stage with RandomState",
        "random batch sizes",
        "rng of two stages",
    ],
)
def test_a_used_stream_can_go_back_to_an_earlier_state(name):
    stream = PIPELINES[name](np.random.RandomState(7))
    list(stream)
    state, iterator = state_after(stream, 1)
    expected = [list(iterator), list(stream)]
    iterator = restored(stream, state)
    np.testing.assert_equal([list(iterator), list(stream)], expected)


def test_going_back_past_what_a_stage_may_remember_is_not_silent(caplog):
    stream = RunningSum(shuffled())
    state, _ = state_after(stream, 2)
    restored(stream, state)
    assert "newly built stream" in caplog.text
    assert "RunningSum" in caplog.text


def test_a_spent_generator_cannot_go_back():
    stream = IterableDataset(n for n in range(9)).stream()
    state, iterator = state_after(stream, 2)
    with pytest.raises(ValueError, match="one-shot"):
        iterator.load_state_dict(state)


def after_peek(peeks):
    upstream = shuffled(count=20)
    if peeks:
        next(iter(upstream))
    return RunningSum(upstream)


@pytest.mark.parametrize(("before", "after"), [(True, True), (False, True)])
def test_a_peek_at_the_upstream_does_not_spoil_a_replay(before, after, caplog):
    state, original = state_after(after_peek(before), 3)
    assert list(restored(after_peek(after), state)) == list(original)
    assert "elsewhere" not in caplog.text


def test_a_peek_that_a_replay_cannot_repeat_is_refused():
    state, _ = state_after(after_peek(True), 3)
    with pytest.raises(ValueError, match="read from elsewhere"):
        restored(after_peek(False), state)


@pytest.mark.parametrize("error", [KeyboardInterrupt, ConnectionError])
@pytest.mark.parametrize("row", [0, 1, 131, 199])
@pytest.mark.parametrize("ending", [lambda stream: stream, lambda stream: Shuffle(stream, 3)])
def test_a_state_taken_after_an_error_within_an_item_skips_nothing(error, row, ending):
    def build():
        stream = Mapping(IndexableDataset(np.arange(200)).stream(), check, stateful=False)
        return ending(Batch(stream, ConstantScheme(2)))

    def check(item):
        if item[0] in failing:
            raise error
        return item

    failing, seen, iterator = [row], [], iter(build())
    with pytest.raises(error):
        seen.extend(iterator)
    failing.clear()
    np.testing.assert_equal(seen + list(restored(build(), iterator.state_dict())), list(build()))


def test_an_overtaken_iterator_gives_no_state():
    stream = Cast(shuffled(), "int8")
    old = iter(stream)
    next(iter(stream))
    with pytest.raises(ValueError, match="started again"):
        old.state_dict()


def test_a_state_is_small_whatever_the_data_and_the_epoch():
    state, _ = state_after(numbers(200_000).stream(64, shuffle=True), 100)
    assert len(json.dumps(state)) < 500
    stream = RunningSum(shuffled())
    for _ in range(200):
        list(stream)
    assert len(json.dumps(state_after(stream, 1)[0])) < 500


def test_a_state_is_not_changed_by_reading_or_loading():
    iterator = iter(Unpack(numbers().stream(2)))
    next(iterator)
    state = iterator.state_dict()
    text = json.dumps(state)
    list(iterator)
    list(restored(Unpack(numbers().stream(2)), state))
    assert json.dumps(state) == text


def test_an_iterator_of_dicts_restores_as_one():
    state, _ = state_after(RunningSum(numbers().stream()), 4)
    iterator = RunningSum(numbers().stream()).get_epoch_iterator(as_dict=True)
    iterator.load_state_dict(state)
    assert list(iterator) == [{"data": 10}]


def test_an_unpickled_iterator_gives_a_state_that_a_new_stream_takes():
    _, original = state_after(shuffled(), 2)
    state = pickle.loads(pickle.dumps(original)).state_dict()
    assert list(restored(shuffled(), state)) == list(original)


def test_rewinding_restores_a_shared_generator_to_its_earliest_state():
    stream = PIPELINES["rng of two stages"](np.random.RandomState(7))
    first, second = list(stream), list(stream)
    rewind(stream)
    assert [list(stream), list(stream)] == [first, second]
