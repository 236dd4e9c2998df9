"""``if_exists="update"``: what can be kept of the store that is there, and what came of it."""

import collections
import contextlib
import logging
from dataclasses import dataclass

from fuel_stream.core.keys import are_pinned
from fuel_stream.datasets.preprocessed import PreprocessedDataset, UpdateCounts, open_splits
from fuel_stream.fingerprint import running
from fuel_stream.preprocess import staleness
from fuel_stream.preprocess.existing import APPENDED
from fuel_stream.preprocess.job import Job
from fuel_stream.preprocess.partial_run import MustRebuild, PartialRun
from fuel_stream.preprocess.pipeline import Pipeline, Record
from fuel_stream.preprocess.plan import SplitPlan
from fuel_stream.storage.manifest import Manifest
from fuel_stream.storage.reading.provenance import FIRST_KEY, count_parts
from fuel_stream.streams.stage import stages
from fuel_stream.watching.inputs import Inputs

logger = logging.getLogger(__name__)

_WITH_FILES_ADVICE = (
    "if each row has files of its own, read them through the dataset's with_files, so that an "
    "edit counts only for its row"
)


@dataclass
class Update:
    """The plans of the splits that keep parts of one store."""

    store_id: str
    plans: dict[str, SplitPlan]
    # Why each of the other splits is rebuilt.
    obstacles: dict[str, str]
    # The other files that were read for the kept rows, and so still count.
    inputs: Inputs

    @property
    def keeping(self) -> list[str]:
        return [name for name, plan in self.plans.items() if plan.counts.kept]

    @property
    def signature(self) -> list[str] | None:
        """Names the old store and the splits that keep rows of it, if any do."""
        return [self.store_id, *self.keeping] if self.keeping else None

    def close(self) -> None:
        for plan in self.plans.values():
            plan.close()


def obstacles(pipeline: Pipeline, store: Manifest) -> dict[str, str]:
    """Say, for each split that cannot keep any of a store's rows, why not."""
    found = {}
    for name, chain in pipeline.in_order.items():
        problem = chain if isinstance(chain, str) else chain.why_not_updatable()
        if not problem and (name not in store.splits or count_parts(store, name) is None):
            problem = "the store does not record where each of its rows came from"
        if problem:
            found[name] = problem
    if len(store.pipelines) > 1:
        changes = [APPENDED]
    elif len(found) < len(pipeline.in_order):
        changes = staleness.changes(
            pipeline, store, any_parts=pipeline.in_order, ignored=found, any_attrs=True
        )
        if not changes:
            pipeline.recall(store.pipelines[0], ("remembers", "draws"))
            found |= _stateful_splits(pipeline)
        elif _could_use_with_files(pipeline, store.pipelines[0]):
            changes.append(_WITH_FILES_ADVICE)
    else:
        changes = []
    return dict.fromkeys(pipeline.in_order, "; ".join(changes)) if changes else found


def _could_use_with_files(pipeline: Pipeline, record: Record) -> bool:
    """Check for a table whose functions opened files themselves, of which some have changed."""
    chains = [chain for chain in pipeline.in_order.values() if not isinstance(chain, str)]
    has_rows = any(chain.parts.ends is not None for chain in chains)
    return has_rows and "inputs" in record and bool(staleness.input_changes(pipeline, record))


def _stateful_splits(pipeline: Pipeline) -> dict[str, str]:
    """Say which splits an earlier save has shown to remember or to draw."""
    found: dict[str, str] = {}
    for name, chain in pipeline.in_order.items():
        if not isinstance(chain, str) and (problem := chain.why_not_updatable()):
            found[name] = problem
    for stage in pipeline.stages:
        if stage.stage_watch and (variable := stage.stage_watch.findings.get("remembers")):
            # Another split may read what this one has remembered.
            return dict.fromkeys(pipeline.in_order, f"{stage.stage_title} changes {variable}")
    return found


def plan_update(job: Job, pipeline: Pipeline, store: Manifest) -> Update:
    problems = obstacles(pipeline, store)
    update = Update(store.id, {}, problems, pipeline.compared_inputs)
    names = [name for name in job.streams if name not in problems]
    if not problems:
        pipeline.recall(store.pipelines[0], ("sets", "variable"))
    for name, old in open_splits(job.location, names, job.storage_options).items():
        chain = pipeline.in_order[name]
        assert not isinstance(chain, str)
        if (stored := old._selection.parts()) is None or old._selection.identity != store.id:
            problems[name] = "the store's record of its parts is damaged"
        else:
            update.plans[name] = SplitPlan(chain, old, stored)
    return update


def retried_counts(job: Job, pipeline: Pipeline, store: Manifest) -> dict[str, UpdateCounts] | None:
    """Try the failed parts of a current store again. Return None if the result has changed."""
    counts = {name: UpdateCounts(size_of(store, name), 0, 0) for name in store.splits}
    failing = [
        name for name, split in store.splits.items() if split.key("failures") in store.arrays
    ]
    if _has_other_keys(job, pipeline):
        return None
    if not failing:
        return counts
    update = plan_update(job, pipeline, store)
    everything = [stage for stream in job.streams.values() for stage in stages(stream)]
    with contextlib.closing(update), running(everything):
        for name, plan in update.plans.items():
            if name in failing and not _has_same_failures(job, plan):
                return None
            counts[name] = plan.counts
    return counts


def _has_other_keys(job: Job, pipeline: Pipeline) -> bool:
    """Check whether the same examples have other keys now, as after a file is renamed."""
    for name, old in open_splits(job.location, list(job.streams), job.storage_options).items():
        chain, stored = pipeline.in_order[name], old._selection.parts()
        if stored is not None and not isinstance(chain, str):
            before, now = stored.table[:, FIRST_KEY], chain.parts.first_keys()
            if len(before) == len(now) and ((before != now) & ~are_pinned(before)).any():
                return True
    return False


def _has_same_failures(job: Job, plan: SplitPlan) -> bool:
    run = PartialRun(job, plan.chain, plan.computed)
    try:
        collections.deque(run.chunks(), 0)
    except MustRebuild:
        return False
    # An error's text may hold an address.
    return sorted(f[:2] for f in run.failures) == sorted(f[:2] for f in plan.old_failures)


def size_of(store: Manifest | None, split: str) -> int:
    """Count a split's parts, or its examples if it records none."""
    if store is None or split not in store.splits:
        return 0
    return count_parts(store, split) or store.splits[split].rows


def with_counts(
    saved: dict[str, PreprocessedDataset], counts: dict[str, UpdateCounts]
) -> dict[str, PreprocessedDataset]:
    """Log what an update has done, and note it in the datasets that it returns."""
    for name, dataset in saved.items():
        dataset._last_update = counts[name]
        message = "Split %r of %s is current: kept %d, computed %d, dropped %d."
        logger.info(message, name, dataset.path, *counts[name])
    return saved
