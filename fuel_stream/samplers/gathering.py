"""Reads a shuffle a window of batches at a time, where each request has a large fixed cost.

Many stores, many sources and decoding cost calls, which a larger request shares among more rows.
"""

import contextlib
from typing import Any

import numpy as np

from fuel_stream.core.values import Item, bytes_in
from fuel_stream.samplers.base import EpochRequests
from fuel_stream.samplers.runs import Runs
from fuel_stream.samplers.windows import BatchRequest, RowWindow

LEAST_CALLS = 4
# Past this size the calls are a small part of a window's time, and it leaves the CPU's cache.
_WINDOW_BYTES_PER_CALL = 64 << 10
_MOST_WINDOW_BYTES = 16 << 20
_LEAST_ROWS, _ROWS_PER_CALL = 1 << 14, 32
_LEAST_STEPS = 4


class Gathering:
    """Puts the requests of one epoch into windows, if they are read one after another.

    A process that reads only some of the steps, as a loader's worker does, gets no windows.
    """

    def __init__(self, requests: EpochRequests, calls: int, prefetch: Any) -> None:
        self._requests, self._calls, self._prefetch = requests, calls, prefetch
        self._step, self._window_steps = -2, 0
        # Windows grow from this, so that a loop which stops early has read little in vain.
        self._next_steps = _LEAST_STEPS
        self._window: RowWindow | None = None
        self._rows, self._taken = np.zeros(0, np.int64), 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Gathering, (self._requests, self._calls, self._prefetch)

    def measure(self, batch: Item, size: int) -> None:
        """Size the windows by a batch that was read alone."""
        nbytes = bytes_in(batch) + 1
        rows = max(_LEAST_ROWS, _ROWS_PER_CALL * self._calls)
        room = min(_MOST_WINDOW_BYTES, _WINDOW_BYTES_PER_CALL * self._calls)
        steps = min(room // nbytes, rows // max(size, 1))
        self._window_steps = steps if steps >= _LEAST_STEPS else 0

    def in_window(self, request: np.ndarray[Any, Any]) -> BatchRequest | None:
        """Give the epoch's latest request as a part of a window, if it can be one."""
        before, self._step = self._step, self._requests.step - 1
        if self._step != before + 1 or not self._window_steps:
            self._rows, self._requests.prefetch = self._rows[:0], self._prefetch
            return None
        if self._taken >= len(self._rows):
            self._start_window()
        start, self._taken = self._taken, self._taken + len(request)
        if self._window is None or not np.array_equal(self._rows[start : self._taken], request):
            self._rows = self._rows[:0]
            return None
        return BatchRequest(self._window, np.arange(start, self._taken))

    def _start_window(self) -> None:
        step, count, requests = self._step, self._next_steps, self._requests
        self._next_steps = min(2 * count, self._window_steps)
        self._rows, self._taken = requests.scattered_rows(step, count), 0
        # Each window announces the next, in place of the sampler's own hints.
        if requests.prefetch is not None:
            with contextlib.suppress(Exception):
                requests.prefetch(self._rows)
        requests.prefetch, self._window = None, None
        if len(self._rows):
            following = Runs.of(requests.scattered_rows(step + count, self._next_steps))
            self._window = RowWindow(Runs.of(self._rows), requests.sampler.sampler_name, following)
