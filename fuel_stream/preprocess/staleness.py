"""The record of what a save depends on, and whether an earlier record matches this run."""

import functools
import itertools
import json
import operator
import os
import pickle
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, TypeAlias

from fuel_stream.core.declarations import is_own_code
from fuel_stream.core.spec import declared_spec
from fuel_stream.datasets.preprocessed import PreprocessedDataset, open_splits
from fuel_stream.datasets.splitting import earlier_splits
from fuel_stream.fingerprint import (
    Description,
    describe,
    differences,
    running,
)
from fuel_stream.fingerprint.description import describe_files
from fuel_stream.fingerprint.drift import Before
from fuel_stream.fingerprint.files import ALL_FILES, common_folder, file_facts
from fuel_stream.fingerprint.mentions import Mentions
from fuel_stream.fingerprint.moves import (
    Locator,
    Move,
    landmarks,
    likely_move,
    may_move,
    possible_moves,
)
from fuel_stream.fingerprint.nodes import digest
from fuel_stream.preprocess.in_order import InOrderChain
from fuel_stream.preprocess.job import Job
from fuel_stream.preprocess.key_tracing import datasets_of
from fuel_stream.storage.manifest import FORMAT_OF_SUFFIX, Manifest
from fuel_stream.storage.reading.store import is_store
from fuel_stream.storage.staging import SUFFIX
from fuel_stream.streams import AbstractDataStream
from fuel_stream.streams.stage import Kind, stages, watch_of
from fuel_stream.transformers.mapping import CallsFunction
from fuel_stream.watching import calls
from fuel_stream.watching.accesses import Accesses
from fuel_stream.watching.inputs import Inputs, likeliest_change

Record: TypeAlias = dict[str, Any]

# Raised when descriptions are made in another way, so that older ones cannot be compared.
DESCRIPTION_VERSION = 2
OTHER_VERSION = "another version of fuel_stream saved it, which described pipelines in another way"
_ITEMS_SEARCHED = 64


def is_comparable(record: Record) -> bool:
    """Tell a record whose descriptions were made as this version makes them."""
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
    """Give the key of a declared file's fact in a store, which does not hold the file's path."""
    return label if label == ALL_FILES else digest([label])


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
        if job.block_bytes is not None:
            self._settings["block_bytes"] = str(job.block_bytes)
        self._before = Before()
        self._descriptions = {
            id(stage): self._describe(stage, before=self._before) for stage in self.stages
        }
        self.mentions = Mentions()
        for description in self._descriptions.values():
            self.mentions.update(description.mentions)
        # A part counts only for its own rows, so a function that opens one makes it an input too.
        self._declared = {path for name in job.streams for path in self.files_beside_parts(name)}
        self._targets = {job.location, os.path.realpath(job.location)}
        self._targets |= {target + SUFFIX for target in self._targets}
        # The other files that count, and those that `changes` has last compared.
        self._inputs = self.compared_inputs = self._new_inputs()
        self.accesses = Accesses(self.mentions.functions)
        # The splits of a resumed save in which a function's first call has set a variable.
        self.splits_that_set: set[str] = set()
        self._file_records: dict[int, Record] = {}

    def _describe(self, value: object, **options: Any) -> Description:
        if self._job.fingerprint is None:
            return describe(value, files=False, **options)
        return describe_files(value)

    @property
    def identities(self) -> set[str]:
        """Name what makes another save in this process a repeat of this one."""
        found = {self._job.location + " (append)" * (self._job.if_exists == "append")}
        if self._job.fingerprint is None:
            found.add(digest([repr(list(self._descriptions.values()))]))
        return found

    @property
    def stages(self) -> list[AbstractDataStream]:
        return [stage for chain in self._chains.values() for stage in chain]

    @functools.cached_property
    def in_order(self) -> dict[str, InOrderChain | str]:
        """Each split's chain, or the reason why its rows cannot be traced to parts."""
        in_memory, streams = self._job.if_exists in ("update", "adopt"), self._job.streams
        return {name: InOrderChain.of(own, in_memory=in_memory) for name, own in streams.items()}

    @functools.cached_property
    def _arguments(self) -> dict[str, Description]:
        """Describes each first stage that has parts, without them."""
        chains = {n: c for n, c in self.in_order.items() if isinstance(c, InOrderChain)}
        return {name: self._describe(c.arguments()) for name, c in chains.items()}

    @functools.cached_property
    def _data(self) -> dict[str, str | None]:
        """A digest of each split's data, which a fingerprint does not stand for."""
        found: dict[str, str | None] = dict.fromkeys(self._chains)
        for name, chain in self.in_order.items():
            if isinstance(chain, InOrderChain):
                found[name] = chain.parts.digest()
            elif self._job.if_exists in ("update", "adopt", "append"):
                roots = [stage for stage in self._chains[name] if not stage.stage_inputs()]
                found[name] = digest([json.dumps(describe(roots).facts, sort_keys=True)])
        return found

    @functools.cached_property
    def _landmarks(self) -> dict[str, str]:
        return landmarks(self._job.location, self.mentions)

    def files_beside_parts(self, split: str) -> list[str]:
        """List the files that a split's stages declare, other than as its parts."""
        if split not in self._chains:  # An append has given a lone stream the store's last name.
            return [path for lists in self.declared_files("train") for own in lists for path in own]
        found = [self._descriptions[id(stage)] for stage in self._chains[split]]
        if split in self._arguments:
            found[0] = self._arguments[split]
        return list({path for each in found for paths in each.files for path in paths})

    def _new_inputs(self) -> Inputs:
        return Inputs(self.mentions, self._declared, self._targets, _is_of_a_store)

    def record(self) -> Record:
        """Give the entry for a manifest, as it is before anything has been read."""
        splits = {
            name: list(map(self._stage_record, chain)) for name, chain in self._chains.items()
        }
        record: Record = {"settings": self._settings, "fingerprint": self._job.fingerprint}
        record["description"] = DESCRIPTION_VERSION
        datasets = (each for own in self._job.streams.values() for each in datasets_of(own))
        if drawn := functools.reduce(operator.or_, map(earlier_splits, datasets), Counter[str]()):
            record["earlier_splits"] = dict(drawn)
        if self._job.fingerprint is None:
            if may_move(self._landmarks, self.mentions):
                record["landmarks"] = self._landmarks
            for name, arguments in self._arguments.items():
                splits[name][0]["arguments"] = arguments.facts
        else:
            record["data"] = dict(self._data)
        return {**record, "splits": splits}

    def _stage_record(self, stage: AbstractDataStream) -> Record:
        description = self._descriptions[id(stage)]
        if self._job.fingerprint is not None:
            files = {k: v for k, v in self._file_record(stage).items() if k == ALL_FILES}
            return {"stage": stage.stage_title, "files": files, "stores": self._stores(stage)}
        facts = {"facts": description.facts, "unknown": list(description.unknown)}
        files = {stored_label(k): v for k, v in self._file_record(stage).items()}
        return {"stage": stage.stage_title, **facts, "files": files}

    def _stores(self, stage: AbstractDataStream) -> list[str]:
        datasets = self._descriptions[id(stage)].mentions.streams
        return [str(d._selection.identity) for d in datasets if isinstance(d, PreprocessedDataset)]

    def _file_record(self, stage: AbstractDataStream) -> Record:
        if id(stage) not in self._file_records:
            self._file_records[id(stage)] = file_facts(self._descriptions[id(stage)].files)
        return self._file_records[id(stage)]

    @contextmanager
    def observing(self, record: Record) -> Iterator[Callable[[], object]]:
        """Watch a save. Calling what is given adds the `accesses` so far to `record`."""

        def update(*, is_final: bool = False) -> None:
            self._inputs.add(self.accesses.take())
            inputs = record["inputs"] = self._inputs.record(is_final=is_final)
            sets = [entry["set"] for entry in inputs["files"] + inputs["listings"]]
            if any(os.path.isabs(each["path"]) for each in sets + inputs["outputs"]):
                record["landmarks"] = self._landmarks
            for name, chain in self._chains.items():
                for entry, stage in zip(record["splits"][name], chain, strict=True):
                    if (watch := watch_of(stage)) is not None and watch.findings:
                        entry["watched"] = dict(watch.findings)

        # A save that is resumed elsewhere goes on under its new paths.
        record.update(self.record())
        self._inputs.begin(s for stream in self._job.streams.values() for s in stages(stream))
        # Telling what has changed costs one more pass over the arrays in memory.
        may_drift = self._job.fingerprint is None and not all(map(_is_inert, self.stages))
        drift = running(self.stages, self._before) if may_drift else nullcontext()
        with drift, calls.watched(self.mentions):
            yield update
        update(is_final=True)

    def changes(
        self,
        manifest: Manifest,
        *,
        to_resume: bool = False,
        any_parts: Collection[str] = (),
        ignored: Collection[str] = (),
        any_attrs: bool = False,
    ) -> list[str]:
        """Say why what a manifest's last pipeline saved may not be what this one would.

        The splits in `any_parts` may have other parts now, and the `ignored` may differ at will.
        """
        old, fingerprint = manifest.pipelines[-1], self._job.fingerprint
        attrs = {"attrs": self._settings["attrs"]} if any_attrs else {}
        found = differences(old["settings"] | attrs, self._settings)
        if old["fingerprint"] != fingerprint:
            return [*found, f"fingerprint changed from {old['fingerprint']!r} to {fingerprint!r}"]
        splits = {name: chain for name, chain in old["splits"].items() if name not in ignored}
        if fingerprint is not None:
            for name in splits.keys() & self._chains.keys():
                found += self._data_changes(old, name, has_any_parts=name in any_parts)
            # A fingerprint vouches for the values, but a position means nothing in another chain.
            found += self._stage_changes(splits, lambda *_: []) if to_resume else []
            return found + (self.input_changes(old) if "inputs" in old else [])
        if not is_comparable(old):
            return [*found, OTHER_VERSION]
        # The first stages that are compared without their parts, by the id of their records.
        loose = {id(splits[n][0]): n for n in any_parts if n in splits and n in self._arguments}
        loose = {key: n for key, n in loose.items() if "arguments" in splits[n][0]}

        def edits_after(move: Move | None) -> list[str]:
            return self._stage_changes(
                splits, lambda o, s: self._edits(o, s, loose.get(id(o)), move)
            )

        edits, move = edits_after(None), None
        for move in possible_moves(old.get("landmarks", {}), self._landmarks) if edits else ():
            if not edits_after(move):
                edits = []
                if self._may_hold(move.old, manifest, to_resume):
                    edits = [f"{move.old} has moved to {move.new}, and the rows may hold its path"]
                break
        else:
            move = None
        found += edits + self._stage_changes(
            splits, lambda o, s: [] if id(o) in loose else self._file_changes(o, s), is_first=False
        )
        return found + self._input_changes(old, move)

    def _data_changes(self, old: Record, split: str, *, has_any_parts: bool) -> list[str]:
        """Compare what a fingerprint does not stand for: files, stores, and an update's data."""
        before, chain = old["splits"][split], self._chains[split]
        now = list(map(self._stage_record, chain))
        was = old.get("data", {}).get(split)
        # A table in memory has parts only in some modes.
        if split in self._arguments and not (was is None and is_comparable(old)):
            # The parts' digests cover the first stage, and may spare a store that was rebuilt.
            is_same_store = bool(now[0]["stores"]) and before[0].get("stores") == now[0]["stores"]
            is_same = has_any_parts or is_same_store or was == self._data[split]
            is_same |= was is None and self._job.if_exists != "update"
            before, now = before[1:], now[1:]
        else:
            is_same = self._job.if_exists != "update" or was == self._data[split]
        if is_comparable(old):
            is_same &= _data_in(before) == _data_in(now)
        paths = [path for lists in self.declared_files(split) for each in lists for path in each]
        return [] if is_same else [f"the data of split {split!r} changed{likeliest_change(paths)}"]

    def input_changes(self, old: Record) -> list[str]:
        """Compare what an earlier save read and listed, if its description cannot be compared."""
        move = likely_move(old.get("landmarks", {}), self._landmarks, self.mentions)
        # Settings in the environment are as much the code's as its constants are.
        return self._input_changes({**old, "inputs": old["inputs"] | {"variables": {}}}, move)

    def _input_changes(self, old: Record, move: Move | None) -> list[str]:
        self.compared_inputs = self._new_inputs()
        locate = Locator(old.get("landmarks", {}), self._landmarks, move, self.mentions)
        return self.compared_inputs.changes(old["inputs"], locate)

    def recall(self, old: Record, keys: Collection[str]) -> None:
        """Have the stages know some of what watching them showed in an earlier save."""
        for name, chain in self._chains.items():
            for entry, stage in zip(old["splits"].get(name, ()), chain, strict=False):
                if (watch := watch_of(stage)) is not None:
                    watch.learn({k: v for k, v in entry.get("watched", {}).items() if k in keys})

    def declared_files(self, split: str) -> list[tuple[tuple[str, ...], ...]]:
        """Give the lists of files of each stage that declares any."""
        lists = (self._descriptions[id(stage)].files for stage in self._chains[split])
        return [own for own in lists if any(own)]

    def start(self, inputs: Inputs | None = None) -> None:
        """Begin with the files that were read for the rows which a save keeps, or with none."""
        self._inputs = inputs or self._new_inputs()

    def resume(self, record: Record) -> None:
        """Go on with the unfinished save that `changes` has just found no fault with."""
        self.start(self.compared_inputs)
        self.recall(record, ("remembers", "draws"))
        for name, entries in record["splits"].items():
            if any("sets" in entry.get("watched", ()) for entry in entries):
                self.splits_that_set.add(name)

    def _stage_changes(
        self,
        splits: dict[str, list[Record]],
        compare: Callable[[Record, AbstractDataStream], list[str]],
        *,
        is_first: bool = True,
    ) -> list[str]:
        found = []
        for name, chain in self._chains.items():
            where = f"split {name!r}, " if len(self._chains) > 1 else ""
            if (theirs := splits.get(name)) is None:
                continue
            before = " > ".join(entry["stage"] for entry in theirs)
            if before != (now := " > ".join(stage.stage_title for stage in chain)):
                found += [f"{where}the stages changed from {before} to {now}"] * is_first
                continue
            for entry, stage in zip(theirs, chain, strict=True):
                found += [f"{where}{stage.stage_title}: {line}" for line in compare(entry, stage)]
        return found

    def _edits(
        self, old: Record, stage: AbstractDataStream, split: str | None, move: Move | None
    ) -> list[str]:
        """Compare a stage; or, given its split, the first stage without its parts."""
        before = old["facts" if split is None else "arguments"]
        now = self._descriptions[id(stage)] if split is None else self._arguments[split]
        if move is not None and now.facts != before:
            chain: Any = None if split is None else self.in_order[split]
            now = describe(stage if split is None else chain.arguments(), files=False, move=move)
        return differences(before, now.facts) + _unknowns(old, now)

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


def _data_in(entries: list[Record]) -> list[Any]:
    found = [(entry["files"], entry["stores"]) for entry in entries]
    return list(filter(any, found))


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
        all(is_own_code(type(part)) for part in parts)
        and not isinstance(stage, CallsFunction)
        and stage.stateless is True
        and all(spec.dtype is not None for spec in declared_spec(stage).values())
    )
