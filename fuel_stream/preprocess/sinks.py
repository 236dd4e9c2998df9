"""Where the chunks of one split go."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np

from fuel_stream.core.failures import Skipped
from fuel_stream.core.spec import SourceSpec
from fuel_stream.core.values import Array
from fuel_stream.preprocess.chunks import Chunk
from fuel_stream.preprocess.trailing import Batching
from fuel_stream.storage.partitioned.folder import PartitionFolder
from fuel_stream.storage.partitioned.partition import Partition
from fuel_stream.storage.reading.provenance import PART_COLUMNS
from fuel_stream.storage.writing.batcher import Batcher
from fuel_stream.storage.writing.keys import KeyWriter
from fuel_stream.storage.writing.segment import Segment
from fuel_stream.storage.writing.split import SplitWriter
from fuel_stream.transformers.batching import short_batch_error


class Sink(ABC):
    """Writes one split.

    Attributes
    ----------
    position
        The items that this save has given it, from its very start. Empty places count.
    saved
        Those of them that a commit would keep. A resumed save is given some of these again.
    """

    format: str
    spec: Mapping[str, SourceSpec]
    partition_folder: PartitionFolder | None = None
    # Whether an earlier save or commit has written any of the split.
    has_begun: bool
    # Whether an empty batch, which takes no place, may be waiting at the place `saved`.
    holds_empty_batches = False

    @property
    def nested(self) -> set[str]:
        """The sources that the partitions so far hold as objects, though not declared so."""
        return set()

    def __init__(self, position: int, saved: int) -> None:
        self.position, self.saved = position, saved

    def write(self, chunk: Chunk) -> Chunk | None:
        """Write what is new of a chunk, and return that."""
        start, self.position = self.position, self.position + chunk.size
        if start < self.saved:
            if self.position <= self.saved:
                return None
            chunk = chunk.between(self.saved - start, chunk.size)
        self._write(chunk)
        return chunk

    @abstractmethod
    def _write(self, chunk: Chunk) -> None: ...

    @abstractmethod
    def lossy_sources(self, rows: Segment | list[Partition]) -> list[str]:
        """Name the sources of a worker's rows that must be computed again, as nested values."""

    @property
    @abstractmethod
    def items(self) -> int:
        """The split's examples or batches so far, for a progress bar."""

    @property
    @abstractmethod
    def examples(self) -> int:
        """The split's examples that a commit would keep."""

    @abstractmethod
    def add_part_ends(self, ends: Array) -> int:
        """Note the rows at which some more parts end. Return the number of all that have ended."""

    @abstractmethod
    def flush(self) -> None:
        """Write the last rows."""

    @abstractmethod
    def finish(self, failures: Sequence[Skipped], parts: Array | None) -> None:
        """Add what was skipped, and the table of parts."""

    def close(self) -> None:  # noqa: B027
        """Drop what a commit would not keep."""


class StoreSink(Sink):
    """Writes a split of an ordinary store."""

    def __init__(
        self, split: SplitWriter, format: str, batching: Batching | None, position: int, saved: int
    ) -> None:
        super().__init__(position, saved)
        self.format, self.spec = format, {source.name: source.declared for source in split.sources}
        self._split, self._batching = split, batching
        self.has_begun = bool(split.info.items) or split.has_own_array("part_ends")
        self._writer: SplitWriter | Batcher = split
        self._keys = KeyWriter(split)
        if batching is not None:
            self._writer = Batcher(split, batching.sizes_from(saved), batching.joins)

    def _write(self, chunk: Chunk) -> None:
        chunk.write_to(self._writer)
        held = self._writer.held if isinstance(self._writer, Batcher) else ()
        self._keys.add(chunk.keys, len(held))
        self.saved = self._batching.start_of(self.position) if self._batching else self.position

    def lossy_sources(self, rows: Segment | list[Partition]) -> list[str]:
        assert isinstance(rows, Segment)
        return self._writer.lossy_sources(rows)

    @property
    def items(self) -> int:
        return self._split.info.items

    @property
    def examples(self) -> int:
        return self._split.info.examples or 0

    def add_part_ends(self, ends: Array) -> int:
        written = self._split.own_array("part_ends", np.dtype("<i8"))
        written.append(ends.astype("<i8"))
        return written.nbytes // 8

    def flush(self) -> None:
        if not (self._batching and isinstance(self._writer, Batcher) and self._writer.held):
            return
        if self._batching.strictness == 2:
            raise short_batch_error(len(self._writer.held), self._batching.size)
        if not self._batching.strictness:
            self._writer.flush()
            self._keys.add(None)

    def finish(self, failures: Sequence[Skipped], parts: Array | None) -> None:
        self._split.add_failures(failures)
        if parts is not None:
            self._split.own_array("parts", parts.dtype, (PART_COLUMNS,)).append(parts)
