"""A whole chain, with its state, in one background process."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from fuel_stream.core.failures import Failure, Place, locate
from fuel_stream.exceptions import WorkerError
from fuel_stream.parallel.backends import WorkerJob
from fuel_stream.parallel.lookahead import Bookmark
from fuel_stream.parallel.prefetching import Prefetcher
from fuel_stream.parallel.workers import WorkerConfig, Workers, WorkerTask
from fuel_stream.streams import AbstractDataStream
from fuel_stream.streams.checkpoint import Cursor
from fuel_stream.streams.origins import Origin, RowOrigins
from fuel_stream.streams.stage import stages

_ITEMS_PER_TRIP = 32


def _datasets(stream: AbstractDataStream) -> list[Any]:
    return [vars(stage).get("dataset") for stage in stages(stream)]


def _replaced(origins: Sequence[Origin], replace: Callable[[Any], Any]) -> Sequence[Origin]:
    """Swap datasets for their numbers or back, since each process has its own copies of them."""
    if isinstance(origins, RowOrigins):
        return RowOrigins(replace(origins.dataset), origins.rows)
    return [(replace(dataset), key) for dataset, key in origins]


class _Host(WorkerJob):
    """The job of the background process: it reads the chain ahead, and answers calls."""

    _reader: Prefetcher | None = None
    _size = _ITEMS_PER_TRIP

    def __init__(self, stream: AbstractDataStream, size: int) -> None:
        self._stream, self._per_trip = stream, min(_ITEMS_PER_TRIP, (size + 1) // 2)
        self.stages = stages(stream)
        self._size = size + 1 - self._per_trip
        # Where the chain stood before the last trip, and after each of that trip's items.
        self._handed: list[Bookmark | None] = []

    def __call__(self, call: tuple[str, Sequence[Any]]) -> Any:
        name, args = call
        return getattr(self, name)(*args)

    def close(self) -> None:
        if self._reader is not None:
            self._reader.pause(urgently=True)

    def _started(self) -> Prefetcher:
        if self._reader is None:
            self._reader = Prefetcher(iter(self._stream), self._size)
        return self._reader

    def begin(self, unused: int, moves: Sequence[str]) -> Cursor:
        if self._reader is not None:
            if unused:
                self._reader.delivered = self._handed[-1 - unused]
            self._reader.discard()
            self._reader = None
        for move in moves:
            getattr(self._stream, move)()
        cursor: Cursor = self._started().tell()
        return cursor

    def seek(self, cursor: Cursor) -> None:
        self._started().seek(cursor)

    def take(self) -> tuple[list[tuple[Any, ...]], list[Any]]:
        """Wait for one item, and give it with those that are ready and what was skipped."""
        reader = self._started()
        self._handed, entries = [reader.delivered or reader.bookmark()], []
        numbers = {id(dataset): n for n, dataset in enumerate(_datasets(self._stream))}
        for _ in range(min(max(reader.ready, 1), self._per_trip)):
            try:
                outcome = next(reader)
            except Exception as error:
                outcome = Failure(error)
            self._handed.append(reader.delivered)
            try:
                origins = _replaced(reader.origins, lambda dataset: numbers[id(dataset)])
            except KeyError:  # A subclass may read a stream that is not one of its inputs.
                origins = ()
            entries.append((outcome, reader.tell(), origins))
        return entries, self._stream.stage_failures()


class Background:
    """Does the duties of a `Prefetcher` from another process.

    The chain in this process never moves. A new background process, after a close or a pickle,
    starts from that chain and seeks to the last item delivered.
    """

    origins: Sequence[Origin] = ()
    skipped: Sequence[Any] = ()

    def __init__(self, stream: AbstractDataStream, size: int) -> None:
        self._workers = Workers(_Host(stream, size), WorkerConfig(1))
        self._datasets = _datasets(stream)
        self._entries: deque[tuple[Any, ...]] = deque()
        self._cursor: Cursor | None = None
        self._moves: list[str] = []

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_entries": deque()}

    def _call(self, name: str, *args: Any) -> Any:
        try:
            return self._workers.result(WorkerTask((name, args)))
        except WorkerError as error:
            position = self._cursor["position"] if self._cursor else 0
            locate(error, Place("MultiProcessing", position, uses_item=False))
            raise

    def _revive(self) -> None:
        if not self._workers.are_running:
            self._entries.clear()
            if self._cursor is not None:
                self._call("seek", self._cursor)

    def begin(self) -> None:
        self._revive()
        self._cursor = self._call("begin", len(self._entries), self._moves)
        self._entries, self._moves, self.skipped = deque(), [], ()

    def move(self, method: str) -> None:
        """Have the chain's ``reset`` or ``next_epoch`` called before the next epoch."""
        self._moves.append(method)

    def __next__(self) -> Any:
        if not self._entries:
            self._revive()
            entries, self.skipped = self._call("take")
            self._entries.extend(entries)
        outcome, self._cursor, origins = self._entries.popleft()
        self.origins = _replaced(origins, self._datasets.__getitem__)
        if isinstance(outcome, Failure):
            outcome.throw()
        return outcome

    def tell(self) -> Cursor:
        assert self._cursor is not None
        return self._cursor

    def seek(self, cursor: Cursor) -> None:
        self._entries.clear()
        self._call("seek", cursor)
        self._cursor = cursor

    def discard(self) -> None:
        """Nothing in this process has been read ahead."""

    def pause(self, *, urgently: bool = False) -> None:
        if urgently:
            self._workers.close()
