"""Errors, deaths and interruptions: they are reported, and nothing is left behind."""

import multiprocessing
import os
import signal
import threading
import traceback
import warnings

import pytest

from fuel_stream.exceptions import WorkerError
from fuel_stream.schemes import ConstantScheme
from fuel_stream.transformers import Batch, Filter, Mapping, MultiProcessing, Parallel, Prefetch
from tests.parallel.pipelines import (
    PickyError,
    assert_same,
    eventually,
    fail_at_17,
    is_alive,
    leftovers,
    not_a_third,
    rows,
    script,
    seeded,
)

pytestmark = pytest.mark.slow


@pytest.fixture(params=["threads", "processes", "prefetch", "background"])
def wrap(request, processes):
    return {
        "threads": lambda stream: Parallel(stream, backend="thread"),
        "processes": lambda stream: Parallel(stream, executor=processes),
        "prefetch": Prefetch,
        "background": MultiProcessing,
    }[request.param]


def test_an_error_comes_in_its_turn_with_its_type_traceback_stage_and_item(wrap):
    iterator, seen = iter(wrap(rows().pipe(Filter, not_a_third).pipe(Mapping, fail_at_17))), []
    with pytest.raises(PickyError, match="row 17 is bad") as caught:
        seen.extend(int(x) for (x,) in iterator)
    assert seen == [row for row in range(17) if row % 3]
    assert caught.value.row == 17
    notes = ["Raised in the stage Mapping(fail_at_17), at item 11.", "It came from row 17."]
    assert caught.value.__notes__ == notes
    assert 'raise PickyError(17, "bad")' in "".join(traceback.format_exception(caught.value))
    assert [int(x) for (x,) in iterator] == [19, 20, 22]


def test_an_error_in_the_coordinator_waits_for_the_items_before_it():
    failing = rows().pipe(Mapping, fail_at_17, stateful=True).pipe(Mapping, lambda item: item)
    seen = []
    with pytest.raises(PickyError):
        seen.extend(Parallel(failing, backend="thread"))
    assert len(seen) == 17


def test_a_leaked_stop_iteration_does_not_end_the_epoch(processes):
    leaking = rows().pipe(Mapping, lambda item: next(iter(())))
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(Parallel(leaking, executor=processes))


def test_a_result_that_cannot_be_pickled_is_an_error_that_names_the_stage(processes):
    locks = rows().pipe(Mapping, lambda item: (threading.Lock(),))
    with pytest.raises(TypeError, match=r"(?s)could not send its result back.*Mapping\(<lambda>"):
        list(Parallel(locks, executor=processes))


def test_a_killed_worker_is_an_error_and_reading_on_loses_nothing(tmp_path):
    def die_once(item):
        if item[0] == 9 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return item

    before, seen = leftovers(), []
    iterator = iter(Parallel(rows().pipe(Mapping, die_once)))
    with pytest.raises(WorkerError, match=r"(?s)A worker died.*SIGKILL.*Mapping\(die_once\)"):
        seen.extend(iterator)
    assert leftovers() <= before
    assert_same([*seen, *iterator], rows())


def test_a_daemonic_process_is_told_what_to_use_instead(monkeypatch):
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    with pytest.raises(RuntimeError, match='backend="thread"'):
        list(Parallel(rows()))


@pytest.mark.parametrize("how", ["close", "drop"])
@pytest.mark.parametrize(
    "make",
    [
        lambda stream: Prefetch(Parallel(stream, 1)),
        lambda stream: Parallel(Prefetch(stream), backend="thread"),
        lambda stream: Parallel(Prefetch(stream).pipe(Mapping, tuple), backend="thread"),
    ],
    ids=["processes", "threads", "threads on both sides"],
)
def test_closing_or_dropping_leaves_nothing_behind(make, how):
    before, inner = leftovers(), rows(10**6).pipe(Batch, ConstantScheme(1000)).pipe(Mapping, tuple)
    stream = make(inner)
    assert leftovers() <= before
    next(iter(stream))
    assert leftovers() - before
    if how == "close":
        stream.close()
        assert leftovers() <= before
    else:
        del stream
        eventually(lambda: leftovers() <= before)


def test_a_forked_child_starts_workers_of_its_own_and_spares_the_parents():
    iterator = iter(Prefetch(Parallel(seeded(), backend="thread"), 2))
    first = next(iterator)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = multiprocessing.get_context("fork").Process(
            target=lambda: assert_same([first, *iterator], seeded())
        )
        child.start()
    child.join()
    assert child.exitcode == 0
    assert_same([first, *iterator], seeded())


STUCK = """
import os, signal, sys, threading, time, traceback
import numpy as np
from fuel_stream.datasets import IndexableDataset
from fuel_stream.transformers import Mapping, Parallel, Prefetch

# A shell's background job starts with the signal ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)

def stuck(item):
    if item[0] > 1:
        os.write(1, b"%d\\n" % os.getpid())
        time.sleep(1000)
    return (np.zeros(10**5),)

stream = Prefetch(Parallel(IndexableDataset(np.arange(9)).stream().pipe(Mapping, stuck), 1))
iterator = iter(stream)
next(iterator), next(iterator)  # The worker's first task.
if sys.argv[1] == "leave":
    time.sleep(0.5)
    sys.exit()

def announce_the_wait():
    main = threading.main_thread().ident
    while "in wait_for" not in "".join(traceback.format_stack(sys._current_frames()[main])):
        time.sleep(0.01)
    os.write(1, b"%d\\n" % os.getpid())

try:
    threading.Timer(0.1, announce_the_wait).start()
    next(iterator)
except KeyboardInterrupt:
    print("interrupted")
    time.sleep(1000)
"""


def pids_of(process):
    """Wait until the script and its worker are both stuck, and give the worker's id."""
    (worker,) = {int(process.stdout.readline()) for _ in range(2)} - {process.pid}
    assert leftovers(process.pid)
    return worker


def test_ctrl_c_ends_busy_workers_while_the_program_lives_on(tmp_path):
    with script(tmp_path, STUCK, "wait") as process:
        worker = pids_of(process)
        os.killpg(process.pid, signal.SIGINT)
        assert process.stdout.readline() == "interrupted\n"
        assert not is_alive(worker)
        assert not leftovers(process.pid)


def test_workers_clear_up_and_exit_when_their_parent_is_killed(tmp_path):
    with script(tmp_path, STUCK, "wait") as process:
        worker = pids_of(process)
        process.kill()
        eventually(lambda: not is_alive(worker))
        assert not leftovers(process.pid)


KILLED_EARLY = """
import os, signal, loky
from fuel_stream.transformers import Parallel
from tests.parallel.pipelines import leftovers, rows

def die(*args):
    print(len(leftovers()))
    os.kill(os.getpid(), signal.SIGKILL)

loky.ProcessPoolExecutor.submit = die
list(Parallel(rows()))
"""


def test_shared_memory_is_freed_when_the_parent_is_killed_before_its_workers_start(tmp_path):
    with script(tmp_path, KILLED_EARLY) as process:
        assert int(process.communicate()[0]) > 0
        eventually(lambda: not leftovers(process.pid))


def test_exiting_does_not_wait_for_work_in_flight(tmp_path):
    with script(tmp_path, STUCK, "leave") as process:
        _, errors = process.communicate(timeout=100)
        assert (process.returncode, errors) == (0, "")
        assert not leftovers(process.pid)


def test_a_stream_that_is_collected_inside_the_threading_module_does_not_hang(tmp_path):
    source = """
import gc, threading
from fuel_stream.transformers import Parallel
from tests.parallel.pipelines import rows

gc.disable()
stream = Parallel(rows(), backend="thread")
stream.cycle = stream
list(stream)
del stream
# Starting a thread runs this under a lock that joining one takes too.
threading._maintain_shutdown_locks = gc.collect
threading.Thread(target=print, args=("started",)).start()
"""
    with script(tmp_path, source) as process:
        assert process.communicate(timeout=60) == ("started\n", "")


def test_a_stream_that_is_collected_under_a_lock_that_its_workers_need_does_not_hang(tmp_path):
    source = """
import gc, threading
from fuel_stream.transformers import Mapping, Parallel
from tests.parallel.pipelines import rows

lock, is_taken, is_waiting = threading.Lock(), threading.Event(), threading.Event()

def work(row):
    if row[0] == 50:
        is_waiting.set()
        is_taken.wait()
        with lock:
            pass
    return row

gc.disable()
stream = Parallel(rows(1000).pipe(Mapping, work), backend="thread")
stream.cycle = stream
for _ in stream:
    if is_waiting.wait(0.01):
        break
del stream
with lock:
    is_taken.set()
    gc.collect()
print("collected")
"""
    with script(tmp_path, source) as process:
        assert process.communicate(timeout=60) == ("collected\n", "")


def test_a_stream_that_is_collected_during_a_later_save_does_not_hang(tmp_path):
    source = """
import gc, sys
from fuel_stream import preprocess_dataset
from fuel_stream.transformers import Mapping, Parallel
from tests.parallel.pipelines import rows

def same(row):
    return row

def save(stream):
    preprocess_dataset(stream, PATH, if_exists="overwrite", progress=False)

def collect_at_the_probes(frame, event, _):
    if frame.f_code.co_name == "_with_probes":
        gc.collect()

gc.disable()
stream = Parallel(rows().pipe(Mapping, same), backend="thread")
stream.cycle = stream
save(stream)
del stream
sys.settrace(collect_at_the_probes)
save(rows().pipe(Mapping, lambda row: row))
print("saved")
""".replace("PATH", repr(str(tmp_path / "saved.h5")))
    with script(tmp_path, source) as process:
        assert process.communicate(timeout=60) == ("saved\n", "")
