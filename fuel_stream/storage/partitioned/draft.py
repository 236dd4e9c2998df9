"""A partitioned store that is being saved. The journal holds all that its index will."""

import base64
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fuel_stream.core.failures import Skipped
from fuel_stream.core.spec import SourceSpec
from fuel_stream.core.values import Array
from fuel_stream.exceptions import CorruptStoreError
from fuel_stream.storage.manifest import Manifest, SplitInfo
from fuel_stream.storage.partitioned.folder import PartitionFolder
from fuel_stream.storage.partitioned.index import write_index
from fuel_stream.storage.partitioned.layout import JoinedLayout
from fuel_stream.storage.partitioned.partition import Partition
from fuel_stream.storage.partitioned.store import PartitionedStore
from fuel_stream.storage.reading.provenance import (
    PART_COLUMNS,
    read_failures,
    read_parts,
)
from fuel_stream.storage.staging import BaseStaging
from fuel_stream.storage.writing.journal import Journal

# The flag of a batch that was a list, which replays as one array if its source is dense.
IF_DENSE = 2


class SplitDraft:
    """One split, as far as it has been saved.

    Attributes
    ----------
    ends
        The row at which each part ends.
    empty
        The places in batches that skipped examples have left, until the batches are cut.
    is_traced
        Whether every row so far is known to come from a certain part.
    """

    def __init__(self, name: str, is_batched: bool) -> None:
        self.name, self.is_batched = name, is_batched
        self.partitions: list[Partition] = []
        self.ends: list[int] = []
        self.empty: list[int] = []
        self.is_traced = True
        # Runs of equal batches: how many there are, their size, and a flag for each source.
        self._batches: list[list[int]] = []
        self._failures: list[Any] = []
        self._parts: str | None = None

    def open(self, earlier: Manifest, spec: Mapping[str, SourceSpec]) -> None:
        """Join the partitions' layouts to those of the `earlier` splits."""
        self.spec, self.layout = spec, JoinedLayout(earlier, self.name, spec)
        for partition in self.partitions:
            self.layout.add(partition)

    @property
    def rows(self) -> int:
        return self.layout.split.items

    @property
    def batch_count(self) -> int:
        return sum(run[0] for run in self._batches)

    def add(self, partition: Partition) -> None:
        """Add the next partition, or raise `SpecError` if its types clash with the others'."""
        if partition.rows:
            self.layout.add(partition)
            self.partitions.append(partition)

    def add_batches(self, size_and_flags: list[int], count: int = 1) -> None:
        if self._batches and self._batches[-1][1:] == size_and_flags:
            self._batches[-1][0] += count
        else:
            self._batches.append([count, *size_and_flags])

    def finish(self, failures: Sequence[Skipped], parts: Array | None) -> None:
        self._failures += map(list, failures)
        self._parts = None if parts is None else base64.b64encode(parts.tobytes()).decode()

    @property
    def info(self) -> SplitInfo:
        items = self.batch_count if self.is_batched else self.rows
        return replace(self.layout.split, batched=self.is_batched, items=items)

    def arrays(self) -> dict[str, Array]:
        """Return the split's arrays in the index, by key."""
        listing = json.dumps([each.to_json() for each in self.partitions], separators=(",", ":"))
        arrays: dict[str, Array] = {"partitions": np.frombuffer(listing.encode(), np.uint8)}
        if self.is_batched:
            arrays["batches"] = self._batch_table()
        if self._parts is not None:
            table = np.frombuffer(base64.b64decode(self._parts), "<u8")
            arrays["parts"] = table.reshape(-1, PART_COLUMNS)
            arrays["part_ends"] = np.array(self.ends, "<i8")
        if lines := "".join(json.dumps(failure) + "\n" for failure in self._failures):
            arrays["failures"] = np.frombuffer(lines.encode(), np.uint8)
        return {self.layout.split.key(role): values for role, values in arrays.items()}

    def _batch_table(self) -> Array:
        runs = np.array(self._batches, "<i8").reshape(-1, 2 + len(self.spec))
        table = runs[:, 1:].repeat(runs[:, 0], axis=0)
        if (total := table[:, 0].sum()) != self.rows:
            raise ValueError(f"The batches hold {total} rows, the partitions {self.rows}.")
        table[:, 0] = table[:, 0].cumsum()
        for flags, name in zip(table.T[1:], self.spec, strict=True):
            is_dense = (source := self.layout.sources[name]).kind == "dense"
            # Single numbers are stacked in whatever form they came.
            flags[(flags == IF_DENSE) | (is_dense and not source.shape)] = is_dense
        return table

    def to_json(self) -> dict[str, Any]:
        own = {name: value for name, value in vars(self).items() if name not in ("spec", "layout")}
        return {**own, "partitions": [partition.to_json() for partition in self.partitions]}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "SplitDraft":
        draft = cls.__new__(cls)
        vars(draft).update(data, partitions=list(map(Partition.from_json, data["partitions"])))
        return draft

    @classmethod
    def of_store(cls, store: PartitionedStore, name: str) -> "SplitDraft":
        info, parts = store.manifest.splits[name], read_parts(store, [name])
        draft = cls(name, info.batched)
        draft.partitions = store.partitions(name)
        if info.batched:
            table = store.column(info.key("batches")).between(0, info.items)
            for row in np.column_stack([np.diff(table[:, 0], prepend=0), table[:, 1:]]).tolist():
                draft.add_batches(row)
        draft.ends = [] if parts is None else parts.ends.tolist()
        draft.finish(read_failures(store, name), parts and parts.table)
        return draft


class PartitionedWriter:
    """Builds a partitioned store, as `StoreWriter` does an ordinary one.

    Parameters
    ----------
    manifest
        Describes the `drafts`, which are those of a commit or of the store that is continued.
    """

    def __init__(
        self, manifest: Manifest, folder: PartitionFolder, drafts: Sequence[SplitDraft] = ()
    ) -> None:
        self.manifest, self.folder = manifest, folder
        self._drafts: dict[str, SplitDraft] = {}
        for draft in drafts:
            own = manifest.splits[draft.name].parts
            draft.open(self._described(), {n: manifest.stored_spec(draft.name, n) for n in own})
            self._drafts[draft.name] = draft

    @classmethod
    def resume(cls, journal: Journal, folder: PartitionFolder) -> "PartitionedWriter":
        """Go back to a commit; raise OSError if a partition that it counts on is missing."""
        drafts = list(map(SplitDraft.from_json, journal.job["drafts"]))
        if not _names(drafts) <= folder.names():
            raise OSError("a partition is missing")
        return cls(journal.manifest, folder, drafts)

    def open_split(self, name: str, spec: Mapping[str, SourceSpec], batched: bool) -> SplitDraft:
        """Start a split, or continue the last."""
        draft = self._drafts.pop(name, None) or SplitDraft(name, batched)
        draft.open(self._described(), spec)
        self._drafts[name] = draft
        return draft

    def _described(self) -> Manifest:
        """Return the manifest with the drafts' sources and splits as they are now."""
        drafts = list(self._drafts.values())
        sources = drafts[-1].layout.sources if drafts else {}
        return replace(self.manifest, sources=sources, splits={d.name: d.info for d in drafts})

    def commit(self, job: dict[str, Any]) -> Journal:
        drafts = [draft.to_json() for draft in self._drafts.values()]
        return Journal(self._described(), {**job, "drafts": drafts}, {}, {})

    def seal(self) -> None:
        self.manifest = replace(self._described(), complete=True)

    def publish(self, staging: BaseStaging) -> None:
        """Replace whatever is at the path. It can be killed at any point, and run again."""
        drafts = self._drafts.values()
        if missing := (names := _names(drafts)) - self.folder.names():
            raise CorruptStoreError(
                f"The save of {staging.path} cannot be finished: its partition {min(missing)} is "
                "missing. Save again with if_exists='overwrite'."
            )
        arrays = {key: values for draft in drafts for key, values in draft.arrays().items()}
        self.folder.publish(
            staging, write_index(staging.work / "index", self.manifest, arrays), names
        )


def _names(drafts: Iterable[SplitDraft]) -> set[str]:
    return {partition.name for draft in drafts for partition in draft.partitions}
