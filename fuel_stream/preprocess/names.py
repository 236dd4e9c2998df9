"""A store has one numbering of each source's categories, into which all its rows are translated."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fuel_stream.core.categories import agreed_var_names, recoded, united
from fuel_stream.core.declarations import left_out
from fuel_stream.core.labels import Labels
from fuel_stream.core.spec import UNKNOWN, Names, SourceSpec, common_timezone, declared_spec
from fuel_stream.core.values import Array
from fuel_stream.preprocess.job import Job
from fuel_stream.storage.manifest import NAME_KINDS, Manifest
from fuel_stream.streams import AbstractDataStream
from fuel_stream.transformers.lost_names import (
    check_lost_names,
    known_names,
    lost_names,
    names_digest,
    refuse_join,
)
from fuel_stream.transformers.sourcewise import AgnosticSourcewiseTransformer

logger = logging.getLogger("fuel_stream.preprocess.save")


class TranslateCodes(AgnosticSourcewiseTransformer):
    """Gives one source the store's codes for its categories."""

    _public_name = "translation of codes"
    stateless = is_rowwise = True

    def __init__(self, stream: AbstractDataStream, source: str, table: Array, names: Names) -> None:
        super().__init__(stream, which_sources=source)
        self.table, self.names = table, names

    def _fingerprint(self) -> dict[str, Any]:
        # The source is in `which_sources`, and a store compares the names itself.
        return super()._fingerprint() | left_out("stream", "source", "names")

    def transform_any_source(self, source_data: Any, source_name: str) -> Any:
        return recoded(source_data, self.table, source_name)

    def _source_spec(self, spec: SourceSpec, name: str) -> SourceSpec:
        return spec.with_names(categories=self.names)

    def _passed_labels(self, labels: Labels) -> Labels:
        return labels


def with_store_codes(job: Job, base: Manifest | None = None) -> Job:
    """Return the job whose streams have the codes of `base`, or else of the first split."""
    if base is None and len(job.streams) == 1:
        return job
    streams = dict(job.streams)
    check_lost_names(streams.values())
    for stream in () if base is None else streams.values():
        _check_append(stream, base, job)
    for source, specs in _specs_by_source(job).items():
        old = UNKNOWN if base is None else SourceSpec(**_names_in(base.names.get(source, {})))
        agreed_var_names(source, {"the store": old, **{f"split {n!r}": specs[n] for n in specs}})
        coded = {split: s.categories for split, s in specs.items() if s.categories is not None}
        names, tables = united([old.categories or (), *coded.values()])
        for split, table in zip(coded, tables[1:], strict=True):
            if table is not None:
                logger.info("Translating the codes of %r in split %r by name.", source, split)
                streams[split] = TranslateCodes(streams[split], source, table, names)
    return replace(job, streams=streams)


def _check_append(stream: AbstractDataStream, base: Any, job: Job) -> None:
    """Refuse an append whose categories differ from the store's and cannot be translated."""
    lost, mark = lost_names(stream), base.pipelines[0].get("lost_names")
    hidden = [own.names for own in lost.values()]
    stored = [tuple(own) for entry in base.names.values() for own in _names_in(entry).values()]
    if mark is not None:
        own = hidden or [names for s, names in known_names(stream).items() if s not in base.names]
        is_unlike = bool(own) and names_digest(own) != mark
    else:
        fits = (any(old[: len(names)] == names for old in stored) for names in hidden)
        is_unlike = bool(stored) and not all(fits)
    if is_unlike:
        refuse_join(lost, f"the earlier rows of {job.location}")


def _specs_by_source(job: Job) -> dict[str, dict[str, SourceSpec]]:
    found: dict[str, dict[str, SourceSpec]] = {}
    for split, stream in job.streams.items():
        for source, spec in declared_spec(stream).items():
            if spec.categories is not None or spec.var_names is not None:
                found.setdefault(source, {})[split] = spec
    return found


def _names_in(entry: Mapping[str, Any]) -> dict[str, Any]:
    return {kind: entry[kind] for kind in NAME_KINDS if kind in entry}


def _names_after(job: Job, base: Manifest | None) -> dict[str, dict[str, Any]]:
    """Return the names that a store has once the job's streams are in it."""
    result = {} if base is None else dict(base.names)
    for source, specs in _specs_by_source(job).items():
        entry = {"splits": [], **result.get(source, {})}
        for split, spec in specs.items():
            if split not in entry["splits"]:
                if base is not None and split in base.splits and base.splits[split].items:
                    logger.warning(
                        "Split %r of %s has no names for the numbers in %r, so the new rows are "
                        "added as they are. They must be numbered as the old ones were.",
                        *(split, job.location, source),
                    )
                    continue
                entry["splits"] = [*entry["splits"], split]
            for kind in NAME_KINDS:
                # The numberings agree by now, as far as each goes.
                if len(names := getattr(spec, kind) or ()) > len(entry.get(kind, ())):
                    entry[kind] = list(names)
            result[source] = entry
    every: list[dict[str, SourceSpec]] = [declared_spec(stream) for stream in job.streams.values()]
    if base is not None:
        every += [{n: base.spec(split, n) for n in own.parts} for split, own in base.splits.items()]
    for source in dict.fromkeys(name for spec in every for name in spec):
        own = [spec[source] for spec in every if source in spec]
        role = next((spec.role for spec in own if spec.role), None)
        zone = common_timezone(own, f"Source {source!r} of {job.location}")
        for trait, value in ("role", role), ("timezone", zone):
            if value is not None:
                result[source] = {"splits": [], **result.get(source, {}), trait: [value]}
    return result


def record_names(manifest: Manifest, job: Job, base: Manifest | None) -> None:
    """Record the categories and column names, and a digest of any that a stage has dropped."""
    first = manifest.pipelines[0]
    if names := _names_after(job, base):
        first["names"] = names
    if base is None:  # A save that is resumed may have gained a class since.
        first.pop("lost_names", None)
    for stream in job.streams.values():
        if lost := lost_names(stream):
            first.setdefault("lost_names", names_digest(own.names for own in lost.values()))


def name_changes(job: Job, store: Manifest) -> list[str]:
    """List the sources whose stored categories or column names differ from the job's."""
    if not store.names or (job.fingerprint is not None and job.if_exists != "update"):
        return []
    now = _names_after(job, None)
    return [f"the names in {n!r} changed" for n, old in store.names.items() if now.get(n) != old]
