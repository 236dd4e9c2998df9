"""The loop that moves one stream's items into a store, committing as it goes."""

import hashlib
import json
import math
import warnings
from collections.abc import Iterator
from time import monotonic
from typing import Any

from fuel_stream import checkpoint
from fuel_stream.fingerprint import describe
from fuel_stream.iterator import DataIterator
from fuel_stream.preprocess.fan_out import fanned_out
from fuel_stream.preprocess.job import Job
from fuel_stream.preprocess.progress import progress_bar
from fuel_stream.storage.staging import BaseStaging
from fuel_stream.storage.writing.writer import SplitWriter, StoreWriter
from fuel_stream.streams import AbstractDataStream

_SECONDS_BETWEEN_UPDATES = 0.1


class Committer:
    """Commits a writer's blocks together with `state`, the job's own account of its place."""

    def __init__(
        self, writer: StoreWriter, staging: BaseStaging, state: dict[str, Any], interval: float
    ) -> None:
        self.writer, self.state = writer, state
        self._staging, self._interval = staging, interval
        self.due = monotonic() + interval

    def commit(self) -> None:
        self._staging.commit(self.writer.commit(self.state))
        self.due = monotonic() + self._interval


def _digest(item: Any) -> str:
    facts = json.dumps(describe(tuple(item)).facts, sort_keys=True)
    return hashlib.sha256(facts.encode()).hexdigest()


def drive(job: Job, stream: AbstractDataStream, split: SplitWriter, committer: Committer) -> None:
    """Write what remains of a stream's first epoch."""
    state = committer.state
    total = stream.num_batches if split.info.batched else stream.num_examples
    at = state["at"] or {"first": split.info.items}
    state["expected"][split.name] = None if total is None else at["first"] + total
    with fanned_out(stream, job) as source:
        iterator = iter(source)
        if "cursor" in at:
            _go_back_to(iterator, at, split)
        done = split.info.items - at["first"]
        with progress_bar(job, split, done, total) as update:
            for count in _write_items(iterator, split, committer, at["first"]):
                update(count)
    state["done"].append(split.name)
    state["at"] = None


def _go_back_to(iterator: DataIterator, at: dict[str, Any], split: SplitWriter) -> None:
    """Make the last committed item again: if it differs, later ones may not fit earlier ones."""
    checkpoint.seek(iterator, at["cursor"])
    item = next(iterator, None)
    if item is None or _digest(item) != at["digest"]:
        warnings.warn(
            f"Item {split.info.items - 1} of split {split.name!r} differs from the one that was "
            "committed, so the pipeline is random or its input has changed. The save goes on, "
            "but may not equal a clean run: seed the pipeline, or use if_exists='overwrite'.",
            stacklevel=7,
        )


def _write_items(
    iterator: DataIterator, split: SplitWriter, committer: Committer, first: int
) -> Iterator[int]:
    """Write all items, yielding now and then how many have been written since the last time."""
    now = shown_at = monotonic()
    took, shown = math.inf, split.info.items
    while True:
        # A commit needs the place before its last item, so that is noted when one looks near.
        cursor = checkpoint.tell(iterator) if now + 2 * took >= committer.due else None
        try:
            item = next(iterator)
        except StopIteration:
            break
        split.add(item)
        before, now = now, monotonic()
        took = now - before
        if cursor is not None and now >= committer.due:
            committer.state["at"] = {"first": first, "cursor": cursor, "digest": _digest(item)}
            committer.commit()
            now = monotonic()
        if now - shown_at > _SECONDS_BETWEEN_UPDATES:
            yield split.info.items - shown
            shown_at, shown = now, split.info.items
    yield split.info.items - shown
