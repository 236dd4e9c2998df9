"""What each stage of a chain records as its epochs go by, and how to undo them."""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any

from fuel_stream.core.randomness import generators_in, get_states, set_states
from fuel_stream.samplers import DistributedSampler, Sampler
from fuel_stream.schemes import IterationScheme, declared
from fuel_stream.streams.stage import FirstEpoch, Kind, Progress, Stage, stages, watches
from fuel_stream.watching.undoing import Undoing

_start_order = itertools.count()


def begin_epoch(stream: Stage) -> Progress:
    """Note that an epoch starts, before its scheme draws anything."""
    if stream.stage_progress is None:
        stream.first_epoch_state = present_state(stream)
    stream.stage_progress = following(stream.stage_progress, scheme_state(stream))
    return stream.stage_progress


def following(last: Progress | None, state: Any) -> Progress:
    """Give the start of the epoch after `last`."""
    return Progress(scheme_state=state) if last is None else last.following(state)


def scheme_state(stream: Stage) -> Any:
    return declared(stream.iteration_scheme).get_epoch_state()


def present_state(stream: Stage) -> FirstEpoch:
    generators = stream.carried_state().generators
    return FirstEpoch(
        next(_start_order),
        generators,
        get_states(generators),
        scheme_state(stream),
        root_epochs(stream),
        _shares_state(stream),
    )


def progress_of(stream: Stage) -> Progress:
    if stream.stage_progress is None:
        raise ValueError(
            f"{stream.stage_title} has no epoch under way: call get_epoch_iterator() first."
        )
    return stream.stage_progress


def first_epoch_of(stream: Stage) -> FirstEpoch:
    assert stream.first_epoch_state is not None
    return stream.first_epoch_state


def root_epochs(stream: Stage) -> list[int | None]:
    """Give the epoch of each stream at the far end of the chain that `stream` reads."""
    roots = [stage for stage in stages(stream)[:-1] if not stage.stage_inputs()]
    return [root.stage_progress.epoch if root.stage_progress else None for root in roots]


def unseeded_samplers(stream: Stage) -> list[tuple[Stage, Any]]:
    """List the samplers that go on from their datasets' earlier streams, each with its stage."""
    return [
        (stage, each)
        for stage in stages(stream)
        if isinstance(scheme := stage.iteration_scheme, IterationScheme)
        for each in (scheme, *vars(scheme).values())
        if isinstance(each, DistributedSampler) and each._succession
    ]


def first_orders(stream: Stage) -> list[int]:
    return [sampler._first_order() for _, sampler in unseeded_samplers(stream)]


def set_first_orders(stream: Stage, orders: Sequence[int] | None = None) -> bool:
    """Choose each unseeded sampler's first order, by default 0. Tell whether any has changed."""
    has_changed = False
    pairs = zip(unseeded_samplers(stream), orders or itertools.repeat(0), strict=False)
    for (_, sampler), order in pairs:
        has_changed |= sampler._succession.choose(order)
    return has_changed


def leave_succession(stream: Stage) -> None:
    """Make a chain's orders independent of its datasets' other streams."""
    for _, sampler in unseeded_samplers(stream):
        sampler._succession.leave()


def note_finished(stream: Stage) -> None:
    """Count an epoch that has ended, even if `Take` has cut it short or another process read it."""
    for stage, sampler in unseeded_samplers(stream):
        sampler._note_finished((stage.stage_progress or progress_of(stream)).epoch + 1)


def shuffles(scheme: Any) -> bool:
    """Tell a scheme whose order may differ from epoch to epoch."""
    if isinstance(scheme, Sampler):
        return bool(getattr(getattr(scheme, "sampler", scheme), "shuffle", True))
    if isinstance(scheme, list | tuple):
        return (
            bool(scheme) and isinstance(scheme[0], IterationScheme) and any(map(shuffles, scheme))
        )
    if not isinstance(scheme, IterationScheme):
        return False
    return bool(generators_in(scheme)) or any(map(shuffles, vars(scheme).values()))


def scheme_seeks(stream: Stage) -> bool:
    return stream.iteration_scheme is None or declared(stream.iteration_scheme).can_seek


def can_seek(stage: Stage) -> bool:
    """Tell a stage that is restored without a replay, of itself or of its scheme."""
    return stage.stage_kind.seeks and scheme_seeks(stage)


def repeats_itself(stage: Stage) -> bool:
    """Tell a stage whose epoch depends on no earlier one, save through its generators."""
    return can_seek(stage) or stage.stage_kind is Kind.SEQUENCE


def has_one_place(stage: Stage) -> bool:
    """Tell a stage that itself moves as it is read. A read by index moves only its iterator."""
    return bool(stage.stage_inputs()) or stage.iteration_scheme is None


def _scheme_parts(value: Any) -> set[int]:
    """Identify a scheme, the schemes inside it, and their generators."""
    if isinstance(value, list | tuple) and value and isinstance(value[0], IterationScheme):
        return set().union(*map(_scheme_parts, value))
    if not isinstance(value, IterationScheme):
        return set()
    inner = map(_scheme_parts, vars(value).values())
    return {id(value), *map(id, generators_in(value))}.union(*inner)


def _shares_state(stream: Stage) -> bool:
    """Tell whether a stage and its branches share state, and so cannot be restored one by one."""
    own, inputs = set(map(id, stream.carried_state().generators)), stream.stage_inputs()
    if not own and len(inputs) < 2:
        return False
    branches = [stages(upstream) for upstream in inputs]
    parts = Counter([*own, *_scheme_parts(stream.iteration_scheme)])
    # What changes with every item. A scheme that seeks changes only when an epoch starts.
    moving: set[int] = set()
    for branch in branches:
        drawn = {id(rng) for stage in branch for rng in stage.carried_state().generators}
        schemes = [_scheme_parts(stage.iteration_scheme) for stage in branch]
        parts.update(drawn.union(map(id, branch), *schemes))
        moving.update(drawn, (id(stage) for stage in branch if has_one_place(stage)))
    shared = {part for part, users in parts.items() if users > 1}
    if not shared:
        return False
    if shared & moving or any(_shares_state(stage) for branch in branches for stage in branch):
        return True
    return not all(map(can_seek, stages(stream)))


def rewind(stream: Stage) -> None:
    """Make the chain's next epoch its first, and have its functions forget the earlier ones."""
    _rewind_stages(stream)
    Undoing(watches(stream)).undo().confirm()


def rewind_keeping_memory(stream: Stage) -> None:
    """Prepare a chain for a save, whose rows must not depend on what has been read before."""
    leave_succession(stream)
    _rewind_stages(stream)


def _rewind_stages(stream: Stage) -> None:
    """Make the chain's next epoch its first, as far as its stages allow."""
    begun = [stage for stage in stages(stream) if stage.stage_progress is not None]
    if not begun:
        return
    stream.reset()
    # Stages may share a generator, whose earliest state must be the one that stays.
    for stage in sorted(begun, key=lambda stage: first_epoch_of(stage).order, reverse=True):
        first = first_epoch_of(stage)
        set_states(first.generators, first.generator_states)
        declared(stage.iteration_scheme).set_epoch_state(first.scheme_state)
        stage.stage_progress = None


def check_unspent(stream: Stage) -> None:
    """Refuse a rewound chain whose first items are gone for good."""
    for stage in stages(stream):
        if stage.carried_state().is_spent:
            raise ValueError(
                f"{stage.stage_title} reads a one-shot iterator that has already been read from, "
                "so its first items are gone. Build the dataset again from a fresh iterator."
            )
