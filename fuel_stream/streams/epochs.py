"""What each stage of a chain records as its epochs go by, and how to undo them."""

import itertools
from collections import Counter
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from fuel_stream.core.randomness import generators_in, get_states, set_states
from fuel_stream.schemes import IterationScheme

if TYPE_CHECKING:
    from fuel_stream.streams import AbstractDataStream

_origin_order = itertools.count()


@dataclass(slots=True)
class Progress:
    """How far one epoch has come. The iterator and its stream share it."""

    epoch: int = 0
    position: int = 0
    ended: bool = False
    scheme_state: Any = None
    # Earlier epochs, as runs of [items delivered, whether it ended, number of such epochs].
    history: tuple[Any, ...] = ()

    @property
    def is_used(self) -> bool:
        return bool(self.position or self.ended)

    def copy(self) -> "Progress":
        return replace(self)

    def next_history(self) -> tuple[Any, ...]:
        if self.history and self.history[-1][:2] == [self.position, self.ended]:
            return (*self.history[:-1], [self.position, self.ended, self.history[-1][2] + 1])
        return (*self.history, [self.position, self.ended, 1])


@dataclass
class Origin:
    """How things stood when a stage began its first epoch."""

    order: int
    generators: list[Any]
    generator_states: list[Any]
    scheme_state: Any
    # Not all 0 if the upstream had been read before.
    root_epochs: list[int | None]
    is_tangled: bool


def begin_epoch(stream: "AbstractDataStream") -> Progress:
    """Note that an epoch starts, before its scheme draws anything."""
    if stream._epoch_progress is None:
        stream._epoch_origin = present_origin(stream)
    stream._epoch_progress = following(stream._epoch_progress, _scheme_state(stream))
    return stream._epoch_progress


def following(last: Progress | None, scheme_state: Any) -> Progress:
    """Give the start of the epoch after `last`."""
    if last is None:
        return Progress(scheme_state=scheme_state)
    return Progress(last.epoch + 1, 0, False, scheme_state, last.next_history())


def _scheme_state(stream: "AbstractDataStream") -> Any:
    scheme: Any = stream.iteration_scheme
    return scheme.get_epoch_state() if hasattr(scheme, "get_epoch_state") else None


def present_origin(stream: "AbstractDataStream") -> Origin:
    generators = stream._held_generators()
    return Origin(
        next(_origin_order),
        generators,
        get_states(generators),
        _scheme_state(stream),
        root_epochs(stream),
        _is_tangled(stream),
    )


def progress_of(stream: "AbstractDataStream") -> Progress:
    if stream._epoch_progress is None:
        raise ValueError(
            f"{stream.stage_name} has no epoch under way: call get_epoch_iterator() first."
        )
    return stream._epoch_progress


def origin_of(stream: "AbstractDataStream") -> Origin:
    assert stream._epoch_origin is not None
    return stream._epoch_origin


def stages(stream: "AbstractDataStream") -> list["AbstractDataStream"]:
    """List a chain's streams once each, every one after those that it reads from."""
    found = {id(stage): stage for upstream in stream.stage_inputs() for stage in stages(upstream)}
    return [*found.values(), stream]


def root_epochs(stream: "AbstractDataStream") -> list[int | None]:
    """Give the epoch of each stream at the far end of the chain that `stream` reads."""
    roots = [stage for stage in stages(stream)[:-1] if not stage.stage_inputs()]
    return [root._epoch_progress.epoch if root._epoch_progress else None for root in roots]


def scheme_seeks(stream: "AbstractDataStream") -> bool:
    return bool(getattr(stream.iteration_scheme, "_seeks", stream.iteration_scheme is None))


def can_seek(stage: "AbstractDataStream") -> bool:
    """Tell a stage that is restored without a replay, of itself or of its scheme."""
    return stage._is_transparent or (stage._seeks and scheme_seeks(stage))


def _scheme_parts(value: Any) -> set[int]:
    """Identify a scheme, the schemes inside it, and their generators."""
    if isinstance(value, list | tuple) and value and isinstance(value[0], IterationScheme):
        return set().union(*map(_scheme_parts, value))
    if not isinstance(value, IterationScheme):
        return set()
    inner = map(_scheme_parts, vars(value).values())
    return {id(value), *map(id, generators_in(value))}.union(*inner)


def _is_tangled(stream: "AbstractDataStream") -> bool:
    """Tell whether a stage and its branches share state, and so cannot be restored one by one."""
    own = set(map(id, stream._held_generators()))
    branches = [stages(upstream) for upstream in stream.stage_inputs()]
    if not own and len(branches) < 2:
        return False
    parts = Counter([*own, *_scheme_parts(stream.iteration_scheme)])
    # What changes with every item. A scheme that seeks changes only when an epoch starts.
    moving: set[int] = set()
    for branch in branches:
        drawn = {id(generator) for stage in branch for generator in stage._held_generators()}
        schemes = [_scheme_parts(stage.iteration_scheme) for stage in branch]
        parts.update(drawn.union(map(id, branch), *schemes))
        moving.update(drawn, (id(stage) for stage in branch if stage.stage_inputs()))
    shared = {part for part, users in parts.items() if users > 1}
    if not shared:
        return False
    if shared & moving or any(_is_tangled(stage) for branch in branches for stage in branch):
        return True
    return not all(map(can_seek, stages(stream)))


def rewind(stream: "AbstractDataStream") -> None:
    """Make the chain's next epoch its first, as far as its stages allow."""
    begun = [stage for stage in stages(stream) if stage._epoch_progress is not None]
    if not begun:
        return
    stream.reset()
    # Stages may share a generator, whose earliest state must be the one that stays.
    for stage in sorted(begun, key=lambda stage: origin_of(stage).order, reverse=True):
        origin = origin_of(stage)
        set_states(origin.generators, origin.generator_states)
        if stage.iteration_scheme is not None and origin.scheme_state is not None:
            stage.iteration_scheme.set_epoch_state(origin.scheme_state)
        stage._epoch_progress = None


def check_unspent(stream: "AbstractDataStream") -> None:
    """Refuse a rewound chain whose first items are gone for good."""
    for stage in stages(stream):
        if stage._is_spent:
            raise ValueError(
                f"{stage.stage_name} reads a one-shot iterator that has already been read from, "
                "so its first items are gone. Build the dataset again from a fresh iterator."
            )
