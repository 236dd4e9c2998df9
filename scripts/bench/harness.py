"""Timing contenders against each other, and what comes of it."""

import contextlib
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

BATCH = 256
FORMATS = {"HDF5": ".h5", "zarr": ".zarr", "records": ".records"}
LIMIT = "limit: "
OURS = "fuel_stream"

ROUNDS = 5
# A slow reader is timed for this long, not for a whole epoch.
SECONDS_A_TURN = 0.5

Epoch = Callable[[], Iterable[tuple[Any, ...]]]


@dataclass
class Result:
    """One job: a figure for each contender, None for one that is not installed.

    The report compares rates by itself. Other kinds of figure bring their own `ratios`.
    """

    title: str
    figures: dict[str, float | None]
    unit: str = "examples/s"
    ratios: dict[str, float] = field(default_factory=dict)

    def _measured(self, *starts: str) -> dict[str, float]:
        figures = self.figures.items()
        return {name: own for name, own in figures if own is not None and name.startswith(starts)}

    @property
    def ours(self) -> dict[str, float]:
        return self._measured(OURS)

    @property
    def limit(self) -> tuple[str, float] | None:
        limits = self._measured(LIMIT).items()
        return next(((name.removeprefix(LIMIT), rate) for name, rate in limits), None)

    @property
    def best_peer(self) -> tuple[str, float] | None:
        peers = self._measured("").items() - self._measured(OURS, LIMIT).items()
        return max(peers, key=lambda peer: peer[1], default=None)

    @property
    def is_rate(self) -> bool:
        return self.unit.endswith("/s") and bool(self.ours)


def results_of(job: Callable[..., Iterator[Result]], folder: Path, scale: float) -> list[Result]:
    return list(job(folder, scale))


def prepared(makers: Mapping[str, Callable[[], Any]]) -> dict[str, Any]:
    """Set each contender up; one whose package is missing becomes None."""
    contenders = dict.fromkeys(makers)
    for name, make in makers.items():
        with contextlib.suppress(ModuleNotFoundError):
            contenders[name] = make()
    return contenders


def best_of(
    turns: Mapping[str, Callable[[], float] | None], rounds: int = ROUNDS
) -> dict[str, float | None]:
    """Take turns, so that a slow spell of the machine hits all alike, and keep each one's best."""
    best: dict[str, float | None] = dict.fromkeys(turns)
    for _ in range(rounds):
        for name, turn in turns.items():
            if turn is not None:
                best[name] = max(best[name] or 0.0, turn())
    return best


def for_a_turn(epoch: Epoch, seconds: float = SECONDS_A_TURN) -> Iterator[tuple[Any, ...]]:
    end = time.perf_counter() + seconds
    for batch in epoch():
        yield batch
        if time.perf_counter() > end:
            return


def read_rate(epoch: Epoch, seconds: float = SECONDS_A_TURN) -> float:
    start = time.perf_counter()
    count = sum(len(batch[-1]) for batch in for_a_turn(epoch, seconds))
    return count / (time.perf_counter() - start)


def race(
    epochs: Mapping[str, Epoch | None], check: Callable[[Any, Any], bool], count: int
) -> dict[str, float | None]:
    """Check, then time, readers whose batches end with each example's row number."""
    for name, epoch in epochs.items():
        if epoch is None:
            continue
        seen: list[int] = []
        for batch in epoch():
            if not check(batch[0], batch[-1]):
                raise AssertionError(f"{name} gives wrong values.")
            seen.extend(batch[-1].tolist())
        if sorted(seen) != list(range(count)):
            raise AssertionError(f"{name} does not give each row once.")
    return best_of({n: e and (lambda e=e: read_rate(e)) for n, e in epochs.items()})


def files_of(path: Path) -> list[Path]:
    return [file for file in (path, *path.rglob("*")) if file.is_file()]


def sync(path: Path, evict: bool = False) -> None:
    """Put a file or folder on disk, and if `evict`, out of the page cache."""
    for file in files_of(path):
        with open(file, "rb") as handle:
            os.fsync(handle.fileno())
            if evict:
                os.posix_fadvise(handle.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def remove(path: Path) -> None:
    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
