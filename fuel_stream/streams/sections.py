"""Copies of consecutive stages, cut out of their chain, which compute tasks in workers."""

import contextlib
import copy
import itertools
import math
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum
from typing import Any, TypeAlias

import numpy as np

from fuel_stream.core.copying import copied
from fuel_stream.core.failures import Failure, may_skip
from fuel_stream.core.reader import Span
from fuel_stream.core.spec import SourceSpec, declared_spec
from fuel_stream.exceptions import WorkerError
from fuel_stream.fingerprint.hooks import users_attributes
from fuel_stream.schemes import Counts, IterationScheme, SeekableRequests, declared
from fuel_stream.streams.base import AbstractDataStream
from fuel_stream.streams.built_in import may_refill
from fuel_stream.streams.cloning import unstarted
from fuel_stream.streams.iterator import DataIterator
from fuel_stream.streams.loop import Block, Loop
from fuel_stream.streams.ranks import stage_key
from fuel_stream.streams.reading import DataStream
from fuel_stream.streams.stage import Kind, Progress, Stage, watch_of
from fuel_stream.watching.watch import task_of


class NoItem(Enum):
    """What inputs give, if neither an item nor a `Failure`."""

    DROPPED = "a filter dropped it"
    END = "the epoch has ended"


# The position that the input has reached; an item, a `Failure` or a `NoItem`; and, where the input
# is a reader, its place and label.
Outcome: TypeAlias = tuple[int, Any, Any]


class _Feed(AbstractDataStream):
    """Stands for the stream before a section: it has that one's description, and a task's items."""

    def __init__(self, stream: Any) -> None:
        super().__init__(axis_labels=stream.axis_labels and dict(stream.axis_labels))
        self.sources, self.produces_examples = tuple(stream.sources), stream.produces_examples
        self._spec = dict(declared_spec(stream))
        self._known_counts = (stream.num_examples, stream.num_batches)

    def get_data(self, request: Any = None) -> Any:
        # A stage may edit its input in place, and in a thread the task may have to run again.
        return copied(request)

    def stated_spec(self) -> Mapping[str, SourceSpec]:
        return self._spec

    def stated_counts(self) -> Counts:
        return self._known_counts


class _FedScheme(IterationScheme):
    """Stands for a scheme, which stays in the coordinator with its indices and generators."""

    def __init__(self, scheme: Any) -> None:
        self.requests_examples = scheme.requests_examples
        self._known_counts = declared(scheme).stated_counts()

    def get_request_iterator(self) -> Iterator[Any]:
        raise RuntimeError("A worker's stream takes its requests from the coordinator.")

    def stated_counts(self) -> Counts:
        return self._known_counts


class _Listed(SeekableRequests):
    """A task's inputs."""

    def __init__(self, inputs: Sequence[Any]) -> None:
        self._inputs, self._next = inputs, 0

    def __next__(self) -> Any:
        if not (some := self.take(1)):
            raise StopIteration
        return some[0]

    def take(self, count: int) -> Sequence[Any]:
        some = self._inputs[self._next : self._next + count]
        self._next += len(some)
        return some

    def tell(self) -> int:
        return self._next

    def seek(self, where: int) -> None:
        self._next = where


def _announce(dataset: Any, requests: Sequence[Any]) -> None:
    """Tell a dataset the rows of a task of single examples, so that it can fetch them together."""
    if len(requests) > 1 and type(requests[0]) is int:
        # A bad row raises its error later, when it is requested.
        with contextlib.suppress(Exception):
            dataset.prefetch_rows(requests if type(requests) is range else np.array(requests))


def detached(stage: Stage) -> Any:
    """Copy a stage, without its place in an epoch and without the chain before it."""
    twin = unstarted(stage)
    if stage.stage_seed is not None:
        twin.stage_key = stage_key(stage)
    if inputs := stage.stage_inputs():
        twin.data_stream = _Feed(inputs[0])
    else:
        twin.data_state = None
        if stage.iteration_scheme is not None:
            twin.iteration_scheme = _FedScheme(stage.iteration_scheme)
    return twin


class _Chain:
    """One thread's copy of a section, with a dataset state of its own."""

    def __init__(self, templates: Sequence[Any], shares_memory: bool) -> None:
        self.stages = [copy.copy(template) for template in templates]
        for stage in self.stages:
            # Asking a template for its kind gives it a watch, which threads must not share.
            stage.stage_watch = None
        head = self.stages[0]
        if isinstance(head, DataStream):
            head.data_state = head.dataset.open()
        feed = [copy.copy(head.data_stream)] if head.stage_inputs() else []
        self.watches = [watch_of(stage, is_in_worker=True) for stage in self.stages]
        for watch in filter(None, self.watches):
            # The coordinator has computed the first items, and threads share what those have set.
            watch.shares_memory = watch.has_begun = shares_memory
        self.iterators: list[DataIterator] = []
        for stage in [*feed, *self.stages]:
            if self.iterators:
                stage.child_epoch_iterator = self.iterators[-1]
                stage.data_stream = self.iterators[-1].data_stream
            stage.stage_progress = Progress()
            self.iterators.append(DataIterator(stage))

    def start(self, epochs: Sequence[int], position: int, inputs: Any) -> None:
        """Put the stages where a serial run has them before the input at `position`."""
        for stage, epoch in zip(self.stages, epochs, strict=True):
            stage.stage_progress.epoch = epoch
        for iterator in self.iterators:
            if iterator is not self.iterators[0] and iterator.data_stream.stage_kind is Kind.BATCH:
                size = iterator.data_stream.iteration_scheme.batch_size
                iterator.request_iterator, position = itertools.repeat(size), position // size
            iterator.restart(position)
        if isinstance(inputs, Span):
            self.stages[0].data_state.confine(inputs)
        else:
            self.iterators[0].request_iterator = _Listed(inputs)
            if isinstance(self.stages[0], DataStream):
                _announce(self.stages[0].dataset, inputs)

    def close(self) -> None:
        if isinstance(self.stages[0], DataStream):
            self.stages[0].close()


class Section:
    """Copies of consecutive stages, whose items depend on nothing but a task's inputs."""

    _has_run = False

    def __init__(self, members: Sequence[Stage], *, shares_memory: bool = False) -> None:
        self.must_copy = any(map(may_refill, members))
        self.stages = [detached(stage) for stage in members]
        self._shares_memory, self._first_task = shares_memory, threading.Lock()
        self._idle: list[_Chain] = []
        # What each stage's first item has set in this process, which a later chain finds set.
        self._firsts: list[dict[str, Any]] = [{} for _ in members]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_idle": [], "_first_task": None, "_has_run": False}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _first_task=threading.Lock())

    def part(self, start: int, stop: int) -> "Section":
        """Give a section of some of the stages."""
        part = copy.copy(self)
        part.stages, part._firsts = self.stages[start:stop], self._firsts[start:stop]
        return part

    @contextlib.contextmanager
    def running(
        self, epochs: Sequence[int], start: int, inputs: Any, findings: list[Any] | None = None
    ) -> Iterator[list[DataIterator]]:
        """Give the stages' iterators, over inputs from position `start` or over a `Span`.

        At the end, `findings` is given what watching each stage has shown, or None for it.
        A report "is_new" if this task has set what the stage's first item sets.
        """
        with contextlib.ExitStack() as stack:
            # A cluster's worker may run two tasks at once, which must not both load one model.
            if not (self._shares_memory or self._has_run):
                stack.enter_context(self._first_task)
                if self._has_run:
                    stack.close()
            try:
                chain = self._idle.pop()
            except IndexError:
                chain = _Chain(self.stages, self._shares_memory)
            try:
                with task_of(list(filter(None, chain.watches))):
                    chain.start(epochs, start, inputs)
                    yield chain.iterators
            except BaseException:
                # Its stages may be left holding items.
                chain.close()
                raise
            for watch, first in zip(chain.watches, self._firsts, strict=True):
                is_new = watch is not None and "sets" in watch.findings and "sets" not in first
                first.update(watch.findings if watch else {})
                report = first | ({"is_new": True} if is_new else {})
                if findings is not None:
                    findings.append(report if watch and (watch.has_begun or first) else None)
            self._idle.append(chain)
            self._has_run = True

    def outcomes(
        self, epochs: Sequence[int], start: int, inputs: Any, findings: list[Any] | None = None
    ) -> list[Outcome]:
        """Run a task, whose stages all give one item for each input, but for the last."""
        with self.running(epochs, start, inputs, findings) as iterators:
            return list(self._run(iterators[0], iterators[-1], start, inputs))

    @classmethod
    @contextlib.contextmanager
    def here(cls, members: Sequence[Stage]) -> Iterator["Section"]:
        """Give a section for one task in this process, which `members` themselves remember."""
        with contextlib.closing(cls(members)) as section, contextlib.ExitStack() as stack:
            for watch in filter(None, map(watch_of, members)):
                stack.enter_context(watch.looking())
            yield section
            for stage, twin in zip(members, section._idle[-1].stages, strict=True):
                vars(stage).update(users_attributes(twin))

    def _run(
        self, first: DataIterator, last: DataIterator, start: int, inputs: Any
    ) -> Iterator[Outcome]:
        reader = first.data_stream.data_state if isinstance(inputs, Span) else None
        kinds = {stage.stage_kind for stage in self.stages}
        # The inputs that one item may take.
        fewest, most = int(Kind.SPLIT not in kinds), 1 if kinds == {Kind.MAP} else math.inf

        def place(_: object = None) -> list[tuple[int, Any]]:
            return [(first.position, reader and (reader.tell(), reader.label))]

        loop, reached = Loop(last, place, must_copy=self.must_copy), start
        while True:
            block, failure = Block(), None
            try:
                loop.read(block, sys.maxsize)
            except StopIteration:
                pass
            except Exception as error:
                if first.position == (block.origins[-1][0] if block.origins else reached):
                    raise  # It is no input's error, and would come again and again.
                failure = Failure(error)
            outcomes = [*block.items, failure] if failure else block.items
            for outcome, (now, where) in zip(outcomes, [*block.origins, *place()], strict=False):
                if not fewest <= now - reached <= most:
                    raise self._not_stateless()
                yield (reached := now), outcome, where
            if failure is None:
                break
            if reader and not may_skip(failure.error):
                return
        has_taken_all = reader is not None or first.position == start + len(inputs)
        if not (first.stage_progress.ended and has_taken_all):
            yield reached, NoItem.END, None
        elif reached < first.position:
            if kinds == {Kind.MAP}:
                raise self._not_stateless()
            yield first.position, NoItem.DROPPED, place()[0][1]

    def _not_stateless(self) -> WorkerError:
        return WorkerError(
            f"A stage of {' > '.join(stage.stage_title for stage in self.stages)} is declared "
            "stateless, but does not make each item from one input item, so workers would lose "
            "items. Remove stateless=True from its class, or write it as a FlatMapping."
        )

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()
