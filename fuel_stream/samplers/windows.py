"""Windows: rows that are read in one call, and then cut into batches or examples."""

import os
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from fuel_stream.core.batches import take, take_one
from fuel_stream.core.failures import is_general_fault
from fuel_stream.core.values import Array, Item, batch_length
from fuel_stream.samplers.runs import Runs


class RowWindow:
    """The rows to read together, and the name of the sampler that wants them."""

    # The rows of the next window, which the dataset is asked to prefetch.
    following: Runs | None = None

    def __init__(self, runs: Runs, sampler: str, following: Runs | None = None) -> None:
        self.runs, self.sampler, self.following = runs, sampler, following
        # Copies in other processes share the key, and no later window has it again.
        self.key = os.urandom(16)


class WindowRequest:
    """A request for a part of a window. To any other reader it is an ordinary request."""

    window: RowWindow

    @property
    def group(self) -> bytes:
        """The key of the request's window."""
        return self.window.key

    def cut(self, data: Item) -> Item:
        """Pick this request's item from the whole window's."""
        raise NotImplementedError


class BatchRequest(WindowRequest, Sequence[int]):
    """The rows at some positions of a window."""

    def __init__(self, window: RowWindow, positions: Array) -> None:
        self.window, self.positions = window, positions

    def cut(self, data: Item) -> Item:
        return tuple([take(values, self.positions) for values in data])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.window.runs.rows_at(self.positions), dtype)

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, index: Any) -> Any:
        return self.window.runs.rows_at(self.positions[index]).tolist()

    def __iter__(self) -> Iterator[int]:
        yield from self[:]

    def __repr__(self) -> str:
        return repr(self[:])


class ExampleRequest(WindowRequest, int):
    """The row at one position of a window."""

    position: int

    def cut(self, data: Item) -> Item:
        return tuple([take_one(values, self.position) for values in data])


def example_requests(window: RowWindow, positions: Array) -> Iterator[ExampleRequest]:
    rows = window.runs.rows_at(positions).tolist()
    for row, position in zip(rows, positions.tolist(), strict=True):
        request = ExampleRequest(row)
        request.window, request.position = window, position
        yield request


def check_rows_exist(sampler: str, stop: int, length: int | None, dataset: str) -> None:
    """Refuse a sampler that wants rows up to `stop` from a shorter dataset."""
    if length is not None and stop > length:
        raise IndexError(
            f"{sampler} asks for row {stop - 1}, which is out of range: the "
            f"{dataset} has {length} examples. Build the sampler for this dataset."
        )


class _WindowData:
    def __init__(self, key: bytes) -> None:
        self.key = key
        self.lock = threading.Lock()
        self.data: Item | None = None
        self.has_bad_row = False


class WindowReader:
    """Holds the last window that each thread has used; threads share one. Pickles empty."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._owner = os.getpid()
        self._thread = threading.local()
        self._held: weakref.WeakValueDictionary[bytes, _WindowData] = weakref.WeakValueDictionary()

    def __reduce__(self) -> tuple[Any, ...]:
        return WindowReader, ()

    def read(self, request: WindowRequest, dataset: Any, state: Any) -> Item:
        """Give a request's item, from its window unless the dataset cannot read all of that."""
        if self._owner != os.getpid():
            # A thread that the fork has left behind may hold a window's lock.
            self.clear()
        window = request.window
        loaded: _WindowData | None = getattr(self._thread, "loaded", None)
        if loaded is None or loaded.key != window.key:
            # This lets go of the last window before the next is read.
            loaded = self._held.setdefault(window.key, _WindowData(window.key))
            self._thread.loaded = loaded
        with loaded.lock:
            if loaded.data is None and not loaded.has_bad_row:
                loaded.data = _read(window, dataset, state)
                loaded.has_bad_row = loaded.data is None
        if loaded.data is not None:
            return request.cut(loaded.data)
        # Only the item that holds the bad row may fail, or SkipErrors would drop the whole window.
        data = _get_rows(dataset, state, rows := np.array(request, np.int64, ndmin=1))
        _check_lengths(data, len(rows), window, dataset)
        return tuple([take_one(values, 0) for values in data]) if isinstance(request, int) else data


def _read(window: RowWindow, dataset: Any, state: Any) -> Item | None:
    """Read a window, or give None if that fails in a way that may be one row's fault."""
    check_rows_exist(
        window.sampler,
        int(window.runs.stops.max()),
        dataset.length_if_known,
        type(dataset).__name__,
    )
    if window.following:
        # Whatever is wrong with a row is for its own window to report.
        with suppress(Exception):
            dataset.prefetch_rows(window.following.rows())
    rows = window.runs.rows()
    try:
        data = _get_rows(dataset, state, rows)
    except Exception as error:
        if is_general_fault(error):
            raise
        return None
    _check_lengths(data, len(rows), window, dataset)
    return data


def _get_rows(dataset: Any, state: Any, rows: Array) -> Item:
    return tuple(dataset.get_data(state, rows if dataset.takes_arrays else rows.tolist()))


def _check_lengths(data: Item, count: int, window: RowWindow, dataset: Any) -> None:
    for name, values in zip(dataset.sources, data, strict=True):
        if batch_length(values) != count:
            raise ValueError(
                f"{window.sampler} asked for {count} rows, but {type(dataset).__name__} gave "
                f"{batch_length(values)} of source {name!r}. Its get_data must return one "
                "example for each index in a list."
            )
