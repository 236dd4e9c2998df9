"""Decides whether to reuse, resume, rebuild or append, and sees the save through."""

import errno
import logging
import os
import uuid
import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from fuel_stream.core.spec import declared_spec
from fuel_stream.datasets.preprocessed import PreprocessedDataset, open_splits
from fuel_stream.preprocess.drive import Committer, drive
from fuel_stream.preprocess.existing import (
    check_replaceable,
    existing_manifest,
    fit_to_append,
    spec_to_append,
    stale_error,
    store_changes,
)
from fuel_stream.preprocess.job import Job
from fuel_stream.preprocess.staleness import Pipeline
from fuel_stream.storage.appending import continue_store
from fuel_stream.storage.location import StoreLocation
from fuel_stream.storage.manifest import Manifest
from fuel_stream.storage.opening import store_location
from fuel_stream.storage.staging import BaseStaging
from fuel_stream.storage.writing.journal import Journal
from fuel_stream.storage.writing.writer import StoreWriter
from fuel_stream.streams import epochs

logger = logging.getLogger(__name__)


def save(job: Job) -> dict[str, PreprocessedDataset]:
    """Make the store at the job's location current, and open the job's splits."""
    target = store_location(job.location, job.storage_options)
    target.check_can_save(job.format or job.default_format)
    for stream in job.streams.values():
        epochs.rewind(stream)
    pipeline = Pipeline(job)
    if pipeline.mentions.calls_hash and not os.environ.get("PYTHONHASHSEED", "").isdigit():
        warnings.warn(
            "This pipeline calls hash(), which gives text and bytes other values in every run of "
            "Python, so the store may not match what a later run computes. It is saved without "
            "workers, to keep one value for each word. Use zlib.crc32(word.encode()), or set "
            "PYTHONHASHSEED=0 before Python starts.",
            stacklevel=3,
        )
        job = replace(job, workers=0, executor=None)
    # Reuse takes no lock, so that it works on a read-only disk and in many processes at once.
    store = existing_manifest(job, target)
    if _is_reusable(job, store, pipeline):
        assert store is not None
        logger.info("Reusing %s.", target.name)
        target.tidy(store.id)
        return _opened(job, job.streams)
    with target.staging() as staging:
        store = existing_manifest(job, target)
        if _is_reusable(job, store, pipeline):
            return _opened(job, job.streams)
        check_replaceable(target, store)
        base = store if job.if_exists == "append" else None
        journal = _last_commit(staging)
        if journal is not None and store is not None and journal.manifest.id == store.id:
            # That save was stopped after its store had been moved into place.
            if base is not None and _was_this_append(journal, pipeline, target):
                return _finish(job, staging, journal.job["done"])
            staging.clear()
            journal = None
        job = job if base is None else fit_to_append(job, base)
        _build(job, pipeline, target, staging, journal, base)
        return _finish(job, staging, list(job.streams))


def _opened(job: Job, splits: Iterable[str]) -> dict[str, PreprocessedDataset]:
    return open_splits(job.location, list(splits), job.storage_options)


def _finish(job: Job, staging: BaseStaging, splits: list[str]) -> dict[str, PreprocessedDataset]:
    saved = _opened(job, splits)
    # The journal goes last, since it tells a repeated append that its rows are there already.
    staging.finish()
    return saved


def _was_this_append(journal: Journal, pipeline: Pipeline, target: StoreLocation) -> bool:
    if journal.job["if_exists"] != "append":
        return False
    if pipeline.changes(journal.manifest):
        logger.warning("The last append to %s did finish; this one adds to it.", target.name)
        return False
    return True


def _is_reusable(job: Job, store: Manifest | None, pipeline: Pipeline) -> bool:
    if store is None or job.if_exists not in ("reuse", "refresh"):
        return False
    found = store_changes(store, pipeline)
    if found and job.if_exists == "reuse":
        raise stale_error(f"The store at {job.location}", found)
    return not found


def _build(
    job: Job,
    pipeline: Pipeline,
    target: StoreLocation,
    staging: BaseStaging,
    journal: Journal | None,
    base: Manifest | None,
) -> None:
    base_id = None if base is None else base.id
    writer = None if journal is None else _resume(job, pipeline, staging, journal, base_id)
    state: dict[str, Any] = {"base": base_id, "expected": {}, "done": [], "at": None}
    if writer is None or journal is None:
        for stream in job.streams.values():
            epochs.check_unspent(stream)
        staging.clear()
        pipeline.start_again()
        writer = _start(job, pipeline, target, staging, base)
    else:
        state = journal.job
    state.update(if_exists=job.if_exists, hash=_hash_sample(pipeline))
    committer = Committer(writer, staging, state, job.commit_interval)
    if not writer.manifest.complete:
        with pipeline.observing(writer.manifest.pipelines[-1]) as committer.before_commit:
            _write_splits(job, pipeline, committer, base)
        writer.seal()
        # An append that fails at its very end needs this, or repeating it would double its rows.
        if staging.commits_sealed or committer.is_worth_keeping or job.if_exists == "append":
            committer.commit()
    store = writer.assemble()
    target.check_assembled(store)
    # The save may have taken days, and the path may no longer hold what it did.
    check_replaceable(target, existing_manifest(job, target))
    staging.publish(store)


def _hash_sample(pipeline: Pipeline) -> int | None:
    return hash("a word") if pipeline.mentions.calls_hash else None


def _last_commit(staging: BaseStaging) -> Journal | None:
    try:
        return staging.read_journal()
    except ValueError as problem:
        logger.warning("Starting %s again: %s.", staging.path, problem)
        return None


def _resume(
    job: Job, pipeline: Pipeline, staging: BaseStaging, journal: Journal, base_id: str | None
) -> StoreWriter | None:
    """Give the writer of the unfinished save, or None if it is to be started again."""
    if job.if_exists == "overwrite" and journal.job["if_exists"] != "overwrite":
        # The reason for overwriting may be a change that no description shows.
        return None
    found = pipeline.changes(journal.manifest, to_resume=True)
    if journal.job["base"] != base_id:
        found.append("it did not start from the same store")
    if found and job.if_exists in ("reuse", "append"):
        raise stale_error(
            f"The unfinished save at {staging.folder}, of {journal.progress},",
            found,
            "Remove that folder to start again" if job.if_exists == "append" else None,
        )
    if found:
        return None
    if journal.job.get("hash") not in (None, _hash_sample(pipeline)):
        logger.warning("Starting %s again, as hash() gives other values now.", staging.path)
        return None
    try:
        writer = StoreWriter.resume(
            staging.work, journal, staging.container(journal.manifest.format)
        )
    except OSError as problem:
        # A full disk or a lost connection says nothing against the work that has been done.
        if problem.errno not in (None, errno.ENOENT):
            raise
        logger.warning(
            "Starting %s again, as its staged files are damaged: %s", staging.path, problem
        )
        return None
    logger.info("Resuming %s after %s.", staging.path, journal.progress)
    return writer


def _start(
    job: Job, pipeline: Pipeline, target: StoreLocation, staging: BaseStaging, base: Manifest | None
) -> StoreWriter:
    new_id = uuid.uuid4().hex
    if base is None:
        manifest = Manifest(new_id, job.format or job.default_format, job.compression)
        writer = StoreWriter(staging.work, manifest, staging.container(manifest.format))
    else:
        for name, stream in job.streams.items():
            # Refuse a mismatch before the old store is copied.
            spec_to_append(base, name, declared_spec(stream), stream.produces_batches)
        writer = continue_store(target.open(), staging.work, new_id, staging.container(base.format))
    writer.manifest.pipelines.append(pipeline.record())
    writer.manifest.attrs.update(job.attrs)
    # Fail now, not after the work, if the attrs are too large.
    writer.manifest.to_bytes()
    return writer


def _write_splits(
    job: Job, pipeline: Pipeline, committer: Committer, base: Manifest | None
) -> None:
    for name, stream in job.streams.items():
        if name in committer.state["done"]:
            continue
        epochs.check_unspent(stream)
        spec, batched = dict(declared_spec(stream)), stream.produces_batches
        settled = []
        if base is not None:
            spec = spec_to_append(base, name, spec, batched)
            settled = [n for n, old in base.sources.items() if old.kind != "object"]
        try:
            split = committer.writer.open_split(name, spec, batched, settled)
            with pipeline.accesses.recording():
                drive(job, stream, split, committer)
        finally:
            # The caller's stream is left as a reuse would leave it.
            epochs.rewind(stream)
