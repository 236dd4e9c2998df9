"""Moving a copy of a stream to a later epoch, when other processes have read the earlier ones."""

import json
import zlib
from collections import deque

from fuel_stream.core import borrowing
from fuel_stream.core.randomness import keyed_rng
from fuel_stream.streams import AbstractDataStream
from fuel_stream.streams.epochs import repeats_itself, rewind
from fuel_stream.streams.iterator import DataIterator, start_epoch
from fuel_stream.streams.stage import Stage, stages


def next_epoch_of(stream: Stage) -> int:
    return 0 if stream.stage_progress is None else stream.stage_progress.epoch + 1


def rewind_if_past(stream: Stage, epoch: int, repeats: int) -> None:
    if next_epoch_of(stream) > epoch or 0 < repeats < count_repeats(repeated_inputs(stream)):
        rewind(stream)


def catch_up(stream: AbstractDataStream, epoch: int) -> None:
    """Read the epochs before this one, if it depends on them."""
    carried = [stage.carried_state() for stage in stages(stream)]
    depends_on_past = any(each.generators or each.is_endless for each in carried)
    if depends_on_past or not all(map(repeats_itself, stages(stream))):
        for _ in range(next_epoch_of(stream), epoch):
            deque(stream, maxlen=0)


def start_at(stream: AbstractDataStream, epoch: int, repeats: int = 0) -> DataIterator:
    """Start an epoch, skipping those before it and `repeats` epochs of each repeated input."""
    _skip_epochs(stream, epoch)
    for repeated in repeated_inputs(stream):
        _skip_epochs(repeated, repeats)
    return iter(stream)


def _skip_epochs(stream: Stage, count: int) -> None:
    if next_epoch_of(stream) < count:
        # Advance every stage, since some start their input only when they first read it.
        for stage in reversed(stages(stream)):
            for _ in range(next_epoch_of(stage), count):
                start_epoch(stage)


def repeated_inputs(stream: Stage) -> list[Stage]:
    """List the streams that an endless `Repeat` reads."""
    return [each.stage_inputs()[0] for each in stages(stream) if each.carried_state().is_endless]


def count_repeats(repeated: list[Stage]) -> int:
    """Count the epochs that the inputs of an endless `Repeat` have started."""
    return max(map(next_epoch_of, repeated), default=0)


def reseed(stream: AbstractDataStream, epoch: int) -> bool:
    """Seed the stages' own generators for this epoch, and tell whether there are any.

    Each epoch's workers get a fresh copy of the generators, so they would otherwise repeat draws.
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
