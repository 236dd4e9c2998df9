"""How loader workers take turns at a stream's items, each skipping those of the others."""

import contextlib
from typing import Any

from fuel_stream.streams import AbstractDataStream, placement
from fuel_stream.streams.epochs import repeats_itself
from fuel_stream.streams.iterator import DataIterator
from fuel_stream.streams.stage import Kind, stages, watch_of, watches
from fuel_stream.watching.watch import Watch


def _skippable_stages(stream: AbstractDataStream) -> int:
    """Count the last stages that need not compute an item that is skipped."""
    sections = placement.place(stream).sections
    is_last = sections and sections[-1][-1] is stream and stream.stage_kind is Kind.MAP
    return len(sections[-1]) if is_last else 0


def why_not_shared(stream: AbstractDataStream) -> str | None:
    """Say why workers cannot take turns at the stream's items, if they cannot."""
    for stage in stages(stream):
        if not repeats_itself(stage):
            return f"{stage.stage_title} may not give the same items in each"
    return (
        None if _skippable_stages(stream) else f"each would have to run all of {stream.stage_title}"
    )


class Turns:
    """Computes some of an epoch's items, and skips the others."""

    def __init__(self, iterator: DataIterator) -> None:
        self._iterator, self._watches = iterator, watches(iterator.data_stream)
        for watch in self._watches:
            # The loader seeds each of its workers by itself, so they repeat no draw.
            watch.sees_draws = False
        # The last stages that compute nothing of an item that is skipped, and their watches.
        self._count: int | None = None
        self._skipped_watches: list[Watch] = []

    def _find_skippable(self) -> None:
        # Every worker computes the first items, so that all know if a function remembers them.
        if self._count is None and not any(watch.is_on_trial for watch in self._watches):
            stream = self._iterator.data_stream
            self._count = _skippable_stages(stream)
            self._skipped_watches = list(
                filter(None, map(watch_of, stages(stream)[::-1][: self._count]))
            )

    def take(self) -> Any:
        self._find_skippable()
        item = next(self._iterator)
        for watch in self._skipped_watches:
            if watch.is_stateful:
                raise watch.missed_items_error()
        return item

    def skip(self) -> None:
        """Skip one item, or raise `StopIteration`."""
        self._find_skippable()
        if not self._count:
            next(self._iterator)
        elif not self._iterator.skip(1, self._count):
            raise StopIteration


def skip_to(iterator: DataIterator, position: int) -> None:
    """Skip the items before a position, or all that are left."""
    skip = Turns(iterator).skip
    with contextlib.suppress(StopIteration):
        while iterator.position < position:
            skip()
