"""Tracks the categories and var_names that a stage drops while it may pass the codes on."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, NoReturn

from fuel_stream.core.categories import united
from fuel_stream.core.declarations import is_own_code
from fuel_stream.core.spec import Names, declared_spec
from fuel_stream.exceptions import SpecError
from fuel_stream.fingerprint.nodes import digest
from fuel_stream.streams.stage import stages
from fuel_stream.transformers.sources import FilterSources


class Lost(NamedTuple):
    stage: str
    names: Names


def known_names(stream: Any) -> dict[str, Names]:
    """Give each source's categories or var_names."""
    found = {name: s.categories or s.var_names for name, s in declared_spec(stream).items()}
    return {source: names for source, names in found.items() if names}


def lost_names(stream: Any) -> dict[str, Lost]:
    """By source, give the names that are lost on the way to a stream's end, and where."""
    if not any(known_names(stage) for stage in stages(stream) if not stage.stage_inputs()):
        return {}
    return _lost_up_to(stream)


def _lost_up_to(stage: Any) -> dict[str, Lost]:
    lost: dict[str, Lost] = {}
    kept = known_names(stage)
    for upstream in stage.stage_inputs():
        lost |= _lost_up_to(upstream)
        for source, names in known_names(upstream).items():
            if names not in kept.values():
                lost[source] = Lost(stage.stage_title, names)
    # No doubt is left about a source that has names again, has become text, or has been dropped.
    settled = {*kept, *(name for name, s in declared_spec(stage).items() if s.dtype is str)}
    if isinstance(stage, FilterSources) and is_own_code(type(stage)):
        settled |= set(stage.data_stream.sources) - set(stage.sources)
    return {source: own for source, own in lost.items() if source not in settled}


def names_digest(names: Iterable[Names]) -> str:
    """Give what a store keeps of names that were lost."""
    return digest([json.dumps(list(names))])


def check_lost_names(streams: Iterable[Any]) -> None:
    """Refuse to join streams whose numberings differ, if a stage hides that."""
    found = [(known_names(stream), lost_names(stream)) for stream in streams]
    for _, lost in found:
        for source in lost:
            numberings = [
                own[source].names if source in own else known.get(source, ())
                for known, own in found
            ]
            if any(table is not None for table in united(numberings)[1]):
                refuse_join({source: lost[source]}, "the other data")


def refuse_join(lost: Mapping[str, Lost], other: str) -> NoReturn:
    stage = next((own.stage for own in lost.values()), "a stage of an earlier save")
    raise SpecError(
        f"The data has other categories or var_names than {other}, but they are not known after "
        f"{stage}, so the same number would mean different things. Keep the names, so that codes "
        "can be translated: use SourcewiseMapping or add_sources=, or declare them with "
        "spec={source: SourceSpec(categories=...)}. Or give all the data the same classes, or "
        "drop the source with FilterSources before that stage."
    )
