"""Resets the state of stateful functions when their stream starts again."""

import contextlib
import itertools
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from types import CodeType
from typing import Any

from fuel_stream.fingerprint.scopes import MISSING
from fuel_stream.watching.memory import Spot, is_same

_order = itertools.count()
# A stream is often dropped after a peek or a save, and built again around the same function.
_recent: "deque[Changes]" = deque(maxlen=16)


class Changes:
    """The spots that one stage's code has changed, each with what it held before."""

    def __init__(self) -> None:
        self._before: dict[Any, tuple[Spot, Any]] = {}
        # The last glance at some spots and the last reading of all, which tell the user's edits.
        self.glance: tuple[Sequence[Spot], list[Any]] = (), []
        self.reading: tuple[Sequence[Spot], list[Any]] = (), []
        self.order = 0
        self.code: frozenset[CodeType] = frozenset()
        self.progress: Any = None
        # A digest of the datasets that were being read, outside a save.
        self.data: str | None = None
        # What identifies each save that has read the stage.
        self.saves: set[str] = set()
        # Whether more than the first item has changed them, or the user has said that it would.
        self.is_memory = False
        # Whether what the first item set is a model or the like, which is slow to load again.
        self.holds_library_object = False

    def __bool__(self) -> bool:
        return bool(self._before)

    def __contains__(self, spot: Spot) -> bool:
        return spot.place in self._before

    def add(self, changed: list[Spot], spots: Sequence[Spot], before: list[Any]) -> None:
        if new := {spot.place for spot in changed if spot not in self}:
            if not self._before:
                self.order = next(_order)
                _recent.append(self)
            for spot, old in zip(spots, before, strict=True):
                if spot.place in new:
                    self._before[spot.place] = spot, MISSING if self._has_added(spot) else old

    def _has_added(self, spot: Spot) -> bool:
        """Check for an attribute that the code has added to its object."""
        holder, name = spot.place
        _, names = self._before.get((holder, None), (None, None))
        return name is not None and isinstance(names, frozenset) and name not in names

    @property
    def label(self) -> str:
        return next(iter(self._before.values()))[0].label

    @property
    def is_peek(self) -> bool:
        return bool(self.progress) and not (
            self.saves or self.progress.epoch or self.progress.ended
        )

    @property
    def is_undone(self) -> bool:
        return all(is_same(old, spot.read()) for spot, old in self._before.values())

    @property
    def is_edited(self) -> bool:
        """Whether anyone else has since changed these spots, or a mode that a memory may obey."""
        glances, readings = (zip(*pair, strict=True) for pair in (self.glance, self.reading))
        return any(s in self and not is_same(old, s.glance()) for s, old in glances) or (  # type: ignore[misc]
            self.is_memory and any(s not in self and not is_same(v, s.read()) for s, v in readings)
        )

    @property
    def can_be_undone(self) -> bool:
        is_loaded = self.holds_library_object and not self.is_memory
        return not is_loaded and all(spot.write for spot, _ in self._before.values())

    def undo(self) -> Callable[[], None]:
        """Put the spots back, and give a function that makes the changes again."""
        now = [(spot, spot.read()) for spot, _ in self._before.values()]
        _write(self._before.values())
        return lambda: _write(now)


def _write(states: Iterable[tuple[Spot, Any]]) -> None:
    for spot, state in states:
        if spot.write is not None and not is_same(state, spot.read()):
            spot.write(state)


def _concerns(changes: Changes, watch: Any) -> bool:
    """Check whether another stage has left a memory that this one must not start with."""
    shared = [spot for spot in watch.memory.spots if spot in changes]
    if changes.code != watch.changes.code:
        # A variable that has been assigned is more likely a model that has been loaded.
        shared = [spot for spot in shared if spot.is_written and spot.place[1] is None]
        shared = shared if changes.is_peek and not changes.holds_library_object else []
    # What has been learned from other data stays, as a vocabulary must.
    return bool(shared) and (not changes.is_peek or changes.data in (None, watch.data_digest()))


class Undoing:
    """Resets the state of some stages. That can be reversed until it is confirmed."""

    def __init__(self, watches: Sequence[Any]) -> None:
        self._watches = watches
        self._redos: list[Callable[[], object]] = []
        self._error: Exception | None = None
        self._left_over: set[Any] = set()

    def undo(self, saves: Collection[str] = ()) -> "Undoing":
        """Undo the stages' own changes, and those of a peek at their data or of such `saves`."""
        owners = {id(watch.changes): (watch.changes, watch) for watch in self._watches}
        for changes in list(_recent):
            if changes.is_peek or not changes.saves.isdisjoint(saves):
                for watch in self._watches:
                    if id(changes) not in owners and _concerns(changes, watch):
                        owners[id(changes)] = changes, watch
        for changes, watch in sorted(owners.values(), key=lambda pair: -pair[0].order):
            if changes.is_undone:
                continue
            if changes.code != watch.changes.code and changes is not watch.changes:
                # Other code may have been meant to prepare this memory, or be an older draft.
                if watch.is_judged or getattr(watch.stage, "stateful", None):
                    self._error = (
                        self._error if changes.is_edited else watch.left_over_error(changes.label)
                    )
            elif changes.can_be_undone and not changes.is_edited:
                self._redos.append(changes.undo())
            elif changes is not watch.changes and changes.is_peek and changes.is_edited:
                continue  # The user has gone on to use what that read has learned.
            elif changes.is_memory and (watch.is_judged or hasattr(watch.stage, "stateful")):
                self._error = watch.left_over_error(changes.label)
            elif not changes.is_edited:
                self._left_over.add(watch)
        return self

    def redo(self) -> None:
        while self._redos:
            self._redos.pop()()

    def confirm(self) -> None:
        """Let the stages start again, or raise if what they remember could not be put back."""
        if self._error is not None:
            self.redo()
            raise self._error
        self._redos.clear()
        for watch in self._watches:
            watch.restart(has_left_overs=watch in self._left_over)


@contextlib.contextmanager
def undone(watches: Sequence[Any]) -> Iterator[None]:
    """Put back what new stages remember within a block, as far as that is possible."""
    try:
        yield
    finally:
        for changes in sorted((watch.changes for watch in watches), key=lambda c: -c.order):
            if changes.can_be_undone:
                changes.undo()
