"""Sequences of any lengths, packed into rows of one."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, Literal

import numpy as np

from fuel_stream.core.failures import never_skip
from fuel_stream.core.filling import fill_value, fills_by_source
from fuel_stream.core.keys import KEY
from fuel_stream.core.randomness import CarriedState, resolve_seed
from fuel_stream.core.rows import row_array
from fuel_stream.core.spec import SourceSpec, declared_spec, dtype_name
from fuel_stream.core.values import (
    Array,
    Item,
    as_tuple,
    is_plain,
    prefix_mask,
    row_number,
    row_numbers,
    whole_number,
)
from fuel_stream.datasets.base import Dataset
from fuel_stream.datasets.packing import Pieces, best_fit, end_to_end, ranges
from fuel_stream.datasets.spans import checked_lengths

_METHODS = {"concat": end_to_end, "best_fit": best_fit}
_ADDED = ("position_ids", "segment_ids")
# Keeps the shuffle apart from that of a sampler with the same seed.
_SHUFFLE_KEY = 1
# A hint reads a whole example. Up to this length, that is no more than a page fault reads.
_HINTED_TOKENS = 1 << 15
_IGNORED_LABEL = -100


class PackedDataset(Dataset):
    """The sequences of an indexable dataset, packed into rows of one length as they are read.

    No token is dropped. Two int32 sources are added: ``"position_ids"`` count from 0 in each
    piece of an example, and ``"segment_ids"`` number a row's pieces from 1. Both are 0 in padding.

    Parameters
    ----------
    dataset
        Its sources must be 1-D, and of one length in each example. Of a store, only the lengths
        are read to plan the rows; any other dataset is read through once. The plan takes 16 to 32
        bytes for each example.
    length
        The tokens in a row.
    method
        ``"concat"`` lays the examples end to end and cuts every `length`, so only the last row
        has padding. ``"best_fit"`` cuts only an example that is longer than `length`.
    shuffle
        Shuffle the examples before packing them. The packing is the same in every epoch.
    seed
        Fixes that shuffle. None means ``config.default_seed``.
    pad_value
        What to fill a row up with, or a dict of that by source, in which the others get 0.
        A signed source named ``"labels"`` gets -100, which losses ignore, unless the dict names it
        or the one value is negative.
    sources
        The sources to return, of the dataset's and the two that are added. By default, all.
    """

    takes_arrays = gives_copies = True

    def __init__(
        self,
        dataset: Dataset,
        length: int,
        *,
        method: Literal["concat", "best_fit"] = "concat",
        shuffle: bool = False,
        seed: int | None = None,
        pad_value: Any = 0,
        sources: str | Iterable[str] | None = None,
    ) -> None:
        if not isinstance(dataset, Dataset) or not dataset.takes_rows:
            raise TypeError(
                f"PackedDataset needs an indexable dataset, not this {type(dataset).__name__}. "
                "Save its tokens with preprocess_dataset, and pack the result."
            )
        if method not in _METHODS:
            raise ValueError(f'method must be "concat" or "best_fit", not {method!r}.')
        self.dataset, self.length, self.method = dataset, whole_number(length, "length"), method
        self.seed = resolve_seed(seed) if shuffle else None
        chosen = None if sources is None else as_tuple(sources)
        packed = _packed_sources(dataset, chosen)
        self.provides_sources = (*packed, *_ADDED)
        super().__init__(chosen)
        sizes = _shared_lengths(dataset, packed)
        examples = np.flatnonzero(sizes)
        fills = fills_by_source(pad_value, dataset.sources, "pad_value")
        dtypes = {name: _dtype_of(dataset, name, examples) for name in packed}
        if "labels" in dtypes and dtypes["labels"].kind == "i":
            is_named = isinstance(pad_value, Mapping) and "labels" in pad_value
            if not is_named and fills.get("labels", 0) >= 0:
                fills["labels"] = _IGNORED_LABEL
        self._fills = {name: fill_value(fills, name, dtype) for name, dtype in dtypes.items()}
        if self.seed is not None:
            np.random.default_rng([self.seed, _SHUFFLE_KEY]).shuffle(examples)
        self._packing = _METHODS[method](examples, sizes[examples], self.length)
        self._is_short = sizes <= max(2 * self.length, _HINTED_TOKENS)
        self.num_examples = len(self._packing)

    def _fingerprint(self) -> dict[str, Any]:
        return super()._fingerprint() | {"shuffle": self.seed is not None, "pad_value": self._fills}

    @property
    def stateless(self) -> bool:  # type: ignore[override]
        return self.dataset.stateless

    def carried_state(self) -> CarriedState:
        return self.dataset.carried_state()

    def stated_spec(self) -> Mapping[str, SourceSpec]:
        dtypes = {name: fill.dtype for name, fill in self._fills.items()}
        return {n: SourceSpec(dtypes.get(n, np.int32), (self.length,)) for n in self.sources}

    def get_data(self, state: Any = None, request: Any = None) -> Item:
        if state is not None or request is None:
            raise ValueError("PackedDataset needs a request and takes no state. Use its stream().")
        if isinstance(request, int | np.integer):
            batch = self._rows(np.array([row_number(int(request), self.num_examples)]))
            return tuple([values[0] for values in batch])
        return self._rows(row_numbers(request, self.num_examples))

    def row_keys(self, rows: Any) -> Array:
        # A token is in only one row, unless its example is repeated. Then it may be in any.
        return np.zeros(len(rows), KEY) if self._has_repeats else super().row_keys(rows)

    @cached_property
    def _has_repeats(self) -> bool:
        return len(np.unique(self.dataset.row_keys(range(len(self.dataset))))) < len(self.dataset)

    def prefetch_rows(self, rows: Array | range) -> None:
        spans, _ = self._packing.spans(row_array(rows))
        examples = self._packing.examples.take(spans)
        self.dataset.prefetch_rows(examples[self._is_short.take(examples)])

    def _rows(self, rows: Array) -> Item:
        pieces, sources = self._packing.pieces(rows), self.sources
        flat = self._read([name for name in sources if name in self._fills], pieces)
        if "position_ids" in sources:
            flat["position_ids"] = ranges(0, pieces.sizes, np.int32)
        if "segment_ids" in sources:
            flat["segment_ids"] = ranges(1, pieces.counts, np.int32).repeat(pieces.sizes)
        shape = len(rows), self.length
        if len(flat[sources[0]]) == len(rows) * self.length:
            return tuple([flat[name].reshape(shape) for name in sources])
        used = np.add.reduceat(pieces.sizes, pieces.counts.cumsum() - pieces.counts)
        mask = prefix_mask(used, self.length, np.array(True))
        batch = [np.full(shape, self._fills.get(name, np.int32(0))) for name in sources]
        for name, values in zip(sources, batch, strict=True):
            values[mask] = flat[name]
        return tuple(batch)

    def _read(self, names: list[str], pieces: Pieces) -> dict[str, Array]:
        if not names or not len(pieces.sizes):
            return {name: np.empty(0, self._fills[name].dtype) for name in names}
        stops, total = pieces.starts + pieces.sizes, pieces.sizes.sum()
        spans = self.dataset.get_spans(names, pieces.examples, pieces.starts, stops)
        flat = dict(zip(names, spans, strict=True))
        for name, values in flat.items():
            dtype = self._fills[name].dtype
            if values.shape != (total,) or not np.can_cast(values.dtype, dtype, "equiv"):
                error = ValueError(
                    f"Source {name!r} gave {values.dtype} of shape {values.shape}, where its "
                    f"lengths promised {total} values of {dtype}. Its examples must be 1-D, of "
                    "one dtype, and the same each time that they are read."
                )
                never_skip(error)
                raise error
            flat[name] = values.astype(dtype, copy=False)
        return flat


def _packed_sources(dataset: Dataset, chosen: tuple[str, ...] | None) -> list[str]:
    own = [name for name in dataset.sources if name in (chosen or ())]
    spec, packed = declared_spec(dataset), own or list(dataset.sources)
    for name in packed:
        dtype, shape = spec[name].dtype, spec[name].shape
        if name in _ADDED:
            raise ValueError(f"PackedDataset adds {name!r}, so leave it out of the dataset.")
        if isinstance(dtype, type) or spec[name].sparse or (shape is not None and len(shape) != 1):
            raise ValueError(
                f"PackedDataset needs 1-D arrays of numbers, but source {name!r} is "
                f"{dtype_name(dtype)} of shape {shape}. Leave it out with sources=, or Tokenize it."
            )
    return packed


def _shared_lengths(dataset: Dataset, sources: list[str]) -> Array:
    sizes = checked_lengths(dataset, sources[0])
    for name in sources[1:]:
        own = checked_lengths(dataset, name)
        if len(rows := np.flatnonzero(own != sizes)):
            raise ValueError(
                f"Sources that are packed together must be of one length in each example, but in "
                f"example {rows[0]}, {sources[0]!r} has {sizes[rows[0]]} values and {name!r} has "
                f"{own[rows[0]]}. Choose the ones to pack with sources=."
            )
    return sizes


def _dtype_of(dataset: Dataset, name: str, examples: Array) -> np.dtype[Any]:
    dtype = declared_spec(dataset)[name].dtype
    if dtype is None:
        rows, ones = examples[:1], np.ones(1, np.int64)
        dtype = dataset.get_spans([name], rows, ones - 1, ones)[0].dtype if len(rows) else np.int64
    if not is_plain(np.dtype(dtype)):
        raise ValueError(f"PackedDataset needs numbers, but source {name!r} holds {dtype}.")
    native: np.dtype[Any] = np.dtype(dtype).newbyteorder("=")
    return native
