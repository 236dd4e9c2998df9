"""Notes, as a split is written, which of its rows come from which part."""

import array
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from fuel_stream.core.failures import Skipped
from fuel_stream.core.values import Array, Item
from fuel_stream.fingerprint.snapshot import snapshot
from fuel_stream.preprocess.in_order import InOrderChain
from fuel_stream.preprocess.parts import ReaderParts
from fuel_stream.preprocess.splice import SplicedStream
from fuel_stream.storage.reading.provenance import FAILED, PART_COLUMNS
from fuel_stream.storage.writing.pieces import batch_size
from fuel_stream.storage.writing.writer import SplitWriter
from fuel_stream.streams.iterator import DataIterator
from fuel_stream.streams.origins import Origin, RowOrigins
from fuel_stream.streams.stage import Kind, Stage
from fuel_stream.transformers import Parallel, SkipErrors


def is_unchanged(used: dict[str, Any] | None, chain: InOrderChain) -> bool:
    """Tell whether the parts that an unfinished split has used are still the dataset's first."""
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

    It gives up, and leaves the split with no table, if an item's origins do not fit.

    Parameters
    ----------
    stream
        What is saved: the chain's last stage, or a `SplicedStream` in its place.
    chain
        None if the data has no parts.
    split
        Where.
    used
        The journal's account, by split, of the parts that have been used so far.
    """

    def __init__(
        self,
        stream: Stage,
        chain: InOrderChain | None,
        split: SplitWriter,
        used: dict[str, Any],
    ) -> None:
        self._stream, self._split, self._used = stream, split, used
        # Its origins name parts, not rows.
        is_spliced = isinstance(stream, SplicedStream)
        earlier = used.pop(split.name, None)
        is_new = not split.info.items and not split.has_own_array("part_ends")
        self._chain = chain if chain and (is_new or is_unchanged(earlier, chain)) else None
        self._rows, self._part = split.info.examples or 0, 0
        self._ends = None if self._chain is None or is_spliced else self._chain.parts.ends
        # Parts that are added at the end would have filled a short batch.
        self._is_short = bool(earlier and earlier["count"] is None)
        self._watches_reader = False
        # Set when the stream has raised an error, which a broken file may have caused.
        self.has_failed = False
        # That of the last record of a reader that has been used, or of a later one.
        self._label: Any = None
        # They wait for a commit, as another thread may be writing an item.
        self._new_ends = array.array("q")
        if self._chain is not None:
            # The digests come first, so that a file that is edited meanwhile is seen to be.
            self._chain.parts.digest()
            self._part = self._write_ends() // 8
            self._watches_reader = not is_spliced and _reader_is_never_behind(self._chain)
        self._paths: Sequence[str] = () if chain is None else chain.parts.paths
        # The rows of the parts before this one have been committed, so their files may change.
        self._first_unchecked = self._part

    def note(self, iterator: DataIterator, item: Item, count: int | None = None) -> None:
        """Count the item that an iterator has just given, or a block of so many examples."""
        if (chain := self._chain) is None:
            return
        # A reader's block lies in the same file as the item before it.
        reader, is_block = chain.root.data_state, count and chain.parts.ends is None
        if is_block or self._watches_reader:
            label = reader.label  # Another thread may move the reader on to the next file.
            if is_block or reader.part == self._part:
                self._rows, self._label = self._rows + (count or 1), label
                return
        if chain.is_batched:
            count = batch_size(item[0]) or 0
            self._is_short = count != chain.batch_size
        self._note_origins(origins := iterator.origins, 1 if count is None else count)
        if origins and isinstance(key := origins[-1][1], tuple):
            self._label = key[1]

    def note_whole_items(self, items: int) -> None:
        """Count items that were made one to one from the dataset's next rows."""
        if (chain := self._chain) is not None:
            rows = range(self._rows, self._split.info.examples or 0)
            self._note_origins(RowOrigins(None, rows), items * (chain.batch_size or 1))

    def _note_origins(self, origins: Sequence[Origin], count: int) -> None:
        if len(origins) != count or not count:
            self._chain = None
        elif count == 1:
            self._note_run(int(part_numbers(self._ends, origins[0][1])), 1)
        else:
            keys = origins.rows if isinstance(origins, RowOrigins) else [key for _, key in origins]
            if isinstance(keys[0], tuple):
                keys = [key[0] for key in keys]
            rows = np.arange(keys.start, keys.stop, keys.step) if type(keys) is range else keys
            numbers = part_numbers(self._ends, np.asarray(rows))
            firsts = np.flatnonzero(np.diff(numbers, prepend=-1))
            sizes = np.diff(firsts, append=count)
            for number, size in zip(numbers[firsts].tolist(), sizes.tolist(), strict=True):
                self._note_run(number, size)

    def _note_run(self, number: int, rows: int) -> None:
        if number < self._part:
            self._chain = None
        elif number > self._part:
            self._new_ends.extend([self._rows] * (number - self._part))
            self._part = number
        self._rows += rows

    def _write_ends(self) -> int:
        written = self._split.own_array("part_ends", np.dtype("<i8"))
        written.append(np.array(self._new_ends, "<i8"))
        del self._new_ends[:]
        return written.nbytes

    def before_commit(self) -> None:
        """Note in the journal which parts must stay as they are for the save to be resumed."""
        self._used.pop(self._split.name, None)
        failures = [] if self._chain is None else self._stream.stage_skips()
        if (chain := self._chain) is None:
            return
        if (failed := self._numbers_of(failures)) is None:
            self._check_files()
            return
        self._check_files(1 + max([self._part, *failed]))
        self._first_unchecked = self._part
        self._write_ends()
        count = None if self._is_short else 1 + max([self._part if self._rows else -1, *failed])
        used: dict[str, Any] = {}
        if count and self._part > max(failed, default=-1) and (start := self._used_start(chain)):
            count, used = count - 1, {"start": start}
        self._used[self._split.name] = {"count": count, "digest": chain.parts.digest(count), **used}

    @property
    def untraced_files(self) -> Sequence[str]:
        """The files of parts that any new row may have come from, once this has given up."""
        return self._paths[self._first_unchecked :] if self._chain is None else ()

    def _check_files(self, stop: int | None = None) -> None:
        """Raise if new rows may be of other content than their parts' digests."""
        snapshot().check_files(self._paths[self._first_unchecked : stop])

    def _used_start(self, chain: InOrderChain) -> tuple[int, str] | None:
        """Count and digest the used records of a file that failed halfway, so it can be mended."""
        parts, reader = chain.parts, chain.root.data_state
        if not (self.has_failed and isinstance(parts, ReaderParts) and self._label is not None):
            return None
        # Labels may repeat, so the last one counts that the reader has come to.
        most = reader.record if reader.part == self._part else None
        starts = enumerate(parts.starts(self._part, most), 1)
        found = [(records, digest) for records, (label, digest) in starts if label == self._label]
        return found[-1] if found else None

    def finish(self) -> None:
        """Write the split's failures and its table of parts."""
        if self._chain is not None:
            self._check_files()
        failures = self._stream.stage_skips()
        self._used.pop(self._split.name, None)
        if (chain := self._chain) is None or (failed := self._numbers_of(failures)) is None:
            self._split.add_failures(failures)
            return
        # The stream's own order depends on where batches were cut, which an update does otherwise.
        pairs = sorted(zip(failed, failures, strict=False), key=lambda p: (p[0], _in_order(p[1])))
        self._split.add_failures([failure for _, failure in pairs] or failures)
        self._note_run(len(chain.parts), 0)
        self._write_ends()
        table = chain.parts.table.copy()
        table[failed, FAILED] = 1
        self._split.own_array("parts", table.dtype, (PART_COLUMNS,)).append(table)
        self._used[self._split.name] = {"count": None, "digest": chain.parts.digest()}

    def _numbers_of(self, failures: list[Skipped]) -> list[int] | None:
        assert self._chain is not None
        # A converted store hands on failures that are of none of its own parts.
        if not any(isinstance(stage, SkipErrors) for stage in self._chain.later):
            return []
        numbers = [self._chain.parts.find(failure.where) for failure in failures]
        return None if None in numbers else [number or 0 for number in numbers]


def part_numbers(ends: Array | None, keys: Any) -> Any:
    """Give the part of an origin's key, or of each of an array of rows."""
    if ends is not None:
        return ends.searchsorted(keys, "right")
    return keys[0] if isinstance(keys, tuple) else keys


def _reader_is_never_behind(chain: InOrderChain) -> bool:
    """Tell a chain whose example is of the present part for as long as its reader is in that."""
    # Asking each example for its origin would slow down the save of short lines.
    ahead = [stage for stage in chain.later if stage.stage_kind is Kind.PASS_THROUGH]
    is_here = all(isinstance(stage, Parallel) for stage in ahead)
    return chain.parts.ends is None and not chain.has_batches and is_here


def _in_order(failure: Skipped) -> tuple[Any, ...]:
    pieces = re.split(r"([0-9]+)", failure.where)
    return [(len(piece) * (index % 2), piece) for index, piece in enumerate(pieces)], failure
