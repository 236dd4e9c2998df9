"""Where each stage of a chain runs: in workers, or in the coordinator, and why."""

import textwrap
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from fuel_stream.core.declarations import is_own_hook
from fuel_stream.core.reader import Reader
from fuel_stream.core.spec import declared_spec
from fuel_stream.streams.delegation import ReadAheadStage
from fuel_stream.streams.stage import Kind, Stage, stages


@dataclass
class Placement:
    """The sections of consecutive stages that workers take, and why each other stage stays."""

    sections: list[list[Stage]] = field(default_factory=list)
    kept: list[tuple[Stage, str]] = field(default_factory=list)
    # The ids of those that only the caller's obstacle keeps.
    obstructed: set[int] = field(default_factory=set)


def _runs_stages_elsewhere(stage: Stage) -> bool:
    return isinstance(stage, ReadAheadStage) and stage.runs_stages_elsewhere


def _reach(stage: Stage, stops: Callable[[Stage], bool]) -> Iterator[Stage]:
    """Yield each stage once for every way that leads to it, upstream first."""
    if not stops(stage):
        for upstream in stage.stage_inputs():
            yield from _reach(upstream, stops)
        yield stage


def _is_reader(stage: Stage) -> bool:
    is_in_order = stage.iteration_scheme is None and stage.stage_kind is Kind.MAP
    return is_in_order and isinstance(vars(stage).get("data_state"), Reader)


def why_kept(stage: Stage) -> str | None:
    stage.stage_prepare()
    inputs, kind, carried = stage.stage_inputs(), stage.stage_kind, stage.carried_state()
    if kind is Kind.PASS_THROUGH:
        return "it only reads ahead"
    if carried.remembers:
        return carried.remembers
    if carried.generators or carried.draws_globally:
        return "it draws from a random generator, whose order matters"
    if len(inputs) > 1:
        return "it joins streams"
    if not inputs and stage.iteration_scheme is None:
        return None if _is_reader(stage) else "it is read in order, not by index"
    if not stage.stateless or (inputs and stage.iteration_scheme is not None):
        return "it works across items" if kind.seeks else "it is not declared stateless"
    if not is_own_hook(type(stage).get_epoch_iterator):
        return "it starts its epochs in its own way"
    if inputs and vars(stage).get("data_stream") is not inputs[0]:
        return "it is not a Transformer"
    return None


def _state_keys(chain: Iterator[Stage]) -> set[object]:
    """Name whatever changes as these stages are read, and could be shared with others."""
    keys: set[object] = set()
    for stage in chain:
        carried = stage.carried_state()
        keys.update(map(id, carried.generators))
        if carried.draws_globally:
            keys.add("global")
        if stage.stage_inputs() or not stage.stateless:
            keys.add(id(stage))
    return keys


def reorders_state(root: Stage, last: Stage) -> bool:
    """Tell whether reading `last` ahead would change what the rest of the chain sees."""
    inside = _state_keys(_reach(last, lambda stage: False))
    return not inside.isdisjoint(_state_keys(_reach(root, lambda stage: stage is last)))


def place(root: Stage, obstacle: Callable[[Stage], str | None] = lambda stage: None) -> Placement:
    """Cut a chain into sections. `obstacle` may give a reason of its own to keep a stage back."""
    readers = Counter(id(stage) for stage in _reach(root, lambda stage: False))
    result = Placement()
    open_sections: dict[int, list[Stage]] = {}
    for stage in {id(stage): stage for stage in _reach(root, _runs_stages_elsewhere)}.values():
        reason = why_kept(stage)
        if reason is None and readers[id(stage)] > 1:
            reason = "several stages read it"
        if reason is None and reorders_state(root, stage):
            reason = "reading it ahead would reorder a generator or stream that stages share"
        if reason is None and (reason := obstacle(stage)):
            result.obstructed.add(id(stage))
        if reason:
            result.kept.append((stage, reason))
            continue
        inputs = stage.stage_inputs()
        section = open_sections.pop(id(inputs[0]), []) if inputs else []
        # Its draws go by position, which a worker that reads a file by itself cannot know.
        if section and stage.stage_seed is not None and _is_reader(section[0]):
            section = []
        if not section:
            result.sections.append(section)
        section.append(stage)
        # After a filter, no one knows an item's position before the earlier items are done.
        if stage.stage_kind is Kind.MAP:
            open_sections[id(stage)] = section
    return result


def advice_on_generators(stage: Stage) -> str:
    """Say how a stage can do without a generator from outside it."""
    if stage.stage_seed is None:
        return "Use RandomMapping, which gives each item a generator of its own"
    other_way = "" if getattr(stage, "seed_globals", True) else ", or pass seed_globals=True"
    return f"Draw from the generator that it is given{other_way}"


def warn_of_outside_generators(stage: Stage, cost: str) -> None:
    """Warn, if a stage is stateful only through a generator that it uses, of what that costs."""
    carried = stage.carried_state()
    if carried.outside and not carried.remembers:
        warnings.warn(
            f"{stage.stage_title} draws from {carried.outside[0][0]}, which makes it stateful and "
            f"rules out {cost}. {advice_on_generators(stage)}.",
            stacklevel=2,
        )


def why_not_in_threads(stage: Stage) -> str | None:
    seeds = stage.carried_state().seeds_globals
    return "it seeds the global generators, which threads share" if seeds else None


def warn_of_seeding_in_thread(stream: Stage) -> None:
    """Warn of the stages that a thread cannot read ahead without meeting its caller's draws."""
    for stage in _reach(stream, _runs_stages_elsewhere):
        if reason := why_not_in_threads(stage):
            warnings.warn(
                f"{stage.stage_title} is read ahead on a thread, but {reason}: its draws and any "
                "that your loop makes would disturb each other. Put Parallel, with processes, "
                "after it.",
                stacklevel=2,
            )


def explanation(stream: Stage) -> str:
    """Describe each stage of a chain: its spec and, given a Parallel, where it runs and why."""
    chain = stages(stream)
    places: dict[int, str] = {}
    for stage in chain:
        if isinstance(stage, ReadAheadStage):
            places.update(stage.placements())
    lines = []
    for stage in chain:
        title = stage.stage_title
        if places:
            reason = why_kept(stage) or "it is stateless, but no Parallel follows it"
            title += " runs " + places.get(id(stage), f"in this process: {reason}")
        lines += [title, textwrap.indent(repr(declared_spec(stage)), "    ")]
    return "\n".join(lines)
