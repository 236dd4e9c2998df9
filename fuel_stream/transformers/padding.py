"""Padding ragged batches into arrays."""

import contextlib
import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import DTypeLike

from fuel_stream.core.declarations import EpochState
from fuel_stream.core.filling import fill_value, fills_by_source
from fuel_stream.core.labels import Labels
from fuel_stream.core.spec import Shape, SourceSpec, declared_spec
from fuel_stream.core.tensors import with_arrays
from fuel_stream.core.values import (
    Array,
    Item,
    PaddedRows,
    ceil_div,
    is_masked,
    is_plain,
    is_untyped,
    leaf_types,
    prefix_mask,
    rounds_integers,
    shared_dtype,
    whole_number,
)
from fuel_stream.streams import AbstractDataStream, DataStream
from fuel_stream.streams.iterator import DataIterator
from fuel_stream.transformers.base import Transformer, checked_names
from fuel_stream.transformers.floats import resolve_dtype
from fuel_stream.transformers.sourcewise import default_sources


def _is_scalar(spec: SourceSpec) -> bool:
    return spec.shape == () and spec.dtype is not object


def _has_other_objects(examples: list[Any]) -> bool:
    """Tell whether there may be tensors or images, by the start of the first example."""
    first: Any = examples
    while type(first) in (list, tuple) and first:
        first = first[0]
    return not isinstance(first, np.ndarray | np.generic | int | float | str | list | tuple)


def _read_padded(stream: DataStream, sources: list[str], request: Any) -> Any:
    is_rows = type(request) in (np.ndarray, range, list)
    padded = stream.dataset.get_padded(sources, request) if is_rows else None
    return stream.get_data(request) if padded is None else padded


def _ragged_axes(shape: Shape | None, sizes: Array | None = None) -> list[int]:
    """List the axes that vary by the spec, or between the `sizes` of a batch's examples."""
    axes = {axis for axis, size in enumerate(shape or ()) if size is None}
    if sizes is not None:
        axes.update((sizes != sizes[:1]).any(0).nonzero()[0].tolist())
    return sorted(axes) or [0]


class Padding(Transformer):
    """Pad each example to the largest in its batch, along every ragged axis, and add masks.

    A source ``<name>_mask`` follows each padded one: 1 for data and 0 for padding. It covers an
    example's axes up to the last ragged one. An axis is ragged if the spec says that it varies,
    or if it does in the batch. If none is, the first counts as ragged.

    Parameters
    ----------
    data_stream, **kwargs
        As for `Transformer`.
    mask_sources
        The sources to pad. By default, all but those that the spec declares as single numbers or
        strings.
    mask_dtype
        By default, ``config.floatX``.
    value
        What to pad with, or a dict of that by source, in which the others get 0.
    side
        Where the padding goes: ``"right"`` is after the data, and ``"left"`` before it.
    multiple
        Round the size of each ragged axis up to a multiple of this.
    """

    stateless = True
    _keeps_examples = True
    _shapes: EpochState[Mapping[str, Shape | None] | None] = None

    def __init__(
        self,
        data_stream: AbstractDataStream,
        mask_sources: str | Iterable[str] | None = None,
        mask_dtype: DTypeLike | None = None,
        *,
        value: Any = 0,
        side: Literal["right", "left"] = "right",
        multiple: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_stream, produces_examples=False, **kwargs)
        if data_stream.produces_examples:
            raise ValueError("Padding needs a stream of batches: put Batch before it.")
        chosen = default_sources(self, _is_scalar) if mask_sources is None else mask_sources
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
        if side not in ("right", "left"):
            raise ValueError(f'side must be "right" or "left", not {side!r}.')
        self._fills = fills_by_source(value, self.mask_sources, "value")
        self._pads_left, self._multiple = side == "left", whole_number(multiple, "multiple")
        for name in self._fills:
            if isinstance(dtype := declared_spec(data_stream)[name].dtype, np.dtype):
                fill_value(self._fills, name, dtype)

    def _fingerprint(self) -> dict[str, Any]:
        return {
            **super()._fingerprint(),
            "value": self._fills or 0,
            "side": "left" if self._pads_left else "right",
            "multiple": self._multiple,
        }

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
            return self._finished(*batch, name)
        examples = batch.tolist() if getattr(batch, "dtype", 0) == np.object_ else list(batch)
        if _has_other_objects(examples):
            examples = with_arrays(examples)
        try:
            sizes, values = self._measured(examples, name)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"Padding needs the examples of source {name!r} to be sequences or arrays with "
                f"equally many axes ({error}). Choose the sources with mask_sources."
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
        ragged = _ragged_axes(self._shape_of(name), sizes)
        widths = sizes.max(0, initial=0)
        widths[ragged] = self._rounded(widths[ragged])
        mask = self._mask(sizes, widths.tolist(), np.array(True))
        fill = fill_value(self._fills, name, values.dtype)
        padded = np.full(mask.shape + values.shape[1:], fill)
        padded = padded if type(values) is np.ndarray else np.ma.array(padded)
        padded[mask] = values
        return padded, mask.astype(self.mask_dtype)

    def _measured(self, examples: list[Any], name: str) -> tuple[Array, Array]:
        """Give each example's sizes up to the last ragged axis, and the values with those flat."""
        if _ragged_axes(self._shape_of(name))[-1] == 0:
            # The usual case, which needs no look at each example's shape.
            with contextlib.suppress(ValueError):
                lengths = np.fromiter(map(len, examples), np.int64, len(examples))
                return lengths[:, None], self._joined(examples, name)
        arrays = [
            example if is_untyped(example) else np.asanyarray(example) for example in examples
        ]
        shapes = [np.shape(array) for array in arrays]
        rank = max([len(self._shape_of(name) or ()), *map(len, shapes)])
        shapes = [shape * rank if shape == (0,) else shape for shape in shapes]
        if others := set(map(len, shapes)) - {rank}:
            raise ValueError(f"they have {others.pop()} and {rank}")
        sizes = np.array(shapes, np.int64).reshape(-1, rank)
        axes = _ragged_axes(self._shape_of(name), sizes)[-1] + 1
        flat: list[Any] = [
            [] if is_untyped(array) else array.reshape(math.prod(shape[:axes]), *shape[axes:])
            for array, shape in zip(arrays, shapes, strict=True)
        ]
        return sizes[:, :axes], self._joined(flat, name, axes)

    def _finished(self, values: Array, lengths: Array, name: str) -> tuple[Array, Array]:
        """Turn rows that a store has padded, with zeros on the right, into what was asked for."""
        count, longest = values.shape
        if not self._fills and not self._pads_left and self._multiple == 1:
            return values, prefix_mask(lengths, longest, np.ones((), self.mask_dtype))
        width = self._rounded(longest)
        fill = fill_value(self._fills, name, values.dtype)
        if self._pads_left or width > longest:
            wide = np.full((count, width + longest * self._pads_left), fill)
            wide[:, width * self._pads_left :][:, :longest] = values
            # With the fill before each row, the window that ends where it does is the result.
            starts = lengths * self._pads_left
            values = sliding_window_view(wide, width, 1)[np.arange(count), starts]
        if name in self._fills and not self._pads_left:
            np.copyto(values, fill, where=~prefix_mask(lengths, width, np.array(True)))
        return values, self._mask(lengths[:, None], [width], np.ones((), self.mask_dtype))

    def _rounded(self, size: Any) -> Any:
        return ceil_div(size, self._multiple) * self._multiple

    def _mask(self, sizes: Array, widths: list[int], on: Array) -> Array:
        mask = on
        for axis, width in enumerate(widths):
            own = prefix_mask(sizes[:, axis], width, on)
            own = own[:, ::-1].copy() if self._pads_left else own
            mask = mask[..., None] * np.expand_dims(own, tuple(range(1, axis + 1))) if axis else own
        return mask

    def _shape_of(self, name: str) -> Shape | None:
        if self._shapes is None:
            self._shapes = {n: spec.shape for n, spec in declared_spec(self.data_stream).items()}
        return self._shapes[name]

    def _joined(self, examples: list[Any], name: str, axes: int = 1) -> Array:
        # An empty example has NumPy's default dtype as often as not, so it has no say in it.
        filled = list(filter(len, examples))
        typed = filled or [example for example in examples if not is_untyped(example)]
        if not typed:
            return self._no_values(name, axes)
        has_masks = set(map(type, typed)) != {np.ndarray} and any(map(is_masked, typed))
        join: Any = partial(np.concatenate, dtype=shared_dtype(typed))
        join = np.ma.concatenate if has_masks else join
        values: Array = join(typed)
        if len(filled) < len(examples):
            shapes = {np.shape(example)[1:] for example in examples if not len(example)}
            if others := shapes - {(), values.shape[1:]}:
                raise ValueError(f"rows of shape {others.pop()} and {values.shape[1:]}")
        return values

    def _no_values(self, name: str, axes: int) -> Array:
        spec = declared_spec(self.data_stream)[name]
        # Empty Python lists are nearly always token ids.
        dtype = spec.dtype if isinstance(spec.dtype, np.dtype) else np.int64
        return np.empty((0, *(size or 0 for size in (spec.shape or ())[axes:])), dtype)

    def transform_spec(self, spec: Mapping[str, SourceSpec]) -> Mapping[str, SourceSpec]:
        result = {}
        for name, own in spec.items():
            # What is filled in would pass for a code, so a padded source has no categories.
            result[name] = replace(own) if name in self.mask_sources else own
            if name in self.mask_sources:
                axes = _ragged_axes(own.shape)[-1] + 1
                if own.shape and None not in own.shape:
                    rounded = (self._rounded(own.shape[0]), *own.shape[1:])
                    own = result[name] = replace(own, shape=rounded)
                shape = own.shape[:axes] if own.shape else None
                labels = own.axis_labels[:axes] if own.axis_labels else None
                result[f"{name}_mask"] = SourceSpec(self.mask_dtype, shape, labels)
        return result

    def _passed_labels(self, labels: Labels) -> Labels:
        return labels
