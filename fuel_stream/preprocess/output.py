"""Writes one split's chunks as they come, and commits now and then."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from fuel_stream.core.failures import Skipped
from fuel_stream.exceptions import StaleStoreError, StoreError
from fuel_stream.fingerprint.snapshot import snapshot
from fuel_stream.preprocess.chunks import Chunk
from fuel_stream.preprocess.commits import Committer
from fuel_stream.preprocess.overlap import WriteBehind
from fuel_stream.preprocess.part_recorder import PartRecorder
from fuel_stream.preprocess.sinks import Sink
from fuel_stream.storage.partitioned.partition import Partition
from fuel_stream.storage.writing.segment import Segment


class Output:
    """The writing half of one split's save.

    The journal's "at" says how many items are "saved", and has a "mark" that is not after them.
    A resumed save computes from that mark, and the sink passes over what it has already.

    Parameters
    ----------
    files
        The input files, other than the split's parts, that any row may have come from.
    """

    def __init__(
        self, sink: Sink, committer: Committer, parts: PartRecorder, files: Sequence[str]
    ) -> None:
        self.sink, self.work = sink, committer.staging.work
        self._committer, self._parts, self._files = committer, parts, files
        # The sources that workers must send as nested values.
        self.nested: set[str] = set()
        self._behind = WriteBehind(self._write, sink.format)
        at = committer.state["at"]
        self._marks: deque[dict[str, Any]] = deque([at["mark"]] if at and at["mark"] else ())

    def next_commit(self) -> float:
        return self._committer.due

    def is_behind(self) -> bool:
        """Check whether the next items are already saved, as they are just after a resume."""
        self._behind.wait()
        return self.sink.position < self.sink.saved

    def lossy_sources(self, rows: Segment | list[Partition]) -> list[str]:
        self._behind.wait()
        return self.sink.lossy_sources(rows)

    def write_all(
        self,
        chunks: Iterator[Chunk],
        failures: Callable[[], list[Skipped]],
        show: Callable[[int], object],
    ) -> None:
        """Write the rest of the split. `show` is told of the items so far."""
        with contextlib.closing(self.sink), contextlib.closing(self._behind):
            while (chunk := self._next(chunks, failures)) is not None:
                self._behind.add(chunk)
                if self._committer.is_due:
                    self._commit(failures())
                show(self.sink.items)
            self._behind.wait()
            self.sink.flush()
        show(self.sink.items)
        self._parts.settle()
        self._check_files()
        self._parts.finish(failures())

    def _next(self, chunks: Iterator[Chunk], failures: Callable[[], list[Skipped]]) -> Chunk | None:
        try:
            return next(chunks, None)
        except BaseException as error:
            self._behind.wait()
            self._parts.has_failed = isinstance(error, Exception)
            # Every item so far has been written whole, so none of them need be lost.
            if self._committer.is_worth_keeping:
                with contextlib.suppress(OSError, StoreError):
                    self._commit(failures())
            raise

    def _write(self, chunk: Chunk) -> None:
        marks, sink = self._marks, self.sink
        if chunk.mark is not None:
            marks.append({**chunk.mark, "item": sink.position})
        if (written := sink.write(chunk)) is not None:
            self._parts.note(written)
        if chunk.end_mark is not None:
            marks.append({**chunk.end_mark, "item": sink.position})
        while len(marks) > 1 and self._is_usable(marks[1]):
            marks.popleft()

    def _is_usable(self, mark: dict[str, Any]) -> bool:
        # Do not commit the digest of an unsaved item, since the user may still fix that item.
        needs_next = "digest" in mark or ("cursor" in mark and self.sink.holds_empty_batches)
        return bool(mark["item"] + needs_next <= self.sink.saved)

    def _check_files(self) -> None:
        snapshot().check_files([*self._files, *self._parts.untraced_files, *snapshot().undeclared])

    def _commit(self, failures: list[Skipped]) -> None:
        self._behind.wait()
        mark = self._marks[0] if self._marks and self._is_usable(self._marks[0]) else None
        skipped = list(map(list, failures)) if mark and "part" in mark else []
        self._committer.state["at"] = {"saved": self.sink.saved, "mark": mark, "skipped": skipped}
        self._parts.settle()
        self._parts.before_commit(failures)
        self._committer.commit(self._check_files)


def checked_against(
    mark: dict[str, Any], chunks: Iterator[Chunk], split: str, folder: object
) -> Iterator[Chunk]:
    """Check that a marked item comes out as before: if not, later ones may not fit earlier ones."""
    first = next(chunks, None)
    if first is None or (first.mark or {}).get("digest") != mark["digest"]:
        raise StaleStoreError(
            f"Item {mark['item']} of split {split!r} differs from the one that the unfinished "
            "save committed, so the pipeline is random or its input has changed, and going on "
            f"could repeat or lose rows.\nRemove {folder} to start again. If the difference is "
            "harmless and the path holds no finished store, pass if_exists='adopt' to go on."
        )
    yield first
    yield from chunks
