"""The coordinator's side of a segment: number the inputs, submit tasks, deliver in order."""

import sys
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fuel_stream.core.values import is_object_array
from fuel_stream.parallel.bookmarks import Bookmark, ReadAhead
from fuel_stream.parallel.failures import Failure
from fuel_stream.parallel.parcels import snapshot
from fuel_stream.parallel.segments import NoItem
from fuel_stream.parallel.tally import count_on, epochs_of, iterators_up_to
from fuel_stream.parallel.workers import Ticket, Workers
from fuel_stream.streams import AbstractDataStream, checkpoint, epochs
from fuel_stream.streams.iterator import DataIterator

# A task is long enough to hide the cost of sending it, and small enough to wait in memory.
_TASK_SECONDS = 0.05
_TASK_BYTES = 8 * 2**20
_TASK_ITEMS = 1024
_GROWTH = 4
# Each worker that gets a part of a sampler's window reads all of it, so those tasks are larger.
_WINDOW_FACTOR = 8


def _bytes_in(value: Any) -> int:
    """Estimate the size of a value, taking a long container to be like its first few parts."""
    if isinstance(value, dict):
        value = list(value.values())
    elif is_object_array(value):
        value = value.reshape(-1)
    elif not isinstance(value, list | tuple):
        if isinstance(value, str | bytes | bytearray):
            return len(value)
        size = getattr(value, "nbytes", None)
        return int(size) if isinstance(size, int | np.integer) else sys.getsizeof(value)
    sample = value[:8]
    return sum(map(_bytes_in, sample)) * len(value) // max(len(sample), 1)


@dataclass
class _Task:
    start: int
    group: Any = None
    most_items: int = 1
    inputs: list[Any] = field(default_factory=list)
    # Where the chain stands after each input.
    bookmarks: list[Bookmark] = field(default_factory=list)
    ticket: Ticket | None = None
    # Known at once for the end of the epoch and for an error upstream, which need no worker.
    outcomes: list[Any] | None = None


class Run(ReadAhead):
    """Delivers the items of consecutive stateless stages, computed by workers.

    The stages' own iterators are started as in a serial run, and then only counted on: so they
    give the very cursors that a serial run gives.
    """

    def __init__(
        self, members: Sequence[AbstractDataStream], number: int, workers: Workers
    ) -> None:
        super().__init__()
        self.members, self._number, self._workers = members, number, workers
        self._iterators: list[DataIterator] = []
        self._tasks: deque[_Task] = deque()
        self._ready: deque[tuple[Any, Bookmark]] = deque()
        self._task_items = 1

    def adopt(self, source: DataIterator) -> DataIterator:
        """Take over the last stage's new iterator, and give one to use in its place."""
        self.drop()
        self.source, self.delivered = source, None
        self._iterators = iterators_up_to(source, self.members)
        return _DeliveryIterator(_Delivery(self, source.data_stream), None, source.as_dict)

    def drop(self) -> None:
        self._ready.clear()
        while self._tasks:
            if ticket := self._tasks.pop().ticket:
                self._workers.discard(ticket)

    def seek(self, cursor: checkpoint.Cursor) -> None:
        assert self.source is not None
        self.settle()
        checkpoint.seek(self.source, {**cursor, "skip": 0})

    def next(self) -> Any:
        while True:
            if not self._ready:
                self._collect()
            outcome, self.delivered = self._ready.popleft()
            if outcome is NoItem.END:
                raise StopIteration
            if isinstance(outcome, Failure):
                outcome.throw()
            if outcome is not NoItem.DROPPED:
                return outcome

    def _collect(self) -> None:
        """Keep the workers supplied, and wait for the oldest task."""
        if self.delivered is None:
            self.delivered = self.bookmark()
        for task in self._tasks:
            # Those that were with workers which have since been stopped.
            if task.ticket is not None:
                self._submit(task)
        # One more than the workers need, since the oldest is about to leave.
        while len(self._tasks) <= self._workers.capacity and not self._is_blocked:
            self._read_task()
        task = self._tasks[0]
        if task.outcomes is None:
            self._submit(task)
            task.outcomes = self._wait_for(task)
        self._ready.extend(zip(task.outcomes, task.bookmarks, strict=True))
        self._tasks.popleft()

    @property
    def _is_blocked(self) -> bool:
        """Whether the last thing read was an end or an error, which a serial run would stop at."""
        return bool(self._tasks) and self._tasks[-1].outcomes is not None

    def _read_task(self) -> None:
        head: Any = self._iterators[0]
        is_source = head.request_iterator is not None
        feed = head.request_iterator if is_source else head.data_stream.child_epoch_iterator
        deadline = time.perf_counter() + _TASK_SECONDS
        task = self._tasks[-1] if self._tasks and self._tasks[-1].ticket is None else None
        while task is None or len(task.inputs) < task.most_items:
            try:
                given = next(feed)
            except Exception as error:
                self._queue_stop(error)
                break
            # The requests of one group are read together, so one worker should have them.
            group = getattr(given, "group", None) if is_source else None
            if task is not None and group != task.group:
                self._submit(task)
                self._add_input(self._open_task(given, group), given)
                return
            task = task or self._open_task(given, group)
            self._add_input(task, given)
            if time.perf_counter() > deadline:
                break
        if task is not None:
            self._submit(task)

    def _open_task(self, first: Any, group: Any) -> _Task:
        most_items = min(self._task_items, 1 + _TASK_BYTES // max(_bytes_in(first), 1))
        most_items *= 1 if group is None else _WINDOW_FACTOR
        # Queued before it is filled, so that Ctrl-C loses none of the inputs read so far.
        self._tasks.append(_Task(self._iterators[0]._epoch_progress.position, group, most_items))
        return self._tasks[-1]

    def _add_input(self, task: _Task, given: Any) -> None:
        count_on(self._iterators, 1)
        given, bookmark = snapshot(given), self.bookmark()
        task.inputs.append(given)
        task.bookmarks.append(bookmark)

    def _queue_stop(self, error: Exception) -> None:
        outcome: Any = Failure(error)
        if isinstance(error, StopIteration):
            outcome = NoItem.END
            for iterator in self._iterators:
                iterator._epoch_progress.ended = True
        elif self._iterators[0].request_iterator is not None:
            self._iterators[0]._add_note(error)
        self._tasks.append(_Task(0, bookmarks=[self.bookmark()], outcomes=[outcome]))

    def _submit(self, task: _Task) -> None:
        if task.ticket is None:
            argument = (self._number, epochs_of(self._iterators), task.start, task.inputs)
            task.ticket = Ticket(argument)
        self._workers.submit(task.ticket)

    def _wait_for(self, task: _Task) -> list[Any]:
        assert task.ticket is not None
        outcomes, seconds = self._workers.result(task.ticket)
        if count := len(outcomes):
            self._task_items = 1 + min(
                int(count * _TASK_SECONDS / max(seconds, 1e-9)),
                count * _TASK_BYTES // max(_bytes_in(outcomes), 1),
                max(count * _GROWTH, self._task_items - 1),
                _TASK_ITEMS - 1,
            )
        return list(outcomes)


class _DeliveryIterator(DataIterator):
    """A type of its own tells `Batch` not to reach past it and read the dataset by itself."""


class _Delivery(AbstractDataStream):
    """What the stage after a run reads from."""

    _is_transparent = True

    def __init__(self, run: Run, last: AbstractDataStream) -> None:
        super().__init__()
        self._run, self.sources = run, last.sources

    def get_data(self, request: Any = None) -> Any:
        return self._run.next()

    @property
    def stage_name(self) -> str:
        return " > ".join(stage.stage_name for stage in self._run.members)

    def get_stage_state(self) -> Any:
        # Only now is it known how many items a filter has let through.
        return {**self._run.cursor(), "position": epochs.progress_of(self).position}

    def set_stage_state(self, where: Any) -> None:
        self._run.seek(where)
        checkpoint._discard(iter(self._run.next, None), where.get("skip", 0))
