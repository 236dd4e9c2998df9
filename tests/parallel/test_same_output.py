"""Workers change the time and nothing else."""

import itertools
import json
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fuel_stream.datasets import IndexableDataset, IterableDataset
from fuel_stream.schemes import ConstantScheme
from fuel_stream.streams import DataStream
from fuel_stream.testing import assert_resumable
from fuel_stream.transformers import (
    Batch,
    Mapping,
    Merge,
    MultiProcessing,
    Parallel,
    Prefetch,
    RandomMapping,
    Transformer,
)
from tests.parallel.pipelines import (
    CHAINS,
    FuelNoise,
    assert_same,
    filtered,
    fuel_style,
    noisy,
    rows,
    seeded,
    uneven,
)


def threads(count):
    return lambda stream: Parallel(stream, count, backend="thread")


WRAPPERS = {
    "0": threads(0),
    "1": threads(1),
    "2": threads(2),
    "5": threads(5),
    "prefetch": lambda stream: Prefetch(stream, 8),
    "prefetch after": lambda stream: Prefetch(threads(2)(stream)),
    "prefetch before": lambda stream: threads(2)(Prefetch(stream).pipe(Mapping, uneven)),
    "nested": lambda stream: threads(2)(threads(3)(stream).pipe(Mapping, uneven)),
}
every_chain = pytest.mark.parametrize("build", CHAINS)
every_wrapper = pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)


def epochs(stream, lengths=(None, 3, 0, None)):
    """Read whole epochs, and leave some unfinished."""
    return [item for length in lengths for item in itertools.islice(stream, length)]


def all_chains():
    return Merge(
        [Batch(build(), ConstantScheme(4)) for build in (seeded, fuel_style)] + [filtered()],
        "abc",
        strict=False,
    )


@every_chain
@every_wrapper
@pytest.mark.slow
def test_every_epoch_equals_the_serial_one_even_after_an_unfinished_one(build, wrap):
    assert_same(epochs(wrap(build())), epochs(build()))


@pytest.mark.parametrize("workers", [1, 2, 5])
@pytest.mark.slow
def test_our_processes_give_the_serial_output(workers):
    assert_same(epochs(Parallel(all_chains(), workers)), epochs(all_chains()))


@every_chain
def test_a_process_executor_gives_the_serial_output(build, processes):
    assert_same(epochs(Parallel(build(), executor=processes)), epochs(build()))


def test_a_thread_executor_gives_the_serial_output_and_stays_open():
    with ThreadPoolExecutor(3) as executor:
        stream = Parallel(filtered(), executor=executor)
        assert_same(epochs(stream), epochs(filtered()))
        stream.close()
        assert executor.submit(abs, -1).result() == 1


@pytest.mark.slow
def test_a_background_process_gives_the_serial_output_also_after_a_close():
    stream, serial = MultiProcessing(all_chains(), 4), all_chains()
    assert_same(epochs(stream), epochs(serial))
    iterator = iter(stream)
    first = next(iterator)
    stream.close()
    assert_same([first, *iterator, *stream], epochs(serial, (None, None)))


@pytest.mark.parametrize("workers", [0, 1, 3])
def test_103_rows_give_ten_full_batches_and_one_of_3(workers):
    stream = threads(workers)(rows(103).pipe(Mapping, uneven).pipe(Batch, ConstantScheme(10)))
    batches = [batch for (batch,) in stream]
    assert [len(batch) for batch in batches] == [10] * 10 + [3]
    assert np.concatenate(batches).tolist() == list(range(103))
    assert (stream.num_examples, stream.num_batches) == (103, 11)


def test_a_batch_straight_after_the_read_takes_its_examples_from_the_workers():
    assert_same(threads(2)(rows().pipe(Batch, ConstantScheme(4))), rows(batch_size=4))


def test_seeded_noise_differs_between_rows_and_epochs():
    stream = threads(2)(IndexableDataset(np.zeros(8)).stream().pipe(RandomMapping, noisy, seed=0))
    assert len({float(x) for (x,) in [*stream, *stream]}) == 16


@every_chain
@pytest.mark.parametrize("wrap", ["2", "prefetch after"])
def test_a_state_equals_the_serial_one_at_every_step(build, wrap):
    def states(stream):
        for length in (None, 3, None):
            iterator = iter(stream)
            yield iterator.state_dict()
            for _ in itertools.islice(iterator, length):
                yield iterator.state_dict()
            yield iterator.state_dict()

    assert list(states(WRAPPERS[wrap](build()))) == list(states(build()))


@pytest.mark.parametrize("build", [filtered, fuel_style])
def test_a_state_restores_on_another_number_of_workers(build):
    wrappers = itertools.cycle(WRAPPERS[name] for name in ("2", "5", "0", "prefetch after"))
    assert_resumable(lambda: next(wrappers)(build()), epochs=1 + (build is filtered))


def test_the_fourth_batch_follows_three_delivered_however_many_were_prefetched():
    iterator = iter(Prefetch(rows(100, 5), 8))
    for _ in range(3):
        next(iterator)
    restored = iter(Prefetch(rows(100, 5), 8))
    restored.load_state_dict(json.loads(json.dumps(iterator.state_dict())))
    assert next(restored)[0].tolist() == [15, 16, 17, 18, 19]


def test_restoring_reads_no_earlier_row():
    seen = []

    def build():
        return threads(2)(rows(1000, 1).pipe(Mapping, lambda b: seen.extend(b[0]) or b))

    stream = build()
    iterator = iter(stream)
    for _ in range(900):
        next(iterator)
    stream.close()
    seen.clear()
    state = iterator.state_dict()
    restored = iter(build())
    restored.seek(state["cursor"])
    assert [int(x[0]) for (x,) in restored] == sorted(seen) == list(range(900, 1000))


@every_wrapper
def test_an_iterator_pickles_with_work_in_flight(wrap):
    iterator, serial = iter(wrap(fuel_style())), fuel_style()
    head = [next(iterator) for _ in range(7)]
    twin = pickle.loads(pickle.dumps(iterator))
    expected = epochs(serial, (None, None))
    assert_same([*head, *twin, *twin.data_stream], expected)
    assert_same([*head, *iterator, *iterator.data_stream], expected)


def test_a_pickle_leaves_the_executor_behind(processes):
    iterator = iter(Parallel(seeded(), 0, executor=processes))
    first = next(iterator)
    assert_same([first, *pickle.loads(pickle.dumps(iterator))], seeded())


@every_wrapper
def test_a_refilled_buffer_arrives_as_it_was_when_yielded(wrap):
    def refill():
        buffer = np.zeros(2)
        for row in range(40):
            buffer[:] = row
            yield [buffer]

    stream = wrap(DataStream(IterableDataset(refill())).pipe(Mapping, lambda item: item))
    assert [int(x[0][0]) for (x,) in stream] == list(range(40))


def test_a_buffer_that_a_worker_refills_arrives_as_it_was_when_returned(processes):
    buffer = np.zeros(2)

    def refill(item):
        buffer[:] = item[0]
        return (buffer,)

    stream = Parallel(rows(200).pipe(Mapping, refill), executor=processes)
    assert [int(x[0]) for (x,) in stream] == list(range(200))


def test_the_wrapped_chain_stays_serial_and_keeps_its_own_epochs():
    inner, serial = fuel_style(), fuel_style()
    stream = threads(2)(inner)
    assert_same([*stream, *inner, *stream], epochs(serial, (None, None, None)))


def test_a_stage_that_starts_its_upstream_by_itself_still_gets_workers():
    class ByHand(Transformer):
        def get_epoch_iterator(self, as_dict=False):
            return ((item["name"],) for item in self.data_stream.get_epoch_iterator(as_dict=True))

    def thread_name(item):
        return (threading.current_thread().name,)

    named = rows().pipe(Mapping, thread_name, add_sources="name")
    names = [name for (name,) in threads(2)(ByHand(named, True))]
    assert len(names) == 23
    # The first two show whether the function remembers them.
    assert all(name.startswith("fuel_stream-worker") for name in names[2:])


def test_reading_a_stateful_stage_ahead_of_an_unfinished_epoch_is_reported(caplog):
    counter = itertools.count()
    counted = rows().pipe(Mapping, lambda item: (next(counter),), stateful=True)
    epochs(threads(2)(FuelNoise(counted).pipe(Mapping, uneven)), (3, 3))
    assert "later epochs may differ" in caplog.text
