"""Keeping the ranks of a job in the same epoch and step, without communication between them."""

import logging
from collections.abc import Iterator
from typing import Any

from fuel_stream.pytorch import trainers
from fuel_stream.pytorch.epoch_counter import PassLength, SharedEpochCounter
from fuel_stream.samplers.distributed import job_size
from fuel_stream.streams.epochs import shuffles
from fuel_stream.streams.iterator import DataIterator
from fuel_stream.streams.stage import Stage, stages
from fuel_stream.transformers import Filter, FlatMapping, Repeat, Shuffle, SkipErrors, Take

logger = logging.getLogger(__name__)

# If a pass ends this early, one rank may only have been inspecting the data.
_BRIEF_STEPS = 32


def initial_length(stream: Stage, epochs: SharedEpochCounter, in_workers: bool) -> PassLength:
    """Give the length that a new pass counts as until more of it is read."""
    if trainers.count_ranks(stream) == 1 or trainers.is_lightning_evaluating():
        return PassLength.LONG
    # Workers cannot see how much the loop takes. And a loop that takes one step from each pass
    # must not get the same batch for ever.
    last = epochs.last_pass()
    return PassLength.BRIEF if in_workers or (last and last.length) else PassLength.PEEK


def is_only_peeked_at(stream: Stage) -> bool:
    """Tell whether a stream is on several ranks and at most one item has ever been read."""
    progress = stream.stage_progress
    is_barely_read = progress and not (progress.epoch or progress.ended or progress.position > 1)
    return bool(is_barely_read) and trainers.count_ranks(stream) > 1


def track_length(
    items: Iterator[Any],
    iterator: DataIterator,
    epochs: SharedEpochCounter,
    num_items: int | None,
    step: int,
) -> Iterator[Any]:
    """Pass on the items, and record the pass's length. `step` items make one batch."""
    epoch = iterator.stage_progress.epoch
    for count, item in enumerate(items):
        if count == step:
            epochs.extend(epoch, PassLength.BRIEF)
        # Trainers stop at the last item, without asking for another.
        if count == _BRIEF_STEPS * step or iterator.position == num_items:
            epochs.extend(epoch, PassLength.LONG)
        yield item


def warn_of_brief_pass(epoch: int) -> None:
    logger.warning(
        "The last pass was left early, and this rank goes on to epoch %d. If not every rank did "
        "the same, their shares now overlap. Call set_epoch(epoch) before each pass.",
        epoch,
    )


def check_shared(stream: Stage, should_warn: bool) -> None:
    """Refuse a shuffled stream that gives every process of a job the same batches."""
    if (size := job_size()) > 1 and trainers.count_ranks(stream) == 1:
        message = (
            f"The job has {size} processes, but {stream.stage_title} has no ranks, so each that "
            "builds it alike gets the same batches. To give each its share, pass rank=None and "
            "world_size=None to stream(). If this is meant, pass replicated=True to TorchStream."
        )
        if any(isinstance(s, Shuffle) or shuffles(s.iteration_scheme) for s in stages(stream)):
            raise ValueError(message)
        if should_warn:
            logger.warning(message)


def _uneven_stage(stage: Stage, has_ended: bool) -> Stage | None:
    """Find a stage that lets the data decide how many steps a rank takes."""
    if isinstance(stage, Repeat) and stage.epochs is None:
        return None
    # Until the pass ends, a `Take` is trusted to find its items.
    if isinstance(stage, Take):
        progress = stage.stage_progress
        if not (has_ended and progress and progress.ended and progress.position < stage.count):
            return None
    if isinstance(stage, Filter | FlatMapping | SkipErrors):
        return stage if trainers.count_ranks(stage) > 1 else None
    return next(filter(None, (_uneven_stage(s, has_ended) for s in stage.stage_inputs())), None)


def check_even(stream: Stage, *, has_ended: bool = False) -> None:
    """Refuse a stream on which one rank may stop early, and leave the others waiting for it."""
    if (stage := _uneven_stage(stream, has_ended)) is not None:
        raise ValueError(
            f"{stage.stage_title} may leave the ranks with different numbers of steps, and the job "
            "would then hang. Save its result and train from the store, or fix the steps with "
            ".pipe(Repeat).pipe(Take, steps). If your loop copes, pass uneven=True to TorchStream."
        )
