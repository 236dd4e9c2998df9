"""Passing over epochs and items that other processes take care of."""

import contextlib
import json
import zlib
from collections import deque
from typing import Any

from fuel_stream.core import borrowing
from fuel_stream.core.randomness import keyed_rng
from fuel_stream.streams import AbstractDataStream, placement
from fuel_stream.streams.epochs import repeats_itself, rewind
from fuel_stream.streams.iterator import DataIterator, start_epoch
from fuel_stream.streams.stage import Kind, Stage, stages, watch_of, watches
from fuel_stream.watching.watch import Watch


def next_epoch_of(stream: Stage) -> int:
    return 0 if stream.stage_progress is None else stream.stage_progress.epoch + 1


def go_back_before(stream: Stage, epoch: int, reach: int) -> None:
    if next_epoch_of(stream) > epoch or 0 < reach < reach_of(repeated_inputs(stream)):
        rewind(stream)


def catch_up(stream: AbstractDataStream, epoch: int) -> None:
    """Read the epochs before this one, if it depends on them."""
    carried = [stage.carried_state() for stage in stages(stream)]
    carries_on = any(each.generators or each.is_endless for each in carried)
    if carries_on or not all(map(repeats_itself, stages(stream))):
        for _ in range(next_epoch_of(stream), epoch):
            deque(stream, maxlen=0)


def start_at(stream: AbstractDataStream, epoch: int, reach: int = 0) -> DataIterator:
    """Start an epoch, having started and left any before it, and `reach` of each repeated input."""
    _leave_epochs(stream, epoch)
    for repeated in repeated_inputs(stream):
        _leave_epochs(repeated, reach)
    return iter(stream)


def _leave_epochs(stream: Stage, count: int) -> None:
    if next_epoch_of(stream) < count:
        # Each by itself, since a stage may start its upstream only on reaching it.
        for stage in reversed(stages(stream)):
            for _ in range(next_epoch_of(stage), count):
                start_epoch(stage)


def repeated_inputs(stream: Stage) -> list[Stage]:
    """List the streams that an endless `Repeat` reads."""
    return [each.stage_inputs()[0] for each in stages(stream) if each.carried_state().is_endless]


def reach_of(repeated: list[Stage]) -> int:
    return max(map(next_epoch_of, repeated), default=0)


def reseed(stream: AbstractDataStream, epoch: int) -> bool:
    """Move the stages' own generators to a place that depends on the epoch; tell if there are any.

    What a worker draws is lost with it, so they would otherwise give the same in every epoch.
    """
    firsts = [
        stage.first_epoch_state for stage in stages(stream) if stage.first_epoch_state is not None
    ]
    for start in firsts:
        for generator, first in zip(start.generators, start.generator_states, strict=True):
            key = zlib.crc32(json.dumps(first, sort_keys=True).encode())
            seed = int(keyed_rng(key, 0, epoch).integers(2**32))
            borrowing.reseed(generator, seed)
    return any(start.generators for start in firsts)


def skippable_stages(stream: AbstractDataStream) -> int:
    """Count the last stages that need not compute an item for it to be passed over."""
    sections = placement.place(stream).sections
    is_last = sections and sections[-1][-1] is stream and stream.stage_kind is Kind.MAP
    return len(sections[-1]) if is_last else 0


def why_not_shared(stream: AbstractDataStream) -> str | None:
    """Say why workers cannot take turns at the stream's items, if they cannot."""
    for stage in stages(stream):
        if not repeats_itself(stage):
            return f"{stage.stage_title} may not give the same items in each"
    return (
        None if skippable_stages(stream) else f"each would have to run all of {stream.stage_title}"
    )


class Turns:
    """Computes some of an epoch's items, and passes over the others."""

    def __init__(self, iterator: DataIterator) -> None:
        self._iterator, self._watches = iterator, watches(iterator.data_stream)
        for watch in self._watches:
            # The loader seeds each of its workers by itself, so they repeat no draw.
            watch.sees_draws = False
        # The last stages that compute nothing of an item that is passed over, and their watches.
        self._count: int | None = None
        self._passed_over: list[Watch] = []

    def _settle(self) -> None:
        # Every worker computes the first items, so that all know if a function remembers them.
        if self._count is None and not any(watch.is_on_trial for watch in self._watches):
            stream = self._iterator.data_stream
            self._count = skippable_stages(stream)
            self._passed_over = list(
                filter(None, map(watch_of, stages(stream)[::-1][: self._count]))
            )

    def take(self) -> Any:
        self._settle()
        item = next(self._iterator)
        for watch in self._passed_over:
            if watch.is_stateful:
                raise watch.missed_items_error()
        return item

    def skip(self) -> None:
        """Pass over one item, or raise `StopIteration`."""
        self._settle()
        if not self._count:
            next(self._iterator)
        elif not self._iterator.skip(1, self._count):
            raise StopIteration


def skip_to(iterator: DataIterator, position: int) -> None:
    """Pass over the items before a position, or all that are left."""
    skip = Turns(iterator).skip
    with contextlib.suppress(StopIteration):
        while iterator.position < position:
            skip()
