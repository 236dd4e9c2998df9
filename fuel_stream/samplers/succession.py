"""Gives an unseeded stream that is rebuilt for each epoch the next order, not the first again."""

import weakref
from collections.abc import Callable
from typing import Any


class _Tally:
    """The epochs that one dataset's unseeded streams have finished."""

    def __init__(self) -> None:
        # By (rank, world size), since one process may read several ranks' shares.
        self.finished: dict[tuple[int, int], int] = {}
        # Brings `finished` up to date with what a loader's workers have read.
        self.catch_up: Callable[[], None] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {"finished": self.finished, "catch_up": None}


# By the dataset's id. As an attribute, a tally would be copied and watched with the dataset.
_tallies: dict[int, _Tally] = {}


class Succession:
    """Chooses one unseeded sampler's first epoch, from those that its dataset has finished."""

    # The epoch whose order comes first, if a state, a save or a trainer has chosen it.
    chosen: int | None = None

    def __init__(self, dataset: object) -> None:
        if id(dataset) not in _tallies:
            _tallies[id(dataset)] = _Tally()
            weakref.finalize(dataset, _tallies.pop, id(dataset), None)
        self._tally = _tallies[id(dataset)]
        if self._tally.catch_up is not None:
            self._tally.catch_up()
        self._before = dict(self._tally.finished)

    def first_order(self, rank: int, world_size: int) -> int:
        if self.chosen is not None:
            return self.chosen
        finished = self._before.get((rank, world_size), 0)
        if finished and world_size > 1:
            raise ValueError(
                "This dataset has been shuffled for several ranks before, and a new stream would "
                "repeat that order. Build the stream once, before the loop over epochs, or pass "
                "seed=epoch."
            )
        return finished

    def note_finished(self, rank: int, world_size: int, epochs: int) -> None:
        finished, share = self._tally.finished, (rank, world_size)
        first = self._before.get(share, 0) if self.chosen is None else self.chosen
        finished[share] = max(finished.get(share, 0), first + epochs)

    @property
    def first_alone(self) -> int:
        """The first order, if there is only one rank."""
        return self._before.get((0, 1), 0) if self.chosen is None else self.chosen

    def choose(self, order: int) -> bool:
        """Fix the first order, and tell whether it may have been another."""
        before, self.chosen = self.first_alone, order
        return before != order

    def leave(self) -> None:
        """Give the orders of the dataset's first stream, and count no epoch."""
        self.chosen, self._tally = 0, _Tally()

    def follow(self, catch_up: Callable[[], None]) -> None:
        """Have a function note the finished epochs before the next stream is built."""
        self._tally.catch_up = catch_up
