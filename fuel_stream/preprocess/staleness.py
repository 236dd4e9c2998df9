"""The record of what a save depends on, and whether an earlier record matches this run."""

import functools
import itertools
import json
import os
import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, TypeAlias

from fuel_stream.core.spec import declared_spec
from fuel_stream.datasets.preprocessed import open_splits
from fuel_stream.fingerprint import (
    Accesses,
    Description,
    describe,
    differences,
    running,
)
from fuel_stream.fingerprint.files import ALL_FILES, common_folder, file_facts, is_under
from fuel_stream.fingerprint.inputs import Inputs, likeliest_change
from fuel_stream.fingerprint.mentions import Mentions
from fuel_stream.fingerprint.moves import Locator, Move, landmarks, possible_moves
from fuel_stream.fingerprint.release import release_differences
from fuel_stream.preprocess.job import Job
from fuel_stream.storage.manifest import FORMAT_OF_SUFFIX, Manifest
from fuel_stream.storage.reading.store import is_store
from fuel_stream.storage.staging import SUFFIX
from fuel_stream.streams import AbstractDataStream
from fuel_stream.streams.stage import Kind, stages
from fuel_stream.transformers.mapping import CallsFunction

Record: TypeAlias = dict[str, Any]

_ITEMS_SEARCHED = 64


class Pipeline:
    """All that decides what a job saves. Its streams must have been rewound."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._chains = {
            name: [stage for stage in stages(stream) if stage.stage_kind is not Kind.PASS_THROUGH]
            for name, stream in job.streams.items()
        }
        self._settings = {
            "format": job.format or job.default_format,
            "compression": str(job.compression),
            "the list of splits": repr(list(job.streams)),
            "attrs": describe(json.dumps(job.attrs, sort_keys=True)).facts["value"],
        }
        described = self._stages if job.fingerprint is None else []
        self._descriptions = {id(stage): describe(stage, files=False) for stage in described}
        self.mentions, self._declared = Mentions(), set[str]()
        for description in self._descriptions.values():
            self.mentions.update(description.mentions)
            self._declared.update(*description.files)
        self._targets = {job.location, os.path.realpath(job.location)}
        self._targets |= {target + SUFFIX for target in self._targets}
        self._inputs = self._new_inputs()
        self.accesses = Accesses()
        self._file_records: dict[int, Record] = {}

    @property
    def _stages(self) -> list[AbstractDataStream]:
        return [stage for chain in self._chains.values() for stage in chain]

    @functools.cached_property
    def _landmarks(self) -> dict[str, str]:
        return landmarks(self._job.location, self.mentions)

    def _new_inputs(self) -> Inputs:
        def is_target(path: str) -> bool:
            return any(is_under(path, target) for target in self._targets)

        return Inputs(self.mentions, self._declared, is_target, _is_of_a_store)

    def record(self) -> Record:
        """Give the entry for a manifest, as it is before anything has been read."""
        splits = {
            name: list(map(self._stage_record, chain)) for name, chain in self._chains.items()
        }
        record: Record = {"settings": self._settings, "fingerprint": self._job.fingerprint}
        if self._job.fingerprint is None:
            record["landmarks"] = self._landmarks
        return {**record, "splits": splits}

    def _stage_record(self, stage: AbstractDataStream) -> Record:
        if (description := self._descriptions.get(id(stage))) is None:
            return {"stage": stage.stage_name}
        facts = {"facts": description.facts, "unknown": list(description.unknown)}
        return {"stage": stage.stage_name, **facts, "files": self._file_record(stage)}

    def _file_record(self, stage: AbstractDataStream) -> Record:
        if id(stage) not in self._file_records:
            self._file_records[id(stage)] = file_facts(self._descriptions[id(stage)].files)
        return self._file_records[id(stage)]

    @contextmanager
    def observing(self, record: Record) -> Iterator[Callable[[], object]]:
        """Watch a save. Calling what is given adds the `accesses` so far to `record`."""
        if "landmarks" not in record:  # It has a fingerprint, or release 0.1 began the save.
            yield self.accesses.take
            return

        def update(*, is_final: bool = False) -> None:
            self._inputs.add(self.accesses.take())
            record["inputs"] = self._inputs.record(is_final=is_final)

        # A save that is resumed elsewhere goes on under its new paths.
        record.update(self.record())
        self._inputs.begin(s for stream in self._job.streams.values() for s in stages(stream))
        # Watching costs two more passes over the arrays in memory.
        is_watched = not all(map(_is_inert, self._stages))
        with running(self._stages) if is_watched else nullcontext():
            yield update
        update(is_final=True)

    def changes(self, manifest: Manifest, *, to_resume: bool = False) -> list[str]:
        """Say why what a manifest's last pipeline saved may not be what this one would."""
        old, fingerprint = manifest.pipelines[-1], self._job.fingerprint
        found = differences(old["settings"], self._settings)
        if old["fingerprint"] != fingerprint:
            return [*found, f"fingerprint changed from {old['fingerprint']!r} to {fingerprint!r}"]
        # A fingerprint vouches for the values, but a position means nothing in another chain.
        if fingerprint is not None:
            return found + (self._stage_changes(old, lambda *_: []) if to_resume else [])
        if "landmarks" not in old:
            return found + self._stage_changes(old, _changes_since_release)
        edits, move = self._stage_changes(old, self._edits), None
        for move in possible_moves(old["landmarks"], self._landmarks) if edits else ():
            if not self._stage_changes(old, functools.partial(self._edits, move=move)):
                edits = []
                if self._may_hold(move.old, manifest, to_resume):
                    edits = [f"{move.old} has moved to {move.new}, and the rows may hold its path"]
                break
        else:
            move = None
        found += edits + self._stage_changes(old, self._file_changes, is_first=False)
        inputs = self._new_inputs()
        locate = Locator(old["landmarks"], self._landmarks, move, self.mentions)
        found += inputs.changes(old["inputs"], locate)
        if to_resume and not found:
            self._inputs = inputs
        return found

    def start_again(self) -> None:
        """Forget what an unfinished save had read."""
        self._inputs = self._new_inputs()

    def _stage_changes(
        self,
        old: Record,
        compare: Callable[[Record, AbstractDataStream], list[str]],
        *,
        is_first: bool = True,
    ) -> list[str]:
        found = []
        for name, chain in self._chains.items():
            where = f"split {name!r}, " if len(self._chains) > 1 else ""
            if (theirs := old["splits"].get(name)) is None:
                continue
            before = " > ".join(entry["stage"] for entry in theirs)
            if before != (now := " > ".join(stage.stage_name for stage in chain)):
                found += [f"{where}the stages changed from {before} to {now}"] * is_first
                continue
            for entry, stage in zip(theirs, chain, strict=True):
                found += [f"{where}{stage.stage_name}: {line}" for line in compare(entry, stage)]
        return found

    def _edits(self, old: Record, stage: AbstractDataStream, move: Move | None = None) -> list[str]:
        now = self._descriptions[id(stage)]
        if move is not None and now.facts != old["facts"]:
            now = describe(stage, files=False, move=move)
        return differences(old["facts"], now.facts) + _unknowns(old, now)

    def _file_changes(self, old: Record, stage: AbstractDataStream) -> list[str]:
        before, now = old["files"], self._file_record(stage)
        if before.get(ALL_FILES) == now.get(ALL_FILES):
            return []
        paths = [path for paths in self._descriptions[id(stage)].files for path in paths]
        files = f"files under {common_folder(paths) or os.sep}"
        if (count := int(before.get(ALL_FILES, "0").split()[0])) != len(paths):
            return [f"the number of {files} changed from {count} to {len(paths)}"]
        # They are paired by place, not by path.
        pairs = list(zip(before.values(), now.items(), strict=False))[1:]
        lines = [f"{label} changed" for was, (label, is_now) in pairs if was != is_now]
        return lines or [f"{files} changed{likeliest_change(paths)}"]

    def _may_hold(self, folder: str, manifest: Manifest, is_unfinished: bool) -> bool:
        """Tell whether the saved rows may hold a path, which a rebuild would spell otherwise."""
        dtypes = [source.spec_dtype for source in manifest.sources.values()]
        if all(getattr(dtype, "kind", "O") in "biufc" for dtype in dtypes if dtype is not None):
            return False
        if is_unfinished:
            return True
        job = self._job
        for saved in open_splits(job.location, list(manifest.splits), job.storage_options).values():
            rows = pickle.dumps(list(itertools.islice(saved.stream(), _ITEMS_SEARCHED)))
            if any(folder.encode(code, "surrogatepass") in rows for code in ("utf-8", "utf-32-le")):
                return True
        return False


def _changes_since_release(old: Record, stage: AbstractDataStream) -> list[str]:
    now = describe(stage, as_released=True)
    return release_differences(old["facts"], now) + _unknowns(old, now)


def _unknowns(old: Record, now: Description) -> list[str]:
    lines: Iterable[str] = now.unknown or old["unknown"]
    return [
        f"{line}, which cannot be compared; rebuild with fingerprint='v1', and later "
        "calls that pass the same string will reuse or resume it"
        for line in lines
    ]


def _is_of_a_store(path: str) -> bool:
    """Tell our stores and unfinished saves by their suffixes, and what lies in their folders."""
    parts = path.split(os.sep)
    return any(
        suffix == SUFFIX or (suffix in FORMAT_OF_SUFFIX and is_store(os.sep.join(parts[:depth])))
        for depth, part in enumerate(parts, 1)
        if (suffix := part[part.rfind(".") :].lower())
    )


def _is_inert(stage: AbstractDataStream) -> bool:
    """Tell a stage that runs only our own code on plain data, and so changes none of its inputs."""
    parts = (stage, stage.iteration_scheme or stage, getattr(stage, "dataset", stage))
    return (
        all(type(part).__module__.startswith("fuel_stream.") for part in parts)
        and not isinstance(stage, CallsFunction)
        and stage.stateless is True
        and all(spec.dtype is not None for spec in declared_spec(stage).values())
    )
