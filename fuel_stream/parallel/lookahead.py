"""Reading ahead without a trace: checkpoints and later epochs count only what was delivered."""

import logging
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from fuel_stream.core.copying import copied
from fuel_stream.core.failures import Failure
from fuel_stream.core.randomness import generators_in, get_states, set_states
from fuel_stream.schemes import SeekableRequests, declared, tell_requests
from fuel_stream.streams import epochs
from fuel_stream.streams.built_in import is_all_built_in
from fuel_stream.streams.delegation import discard_read_ahead
from fuel_stream.streams.iterator import DataIterator
from fuel_stream.streams.origins import Origin
from fuel_stream.streams.stage import Progress, Stage

logger = logging.getLogger(__name__)


class Trace(NamedTuple):
    """What reading changes in one stage that the next epoch would see."""

    tracer: "Tracer"
    progress: Progress | None
    position: int
    ended: bool
    generator_states: list[Any]
    scheme_state: Any


class Bookmark(NamedTuple):
    """Where a chain stood between two items."""

    cursor: Any
    traces: list[Any]
    position: int = 0
    origins: Sequence[Origin] = ()


def _lazy_generators(stage: Stage) -> list[Any]:
    """List the generators that a stage's scheme may draw from within an epoch."""
    scheme = stage.iteration_scheme
    return [] if declared(scheme).can_seek else generators_in(scheme)


class Tracer:
    """Takes the traces of a stage and of those before it, and puts back its own."""

    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self.generators = stage.carried_state().generators + _lazy_generators(stage)
        self._inputs = [Tracer(upstream) for upstream in stage.stage_inputs()]
        self._progress: Progress | None = None
        self._scheme_state = epochs.scheme_state(stage)

    def traces(self) -> list[Any]:
        """Give the traces as a serial run would have left them."""
        progress: Any = self.stage.stage_progress
        ahead: Lookahead | None = progress and progress.lookahead and progress.lookahead()
        return self.present_traces() if ahead is None else ahead.serial_traces(self)

    def present_traces(self) -> list[Any]:
        progress = self.stage.stage_progress
        if progress is not self._progress:
            self._progress, self._scheme_state = progress, epochs.scheme_state(self.stage)
        position, ended = (progress.position, progress.ended) if progress else (0, False)
        states = get_states(self.generators) if self.generators else []
        traces = [trace for tracer in self._inputs for trace in tracer.traces()]
        return [*traces, Trace(self, progress, position, ended, states, self._scheme_state)]

    def put_back(self, trace: Trace) -> None:
        stage, progress = self.stage, trace.progress
        if stage.stage_progress is not progress:
            # Reading ahead has gone as far as to start another epoch of this stage.
            stage.stage_progress = progress
            declared(stage.iteration_scheme).set_epoch_state(trace.scheme_state)
        if progress is not None:
            carried = stage.carried_state()
            if (carried.remembers or carried.is_spent) and progress.position != trace.position:
                logger.warning(
                    "An epoch was left unfinished after %s had been read %d items ahead. It "
                    "cannot be put back, so later epochs may differ from those of a serial run.",
                    stage.stage_title,
                    progress.position - trace.position,
                )
            progress.position, progress.ended = trace.position, trace.ended
        set_states(self.generators, trace.generator_states)


class Lookahead(Iterator[Any]):
    """An iterator's items, some of which have been read before their turn.

    To its consumer it is the iterator as a serial run would have it.
    """

    _tracer: Tracer | None = None

    def __init__(self, source: DataIterator) -> None:
        self.source = source
        # Each item or `Failure` that waits, with the place after it. The epoch's end is a failure.
        self._buffer: deque[tuple[Any, Bookmark]] = deque()
        # Where the chain would stand in a serial run; None while it does stand there.
        self.delivered: Bookmark | None = None

    @cached_property
    def must_copy(self) -> bool:
        """Whether the source may refill an item while it waits here."""
        return not is_all_built_in(self.source.data_stream)

    def __next__(self) -> Any:
        self.peek(0)
        outcome, self.delivered = self._buffer.popleft()
        if isinstance(outcome, Failure):
            outcome.throw()
        return outcome

    def peek(self, index: int) -> Any:
        """Give the item or `Failure` that comes after so many others."""
        self._note_place()
        while len(self._buffer) <= index:
            self._buffer.append(self._read())
        return self._buffer[index][0]

    def _note_place(self) -> None:
        if self.delivered is None:
            self.delivered = self.bookmark()
        self.source.stage_progress.lookahead = weakref.ref(self)

    def _read(self) -> tuple[Any, Bookmark]:
        try:
            item = next(self.source)
            return copied(item) if self.must_copy else item, self.bookmark()
        except Exception as error:
            return Failure(error), self.bookmark()

    def bookmark(self) -> Bookmark:
        """Note where the source stands now."""
        self._tracer = self._tracer or Tracer(self.source.data_stream)
        source = self.source
        origins = source.origins if source.position else ()
        return Bookmark(source.tell(), self._tracer.present_traces(), source.position, origins)

    @property
    def position(self) -> int:
        return self.delivered.position if self.delivered else self.source.position

    @property
    def origins(self) -> Sequence[Origin]:
        return self.delivered.origins if self.delivered else ()

    def tell(self) -> Any:
        return self.delivered.cursor if self.delivered else self.source.tell()

    def seek(self, cursor: Any) -> None:
        self.discard()
        self.source.seek(cursor)

    def serial_traces(self, tracer: Tracer) -> list[Any]:
        return self.delivered.traces if self.delivered else tracer.present_traces()

    def discard(self) -> None:
        """Forget what was read ahead, and leave the chain as a serial run would have."""
        delivered, self.delivered, source = self.delivered, None, self.source
        self._buffer.clear()
        source.stage_progress.lookahead = None
        discard_read_ahead(source.data_stream)
        # Someone may have rewound the chain since, or read another epoch of it directly.
        if delivered and source.data_stream.stage_progress is source.stage_progress:
            for trace in delivered.traces:
                trace.tracer.put_back(trace)


class _Draws(NamedTuple):
    """The trace of a scheme that draws as it goes."""

    tracer: "RequestLookahead"
    states: list[Any]


class RequestLookahead(Lookahead, SeekableRequests):
    """An iterator's requests, some of which have been drawn before their turn."""

    def __init__(self, source: DataIterator) -> None:
        super().__init__(source)
        self.requests: Any = source.request_iterator
        self._generators = _lazy_generators(source.data_stream)

    def _read(self) -> tuple[Any, Bookmark]:
        try:
            request = next(self.requests)
            # A scheme may refill its list or array. Our own kinds of request never change.
            is_buffer = isinstance(request, list) or hasattr(request, "shape")
            return copied(request) if is_buffer else request, self.bookmark()
        except Exception as error:
            return Failure(error), self.bookmark()

    def bookmark(self) -> Bookmark:
        draws = [_Draws(self, get_states(self._generators))] if self._generators else []
        return Bookmark(tell_requests(self.requests), draws)

    @property
    def position(self) -> int:
        return self.source.position

    def tell(self) -> Any:
        return self.delivered.cursor if self.delivered else tell_requests(self.requests)

    def serial_traces(self, tracer: Tracer) -> list[Any]:
        return tracer.present_traces() + (self.delivered.traces if self.delivered else [])

    def put_back(self, trace: _Draws) -> None:
        set_states(self._generators, trace.states)

    def discard(self) -> None:
        delivered, self.delivered = self.delivered, None
        self._buffer.clear()
        self.source.stage_progress.lookahead = None
        if delivered and self.source.data_stream.stage_progress is self.source.stage_progress:
            for trace in delivered.traces:
                self.put_back(trace)
