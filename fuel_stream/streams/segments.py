"""The executor of consecutive stateless stages.

An iterator's `skip` takes the inputs of some items without computing them, and a `Segment`
computes them: item by item in a worker, or all at once as a block.
"""

import contextlib
import copy
import itertools
import math
import threading
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fuel_stream.core.copying import copied
from fuel_stream.core.failures import Failure, may_skip
from fuel_stream.core.spec import SourceSpec, declared_spec, is_dense
from fuel_stream.core.values import Array, Item
from fuel_stream.exceptions import WorkerError
from fuel_stream.fingerprint.hooks import users_attributes
from fuel_stream.schemes import Counts, IterationScheme, SeekableRequests, declared
from fuel_stream.streams.base import AbstractDataStream
from fuel_stream.streams.built_in import is_built_in
from fuel_stream.streams.cloning import unstarted
from fuel_stream.streams.iterator import DataIterator
from fuel_stream.streams.ranks import stage_key
from fuel_stream.streams.reading import DataStream
from fuel_stream.streams.stage import Kind, Progress, Stage, stages, watch_of
from fuel_stream.watching.watch import task_of

# Small enough that a block's float64 temporaries stay in the processor's cache.
_BLOCK_VALUES = 2**16


class NoItem(Enum):
    """What inputs give, if neither an item nor a `Failure`."""

    DROPPED = "a filter dropped it"
    END = "the epoch has ended"


class Span(NamedTuple):
    """Some records of one of a reader's files, and a place in it that is not after the first."""

    part: int
    first: int
    stop: int
    known: list[Any]


# The position that the input has reached; an item, a `Failure` or a `NoItem`; and, where the input
# is a reader, its place and label.
Outcome: TypeAlias = tuple[int, Any, Any]


class _Feed(AbstractDataStream):
    """Stands for the stream before a segment: it has that one's description, and a task's items."""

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
    """One thread's copy of a segment, with a dataset state of its own."""

    def __init__(self, templates: Sequence[Any], shares_memory: bool) -> None:
        self.stages = [copy.copy(template) for template in templates]
        head = self.stages[0]
        if isinstance(head, DataStream):
            head.data_state = head.dataset.open()
        feed = [copy.copy(head.data_stream)] if head.stage_inputs() else []
        self.watches = [watch_of(stage, is_in_worker=True) for stage in self.stages]
        for watch in filter(None, self.watches):
            # The coordinator has computed the first items, and threads share what those have set.
            watch.shares_memory = watch.has_begun = shares_memory
        self.kinds = {stage.stage_kind for stage in self.stages}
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
            self.stages[0].data_state.confine(inputs.known, inputs.first, inputs.stop)
        else:
            self.iterators[0].request_iterator = iter(inputs)

    def close(self) -> None:
        if isinstance(self.stages[0], DataStream):
            self.stages[0].close()


class Segment:
    """Copies of consecutive stateless stages, cut out of their chain.

    All but the last give one item for each input, or are a `Batch` of one size.
    """

    _has_run = False

    def __init__(self, members: Sequence[Stage], *, shares_memory: bool = False) -> None:
        # Whether no stage refills what it has handed out, so that its items need no copy.
        self._is_built_in = all(map(is_built_in, members))
        self.stages = [detached(stage) for stage in members]
        self._shares_memory, self._first_task = shares_memory, threading.Lock()
        self._idle: list[_Chain] = []
        # What each stage's first item has set in this process, which a later chain finds set.
        self._firsts: list[dict[str, Any]] = [{} for _ in members]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_idle": [], "_first_task": None, "_has_run": False}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _first_task=threading.Lock())

    def part(self, start: int, stop: int) -> "Segment":
        """Give a segment of some of the stages."""
        part = copy.copy(self)
        part.stages, part._firsts = self.stages[start:stop], self._firsts[start:stop]
        return part

    def outcomes(
        self, epochs: Sequence[int], start: int, inputs: Any, findings: list[Any] | None = None
    ) -> Iterator[Outcome]:
        """Run the stages as a serial run would, over inputs from position `start` or a `Span`.

        At the end, `findings` is given what watching each stage has shown, or None for it.
        A report "is_new" if this task has set what the stage's first item sets.
        """
        # A cluster's worker may run two tasks at once, which must not both load one model.
        is_first = not (self._shares_memory or self._has_run)
        with self._first_task if is_first else contextlib.nullcontext():
            if is_first and not self._has_run:
                yield from self._outcomes(epochs, start, inputs, findings)
                self._has_run = True
                return
        yield from self._outcomes(epochs, start, inputs, findings)

    def _outcomes(
        self, epochs: Sequence[int], start: int, inputs: Any, findings: list[Any] | None
    ) -> Iterator[Outcome]:
        try:
            chain = self._idle.pop()
        except IndexError:
            chain = _Chain(self.stages, self._shares_memory)
        try:
            with task_of(list(filter(None, chain.watches))):
                yield from self._run(chain, epochs, start, inputs)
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

    def run_here(self, members: Sequence[Stage], *task: Any) -> list[Outcome]:
        """Run a task so that `members` themselves remember it, and close the segment."""
        with contextlib.ExitStack() as stack:
            stack.callback(self.close)
            for watch in filter(None, map(watch_of, members)):
                stack.enter_context(watch.looking())
            outcomes = list(self.outcomes(*task))
            for stage, twin in zip(members, self._idle[-1].stages, strict=True):
                vars(stage).update(users_attributes(twin))
        return outcomes

    def _run(
        self, chain: _Chain, epochs: Sequence[int], start: int, inputs: Any
    ) -> Iterator[Outcome]:
        chain.start(epochs, start, inputs)
        first, last = chain.iterators[0], chain.iterators[-1]
        reader = first.data_stream.data_state if isinstance(inputs, Span) else None
        kinds = chain.kinds
        # The inputs that one item may take.
        fewest, most = int(Kind.SPLIT not in kinds), 1 if kinds == {Kind.MAP} else math.inf
        # What a built-in reader parses is new each time, and a copy of it would cost as much.
        is_new = self._is_built_in or (reader is not None and len(chain.stages) == 1)
        reached = start
        while True:
            try:
                outcome = next(last) if is_new else copied(next(last))
            except StopIteration:
                break
            except Exception as error:
                if first.position == reached:
                    raise  # It is no input's error, and would come again and again.
                outcome = Failure(error)
            if not fewest <= first.position - reached <= most:
                raise self._not_stateless()
            reached = first.position
            yield reached, outcome, reader and (reader.tell(), reader.label)
            if reader and type(outcome) is Failure and not may_skip(outcome.error):
                return
        has_taken_all = reader is not None or first.position == start + len(inputs)
        if not (first.stage_progress.ended and has_taken_all):
            yield reached, NoItem.END, None
        elif reached < first.position:
            if kinds == {Kind.MAP}:
                raise self._not_stateless()
            yield first.position, NoItem.DROPPED, reader and (reader.tell(), reader.label)

    def _not_stateless(self) -> WorkerError:
        return WorkerError(
            f"A stage of {' > '.join(stage.stage_title for stage in self.stages)} is declared "
            "stateless, but does not make each item from one input item, so workers would lose "
            "items. Remove stateless=True from its class, or write it as a FlatMapping."
        )

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()


class BlockReader:
    """Reads many examples of a chain with one request, and runs its stages on them at once."""

    def __init__(self, iterator: DataIterator, chain: list[Any]) -> None:
        self._iterator, (self._root, *self._stages) = iterator, chain

    @classmethod
    def of(cls, iterator: Any, *, for_store: bool = False) -> "BlockReader | None":
        """Give None unless that is sure to give the same values as reading one by one."""
        if not isinstance(iterator, DataIterator):
            return None
        chain: list[Any] = stages(iterator.data_stream)
        # A dataset's own blocks are in forms that only a store takes.
        is_bare = for_store and type(chain[-1]) is DataStream and chain[-1].has_blocks
        if iterator.data_stream.stage_is_batched:
            return None
        if not is_bare and not all(s.is_rowwise for s in chain[::-1]):
            return None
        iterators = [*(stage.child_epoch_iterator for stage in chain[1:]), iterator]
        if not all(isinstance(it, DataIterator) and it.delegate is None for it in iterators):
            return None
        if not isinstance(iterators[0].request_iterator, SeekableRequests):
            return None
        # The examples will meet any error in the spec again, and name their position.
        with contextlib.suppress(OverflowError, TypeError, ValueError):
            specs = [spec for stage in chain for spec in declared_spec(stage).values()]
            if is_bare or all(map(is_dense, specs)):
                return cls(iterator, chain)
        return None

    @property
    def usual_row_bytes(self) -> int:
        if not self._stages and (known := self._root.dataset.usual_row_bytes()) is not None:
            return int(known)
        specs: Any = declared_spec(self._iterator.data_stream).values()
        return int(sum(spec.dtype.itemsize * math.prod(spec.shape) for spec in specs))

    def read(self, size: int) -> Item | None:
        """Give the next `size` examples as a batch, or else None and leave them unread."""
        try:
            batch: Item | None = self._iterator.skip(size, 1 + len(self._stages), self._computed)
        except Exception:
            return None  # Reading one by one will raise it again, naming the stage and the item.
        return batch

    def _computed(self, rows: Sequence[Any]) -> Item | None:
        if type(rows) is not range and set(map(type, rows)) != {int}:
            return None
        size, run = len(rows), range(rows[0], rows[0] + len(rows))
        request = run if rows == run or rows == list(run) else np.array(rows)
        if not self._stages:
            block = self._root.dataset.block_to_save(request) if self._root.has_blocks else None
            return block or tuple(self._root.get_data(request))
        columns = self._root.get_data(request)
        step = max(1, _BLOCK_VALUES * size // max(1, sum(column.size for column in columns)))
        batch: list[Array] = []
        for start in range(0, size, step):
            block = tuple(column[start : start + step] for column in columns)
            for stage in self._stages:
                block = stage.transform_batch(block)
            batch = batch or [np.empty((size, *part.shape[1:]), part.dtype) for part in block]
            for whole, part in zip(batch, block, strict=True):
                whole[start : start + step] = part
        return tuple(batch)
