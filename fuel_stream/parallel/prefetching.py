"""A thread that reads a stream ahead into a bounded buffer."""

import contextvars
import os
import threading
import time
from collections import deque
from collections.abc import Iterator
from typing import Any

from fuel_stream.parallel.bookmarks import Bookmark, ReadAhead, parts_of
from fuel_stream.parallel.failures import Failure, Interrupted
from fuel_stream.parallel.parcels import snapshot
from fuel_stream.streams import AbstractDataStream, checkpoint, placement
from fuel_stream.streams.epochs import stages

# A thread cannot be killed. One that is stuck in a read is left to end when that returns.
_PATIENCE_SECONDS = 5.0
_POLL_SECONDS = 0.05


class Prefetcher(ReadAhead):
    """The buffer of a `Prefetch` stage. Its thread holds this, never the stage, which can go."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self._size = size
        self._buffer: deque[tuple[Any, Bookmark]] = deque()
        # Whether the thread was stopped halfway through an item, which is therefore lost.
        self._is_torn = False
        self._forget_thread()

    def _forget_thread(self) -> None:
        self._thread: threading.Thread | None = None
        self._changed, self._owner = threading.Condition(), os.getpid()
        self._is_reading = self._should_stop = False

    def __getstate__(self) -> dict[str, Any]:
        self.pause()
        return {k: v for k, v in vars(self).items() if k not in ("_thread", "_changed")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._forget_thread()

    def begin(self, stream: AbstractDataStream) -> None:
        self.source, self.delivered = iter(stream), None
        self.parts = parts_of(stream, placement.stand_ins.get({}))

    @property
    def ready(self) -> int:
        return len(self._buffer)

    def next(self) -> Any:
        self._check_fork()
        if not self._buffer or self._should_stop:
            self._resume()
        with self._changed:
            self._changed.wait_for(lambda: self._buffer or not self._is_reading)
            if not self._buffer:
                raise RuntimeError("The stream was closed while this thread was reading it.")
            outcome, self.delivered = self._buffer.popleft()
            self._changed.notify_all()
        if isinstance(outcome, Failure):
            self.pause()
            self._should_stop = False
            outcome.throw()
        return outcome

    def _check_fork(self) -> None:
        if self._owner != os.getpid():
            self._is_torn = self._is_torn or self._is_reading
            self._forget_thread()

    def _resume(self) -> None:
        with self._changed:
            if self._is_reading and not self._should_stop:
                return
        self.pause()
        if self._buffer and isinstance(self._buffer[-1][0], Failure):
            return
        if self._is_torn:
            self.seek(self.cursor())
        if self.delivered is None:
            self.delivered = self.bookmark()
        self._is_reading, self._should_stop = True, False
        # The context says which stages a Parallel stage further on has given to its workers.
        run = contextvars.copy_context().run
        self._thread = threading.Thread(
            target=run, args=(self._read,), name="fuel_stream-prefetch", daemon=True
        )
        self._thread.start()

    def _read(self) -> None:
        try:
            for entry in self._entries():
                with self._changed:
                    self._buffer.append(entry)
                    self._changed.notify_all()
                    if not isinstance(entry[0], Failure):
                        self._changed.wait_for(self._may_go_on)
                if self._should_stop:
                    break
        except Interrupted:
            self._is_torn = True
        finally:
            with self._changed:
                self._is_reading = False
                self._changed.notify_all()

    def _may_go_on(self) -> bool:
        return self._should_stop or len(self._buffer) < self._size

    def _entries(self) -> Iterator[tuple[Any, Bookmark]]:
        """Read up to the end of the epoch or the first error, either of which is the last entry."""
        assert self.source is not None
        while True:
            try:
                entry = snapshot(next(self.source)), self.bookmark()
            except (Exception, SystemExit) as error:
                yield Failure(error), self.bookmark()
                return
            yield entry

    def pause(self, *, urgently: bool = False) -> None:
        """Stop the thread after its present item; if `urgently`, stop its workers too."""
        self._check_fork()
        thread = self._thread
        with self._changed:
            self._should_stop = True
            self._changed.notify_all()
        if thread is None or thread is threading.current_thread():
            return
        if not urgently:
            thread.join()
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while thread.is_alive() and time.monotonic() < deadline:
            thread.join(_POLL_SECONDS)
            if thread.is_alive() and self.source is not None:
                halt(self.source.data_stream)

    def drop(self) -> None:
        self.pause()
        self._buffer.clear()
        self._is_torn = False

    def seek(self, cursor: checkpoint.Cursor) -> None:
        assert self.source is not None
        self.settle()
        checkpoint.seek(self.source, cursor)


def halt(stream: Any) -> None:
    """End the threads and workers of every stage of a chain. They start again if it is read."""
    owners: list[Any] = [s for s in stages(stream) if hasattr(type(s), "_halt")]
    # There and back, as a thread upstream may start a later stage's workers again until it ends.
    for stage in [*reversed(owners), *owners[1:]]:
        stage._halt()
