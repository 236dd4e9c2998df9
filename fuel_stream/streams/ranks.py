"""A chain's rank, its random draws, and checks on a change of world size or batch size."""

import copy
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from fuel_stream.core.item_seeds import item_rng
from fuel_stream.samplers import DistributedSampler, Sampler
from fuel_stream.schemes import (
    ConcatenatedScheme,
    ConstantScheme,
    IterationScheme,
    SequentialScheme,
    ShuffledScheme,
)
from fuel_stream.streams.epochs import can_seek, progress_of
from fuel_stream.streams.stage import Kind, Stage, stages

# After each item of these, every rank has read equally many items and holds none.
_IN_STEP = (Kind.MAP, Kind.BATCH, Kind.PASS_THROUGH)


def _rank_of(stream: Stage) -> int:
    return max(rank for _, rank in _shares(stream))


def world_size_of(stream: Stage) -> int:
    return max(size for size, _ in _shares(stream))


def stage_key(stage: Stage) -> tuple[int, int]:
    """Give a seeded stage's number in its chain, and the rank that it reads for."""
    if stage.stage_key is None:
        # Counting only seeded stages keeps the draws the same when a plain stage is put in.
        number = sum(earlier.stage_seed is not None for earlier in stages(stage))
        stage.stage_key = number, _rank_of(stage)
    return stage.stage_key


def stage_rng(stage: Stage, position: int, *, by_rank: bool = True) -> "np.random.Generator":
    """Make the generator for one position in the current epoch of a stage that has a seed."""
    return stage_rngs(stage, by_rank=by_rank)(position)


def stage_rngs(stage: Stage, *, by_rank: bool = True) -> Callable[[int], np.random.Generator]:
    (number, rank), seed = stage_key(stage), stage.stage_seed
    assert seed is not None
    return partial(item_rng, seed, number, progress_of(stage).epoch, rank if by_rank else 0)


def ranks_state(stream: Stage) -> dict[str, Any]:
    """Give a state's world sizes, and its rank if other ranks cannot use that state."""
    state: dict[str, Any] = {"world_sizes": [size for size, _ in _shares(stream)]}
    if max(state["world_sizes"]) > 1 and _uneven_stage(stream):
        state["rank"] = _rank_of(stream)
    return state


def check_ranks(stream: Stage, state: Mapping[str, Any]) -> None:
    """Refuse a state that does not tell where this rank stands."""
    ours = ranks_state(stream)
    if state.get("world_sizes") != ours["world_sizes"]:
        _check_resizable(stages(stream), state, "number of ranks")
    elif state.get("rank") != ours.get("rank") and not _is_between_epochs(state):
        raise ValueError(
            f"The state comes from rank {state.get('rank')}, and this is rank {_rank_of(stream)}. "
            f"Behind {_uneven_stage(stream)}, each rank stands at a place of its own: save a "
            "state for each, or take it between epochs."
        )


def batch_options(stage: Stage) -> dict[str, int]:
    """Give the attributes of a stage's scheme that may change when an epoch is restored."""
    scheme: Any = stage.iteration_scheme
    if isinstance(scheme, Sampler):
        return scheme._batch_options()
    # The position of these schemes counts examples, so their batch size may change.
    is_endless = type(scheme) is ConstantScheme and scheme.stated_counts() == (None, None)
    is_batch = is_endless and stage.stage_kind is Kind.BATCH
    is_free = is_batch or type(scheme) in (SequentialScheme, ShuffledScheme)
    return {"batch_size": scheme.batch_size} if is_free else {}


def with_batch_options(stage: Stage, options: Mapping[str, int]) -> Stage | None:
    """Copy a stage as it would be with another batch size; None if `options` give no other."""
    ours = batch_options(stage)
    if ours.keys() != options.keys() or ours.get("batch_size") == options.get("batch_size"):
        return None
    twin = copy.copy(stage)
    scheme = twin.iteration_scheme = copy.copy(stage.iteration_scheme)
    while scheme is not None:
        own = vars(scheme)
        own.update({name: options[name] for name in options.keys() & own.keys()})
        if (scheme := own.get("sampler")) is not None:
            scheme = own["sampler"] = copy.copy(scheme)
    return twin


def check_batch_size(stream: Stage, changed: Stage, state: Mapping[str, Any]) -> None:
    """Refuse a state in which one stage had another batch size, if a later one counts on that."""
    later = [stage for stage in stages(stream) if any(s is changed for s in stages(stage))]
    _check_resizable(later, state, "batch size")


def _is_between_epochs(state: Mapping[str, Any]) -> bool:
    cursor = state["cursor"]
    return bool(cursor["ended"] or not (cursor["position"] or cursor.get("skip")))


def _shares(stream: Stage) -> list[tuple[int, int]]:
    return [_share(stage.iteration_scheme) for stage in stages(stream) if not stage.stage_inputs()]


def _share(value: Any) -> tuple[int, int]:
    """Give the world size and the rank of a scheme, or of any scheme inside it."""
    if isinstance(value, list) and value and isinstance(value[0], IterationScheme):
        return max(map(_share, value))
    if isinstance(value, DistributedSampler):
        return value.world_size, value.rank
    inner = list(vars(value).values()) if isinstance(value, IterationScheme) else ()
    return max(map(_share, inner), default=(1, 0))


def _uneven_stage(stage: Stage) -> str | None:
    """Name a stage whose place upstream, after so many items, may differ between ranks."""
    kind = stage.stage_kind
    if not kind.seeks:
        return None  # A replay counts the items delivered, on whichever rank it runs.
    if kind in (Kind.FILTER, Kind.SPLIT):
        return stage.stage_title
    return next(filter(None, map(_uneven_stage, stage.stage_inputs())), None)


def _check_resizable(chain: list[Stage], state: Mapping[str, Any], what: str) -> None:
    """Refuse a new world size or batch size, unless one rank's state tells what all have seen."""
    if state["cursor"].get("skip"):
        raise ValueError(
            f"The state comes from another {what}, and was taken inside an item or after an error. "
            f"Restore it with the {what} that it had, and take a new state from that."
        )
    for stage in chain:
        is_replayed = stage.first_epoch_state is not None and stage.first_epoch_state.shares_state
        is_joined = isinstance(stage.iteration_scheme, ConcatenatedScheme)
        seeks = can_seek(stage) and not (is_replayed or is_joined)
        # Take and Repeat only count the items that pass.
        is_in_step = stage.stage_kind in _IN_STEP or getattr(stage, "_counts_steps", False)
        if not (seeks and (is_in_step or _is_between_epochs(state))):
            raise ValueError(
                f"The state comes from another {what}, which {stage.stage_title} rules out, as it "
                f"{'holds or drops items' if seeks else 'cannot seek'}. Restore it with the "
                f"{what} that it had{', or take it between epochs' if seeks else ''}."
            )
