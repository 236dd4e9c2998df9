"""Reading ahead without a trace: checkpoints and later epochs count only what was delivered."""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from fuel_stream.core.randomness import generators_in, get_states, set_states
from fuel_stream.streams import AbstractDataStream, checkpoint, epochs
from fuel_stream.streams.checkpoint import Cursor
from fuel_stream.streams.epochs import Progress
from fuel_stream.streams.iterator import DataIterator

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

    cursor: Cursor
    traces: list[Trace]


class Part(Protocol):
    """One stage of a chain, or a reader that has the stages before it in its care."""

    def traces(self) -> list[Trace]: ...

    def settle(self) -> None: ...


class Tracer:
    """Takes and puts back the traces of one stage."""

    def __init__(self, stage: AbstractDataStream) -> None:
        self.stage, self.generators = stage, stage._held_generators()
        # A scheme that seeks has drawn all that it will by the start of the epoch.
        if not getattr(stage.iteration_scheme, "_seeks", False):
            self.generators = self.generators + generators_in(stage.iteration_scheme)
        self._epoch_progress: Progress | None = None
        self._scheme_state = epochs._scheme_state(stage)

    def traces(self) -> list[Trace]:
        progress = self.stage._epoch_progress
        if progress is not self._epoch_progress:
            self._epoch_progress, self._scheme_state = progress, epochs._scheme_state(self.stage)
        position, ended = (progress.position, progress.ended) if progress else (0, False)
        states = get_states(self.generators) if self.generators else []
        return [Trace(self, progress, position, ended, states, self._scheme_state)]

    def settle(self) -> None:
        pass

    def put_back(self, trace: Trace) -> None:
        stage, progress = self.stage, trace.progress
        if stage._epoch_progress is not progress:
            # Reading ahead has gone as far as to start another epoch of this stage.
            stage._epoch_progress = progress
            if stage.iteration_scheme is not None and trace.scheme_state is not None:
                stage.iteration_scheme.set_epoch_state(trace.scheme_state)
        if progress is not None:
            remembers = getattr(stage, "stateful", False) is True or stage._is_spent
            if remembers and progress.position != trace.position:
                logger.warning(
                    "An epoch was left unfinished after %s had been read %d items ahead. It "
                    "cannot be put back, so later epochs may differ from those of a serial run.",
                    stage.stage_name,
                    progress.position - trace.position,
                )
            progress.position, progress.ended = trace.position, trace.ended
        set_states(self.generators, trace.generator_states)


def parts_of(stream: Any, stand_ins: Mapping[int, Part]) -> list[Part]:
    """List a chain's stages, but for those that something else reads ahead, that reader."""
    if id(stream) in stand_ins:
        return [stand_ins[id(stream)]]
    if hasattr(type(stream), "_parts"):
        return list(stream._parts(stand_ins))
    return own_parts(stream, stand_ins)


def own_parts(stream: AbstractDataStream, stand_ins: Mapping[int, Part]) -> list[Part]:
    earlier = [part for upstream in stream.stage_inputs() for part in parts_of(upstream, stand_ins)]
    return [*earlier, Tracer(stream)]


class ReadAhead:
    """Reads an iterator ahead of the caller, and can undo that for an epoch left unfinished."""

    def __init__(self) -> None:
        self.source: DataIterator | None = None
        self.parts: list[Part] = []
        # Where the chain would stand in a serial run; None while it does stand there.
        self.delivered: Bookmark | None = None

    def bookmark(self) -> Bookmark:
        assert self.source is not None
        return Bookmark(checkpoint.tell(self.source), self._present_traces())

    def cursor(self) -> Cursor:
        assert self.source is not None
        return self.delivered.cursor if self.delivered else checkpoint.tell(self.source)

    def traces(self) -> list[Trace]:
        return self.delivered.traces if self.delivered else self._present_traces()

    def _present_traces(self) -> list[Trace]:
        return [trace for part in self.parts for trace in part.traces()]

    def drop(self) -> None:
        """Stop reading, and forget what was read ahead."""
        raise NotImplementedError

    def settle(self) -> None:
        """Leave the chain as a serial run would have left it."""
        self.drop()
        delivered, self.delivered = self.delivered, None
        for part in self.parts:
            part.settle()
        source = self.source
        # Someone may have rewound the chain since, or read another epoch of it directly.
        if delivered and source and source.data_stream._epoch_progress is source._epoch_progress:
            for trace in delivered.traces:
                trace.tracer.put_back(trace)
