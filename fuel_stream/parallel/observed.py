"""Brings what workers read back to the coordinator, for the staleness check."""

import contextlib
import itertools
import threading
import weakref
from typing import Any

from fuel_stream.exceptions import WorkerError
from fuel_stream.fingerprint import survey
from fuel_stream.parallel.backends import WorkerJob
from fuel_stream.watching import accesses, calls, environment

_MOST_REPEATED = 32
_starting = threading.Lock()


class Observed(WorkerJob):
    """A job whose every result comes with the files and variables that the worker has read."""

    def __init__(self, job: WorkerJob) -> None:
        self._job, self.stages = job, job.stages
        self._is_for_save = accesses.is_recording()
        self._accesses: accesses.Accesses | None = None
        self._watching = contextlib.ExitStack()
        # A worker's first reads may fill a cache, in a task whose result is never asked for.
        self._first: dict[Any, Any] = {}

    def _started(self) -> accesses.Accesses:
        with _starting:
            if self._accesses is None:
                code = [code for stage in self.stages for code in stage.users_code()]
                mentions = survey(*(code if self._is_for_save else ())).mentions
                self._watching.enter_context(calls.watched(mentions))
                # An executor's worker is not told when the save is over.
                weakref.finalize(self, self._watching.close)
                self._accesses = accesses.Accesses(mentions.functions)
            return self._accesses

    def __call__(self, argument: Any) -> Any:
        recorder = self._started()
        with recorder.recording():
            result = self._job(argument)
        log = recorder.take()
        self._first = dict(itertools.islice((self._first | log).items(), _MOST_REPEATED))
        return result, self._first | log

    @staticmethod
    def unwrap(outcome: Any) -> Any:
        result, log = outcome
        variables = {each.path: value for each, value in log.items() if each.kind == "variable"}
        if environment.HASH in variables and accesses.is_recording():
            environment.check_hash_seed()
        if found := environment.changes(variables):
            raise WorkerError(
                f"A worker would not compute what this process does, as for it {found[0]}. Start "
                "the workers with the same environment, or pass the value as an argument."
            )
        accesses.report(log)
        return result

    def close(self) -> None:
        self._job.close()
        with _starting:
            self._watching.close()
            self._accesses = None
