"""A thread that reads a stream ahead into a bounded buffer."""

import contextvars
import os
import threading
import time
from typing import Any

from fuel_stream.core.failures import Failure, Interrupted
from fuel_stream.parallel.lookahead import Lookahead
from fuel_stream.streams.delegation import stop_workers
from fuel_stream.streams.iterator import DataIterator

# A thread cannot be killed. One that is stuck in a read is left to end when that returns.
PATIENCE_SECONDS = 5.0
_POLL_SECONDS = 0.05


class Prefetcher(Lookahead):
    """A lookahead that a thread fills. The thread holds this, never the stage, which can go."""

    def __init__(self, source: DataIterator, size: int) -> None:
        super().__init__(source)
        self._size = size
        # Whether the thread was stopped halfway through an item, which is therefore lost.
        self._is_torn = False
        self._forget_thread()

    def _forget_thread(self) -> None:
        self._thread: threading.Thread | None = None
        self._changed, self._owner = threading.Condition(), os.getpid()
        self._is_reading = self._should_stop = self._has_begun = False

    def __getstate__(self) -> dict[str, Any]:
        self.pause()
        return {k: v for k, v in vars(self).items() if k not in ("_thread", "_changed")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._forget_thread()

    @property
    def ready(self) -> int:
        return len(self._buffer)

    def __next__(self) -> Any:
        self._check_fork()
        self._note_place()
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
            self.seek(self.tell())
        self._note_place()
        # The context says which stages a later Parallel has given to its workers.
        run = contextvars.copy_context().run
        thread = threading.Thread(
            target=run, args=(self._fill,), name="fuel_stream-prefetch", daemon=True
        )
        self._thread, self._has_begun = None, False
        try:
            self._thread, self._is_reading, self._should_stop = thread, True, False
            thread.start()
        except BaseException:
            # After Ctrl-C, the thread may start late or never. It then finds itself disowned.
            with self._changed:
                if not self._has_begun:
                    self._thread, self._is_reading = None, False
            raise

    def _fill(self) -> None:
        """Read up to the end of the epoch or the first error, either of which is the last entry."""
        with self._changed:
            if self._thread is not threading.current_thread():
                return
            self._has_begun = True
        try:
            while True:
                try:
                    entry = self._read()
                except SystemExit as error:
                    entry = Failure(error), self.bookmark()
                with self._changed:
                    self._buffer.append(entry)
                    self._changed.notify_all()
                    if isinstance(entry[0], Failure):
                        return
                    self._changed.wait_for(self._may_go_on)
                if self._should_stop:
                    return
        except Interrupted:
            self._is_torn = True
        finally:
            with self._changed:
                self._is_reading = False
                self._changed.notify_all()

    def _may_go_on(self) -> bool:
        return self._should_stop or len(self._buffer) < self._size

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
        deadline = time.monotonic() + PATIENCE_SECONDS
        while thread.is_alive() and time.monotonic() < deadline:
            thread.join(_POLL_SECONDS)
            if thread.is_alive():
                stop_workers(self.source.data_stream)

    def discard(self) -> None:
        self.pause()
        self._is_torn = False
        super().discard()
