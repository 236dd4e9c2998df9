"""Ordered work on a few threads. Decoding and I/O release the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

_Task = TypeVar("_Task")
_Result = TypeVar("_Result")

READERS = 8


def ordered_map(
    function: Callable[[_Task], _Result], tasks: Iterable[_Task], threads: int
) -> Iterator[_Result]:
    """Yield results in order, with at most `threads` tasks under way; 0 uses no thread."""
    if not threads:
        for task in tasks:
            yield function(task)
        return
    with ThreadPoolExecutor(threads, "fuel_stream-reader") as pool:
        running: deque[Future[_Result]] = deque()
        for task in tasks:
            if len(running) == threads:
                yield running.popleft().result()
            running.append(pool.submit(function, task))
        while running:
            yield running.popleft().result()
