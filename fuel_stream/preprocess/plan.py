"""Which parts of a split keep the rows that an older store holds for them."""

from collections import Counter

import numpy as np

from fuel_stream.core.failures import Skipped
from fuel_stream.core.values import Array, Item
from fuel_stream.datasets.preprocessed import PreprocessedDataset, UpdateCounts
from fuel_stream.exceptions import CorruptStoreError
from fuel_stream.preprocess.in_order import InOrderChain
from fuel_stream.preprocess.partial_run import MustRebuild
from fuel_stream.storage.reading.provenance import FAILED, IDENTITY, StoredParts
from fuel_stream.transformers.batching import split_batch


def _identities(table: Array) -> list[bytes]:
    return np.ascontiguousarray(table[:, IDENTITY]).view("V16").ravel().tolist()  # type: ignore[no-any-return]


class SplitPlan:
    """Matches a chain's parts with those of the split that it has saved before.

    Attributes
    ----------
    starts, sizes
        The rows that are kept for each part, in the old split. A computed part has none.
    computed
        The numbers of the parts that are new, have changed, or had failures.
    """

    def __init__(self, chain: InOrderChain, old: PreprocessedDataset, stored: StoredParts) -> None:
        self.chain, self._old = chain, old
        before, now = _identities(stored.table), _identities(chain.parts.table)
        numbers = dict(zip(before, range(len(before)), strict=True))
        for failed in np.flatnonzero(stored.table[:, FAILED]).tolist():
            numbers[before[failed]] = -1
        matches = np.array([numbers.get(identity, -1) for identity in now])
        # With no row to keep, there is none to check either.
        if not stored.sizes[matches[matches >= 0]].any():
            matches[:] = -1
        self.starts = (stored.ends - stored.sizes)[matches]
        self.sizes = np.where(matches < 0, 0, stored.sizes[matches])
        self.computed = np.flatnonzero(matches < 0)
        dropped = (Counter(before) - Counter(now)).total()
        self.counts = UpdateCounts(len(now) - len(self.computed), len(self.computed), dropped)

    @property
    def rows_at_once(self) -> int:
        return self._old._selection.rows_at_once

    @property
    def old_failures(self) -> list[Skipped]:
        return self._old._selection.failures()

    def stored_rows(self, rows: range) -> list[Item]:
        try:
            return split_batch(self._old[rows], self._old.sources)
        except CorruptStoreError as error:
            raise MustRebuild(f"the old store is damaged ({error})") from None

    def holds_objects(self, source: int) -> bool:
        """Tell a source whose values the old store gives back just as it was given them."""
        return self._old._selection.views[self._old.sources[source]].example_spec().dtype is object

    def close(self) -> None:
        """Let go of the old store, which some file systems cannot replace while it is open."""
        vars(self).pop("_old", None)
