"""Keeping the ranks of a job in one epoch, though they never ask each other."""

import logging
from collections.abc import Iterator
from typing import Any

from fuel_stream.pytorch import trainers
from fuel_stream.pytorch.epoch_counter import Extent, SharedEpochCounter
from fuel_stream.samplers.distributed import job_size
from fuel_stream.streams.iterator import DataIterator
from fuel_stream.streams.stage import Stage

logger = logging.getLogger(__name__)

# A pass that is left within so many steps may have been one rank's look at the data.
_BRIEF_STEPS = 32


def first_extent(stream: Stage, epochs: SharedEpochCounter, in_workers: bool) -> Extent:
    """Give the extent of a pass that is about to begin."""
    if trainers.count_ranks(stream) == 1 or trainers.is_lightning_evaluating():
        return Extent.LONG
    # Workers cannot see how much the loop takes. And a loop that takes one step from each pass
    # must not get the same batch for ever.
    last = epochs.last_pass()
    return Extent.BRIEF if in_workers or (last and last.extent) else Extent.PEEK


def is_only_peeked_at(stream: Stage) -> bool:
    """Tell a stream on several ranks of which at most one item has ever been read."""
    progress = stream.stage_progress
    is_barely_read = progress and not (progress.epoch or progress.ended or progress.position > 1)
    return bool(is_barely_read) and trainers.count_ranks(stream) > 1


def measured(
    items: Iterator[Any],
    iterator: DataIterator,
    epochs: SharedEpochCounter,
    length: int | None,
    step: int,
) -> Iterator[Any]:
    """Pass on the items, and note the pass's extent. `step` items make one batch."""
    epoch = iterator.stage_progress.epoch
    for count, item in enumerate(items):
        if count == step:
            epochs.extend(epoch, Extent.BRIEF)
        # Trainers stop at the last item, without asking for another.
        if count == _BRIEF_STEPS * step or iterator.position == length:
            epochs.extend(epoch, Extent.LONG)
        yield item


def warn_of_brief_pass(epoch: int) -> None:
    logger.warning(
        "The last pass was left early, and this rank goes on to epoch %d. If not every rank did "
        "the same, their shares now overlap. Call set_epoch(epoch) before each pass.",
        epoch,
    )


def warn_if_unshared(stream: Stage) -> None:
    if (size := job_size()) > 1 and trainers.count_ranks(stream) == 1:
        logger.warning(
            "The job has %d processes, but %s has no ranks, so each that builds it alike gets the "
            "same batches. To give each its share, pass rank=None and world_size=None to stream().",
            size,
            stream.stage_title,
        )
