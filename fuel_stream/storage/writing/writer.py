"""Writes items into a staged store, split by split."""

import json
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fuel_stream.core.failures import Skipped
from fuel_stream.core.spec import SourceSpec
from fuel_stream.core.values import Array, examples_of
from fuel_stream.exceptions import SpecError
from fuel_stream.storage.manifest import Manifest, SourceInfo, SplitInfo, SplitSource
from fuel_stream.storage.writing.array_writer import ArrayWriter
from fuel_stream.storage.writing.body import write_examples
from fuel_stream.storage.writing.checks import Mismatch
from fuel_stream.storage.writing.container import ArrayWriters, Container
from fuel_stream.storage.writing.journal import Journal
from fuel_stream.storage.writing.pieces import batch_size
from fuel_stream.storage.writing.source import SourceWriter

_INT64 = np.dtype("<i8")


class SplitWriter:
    """Adds items to the last split of a store."""

    def __init__(
        self,
        name: str,
        manifest: Manifest,
        spec: Mapping[str, SourceSpec],
        arrays: ArrayWriters,
        settled: Collection[str] = (),
    ) -> None:
        self._settled = settled
        self.name, self.info = name, manifest.splits[name]
        self.sources = [
            SourceWriter(source, manifest.sources[source], part, spec[source], arrays)
            for source, part in self.info.parts.items()
        ]
        self._arrays, self._body = arrays, arrays.body
        self._records = arrays.get(self.info.key("records"))
        self._batches = arrays.get(self.info.key("batches"))
        self._where = f" of split {name!r}" if name != "train" else ""

    def add(self, item: Sequence[Any]) -> None:
        """Write one example or batch, which is copied before this returns."""
        info, body, records = self.info, self._body, self._records
        if not isinstance(item, tuple | list) or len(item) != len(self.sources):
            found = f"{len(item)} values" if isinstance(item, tuple | list) else type(item).__name__
            raise SpecError(
                f"item {info.items}{self._where}: expected a tuple with a value for each of "
                f"{tuple(info.parts)}, got {found}."
            )
        size = self._size_of(item) if info.batched else 1
        stacked = []
        for source, value in zip(self.sources, item, strict=True):
            try:
                if info.batched:
                    stacked.append(source.add_batch(value))
                else:
                    source.add_example(value)
            except Mismatch as mismatch:
                raise SpecError(
                    f"source {source.name!r}, item {info.items}{self._where}: {mismatch}"
                ) from mismatch.__cause__
            if body is not None and records is not None:
                records.append_bytes(body.nbytes.to_bytes(8, "little"))
        info.items += 1
        if info.examples is not None:
            info.examples += size
        if self._batches is not None:
            self._batches.append_ints([info.examples or 0, *stacked])

    def add_examples(self, batch: Sequence[Any]) -> None:
        """Write the examples of a batch into a split of examples, at once where that can be."""
        info = self.info
        stop = info.items + self._size_of(batch)
        if self._body is None:
            for source, values in zip(self.sources, batch, strict=True):
                try:
                    source.add_examples(values)
                except Mismatch as mismatch:
                    raise SpecError(
                        f"source {source.name!r}, items {info.items} to {stop - 1}{self._where}: "
                        f"{mismatch}"
                    ) from mismatch.__cause__
        elif all(map(SourceWriter.is_dense_like, self.sources, batch)) and (
            places := write_examples(self._body, batch)
        ):
            starts, ends = places
            for source, own in zip(self.sources, starts.T, strict=True):
                source.note_records(own)
            self._arrays[info.key("records")].append(ends)
        else:
            for example in zip(*map(examples_of, batch), strict=True):
                self.add(example)
        info.items = info.examples = stop

    def foresee(self, item: Sequence[Any]) -> bool:
        """Choose the layout of the arrays in the next item; False if `add` would refuse it."""
        try:
            for source, value in zip(self.sources, item, strict=True):
                source.foresee(value, self.info.batched)
        except (Mismatch, TypeError, ValueError):
            return False
        return True

    def adopt(self, shards: Mapping[str, tuple[Path, Array]], items: int, item_rows: int) -> None:
        """Add equal, dense items that are written already: a shard's file and table by key."""
        for source in self.sources:
            key = source.info.key("values")
            self._arrays[key].move_in(*shards[key])
            source.info.rows += items * item_rows
        start = self.info.examples or 0
        self.info.items, self.info.examples = self.info.items + items, start + items * item_rows
        if self._batches is not None:
            rows = np.ones((items, 1 + len(self.sources)), _INT64)
            rows[:, 0] = start + item_rows * np.arange(1, items + 1)
            self._batches.append(rows)

    def add_failures(self, failures: Sequence[Skipped]) -> None:
        """Add to the list of skipped examples, which is lines of JSON."""
        if lines := "".join(json.dumps(failure) + "\n" for failure in failures):
            self.own_array("failures", np.dtype(np.uint8)).append_bytes(lines.encode())

    def has_own_array(self, role: str) -> bool:
        return self.info.key(role) in self._arrays

    def own_array(
        self, role: str, dtype: np.dtype[Any], row_shape: tuple[int, ...] = ()
    ) -> ArrayWriter:
        """Give an array that describes the split as a whole, starting it if need be."""
        key = self.info.key(role)
        return self._arrays.get(key) or self._arrays.create(key, dtype, row_shape)

    def _size_of(self, batch: Sequence[Any]) -> int:
        sizes = [batch_size(value) for value in batch]
        if sizes[0] is not None and sizes.count(sizes[0]) == len(sizes):
            return sizes[0]
        is_settled = any(source.name in self._settled for source in self.sources)
        if is_settled or self._body is None:
            lengths = ", ".join(
                f"{name!r} is a {type(value).__name__}" if size is None else f"{name!r} has {size}"
                for name, value, size in zip(self.info.parts, batch, sizes, strict=True)
            )
            raise SpecError(
                f"item {self.info.items}{self._where}: the sources of a batch must hold equally "
                f"many examples, but {lengths}.\nSave to a {'new ' * is_settled}.records file, "
                "which replays any batch."
            )
        for source in self.sources:
            source.hold_objects()
        self.info.examples = None
        return 0


class StoreWriter:
    """Builds a store in a staging folder.

    Parameters
    ----------
    folder
        Where the blocks are staged.
    manifest
        A new one, or that of the commit to be resumed.
    container
        What builds the manifest's format from the staged arrays.
    """

    def __init__(self, folder: Path, manifest: Manifest, container: Container) -> None:
        self.manifest = manifest
        self.container = container
        self.container.check(manifest)
        self.arrays = ArrayWriters(folder, manifest, container.layout, container.array_writer)

    @classmethod
    def resume(cls, folder: Path, journal: Journal, container: Container) -> "StoreWriter":
        """Go back to a commit; raise OSError if what it counts on is missing or damaged."""
        writer = cls(folder, journal.manifest, container)
        # The earlier run may have started arrays after its last commit.
        for file in folder.glob("*.*"):
            if file.stem not in journal.arrays:
                file.unlink()
        for key, staged in writer.arrays.items():
            staged.resume(journal.arrays[key], journal.pending[key], journal.manifest.complete)
        if journal.manifest.complete:
            container.check_sealed(writer.arrays)
        return writer

    def open_split(
        self,
        name: str,
        spec: Mapping[str, SourceSpec],
        batched: bool,
        settled: Collection[str] = (),
    ) -> SplitWriter:
        """Start a split, or continue the last. The `settled` sources may not change their kind."""
        manifest = self.manifest
        if name not in manifest.splits:
            parts = {}
            for source, own in spec.items():
                info = manifest.sources.setdefault(source, SourceInfo(len(manifest.sources)))
                labels = None if own.axis_labels is None else list(map(str, own.axis_labels))
                parts[source] = SplitSource(info.rows, axis_labels=labels)
            split = manifest.splits[name] = SplitInfo(len(manifest.splits), batched, parts)
            if batched:
                self.arrays.create(split.key("batches"), _INT64, (1 + len(parts),))
            if (body := self.arrays.body) is not None:
                records = self.arrays.create(split.key("records"), _INT64)
                records.append_ints([body.nbytes])
        return SplitWriter(name, manifest, spec, self.arrays, settled)

    def commit(self, job: dict[str, Any]) -> Journal:
        """Make all that has been added durable, and give the journal that will say so."""
        states = {key: staged.commit() for key, staged in self.arrays.items()}
        pending = {key: bytes(staged.pending) for key, staged in self.arrays.items()}
        return Journal(self.manifest, job, states, pending)

    def seal(self) -> None:
        """Write the last blocks. Nothing can be added afterwards."""
        if not self.manifest.complete:
            self.arrays.seal()
            self.manifest.complete = True

    def assemble(self) -> Path:
        """Build the durable, finished store from the sealed arrays. It can be run again."""
        return self.container.assemble(self.manifest, self.arrays)
