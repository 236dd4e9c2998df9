"""Padding ragged batches into arrays."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fuel_stream.core.labels import Labels
from fuel_stream.core.spec import SourceSpec, declared_spec
from fuel_stream.core.values import (
    Array,
    Item,
    PaddedRows,
    is_masked,
    is_plain,
    is_untyped,
    leaf_types,
    prefix_mask,
    rounds_integers,
    shared_dtype,
)
from fuel_stream.streams import AbstractDataStream, DataStream
from fuel_stream.streams.iterator import DataIterator
from fuel_stream.transformers.base import Transformer, checked_names
from fuel_stream.transformers.floats import resolve_dtype


def _read_padded(stream: DataStream, sources: list[str], request: Any) -> Any:
    is_rows = type(request) in (np.ndarray, range)
    padded = stream.dataset.get_padded(sources, request) if is_rows else None
    return stream.get_data(request) if padded is None else padded


class Padding(Transformer):
    """Pad each example's first axis with zeros to the longest in its batch, and add masks.

    A source ``<name>_mask`` follows each padded one: 1 for data and 0 for padding.

    Parameters
    ----------
    data_stream, **kwargs
        As for `Transformer`.
    mask_sources
        The sources to pad. By default, all.
    mask_dtype
        By default, ``config.floatX``.
    """

    stateless = True
    _keeps_examples = True

    def __init__(
        self,
        data_stream: AbstractDataStream,
        mask_sources: str | Iterable[str] | None = None,
        mask_dtype: DTypeLike | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_stream, produces_examples=False, **kwargs)
        if data_stream.produces_examples:
            raise ValueError("Padding needs a stream of batches: put Batch before it.")
        chosen = data_stream.sources if mask_sources is None else mask_sources
        self.mask_sources = checked_names(chosen, data_stream, "mask_sources")
        self.mask_dtype = resolve_dtype("floatX" if mask_dtype is None else mask_dtype)
        if not is_plain(self.mask_dtype):
            raise ValueError(f"mask_dtype must be a dtype of numbers, not {self.mask_dtype}.")
        # Not through `sources`, which a subclass may have made a read-only property.
        self._sources = tuple(
            own
            for name in data_stream.sources
            for own in ((name, f"{name}_mask") if name in self.mask_sources else (name,))
        )
        if len(set(self._sources)) < len(self._sources):
            raise ValueError(f"Padding would repeat a name in {self._sources}: Rename it first.")

    def _choose_hook(self) -> str:
        # This runs before an epoch's first item. A store pads rows faster than it cuts them apart.
        child = self.child_epoch_iterator
        stream: Any = self.data_stream
        is_direct = type(stream) is DataStream and isinstance(child, DataIterator)
        if is_direct and type(self).transform_batch is Padding.transform_batch:
            pairs = zip(stream.sources, stream.dataset.sources, strict=True)
            chosen = [own for name, own in pairs if name in self.mask_sources]
            child.get_data_override = partial(_read_padded, stream, chosen)
        return super()._choose_hook()

    def transform_batch(self, batch: Item) -> Item:
        values: list[Any] = []
        for name, value in zip(self.data_stream.sources, batch, strict=True):
            values.extend(self._pad_source(value, name) if name in self.mask_sources else (value,))
        return tuple(values)

    def _pad_source(self, batch: Any, name: str) -> tuple[Array, Array]:
        if type(batch) is PaddedRows:
            return batch.values, self._mask(batch.lengths, batch.values.shape[1])
        examples = batch.tolist() if getattr(batch, "dtype", 0) == np.object_ else list(batch)
        try:
            lengths = np.fromiter(map(len, examples), np.int64, len(examples))
            values = self._joined(examples, name)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"Padding needs the examples of source {name!r} to be sequences that differ only "
                f"along their first axis ({error}). Choose the sources with mask_sources."
            ) from error
        if rounds_integers(examples, values):
            raise ValueError(
                f"Source {name!r} mixes floats with integers that they cannot hold. Cast it first."
            )
        are_words = values.dtype.kind == "U" and leaf_types(examples) == {str}
        if not is_plain(values.dtype) and not are_words:
            raise ValueError(
                f"Padding needs numbers or words, but source {name!r} holds {values.dtype}. "
                "Choose the sources with mask_sources."
            )
        mask = prefix_mask(lengths, int(lengths.max(initial=0)), np.array(True))
        zeros: Any = np.zeros if type(values) is np.ndarray else np.ma.zeros
        padded = zeros(mask.shape + values.shape[1:], values.dtype)
        padded[mask] = values
        return padded, self._mask(lengths, mask.shape[1])

    def _mask(self, lengths: Array, width: int) -> Array:
        return prefix_mask(lengths, width, np.ones((), self.mask_dtype))

    def _joined(self, examples: list[Any], name: str) -> Array:
        # An empty example has NumPy's default dtype as often as not, so it has no say in it.
        filled = list(filter(len, examples))
        typed = filled or [example for example in examples if not is_untyped(example)]
        if not typed:
            return self._no_values(name)
        has_masks = set(map(type, typed)) != {np.ndarray} and any(map(is_masked, typed))
        join: Any = partial(np.concatenate, dtype=shared_dtype(typed))
        join = np.ma.concatenate if has_masks else join
        values: Array = join(typed)
        if len(filled) < len(examples):
            shapes = {np.shape(example)[1:] for example in examples if not len(example)}
            if others := shapes - {(), values.shape[1:]}:
                raise ValueError(f"rows of shape {others.pop()} and {values.shape[1:]}")
        return values

    def _no_values(self, name: str) -> Array:
        spec = declared_spec(self.data_stream)[name]
        # Empty Python lists are nearly always token ids.
        dtype = spec.dtype if isinstance(spec.dtype, np.dtype) else np.int64
        return np.empty((0, *(size or 0 for size in (spec.shape or ())[1:])), dtype)

    def transform_spec(self, spec: Mapping[str, SourceSpec]) -> Mapping[str, SourceSpec]:
        result = {}
        for name, own in spec.items():
            result[name] = own
            if name in self.mask_sources:
                shape = own.shape[:1] if own.shape else None
                labels = own.axis_labels[:1] if own.axis_labels else None
                result[f"{name}_mask"] = SourceSpec(self.mask_dtype, shape, labels)
        return result

    def _passed_labels(self, labels: Labels) -> Labels:
        return labels
