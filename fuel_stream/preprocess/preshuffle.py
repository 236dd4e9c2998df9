"""A uniform shuffle of more data than memory holds.

The first pass cuts the data into piles that fit in memory, and shuffles each. The second fills
one bucket after another with a random number of the next rows of every pile, and shuffles that.
Each row thus falls in a bucket by chance alone, which makes all orders equally likely, and no
table with an entry for every row is ever needed.
"""

import itertools
import os
import pickle
import shutil
import tempfile
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fuel_stream.core.batches import joined, take
from fuel_stream.core.declarations import EpochState, left_out
from fuel_stream.core.keys import KEY
from fuel_stream.core.randomness import resolve_seed
from fuel_stream.core.spec import SourceSpec, Spec, declared_spec
from fuel_stream.core.values import Array, Item, batch_length, is_sparse, whole_number
from fuel_stream.datasets.base import Dataset
from fuel_stream.datasets.preprocessed import PreprocessedDataset
from fuel_stream.preprocess.api import preprocess_dataset
from fuel_stream.samplers.runs import Runs
from fuel_stream.schemes import Counts
from fuel_stream.storage.opening import absolute_location
from fuel_stream.storage.staging import Staging
from fuel_stream.streams import AbstractDataStream
from fuel_stream.streams.iterator import DataIterator
from fuel_stream.streams.origins import Origin, RowOrigins
from fuel_stream.transformers import Unpack

# A pile exists twice while its pieces are joined, and reading and writing need room too.
_PILES_IN_MEMORY = 4
_PIECES_IN_PILE = 8
_INDEX_BYTES = 32  # What the row numbers and the permutation add to a row.
_KEYS = "fuel_stream keys"
_PROBED_ROWS = 16
_MOST_BATCH_ROWS = 1024


def preshuffle(
    dataset: Dataset,
    save_path: str | os.PathLike[str],
    *,
    seed: int | None = None,
    memory: int = 2**30,
    **options: Any,
) -> PreprocessedDataset:
    """Save a dataset's examples in a uniformly random order, and return the saved dataset.

    Runs of the result are random samples, so ``shuffle="chunks"`` mixes it well however the
    original was sorted. The work takes two passes, and disk space for a temporary copy.

    Parameters
    ----------
    dataset
        Any indexable dataset.
    save_path
        Where to save. The suffix picks the format, as for `preprocess_dataset`.
    seed
        Fixes the order, together with `memory`. None means ``config.default_seed``.
    memory
        The bytes to use for rows. The store's write buffers, a few megabytes for each source,
        come on top.
    **options
        As for `preprocess_dataset`, such as ``compression`` and ``if_exists``.
    """
    if not isinstance(dataset, Dataset) or not dataset.takes_rows:
        raise TypeError(
            f"preshuffle needs an indexable dataset, not {type(dataset).__name__}. "
            "Save it with preprocess_dataset, and shuffle the result."
        )
    pile_bytes = whole_number(memory, "memory, in bytes,") // _PILES_IN_MEMORY
    location = absolute_location(save_path)
    buckets = _Buckets(dataset, resolve_seed(seed), pile_bytes, location)
    try:
        return preprocess_dataset(_Examples(buckets), save_path, **options)
    finally:
        buckets.close()


class _Pass(AbstractDataStream):
    """A dataset's rows in batches, of which nothing is read until the first is asked for."""

    _batches: EpochState[Generator[Item, None, None]]

    def __init__(self, dataset: Dataset, seed: int, pile_bytes: int) -> None:
        super().__init__()
        self.dataset, self.seed, self.pile_bytes = dataset, seed, pile_bytes
        self.sources, self.produces_examples = dataset.sources, False
        self._batches = self._generate()

    def _generate(self) -> Generator[Item, None, None]:
        raise NotImplementedError

    def get_epoch_iterator(self, as_dict: bool = False) -> DataIterator:
        self.close()
        self._batches = self._generate()
        return super().get_epoch_iterator(as_dict)

    def get_data(self, request: Any = None) -> Item:
        return next(self._batches)

    def close(self) -> None:
        self._batches.close()

    def stated_spec(self) -> Spec:
        return declared_spec(self.dataset)

    def stated_counts(self) -> Counts:
        return len(self.dataset), None


class _Piles(_Pass):
    """The first pass, with the keys as a last source. It counts each pile's rows, and all bytes."""

    _public_name = "the piles of preshuffle"

    def __init__(self, dataset: Dataset, seed: int, pile_bytes: int) -> None:
        super().__init__(dataset, seed, pile_bytes)
        self.sources = (*dataset.sources, _KEYS)

    def stated_spec(self) -> Spec:
        return Spec({**super().stated_spec(), _KEYS: SourceSpec(KEY, ())})

    def _generate(self) -> Generator[Item, None, None]:
        rng = np.random.default_rng([self.seed, 0])
        self.sizes: list[int] = []
        self.nbytes = 0
        stream = self.dataset.stream(self._piece_rows())
        try:
            pieces, start = iter(stream), 0
            while pile := self._next_pile(pieces):
                self.sizes.append(size := batch_length(pile[0]))
                keys = self.dataset.row_keys(range(start, start := start + size))
                yield from _shuffled((*pile, keys), rng)
                del pile
        finally:
            stream.close()

    def _piece_rows(self) -> int:
        count = len(self.dataset)
        probed = np.linspace(0, count - 1, min(count, _PROBED_ROWS), dtype=np.int64).tolist()
        row_bytes = max((_batch_bytes(self.dataset[[row]]) for row in probed), default=0)
        if row_bytes > self.pile_bytes:
            raise ValueError(
                f"memory is too small for examples of {row_bytes} bytes. "
                f"Give at least {row_bytes * _PILES_IN_MEMORY}."
            )
        return max(1, self.pile_bytes // _PIECES_IN_PILE // max(1, row_bytes))

    def _next_pile(self, pieces: Iterator[Item]) -> Item:
        """Read until the pile is full. Rows may differ in size, so they are measured."""
        held, nbytes = [], 0
        for piece in pieces:
            held.append(piece)
            nbytes += _batch_bytes(piece)
            if nbytes >= self.pile_bytes:
                break
        self.nbytes += nbytes
        return tuple(map(joined, self.dataset.sources, zip(*held, strict=True)))


class _Buckets(_Pass):
    """The second pass, which runs the first."""

    _public_name = "the buckets of preshuffle"
    _keys: EpochState[Array]

    def __init__(self, dataset: Dataset, seed: int, pile_bytes: int, location: str) -> None:
        super().__init__(dataset, seed, pile_bytes)
        self._location = location

    def _fingerprint(self) -> dict[str, Any]:
        return super()._fingerprint() | left_out("location")

    def item_origins(self, request: Any) -> Sequence[Origin]:
        return RowOrigins(self, vars(self).get("_keys", ()))

    def row_keys(self, rows: Any) -> Array:
        return np.asarray(rows, KEY)

    def describe_origin(self, key: Any) -> str:
        return "a shuffled row"

    def _generate(self) -> Generator[Item, None, None]:
        folder = _scratch_folder(self._location)
        try:
            piles = _Piles(self.dataset, self.seed, self.pile_bytes)
            saved = preprocess_dataset(piles, folder / "piles.records", fingerprint="piles")
            rng = np.random.default_rng([self.seed, 1])
            left = np.array(piles.sizes, np.int64)
            stops = np.cumsum(left)
            for buckets_left in range(-(-piles.nbytes // max(1, self.pile_bytes)), 0, -1):
                counts = rng.binomial(left, 1 / buckets_left)
                for *batch, keys in _shuffled(saved[Runs(stops - left, counts).rows()], rng):
                    self._keys = keys
                    yield tuple(batch)
                left -= counts
        finally:
            shutil.rmtree(folder, ignore_errors=True)


class _Examples(Unpack):
    _public_name = stage_title = "preshuffle"

    def __init__(self, batches: AbstractDataStream) -> None:
        super().__init__(batches)

    def _fingerprint(self) -> dict[str, Any]:
        return super()._fingerprint() | left_out("batches")


def _scratch_folder(location: str) -> Path:
    if "://" in location:
        return Path(tempfile.mkdtemp(prefix="fuel_stream-"))
    # The save holds the lock on its staging folder, and the next clears what a kill leaves there.
    folder = Staging(Path(os.path.realpath(location))).folder / "piles"
    shutil.rmtree(folder, ignore_errors=True)
    return folder


def _shuffled(batch: Item, rng: "np.random.Generator") -> Iterator[Item]:
    """Yield a batch's rows in a random order, a few at a time, to avoid copying it whole."""
    order = rng.permutation(batch_length(batch[0]))
    step = min(max(1, len(order) // _PIECES_IN_PILE), _MOST_BATCH_ROWS)
    for start in range(0, len(order), step):
        yield tuple([take(values, order[start : start + step]) for values in batch])


def _batch_bytes(batch: Item) -> int:
    return sum(map(_nbytes, batch)) + _INDEX_BYTES * batch_length(batch[0])


def _nbytes(value: Any) -> int:
    """Estimate the memory that a value holds, in a way that does not depend on its history."""
    if is_sparse(value):
        return sum(map(_nbytes, (value.data, value.indices, value.indptr)))
    if isinstance(value, np.ndarray):
        return value.nbytes + (_objects_bytes(value.flat) if value.dtype.kind in "OT" else 0)
    if isinstance(value, dict):
        return _objects_bytes(itertools.chain(value, value.values()))
    if isinstance(value, list | tuple | set):
        return _objects_bytes(value)
    if isinstance(value, str):
        return len(value) * (1 if value.isascii() else 4)
    if isinstance(value, bytes):
        return len(value)
    if value is None or isinstance(value, int | float | complex):
        return 0
    return int(getattr(value, "nbytes", None) or len(pickle.dumps(value)))


def _objects_bytes(values: Any) -> int:
    header = 128  # About what an array object takes, and more than a number or a string does.
    return sum(header + _nbytes(value) for value in values)
