"""Which parts of a split keep the rows that an older store holds for them."""

import functools
import itertools
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from fuel_stream.core.failures import Skipped
from fuel_stream.core.keys import are_pinned
from fuel_stream.core.spec import declared_spec
from fuel_stream.core.values import Array, Item
from fuel_stream.datasets.preprocessed import PreprocessedDataset, UpdateCounts
from fuel_stream.exceptions import CorruptStoreError
from fuel_stream.preprocess.chunks import Runs
from fuel_stream.preprocess.in_order import InOrderChain
from fuel_stream.preprocess.partial_run import MustRebuild
from fuel_stream.storage.partitioned.partition import SPLIT, Partition
from fuel_stream.storage.reading.provenance import FAILED, FIRST_KEY, IDENTITY, StoredParts
from fuel_stream.storage.reading.selection import StoreSelection
from fuel_stream.storage.writing.segment import Segment
from fuel_stream.transformers.batching import split_batch

_ROWS_AT_ONCE = 4096


def _matches(before: Array, now: Array) -> tuple[Array, int]:
    """Return each part's number in an older table, or -1; and count the old parts that are gone.

    Equal parts are matched in order, so that the rows which are kept lie together.
    """
    old, new = before[:, IDENTITY], now[:, IDENTITY]
    order, own_order = old[:, 0].argsort(kind="stable"), new[:, 0].argsort(kind="stable")
    theirs, ours = old[order, 0], new[own_order, 0]
    places = theirs.searchsorted(ours) + np.arange(len(ours)) - ours.searchsorted(ours)
    stops, matches = theirs.searchsorted(ours, "right"), np.empty(len(now), np.int64)
    matches[own_order] = order[np.minimum(places, stops - 1)]
    has_failed = np.isin(new[:, 0], old[before[:, FAILED] > 0, 0])
    matches[has_failed | (old[matches] != new).any(axis=1)] = -1
    return matches, len(before) - int((places < stops).sum())


class SplitPlan:
    """Matches a chain's parts with those of the split that it has saved before.

    Attributes
    ----------
    starts, sizes
        The rows that are kept for each part, in the old split. A computed part has none.
    computed
        The numbers of the parts that are new, have changed, or had failures.
    key_shifts
        What the keys of each part's kept rows gain, as when its file has been renamed.
    """

    def __init__(self, chain: InOrderChain, old: PreprocessedDataset, stored: StoredParts) -> None:
        self.chain, self._old, (self._split,) = chain, old, old.which_sets or ()
        self._segments: dict[int, Segment] = {}
        matches, dropped = _matches(stored.table, now := chain.parts.table)
        # With no row to keep, there is none to check either.
        if not stored.sizes[matches[matches >= 0]].any():
            matches[:] = -1
        self.starts = (stored.ends - stored.sizes)[matches]
        self.sizes = np.where(matches < 0, 0, stored.sizes[matches])
        self.computed = np.flatnonzero(matches < 0)
        self.key_shifts = now[:, FIRST_KEY] - stored.table[matches, FIRST_KEY]
        self.counts = UpdateCounts(len(now) - len(self.computed), len(self.computed), dropped)

    @property
    def sources(self) -> tuple[str, ...]:
        return self._old.sources

    @property
    def old_failures(self) -> list[Skipped]:
        return self._old._selection.failures()

    def stored_rows(self, rows: range) -> list[Item]:
        try:
            return split_batch(self._old[rows], self._old.sources)
        except CorruptStoreError as error:
            raise MustRebuild(f"the old store is damaged ({error})") from None

    def keys(self, rows: range, runs: Runs) -> Array:
        """Return the keys that a rebuild would give to some kept rows."""
        keys = self._old.row_keys(rows)
        return keys + self.key_shifts[runs.parts].repeat(runs.sizes) * ~are_pinned(keys)  # type: ignore[no-any-return]

    def kept_values(self, source: str) -> Iterator[Array]:
        """Read the kept rows of a source, unless the store holds it as integers."""
        view = self._old._selection.views[source]
        if np.dtype(view.example_spec().dtype).kind in "fO":
            for start, stop in zip(self.starts, self.starts + self.sizes, strict=True):
                for first in range(start, stop, _ROWS_AT_ONCE):
                    yield view.take(range(first, min(first + _ROWS_AT_ONCE, stop)))

    def holds_objects(self, source: int) -> bool:
        """Check whether the old store holds a source as objects, which it returns unchanged."""
        return self._old._selection.views[self._old.sources[source]].example_spec().dtype is object

    @functools.cached_property
    def nested(self) -> set[str]:
        """The sources that the old store holds as objects, though they are not declared so."""
        stored, declared = self._store.manifest.sources, declared_spec(self.chain.last)
        return {n for n in self.sources if stored[n].spec_dtype is object} - {
            name for name, spec in declared.items() if spec.dtype is object
        }

    @functools.cached_property
    def _nested_before(self) -> dict[str, set[str]]:
        """For each old partition, by name, the sources that the partitions before it nest."""
        found, nested = {}, set[str]()
        for split, info in self._store.manifest.splits.items():
            for partition in self._store.partitions(split):
                found[partition.name] = nested
                layouts = zip(info.parts, partition.sources, strict=True)
                nested = nested | {name for name, layout in layouts if layout.is_nested}
        return found

    @property
    def _store(self) -> Any:
        return cast(StoreSelection, self._old._selection).store

    @functools.cached_property
    def _partitions(self) -> tuple[list[Partition], list[int]]:
        """The old split's partitions, if it has any; and the rows at which they start and end."""
        if not self._store.manifest.partitioned:
            return [], [0, len(self._old)]
        found = self._store.partitions(self._split)
        return found, list(itertools.accumulate((each.rows for each in found), initial=0))

    def partitions(self, rows: range, cut_at: int | None, nested: set[str]) -> list[Partition]:
        """List the old partitions of just these rows, if a rebuild would make the same.

        A rebuild makes one, unless it cuts the rows at a size of `cut_at` bytes. How it stores
        lists and tuples depends on which sources are `nested` before these rows.
        """
        found, starts = self._partitions
        first, stop = bisect_left(starts, rows.start), bisect_left(starts, rows.stop)
        if not found or (starts[first], starts[stop]) != (rows.start, rows.stop):
            return []
        for name, layout in zip(self.sources, found[first].sources, strict=True):
            was_nested = name in self.nested & self._nested_before[found[first].name]
            if layout.may_hold_sequences and was_nested != (name in nested):
                return []
        is_cut_alike = (
            cut_at == self._store.manifest.partition_bytes if cut_at else stop == first + 1
        )
        return found[first:stop] if is_cut_alike else []

    def segments(self, rows: range, python: list[str], lossy: list[str]) -> Iterator[Segment]:
        """Return some old rows. The other arguments are those of `Segment.of_store`."""
        found, starts = self._partitions
        for number in range(bisect_right(starts, rows.start) - 1, bisect_left(starts, rows.stop)):
            if number not in self._segments:
                store, split = self._store, self._split
                if found:
                    store, split = store.opened(found[number], split)[0], SPLIT
                whole = Segment.of_store(store, split, python, lossy)
                self._segments = {number: whole}
            start = starts[number]
            yield self._segments[number][max(rows.start - start, 0) : rows.stop - start]

    def close(self) -> None:
        """Let go of the old store, which some file systems cannot replace while it is open."""
        vars(self).pop("_old", None)
        self._segments = {}
