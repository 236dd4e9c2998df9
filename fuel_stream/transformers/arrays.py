"""Transformers that work along an example's axes, found by label or by number."""

import operator
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fuel_stream.config_parser import config
from fuel_stream.core.labels import Labels
from fuel_stream.core.spec import SourceSpec, declared_spec, masks_in
from fuel_stream.core.values import (
    Array,
    as_tuple,
    is_object_array,
    is_sparse,
    object_array,
    stack,
    to_numpy,
    whole_number,
)
from fuel_stream.exceptions import AxisLabelsMismatchError
from fuel_stream.streams import AbstractDataStream
from fuel_stream.transformers.floats import resolve_dtype
from fuel_stream.transformers.sourcewise import SourcewiseTransformer


class _ArrayTransformer(SourcewiseTransformer):
    """Treats an example as a batch of one, so that a subclass writes only `_transform_rows`."""

    stateless = True
    is_rowwise = True

    @abstractmethod
    def _transform_rows(self, rows: Array, name: str) -> Array:
        """Transform examples of one shape, which lie along the first axis."""

    def transform_source_example(self, source_example: Any, source_name: str) -> Any:
        rows = self._numbers(source_example, source_name)[np.newaxis]
        return self._transform_rows(rows, source_name)[0]

    def transform_source_batch(self, source_batch: Any, source_name: str) -> Any:
        if isinstance(source_batch, list | tuple):
            source_batch = stack(source_batch) if source_batch else object_array(())
        if is_object_array(source_batch):
            examples = [self.transform_source_example(e, source_name) for e in source_batch]
            return object_array(examples)
        return self._transform_rows(self._numbers(source_batch, source_name), source_name)

    def _numbers(self, value: Any, name: str) -> Array:
        array: Array | None = None if is_sparse(value) else to_numpy(value)
        if array is None or array.dtype.kind in "OSUT":
            raise TypeError(
                f"{self.stage_title} needs dense arrays of numbers, but source {name!r} holds "
                f"{value!r:.80}. Choose the sources with which_sources."
            )
        return array

    def _axis_number(self, axis: str | int, name: str) -> int:
        """Find one of an example's axes in a source."""
        if not isinstance(axis, str):
            return operator.index(axis)
        labels = declared_spec(self.data_stream)[name].axis_labels
        if labels is None or axis not in labels:
            raise AxisLabelsMismatchError(
                f"{self.stage_title} needs an axis {axis!r}, but source {name!r} has "
                f"{f'the axes {labels}' if labels else 'no axis labels'}. Choose the sources with "
                "which_sources, label the axes, or give the axis by number."
            )
        return labels.index(axis)


class Normalize(_ArrayTransformer):
    """Compute ``(value - mean) / std``. Floats keep their dtype; integers become ``floatX``.

    Parameters
    ----------
    data_stream, **kwargs
        As for `SourcewiseTransformer`; ``which_sources`` chooses the sources. By default, those
        whose spec has ``categories`` or ``role="mask"`` are left alone.
    mean, std
        Numbers, or vectors with an entry for each place along `axis`, or arrays that broadcast
        to an example.
    axis
        A label, or the number of an axis of one example. By default, vectors lie along
        ``'channel'`` if the source has such an axis, and else along the last.
    """

    def __init__(
        self,
        data_stream: AbstractDataStream,
        mean: ArrayLike,
        std: ArrayLike,
        axis: str | int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_stream, **kwargs)
        if kwargs.get("which_sources") is None:
            class_ids = masks_in(declared_spec(data_stream))
            self.which_sources = [name for name in self.which_sources if name not in class_ids]
            if not self.which_sources:
                raise ValueError(
                    f"Normalize has nothing to change, as the sources {data_stream.sources} hold "
                    "class ids. To change those all the same, name them in which_sources."
                )
        self.mean, self.std = np.array(mean, np.float64), np.array(std, np.float64)
        if not (np.isfinite(self.mean).all() and (np.isfinite(self.std) & (self.std > 0)).all()):
            raise ValueError(
                "Normalize needs a finite mean and a finite std above 0. For a feature that "
                "never varies, use a std of 1."
            )
        self._shape = np.broadcast_shapes(self.mean.shape, self.std.shape)
        if axis is not None and len(self._shape) > 1:
            raise ValueError(f"With an axis, mean and std must be vectors, not {self._shape}.")
        self.axis, self._floatx = axis, np.dtype(config.floatX)
        self._axes = {name: self._axis_in(name) for name in self.which_sources}

    def _fingerprint(self) -> dict[str, Any]:
        return super()._fingerprint() | {"floatX": self._floatx}

    def _axis_in(self, name: str) -> int:
        if self.axis is not None:
            return self._axis_number(self.axis, name)
        labels = declared_spec(self.data_stream)[name].axis_labels or ()
        return labels.index("channel") if "channel" in labels and len(self._shape) == 1 else -1

    def _transform_rows(self, rows: Array, name: str) -> Array:
        mean, std = self._statistics(rows, name)
        result: Array = ((rows - mean) / std).astype(self._dtype_for(rows.dtype), copy=False)
        return result

    def _statistics(self, rows: Array, name: str) -> tuple[Array, Array]:
        """Give the mean and std in the shape and dtype in which they are applied to `rows`."""
        # Statistics such as a mean of 100,000 do not fit in float16.
        working = np.promote_types(self._dtype_for(rows.dtype), np.float32)
        after = (1,) * self._axes_after(rows.shape[1:], name)
        mean, std = (v.astype(working).reshape(v.shape + after) for v in (self.mean, self.std))
        if rows.dtype.kind in "iu" and rows.dtype.itemsize > 2:
            # Large integers, such as times, would lose their differences in float32.
            mean = self.mean.reshape(mean.shape)
        return mean, std

    def _axes_after(self, shape: tuple[int, ...], name: str) -> int:
        """Count an example's axes after the one that the statistics lie along."""
        if not self._shape:
            return 0
        axis = self._axes[name]
        after = len(shape) - 1 - axis if axis >= 0 else -1 - axis
        sizes = shape[: len(shape) - after][-len(self._shape) :] if 0 <= after < len(shape) else ()
        if len(sizes) != len(self._shape) or any(
            own not in (1, size) for own, size in zip(self._shape, sizes, strict=True)
        ):
            raise ValueError(
                f"A mean and std of shape {self._shape} do not fit axis {axis} of source "
                f"{name!r}, whose examples have shape {shape}. Check axis and which_sources."
            )
        return after

    def _dtype_for(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        return self._floatx if dtype.kind in "biu" else dtype.newbyteorder("=")

    def _source_spec(self, spec: SourceSpec, name: str) -> SourceSpec:
        is_known = isinstance(spec.dtype, np.dtype)
        dtype = self._dtype_for(spec.dtype) if is_known else None
        return replace(spec, dtype=dtype).with_names(var_names=spec.var_names)

    def _passed_labels(self, labels: Labels) -> Labels:
        return labels


class Transpose(_ArrayTransformer):
    """Put an example's axes in another order. The batch axis stays first.

    Parameters
    ----------
    data_stream, **kwargs
        As for `SourcewiseTransformer`; ``which_sources`` chooses the sources.
    axes
        Every axis of one example, by label or by number, in the new order.
    """

    def __init__(
        self, data_stream: AbstractDataStream, axes: Iterable[str | int], **kwargs: Any
    ) -> None:
        super().__init__(data_stream, **kwargs)
        axes = as_tuple(axes)
        self.axes = axes[1:] if axes[:1] == ("batch",) else axes
        self._orders = {name: self._order_in(name) for name in self.which_sources}

    def _order_in(self, name: str) -> list[int]:
        spec = declared_spec(self.data_stream)[name]
        known = spec.axis_labels if spec.shape is None else spec.shape
        numbers = [self._axis_number(axis, name) for axis in self.axes]
        order = [number + len(numbers) if number < 0 else number for number in numbers]
        self._check_order(order, len(order if known is None else known), name)
        return order

    def _check_order(self, order: list[int], rank: int, name: str) -> None:
        if sorted(order) != list(range(rank)):
            raise ValueError(
                f"Transpose needs each of the {rank} axes of an example of source {name!r} once, "
                f"not {self.axes}. Choose the sources with which_sources."
            )

    def _transform_rows(self, rows: Array, name: str) -> Array:
        order = self._orders[name]
        self._check_order(order, rows.ndim - 1, name)
        return rows.transpose(0, *(axis + 1 for axis in order)).copy()

    def _source_spec(self, spec: SourceSpec, name: str) -> SourceSpec:
        def reordered(values: Any) -> Any:
            return values and tuple(values[axis] for axis in self._orders[name])

        new = replace(spec, shape=reordered(spec.shape), axis_labels=reordered(spec.axis_labels))
        return new.with_names(spec.categories)


class OneHot(_ArrayTransformer):
    """Turn class numbers into vectors of zeros with a single one, along a new last axis.

    The new axis is labelled ``'class'``. Targets of shape ``(1,)``, as in Fuel's files, become
    ``(1, num_classes)``; `Flatten` then makes them vectors.

    Parameters
    ----------
    data_stream, **kwargs
        As for `SourcewiseTransformer`; ``which_sources`` chooses the sources.
    num_classes
        A number outside ``[0, num_classes)`` raises `ValueError`.
    dtype
        By default, ``config.floatX``.
    """

    def __init__(
        self,
        data_stream: AbstractDataStream,
        num_classes: int,
        dtype: DTypeLike = "floatX",
        **kwargs: Any,
    ) -> None:
        super().__init__(data_stream, **kwargs)
        self.num_classes = whole_number(num_classes, "num_classes")
        self.dtype = resolve_dtype(dtype)

    def _transform_rows(self, rows: Array, name: str) -> Array:
        if rows.size and rows.dtype.kind not in "biu":
            raise TypeError(
                f"OneHot needs integers, but source {name!r} holds {rows.dtype}. Choose the "
                "sources with which_sources, or Cast it."
            )
        if (outside := (rows < 0) | (rows >= np.int64(self.num_classes))).any():
            raise ValueError(
                f"Source {name!r} holds the class {rows[outside][0]}, but with num_classes="
                f"{self.num_classes} they run from 0 to {self.num_classes - 1}."
            )
        result: Array = (rows[..., np.newaxis] == np.arange(self.num_classes)).astype(self.dtype)
        return result

    def _source_spec(self, spec: SourceSpec, name: str) -> SourceSpec:
        labels = () if spec.shape == () else spec.axis_labels
        return SourceSpec(
            self.dtype,
            None if spec.shape is None else (*spec.shape, self.num_classes),
            None if labels is None else (*labels, "class"),
        )
