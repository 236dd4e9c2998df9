"""A Dask client as the executor. Dask schedules the tasks, and redoes those of a lost worker."""

import contextlib
import inspect
import threading
import time
import uuid
from typing import Any

import dask
import distributed

from fuel_stream.parallel.backends import Backend, WorkerJob, serve
from fuel_stream.parallel.payloads import Payload

_RECOUNT_SECONDS = 2.0
_BACKLOG_BYTES = 256 * 2**20
_loading = threading.Lock()


class _Holder(distributed.WorkerPlugin):  # type: ignore[misc]
    """Keeps the job on a worker. Dask gives a plugin to every worker, also one that joins later."""

    def __init__(self, payload: Payload) -> None:
        self.payload = payload
        self.job: WorkerJob | None = None

    def load(self) -> WorkerJob:
        with _loading:
            if self.job is None:
                self.job = self.payload.share()
            return self.job

    def teardown(self, worker: Any) -> None:
        if self.job is not None:
            self.job.close()


def fuel_stream_task(token: str, payload: Payload) -> tuple[Payload, float]:
    """Do one task, and time it. Dask's dashboard shows this name."""
    began = time.perf_counter()
    result = serve(distributed.get_worker().plugins[token].load, payload)
    return result, time.perf_counter() - began


class Cluster(Backend):
    deaths = (distributed.KilledWorker,)

    def __init__(self, job: WorkerJob, client: Any) -> None:
        self._client, self._token = client, f"fuel_stream-{uuid.uuid4().hex}"
        self._slots, self._recount_at = 1, 0.0
        # Totals over the tasks that have finished. The bytes are those sent and received.
        self._tasks = self._bytes = 0
        self._seconds = 0.0
        target = dask.config.get("distributed.adaptive.target-duration")
        self._backlog_seconds = 2 * dask.utils.parse_timedelta(target)
        client.register_plugin(_Holder(Payload.of(job, is_job=True)), name=self._token)

    @property
    def slots(self) -> int:  # type: ignore[override]
        # Workers come and go, and an adaptive cluster has none until it is given work.
        if time.monotonic() >= self._recount_at:
            self._slots = max(sum(self._client.nthreads().values()), 1)
            self._recount_at = time.monotonic() + _RECOUNT_SECONDS
        return self._slots

    @property
    def capacity(self) -> int:
        # An adaptive cluster adds workers only while it sees more than a few seconds of work for
        # each. The backlog grows with the tasks done, so that a peek starts little.
        by_time = self.slots * self._backlog_seconds / max(self._seconds, 1e-9)
        share = min(by_time, _BACKLOG_BYTES / max(self._bytes, 1), 4)
        return max(super().capacity, int(share * self._tasks))

    def submit(self, argument: Any) -> Any:
        payload = Payload.of(argument)
        self._bytes += sum(payload.sizes)
        return self._client.submit(fuel_stream_task, self._token, payload, pure=False)

    def result(self, future: Any, argument: Any) -> Any:
        payload, seconds = future.result()
        self._tasks += 1
        self._bytes += sum(payload.sizes)
        self._seconds += seconds
        return payload.take()

    def discard(self, future: Any) -> None:
        future.release()

    def close(self) -> None:
        if self._client.status == "running":
            # A cluster that has gone away has nothing left to free.
            with contextlib.suppress(OSError):
                pending = self._client.unregister_worker_plugin(self._token)
                # The garbage collector may call this in Dask's own loop, which cannot block.
                if inspect.isawaitable(pending):
                    self._client.loop.add_callback(lambda: pending)
