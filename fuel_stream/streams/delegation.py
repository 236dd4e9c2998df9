"""How a later stage computes earlier stages' items or handles their errors."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, TypeVar

from fuel_stream.streams.stage import Stage, stages

_Result = TypeVar("_Result")


class Delegate(ABC):
    """Computes one stage's items for its iterator, which still counts them."""

    @abstractmethod
    def attach(self, iterator: Any) -> None:
        """Serve a new epoch's iterator."""

    @abstractmethod
    def next_item(self) -> Any:
        """Give the attached iterator's next item."""

    @abstractmethod
    def cursor(self) -> dict[str, Any] | None:
        """Give the iterator's cursor if the stage here does not know it, or else None."""

    @abstractmethod
    def discard_read_ahead(self) -> None:
        """Leave the chain as a serial run would have left it."""


class ErrorHandler(ABC):
    """Decides which errors of the stages before it cost only one example."""

    @abstractmethod
    def should_skip(self, iterator: Any, error: Exception) -> bool:
        """Tell whether an iterator should go on to its next item, and not raise."""

    @abstractmethod
    def retries_batches_of(self, stage: Stage) -> bool:
        """Tell whether a failed batch of this stage is tried example by example."""

    @abstractmethod
    def rows_that_succeed(
        self, stage: Stage, error: Exception, origins: Any, size: int, attempt: Callable[[int], Any]
    ) -> list[int]:
        """Try each example of a failed batch alone. List those that pass, or raise `error`."""


class ReadAheadStage(Stage):
    """A stage that passes its input on as it is, and may own threads or processes."""

    # Whether the stages before this one run in other processes or threads of its choosing.
    runs_stages_elsewhere = False

    @abstractmethod
    def discard_read_ahead(self) -> None:
        """Leave the chain before this stage as a serial run would have left it."""

    @abstractmethod
    def stop_workers(self) -> None:
        """End this stage's threads and processes, but keep its place."""

    def placements(self) -> dict[int, str]:
        """Say, by id, where each stage that this one moves runs, and why."""
        return {}


# These are set only while the later stage is reading, so the chain is as it was for anyone else.
# Delegates go by the id of the stage that each serves.
delegates: ContextVar[Mapping[int, Delegate]] = ContextVar("delegates")
handlers: ContextVar[tuple[ErrorHandler, ...]] = ContextVar("handlers", default=())


def call_with(
    variable: ContextVar[Any], value: Any, action: Callable[..., _Result], *args: Any
) -> _Result:
    token = variable.set(value)
    try:
        return action(*args)
    finally:
        variable.reset(token)


def delegate_for(stage: Stage) -> Delegate | None:
    found = delegates.get(None)
    return found.get(id(stage)) if found else None


def retrier_of(stage: Stage) -> ErrorHandler | None:
    return next((handler for handler in handlers.get() if handler.retries_batches_of(stage)), None)


def discard_read_ahead(stream: Stage) -> None:
    """Undo whatever has been read ahead within a chain."""
    for stage in reversed(stages(stream)):
        if reader := stage if isinstance(stage, ReadAheadStage) else delegate_for(stage):
            reader.discard_read_ahead()


def stop_workers(stream: Stage) -> None:
    """End the threads and workers of every stage of a chain. They start again if it is read."""
    owners = [stage for stage in stages(stream) if isinstance(stage, ReadAheadStage)]
    # Stop twice: a running prefetch thread can restart a later stage's workers.
    for stage in [*reversed(owners), *owners[1:]]:
        stage.stop_workers()
