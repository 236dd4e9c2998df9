"""One call of `preprocess_dataset`, and the description by which it is recognised again."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from fuel_stream.core.spec import declared_spec
from fuel_stream.fingerprint import describe, differences
from fuel_stream.streams import AbstractDataStream
from fuel_stream.streams.epochs import stages
from fuel_stream.transformers.mapping import CallsFunction

IfExists: TypeAlias = Literal["reuse", "refresh", "overwrite", "append"]
Pipeline: TypeAlias = dict[str, Any]


@dataclass
class Job:
    streams: dict[str, AbstractDataStream]
    # Whether the caller named the splits, rather than giving a lone stream.
    names_splits: bool
    location: str
    format: str | None
    default_format: str
    compression: str | None
    if_exists: IfExists
    fingerprint: str | None
    commit_interval: float
    workers: int
    executor: Any
    attrs: dict[str, Any]
    progress: bool | None
    storage_options: Mapping[str, Any] | None = field(repr=False)


def described_stages(stream: AbstractDataStream) -> list[AbstractDataStream]:
    return [stage for stage in stages(stream) if not stage._is_transparent]


def is_inert(stage: AbstractDataStream) -> bool:
    """Tell a stage that runs only our own code on plain data, and so changes none of its inputs."""
    parts = (stage, stage.iteration_scheme or stage, getattr(stage, "dataset", stage))
    return (
        all(type(part).__module__.startswith("fuel_stream.") for part in parts)
        and not isinstance(stage, CallsFunction)
        and stage.stateless is True
        and all(spec.dtype is not None for spec in declared_spec(stage).values())
    )


def describe_job(job: Job) -> Pipeline:
    """Describe all that decides what is saved. The streams must have been rewound."""
    settings = {
        "format": job.format or job.default_format,
        "compression": str(job.compression),
        "the list of splits": repr(list(job.streams)),
        "attrs": describe(json.dumps(job.attrs, sort_keys=True)).facts["value"],
    }
    pipeline: Pipeline = {"settings": settings, "fingerprint": job.fingerprint, "splits": {}}
    for name, stream in job.streams.items():
        entries: list[dict[str, Any]] = pipeline["splits"].setdefault(name, [])
        for stage in described_stages(stream):
            entries.append({"stage": stage.stage_name})
            if job.fingerprint is None:
                description = describe(stage)
                entries[-1].update(facts=description.facts, unknown=list(description.unknown))
    return pipeline


def changes(old: Pipeline, new: Pipeline) -> list[str]:
    """Say why what `old` saved may not be what `new` would; nothing if they are the same."""
    found = differences(old["settings"], new["settings"])
    if old["fingerprint"] != new["fingerprint"]:
        return [
            *found,
            f"fingerprint changed from {old['fingerprint']!r} to {new['fingerprint']!r}",
        ]
    if new["fingerprint"] is not None:
        return found
    for name, ours in new["splits"].items():
        where = f"split {name!r}, " if len(new["splits"]) > 1 else ""
        if (theirs := old["splits"].get(name)) is None:
            continue
        if change := chain_change(theirs, ours):
            found.append(where + change)
            continue
        for before, now in zip(theirs, ours, strict=True):
            lines = differences(before["facts"], now["facts"])
            lines += [
                f"{line}, which cannot be compared; rebuild with fingerprint='v1', and later "
                "calls that pass the same string will reuse or resume it"
                for line in now["unknown"] or before["unknown"]
            ]
            found.extend(f"{where}{now['stage']}: {line}" for line in lines)
    return found


def chain_change(old: list[dict[str, Any]], new: list[dict[str, Any]]) -> str | None:
    before, now = (" > ".join(entry["stage"] for entry in chain) for chain in (old, new))
    return None if before == now else f"the stages changed from {before} to {now}"
