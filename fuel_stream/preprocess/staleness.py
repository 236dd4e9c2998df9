"""Compares a pipeline with the record that an earlier save has left, and says what has changed."""

import itertools
import os
import pickle
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from fuel_stream.datasets.preprocessed import open_splits
from fuel_stream.fingerprint import describe, differences
from fuel_stream.fingerprint.files import ALL_FILES, common_folder
from fuel_stream.fingerprint.moves import Locator, Move, likely_move, possible_moves
from fuel_stream.preprocess.job import Job
from fuel_stream.preprocess.pipeline import Pipeline, Record, is_comparable
from fuel_stream.storage.manifest import Manifest
from fuel_stream.streams import AbstractDataStream
from fuel_stream.watching.inputs import likeliest_change

OTHER_VERSION = "another version of fuel_stream saved it, which described pipelines in another way"
_ITEMS_SEARCHED = 64


def changes(
    pipeline: Pipeline,
    manifest: Manifest,
    *,
    to_resume: bool = False,
    any_parts: Collection[str] = (),
    ignored: Collection[str] = (),
    any_attrs: bool = False,
) -> list[str]:
    """List the differences between a pipeline and the last one in a manifest.

    The splits in `any_parts` may have other parts now. The `ignored` splits are not compared.
    """
    old, fingerprint = manifest.pipelines[-1], pipeline.job.fingerprint
    attrs = {"attrs": pipeline.settings["attrs"]} if any_attrs else {}
    found = differences(old["settings"] | attrs, pipeline.settings)
    if old["fingerprint"] != fingerprint:
        return [*found, f"fingerprint changed from {old['fingerprint']!r} to {fingerprint!r}"]
    splits = [name for name in pipeline.chains if name in old["splits"] and name not in ignored]
    other_stages = {name: line for name in splits if (line := _other_stages(pipeline, old, name))}
    if fingerprint is not None:
        for name in splits:
            found += _data_changes(pipeline, old, name, has_any_parts=name in any_parts)
        if to_resume:
            # A fingerprint covers the values, but a saved cursor only fits the same stages.
            found += other_stages.values()
        return found + (input_changes(pipeline, old) if "inputs" in old else [])
    if not is_comparable(old):
        return [*found, OTHER_VERSION]
    pairs = [
        pair
        for name in splits
        if name not in other_stages
        for pair in _pairs(pipeline, old, name, has_any_parts=name in any_parts)
    ]
    edits, move = [*other_stages.values(), *_edits(pipeline, pairs)], None
    if edits and not other_stages:
        # The descriptions may differ only in their paths, because the project has moved.
        moves = possible_moves(old.get("landmarks", {}), pipeline.landmarks)
        move = next((each for each in moves if not _edits(pipeline, pairs, each)), None)
    if move is not None:
        edits = []
        if _rows_may_hold(move.old, pipeline.job, manifest, to_resume):
            edits = [f"{move.old} has moved to {move.new}, and the rows may hold its path"]
    files = [pair.label + line for pair in pairs for line in _file_changes(pipeline, pair)]
    return found + edits + files + _input_changes(pipeline, old, move)


def input_changes(pipeline: Pipeline, old: Record) -> list[str]:
    """Compare only the files that an earlier save read and listed, and not its code."""
    move = likely_move(old.get("landmarks", {}), pipeline.landmarks, pipeline.mentions)
    # Environment variables count as part of the code, as its constants do.
    return _input_changes(pipeline, {**old, "inputs": old["inputs"] | {"variables": {}}}, move)


def _input_changes(pipeline: Pipeline, old: Record, move: Move | None) -> list[str]:
    pipeline.compared_inputs = pipeline.new_inputs()
    locate = Locator(old.get("landmarks", {}), pipeline.landmarks, move, pipeline.mentions)
    return pipeline.compared_inputs.changes(old["inputs"], locate)


def _where(pipeline: Pipeline, split: str) -> str:
    return f"split {split!r}, " if len(pipeline.chains) > 1 else ""


def _other_stages(pipeline: Pipeline, old: Record, split: str) -> str | None:
    before = " > ".join(entry["stage"] for entry in old["splits"][split])
    now = " > ".join(stage.stage_title for stage in pipeline.chains[split])
    if before == now:
        return None
    return f"{_where(pipeline, split)}the stages changed from {before} to {now}"


class _Pair(NamedTuple):
    """A stage, and its entry in the old record."""

    stage: AbstractDataStream
    old: Record
    split: str
    # The start of a message about this stage.
    label: str
    # True for a first stage whose parts may differ, so that only its other arguments are compared.
    without_parts: bool


def _pairs(pipeline: Pipeline, old: Record, split: str, *, has_any_parts: bool) -> Iterator[_Pair]:
    entries = old["splits"][split]
    has_any_parts = has_any_parts and split in pipeline.arguments and "arguments" in entries[0]
    for entry, stage in zip(entries, pipeline.chains[split], strict=True):
        label = f"{_where(pipeline, split)}{stage.stage_title}: "
        yield _Pair(stage, entry, split, label, has_any_parts and entry is entries[0])


def _edits(pipeline: Pipeline, pairs: list[_Pair], move: Move | None = None) -> list[str]:
    """Compare the stages' code and arguments, allowing for a move of the project."""
    found = []
    for stage, old, split, label, without_parts in pairs:
        before = old["arguments" if without_parts else "facts"]
        now = pipeline.arguments[split] if without_parts else pipeline.description(stage)
        if move is not None and now.facts != before:
            chain: Any = pipeline.in_order[split]
            now = describe(chain.arguments() if without_parts else stage, files=False, move=move)
        found += [label + line for line in differences(before, now.facts)]
        found += [
            f"{label}{line}, which cannot be compared; rebuild with fingerprint='v1', and later "
            "calls that pass the same string will reuse or resume it"
            for line in now.unknown or old["unknown"]
        ]
    return found


def _file_changes(pipeline: Pipeline, pair: _Pair) -> list[str]:
    """Compare the files that a stage declares."""
    if pair.without_parts:
        return []
    before, now = pair.old["files"], pipeline.file_record(pair.stage)
    if before.get(ALL_FILES) == now.get(ALL_FILES):
        return []
    paths = [path for paths in pipeline.description(pair.stage).files for path in paths]
    files = f"files under {common_folder(paths) or os.sep}"
    if (count := int(before.get(ALL_FILES, "0").split()[0])) != len(paths):
        return [f"the number of {files} changed from {count} to {len(paths)}"]
    # A store does not hold the files' paths, so they are paired by position.
    paired = list(zip(before.values(), now.items(), strict=False))[1:]
    lines = [f"{label} changed" for was, (label, is_now) in paired if was != is_now]
    return lines or [f"{files} changed{likeliest_change(paths)}"]


def _data_changes(pipeline: Pipeline, old: Record, split: str, *, has_any_parts: bool) -> list[str]:
    """Compare what a fingerprint does not cover: files, stores, and in an update all the data."""
    before, now = old["splits"][split], list(map(pipeline.stage_record, pipeline.chains[split]))
    was, is_update = old.get("data", {}).get(split), pipeline.job.if_exists == "update"
    # A table in memory has parts only in some modes.
    if split in pipeline.arguments and not (was is None and is_comparable(old)):
        # The parts' digests cover the first stage, so an input store may have been rebuilt.
        is_same_store = bool(now[0]["stores"]) and before[0].get("stores") == now[0]["stores"]
        is_same = has_any_parts or is_same_store or was == pipeline.data_digests[split]
        is_same |= was is None and not is_update
        before, now = before[1:], now[1:]
    else:
        is_same = not is_update or was == pipeline.data_digests[split]
    if is_comparable(old):
        is_same &= _files_and_stores(before) == _files_and_stores(now)
    paths = [path for lists in pipeline.declared_files(split) for each in lists for path in each]
    return [] if is_same else [f"the data of split {split!r} changed{likeliest_change(paths)}"]


def _files_and_stores(entries: list[Record]) -> list[Any]:
    return list(filter(any, [(entry["files"], entry["stores"]) for entry in entries]))


def _rows_may_hold(folder: str, job: Job, manifest: Manifest, is_unfinished: bool) -> bool:
    """Check whether the saved rows may contain a folder's path, which a rebuild would change."""
    dtypes = [source.spec_dtype for source in manifest.sources.values()]
    if all(getattr(dtype, "kind", "O") in "biufc" for dtype in dtypes if dtype is not None):
        return False
    if is_unfinished:
        return True
    for saved in open_splits(job.location, list(manifest.splits), job.storage_options).values():
        rows = pickle.dumps(list(itertools.islice(saved.stream(), _ITEMS_SEARCHED)))
        if any(folder.encode(code, "surrogatepass") in rows for code in ("utf-8", "utf-32-le")):
            return True
    return False
