"""Describes all that a save depends on, and makes the record of it for the manifest."""

import functools
import json
import operator
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, TypeAlias

from fuel_stream.core.declarations import is_own_code
from fuel_stream.core.spec import declared_spec
from fuel_stream.datasets.preprocessed import PreprocessedDataset
from fuel_stream.datasets.splitting import earlier_splits
from fuel_stream.fingerprint import (
    Description,
    describe,
    running,
)
from fuel_stream.fingerprint.description import describe_files
from fuel_stream.fingerprint.drift import Before
from fuel_stream.fingerprint.files import ALL_FILES, file_facts
from fuel_stream.fingerprint.mentions import Mentions
from fuel_stream.fingerprint.moves import (
    landmarks,
    may_move,
)
from fuel_stream.fingerprint.nodes import digest
from fuel_stream.preprocess.in_order import InOrderChain
from fuel_stream.preprocess.job import Job
from fuel_stream.preprocess.key_tracing import datasets_of
from fuel_stream.storage.manifest import FORMAT_OF_SUFFIX
from fuel_stream.storage.reading.store import is_store
from fuel_stream.storage.staging import SUFFIX
from fuel_stream.streams import AbstractDataStream
from fuel_stream.streams.stage import Kind, stages, watch_of
from fuel_stream.transformers.mapping import CallsFunction
from fuel_stream.watching import calls
from fuel_stream.watching.accesses import Accesses
from fuel_stream.watching.inputs import Inputs

Record: TypeAlias = dict[str, Any]

# Increase this when the descriptions of unchanged pipelines change.
DESCRIPTION_VERSION = 2


def is_comparable(record: Record) -> bool:
    """Check whether a record describes pipelines in the same way as this version."""
    return record.get("description") == DESCRIPTION_VERSION


def call_digest(record: Record) -> str | None:
    """Digest a finished call's code, data and attrs; None if any of that is not known."""
    entries = [entry for chain in record["splits"].values() for entry in chain]
    if not is_comparable(record) or any(entry.get("unknown") for entry in entries):
        return None
    inputs = record.get("inputs", {})
    facts = [
        [record["settings"]["attrs"], record["fingerprint"], list(record["splits"])],
        [[e["stage"], e.get("facts"), e["files"].get(ALL_FILES), e.get("stores")] for e in entries],
        [entry["digest"] for kind in ("files", "listings") for entry in inputs.get(kind, ())],
        [record.get("data"), inputs.get("held", digest([])), inputs.get("variables", {})],
    ]
    return digest([json.dumps(facts, sort_keys=True)])


def stored_label(label: str) -> str:
    """Return the key of a declared file's fact in a store, which does not hold the file's path."""
    return label if label == ALL_FILES else digest([label])


class Pipeline:
    """All that decides what a job saves. Its streams must have been rewound."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.chains = {
            name: [stage for stage in stages(stream) if stage.stage_kind is not Kind.PASS_THROUGH]
            for name, stream in job.streams.items()
        }
        self.settings = {
            "format": job.format or job.default_format,
            "compression": str(job.compression),
            "the list of splits": repr(list(job.streams)),
            "attrs": describe(json.dumps(job.attrs, sort_keys=True)).facts["value"],
        }
        if job.block_bytes is not None:
            self.settings["block_bytes"] = str(job.block_bytes)
        self._before = Before()
        self._descriptions = {
            id(stage): self._describe(stage, before=self._before) for stage in self.stages
        }
        self.mentions = Mentions()
        for description in self._descriptions.values():
            self.mentions.update(description.mentions)
        # A part counts only for its own rows, so a function that opens one makes it an input too.
        self._declared = {
            path for name in job.streams for path in self.files_other_than_parts(name)
        }
        self._targets = {job.location, os.path.realpath(job.location)}
        self._targets |= {target + SUFFIX for target in self._targets}
        # The other files that count, and those that `staleness` has last compared.
        self._inputs = self.compared_inputs = self.new_inputs()
        self.accesses = Accesses(self.mentions.functions)
        # The splits of a resumed save in which a function's first call has set a variable.
        self.splits_that_set: set[str] = set()
        self._file_records: dict[int, Record] = {}

    def _describe(self, value: object, **options: Any) -> Description:
        if self.job.fingerprint is None:
            return describe(value, files=False, **options)
        return describe_files(value)

    def description(self, stage: AbstractDataStream) -> Description:
        return self._descriptions[id(stage)]

    @property
    def identities(self) -> set[str]:
        """The keys by which a later save in this process is recognised as a repeat of this one."""
        found = {self.job.location + " (append)" * (self.job.if_exists == "append")}
        if self.job.fingerprint is None:
            found.add(digest([repr(list(self._descriptions.values()))]))
        return found

    @property
    def stages(self) -> list[AbstractDataStream]:
        return [stage for chain in self.chains.values() for stage in chain]

    @functools.cached_property
    def in_order(self) -> dict[str, InOrderChain | str]:
        """Each split's chain, or the reason why its rows cannot be traced to parts."""
        in_memory, streams = self.job.if_exists in ("update", "adopt"), self.job.streams
        return {name: InOrderChain.of(own, in_memory=in_memory) for name, own in streams.items()}

    @functools.cached_property
    def arguments(self) -> dict[str, Description]:
        """Describes each first stage that has parts, without them."""
        chains = {n: c for n, c in self.in_order.items() if isinstance(c, InOrderChain)}
        return {name: self._describe(c.arguments()) for name, c in chains.items()}

    @functools.cached_property
    def data_digests(self) -> dict[str, str | None]:
        """A digest of each split's data, which a fingerprint does not cover."""
        found: dict[str, str | None] = dict.fromkeys(self.chains)
        for name, chain in self.in_order.items():
            if isinstance(chain, InOrderChain):
                found[name] = chain.parts.digest()
            elif self.job.if_exists in ("update", "adopt", "append"):
                roots = [stage for stage in self.chains[name] if not stage.stage_inputs()]
                found[name] = digest([json.dumps(describe(roots).facts, sort_keys=True)])
        return found

    @functools.cached_property
    def landmarks(self) -> dict[str, str]:
        return landmarks(self.job.location, self.mentions)

    def files_other_than_parts(self, split: str) -> list[str]:
        """List the files that a split's stages declare, other than as its parts."""
        if split not in self.chains:  # An append has given a lone stream the store's last name.
            return [path for lists in self.declared_files("train") for own in lists for path in own]
        found = [self.description(stage) for stage in self.chains[split]]
        if split in self.arguments:
            found[0] = self.arguments[split]
        return list({path for each in found for paths in each.files for path in paths})

    def new_inputs(self) -> Inputs:
        return Inputs(self.mentions, self._declared, self._targets, _is_in_a_store)

    def record(self) -> Record:
        """Return the entry for a manifest, as it is before anything has been read."""
        splits = {name: list(map(self.stage_record, chain)) for name, chain in self.chains.items()}
        record: Record = {"settings": self.settings, "fingerprint": self.job.fingerprint}
        record["description"] = DESCRIPTION_VERSION
        datasets = (each for own in self.job.streams.values() for each in datasets_of(own))
        if drawn := functools.reduce(operator.or_, map(earlier_splits, datasets), Counter[str]()):
            record["earlier_splits"] = dict(drawn)
        if self.job.fingerprint is None:
            if may_move(self.landmarks, self.mentions):
                record["landmarks"] = self.landmarks
            for name, arguments in self.arguments.items():
                splits[name][0]["arguments"] = arguments.facts
        else:
            record["data"] = dict(self.data_digests)
        return {**record, "splits": splits}

    def stage_record(self, stage: AbstractDataStream) -> Record:
        description = self.description(stage)
        if self.job.fingerprint is not None:
            files = {k: v for k, v in self.file_record(stage).items() if k == ALL_FILES}
            return {"stage": stage.stage_title, "files": files, "stores": self._stores(stage)}
        facts = {"facts": description.facts, "unknown": list(description.unknown)}
        files = {stored_label(k): v for k, v in self.file_record(stage).items()}
        return {"stage": stage.stage_title, **facts, "files": files}

    def _stores(self, stage: AbstractDataStream) -> list[str]:
        datasets = self.description(stage).mentions.streams
        return [str(d._selection.identity) for d in datasets if isinstance(d, PreprocessedDataset)]

    def file_record(self, stage: AbstractDataStream) -> Record:
        if id(stage) not in self._file_records:
            self._file_records[id(stage)] = file_facts(self.description(stage).files)
        return self._file_records[id(stage)]

    @contextmanager
    def observing(self, record: Record) -> Iterator[Callable[[], object]]:
        """Watch a save. Yields a function that adds the `accesses` so far to `record`."""

        def update(*, is_final: bool = False) -> None:
            self._inputs.add(self.accesses.take())
            inputs = record["inputs"] = self._inputs.record(is_final=is_final)
            sets = [entry["set"] for entry in inputs["files"] + inputs["listings"]]
            if any(os.path.isabs(each["path"]) for each in sets + inputs["outputs"]):
                record["landmarks"] = self.landmarks
            for name, chain in self.chains.items():
                for entry, stage in zip(record["splits"][name], chain, strict=True):
                    if (watch := watch_of(stage)) is not None and watch.findings:
                        entry["watched"] = dict(watch.findings)

        # A save that is resumed elsewhere goes on under its new paths.
        record.update(self.record())
        self._inputs.begin(s for stream in self.job.streams.values() for s in stages(stream))
        # Telling what has changed costs one more pass over the arrays in memory.
        may_drift = self.job.fingerprint is None and not all(map(_is_inert, self.stages))
        drift = running(self.stages, self._before) if may_drift else nullcontext()
        with drift, calls.watched(self.mentions):
            yield update
        update(is_final=True)

    def recall(self, old: Record, keys: Collection[str]) -> None:
        """Restore some of what watching the stages found in an earlier save."""
        for name, chain in self.chains.items():
            for entry, stage in zip(old["splits"].get(name, ()), chain, strict=False):
                if (watch := watch_of(stage)) is not None:
                    watch.learn({k: v for k, v in entry.get("watched", {}).items() if k in keys})

    def declared_files(self, split: str) -> list[tuple[tuple[str, ...], ...]]:
        """Return the lists of files of each stage that declares any."""
        lists = (self.description(stage).files for stage in self.chains[split])
        return [own for own in lists if any(own)]

    def start(self, inputs: Inputs | None = None) -> None:
        """Begin with the files that were read for the rows which a save keeps, or with none."""
        self._inputs = inputs or self.new_inputs()

    def resume(self, record: Record) -> None:
        """Continue an unfinished save, in which `staleness.changes` has just found no change."""
        self.start(self.compared_inputs)
        self.recall(record, ("remembers", "draws"))
        for name, entries in record["splits"].items():
            if any("sets" in entry.get("watched", ()) for entry in entries):
                self.splits_that_set.add(name)


def _is_in_a_store(path: str) -> bool:
    """Check whether a path is a store or an unfinished save, or lies inside one."""
    parts = path.split(os.sep)
    return any(
        suffix == SUFFIX or (suffix in FORMAT_OF_SUFFIX and is_store(os.sep.join(parts[:depth])))
        for depth, part in enumerate(parts, 1)
        if (suffix := part[part.rfind(".") :].lower())
    )


def _is_inert(stage: AbstractDataStream) -> bool:
    """Check whether a stage runs only our own code, on plain data."""
    parts = (stage, stage.iteration_scheme or stage, getattr(stage, "dataset", stage))
    return (
        all(is_own_code(type(part)) for part in parts)
        and not isinstance(stage, CallsFunction)
        and stage.stateless is True
        and all(spec.dtype is not None for spec in declared_spec(stage).values())
    )
