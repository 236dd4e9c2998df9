"""A whole chain, with its state, in one background process."""

from collections import deque
from collections.abc import Sequence
from typing import Any

from fuel_stream.parallel.backends import Job
from fuel_stream.parallel.bookmarks import Bookmark, Trace
from fuel_stream.parallel.failures import Failure
from fuel_stream.parallel.prefetching import Prefetcher
from fuel_stream.parallel.segments import NoItem
from fuel_stream.parallel.workers import Staff, Ticket, Workers
from fuel_stream.streams import AbstractDataStream
from fuel_stream.streams.checkpoint import Cursor
from fuel_stream.streams.epochs import stages

_ITEMS_PER_TRIP = 32


class _Host(Job):
    """The job of the background process: it reads the chain ahead, and answers calls."""

    def __init__(self, stream: AbstractDataStream, size: int) -> None:
        self._stream, self._per_trip = stream, min(_ITEMS_PER_TRIP, (size + 1) // 2)
        self.stages = stages(stream)
        self._prefetcher = Prefetcher(size + 1 - self._per_trip)
        # Where the chain stood before the last trip, and after each of that trip's items.
        self._handed: list[Bookmark | None] = []

    def __call__(self, call: tuple[str, Sequence[Any]]) -> Any:
        name, args = call
        return getattr(self, name)(*args)

    def close(self) -> None:
        self._prefetcher.pause(urgently=True)

    def begin(self, unused: int, moves: Sequence[str]) -> Cursor:
        if unused:
            self._prefetcher.delivered = self._handed[-1 - unused]
        self._prefetcher.settle()
        for move in moves:
            getattr(self._stream, move)()
        self._prefetcher.begin(self._stream)
        return self._prefetcher.cursor()

    def seek(self, cursor: Cursor) -> None:
        if self._prefetcher.source is None:
            self._prefetcher.begin(self._stream)
        self._prefetcher.seek(cursor)

    def take(self) -> list[tuple[Any, Cursor]]:
        """Wait for one item, and give it with those that are ready behind it."""
        prefetcher = self._prefetcher
        self._handed, entries = [prefetcher.delivered or prefetcher.bookmark()], []
        for _ in range(min(max(prefetcher.ready, 1), self._per_trip)):
            try:
                outcome = prefetcher.next()
            except StopIteration:
                outcome = NoItem.END
            except Exception as error:
                outcome = Failure(error)
            self._handed.append(prefetcher.delivered)
            entries.append((outcome, prefetcher.cursor()))
        return entries


class Background:
    """Does the duties of a `Prefetcher` from another process.

    The chain in this process never moves. A new background process, after a close or a pickle,
    starts from that chain and seeks to the last item delivered.
    """

    def __init__(self, stream: AbstractDataStream, size: int) -> None:
        self._workers = Workers(_Host(stream, size), Staff(1))
        self._entries: deque[tuple[Any, Cursor]] = deque()
        self._cursor: Cursor | None = None
        self._moves: list[str] = []

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_entries": deque()}

    def _call(self, name: str, *args: Any) -> Any:
        return self._workers.result(Ticket((name, args)))

    def _revive(self) -> None:
        if not self._workers.are_running:
            self._entries.clear()
            if self._cursor is not None:
                self._call("seek", self._cursor)

    def begin(self, stream: AbstractDataStream) -> None:
        self._revive()
        self._cursor = self._call("begin", len(self._entries), self._moves)
        self._entries, self._moves = deque(), []

    def move(self, method: str) -> None:
        """Have the chain's ``reset`` or ``next_epoch`` called before the next epoch."""
        self._moves.append(method)

    def next(self) -> Any:
        if not self._entries:
            self._revive()
            self._entries.extend(self._call("take"))
        outcome, self._cursor = self._entries.popleft()
        if outcome is NoItem.END:
            raise StopIteration
        if isinstance(outcome, Failure):
            outcome.throw()
        return outcome

    def cursor(self) -> Cursor:
        assert self._cursor is not None
        return self._cursor

    def seek(self, cursor: Cursor) -> None:
        self._entries.clear()
        self._call("seek", cursor)
        self._cursor = cursor

    def traces(self) -> list[Trace]:
        return []

    def settle(self) -> None:
        """Nothing in this process has been read ahead."""

    def pause(self, *, urgently: bool = False) -> None:
        if urgently:
            self._workers.close()
