"""The seam to an executor: send a job to each worker once, then submit arguments to it."""

import contextlib
import os
import threading
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from typing import Any

from fuel_stream.core.failures import Failure
from fuel_stream.parallel.payloads import Payload
from fuel_stream.streams.stage import Stage


class WorkerJob(ABC):
    """What goes to each worker once, and is then called with the argument of each task."""

    # The stages whose code it runs.
    stages: Sequence[Stage] = ()

    @abstractmethod
    def __call__(self, argument: Any) -> Any:
        """Do one task."""

    @abstractmethod
    def close(self) -> None:
        """Free what the tasks have opened."""


# The jobs that this process has been sent. We are not told when a foreign executor's job ends.
_received: dict[str, WorkerJob] = {}
_receiving = threading.Lock()
_MOST_JOBS = 4


class Backend(ABC):
    """Runs one job on many arguments."""

    # The number of tasks that can run at once.
    slots: int
    # What the executor raises when it has lost a worker.
    deaths: tuple[type[BaseException], ...] = (BrokenExecutor,)

    @property
    def capacity(self) -> int:
        """The most tasks to keep in flight. One waits for each that runs, so no worker idles."""
        return 2 * self.slots

    @abstractmethod
    def submit(self, argument: Any) -> Any:
        """Start a task and return its future."""

    @abstractmethod
    def result(self, future: Any, argument: Any) -> Any:
        """Wait for what the job returned, or a `Failure` with what it raised."""

    def discard(self, future: Any) -> None:
        """Give up a task whose result no one will ask for."""
        future.cancel()

    @abstractmethod
    def close(self) -> None:
        """End what this backend started; an executor that it was given stays open."""


def _attempt(job: Callable[[Any], Any], argument: Any) -> Any:
    try:
        return job(argument)
    except Exception as error:
        return Failure(error)


def serve(load: Callable[[], WorkerJob], payload: Payload, folders: Sequence[str] = ()) -> Payload:
    """Do one task in another process. Errors travel in the payload, out of the executor's way."""
    result = _attempt(lambda payload: load()(payload.take()), payload)
    try:
        return Payload.of(result, folders)
    except Exception as error:
        error.add_note(
            "A worker could not send its result back. Return plain values and arrays, or use "
            'Parallel(..., backend="thread").'
        )
        return Payload.of(Failure(error), folders)


class Threads(Backend):
    """Threads of this process, which share the job itself."""

    def __init__(self, job: WorkerJob, slots: int, executor: Executor | None = None) -> None:
        self._job, self.slots, self._is_ours = job, slots, executor is None
        self._executor = executor or ThreadPoolExecutor(slots, "fuel_stream-worker")

    def submit(self, argument: Any) -> Any:
        return self._executor.submit(_attempt, self._job, argument)

    def result(self, future: Any, argument: Any) -> Any:
        return future.result()

    def close(self) -> None:
        if self._is_ours:
            # The garbage collector may call this in a worker, which cannot wait for itself.
            with contextlib.suppress(RuntimeError):
                self._executor.shutdown(cancel_futures=True)
        self._job.close()


def _serve_foreign(token: str, job: Payload | None, payload: Payload) -> Payload | None:
    known = _received.get(token)
    if known is None and job is None:
        return None

    def load() -> WorkerJob:
        with _receiving:
            if token not in _received and job is not None:
                _received[token] = job.share()
                if len(_received) > _MOST_JOBS:
                    del _received[next(iter(_received))]
            return known or _received[token]

    return serve(load, payload)


class Foreign(Backend):
    """Any `Executor`. It cannot broadcast, so the job rides on tasks until all workers have it."""

    def __init__(self, job: WorkerJob, slots: int, executor: Executor) -> None:
        self.slots, self._executor = slots, executor
        self._token, self._job = uuid.uuid4().hex, Payload.of(job, is_job=True)
        self._copies_due = slots

    def submit(self, argument: Any) -> "Future[Payload | None]":
        job = self._job if self._copies_due else None
        self._copies_due = max(self._copies_due - 1, 0)
        return self._executor.submit(_serve_foreign, self._token, job, Payload.of(argument))

    def result(self, future: Any, argument: Any) -> Any:
        while (payload := future.result()) is None:
            # The second try may land on another worker, so the next task carries the job too.
            self._copies_due += 2
            future = self.submit(argument)
        return payload.take()

    def close(self) -> None:
        _received.pop(self._token, None)


def width_of(executor: Executor) -> int:
    """Guess how many tasks an executor runs at once, which its interface does not say."""
    return int(getattr(executor, "_max_workers", None) or os.cpu_count() or 1)
