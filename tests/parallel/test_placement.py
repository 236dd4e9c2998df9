"""What goes to the workers, and how."""

import os
import secrets
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fuel_stream import config, preprocess_dataset
from fuel_stream.datasets import IndexableDataset, IterableDataset
from fuel_stream.parallel import payloads
from fuel_stream.parallel.payloads import Payload
from fuel_stream.schemes import ConstantScheme, IterationScheme
from fuel_stream.streams import DataStream
from fuel_stream.transformers import (
    Batch,
    ElementwiseTransformer,
    Filter,
    Mapping,
    MultiProcessing,
    Parallel,
    Prefetch,
    RandomMapping,
)
from tests.parallel.pipelines import (
    FuelNoise,
    assert_same,
    eventually,
    not_a_third,
    pid_of,
    rows,
    script,
    sharing_a_generator,
    uneven,
)


class Recording(ThreadPoolExecutor):
    """Keeps the inputs of each task."""

    def __init__(self):
        super().__init__(2)
        self.tasks = []

    def submit(self, function, job, task):
        self.tasks.append(task[-1])
        return super().submit(function, job, task)


def places(stream, capsys):
    stream.explain()
    return [line for line in capsys.readouterr().out.splitlines() if not line.startswith(" ")]


def test_mappings_run_in_workers_on_both_sides_of_a_filter_and_a_batch(processes):
    stream = (
        rows()
        .pipe(Mapping, pid_of, add_sources="first")
        .pipe(Filter, not_a_third)
        .pipe(Mapping, pid_of, add_sources="stateful", stateful=True)
        .pipe(Batch, ConstantScheme(4))
        .pipe(Mapping, pid_of, add_sources="last")
        .pipe(Parallel, executor=processes)
    )
    _, first, stateful, last = zip(*stream, strict=True)
    assert os.getpid() not in {*np.concatenate(first), *last}
    assert set(np.concatenate(stateful)) == {os.getpid()}


def test_explain_gives_each_stage_with_its_place_reason_and_spec(capsys):
    batches = FuelNoise(rows().pipe(Mapping, uneven)).pipe(Batch, ConstantScheme(2))
    stream = Parallel(batches, 3).pipe(Mapping, pid_of)
    assert places(stream, capsys) == [
        "DataStream(IndexableDataset) runs in 3 worker processes: it is stateless",
        "Mapping(uneven) runs in 3 worker processes: it is stateless",
        "FuelNoise runs in this process: it draws from a random generator, whose order matters",
        "Batch runs in this process: it works across items",
        "Parallel runs in this process: it hands out the work and puts the results in order",
        "Mapping(pid_of) runs in this process: it is stateless, but no Parallel follows it",
    ]
    rows().explain()
    assert "int64" in capsys.readouterr().out


def test_explain_gives_no_places_without_a_parallel(capsys):
    stream = rows().pipe(Mapping, uneven)
    assert places(stream, capsys) == ["DataStream(IndexableDataset)", "Mapping(uneven)"]


def test_a_stage_between_two_that_share_a_generator_stays(capsys):
    lines = places(Parallel(sharing_a_generator()), capsys)
    assert "in this process: reading it ahead would reorder" in lines[2]
    assert "2 worker processes" in lines[4]


def test_a_stage_that_inherits_stateless_but_holds_a_generator_stays():
    class Jitter(ElementwiseTransformer):
        def __init__(self, data_stream):
            super().__init__(data_stream)
            self.rng = np.random.default_rng(0)

        def transform_any_source(self, source_data, source_name):
            return source_data + self.rng.random()

    assert_same(Parallel(Jitter(rows()).pipe(Mapping, uneven), backend="thread"), Jitter(rows()))


def test_a_mapping_that_draws_from_a_captured_generator_stays_with_a_warning():
    def build():
        rng = np.random.default_rng(0)
        return rows().pipe(Mapping, lambda item: (rng.random(),))

    with pytest.warns(UserWarning, match="rules out workers. Use RandomMapping"):
        assert_same(Parallel(build(), backend="thread"), build())


@pytest.mark.parametrize(("seed_globals", "end"), [(False, "seed_globals=True"), (True, "given")])
def test_seed_globals_is_not_advised_where_it_has_been_passed(seed_globals, end):
    def draw(item, rng):
        return (secrets.randbelow(9),)

    stream = rows().pipe(RandomMapping, draw, seed_globals=seed_globals)
    with pytest.warns(UserWarning, match=rf"secrets.randbelow.*{end}\.$"):
        list(Parallel(stream, backend="thread"))


def test_comparing_secrets_is_no_draw():
    assert rows().pipe(Mapping, lambda item: (secrets.compare_digest("a", "b"),)).stateless


def test_a_function_that_cannot_be_pickled_stays_with_a_warning(processes):
    lock = threading.Lock()
    locked = rows().pipe(Mapping, lambda item: (lock.locked(),)).pipe(Mapping, pid_of)
    with pytest.warns(UserWarning, match=r"Mapping\(<lambda>\) cannot run in worker processes"):
        pids = [pid for (pid,) in Parallel(locked, executor=processes)]
    assert len(pids) == 23
    assert os.getpid() not in pids


def test_multiprocessing_moves_stateful_stages_too():
    stream = MultiProcessing(rows().pipe(Mapping, pid_of, stateful=True))
    (pid,) = {pid for (pid,) in stream}
    assert pid != os.getpid()


def test_multiprocessing_reads_a_generator_in_a_thread_with_a_warning():
    stream = MultiProcessing(DataStream(IterableDataset(n for n in range(3))))
    with pytest.warns(UserWarning, match="in a thread"):
        assert list(stream) == [(0,), (1,), (2,)]


def test_small_items_are_grouped_into_tasks():
    with Recording() as executor:
        assert len(list(Parallel(rows(3000), executor=executor))) == 3000
    assert len(executor.tasks) < 300


def test_a_task_never_spans_two_read_windows():
    class Request(list):
        group = None

    class Windows(IterationScheme):
        requests_examples = False

        def get_request_iterator(self):
            for row in range(200):
                request = Request([row])
                request.group = row // 7
                yield request

    stream = DataStream(IndexableDataset(np.arange(200)), Windows())
    with Recording() as executor:
        assert_same(Parallel(stream, executor=executor), stream)
    assert max(map(len, executor.tasks)) > 1
    assert all(len({request[0] // 7 for request in task}) == 1 for task in executor.tasks)


@pytest.mark.parametrize(
    ("wrap", "most"), [(Prefetch, 4), (lambda s: Parallel(s, backend="thread"), 5 * 2)]
)
def test_work_in_flight_is_bounded(wrap, most):
    made = []

    def endless():
        while True:
            made.append(None)
            yield np.zeros(5 * 2**20, np.uint8)

    iterator = iter(wrap(DataStream(IterableDataset(endless())).pipe(Mapping, lambda item: item)))
    next(iterator), next(iterator)
    for delivered in range(3, 20):
        next(iterator)
        eventually(lambda: len(made) > delivered)  # noqa: B023
        assert len(made) <= delivered + most


class CountsLoads:
    def __init__(self, log):
        self.log = log

    def __setstate__(self, state):
        vars(self).update(state)
        with open(self.log, "a") as file:
            print(os.getpid(), file=file)

    def __call__(self, item):
        return uneven(item)


@pytest.mark.parametrize("ours", [True, False])
def test_stages_go_to_each_worker_once_for_all_epochs(ours, processes, tmp_path):
    mapped = rows(60).pipe(Mapping, CountsLoads(tmp_path / "log"))
    stream = Parallel(mapped, executor=None if ours else processes)
    assert len([*stream, *stream]) == 120
    loads = (tmp_path / "log").read_text().split()
    assert 1 <= len(loads) == len(set(loads)) <= 2


def test_large_arrays_come_through_shared_memory_as_the_callers_own(monkeypatch):
    taken, take = [], Payload.take
    monkeypatch.setattr(Payload, "take", lambda self: taken.append(self.path) or take(self))
    monkeypatch.setattr(config._settings["default_seed"], "assigned", 77)
    data = np.arange(8 * 10**5, dtype=">f4").reshape(8, -1)
    mapped = IndexableDataset(data).stream().pipe(Mapping, seed_setting, add_sources="seed")
    stream = Parallel(mapped, 1)
    items = list(stream)
    assert_same(items, mapped)
    assert all(x.flags.writeable for x, _ in items)
    assert taken
    assert all("fuel_stream-" in path and not os.path.exists(path) for path in taken)


def seed_setting(item):
    return (config.default_seed,)


def test_a_payload_goes_to_disk_when_shared_memory_cannot_take_it(tmp_path):
    payload = Payload.of(np.ones(10**5), [str(tmp_path / "gone"), str(tmp_path)])
    assert os.path.dirname(payload.path) == str(tmp_path)
    assert payload.take().sum() == 10**5
    assert not list(tmp_path.iterdir())


def test_a_mapped_array_is_sent_as_its_path(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(10**5).reshape(-1, 10))
    view = np.load(tmp_path / "a.npy", mmap_mode="r")[:4:-1, 2:5]
    assert sum(piece.nbytes for piece in payloads.pieces_of(view, is_job=True)) < 1000
    np.testing.assert_array_equal(Payload.of(view, is_job=True).share(), view)


def test_a_mapped_array_with_a_mask_or_a_replaced_file_arrives_as_it_is(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(4))
    np.save(tmp_path / "b.npy", np.zeros(4, int))
    mapped = np.load(tmp_path / "a.npy", mmap_mode="r")
    masked = np.ma.array(mapped, mask=[0, 1, 0, 0])
    assert Payload.of(masked, is_job=True).share().tolist() == [0, None, 2, 3]
    os.replace(tmp_path / "b.npy", tmp_path / "a.npy")
    assert Payload.of(mapped, is_job=True).share().tolist() == [0, 1, 2, 3]


def test_a_change_between_epochs_reaches_the_workers_and_the_next_save(processes, tmp_path):
    data, factor = np.arange(3), 1
    mapped = IndexableDataset(data).stream().pipe(Mapping, lambda item: (item[0] * factor,))
    stream = Parallel(mapped, executor=processes)
    assert list(stream) == [(0,), (1,), (2,)]
    factor = 2
    assert list(stream) == [(0,), (2,), (4,)]
    data += 1
    assert preprocess_dataset(stream, tmp_path / "a.h5")[:][0].tolist() == [2, 4, 6]


SCALE = 1


def scaled(item):
    return (item[0] * SCALE,)


@pytest.mark.parametrize("name", ["a.h5", "a.zarr"])
def test_a_module_variable_that_is_set_at_run_time_reaches_workers(
    name, processes, tmp_path, monkeypatch
):
    monkeypatch.setitem(globals(), "SCALE", 2)
    stream = IndexableDataset(np.arange(40)).stream().pipe(Mapping, scaled)
    saved = preprocess_dataset(stream, tmp_path / name, executor=processes)
    assert saved[:][0].tolist() == list(range(0, 80, 2))


def test_a_script_needs_no_main_guard_may_use_its_own_classes_and_ends_quietly(tmp_path):
    source = """
from fuel_stream.datasets import IndexableDataset
from fuel_stream.transformers import Mapping, Parallel
class Box:
    def __init__(self, value): self.value = value
factor = 3
stream = IndexableDataset([1, 2]).stream().pipe(Mapping, lambda item: (Box(item[0] * factor),))
stream = Mapping(stream, lambda item: print("seen") or item)
stream = Mapping(stream, lambda item: __import__("tqdm").tqdm.get_lock() and item)
stream = Parallel(stream, 1)
print([box.value for (box,) in stream if isinstance(box, Box)])
"""
    with script(tmp_path, source) as process:
        assert process.communicate() == ("seen\nseen\n[3, 6]\n", "")


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: Parallel(rows(), -1), ValueError, "workers must be at least 0"),
        (lambda: Parallel(rows(), 1.5), TypeError, "workers must be a whole number"),
        (lambda: Parallel(rows(), backend="threads"), ValueError, "'process' or 'thread'"),
        (lambda: Parallel(rows(), executor=4), TypeError, "Executor or a dask"),
        (lambda: Parallel(IndexableDataset([1])), TypeError, r"stream\(\) method"),
        (lambda: Prefetch(rows(), 0), ValueError, "size must be at least 1"),
        (lambda: MultiProcessing(rows(), 0), ValueError, "max_store must be at least 1"),
    ],
)
def test_bad_arguments_are_refused(make, error, message):
    with pytest.raises(error, match=message):
        make()
