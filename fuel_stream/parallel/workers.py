"""Workers that start on first use, whichever executor provides them."""

import os
import sys
import threading
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from fuel_stream.core.failures import Failure, Interrupted
from fuel_stream.core.values import whole_number
from fuel_stream.exceptions import WorkerError
from fuel_stream.parallel.backends import Backend, Foreign, Threads, WorkerJob, width_of
from fuel_stream.parallel.copies import Checked
from fuel_stream.parallel.observed import Observed


def _is_dask_client(executor: Any) -> bool:
    return isinstance(executor, getattr(sys.modules.get("distributed"), "Client", ()))


@dataclass(frozen=True)
class WorkerConfig:
    """Which workers to use: so many of our own, or an executor's."""

    count: int
    backend: str = "process"
    executor: Any = None

    def __post_init__(self) -> None:
        whole_number(self.count, "workers", 0)
        if self.backend not in ("process", "thread"):
            raise ValueError(f"backend must be 'process' or 'thread', not {self.backend!r}.")
        executor = self.executor
        if not (executor is None or isinstance(executor, Executor) or _is_dask_client(executor)):
            raise TypeError(
                "executor must be a concurrent.futures.Executor or a dask.distributed.Client, "
                f"not {executor!r:.80}."
            )

    def __bool__(self) -> bool:
        return bool(self.count) or self.executor is not None

    def __str__(self) -> str:
        if self.executor is not None:
            kind = "Dask" if _is_dask_client(self.executor) else type(self.executor).__name__
            return f"the {kind} workers"
        plural = {"process": "processes", "thread": "threads"}[self.backend]
        return f"{self.count} worker {self.backend if self.count == 1 else plural}"

    def __reduce__(self) -> tuple[Any, ...]:
        # An executor cannot be pickled, and the output is the same without it.
        count = self.count or int(self.executor is not None)
        return WorkerConfig, (count, "thread" if self.shares_memory else "process")

    @property
    def shares_memory(self) -> bool:
        if self.executor is None:
            return self.backend == "thread"
        return isinstance(self.executor, ThreadPoolExecutor)

    def start(self, job: WorkerJob) -> Backend:
        job = Observed(job)
        if _is_dask_client(self.executor):
            from fuel_stream.parallel.cluster import Cluster

            return Cluster(Checked(job), self.executor)
        slots = self.count if self.executor is None else max(self.count, width_of(self.executor))
        if self.shares_memory:
            return Threads(job, slots, self.executor)
        if self.executor is not None:
            return Foreign(Checked(job), slots, self.executor)
        from fuel_stream.parallel.pool import Pool

        return Pool(Checked(job), slots)


@dataclass
class WorkerTask:
    """It keeps its argument, so it outlives the workers that it was first given to."""

    argument: Any
    backend: Backend | None = None
    future: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return WorkerTask, (self.argument,)


class Workers:
    """Runs a job. After `close`, a pickle or a fork, the workers start again when needed."""

    def __init__(self, job: WorkerJob, config: WorkerConfig) -> None:
        self.job, self.config = job, config
        self._backend: Backend | None = None
        self._owner, self._lock = os.getpid(), threading.RLock()
        # Set when their owner is gone, and a thread that outlives it must not start them again.
        self.are_retired = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Workers, (self.job, self.config)

    def _forget_if_forked(self) -> None:
        if self._owner != os.getpid():
            self._owner, self._lock, self._backend = os.getpid(), threading.RLock(), None

    def _started(self) -> Backend:
        self._forget_if_forked()
        with self._lock:
            if self.are_retired:
                raise Interrupted("The stream has been dropped.")
            if self._backend is None:
                self._backend = self.config.start(self.job)
            return self._backend

    @property
    def are_running(self) -> bool:
        self._forget_if_forked()
        return self._backend is not None

    @property
    def slots(self) -> int:
        """The tasks that can run at once."""
        return self._started().slots

    @property
    def capacity(self) -> int:
        """The most tasks to keep in flight."""
        return self._started().capacity

    def submit(self, task: WorkerTask) -> None:
        """Start a task, unless it is under way. An error waits for `result`."""
        backend = self._started()
        if task.backend is backend:
            return
        try:
            task.future = backend.submit(task.argument)
        except Exception as error:
            task.future = Failure(error)
        task.backend = backend

    def result(self, task: WorkerTask) -> Any:
        """Wait for a task. If this raises, asking again runs the task again."""
        self.submit(task)
        backend, future = task.backend, task.future
        assert backend is not None
        task.backend = task.future = None
        try:
            if isinstance(future, Failure):
                future.throw()
            result = backend.result(future, task.argument)
        except Exception as error:
            are_current = self._backend is backend
            if not isinstance(error, backend.deaths):
                if are_current:
                    raise
                raise Interrupted("Another thread has closed the stream.") from None
            if are_current:
                self.close()
            raise WorkerError(
                f"A worker died: {' '.join(str(error).split())} Try fewer workers if memory is "
                "short, or workers=0 to meet the fault in this process."
            ) from error
        if isinstance(result, Failure):
            result.throw()
        return Observed.unwrap(result)

    def discard(self, task: WorkerTask) -> None:
        self._forget_if_forked()
        backend, future = task.backend, task.future
        task.backend = task.future = None
        if backend is not None and backend is self._backend and not isinstance(future, Failure):
            backend.discard(future)

    def close(self) -> None:
        self._forget_if_forked()
        with self._lock:
            backend, self._backend = self._backend, None
        if backend is not None:
            backend.close()
