import multiprocessing
import threading

import pytest

from fuel_stream import config
from fuel_stream.core.threads import map_blocks, ordered_map, submit


@pytest.fixture
def num_threads(monkeypatch):
    return lambda count: monkeypatch.setenv("FUEL_NUM_THREADS", str(count))


@pytest.mark.parametrize("count", [0, 1, 2])
def test_tasks_that_wait_for_tasks_finish_on_any_number_of_threads(num_threads, count):
    num_threads(count)
    threads = set()

    def total(depth):
        threads.add(threading.current_thread())
        return sum(ordered_map(total, [depth - 1] * 3, 3)) if depth else 1

    assert list(ordered_map(total, [3, 2, 3, 1], 4)) == [27, 9, 27, 3]
    assert len(threads - {threading.current_thread()}) <= count == config.num_threads
    assert (threading.current_thread() in threads) == (count == 0)


def test_no_call_outlives_an_error():
    started, ended = threading.Event(), []

    def work(number):
        if number == 0:
            started.wait(30)
            raise KeyError(number)
        started.set()
        threading.Event().wait(0.05)
        ended.append(number)

    with pytest.raises(KeyError):
        list(ordered_map(work, range(9), 2))
    assert ended == [1]


def test_a_task_may_drop_the_iterator_that_started_it(num_threads):
    num_threads(2)
    gate, ended = threading.Event(), threading.Event()

    def work(number):
        if number == 1:
            gate.wait(30)
            iterators.clear()
            ended.set()

    iterators = [ordered_map(work, range(2), 2)]
    next(iterators[0])
    gate.set()
    assert ended.wait(30)


@pytest.mark.parametrize("count", [0, 5, 16, 101])
def test_blocks_come_back_in_order(count):
    assert map_blocks(str, range(count)) == list(map(str, range(count)))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_finishes_its_parents_task_and_starts_its_own(num_threads):
    num_threads(1)
    gate = threading.Event()
    task = submit(lambda: multiprocessing.parent_process() is not None or gate.wait(30))

    def child():
        assert (task.result(), submit(abs, -2).result()) == (True, 2)

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(30)
    gate.set()
    assert (process.exitcode, task.result()) == (0, True)
