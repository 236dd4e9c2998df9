"""Brings the files that workers read back to the coordinator, for the staleness check."""

import itertools
from typing import Any

from fuel_stream.fingerprint import Accesses, report
from fuel_stream.parallel.backends import WorkerJob

_MOST_REPEATED = 32


class Observed(WorkerJob):
    """A job whose every result comes with what the worker has opened and listed."""

    def __init__(self, job: WorkerJob) -> None:
        self._job, self.stages = job, job.stages
        self._accesses = Accesses()
        # A worker's first reads may fill a cache, in a task whose result is never asked for.
        self._first: dict[Any, Any] = {}

    def __call__(self, argument: Any) -> Any:
        with self._accesses.recording():
            result = self._job(argument)
        log = self._accesses.take()
        self._first = dict(itertools.islice((self._first | log).items(), _MOST_REPEATED))
        return result, self._first | log

    @staticmethod
    def unwrap(outcome: Any) -> Any:
        result, log = outcome
        report(log)
        return result

    def close(self) -> None:
        self._job.close()
