"""The dataset that reads a store."""

import copy
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from fuel_stream.core.attributes import unless_source
from fuel_stream.core.declarations import assignable, left_out
from fuel_stream.core.rows import row_array
from fuel_stream.core.spec import SourceSpec
from fuel_stream.core.values import Array, Item, as_tuple, checked_rows, row_number
from fuel_stream.datasets.indexable import IndexableDataset
from fuel_stream.exceptions import StoreError
from fuel_stream.readers.handmade import HandmadeSelection
from fuel_stream.samplers.rows import scheme_for
from fuel_stream.schemes import Counts, IterationScheme, SeekableRequests
from fuel_stream.storage.location import LocalLocation
from fuel_stream.storage.opening import (
    absolute_location,
    cache_settings,
    storage_settings,
    store_location,
)
from fuel_stream.storage.partitioned.reading import select_splits
from fuel_stream.storage.reading.selection import Selection, StoreSelection
from fuel_stream.storage.reading.store import check_exists
from fuel_stream.streams import AbstractDataStream, DataStream
from fuel_stream.streams.source import BlockReader


class UpdateCounts(NamedTuple):
    """The parts that an update has kept and computed, and the old ones that are gone."""

    kept: int
    computed: int
    dropped: int


class PreprocessedDataset(IndexableDataset):
    """The examples of a store, read on demand.

    It is safe across threads and processes, and pickles as its path. What it returns is the
    caller's own. Besides what `preprocess_dataset` writes, it opens one pickled dict of arrays,
    and a bare run of ``numpy.save`` or ``pickle.dump`` records as the source ``'data'``.

    Parameters
    ----------
    path
        The store, which is recognised by its content.
    which_sets
        The splits to read, one after another. It may be left out only if there is just one.
    sources
        The sources to read. By default, all that the chosen splits share.
    allow_pickle
        Let records build any object, not only builtin containers and NumPy values. That can
        run any code, so use it only on files that you trust.
    verify
        Check each block against its checksum when it is first read.
    storage_options
        Settings for object storage, when `path` is a URL.
    cache_dir
        A local folder that keeps what is downloaded from a URL, for later epochs and runs.
        Processes and stores may share it.
    cache_bytes
        The most that all stores together keep there. By default, half of the disk's free space.

    Raises
    ------
    FileNotFoundError, IncompleteStoreError, CorruptStoreError
        If the store is missing, still being saved, or damaged.
    """

    stateless = True
    takes_arrays = gives_copies = True
    lengths_in_source, get_spans = IndexableDataset.lengths_in_source, IndexableDataset.get_spans
    _selection: Selection
    _indexables: dict[str, Any]
    _options: dict[str, Any]
    _last_update: UpdateCounts | None = None

    def __init__(
        self,
        path: str | os.PathLike[str],
        which_sets: str | Iterable[str] | None = None,
        *,
        sources: Iterable[str] | None = None,
        allow_pickle: bool = False,
        verify: bool = True,
        storage_options: Mapping[str, Any] | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        cache_bytes: int | None = None,
    ) -> None:
        self.path = absolute_location(path)
        self.which_sets = None if which_sets is None else as_tuple(which_sets)
        self._options = {
            "allow_pickle": allow_pickle,
            "verify": verify,
            "storage_options": storage_settings(self.path, storage_options),
            "cache": cache_settings(self.path, cache_dir, cache_bytes),
        }
        self._select(self._open(), sources)

    def _select(self, selection: Selection, sources: Iterable[str] | None) -> None:
        self._selection = selection
        self.which_sets = self.which_sets or self.splits
        super().__init__(self._selection.views, sources=sources)
        if self._selection.examples is None:
            self.num_examples = float("nan")  # type: ignore[assignment]

    def _hold(self, indexables: dict[str, Any]) -> None:
        if any(view is not self._selection.views[name] for name, view in indexables.items()):
            raise ValueError("A store's sources cannot be replaced. Use SourcewiseMapping.")
        super()._hold(indexables)

    def _open(self) -> Selection:
        options = self._options
        place = store_location(self.path, options["storage_options"], options.get("cache"))
        if isinstance(place, LocalLocation) and not place.is_store():
            check_exists(place.path)
            return HandmadeSelection(place.path, self.which_sets, options["allow_pickle"])
        store = place.open(options["verify"])
        return select_splits(store, self.which_sets, options["allow_pickle"])

    @property
    def splits(self) -> tuple[str, ...]:
        """The names of all the store's splits, chosen or not."""
        return tuple(self._selection.splits)

    @property
    def attrs(self) -> dict[str, Any]:
        """What was given to `preprocess_dataset` as `attrs`."""
        return copy.deepcopy(self._selection.attrs)

    @unless_source
    @assignable
    def failures(self) -> Any:
        """The examples that `SkipErrors` dropped during the save, as (where, stage, error)."""
        return self._selection.failures()

    @unless_source
    @assignable
    def last_update(self) -> Any:
        """What ``if_exists="update"`` did to give this dataset: (kept, computed, dropped), or None.

        Each counts input files, or examples where the store does not record its files.
        """
        return self._last_update

    def verify(self) -> None:
        """Check every byte of the store.

        Raises
        ------
        CorruptStoreError
            Listing all the damage, by source and rows or by file.
        """
        self._selection.verify()

    def get_data(self, state: Any = None, request: Any = None) -> Item:
        if state is not None or request is None:
            return super().get_data(state, request)
        selection = self._selection
        if type(request) is SavedBatch:
            return selection.saved_batch(request.number, self.sources)
        views, length = selection.views, selection.examples
        if length is None:
            raise self._not_indexable()
        if isinstance(request, int | np.integer):
            row = row_number(int(request), length)
            return tuple([views[name].example(row) for name in self.sources])
        rows = checked_rows(request, length)
        return tuple([views[name].take(rows) for name in self.sources])

    def block_reader(self, *, packed: bool = False) -> BlockReader | None:
        selection = self._selection
        if not isinstance(selection, StoreSelection) or selection.examples is None:
            return super().block_reader()
        # Records may hold objects that a batch would not keep apart.
        kinds = {selection.store.manifest.sources[name].kind for name in self.sources}
        return None if "object" in kinds else self.get_data

    def row_keys(self, rows: Any) -> Array:
        return self._selection.keys(row_array(rows))

    def get_padded(self, padded: Collection[str], rows: Array | range) -> Item:
        views, checked = self._selection.views, checked_rows(rows, len(self))
        reads = (views[n].take_padded if n in padded else views[n].take for n in self.sources)
        return tuple([read(checked) for read in reads])

    def stream(
        self,
        batch_size: int | IterationScheme | None = None,
        *,
        shuffle: bool | Literal["chunks"] = False,
        seed: int | None = None,
        drop_last: bool = False,
        rank: int | None = 0,
        world_size: int | None = 1,
        examples: bool = False,
    ) -> AbstractDataStream:
        """Return a stream over the store. The arguments are those of `Dataset.stream`.

        With no `batch_size`, the items are those that were saved: batches, if they were batches,
        which `shuffle` and `rank` then move about whole. For the single examples of saved
        batches, pass ``examples=True``.
        """
        options: dict[str, Any] = {"seed": seed, "rank": rank, "world_size": world_size}
        batches, count = self._selection.batches, self._selection.examples
        if batch_size is None and batches is not None and not examples:
            if drop_last and world_size == 1:
                raise ValueError("drop_last needs a batch_size: saved batches replay as they are.")
            shuffle = shuffle == "chunks" or shuffle
            order = scheme_for(
                batches, None, shuffle=shuffle, drop_last=drop_last, dataset=self, **options
            )
            return DataStream(self, _SavedBatches(order, count if world_size == 1 else None))
        if count is None:
            raise self._not_indexable()
        options.update(shuffle=shuffle, drop_last=drop_last, examples=examples)
        return super().stream(batch_size, **options)

    def get_example_stream(self) -> DataStream:
        if self._selection.examples is None:
            raise self._not_indexable()
        return super().get_example_stream()

    def __iter__(self) -> Iterator[Item]:
        return iter(self.get_example_stream())

    def _not_indexable(self) -> StoreError:
        return _NotIndexableError(
            f"{self.path} holds batches whose sources differ in length, so it has no single "
            "examples. Replay it with stream(), without a batch_size."
        )

    @property
    def takes_rows(self) -> bool:
        return True

    @property
    def stored_block_rows(self) -> int | None:  # type: ignore[override]
        return self._selection.block_rows

    @property
    def calls_per_request(self) -> int:  # type: ignore[override]
        return self._selection.calls_per_source * len(self.sources)

    def stated_spec(self) -> Mapping[str, SourceSpec]:
        return {name: self._selection.views[name].example_spec() for name in self.sources}

    def _fingerprint(self) -> dict[str, Any]:
        # A copy of a store is the same data, and a store saved again at the same path is not.
        return {
            **super()._fingerprint(),
            **left_out(
                "path",
                "indexables",
                "allow_pickle",
                "verify",
                "storage_options",
                "cache_dir",
                "cache_bytes",
            ),
            "store id": self._selection.identity,
        }

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_selection": self._selection.identity, "_indexables": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._selection = self._open()
        self._indexables = dict(self._selection.views)
        if self._selection.identity != state["_selection"]:
            raise StoreError(
                f"{self.path} was replaced after this dataset was pickled. Open it again."
            )


def open_splits(
    path: str, names: Iterable[str], storage_options: Mapping[str, Any] | None
) -> dict[str, PreprocessedDataset]:
    """Open each split of a store that has just been saved, reading its manifest only once."""
    store, datasets = store_location(path, storage_options).open(), {}
    settings = storage_settings(path, storage_options)
    options = {"allow_pickle": True, "verify": True, "storage_options": settings}
    for name in names:
        dataset = datasets[name] = PreprocessedDataset.__new__(PreprocessedDataset)
        dataset.path, dataset.which_sets, dataset._options = path, (name,), options
        dataset._select(select_splits(store, (name,), allow_pickle=True), None)
    return datasets


def replays_saved_batches(stream: AbstractDataStream) -> bool:
    return isinstance(stream.iteration_scheme, _SavedBatches)


class _NotIndexableError(StoreError, ValueError):
    """Asking for examples where there are none is also a bad request."""


@dataclass(frozen=True, slots=True)
class SavedBatch:
    """A request for a batch as it was saved."""

    number: int

    def rows_in(self, dataset: Any) -> range | None:
        """Give the rows that the batch holds, which are its examples' origins."""
        if dataset._selection.examples is None:
            return None
        ends = dataset._selection.batch_ends
        return range(ends[self.number - 1] if self.number else 0, ends[self.number])


class _SavedBatchRequests(SeekableRequests):
    def __init__(self, numbers: Any) -> None:
        self.numbers = numbers

    def __next__(self) -> SavedBatch:
        return SavedBatch(int(next(self.numbers)))

    def tell(self) -> Any:
        return self.numbers.tell()

    def seek(self, where: Any) -> None:
        self.numbers.seek(where)


class _SavedBatches(IterationScheme):
    """Requests saved batches in the order in which another scheme requests examples."""

    _public_name = "PreprocessedDataset.stream"
    requests_examples = False
    can_seek = True

    def __init__(self, order: IterationScheme, examples: int | None) -> None:
        self.order, self._examples = order, examples

    def _fingerprint(self) -> dict[str, Any]:
        return super()._fingerprint() | left_out("examples")

    def get_request_iterator(self) -> Iterator[SavedBatch]:
        return _SavedBatchRequests(self.order.get_request_iterator())

    def stated_counts(self) -> Counts:
        return self._examples, self.order.stated_counts()[0]

    def get_epoch_state(self) -> Any:
        return self.order.get_epoch_state()

    def set_epoch_state(self, state: Any) -> None:
        self.order.set_epoch_state(state)
