"""The threads for decoding, compressing and I/O, which release the GIL.

Users' functions never run here, since one that blocks would hold up every reader.
"""

import contextvars
import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from typing import Any, Generic, TypeVar

from fuel_stream.config_parser import config

_In = TypeVar("_In")
_Out = TypeVar("_Out")

# With fewer blocks than this, handing them to a thread costs more than it saves.
_BLOCKS_FOR_A_THREAD = 8
_MOST_THREADS_FOR_BLOCKS = 4

_this_thread = threading.local()


@functools.lru_cache(maxsize=3)
def _pool(size: int, pid: int) -> Executor:
    """Give a pool, which is a new one after a fork or a change of ``config.num_threads``."""
    return ThreadPoolExecutor(size, "fuel-stream-io", setattr, (_this_thread, "in_pool", True))


def few_threads() -> Executor | None:
    """Give a pool for work that fills much new memory. Each thread reuses only its own."""
    size = min(config.num_threads, os.cpu_count() or 1, _MOST_THREADS_FOR_BLOCKS)
    return _pool(size, os.getpid()) if size else None


def download_threads() -> Executor | None:
    """Give a pool for requests, which mostly wait and should hold up no other work."""
    return _pool(2 * size, os.getpid()) if (size := config.num_threads) else None


class Task(Generic[_Out]):
    """A call that runs in the background. It may start other tasks and wait for them."""

    def __init__(self, call: Callable[[], _Out], executor: Executor | None = None) -> None:
        self._call, self._pid = call, os.getpid()
        if executor is None and (size := config.num_threads):
            executor = _pool(size, self._pid)
        self._future = executor.submit(contextvars.copy_context().run, call) if executor else None

    @property
    def _submitted(self) -> Future[_Out] | None:
        # The parent's threads do not run in a forked child.
        return self._future if self._pid == os.getpid() else None

    def done(self) -> bool:
        """Tell whether no thread is working on the task, or about to."""
        return (future := self._submitted) is None or future.done()

    def has_failed(self) -> bool:
        future = self._submitted
        return future is not None and future.done() and future.exception() is not None

    def result(self) -> _Out:
        """Wait for the result or the error. If no thread will make the call, make it here."""
        future = self._submitted
        # Pool threads that all waited for queued tasks would wait for ever.
        if future is None or (hasattr(_this_thread, "in_pool") and future.cancel()):
            future = Future()
            try:
                future.set_result(self._call())
            except Exception as error:
                future.set_exception(error)
            self._future, self._pid = future, os.getpid()
        return future.result()

    def cancel(self, block: bool = False) -> None:
        """Drop the task if it has not started. With `block`, wait for one that has."""
        if (future := self._submitted) is not None and not future.cancel() and block:
            wait([future])


def submit(function: Callable[..., _Out], *arguments: Any) -> Task[_Out]:
    """Start a call on the pool."""
    return Task(functools.partial(function, *arguments))


def ordered_map(
    function: Callable[[_In], _Out],
    items: Iterable[_In],
    at_once: int,
    executor: Executor | None = None,
) -> Iterator[_Out]:
    """Yield results in order, with at most `at_once` calls under way; 0 uses no thread.

    An error is raised once no call is under way. Pass an `executor` to run a user's function.
    """
    if not at_once:
        for item in items:
            yield function(item)
        return
    tasks: deque[Task[_Out]] = deque()
    is_dropped = False
    try:
        for item in items:
            if len(tasks) == at_once:
                yield tasks.popleft().result()
            tasks.append(Task(functools.partial(function, item), executor))
        while tasks:
            yield tasks.popleft().result()
    except GeneratorExit:
        # The garbage collector may have come here in one of the tasks, which cannot be waited for.
        is_dropped = True
        raise
    finally:
        for task in reversed(tasks):
            task.cancel(block=not is_dropped)


def map_blocks(function: Callable[[_In], _Out], blocks: Sequence[_In]) -> list[_Out]:
    """Map over small pieces of CPU work, on a few threads if there are enough of them."""

    def work(share: slice) -> list[_Out]:
        return [function(block) for block in blocks[share]]

    shares = map_shares(work, len(blocks), len(blocks) // _BLOCKS_FOR_A_THREAD)
    return [result for share in shares for result in share]


def map_shares(function: Callable[[slice], _Out], count: int, most_threads: int) -> list[_Out]:
    """Cut `count` pieces of CPU work into a share for each of a few threads, this one included."""
    threads = min(most_threads, count, _MOST_THREADS_FOR_BLOCKS)
    if threads < 2 or (threads := min(threads, os.cpu_count() or 1)) < 2:
        return [function(slice(0, count))]
    size = -(-count // threads)
    others = [submit(function, slice(start, start + size)) for start in range(size, count, size)]
    try:
        return [function(slice(0, size)), *(task.result() for task in others)]
    finally:
        for task in others:
            task.cancel(block=True)
