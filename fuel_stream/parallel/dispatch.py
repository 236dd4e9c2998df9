"""A section's items from workers, delivered in order."""

import itertools
from collections import deque
from collections.abc import Sequence
from typing import Any, NoReturn

from fuel_stream.core.copying import copied
from fuel_stream.core.failures import Failure, Place, locate, may_skip, place_of
from fuel_stream.parallel.checks import SectionChecks
from fuel_stream.parallel.payloads import pickling_problem
from fuel_stream.parallel.tasks import InputTasks, SectionKey, SpanTasks, TaskQueue
from fuel_stream.parallel.workers import Workers
from fuel_stream.streams import checkpoint, epochs
from fuel_stream.streams.delegation import Delegate, retrier_of
from fuel_stream.streams.iterator import DataIterator
from fuel_stream.streams.origins import in_words
from fuel_stream.streams.sections import NoItem, Outcome, detached
from fuel_stream.streams.stage import Kind, Stage


def why_unsendable(stage: Stage) -> str | None:
    """Say why a stage cannot go to another process, if it cannot."""
    problem = pickling_problem(detached(stage))
    return problem and f"it cannot be pickled ({problem})"


class Dispatcher(Delegate):
    """Has workers compute one section.

    Only the section's input is read ahead. Its stages' own iterators skip each item as it is
    delivered, and so give the very cursors of a serial run.
    """

    # Whether the last item was computed in this process, in spite of the tasks.
    _was_here = False

    def __init__(
        self, members: Sequence[Any], key: SectionKey, workers: Workers, root: Stage
    ) -> None:
        self.members, self._key, self._workers, self._root = members, key, workers, root
        self._splits = members[-1].stage_kind is Kind.SPLIT
        self._iterator: Any = None
        self._tasks: TaskQueue | None = None
        self._checks = SectionChecks(members, workers.config, root)
        self._task_size = self._checks.first_task_size
        self._ready: deque[Outcome] = deque()
        # Of a stage that splits: the cursor before its present input, and the items since.
        self._before: checkpoint.Cursor | None = None
        self._taken = 0
        # Whether it is known, for this epoch, which stages may go to the workers.
        self._is_settled = False
        # If only some may, those that serve them in this one's place.
        self._parts: list[Dispatcher] = []

    def attach(self, iterator: DataIterator) -> None:
        self.discard_read_ahead()
        self.detach()
        self._iterator, iterator.delegate, self._is_settled = iterator, self, False

    def detach(self) -> None:
        while self._parts:
            self._parts.pop().detach()
        if self._iterator is not None:
            self._iterator.delegate = None

    def discard_read_ahead(self) -> None:
        for part in reversed(self._parts):
            part.discard_read_ahead()
        self._ready.clear()
        tasks, self._tasks, self._before, self._is_settled = self._tasks, None, None, False
        if tasks is not None:
            self._task_size = max(tasks.size, self._checks.first_task_size)
            tasks.close()

    def cursor(self) -> checkpoint.Cursor | None:
        return self._before and checkpoint.advanced(self._before, self._taken)

    def next_item(self) -> Any:
        iterator = self._iterator
        may_hold = self._splits and (not self._is_settled or self._was_here)
        if may_hold and self.members[-1].get_stage_state()["taken"]:
            # A restore or a retry has left the rest of one input's items with the stage here.
            return iterator.compute_item()
        self._was_here = False
        if not self._is_settled and not self._settle():
            # As a worker's would be, since the stage may refill it.
            return copied(self._serve_without_tasks())
        tasks = self._tasks or self._open_tasks()
        while self._ready or self._collect(tasks):
            reached, outcome, place = self._ready.popleft()
            count, has_failed = reached - tasks.position, type(outcome) is Failure
            # A stage has ended the epoch by itself, or a batch is to be tried example by example.
            if outcome is NoItem.END or (has_failed and any(map(retrier_of, self.members))):
                return self._compute_here(tasks)
            if has_failed:
                self._checks.try_here(outcome, tasks.argument_for, reached, place)
            if self._splits:
                self._count_piece(reached, count)
            iterator.skip(count, len(self.members), is_counted=False)
            tasks.deliver(place)
            if has_failed:
                self._throw(outcome, reached - 1)
            if outcome is not NoItem.DROPPED:
                return outcome
        # The input's end or error comes next, and the stages here meet it as they always would.
        return self._serve_without_tasks()

    def _serve_without_tasks(self) -> Any:
        delegate = self._iterator.delegate
        is_taken_over = delegate is not None and delegate is not self
        return delegate.next_item() if is_taken_over else self._iterator.compute_item()

    def _settle(self) -> bool:
        """Tell whether the workers may take the next items of the whole section."""
        if self._checks.follows_watched_stages:
            tasks = self._tasks or self._open_tasks()
            assert isinstance(tasks, InputTasks)
            tasks.read_first()
        if self._checks.is_on_trial:
            return False
        if len(movable := self._checks.movable()) < len(self.members):
            self._divide(movable)
            return False
        self._is_settled = True
        return True

    def _divide(self, movable: list[int]) -> None:
        """Leave in this process the stages that have turned out to be stateful."""
        self._ready.clear()
        if isinstance(self._tasks, InputTasks):
            self._tasks.drop()  # Their inputs have been read, and are still to be used.
        else:
            self.discard_read_ahead()
        iterators = [*(stage.child_epoch_iterator for stage in self.members[1:]), self._iterator]
        self._iterator.delegate, (number, offset, _) = None, self._key
        for _, pairs in itertools.groupby(enumerate(movable), lambda pair: pair[1] - pair[0]):
            start, stop = (run := [index for _, index in pairs])[0], run[-1] + 1
            key = number, offset + start, offset + stop
            self._parts.append(Dispatcher(self.members[start:stop], key, self._workers, self._root))
            self._parts[-1].attach(iterators[stop - 1])

    def _compute_here(self, tasks: TaskQueue) -> Any:
        if isinstance(tasks, SpanTasks):
            self.discard_read_ahead()
        self._was_here = True
        try:
            return self._iterator.compute_item()
        finally:
            # A filter may have gone on to later inputs.
            if self.members[-1].stage_kind is not Kind.MAP:
                self._ready.clear()
                tasks.drop()

    def _throw(self, failure: Failure, position: int) -> NoReturn:
        # A worker may know neither where its input came from, nor how many came before it.
        if place := place_of(failure.error):
            known = self._iterator.origins if may_skip(failure.error) else ()
            origin = place.origin or in_words(known)
            locate(failure.error, place._replace(position=position, origin=origin))
        if isinstance(self._tasks, SpanTasks) and not may_skip(failure.error):
            # The file could not be read on, so it must not pass for having ended.
            self.discard_read_ahead()
        failure.throw()

    def _count_piece(self, reached: int, inputs: int) -> None:
        if not self._ready or self._ready[0][0] != reached:
            self._before = None
        elif inputs:
            self._before = None
            self._before, self._taken = self._iterator.tell(), 1
        else:
            self._taken += 1

    def _open_tasks(self) -> TaskQueue:
        head, *others = self.members
        first = others[0].child_epoch_iterator if others else self._iterator
        is_reader = not head.stage_inputs() and head.iteration_scheme is None
        numbers = [epochs.progress_of(stage).epoch for stage in self.members]
        kind = SpanTasks if is_reader else InputTasks
        self._tasks = kind(first, self._workers, self._key, numbers, self._task_size)
        return self._tasks

    def _collect(self, tasks: TaskQueue) -> bool:
        try:
            while (result := tasks.next_result(self._checks.must_repeat)) is not None:
                if not self._checks.accepts(result):
                    self._divide(self._checks.movable())
                    return False
                if result.outcomes:
                    self._ready.extend(result.outcomes)
                    return True
        except Exception as error:
            name = " > ".join(stage.stage_title for stage in self.members)
            locate(error, Place(name, self._iterator.position, uses_item=False))
            raise
        return False
