"""Where each stage of a chain runs: in workers, or in the coordinator, and why."""

import textwrap
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from fuel_stream.core.spec import declared_spec
from fuel_stream.streams.epochs import stages

if TYPE_CHECKING:
    from fuel_stream.streams import AbstractDataStream

# While a Parallel stage reads its chain: what stands in for the last stage of each run, by id.
# The chain itself is never rewired, so it stays serial for anyone else who reads it.
stand_ins: ContextVar[Mapping[int, Any]] = ContextVar("stand_ins")


def stand_in(stage: "AbstractDataStream") -> Any:
    """Give what delivers the items of `stage` from workers just now, or None."""
    found = stand_ins.get(None)
    return found.get(id(stage)) if found else None


@dataclass
class Plan:
    """The runs of consecutive stages that workers take, and why each other stage stays."""

    runs: list[list["AbstractDataStream"]] = field(default_factory=list)
    kept: list[tuple["AbstractDataStream", str]] = field(default_factory=list)


def _is_placer(stage: "AbstractDataStream") -> bool:
    return hasattr(type(stage), "_placements")


def _reach(
    stage: "AbstractDataStream", stops: Callable[["AbstractDataStream"], bool]
) -> Iterator["AbstractDataStream"]:
    """Yield each stage once for every way that leads to it, upstream first."""
    if not stops(stage):
        for upstream in stage.stage_inputs():
            yield from _reach(upstream, stops)
        yield stage


def _why_kept(stage: "AbstractDataStream") -> str | None:
    upstreams = stage.stage_inputs()
    if stage._is_transparent:
        return "it only reads ahead"
    if getattr(stage, "stateful", False) is True:
        return "it was given stateful=True"
    if stage._held_generators() or _draws_globally(stage):
        return "it draws from a random generator, whose order matters"
    if len(upstreams) > 1:
        return "it joins streams"
    if not upstreams and stage.iteration_scheme is None:
        return "it is read in order, not by index"
    if not stage.stateless or (upstreams and stage.iteration_scheme is not None):
        return "it works across items" if stage._seeks else "it is not declared stateless"
    if not type(stage).get_epoch_iterator.__module__.startswith("fuel_stream."):
        return "it starts its epochs in its own way"
    if upstreams and getattr(stage, "data_stream", None) is not upstreams[0]:
        return "it is not a Transformer"
    return None


def _draws_globally(stage: Any) -> bool:
    reached: list[Any] = getattr(stage, "_reached_generators", list)()
    return any(generator is None for _, generator in reached)


def _state_keys(chain: Iterator["AbstractDataStream"]) -> set[object]:
    """Name whatever changes as these stages are read, and could be shared with others."""
    keys: set[object] = set()
    for stage in chain:
        keys.update(map(id, stage._held_generators()))
        if _draws_globally(stage):
            keys.add("global")
        if stage.stage_inputs() or not stage.stateless:
            keys.add(id(stage))
    return keys


def _reorders_state(root: "AbstractDataStream", last: "AbstractDataStream") -> bool:
    """Tell whether reading `last` ahead would change what the rest of the chain sees."""
    inside = _state_keys(_reach(last, lambda stage: False))
    return not inside.isdisjoint(_state_keys(_reach(root, lambda stage: stage is last)))


def plan(
    root: "AbstractDataStream",
    obstacle: Callable[["AbstractDataStream"], str | None] = lambda stage: None,
) -> Plan:
    """Split a chain into runs. `obstacle` may give a reason of its own to keep a stage back."""
    readers = Counter(id(stage) for stage in _reach(root, lambda stage: False))
    result = Plan()
    open_runs: dict[int, list[AbstractDataStream]] = {}
    for stage in {id(stage): stage for stage in _reach(root, _is_placer)}.values():
        reason = _why_kept(stage)
        if reason is None and readers[id(stage)] > 1:
            reason = "several stages read it"
        if reason is None and _reorders_state(root, stage):
            reason = "reading it ahead would reorder a generator or stream that stages share"
        if reason := reason or obstacle(stage):
            result.kept.append((stage, reason))
            continue
        upstreams = stage.stage_inputs()
        run = open_runs.pop(id(upstreams[0]), []) if upstreams else []
        if not run:
            result.runs.append(run)
        run.append(stage)
        # After a filter, no one knows an item's position before the earlier items are done.
        if stage._reads_one_item:
            open_runs[id(stage)] = run
    return result


def explanation(stream: "AbstractDataStream") -> str:
    """Describe each stage of a chain: its spec and, given a Parallel, where it runs and why."""
    chain: list[Any] = stages(stream)
    places: dict[int, str] = {}
    for stage in filter(_is_placer, chain):
        places.update(stage._placements())
    lines = []
    for stage in chain:
        title = stage.stage_name
        if places:
            reason = _why_kept(stage) or "it is stateless, but no Parallel follows it"
            title += " runs " + places.get(id(stage), f"in this process: {reason}")
        lines += [title, textwrap.indent(repr(declared_spec(stage)), "    ")]
    return "\n".join(lines)
