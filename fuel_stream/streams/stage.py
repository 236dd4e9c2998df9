"""The stage protocol: all that the engine asks of a stream."""

import inspect
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, TypeAlias, TypeVar

from fuel_stream.core.declarations import (
    Declaring,
    EpochState,
    SafeDefault,
    is_own_code,
    safe_default,
)
from fuel_stream.core.labels import Labels
from fuel_stream.core.randomness import CarriedState, generators_in, has_state
from fuel_stream.core.spec import SourceSpec
from fuel_stream.core.values import Item
from fuel_stream.schemes import Counts, IterationScheme
from fuel_stream.streams.origins import Origin
from fuel_stream.watching.watch import Watch

_Stage = TypeVar("_Stage", bound="Stage")
# Gives what an example becomes, or None if it is dropped.
Step: TypeAlias = Callable[[Item], Item | None]
_FRAMES_PER_STAGE = 10


class Kind(Enum):
    """How a stage's items follow from its input, which settles how it is restored."""

    # One item for each item or request that it takes.
    MAP = auto()
    # One item or none for each that it takes.
    FILTER = auto()
    # Any number of items for each that it takes. Its state's "taken" is 0 between two inputs.
    SPLIT = auto()
    # One item for a set number that it takes.
    BATCH = auto()
    # Picks, orders or joins items by position alone, so that all ranks read equally far.
    BUFFER = auto()
    # Changes only when and where items are computed. States and fingerprints leave it out.
    PASS_THROUGH = auto()
    # A source that is read in order and is the same in every epoch. A restore replays one epoch.
    SEQUENCE = auto()
    # Nothing is known, as of a subclass written for Fuel. A restore replays every epoch.
    OPAQUE = auto()

    @property
    def seeks(self) -> bool:
        return self not in (Kind.SEQUENCE, Kind.OPAQUE)


@dataclass
class Progress:
    """How far one epoch has come. The iterator and its stream share it."""

    epoch: int = 0
    # The items that have been delivered, or have failed.
    position: int = 0
    ended: bool = False
    scheme_state: Any = None
    # Earlier epochs, as runs of [items delivered, whether it ended, number of such epochs].
    history: tuple[Any, ...] = ()
    # The items that have failed in all epochs so far. A replay meets no more errors than that.
    failed: int = 0
    # A weak reference to the `Lookahead` that has read further than its consumer, if one has.
    lookahead: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "lookahead": None}

    @property
    def is_used(self) -> bool:
        return bool(self.position or self.ended)

    def following(self, scheme_state: Any) -> "Progress":
        """Give the start of the next epoch."""
        history, run = self.history, [self.position, self.ended, 1]
        if history and history[-1][:2] == run[:2]:
            history, run[2] = history[:-1], history[-1][2] + 1
        return Progress(self.epoch + 1, 0, False, scheme_state, (*history, run), self.failed)


@dataclass
class FirstEpoch:
    """How things stood when a stage began its first epoch."""

    order: int
    generators: list[Any]
    generator_states: list[Any]
    scheme_state: Any
    # Not all 0 if the upstream had been read before.
    root_epochs: list[int | None]
    shares_state: bool


class Stage(Declaring, ABC):
    """One stream of a chain, as the engine sees it. Every member has a default that is safe.

    The names are long so that they do not meet the attributes of subclasses written for Fuel.
    """

    sources: tuple[str, ...]
    iteration_scheme: IterationScheme | None = None

    # Whether each item depends only on its one input item or request. Workers may then run it.
    stateless: SafeDefault[bool] = False
    # Whether it gives the same examples when it is run on many of them at once, as one batch.
    is_rowwise: SafeDefault[bool] = False

    # The engine's own records.
    stage_progress: EpochState[Progress | None] = None
    first_epoch_state: EpochState[FirstEpoch | None] = None
    stage_digest: EpochState[tuple[str, str] | None] = None
    stage_key: EpochState[tuple[int, int] | None] = None
    stage_watch: EpochState[Watch | None] = None

    @abstractmethod
    def get_data(self, request: Any = None) -> Any: ...

    @abstractmethod
    def get_epoch_iterator(self, as_dict: bool = False) -> Iterator[Any]: ...

    @abstractmethod
    def reset(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def next_epoch(self) -> None: ...

    @property
    def stage_title(self) -> str:
        """What messages, states and stores call the stage."""
        return type(self).__name__

    @property
    @safe_default
    def stage_kind(self) -> Kind:
        """How the stage's items follow from its input."""
        if not is_stateless(self):
            return Kind.OPAQUE
        return Kind.FILTER if self.stage_inputs() else Kind.MAP

    @property
    def stage_seed(self) -> int | None:
        """The seed of the stage's draws from `stage_rng`, if it makes any."""
        return None

    def stage_prepare(self) -> None:
        """Find out what only trying the user's function can tell, before the stage is placed."""

    def stage_inputs(self) -> Sequence["Stage"]:
        """List the streams that this one reads: those that it holds, alone or in a list."""
        found: list[Stage] = []
        # A copy, since a thread that reads ahead may set an attribute meanwhile.
        for value in vars(self).copy().values():
            group = value if isinstance(value, list | tuple) else (value,)
            if group and isinstance(group[0], Stage):
                found.extend(stream for stream in group if isinstance(stream, Stage))
        return found

    @safe_default
    def stated_spec(self) -> Mapping[str, SourceSpec]:
        """Describe the sources that the stage knows of, without reading an item."""
        return {}

    @safe_default
    def stage_axis_labels(self) -> Labels:
        """Give the Fuel-style labels that pass through the stage as they were given."""
        return {}

    @safe_default
    def stated_counts(self) -> Counts:
        """Give the examples and the batches in an epoch, where known."""
        return None, None

    def carried_state(self) -> CarriedState:
        """Say what the stage carries from item to item, beside what `get_stage_state` gives."""
        return with_findings(self, CarriedState(generators_in(self)))

    def users_code(self) -> Sequence[Any]:
        """List the user's functions and objects that run when this stage computes an item."""
        return [] if is_own_code(type(self)) else [self]

    def claims_stateless(self) -> bool:
        """Tell whether the user's code is taken to be stateless until it is seen not to be."""
        return bool(self.stateless)

    def get_stage_state(self) -> Any:
        """Give the stage's place as JSON, with the cursors of its inputs inside."""
        return None

    def set_stage_state(self, state: Any) -> None:
        """Go to a place that `get_stage_state` gave."""

    @safe_default
    def start_prefetch(self, requests: Any) -> None:
        # Called at the start of an epoch, so that the stage can prefetch.
        return None

    def item_origins(self, request: Any) -> Sequence[Origin]:
        """Give the origin of each example in the last item, made for `request`, if it is known."""
        return ()

    def stage_failures(self) -> list[Any]:
        """List what has been skipped in this epoch, by this stage and those before it."""
        return [skipped for stage in self.stage_inputs() for skipped in stage.stage_failures()]

    @safe_default
    def example_step(self) -> Step | None:
        """Give a function that does to one example what `get_data` would, if there is one."""
        return None

    def _fingerprint(self) -> dict[str, Any]:
        # Only what was given or assigned: the rest follows from the inputs, which count themselves.
        own = vars(self)
        return {
            "sources": own.get("_sources", own.get("sources")),
            "spec": own.get("_given_spec") or None,
            "axis_labels": own.get("_axis_labels"),
            "produces_examples": own.get("_produces_examples"),
            "iteration_scheme": self.iteration_scheme,
        }


def watch_of(stage: Stage, *, is_in_worker: bool = False) -> Watch | None:
    """Give the watch over a stage's code; None if that is all ours, or is vouched for."""
    if stage.stage_watch is None and (code := stage.users_code()):
        if _is_vouched_for(stage) or all(map(_is_vouched_for, code)):
            return None
        is_judged = stage.claims_stateless()
        stage.stage_watch = Watch(stage, is_judged=is_judged, is_in_worker=is_in_worker)
    return stage.stage_watch


def _is_vouched_for(code: object) -> bool:
    return inspect.getattr_static(code, "stateful", None) is False


def watches(stream: Stage) -> list[Watch]:
    return list(filter(None, map(watch_of, stages(stream))))


def is_stateless(stage: Stage) -> bool:
    """Tell a stage that says it is stateless, and has not been seen to be otherwise."""
    return bool(stage.stateless) and not (stage.stage_watch and stage.stage_watch.is_stateful)


def with_findings(stage: Stage, carried: CarriedState) -> CarriedState:
    """Add the generators that a stage's code holds, and what watching it has shown."""
    if (watch := watch_of(stage)) is None or not watch.is_judged:
        return carried
    found, known = watch.findings, set(map(id, carried.generators))
    held = [] if stage.stage_seed is not None else watch.generators
    held = [(name, rng) for name, rng in held if has_state(rng) and id(rng) not in known]
    drawn = [(found["draws"], None)] if "draws" in found else []
    return replace(
        carried,
        generators=carried.generators + [rng for _, rng in held],
        outside=[*carried.outside, *held, *drawn],
        remembers=f"it changes {found['remembers']}" if "remembers" in found else "",
    )


def stages(stream: _Stage) -> list[_Stage]:
    """List a chain's streams once each, every one after those that it reads from."""
    found: dict[int, Any] = {}
    seen = {id(stream)}
    pending: list[tuple[Stage, Iterator[Stage]]] = [(stream, iter(stream.stage_inputs()))]
    while pending:
        stage, inputs = pending[-1]
        if (upstream := next((s for s in inputs if id(s) not in seen), None)) is None:
            found[id(stage)] = pending.pop()[0]
        else:
            seen.add(id(upstream))
            pending.append((upstream, iter(upstream.stage_inputs())))
    return list(found.values())


def too_deep(stream: Stage, error: RecursionError) -> RecursionError:
    """Say what to do about a recursion error, if the length of the chain may have caused it."""
    count = len(stages(stream))
    if count * _FRAMES_PER_STAGE < sys.getrecursionlimit():
        return error
    return RecursionError(
        f"A chain of {count} stages is too long for Python's recursion limit. Join neighbouring "
        "functions into one Mapping, or first call "
        f"sys.setrecursionlimit({sys.getrecursionlimit() + count * _FRAMES_PER_STAGE})."
    )
