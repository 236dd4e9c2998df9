"""``if_exists="adopt"``: record a pipeline as the maker of a store that it would make again."""

import itertools
import json
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from fuel_stream.core.spec import declared_spec
from fuel_stream.core.values import Item
from fuel_stream.datasets.preprocessed import PreprocessedDataset, open_splits
from fuel_stream.fingerprint import differences
from fuel_stream.fingerprint.files import ALL_FILES, common_folder, file_facts
from fuel_stream.preprocess import staleness
from fuel_stream.preprocess.build import continued, publish
from fuel_stream.preprocess.comparison import has_other_dtype, is_same
from fuel_stream.preprocess.existing import APPENDED, partitioning_changes, specs_agree, stale_error
from fuel_stream.preprocess.fan_out import fanned_out
from fuel_stream.preprocess.in_order import InOrderChain
from fuel_stream.preprocess.job import Job
from fuel_stream.preprocess.names import name_changes
from fuel_stream.preprocess.pipeline import Pipeline, Record, is_comparable, stored_label
from fuel_stream.storage.location import StoreLocation
from fuel_stream.storage.manifest import Manifest
from fuel_stream.storage.reading.provenance import IDENTITY
from fuel_stream.storage.staging import BaseStaging
from fuel_stream.streams import AbstractDataStream, epochs
from fuel_stream.watching.inputs import likeliest_change

logger = logging.getLogger("fuel_stream.preprocess.save")

_Lists: TypeAlias = Sequence[Sequence[str]]

_ITEMS_COMPARED = 8
# Every order of so many lists of files is tried.
_MOST_REORDERED = 4


def adopt(
    job: Job, pipeline: Pipeline, target: StoreLocation, staging: BaseStaging, store: Manifest
) -> None:
    """Publish the store again with this pipeline's record, or raise if the two differ."""
    old, record = store.pipelines[0], pipeline.record()
    if not (found := reasons_not_to_adopt(job, pipeline, store)):
        pipeline.start(pipeline.compared_inputs)
        with pipeline.observing(record) as note_inputs:

            def input_files() -> object:
                note_inputs()
                return record.get("inputs", {}).get("files")

            saved = open_splits(job.location, list(job.streams), job.storage_options)
            for name in job.streams:
                problem = _compare_items(job, pipeline, name, saved.pop(name), input_files)
                found += [f"split {name!r}: {problem}"] if problem else []
    if found:
        raise stale_error(
            f"The store at {job.location}",
            found,
            "It cannot be adopted. Pass if_exists='overwrite' to rebuild it",
        )
    if "inputs" in record and "inputs" not in old:
        logger.warning(
            "%s has no digests of all its input files, so they are taken to be unchanged.",
            target.name,
        )
    if staging.has_commit:
        logger.warning("Discarding the unfinished save at %s.", staging.folder)
    staging.clear()
    # The id stays, as the rows do, so that stores which were made from this one stay current.
    writer = continued(target, staging, store.id)
    kept = {key: old[key] for key in ("names", "lost_names", "partition_bytes") if key in old}
    writer.manifest.pipelines = [record | kept]
    writer.seal()
    if staging.commits_sealed:
        # With a base, the next writer finishes it if the old store has been withdrawn by then.
        staging.commit(writer.commit({"base": store.id, "if_exists": "adopt"}))
    publish(job, target, staging, writer)
    logger.info("Adopted %s.", target.name)


def reasons_not_to_adopt(job: Job, pipeline: Pipeline, store: Manifest) -> list[str]:
    """List the differences that show without computing an item."""
    if len(store.pipelines) > 1:
        return [APPENDED]
    old, new = store.pipelines[0], pipeline.record()
    # The attrs are compared by value, as the record has only a description of them.
    found = differences(old["settings"] | {"attrs": ""}, new["settings"] | {"attrs": ""})
    found += partitioning_changes(job, store)
    if json.dumps(store.attrs, sort_keys=True) != json.dumps(job.attrs, sort_keys=True):
        found.append("attrs changed")
    if found:
        return found
    found = name_changes(replace(job, fingerprint=None), store)
    for name, saved in open_splits(job.location, list(job.streams), job.storage_options).items():
        lines = _spec_changes(job.streams[name], store, name)
        lines += _data_changes(pipeline, old, new, name, saved)
        found += [f"split {name!r}: {line}" for line in lines]
    return found + (staleness.input_changes(pipeline, old) if "inputs" in old else [])


def _spec_changes(stream: AbstractDataStream, store: Manifest, split: str) -> list[str]:
    info, spec, kinds = store.splits[split], declared_spec(stream), ("examples", "batches")
    before = f"{kinds[info.batched]} of {tuple(info.parts)}"
    if before != (now := f"{kinds[stream.stage_is_batched]} of {tuple(map(str, spec))}"):
        return [f"the items changed from {before} to {now}"]
    found = [
        f"source {source!r} changed from {old} to {new}"
        for source, new in spec.items()
        if not specs_agree(new, old := store.spec(split, source))
    ]
    counts = [("examples", info.examples, stream.num_examples)]
    counts += [("batches", info.items, stream.num_batches)] if info.batched else []
    return found + [
        f"the number of {unit} changed from {stored} to {stated}"
        for unit, stored, stated in counts
        if None not in (stored, stated) and stored != stated
    ]


def _data_changes(
    pipeline: Pipeline, old: Record, new: Record, split: str, saved: PreprocessedDataset
) -> list[str]:
    """Compare a split's parts and declared files, as far as the store has their digests."""
    chain, parts = pipeline.in_order[split], saved._selection.parts()
    before = [entry["files"] for entry in old["splits"][split] if entry.get("files")]
    now = pipeline.declared_files(split) if "inputs" in old else []
    if len(before) == len(now):
        found = [line for pair in zip(before, now, strict=True) for line in _file_changes(*pair)]
    else:
        found = [f"the number of stages with input files changed from {len(before)} to {len(now)}"]
    if isinstance(chain, InOrderChain) and parts is not None:
        if not np.array_equal(parts.table[:, IDENTITY], chain.parts.table[:, IDENTITY]):
            return found or ["its data changed"]
        # If the parts are all the files, it does not matter how those are listed.
        are_all = len(before) == len(now) == 1 and len(_paths(now[0])) == len(parts.table)
        return [] if are_all else found
    # Under a fingerprint, one digest may stand for all of a split's data.
    digests = {record.get("data", {}).get(split) for record in (old, new)} - {None}
    return ["its data changed"] if is_comparable(old) and len(digests) > 1 else found


def _paths(lists: _Lists) -> list[str]:
    return list(dict.fromkeys(path for paths in lists for path in paths))


def _file_changes(before: dict[str, str], lists: _Lists) -> list[str]:
    """Compare a stage's files by content, allowing it to list them differently now."""
    paths, now = _paths(lists), file_facts(lists)
    if before[ALL_FILES] == now[ALL_FILES]:
        return []
    # A few files have a digest each, and many have only one for them all.
    named = [{k: v for k, v in facts.items() if k != ALL_FILES} for facts in (before, now)]
    if all(named):
        # Earlier versions kept each file's path.
        was = {k: before.get(stored_label(k), before.get(k, v)) for k, v in named[1].items()}
        if edited := [f"{k} changed" for k, v in named[1].items() if was[k] != v]:
            return edited
        if sorted(named[0].values()) == sorted(named[1].values()):
            return []
    else:
        listings = _listings(lists, int(before[ALL_FILES].split()[0]) // len(paths))
        if any(file_facts(each).get(ALL_FILES) == before[ALL_FILES] for each in listings):
            return []
    return [f"files under {common_folder(paths)} changed{likeliest_change(paths)}"]


def _listings(lists: _Lists, times: int) -> Iterator[_Lists]:
    """Yield listings that name each file `times` times, as a table does once for each column."""
    distinct = list(dict.fromkeys(map(tuple, lists)))
    is_short = len(distinct) <= _MOST_REORDERED
    for order in itertools.permutations(distinct) if is_short else [distinct]:
        for once in (list(order), [_paths(order)], [[path] for path in _paths(order)]):
            yield [*once] * times
            if times > 1:
                yield [paths for paths in once for _ in range(times)]


def _compare_items(
    job: Job,
    pipeline: Pipeline,
    split: str,
    saved: PreprocessedDataset,
    input_files: Callable[[], object],
) -> str | None:
    """Say how a split's first items differ from the stored ones, if they do."""
    stream, most, known = job.streams[split], float(_ITEMS_COMPARED), None
    epochs.check_unspent(stream)
    try:
        # Starting workers would take longer than these few items do.
        with fanned_out(stream, replace(job, workers=0)) as source:
            with pipeline.accesses.recording():
                items = iter(source)
            stored = iter(saved.stream())
            for number in itertools.count():
                if number == 1:
                    known = input_files()
                elif number == most and input_files() != known:
                    # Each later edit of one of those files must make the store stale.
                    logger.warning(
                        "Comparing all of split %r of %s, as its items read files that the store "
                        "has no record of.",
                        *(split, job.location),
                    )
                    most = math.inf
                elif number == most:
                    break
                with pipeline.accesses.recording():
                    new = next(items, None)
                if (old := next(stored, None)) is None and new is None:
                    break
                if problem := _item_change(new, old, saved.sources):
                    return f"item {number} {problem}"
    finally:
        epochs.rewind(stream)
    return None


def _item_change(new: Item | None, old: Item | None, sources: Sequence[str]) -> str | None:
    if new is None or old is None:
        return "is only in the " + ("store" if new is None else "stream")
    for source, ours, theirs in zip(sources, new, old, strict=True):
        if has_other_dtype(ours, theirs):
            return f"has another dtype in source {source!r}"
        if not is_same(ours, theirs):
            return f"has other values in source {source!r}"
    return None
