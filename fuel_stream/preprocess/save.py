"""Decides whether to reuse, wait, rebuild, update, adopt or append, and sees the save through."""

import contextlib
import logging
from collections.abc import Iterable, Sequence

import numpy as np

from fuel_stream.core.cache import forget_blocks
from fuel_stream.core.failures import place_of
from fuel_stream.datasets.preprocessed import PreprocessedDataset, UpdateCounts, open_splits
from fuel_stream.exceptions import (
    CorruptStoreError,
    IncompleteStoreError,
    SpecError,
    StaleStoreError,
    StoreBusyError,
)
from fuel_stream.fingerprint.snapshot import snapshot
from fuel_stream.preprocess import staleness
from fuel_stream.preprocess.adopt import adopt, reasons_not_to_adopt
from fuel_stream.preprocess.build import build, last_commit
from fuel_stream.preprocess.existing import (
    check_replaceable,
    existing_manifest,
    fit_to_append,
    loss_error,
    losses,
    partitioning_changes,
    stale_error,
    store_changes,
    with_partitioning,
)
from fuel_stream.preprocess.job import Job
from fuel_stream.preprocess.names import name_changes, with_store_codes
from fuel_stream.preprocess.partial_run import MustRebuild
from fuel_stream.preprocess.pipeline import Pipeline, is_comparable
from fuel_stream.preprocess.update import (
    obstacles,
    plan_update,
    retried_counts,
    size_of,
    with_counts,
)
from fuel_stream.preprocess.waiting import LockWaiter
from fuel_stream.storage.location import StoreLocation
from fuel_stream.storage.manifest import Manifest
from fuel_stream.storage.opening import store_location
from fuel_stream.storage.staging import BaseStaging
from fuel_stream.storage.writing.copying import Inexact
from fuel_stream.storage.writing.journal import Journal
from fuel_stream.streams import epochs
from fuel_stream.streams.stage import watches
from fuel_stream.watching.undoing import Undoing

logger = logging.getLogger(__name__)


def save(job: Job) -> dict[str, PreprocessedDataset]:
    """Make the store at the job's location current, and open the job's splits."""
    target = store_location(job.location, job.storage_options)
    target.check_can_save(job.format or job.default_format)
    for stream in job.streams.values():
        epochs.rewind_keeping_memory(stream)
    job = with_store_codes(job)
    with contextlib.ExitStack() as stack:
        # A function keeps what it remembers, unless items are computed from the start.
        stack.callback((memory := _memory_of(job)).redo)
        memory.undo()
        pipeline = Pipeline(job)
        memory.undo(() if job.if_exists == "append" else pipeline.identities)
        snapshot().check_objects()
        forget_blocks()
        outcome = _reuse_or_lock(job, pipeline, target, stack)
        if isinstance(outcome, dict):
            return outcome
        for stream in job.streams.values():
            _check_sources(stream.sources)
        if job.if_exists != "adopt" or outcome[1] is None:
            memory.confirm()
        staging, store = outcome
        check_replaceable(target, store)
        base = store if job.if_exists == "append" else None
        journal = last_commit(staging)
        if journal is not None and store is not None and journal.manifest.id == store.id:
            # That save was stopped after its store had been moved into place.
            if base is not None and _was_this_append(job, journal, pipeline, staging):
                return _finish(job, staging, journal.job["done"])
            staging.clear()
            journal = None
        if job.if_exists == "adopt" and store is not None:
            adopt(job, pipeline, target, staging, store)
            return _finish(job, staging, list(job.streams))
        job = job if base is None else with_store_codes(fit_to_append(job, base), base)
        job = with_partitioning(job, base, journal.manifest if journal else None, store)
        if job.if_exists != "update":
            build(job, pipeline, target, staging, journal, base)
            return _finish(job, staging, list(job.streams))
        counts = _update(job, pipeline, target, staging, journal, store)
        return with_counts(_finish(job, staging, list(job.streams)), counts)


def _check_sources(sources: Sequence[str]) -> None:
    """Called only once there is work to do, since `map` runs its function to tell its sources."""
    if not sources or len(set(sources)) < len(sources) or {*map(type, sources)} - {str, np.str_}:
        raise ValueError(f"Sources must have different strings as names, unlike {tuple(sources)}.")


def _memory_of(job: Job) -> Undoing:
    return Undoing([watch for stream in job.streams.values() for watch in watches(stream)])


def _reuse_or_lock(
    job: Job, pipeline: Pipeline, target: StoreLocation, stack: contextlib.ExitStack
) -> dict[str, PreprocessedDataset] | tuple[BaseStaging, Manifest | None]:
    """Open the store if it will do. Or else take the writer's lock, and describe what is there."""
    waiter, staging, seen = LockWaiter(job.wait), None, list[Manifest | None]()
    while True:
        try:
            store = existing_manifest(job, target)
            # Not by id, which stays when another writer adopts the store.
            if store not in seen:
                seen.append(store)
                is_new = len({each and each.id for each in seen}) > 1
                # Reuse takes no lock, so that it works on a read-only disk and in many processes.
                if store and (saved := _reused(job, pipeline, store, is_new)):
                    if staging is None:
                        target.tidy(store.id)
                    return saved
            if staging is not None:
                return staging, store
            staging = stack.enter_context(target.staging())
        # In object storage, a store that is being replaced is incomplete for a moment.
        except (StoreBusyError, IncompleteStoreError) as error:
            if staging is not None:
                raise
            waiter.pause_or_raise(error, target.name)


def _reused(
    job: Job, pipeline: Pipeline, store: Manifest, is_new: bool
) -> dict[str, PreprocessedDataset] | None:
    """Open a store if it is current. `is_new` if another writer has made it during this call."""
    if job.if_exists in ("overwrite", "append"):
        # The other writer has done what this call would do.
        if (
            not (is_new and job.wait)
            or staleness.changes(pipeline, store)
            or partitioning_changes(job, store)
        ):
            return None
        return _opened(job, job.streams if job.names_splits else list(store.splits)[-1:])
    found = (
        store_changes(store, pipeline)
        or name_changes(job, store)
        or partitioning_changes(job, store)
    )
    is_old = not is_comparable(store.pipelines[-1])
    if job.if_exists == "adopt" and (found or is_old):
        return None
    if found and is_old:
        # Rebuilding may take days, and nothing says that the pipeline has changed.
        if job.if_exists != "update" or not _can_keep_rows(job, pipeline, store):
            raise _old_store_error(job, pipeline, store, found)
    elif found and job.if_exists == "reuse":
        raise _stale_store_error(job, pipeline, store, found)
    if found:
        if lost := losses(job, store):
            raise loss_error(job, lost)
        return None
    if job.if_exists == "update":
        counts = retried_counts(job, pipeline, store)
        return counts and with_counts(_opened(job, job.streams), counts)  # type: ignore[return-value]
    logger.info("Reusing %s.", job.location)
    return _opened(job, job.streams)


def _can_keep_rows(job: Job, pipeline: Pipeline, store: Manifest) -> bool:
    return len(obstacles(pipeline, store)) < len(job.streams)


def _stale_store_error(
    job: Job, pipeline: Pipeline, store: Manifest, found: list[str]
) -> StaleStoreError:
    remedies = ["if_exists='refresh' to rebuild it"]
    if losses(job, store):
        remedies = ["if_exists='overwrite' to replace all of it"]
    elif _can_keep_rows(job, pipeline, store):
        remedies.insert(0, "if_exists='update' to compute only the inputs that are new or changed")
    elif not reasons_not_to_adopt(job, pipeline, store):
        remedies.append("if_exists='adopt' to keep it if you know that its rows would be the same")
    return stale_error(f"The store at {job.location}", found, "Pass " + ", or ".join(remedies))


def _old_store_error(
    job: Job, pipeline: Pipeline, store: Manifest, found: list[str]
) -> StaleStoreError:
    reasons = reasons_not_to_adopt(job, pipeline, store)
    remedy = "Pass if_exists='adopt' once to keep it, or if_exists='overwrite' to rebuild it"
    if reasons:
        remedy = (
            "To keep it, pass if_exists='adopt' once, with the call and the inputs that made it. "
            "Or pass if_exists='overwrite' to rebuild it"
        )
    if len(store.pipelines) > 1:
        remedy = "Pass if_exists='overwrite' to rebuild it"
    lines = list(dict.fromkeys([staleness.OTHER_VERSION, *(reasons or found)]))
    return stale_error(f"The store at {job.location}", lines, remedy)


def _update(
    job: Job,
    pipeline: Pipeline,
    target: StoreLocation,
    staging: BaseStaging,
    journal: Journal | None,
    store: Manifest | None,
) -> dict[str, UpdateCounts]:
    """Build the new store with what can be kept of the old one, and count what was."""
    update = None if store is None else plan_update(job, pipeline, store)
    for name, problem in update.obstacles.items() if update else ():
        logger.warning("Rebuilding split %r of %s: %s.", name, target.name, problem)
    try:
        new, has_kept = build(job, pipeline, target, staging, journal, update=update)
    except (MustRebuild, Inexact, SpecError, CorruptStoreError) as problem:
        # Kept rows may be damaged, or clash with new ones in a type that they would not have in a
        # rebuild. What a stage has raised, it would raise again.
        may_be_of_kept_rows = update and update.keeping and place_of(problem) is None
        if not (isinstance(problem, MustRebuild) or may_be_of_kept_rows):
            raise
        logger.warning("Rebuilding %s: %s.", target.name, problem)
        new = None
    finally:
        if update is not None:
            update.close()
    if new is None:
        _memory_of(job).undo().confirm()
        new, has_kept = build(job, pipeline, target, staging, None)
    counts = {
        name: UpdateCounts(0, size_of(new, name), size_of(store, name)) for name in job.streams
    }
    for name, plan in update.plans.items() if update else ():
        if has_kept or not plan.counts.kept:
            counts[name] = plan.counts
    return counts


def _opened(job: Job, splits: Iterable[str]) -> dict[str, PreprocessedDataset]:
    return open_splits(job.location, list(splits), job.storage_options)


def _finish(job: Job, staging: BaseStaging, splits: list[str]) -> dict[str, PreprocessedDataset]:
    saved = _opened(job, splits)
    # The journal goes last, since it tells a repeated append that its rows are there already.
    staging.finish()
    return saved


def _was_this_append(job: Job, journal: Journal, pipeline: Pipeline, staging: BaseStaging) -> bool:
    if journal.job["if_exists"] != "append":
        return False
    record = journal.manifest.pipelines[-1]
    if not is_comparable(record) and record["fingerprint"] is job.fingerprint is None:
        raise StaleStoreError(
            f"The last append to {staging.path} was stopped after all its rows had been added. "
            "Another version of fuel_stream made it, so this call cannot tell whether it would "
            f"add the same rows again.\nNothing was changed. Remove {staging.folder}, and then "
            "append only rows that the store does not have yet."
        )
    if staleness.changes(pipeline, journal.manifest):
        logger.warning("The last append to %s did finish; this one adds to it.", staging.path)
        return False
    return True
