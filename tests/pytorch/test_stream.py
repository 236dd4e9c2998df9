import copy
import itertools
import json
import os
import traceback

import numpy as np
import pytest

from fuel_stream.datasets import IndexableDataset, IterableDataset
from fuel_stream.schemes import ConstantScheme, ShuffledScheme
from fuel_stream.streams import DataStream
from fuel_stream.transformers import Batch, Concatenate, Filter, Mapping, RandomMapping, Shuffle
from tests.samplers.helpers import Recording, batches, flat

torch = pytest.importorskip("torch")
TorchStream = pytest.importorskip("fuel_stream.pytorch").TorchStream

pytestmark = [
    pytest.mark.filterwarnings("ignore:This DataLoader will create"),
    pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning"),
]


def rows(count=23):
    return IndexableDataset(np.arange(count))


def noisy():
    stream = rows().stream(4, shuffle=True)
    return RandomMapping(stream, lambda item, rng: (item[0] + 100 * rng.integers(1000),))


def with_own_generator():
    rng = np.random.RandomState(0)
    return Mapping(rows().stream(4), lambda item: (item[0] + 100 * rng.randint(10**6),))


STREAMS = {
    "shuffled, with noise": noisy,
    "chunks": lambda: rows().stream(4, shuffle="chunks"),
    "Fuel's scheme": lambda: DataStream(rows(), ShuffledScheme(23, 4)),
    "filtered": lambda: Filter(rows().stream(shuffle=True), lambda item: item[0] % 3),
    "iterable": lambda: Shuffle(IterableDataset(range(23)).stream(), 5),
    "mapped after batching": lambda: Mapping(
        Batch(rows().stream(shuffle=True), ConstantScheme(4)), lambda item: (item[0] * 2,)
    ),
    "joined": lambda: Concatenate([rows(n).stream(4, shuffle=True) for n in (7, 9)]),
}
every_stream = pytest.mark.parametrize("build", STREAMS.values(), ids=STREAMS)


def loader(dataset, workers, **options):
    return torch.utils.data.DataLoader(dataset, batch_size=None, num_workers=workers, **options)


def epochs(items, count):
    return [batches(items) for _ in range(count)]


def restored(build, state):
    dataset = TorchStream(build())
    dataset.load_state_dict(json.loads(json.dumps(state)))
    return dataset


def test_an_indexable_dataset_goes_into_a_loader_with_one_read_for_a_batch():
    dataset = Recording(10)
    found = list(torch.utils.data.DataLoader(dataset, batch_size=4, shuffle=True))
    assert torch.is_tensor(found[0][0])
    assert batches(found) == dataset.reads
    assert sorted(flat(dataset.reads)) == list(range(10))


def test_items_are_tensors_and_the_length_is_that_of_the_stream():
    dataset = TorchStream(rows().stream(4), as_dict=True)
    assert isinstance(dataset, torch.utils.data.IterableDataset)
    assert torch.equal(next(iter(dataset))["data"], torch.arange(4))
    assert (len(dataset), len(TorchStream(rows().stream()))) == (6, 23)
    with pytest.raises(TypeError, match="unknown"):
        len(TorchStream(STREAMS["filtered"]()))
    with pytest.raises(TypeError, match="stream"):
        TorchStream(rows())


@every_stream
def test_passes_equal_the_streams_epochs_whatever_the_workers(build):
    dataset, expected = TorchStream(build()), epochs(build(), 3)
    assert [batches(loader(dataset, workers)) for workers in (2, 0, 2)] == expected
    assert expected[0] != expected[1]


@pytest.mark.parametrize(("context", "workers"), [("fork", 3), ("spawn", 1)])
def test_persistent_workers_move_everyone_on_to_the_next_epoch(context, workers):
    dataset = TorchStream(noisy())
    items = loader(dataset, workers, persistent_workers=True, multiprocessing_context=context)
    assert [*epochs(items, 2), batches(dataset)] == epochs(noisy(), 3)


def test_abandoned_passes_and_a_repeated_torch_seed_do_not_confuse_the_workers():
    items, found = loader(TorchStream(noisy()), 2), []
    for _ in range(2):
        torch.manual_seed(0)
        next(iter(items))
        torch.manual_seed(0)
        found.append(batches(items))
    assert found == epochs(noisy(), 4)[1::2]


def test_each_item_after_the_first_two_is_computed_by_one_worker_only(tmp_path):
    def record(item):
        with open(tmp_path / str(os.getpid()), "a") as file:
            file.write(".")
        return item

    assert len(batches(loader(TorchStream(Mapping(rows(24).stream(4), record)), 2))) == 6
    assert [file.read_text() for file in tmp_path.iterdir()] == ["...."] * 2


def test_a_stream_that_differs_between_workers_repeats_nothing():
    class Unseeded:
        def __iter__(self):
            return iter(np.random.permutation(23))

    stream = Mapping(IterableDataset(Unseeded()).stream(), lambda item: item)
    assert sorted(flat(batches(loader(TorchStream(stream), 2)))) == list(range(23))


def test_a_stages_own_generator_gives_new_but_repeatable_draws_each_epoch():
    first, second = (epochs(loader(TorchStream(with_own_generator()), 2), 3) for _ in range(2))
    assert first == second
    assert len(set(flat(flat(first)))) == 3 * 23


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [("chunks", 0, 2), ("shuffled, with noise", 2, 0), ("iterable", 2, 0), ("joined", 0, 2)],
)
def test_a_state_from_within_a_pass_restores_with_other_workers(name, before, after):
    build = STREAMS[name]
    dataset, expected = TorchStream(build()), epochs(build(), 3)
    batches(loader(dataset, 0))
    items = iter(loader(dataset, before))
    for taken in range(1, 4):
        next(items)
        state = dataset.state_dict(delivered=taken)
    assert epochs(loader(restored(build, state), after), 2) == [expected[1][3:], expected[2]]
    assert batches(items) == expected[1][3:]
    assert batches(loader(dataset, before)) == expected[2]


def test_delivered_counts_from_where_a_restored_pass_began():
    dataset = TorchStream(noisy())
    next(iter(dataset))
    dataset = restored(noisy, dataset.state_dict())
    assert len(list(itertools.islice(loader(dataset, 2), 2))) == 2
    assert batches(restored(noisy, dataset.state_dict(delivered=2))) == batches(noisy())[3:]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_state_from_between_passes_starts_the_next(workers):
    dataset, expected = TorchStream(noisy()), epochs(noisy(), 2)
    for epoch in expected:
        state = dataset.state_dict(delivered="all" if workers else None)
        assert batches(loader(dataset, workers)) == epoch
        assert batches(loader(restored(noisy, state), workers)) == epoch


def test_a_state_that_would_be_wrong_is_refused():
    dataset = TorchStream(rows(200).stream(2))
    fresh = dataset.state_dict()
    items = loader(dataset, 1, persistent_workers=True)
    next(iter(items))
    with pytest.raises(RuntimeError, match="delivered="):
        dataset.state_dict()
    with pytest.raises(ValueError, match="the pass has 100 items"):
        dataset.state_dict(delivered=101)
    dataset.load_state_dict(fresh)
    with pytest.raises(RuntimeError, match="persistent workers") as raised:
        next(iter(items))
    # Left to the garbage collector, the loader would wait five seconds for its worker.
    traceback.clear_frames(raised.tb)
    del items


def test_workers_that_have_finished_do_not_pass_for_a_finished_loop():
    dataset = TorchStream(noisy())
    # From here, a loop that has taken every item looks like one with some still queued.
    list(loader(dataset, 1))
    for delivered in (None, 0):
        with pytest.raises(RuntimeError, match='delivered="all"'):
            dataset.state_dict(delivered)
    assert batches(restored(noisy, dataset.state_dict(delivered=5))) == batches(noisy())[5:]


def test_without_workers_delivered_is_checked_and_all_leaves_the_pass():
    dataset = TorchStream(noisy())
    assert len(list(itertools.islice(dataset, 2))) == 2
    with pytest.raises(ValueError, match="delivered is 1, but 2 items"):
        dataset.state_dict(delivered=1)
    again = restored(noisy, dataset.state_dict(delivered="all"))
    assert epochs(dataset, 2) == epochs(again, 2) == epochs(noisy(), 3)[1:]


def test_an_iterator_that_is_never_read_costs_no_epoch():
    dataset = TorchStream(noisy())
    iter(dataset)
    assert epochs(dataset, 2) == epochs(noisy(), 2)


def test_a_copy_counts_its_own_epochs():
    dataset = TorchStream(noisy())
    batches(dataset)
    twin = copy.deepcopy(dataset)
    assert batches(twin) == batches(dataset) == epochs(noisy(), 2)[1]
