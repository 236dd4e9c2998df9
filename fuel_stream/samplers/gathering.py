"""Reads a shuffle of many stores a window of batches at a time.

Each store that a request touches costs a call, which a larger request shares among more rows.
"""

import contextlib
from typing import Any

import numpy as np

from fuel_stream.core.values import Item, bytes_in
from fuel_stream.samplers.base import EpochRequests
from fuel_stream.samplers.runs import Runs
from fuel_stream.samplers.windows import BatchRequest, RowWindow

# A call to a store takes about as long as a window's extra copy of so many bytes.
_BYTES_PER_CALL = 32 << 10
_WINDOW_BYTES = 16 << 20
_LEAST_ROWS, _ROWS_PER_STORE = 1 << 14, 64
_LEAST_STEPS = 4


class Gathering:
    """Puts the requests of one epoch into windows, if they are read one after another.

    A process that reads only some of the steps, as a loader's worker does, gets no windows.
    """

    def __init__(self, requests: EpochRequests, stores: int, prefetch: Any) -> None:
        self._requests, self._stores, self._prefetch = requests, stores, prefetch
        self._step, self._window_steps = -2, 0
        self._window: RowWindow | None = None
        self._rows, self._taken = np.zeros(0, np.int64), 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Gathering, (self._requests, self._stores, self._prefetch)

    def measure(self, batch: Item, size: int) -> None:
        """Size the windows by a batch that was read alone."""
        nbytes = bytes_in(batch) + 1
        rows = max(_LEAST_ROWS, _ROWS_PER_STORE * self._stores)
        steps = min(_WINDOW_BYTES // nbytes, rows // max(size, 1))
        is_worth_it = steps >= _LEAST_STEPS and nbytes <= _BYTES_PER_CALL * self._stores
        self._window_steps = steps if is_worth_it else 0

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
        step, count, requests = self._step, self._window_steps, self._requests
        self._rows, self._taken = requests.scattered_rows(step, count), 0
        # Each window announces the next, in place of the sampler's own hints.
        if requests.prefetch is not None:
            with contextlib.suppress(Exception):
                requests.prefetch(self._rows)
        requests.prefetch, self._window = None, None
        if len(self._rows):
            following = Runs.of(requests.scattered_rows(step + count, count))
            self._window = RowWindow(Runs.of(self._rows), requests.sampler.sampler_name, following)
