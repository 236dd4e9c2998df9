"""A Dask client as the executor. Dask schedules the tasks, and redoes those of a lost worker."""

import contextlib
import inspect
import threading
import time
import uuid
from typing import Any

import distributed

from fuel_stream.parallel.backends import Backend, Job, serve
from fuel_stream.parallel.parcels import Parcel

_RECOUNT_SECONDS = 2.0
_loading = threading.Lock()


class _Holder(distributed.WorkerPlugin):  # type: ignore[misc]
    """Keeps the job on a worker. Dask gives a plugin to every worker, also one that joins later."""

    def __init__(self, parcel: Parcel) -> None:
        self.parcel = parcel
        self.job: Job | None = None

    def load(self) -> Job:
        with _loading:
            if self.job is None:
                self.job = self.parcel.share()
            return self.job

    def teardown(self, worker: Any) -> None:
        if self.job is not None:
            self.job.close()


def fuel_stream_task(token: str, parcel: Parcel) -> Parcel:
    """Do one task. Dask's dashboard shows this name."""
    return serve(distributed.get_worker().plugins[token].load, parcel)


class Cluster(Backend):
    deaths = (distributed.KilledWorker,)

    def __init__(self, job: Job, client: Any) -> None:
        self._client, self._token = client, f"fuel_stream-{uuid.uuid4().hex}"
        self._slots, self._recount_at = 1, 0.0
        client.register_plugin(_Holder(Parcel.of(job, is_job=True)), name=self._token)

    @property
    def slots(self) -> int:  # type: ignore[override]
        # Workers come and go, and an adaptive cluster has none until it is given work.
        if time.monotonic() >= self._recount_at:
            self._slots = max(sum(self._client.nthreads().values()), 1)
            self._recount_at = time.monotonic() + _RECOUNT_SECONDS
        return self._slots

    def submit(self, argument: Any) -> Any:
        return self._client.submit(fuel_stream_task, self._token, Parcel.of(argument), pure=False)

    def result(self, future: Any, argument: Any) -> Any:
        return future.result().take()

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
