"""States: an iterator's cursor, with what is needed to tell that it fits a chain."""

import hashlib
import json
import logging
from collections.abc import Mapping
from typing import Any, TypeAlias

from fuel_stream.fingerprint import describe
from fuel_stream.fingerprint.sampling import sampled_digest
from fuel_stream.streams.epochs import first_orders, has_one_place, present_state, repeats_itself
from fuel_stream.streams.ranks import (
    batch_options,
    check_batch_size,
    check_ranks,
    ranks_state,
    with_batch_options,
)
from fuel_stream.streams.stage import Kind, Progress, Stage, stages

# Users filter by this name, which the manual gives.
logger = logging.getLogger("fuel_stream.checkpoint")

Cursor: TypeAlias = dict[str, Any]

# The digests in a state of version 1 hold private names and bytecode, so they cannot be compared.
_STATE_VERSION = 2
_OR = "Or pass strict=False to go on from the same position, which may repeat or miss examples."


def advanced(cursor: Cursor, items: int) -> Cursor:
    """Give a cursor `items` further on, which is reached by reading and discarding them."""
    return {**cursor, "skip": cursor.get("skip", 0) + items} if items else cursor


def _identified(stream: Stage) -> list[Stage]:
    return [stage for stage in stages(stream) if stage.stage_kind is not Kind.PASS_THROUGH]


def _digest(stage: Stage) -> str:
    first = stage.first_epoch_state or present_state(stage)
    seeds = [first.generator_states, first.scheme_state]
    facts = json.dumps([describe(stage, deep=False).facts, seeds], sort_keys=True)
    return hashlib.sha256(facts.encode()).hexdigest()[:16]


def _digests(stage: Stage) -> tuple[str, str]:
    """Identify a stage by its arguments and seeds, and by a sample of its dataset, if any."""
    if stage.stage_digest is None:
        dataset = vars(stage).get("dataset")
        stage.stage_digest = _digest(stage), "" if dataset is None else sampled_digest(dataset)
    return stage.stage_digest


def state_of(stream: Stage, cursor: Cursor) -> dict[str, Any]:
    return {
        "version": _STATE_VERSION,
        "pipeline": [[stage.stage_title, _digests(stage)[0]] for stage in _identified(stream)],
        "data": [_digests(stage)[1] for stage in _identified(stream)],
        "batching": [batch_options(stage) for stage in _identified(stream)],
        **ranks_state(stream),
        **({"first_orders": orders} if any(orders := first_orders(stream)) else {}),
        "cursor": cursor,
    }


def check_place(stream: Stage, progress: Progress) -> None:
    """Refuse to take a state of an epoch that the stream has left behind."""
    is_shared = has_one_place(stream) or not stream.stage_kind.seeks
    if stream.stage_progress is not progress and is_shared:
        raise ValueError(
            f"{stream.stage_title} has been started again since this iterator was made, so the "
            "iterator's place is lost. Take the state first, or build a second stream."
        )


def check_state(stream: Stage, state: Mapping[str, Any], strict: bool) -> None:
    """Refuse a state that does not tell where this chain stands."""
    if not isinstance(state, Mapping) or not {"version", "pipeline", "cursor"} <= set(state):
        raise ValueError("load_state_dict needs what an epoch iterator's state_dict() returned.")
    if state["version"] not in (1, _STATE_VERSION):
        raise ValueError("The state comes from a newer fuel_stream: upgrade to load it.")
    theirs, ours = state["pipeline"], _identified(stream)
    their_names, our_names = [name for name, _ in theirs], [stage.stage_title for stage in ours]
    if their_names != our_names:
        raise ValueError(
            f"The state comes from another pipeline, {' > '.join(their_names)}; this one is "
            f"{' > '.join(our_names)}. Build the stream as it was when the state was taken."
        )
    # Earlier releases' states have no batch sizes, or no digests of their data.
    batching = state.get("batching") or [{}] * len(theirs)
    samples = state.get("data") or [""] * len(theirs)
    for stage, (name, digest), options, sample in zip(ours, theirs, batching, samples, strict=True):
        twin = with_batch_options(stage, options)
        if strict and state["version"] > 1:
            if digest != (_digest(twin) if twin else _digests(stage)[0]):
                raise ValueError(
                    f"The state comes from another pipeline: {name} had another seed, or other "
                    f"arguments or data. Build the stream as it was when the state was taken. {_OR}"
                )
            if sample and sample != _digests(stage)[1]:
                raise ValueError(
                    f"The state comes from other data: the files or rows of {name} have been "
                    f"edited, replaced or reordered since. Put the data back as it was. {_OR}"
                )
        if twin:
            check_batch_size(stream, stage, state)
    check_ranks(stream, state)


def _may_remember(stage: Stage) -> bool:
    # What a function remembers is put back.
    return not repeats_itself(stage) and not hasattr(stage, "stateful")


def warn_of_memory(stream: Stage) -> None:
    if names := [stage.stage_title for stage in stages(stream) if _may_remember(stage)]:
        logger.warning(
            "The stream has already run, and only random generators can be put back in %s. If "
            "anything else is remembered between epochs, load the state into a newly built stream.",
            ", ".join(names),
        )
