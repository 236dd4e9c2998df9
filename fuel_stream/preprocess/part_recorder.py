"""Notes, as a split is written, which of its rows come from which part."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from fuel_stream.core.failures import Skipped
from fuel_stream.fingerprint.snapshot import snapshot
from fuel_stream.preprocess.chunks import Chunk, Runs
from fuel_stream.preprocess.in_order import InOrderChain
from fuel_stream.preprocess.parts.files import ReaderParts
from fuel_stream.preprocess.sinks import Sink
from fuel_stream.storage.reading.provenance import FAILED
from fuel_stream.transformers import SkipErrors

_MOST_WAITING = 1024


def is_unchanged(used: dict[str, Any] | None, chain: InOrderChain) -> bool:
    """Check whether the parts that an unfinished split has used are still the dataset's first."""
    parts = chain.parts
    if used is None or parts.digest(used["count"]) != used["digest"]:
        return False
    if "start" not in used:
        return True
    if not isinstance(parts, ReaderParts) or used["count"] >= len(parts):
        return False
    records, digest = used["start"]
    return any(own == digest for _, own in parts.starts(used["count"], records))


class PartRecorder:
    """Writes the row at which each part ends, and last the table of the parts.

    It gives up, and leaves the split with no table, if a chunk's parts are not known.

    Parameters
    ----------
    chain
        None if the data has no parts.
    used
        The journal's account, by split, of the parts that have been used so far.
    """

    def __init__(
        self,
        split: str,
        chain: InOrderChain | None,
        sink: Sink,
        used: dict[str, Any],
        *,
        is_resumed: bool,
    ) -> None:
        self._split, self._sink, self._used = split, sink, used
        earlier = used.pop(split, None)
        is_new = not (is_resumed or sink.has_begun)
        self._chain = chain if chain and (is_new or is_unchanged(earlier, chain)) else None
        # The examples that have been counted, and the last part that has been read for them.
        self._rows, self._part, self._has_read = sink.examples, 0, bool(sink.saved)
        # Parts that are added at the end would have filled a short batch.
        self._is_short = bool(earlier and earlier["count"] is None)
        # Set when the stream has raised an error, which a broken file may have caused.
        self.has_failed = False
        # The runs that are not counted yet, and the label of the last record read of each part.
        self._runs: list[Runs] = []
        self._labels: dict[int, Any] = {}
        if self._chain is not None:
            # The digests come first, so that a file that is edited meanwhile is seen to be.
            self._chain.parts.digest()
            self._part = sink.add_part_ends(np.empty(0, np.int64))
            self._has_read |= bool(self._part)
        self._parts = None if chain is None else chain.parts
        # The rows of the parts before this one have been committed, so their files may change.
        self._first_unchecked = self._part

    def note(self, chunk: Chunk) -> None:
        if self._chain is None or not (chunk.size or chunk.runs):
            return
        if chunk.runs is None:
            self._chain = None
            return
        self._runs.append(chunk.runs)
        self._labels[int(chunk.runs.parts[-1])] = chunk.label
        if chunk.last_batch is not None:
            self._is_short = chunk.last_batch != self._chain.batch_size
        if len(self._runs) >= _MOST_WAITING:
            self.settle()

    def settle(self) -> None:
        """Count the runs whose rows a commit would keep."""
        if self._chain is None or not self._runs:
            return
        runs, count = Runs.joined(self._runs), self._sink.examples - self._rows
        # A resumed save may read again through parts that gave no rows.
        runs = Runs(*(each[(runs.sizes > 0) | (runs.parts >= self._part)] for each in runs))
        if (np.diff(runs.parts, prepend=self._part) < 0).any():
            self._chain = None
            return
        total = int(runs.sizes.sum())
        self._runs = [runs.between(count, total)] if count < total else []
        if not len((runs := runs.between(0, count)).parts):
            return
        ended = np.arange(self._part, runs.parts[-1])
        before = np.append(0, runs.sizes.cumsum())
        self._sink.add_part_ends(self._rows + before[runs.parts.searchsorted(ended, "right")])
        self._rows, self._part, self._has_read = self._rows + count, int(runs.parts[-1]), True
        self._labels = {part: label for part, label in self._labels.items() if part >= self._part}

    def before_commit(self, failures: list[Skipped]) -> None:
        """Note in the journal which parts must stay as they are for the save to be resumed."""
        self._used.pop(self._split, None)
        if (chain := self._chain) is None:
            return
        if (failed := self._numbers_of(failures)) is None:
            self._check_files()
            return
        self._check_files(1 + max([self._part, *failed]))
        self._first_unchecked = self._part
        count = None if self._is_short else 1 + max([self._part if self._has_read else -1, *failed])
        used: dict[str, Any] = {}
        if count and self._part > max(failed, default=-1) and (start := self._used_start(chain)):
            count, used = count - 1, {"start": start}
        self._used[self._split] = {"count": count, "digest": chain.parts.digest(count), **used}

    @property
    def untraced_files(self) -> Sequence[str]:
        """The files of parts that any new row may have come from, once this has given up."""
        return self._unchecked_files() if self._chain is None else ()

    def _check_files(self, stop: int | None = None) -> None:
        """Raise if new rows may be of other content than their parts' digests."""
        snapshot().check_files(self._unchecked_files(stop))

    def _unchecked_files(self, stop: int | None = None) -> list[str]:
        parts = self._parts
        return parts.files(range(len(parts))[self._first_unchecked : stop]) if parts else []

    def _used_start(self, chain: InOrderChain) -> tuple[int, str] | None:
        """Count and digest the saved records of a file that failed halfway, so it can be fixed."""
        parts, reader, last = chain.parts, chain.root.data_state, self._labels.get(self._part)
        is_last_read = self._part == max(self._labels, default=None) and last is not None
        if not (self.has_failed and isinstance(parts, ReaderParts) and is_last_read):
            return None
        # Labels may repeat, so the last one counts that the reader has come to.
        most = reader.record if reader.part == self._part else None
        starts = enumerate(parts.starts(self._part, most), 1)
        found = [(records, digest) for records, (label, digest) in starts if label == last]
        return found[-1] if found else None

    def finish(self, failures: list[Skipped]) -> None:
        """Write the split's failures and its table of parts."""
        if self._chain is not None:
            self._check_files()
        self._used.pop(self._split, None)
        if (chain := self._chain) is None or (failed := self._numbers_of(failures)) is None:
            self._sink.finish(failures, None)
            return
        # The stream's own order depends on where batches were cut, which an update does otherwise.
        pairs = sorted(zip(failed, failures, strict=False), key=lambda p: (p[0], _in_order(p[1])))
        self._sink.add_part_ends(np.full(len(chain.parts) - self._part, self._rows))
        table = chain.parts.table.copy()
        table[failed, FAILED] = 1
        self._sink.finish([failure for _, failure in pairs] or failures, table)
        self._used[self._split] = {"count": None, "digest": chain.parts.digest()}

    def _numbers_of(self, failures: list[Skipped]) -> list[int] | None:
        assert self._chain is not None
        # A converted store hands on failures that are of none of its own parts.
        if not any(isinstance(stage, SkipErrors) for stage in self._chain.later):
            return []
        numbers = [self._chain.parts.find(failure.where) for failure in failures]
        return None if None in numbers else [number or 0 for number in numbers]


def _in_order(failure: Skipped) -> tuple[Any, ...]:
    pieces = re.split(r"([0-9]+)", failure.where)
    return [(len(piece) * (index % 2), piece) for index, piece in enumerate(pieces)], failure
