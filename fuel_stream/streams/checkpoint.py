"""States: an iterator's cursor, with what is needed to tell that it fits a chain."""

import hashlib
import json
import logging
from collections.abc import Mapping
from typing import Any, TypeAlias

from fuel_stream.streams.epochs import has_one_place, present_state, repeats_itself
from fuel_stream.streams.ranks import check_ranks, ranks_state
from fuel_stream.streams.stage import Kind, Progress, Stage, stages

# Users filter by this name, which the manual gives.
logger = logging.getLogger("fuel_stream.checkpoint")

Cursor: TypeAlias = dict[str, Any]

_STATE_VERSION = 1


def advanced(cursor: Cursor, items: int) -> Cursor:
    """Give a cursor `items` further on, which is reached by reading and discarding them."""
    return {**cursor, "skip": cursor.get("skip", 0) + items} if items else cursor


def _signature(stream: Stage) -> list[list[str]]:
    """Identify a chain by its stages, their arguments and their seeds: [name, digest] each."""
    from fuel_stream.fingerprint import describe

    signature = []
    for stage in stages(stream):
        if stage.stage_kind is Kind.PASS_THROUGH:
            continue
        if stage.stage_digest is None:
            first = stage.first_epoch or present_state(stage)
            seeds = [first.generator_states, first.scheme_state]
            facts = json.dumps([describe(stage, deep=False).facts, seeds], sort_keys=True)
            stage.stage_digest = hashlib.sha256(facts.encode()).hexdigest()[:16]
        signature.append([stage.stage_name, stage.stage_digest])
    return signature


def state_of(stream: Stage, cursor: Cursor) -> dict[str, Any]:
    return {
        "version": _STATE_VERSION,
        "pipeline": _signature(stream),
        **ranks_state(stream),
        "cursor": cursor,
    }


def check_place(stream: Stage, progress: Progress) -> None:
    """Refuse to take a state of an epoch that the stream has left behind."""
    is_shared = has_one_place(stream) or not stream.stage_kind.seeks
    if stream.epoch_progress is not progress and is_shared:
        raise ValueError(
            f"{stream.stage_name} has been started again since this iterator was made, so the "
            "iterator's place is lost. Take the state first, or build a second stream."
        )


def check_state(stream: Stage, state: Mapping[str, Any]) -> None:
    """Refuse a state that does not tell where this chain stands."""
    if not isinstance(state, Mapping) or not {"version", "pipeline", "cursor"} <= set(state):
        raise ValueError("load_state_dict needs what an epoch iterator's state_dict() returned.")
    if state["version"] != _STATE_VERSION:
        raise ValueError("The state comes from a newer fuel_stream: upgrade to load it.")
    theirs, ours = state["pipeline"], _signature(stream)
    their_names, our_names = [name for name, _ in theirs], [name for name, _ in ours]
    if their_names != our_names:
        raise ValueError(
            f"The state comes from another pipeline, {' > '.join(their_names)}; this one is "
            f"{' > '.join(our_names)}. Build the stream as it was when the state was taken."
        )
    for (name, their_digest), (_, our_digest) in zip(theirs, ours, strict=True):
        if their_digest != our_digest:
            raise ValueError(
                f"The state comes from another pipeline: {name} had another seed, or other "
                "arguments or data. Build the stream as it was when the state was taken."
            )
    check_ranks(stream, state)


def warn_of_lost_item(item: int) -> None:
    logger.warning(
        "This state is taken after reading item %d failed or was interrupted, so restoring "
        "it may skip that item. Take states between items to lose none.",
        item,
    )


def warn_of_memory(stream: Stage) -> None:
    if names := [stage.stage_name for stage in stages(stream) if not repeats_itself(stage)]:
        logger.warning(
            "The stream has already run, and only random generators can be put back in %s. If "
            "anything else is remembered between epochs, load the state into a newly built stream.",
            ", ".join(names),
        )
