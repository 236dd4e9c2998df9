"""Which rank a chain reads for, and whether a state from other ranks fits it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from fuel_stream.samplers import DistributedSampler
from fuel_stream.schemes import ConcatenatedScheme, IterationScheme
from fuel_stream.streams.epochs import scheme_seeks, stages

if TYPE_CHECKING:
    from fuel_stream.streams import AbstractDataStream


def _rank_of(stream: "AbstractDataStream") -> int:
    return max(rank for _, rank in _shares(stream))


def stage_key(stage: "AbstractDataStream") -> tuple[int, int]:
    """Give a keyed stage's number in its chain, and the rank that it reads for."""
    if "_stage_key" not in vars(stage):
        # Counting only keyed stages keeps the draws the same when a plain stage is put in.
        number = sum(earlier._is_keyed for earlier in stages(stage))
        vars(stage)["_stage_key"] = number, _rank_of(stage)
    key: tuple[int, int] = vars(stage)["_stage_key"]
    return key


def ranks_state(stream: "AbstractDataStream") -> dict[str, Any]:
    """Give what a state must say of ranks. It names its own only if it serves no other."""
    state: dict[str, Any] = {"world_sizes": [size for size, _ in _shares(stream)]}
    if max(state["world_sizes"]) > 1 and _stage_of_own_pace(stream):
        state["rank"] = _rank_of(stream)
    return state


def check_ranks(stream: "AbstractDataStream", state: Mapping[str, Any]) -> None:
    """Refuse a state that does not tell where this rank stands."""
    ours, cursor = ranks_state(stream), state["cursor"]
    is_between_epochs = cursor["ended"] or not cursor["position"]
    if state.get("world_sizes") != ours["world_sizes"]:
        _check_resizable(stream, is_between_epochs)
    elif state.get("rank") != ours.get("rank") and not is_between_epochs:
        raise ValueError(
            f"The state comes from rank {state.get('rank')}, and this is rank {_rank_of(stream)}. "
            f"Behind {_stage_of_own_pace(stream)}, each rank stands at a place of its own: save a "
            "state for each, or take it between epochs."
        )


def _shares(stream: "AbstractDataStream") -> list[tuple[int, int]]:
    return [_share(stage.iteration_scheme) for stage in stages(stream) if not stage.stage_inputs()]


def _share(value: Any) -> tuple[int, int]:
    """Give the world size and the rank of a scheme, or of any scheme inside it."""
    if isinstance(value, list) and value and isinstance(value[0], IterationScheme):
        return max(map(_share, value))
    if isinstance(value, DistributedSampler):
        return value.world_size, value.rank
    inner = vars(value).values() if isinstance(value, IterationScheme) else ()
    return max(map(_share, inner), default=(1, 0))


def _is_in_step(stage: "AbstractDataStream") -> bool:
    return stage._reads_in_step or stage._reads_one_item


def _stage_of_own_pace(stage: "AbstractDataStream") -> str | None:
    """Name a stage whose place upstream, after so many items, may differ between ranks."""
    if not stage._is_transparent:
        if not stage._seeks:
            return None  # A replay counts the items delivered, on whichever rank it runs.
        if not (_is_in_step(stage) or stage._reads_alike):
            return stage.stage_name
    return next(filter(None, map(_stage_of_own_pace, stage.stage_inputs())), None)


def _check_resizable(stream: "AbstractDataStream", is_between_epochs: bool) -> None:
    """Refuse another number of ranks, unless one rank's place tells what all of them have seen."""
    for stage in stages(stream):
        is_chained = isinstance(stage.iteration_scheme, ConcatenatedScheme)
        seeks = stage._seeks and scheme_seeks(stage) and not is_chained
        if not (stage._is_transparent or (seeks and (_is_in_step(stage) or is_between_epochs))):
            raise ValueError(
                f"The state comes from another number of ranks, which {stage.stage_name} rules "
                f"out, as it {'holds or drops items' if seeks else 'cannot seek'}. Restore it on "
                f"as many ranks as before{', or take it between epochs' if seeks else ''}."
            )
