"""Which epoch comes next, shared between a DataLoader's process and its workers.

Workers get a new copy of the dataset for each pass, so a count that a copy kept would never grow.
"""

import multiprocessing
import os
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from fuel_stream.core.values import Array
from fuel_stream.pytorch.tensors import torch

# The workers of an abandoned pass may still be starting when those of the next arrive.
_PASSES_KEPT = 8
# `repeats` counts the epochs that the pass's workers have started under an endless Repeat.
_PASS = np.dtype(
    [(name, "i8") for name in ("seed", "workers", "begun", "finished", "epoch", "repeats")]
)
_RECORD = np.dtype(
    [("next_epoch", "i8"), ("loads", "i8"), ("passes", _PASS, _PASSES_KEPT)]
    + [(name, "i8") for name in ("is_set", "length", "owner", "ended")]
)
# Ranks that one script starts inherit the memory too, and each needs a record of its own.
_MAX_OWNERS = 128


class PassLength(IntEnum):
    """How much of a pass has been read. On a single rank, every pass counts as long."""

    LONG = 0
    BRIEF = 1
    # One step, which does not use up the epoch.
    PEEK = 2


class LoaderPass(NamedTuple):
    """One iteration over the loader. `workers` is 0 if its own process did the reading."""

    epoch: int
    workers: int
    is_finished: bool
    length: PassLength


class Start(NamedTuple):
    """The start of a pass."""

    epoch: int
    # False if `set_next` was called in between. Only one worker sees True, so only one warns.
    follows_brief_pass: bool = False


def _owner() -> int:
    """Identify the process that runs the training loop."""
    parent = multiprocessing.parent_process() if torch.utils.data.get_worker_info() else None
    return (parent and parent.pid) or os.getpid()


class SharedEpochCounter:
    """Shared with loader workers, however they are started. Any other copy is independent."""

    def __init__(self, content: bytes = b"") -> None:
        # Unlike a lock of the fork context, this one can go to any kind of child.
        self._memory = multiprocessing.get_context("spawn").Array(
            "B", _RECORD.itemsize * _MAX_OWNERS
        )
        self._records[:1] = np.frombuffer(content.ljust(_RECORD.itemsize, b"\0"), _RECORD)
        self._records["owner"][0] = _owner()

    def __reduce_ex__(self, protocol: Any) -> Any:
        if multiprocessing.context.get_spawning_popen() is None:
            with self._record() as record:
                return SharedEpochCounter, (record.tobytes(),)
        return super().__reduce_ex__(protocol)

    @property
    def _records(self) -> Array:
        return np.frombuffer(memoryview(self._memory.get_obj()), _RECORD)

    @contextmanager
    def _record(self) -> Iterator[Array]:
        with self._memory.get_lock():
            records, owner = self._records, _owner()
            if owner not in records["owner"]:
                records[1:] = records[:-1].copy()
                records["owner"][1] = owner
            yield records[records["owner"].tolist().index(owner), ...]

    @property
    def loads(self) -> int:
        """How often a state has been loaded."""
        with self._record() as record:
            return int(record["loads"])

    @property
    def is_set(self) -> bool:
        """Whether `set_next` has been called since the last pass began."""
        with self._record() as record:
            return bool(record["is_set"])

    def set_next(self, epoch: int, passes: int = 1) -> None:
        """Choose the epoch of the next pass, or of the next few."""
        with self._record() as record:
            record["next_epoch"], record["is_set"] = epoch, passes

    def next_epoch(self, earliest: int) -> int:
        with self._record() as record:
            if record["is_set"]:
                return int(record["next_epoch"])
            if record["length"] == PassLength.PEEK:
                return int(record["next_epoch"]) - 1
            return max(int(record["next_epoch"]), earliest)

    def restart(self, epoch: int) -> None:
        """Forget all passes, because a state has been loaded."""
        with self._record() as record:
            record["next_epoch"], record["passes"] = epoch, 0
            record["is_set"], record["length"] = False, PassLength.LONG
            record["loads"] += 1

    def begin(self, seed: int, workers: int, earliest: int, length: PassLength) -> Start:
        """Join the pass that other workers with this seed have begun, or begin the next."""
        with self._record() as record:
            passes = record["passes"]
            for known in passes:
                is_same = (known["seed"], known["workers"]) == (seed, workers)
                if is_same and known["begun"] < workers:
                    known["begun"] += 1
                    return Start(int(known["epoch"]))
            epoch = self.next_epoch(earliest)
            start = Start(
                epoch, bool(record["length"] == PassLength.BRIEF and not record["is_set"])
            )
            passes[:-1] = passes[1:]
            passes[-1] = (seed, workers, 1, 0, epoch, 0)
            left = max(int(record["is_set"]) - 1, 0)
            record["next_epoch"] = epoch if left else epoch + 1
            record["is_set"], record["length"] = left, length
            return start

    def extend(self, epoch: int, length: PassLength) -> None:
        """Record that the last pass has reached this length, if it is over this epoch."""
        with self._record() as record:
            if record["passes"]["epoch"][-1] == epoch:
                record["length"] = min(int(record["length"]), length)

    def finish(self, epoch: int) -> None:
        with self._record() as record:
            passes = record["passes"]
            passes["finished"][passes["epoch"] == epoch] += 1
            self.extend(epoch, PassLength.LONG)

    def record_repeats(self, epoch: int, repeats: int) -> None:
        """Record how far a pass has read, unless the next has begun and relies on the old count."""
        with self._record() as record:
            passes = record["passes"]
            if passes["epoch"][-1] == epoch:
                passes["repeats"][-1] = max(passes["repeats"][-1], repeats)

    def repeats(self, epoch: int) -> int:
        """Give what `record_repeats` recorded for the last pass over an epoch, or 0."""
        with self._record() as record:
            passes = record["passes"]
            found = passes["repeats"][passes["epoch"] == epoch]
            return int(found[-1]) if len(found) else 0

    def record_end(self, epoch: int) -> None:
        with self._record() as record:
            record["ended"] = max(int(record["ended"]), epoch + 1)

    @property
    def ended_epochs(self) -> int:
        """One more than the last epoch that any process has read to its end."""
        with self._record() as record:
            return int(record["ended"])

    def last_pass(self) -> LoaderPass | None:
        with self._record() as record:
            _, workers, begun, finished, epoch, _ = record["passes"][-1].item()
            length = PassLength(int(record["length"]))
        return LoaderPass(epoch, workers, finished >= max(workers, 1), length) if begun else None
