"""What a worker does: run copies of the chain's own stages over a few inputs."""

import copy
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum
from typing import Any, NamedTuple

from fuel_stream.core.spec import SourceSpec, declared_spec
from fuel_stream.parallel.backends import Job
from fuel_stream.parallel.failures import Failure
from fuel_stream.parallel.parcels import pickling_problem, snapshot
from fuel_stream.schemes import Counts, IterationScheme
from fuel_stream.streams import AbstractDataStream, DataStream
from fuel_stream.streams.epochs import Progress
from fuel_stream.streams.iterator import DataIterator
from fuel_stream.streams.ranks import stage_key


class NoItem(Enum):
    """What an input gives, if neither an item nor a `Failure`."""

    DROPPED = "a filter dropped it"
    END = "the epoch has ended"


class _Feed(AbstractDataStream):
    """Stands for the stream before a segment: it has its description, and one item at a time."""

    def __init__(self, stream: AbstractDataStream) -> None:
        super().__init__(axis_labels=stream.axis_labels and dict(stream.axis_labels))
        self.sources, self.produces_examples = tuple(stream.sources), stream.produces_examples
        self._spec = dict(declared_spec(stream))
        self._known_counts = (stream.num_examples, stream.num_batches)
        self.waiting: list[Any] = []

    def get_data(self, request: Any = None) -> Any:
        if not self.waiting:
            raise StopIteration
        return self.waiting.pop()

    def output_spec(self) -> Mapping[str, SourceSpec]:
        return self._spec

    def epoch_counts(self) -> Counts:
        return self._known_counts


class _FedScheme(IterationScheme):
    """Stands for a scheme, which stays in the coordinator with its indices and generators."""

    requests_sizes = False

    def __init__(self, scheme: Any) -> None:
        self.requests_examples = scheme.requests_examples
        self._known_counts: Counts = getattr(scheme, "epoch_counts", lambda: (None, None))()

    def get_request_iterator(self) -> Iterator[Any]:
        raise RuntimeError("A worker's stream takes its requests from the coordinator.")

    def epoch_counts(self) -> Counts:
        return self._known_counts


def _detached(stage: AbstractDataStream) -> Any:
    """Copy a stage, without its place in an epoch and without the chain before it."""
    twin: Any = copy.copy(stage)
    for name in ("_epoch_progress", "_epoch_origin", "child_epoch_iterator", "data_state"):
        vars(twin).pop(name, None)
    if stage._is_keyed:
        twin._stage_key = stage_key(stage)
    if upstreams := stage.stage_inputs():
        twin.data_stream = _Feed(upstreams[0])
    else:
        twin.iteration_scheme = _FedScheme(stage.iteration_scheme)
    return twin


def why_unsendable(stage: AbstractDataStream) -> str | None:
    """Say why a stage cannot go to another process, if it cannot."""
    problem = pickling_problem(_detached(stage))
    return problem and f"it cannot be pickled ({problem})"


class _Chain:
    """One thread's copy of a segment, with a dataset state of its own."""

    def __init__(self, templates: Sequence[Any], copies_reads: bool) -> None:
        self.stages = [copy.copy(template) for template in templates]
        head = self.stages[0]
        self.feed: _Feed | None = None
        self.iterators: list[DataIterator] = []
        if head.iteration_scheme is None:
            self.feed = copy.copy(head.data_stream)
            self.feed.waiting = []
            self.iterators.append(DataIterator(self.feed))
        elif isinstance(head, DataStream):
            head.data_state = head.dataset.open()
        for stage in self.stages:
            if self.iterators:
                stage.child_epoch_iterator = self.iterators[-1]
                stage.data_stream = self.iterators[-1].data_stream
            stage._epoch_progress = Progress()
            self.iterators.append(DataIterator(stage))
        if copies_reads:
            self.iterators[0]._short_cut = lambda request: snapshot(head.get_data(request))

    def set_epochs(self, epochs: Sequence[int]) -> None:
        for stage, epoch in zip(self.stages, epochs, strict=True):
            stage._epoch_progress.epoch = epoch

    def outcome(self, position: int, given: Any) -> Any:
        """Give what one request or upstream item becomes, as it would at `position`."""
        for iterator in self.iterators:
            iterator._epoch_progress.position, iterator._epoch_progress.ended = position, False
        if self.feed is None:
            self.iterators[0].request_iterator = iter((given,))
        else:
            self.feed.waiting.append(given)
        try:
            return next(self.iterators[-1])
        except StopIteration:
            first = self.iterators[0]._epoch_progress
            wanted_more = first.ended and first.position > position
            return NoItem.DROPPED if wanted_more else NoItem.END
        except Exception as error:
            return Failure(error)

    def close(self) -> None:
        if isinstance(self.stages[0], DataStream):
            self.stages[0].close()


class Segment:
    """Consecutive stateless stages, cut out of their chain."""

    _copies_reads = False

    def __init__(self, members: Sequence[AbstractDataStream]) -> None:
        self.stages = [_detached(stage) for stage in members]
        self._idle: list[_Chain] = []

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_idle": []}

    def rehearsal(self) -> "Segment":
        """Give a twin for items that will be made again: its stages cannot edit the dataset."""
        twin = copy.copy(self)
        twin._copies_reads = True
        return twin

    def outcomes(self, epochs: Sequence[int], start: int, inputs: Sequence[Any]) -> list[Any]:
        """Give an item, a `NoItem` or a `Failure` for each input; the first is at `start`."""
        try:
            chain = self._idle.pop()
        except IndexError:
            chain = _Chain(self.stages, self._copies_reads)
        try:
            chain.set_epochs(epochs)
            return [snapshot(chain.outcome(*pair)) for pair in enumerate(inputs, start)]
        finally:
            self._idle.append(chain)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()


class Done(NamedTuple):
    outcomes: list[Any]
    seconds: float


class Segments(Job):
    """The job of a `Parallel` stage's workers."""

    def __init__(self, runs: Iterable[Sequence[AbstractDataStream]] = ()) -> None:
        self._segments = [Segment(members) for members in runs]
        self.stages = [stage for segment in self._segments for stage in segment.stages]

    def __call__(self, task: tuple[int, Sequence[int], int, Sequence[Any]]) -> Done:
        number, epochs, start, inputs = task
        began = time.perf_counter()
        outcomes = self._segments[number].outcomes(epochs, start, inputs)
        return Done(outcomes, time.perf_counter() - began)

    def close(self) -> None:
        for segment in self._segments:
            segment.close()
