"""A segment's items from workers: cut its inputs into tasks, and deliver the results in order."""

import contextlib
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fuel_stream.core.failures import Failure, Place, locate
from fuel_stream.core.values import is_object_array
from fuel_stream.parallel.backends import Job
from fuel_stream.parallel.lookahead import Lookahead, RequestLookahead
from fuel_stream.parallel.payloads import pickling_problem
from fuel_stream.parallel.workers import Task, Workers
from fuel_stream.streams import checkpoint, epochs
from fuel_stream.streams.delegation import Delegate
from fuel_stream.streams.iterator import DataIterator
from fuel_stream.streams.segments import NoItem, Segment, detached
from fuel_stream.streams.stage import Kind, Stage

# A task is long enough to hide the cost of sending it, and small enough to wait in memory.
_TASK_SECONDS = 0.05
_TASK_BYTES = 8 * 2**20
_TASK_ITEMS = 1024
_GROWTH = 4
# Each worker that gets a part of a sampler's window reads all of it, so those tasks are larger.
_WINDOW_FACTOR = 8


def why_unsendable(stage: Stage) -> str | None:
    """Say why a stage cannot go to another process, if it cannot."""
    problem = pickling_problem(detached(stage))
    return problem and f"it cannot be pickled ({problem})"


class Inputs(NamedTuple):
    """The argument of one task."""

    segment: int
    epochs: list[int]
    start: int
    values: list[Any]


class SegmentsJob(Job):
    """What the workers of a `Parallel` stage do."""

    def __init__(self, segments: Iterable[Sequence[Stage]] = ()) -> None:
        self._segments = [Segment(members) for members in segments]
        self.stages = [stage for segment in self._segments for stage in segment.stages]

    def __call__(self, inputs: Inputs) -> tuple[list[tuple[int, Any]], float]:
        began = time.perf_counter()
        outcomes = list(self._segments[inputs.segment].outcomes(*inputs[1:]))
        return outcomes, time.perf_counter() - began

    def close(self) -> None:
        for segment in self._segments:
            segment.close()


class Dispatcher(Delegate):
    """Has workers compute one segment.

    Only the segment's input is read ahead. Its stages' own iterators skip each item as it is
    delivered, and so give the very cursors of a serial run.
    """

    def __init__(self, members: Sequence[Any], number: int, workers: Workers) -> None:
        self.members, self._number, self._workers = members, number, workers
        self._splits = members[-1].stage_kind is Kind.SPLIT
        self._iterator: Any = None
        self._feed: Lookahead | None = None
        self._tasks: deque[Task] = deque()
        # Each outcome, after the position that the input has then reached.
        self._ready: deque[tuple[int, Any]] = deque()
        self._task_items = 1
        # Of a stage that splits: the cursor before its present input, and the items since.
        self._before: checkpoint.Cursor | None = None
        self._taken = 0

    def attach(self, iterator: DataIterator) -> None:
        self.discard_read_ahead()
        if self._iterator is not None:
            self._iterator.delegate = None
        self._iterator, iterator.delegate = iterator, self

    def discard_read_ahead(self) -> None:
        self._ready.clear()
        self._before = None
        while self._tasks:
            self._workers.discard(self._tasks.pop())
        feed, self._feed = self._feed, None
        if feed is None:
            return
        feed.discard()
        if isinstance(feed, RequestLookahead):
            feed.source.request_iterator = feed.requests
        elif self.members[0].child_epoch_iterator is feed:
            self.members[0].child_epoch_iterator = feed.source

    def cursor(self) -> checkpoint.Cursor | None:
        return self._before and checkpoint.advanced(self._before, self._taken)

    def next_item(self) -> Any:
        feed, iterator = self._feed or self._open_feed(), self._iterator
        while self._ready or self._collect(feed):
            reached, outcome = self._ready[0]
            if outcome is NoItem.END:
                # A stage has ended the epoch by itself, which it will do here too.
                self._ready.popleft()
                break
            if self._splits:
                self._count_piece(reached, reached - feed.position)
            iterator.take_inputs(reached - feed.position, len(self.members))
            self._ready.popleft()
            if isinstance(outcome, Failure):
                outcome.throw()
            if outcome is not NoItem.DROPPED:
                return outcome
        # The input's end or error comes next, and the stages here meet it as they always would.
        return iterator.compute_item()

    def _count_piece(self, reached: int, inputs: int) -> None:
        if len(self._ready) < 2 or self._ready[1][0] != reached:
            self._before = None
        elif inputs:
            self._before = None
            self._before, self._taken = self._iterator.tell(), 1
        else:
            self._taken += 1

    def _open_feed(self) -> Lookahead:
        head = self.members[0]
        if head.stage_inputs():
            self._feed = head.child_epoch_iterator = Lookahead(head.child_epoch_iterator)
        else:
            first = self.members[1].child_epoch_iterator if self.members[1:] else self._iterator
            self._feed = first.request_iterator = RequestLookahead(first)
        return self._feed

    def _collect(self, feed: Lookahead) -> bool:
        """Keep the workers supplied, and wait for the oldest task. Tell whether there was one."""
        with self._blaming_no_item():
            for task in self._tasks:
                # Those that were with workers which have since been stopped.
                self._workers.submit(task)
            # One more than the workers need, since the oldest is about to leave.
            while len(self._tasks) <= self._workers.capacity and self._add_task(feed):
                pass
            if not self._tasks:
                return False
            outcomes, seconds = self._workers.result(self._tasks[0])
        self._ready.extend(outcomes)
        count = len(self._tasks.popleft().argument.values)
        self._task_items = 1 + min(
            int(count * _TASK_SECONDS / max(seconds, 1e-9)),
            count * _TASK_BYTES // max(_bytes_in(outcomes), 1),
            max(count * _GROWTH, self._task_items - 1),
            _TASK_ITEMS - 1,
        )
        return True

    @contextlib.contextmanager
    def _blaming_no_item(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            name = " > ".join(stage.stage_name for stage in self.members)
            locate(error, Place(name, self._iterator.position, uses_item=False))
            raise

    def _add_task(self, feed: Lookahead) -> bool:
        """Submit the next inputs, unless an end or an error comes first."""
        last = self._tasks[-1].argument if self._tasks else None
        start = last.start + len(last.values) if last else feed.position
        offset, deadline = start - feed.position, time.perf_counter() + _TASK_SECONDS
        if isinstance(first := feed.peek(offset), Failure):
            return False
        most = min(self._task_items, 1 + _TASK_BYTES // max(_bytes_in(first), 1))
        if (group := _group_of(feed, first)) is not None:
            most *= _WINDOW_FACTOR
        values = [first]
        while len(values) < most and time.perf_counter() < deadline:
            value = feed.peek(offset + len(values))
            if isinstance(value, Failure) or _group_of(feed, value) != group:
                break
            values.append(value)
        numbers = [epochs.progress_of(stage).epoch for stage in self.members]
        self._tasks.append(Task(Inputs(self._number, numbers, start, values)))
        self._workers.submit(self._tasks[-1])
        return True


def _group_of(feed: Lookahead, value: Any) -> Any:
    """Give what the requests that are read together have in common. One worker gets them."""
    return getattr(value, "group", None) if isinstance(feed, RequestLookahead) else None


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
