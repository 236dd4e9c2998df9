"""Builds a store in its staging, from the start or from the last commit, and publishes it."""

import collections
import contextlib
import errno
import logging
import uuid
from functools import partial
from typing import Any

from fuel_stream.core.failures import place_of
from fuel_stream.core.spec import declared_spec
from fuel_stream.exceptions import SpecError
from fuel_stream.preprocess import staleness
from fuel_stream.preprocess.commits import Committer, Writer
from fuel_stream.preprocess.drive import drive
from fuel_stream.preprocess.existing import (
    calls_in,
    check_replaceable,
    existing_manifest,
    is_repeat,
    loss_error,
    losses,
    partitioning_changes,
    repeat_error,
    spec_to_append,
    stale_error,
)
from fuel_stream.preprocess.in_order import InOrderChain
from fuel_stream.preprocess.job import Job
from fuel_stream.preprocess.names import record_names
from fuel_stream.preprocess.part_recorder import is_unchanged
from fuel_stream.preprocess.pipeline import Pipeline, call_digest, is_comparable
from fuel_stream.preprocess.update import Update
from fuel_stream.storage.appending import continue_store, continued_manifest
from fuel_stream.storage.location import StoreLocation
from fuel_stream.storage.manifest import Manifest
from fuel_stream.storage.partitioned.draft import PartitionedWriter, SplitDraft
from fuel_stream.storage.partitioned.store import PartitionedStore
from fuel_stream.storage.staging import BaseStaging
from fuel_stream.storage.writing.journal import Journal
from fuel_stream.storage.writing.writer import StoreWriter
from fuel_stream.streams import AbstractDataStream, epochs
from fuel_stream.streams.stage import stages, watches

# Users filter by the name that the rest of a save logs under.
logger = logging.getLogger("fuel_stream.preprocess.save")


def build(
    job: Job,
    pipeline: Pipeline,
    target: StoreLocation,
    staging: BaseStaging,
    journal: Journal | None,
    base: Manifest | None = None,
    update: Update | None = None,
) -> tuple[Manifest, bool]:
    """Build, append to `base`, or `update`. Return the manifest, and whether rows were kept."""
    base_id = None if base is None else base.id
    kept = None if update is None else update.signature
    writer = _resume(job, pipeline, target, staging, journal, base_id, kept) if journal else None
    state: dict[str, Any] = {"base": base_id, "kept": kept, "expected": {}, "done": [], "at": None}
    if writer is None or journal is None:
        for stream in job.streams.values():
            epochs.check_unspent(stream)
        staging.clear()
        pipeline.start(update.inputs if update and kept else None)
        writer = _start(job, pipeline, target, staging, base)
    else:
        state = journal.job
    state.update(if_exists=job.if_exists)
    state.setdefault("parts", {})
    committer = Committer(writer, staging, state, job.commit_interval)
    if not writer.manifest.complete:
        record_names(writer.manifest, job, base)
        with pipeline.observing(writer.manifest.pipelines[-1]) as committer.before_commit:
            _write_splits(job, pipeline, committer, base, update if state.get("kept") else None)
        writer.seal()
        # An append that fails at its very end needs this, so that the same call can finish it.
        if staging.commits_sealed or committer.is_worth_keeping or job.if_exists == "append":
            committer.commit()
    _check_result(job, target, committer, base)
    if update is not None:
        update.close()
    publish(job, target, staging, writer)
    return writer.manifest, bool(state.get("kept"))


def _check_result(
    job: Job, target: StoreLocation, committer: Committer, base: Manifest | None
) -> None:
    """Refuse a sealed store that repeats rows of the one that it would replace, or loses most."""
    staging, new = committer.staging, committer.writer.manifest
    if base is not None and is_repeat(base, new):
        staging.clear()
        raise repeat_error(job)
    if lost := losses(job, existing_manifest(job, target), new):
        committer.state["refused"] = True
        committer.commit()
        raise loss_error(job, lost, staging.folder)


def publish(job: Job, target: StoreLocation, staging: BaseStaging, writer: Writer) -> None:
    """Assemble a sealed store, and move it to its place."""
    if isinstance(writer, StoreWriter):
        target.check_assembled(store := writer.assemble())
        move = partial(staging.publish, store)
    else:
        move = partial(writer.publish, staging)
    # The save may have taken days, and the path may no longer hold what it did.
    check_replaceable(target, existing_manifest(job, target))
    move()


def continued(target: StoreLocation, staging: BaseStaging, new_id: str) -> Writer:
    """Return a writer that has already written all that the store holds."""
    store = target.open()
    if not isinstance(store, PartitionedStore):
        return continue_store(store, staging.work, new_id, staging.container(store.manifest.format))
    manifest = continued_manifest(store.manifest, new_id)
    drafts = [SplitDraft.of_store(store, name) for name in manifest.splits]
    return PartitionedWriter(manifest, target.partition_folder(staging, manifest), drafts)


def last_commit(staging: BaseStaging) -> Journal | None:
    try:
        return staging.read_journal()
    except ValueError as problem:
        logger.warning("Starting %s again: %s.", staging.path, problem)
        return None


def _resume(
    job: Job,
    pipeline: Pipeline,
    target: StoreLocation,
    staging: BaseStaging,
    journal: Journal,
    base_id: str | None,
    kept: list[str] | None,
) -> Writer | None:
    """Return the writer of the unfinished save, or None if it is to be started again."""
    if journal.job.get("refused"):
        # Any other call computes it again, since the input may be back.
        if job.if_exists != "overwrite":
            return None
    elif job.if_exists == "overwrite" and journal.job["if_exists"] != "overwrite":
        # The reason for overwriting may be a change that no description shows.
        return None
    if not is_comparable(journal.manifest.pipelines[-1]):
        logger.warning(
            "Starting %s again, as another version of fuel_stream began it.", staging.path
        )
        return None
    may_change = _splits_that_may_change(pipeline, journal)
    found = staleness.changes(pipeline, journal.manifest, to_resume=True, any_parts=may_change)
    found += partitioning_changes(job, journal.manifest)
    if journal.job["base"] != base_id:
        found.append("it did not start from the same store")
    if found and job.if_exists in ("reuse", "adopt", "append"):
        raise stale_error(
            f"The unfinished save at {staging.folder}, of {journal.progress},",
            found,
            "Remove that folder to start again" if job.if_exists == "append" else None,
        )
    if found or not _keeps_same_rows(journal, kept):
        return None
    try:
        writer: Writer
        if (manifest := journal.manifest).partitioned:
            writer = PartitionedWriter.resume(journal, target.partition_folder(staging, manifest))
        else:
            writer = StoreWriter.resume(staging.work, journal, staging.container(manifest.format))
    except OSError as problem:
        # A full disk or a lost connection does not mean that the staged files are damaged.
        if problem.errno not in (None, errno.ENOENT):
            raise
        logger.warning(
            "Starting %s again, as its staged files are damaged: %s", staging.path, problem
        )
        return None
    pipeline.resume(journal.manifest.pipelines[-1])
    if next(reversed(journal.manifest.splits), None) in may_change:
        _forget_plan_marks(journal.job["at"])
    logger.info("Resuming %s after %s.", staging.path, journal.progress)
    return writer


def _splits_that_may_change(pipeline: Pipeline, journal: Journal) -> list[str]:
    """List the splits whose saved parts are unchanged, so that their other parts may differ."""
    manifest, used = journal.manifest, journal.job.get("parts", {})
    return [
        name
        for name, chain in pipeline.in_order.items()
        if isinstance(chain, InOrderChain)
        and (name not in manifest.splits or is_unchanged(used.get(name), chain))
        and not manifest.complete
    ]


def _keeps_same_rows(journal: Journal, kept: list[str] | None) -> bool:
    """Check whether an unfinished save keeps the same old rows as this one would."""
    theirs = journal.job.get("kept")
    # An update that has turned into a rebuild goes on as one.
    is_rebuild = theirs is None and journal.job["if_exists"] == "update"
    return theirs == kept or is_rebuild or journal.manifest.complete


def _forget_plan_marks(cursor: Any) -> None:
    """Drop the samplers' checksums from a cursor, because the number of rows may have changed."""
    if isinstance(cursor, dict):
        if cursor.keys() == {"mark", "steps"}:
            cursor["mark"] = None
        for inner in cursor.values():
            _forget_plan_marks(inner)


def _start(
    job: Job, pipeline: Pipeline, target: StoreLocation, staging: BaseStaging, base: Manifest | None
) -> Writer:
    new_id = uuid.uuid4().hex
    writer: Writer
    if base is None:
        manifest = Manifest(new_id, job.format or job.default_format, job.compression)
        # The record holds the size of the blocks, which the writer needs from the start.
        manifest.pipelines.append(pipeline.record())
        if job.partitioned:
            manifest.partitioned = True
            manifest.pipelines[0]["partition_bytes"] = job.partition_bytes
            writer = PartitionedWriter(manifest, target.partition_folder(staging, manifest))
        else:
            writer = StoreWriter(staging.work, manifest, staging.container(manifest.format))
    else:
        for name, stream in job.streams.items():
            # Refuse a mismatch before the old store is copied.
            spec_to_append(base, name, declared_spec(stream), stream.stage_is_batched)
        # A fingerprint may stand for a generator, whose rows a later refusal would use up.
        if job.fingerprint is not None and call_digest(pipeline.record()) in calls_in(base):
            raise repeat_error(job)
        writer = continued(target, staging, new_id)
        writer.manifest.pipelines.append(pipeline.record() | {"earlier_calls": calls_in(base)})
    writer.manifest.attrs.update(job.attrs)
    # Fail now, not after the work, if the attrs are too large.
    writer.manifest.to_bytes()
    return writer


def _write_splits(
    job: Job, pipeline: Pipeline, committer: Committer, base: Manifest | None, update: Update | None
) -> None:
    for name, stream in job.streams.items():
        if name in committer.state["done"]:
            _replay_for_state(stream, sets=name in pipeline.splits_that_set)
            continue
        epochs.check_unspent(stream)
        spec, settled, rows = dict(declared_spec(stream)), [], 0
        if base is not None:
            spec = spec_to_append(base, name, spec, stream.stage_is_batched)
            settled = [n for n, old in base.sources.items() if old.kind != "object"]
            rows = base.splits[name].rows if name in base.splits else 0
        plan = update.plans[name] if update is not None and name in update.keeping else None
        try:
            with pipeline.accesses.recording(), contextlib.ExitStack() as stack:
                for watch in watches(stream):
                    stack.enter_context(watch.alone(pipeline.identities))
                drive(job, pipeline, name, spec, settled, committer, plan, rows)
        except SpecError as error:
            if settled and place_of(error) is None:
                error.add_note(
                    "An append keeps the store's dtypes and shapes. To widen them, as for a null "
                    "among numbers, save the old and the new data as one stream."
                )
            raise
        finally:
            # The caller's stream is left as a reuse would leave it.
            epochs.rewind_keeping_memory(stream)


def _replay_for_state(stream: AbstractDataStream, *, sets: bool) -> None:
    """Read a saved split again if it is stateful, since later splits may need that state."""
    if any(stage.carried_state().remembers for stage in stages(stream)):
        collections.deque(stream, maxlen=0)
    elif sets:
        next(iter(stream), None)
    epochs.rewind_keeping_memory(stream)
