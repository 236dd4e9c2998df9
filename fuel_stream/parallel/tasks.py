"""Cutting a section's input into tasks, and what a worker does with one."""

import bisect
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from fuel_stream.core.compat import repeat
from fuel_stream.core.failures import Failure
from fuel_stream.core.reader import Reader, Span
from fuel_stream.core.remote_file import file_size
from fuel_stream.core.values import bytes_in
from fuel_stream.parallel.backends import WorkerJob
from fuel_stream.parallel.lookahead import Lookahead, RequestLookahead
from fuel_stream.parallel.workers import Workers, WorkerTask
from fuel_stream.streams.iterator import DataIterator
from fuel_stream.streams.sections import Outcome, Section
from fuel_stream.streams.stage import Stage

# A task is long enough to hide the cost of sending it, and small enough to wait in memory.
_TASK_SECONDS = 0.05
_TASK_BYTES = 8 * 2**20
_GROWTH = 4
# Each worker that gets a part of a sampler's window reads all of it, so those tasks are larger.
_WINDOW_FACTOR = 8


# A section's number, and the start and the stop of the stages to run in it.
SectionKey: TypeAlias = tuple[int, int, int]


class TaskArgument(NamedTuple):
    section: SectionKey
    epochs: list[int]
    start: int
    inputs: Any


class SectionsJob(WorkerJob):
    """What the workers of a `Parallel` stage do."""

    def __init__(
        self, sections: Iterable[Sequence[Stage]] = (), shares_memory: bool = False
    ) -> None:
        self._sections = [Section(members, shares_memory=shares_memory) for members in sections]
        self.stages = [stage for section in self._sections for stage in section.stages]
        self._parts: dict[SectionKey, Section] = {}

    def __call__(self, argument: TaskArgument) -> tuple[list[Any], list[Any], float]:
        began, key, findings = time.perf_counter(), argument.section, list[Any]()
        if key not in self._parts:
            self._parts.setdefault(key, self._sections[key[0]].part(*key[1:]))
        outcomes = self._parts[key].outcomes(*argument[1:], findings)
        return outcomes, findings, time.perf_counter() - began

    def close(self) -> None:
        for section in self._parts.values():
            section.close()


class TaskResult(NamedTuple):
    argument: TaskArgument
    outcomes: list[Outcome]
    # What watching each stage has shown.
    findings: list[Any]


class TaskQueue(ABC):
    """One epoch's tasks for one section, in order, with a bounded number in flight."""

    _most_inputs: int

    def __init__(self, workers: Workers, section: SectionKey, epochs: list[int], size: int) -> None:
        self._workers, self._section, self._epochs = workers, section, epochs
        self._tasks: list[WorkerTask] = []
        # The inputs in a task, which follows how long tasks take.
        self.size = size

    @property
    @abstractmethod
    def position(self) -> int:
        """The inputs that the section's first stage has taken."""

    @abstractmethod
    def _add_task(self) -> bool:
        """Queue one more task if one is due, and tell whether one was."""

    @abstractmethod
    def argument_for(self, reached: int, place: Any) -> TaskArgument:
        """Give the task of the one input whose outcome is to be delivered next."""

    def next_result(self, must_repeat: Callable[[list[Any]], bool]) -> TaskResult | None:
        """Keep the workers supplied, and wait for the oldest task. None if there is none."""
        for task in self._tasks:
            # Those that were with workers which have since been stopped.
            self._workers.submit(task)
        while self._add_task():
            pass
        if not self._tasks:
            return None
        outcomes: list[Outcome]
        outcomes, findings, seconds = self._workers.result(self._tasks[0])
        while must_repeat(findings):
            outcomes, findings, seconds = self._workers.result(self._tasks[0])
        argument = self._tasks.pop(0).argument
        if outcomes and (count := outcomes[-1][0] - argument.start):
            self.size = 1 + min(
                int(count * _TASK_SECONDS / max(seconds, 1e-9)),
                count * _TASK_BYTES // max(bytes_in(outcomes), 1),
                max(count * _GROWTH, self.size - 1),
                self._most_inputs - 1,
            )
        return TaskResult(argument, self._accepted(argument, outcomes), findings)

    def _accepted(self, argument: TaskArgument, outcomes: list[Outcome]) -> list[Outcome]:
        return outcomes

    def _queue(self, index: int, start: int, inputs: Any) -> None:
        self._tasks.insert(
            index, WorkerTask(TaskArgument(self._section, self._epochs, start, inputs))
        )
        self._workers.submit(self._tasks[index])

    def deliver(self, place: Any) -> None:  # noqa: B027
        """Hear that the input has reached the place that an outcome names."""

    def close(self) -> None:
        """Give up the tasks, and leave the input as a serial run would have."""
        self.drop()

    def drop(self) -> None:
        """Give up the tasks. Their inputs stay, for later ones."""
        while self._tasks:
            self._workers.discard(self._tasks.pop())


class InputTasks(TaskQueue):
    """Tasks of requests or of upstream items, which are read ahead in this process."""

    _most_inputs = 1024

    def __init__(self, first: DataIterator, *args: Any) -> None:
        super().__init__(*args)
        self._first, head = first, first.data_stream
        self._feed: Lookahead
        source: Any = head.child_epoch_iterator if head.stage_inputs() else first.request_iterator
        if type(source) in (Lookahead, RequestLookahead):
            self._feed = source  # The tasks of a longer section have read it ahead.
        elif head.stage_inputs():
            self._feed = head.child_epoch_iterator = Lookahead(source)
        else:
            self._feed = first.request_iterator = RequestLookahead(first)

    @property
    def position(self) -> int:
        return self._feed.position

    def _add_task(self) -> bool:
        # One more than the workers need, since the oldest is about to leave.
        if len(self._tasks) > self._workers.capacity:
            return False
        feed, last = self._feed, self._tasks[-1].argument if self._tasks else None
        start = last.start + len(last.inputs) if last else feed.position
        offset, deadline = start - feed.position, time.perf_counter() + _TASK_SECONDS
        # A serial run would stop at an end or an error, so nothing is read past one.
        if isinstance(first := feed.peek(offset), Failure):
            return False
        inputs, group = [first], self._group_of(first)
        most = min(self.size, 1 + _TASK_BYTES // max(bytes_in(first), 1))
        most *= 1 if group is None else _WINDOW_FACTOR
        while len(inputs) < most and time.perf_counter() < deadline:
            value = feed.peek(offset + len(inputs))
            if isinstance(value, Failure) or self._group_of(value) != group:
                break
            inputs.append(value)
        self._queue(len(self._tasks), start, inputs)
        return True

    def argument_for(self, reached: int, place: Any) -> TaskArgument:
        inputs = [self._feed.peek(reached - 1 - self._feed.position)]
        return TaskArgument(self._section, self._epochs, reached - 1, inputs)

    def read_first(self) -> None:
        """Read the one input that a serial run would read now, and start no task."""
        self._feed.peek(0)

    def _group_of(self, value: Any) -> Any:
        """Give what the requests that are read together have in common. One worker gets them."""
        return getattr(value, "group", None) if isinstance(self._feed, RequestLookahead) else None

    def close(self) -> None:
        super().close()
        feed, head = self._feed, self._first.data_stream
        feed.discard()
        if isinstance(feed, RequestLookahead):
            if self._first.request_iterator is feed:
                self._first.request_iterator = feed.requests
        elif head.child_epoch_iterator is feed:
            head.child_epoch_iterator = feed.source


class SpanTasks(TaskQueue):
    """Tasks that are spans of records, which the workers read from the files by themselves.

    No one knows how many records a file has before it is read. Spans are planned for as many as
    its size suggests, and more are put in if it turns out to be longer.
    """

    _most_inputs = 16384

    def __init__(self, first: DataIterator, *args: Any) -> None:
        super().__init__(*args)
        self._first, self._reader = first, first.data_stream.data_state
        # The reader here only follows the workers', so the iterator must take nothing from it.
        first.request_iterator = repeat(None)
        self._part: int = self._reader.part
        self._planned: dict[int, int] = {self._part: self._reader.record}
        self._expected: dict[int, float] = {}
        self._records_per_byte = math.inf

    @property
    def position(self) -> int:
        return self._first.position

    def _bytes_of(self, part: int) -> int:
        return max(file_size(self._reader.parts[part]), 1)

    def _add_task(self) -> bool:
        reader: Reader[Any] = self._reader
        for part in range(self._part, len(reader.parts)):
            index = bisect.bisect(
                self._tasks, part, key=lambda task: task.argument.inputs.last_part
            )
            if index > self._workers.capacity:
                return False
            if self._expected.get(part, math.inf) == math.inf:
                self._expected[part] = 1 + 1.1 * self._records_per_byte * self._bytes_of(part)
            if (first := self._planned.get(part, 0)) < self._expected[part]:
                known = reader.tell() if part == reader.part else [part, 0, None]
                self._planned[part] = first + self.size
                self._queue(index, 0, Span(known, first, part, first + self.size))
                return True
        return False

    def _accepted(self, argument: TaskArgument, outcomes: list[Outcome]) -> list[Outcome]:
        span = argument.inputs
        stop = span.first + (outcomes[-1][0] if outcomes else 0)
        if stop < span.stop:
            self._records_per_byte = stop / self._bytes_of(span.last_part)
            self._part = span.last_part + 1
            del self._planned[span.last_part], self._expected[span.last_part]
            while self._tasks and self._tasks[0].argument.inputs.last_part == span.last_part:
                self._workers.discard(self._tasks.pop(0))
        elif stop >= self._expected[span.last_part]:
            self._expected[span.last_part] = 2 * stop
        start = self.position
        return [(start + count, outcome, place) for count, outcome, place in outcomes]

    def argument_for(self, reached: int, place: Any) -> TaskArgument:
        (part, stop, _), reader = place[0], self._reader
        known = reader.tell() if part == reader.part else [part, 0, None]
        return TaskArgument(self._section, self._epochs, 0, Span(known, stop - 1, part, stop))

    def next_result(self, must_repeat: Callable[[list[Any]], bool]) -> TaskResult | None:
        if (result := super().next_result(must_repeat)) is None:
            self.close()
            self._reader.seek([len(self._reader.parts), 0, None])
        return result

    def deliver(self, place: Any) -> None:
        self._reader.seek(place[0])
        self._reader.label = place[1]

    def close(self) -> None:
        super().close()
        self._first.request_iterator = None
