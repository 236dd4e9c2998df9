"""Which global random generators a stage draws from while it computes one item."""

import random
import sys
import threading
from typing import Any

from fuel_stream.core.borrowing import global_states


class Draws:
    """The global generators that have moved during one item, less the moves of earlier stages."""

    # The innermost that is open in each thread.
    open = threading.local()

    def __init__(self, *, is_in_server: bool = False) -> None:
        # A server that runs us in one of its threads, as Dask's does, draws jitter from `random`.
        self._profile = sys.getprofile()
        self._is_traced = is_in_server and self._profile in (None, Draws._trace)

    @staticmethod
    def _trace(frame: Any, event: str, function: Any) -> None:
        if event == "c_call" and function in (random.random, random.getrandbits):
            # A draw is the innermost stage's.
            Draws.open.draws._has_called_random = True

    def __enter__(self) -> "Draws":
        self.names: list[str] = []
        self._has_called_random = False
        self._states = global_states()
        self._outer: Draws | None = getattr(self.open, "draws", None)
        if self._outer is not None:
            self._outer._move_to(self._states)
        self.open.draws = self
        if self._is_traced:
            sys.setprofile(Draws._trace)
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_traced:
            sys.setprofile(self._profile)
        self._move_to(global_states())
        if self._is_traced and not self._has_called_random:
            self.names = [name for name in self.names if name != "random"]
        self.open.draws = self._outer
        if self._outer is not None:
            self._outer._states = self._states

    def _move_to(self, states: dict[str, Any]) -> None:
        self.names += [name for name, old in self._states.items() if old != states[name]]
        self._states = states
