"""Which epoch comes next, shared between a DataLoader's process and its workers.

Workers get a new copy of the dataset for each pass, so a count that a copy kept would never grow.
"""

import multiprocessing
from typing import Any, NamedTuple

import numpy as np

from fuel_stream.core.values import Array

# The workers of an abandoned pass may still be starting when those of the next arrive.
_REMEMBERED = 8
_PASS = np.dtype([(name, "i8") for name in ("seed", "workers", "begun", "finished", "epoch")])
_RECORD = np.dtype([("next_epoch", "i8"), ("loads", "i8"), ("passes", _PASS, _REMEMBERED)])


class Pass(NamedTuple):
    """One iteration over the loader. `workers` is 0 if its own process did the reading."""

    epoch: int
    workers: int
    is_finished: bool


class SharedEpochCounter:
    """Shared with child processes, however they are started. Any other copy goes its own way."""

    def __init__(self, content: bytes = bytes(_RECORD.itemsize)) -> None:
        # Unlike a lock of the fork context, this one can go to any kind of child.
        self._memory = multiprocessing.get_context("spawn").Array("B", content)

    def __reduce_ex__(self, protocol: Any) -> Any:
        if multiprocessing.context.get_spawning_popen() is None:
            return SharedEpochCounter, (self._record.tobytes(),)
        return super().__reduce_ex__(protocol)

    @property
    def _record(self) -> Array:
        return np.frombuffer(memoryview(self._memory.get_obj()), _RECORD).reshape(())

    @property
    def next_epoch(self) -> int:
        return int(self._record["next_epoch"])

    @property
    def loads(self) -> int:
        """How often a state has been loaded."""
        return int(self._record["loads"])

    def restart(self, epoch: int) -> None:
        """Forget all passes, because a state has been loaded."""
        with self._memory.get_lock():
            record = self._record
            record["next_epoch"], record["passes"] = epoch, 0
            record["loads"] += 1

    def begin(self, seed: int, workers: int, earliest: int) -> int:
        """Join the pass that other workers with this seed have begun, or begin the next."""
        with self._memory.get_lock():
            record = self._record
            passes = record["passes"]
            for known in passes:
                is_same = (known["seed"], known["workers"]) == (seed, workers)
                if is_same and known["begun"] < workers:
                    known["begun"] += 1
                    return int(known["epoch"])
            epoch = max(self.next_epoch, earliest)
            passes[:-1] = passes[1:]
            passes[-1] = (seed, workers, 1, 0, epoch)
            record["next_epoch"] = epoch + 1
            return epoch

    def finish(self, epoch: int) -> None:
        with self._memory.get_lock():
            passes = self._record["passes"]
            passes["finished"][passes["epoch"] == epoch] += 1

    def last_pass(self) -> Pass | None:
        with self._memory.get_lock():
            _, workers, begun, finished, epoch = self._record["passes"][-1].item()
        return Pass(epoch, workers, finished >= max(workers, 1)) if begun else None
