"""Transformers that change an array's values, dtype or shape."""

import contextlib
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fuel_stream.core.categories import can_hold
from fuel_stream.core.labels import Labels
from fuel_stream.core.spec import UNKNOWN, Shape, SourceSpec, declared_spec, is_fixed
from fuel_stream.core.values import (
    is_masked,
    is_object_array,
    is_sparse,
    is_untyped,
    object_array,
    stack,
    to_numpy,
)
from fuel_stream.streams import AbstractDataStream
from fuel_stream.transformers.floats import resolve_dtype
from fuel_stream.transformers.sourcewise import ElementwiseTransformer, SourcewiseTransformer


def _example_array(stage: SourcewiseTransformer, example: Any, name: str) -> Any:
    """Make an array of an example. An empty list has no dtype, so it takes its source's."""
    if type(example) is np.ndarray:
        return example
    dtype = declared_spec(stage.data_stream)[name].dtype if is_untyped(example) else None
    return to_numpy(example, dtype if isinstance(dtype, np.dtype) else None)


def _check_range(values: Any, dtype: np.dtype[Any], name: str) -> None:
    """Refuse numbers that a cast would wrap around, make infinite or strip of an imaginary part."""
    if dtype.kind not in "iuf" or values.dtype.kind not in "iufc":
        return
    values = values.compressed() if is_masked(values) else values
    if values.dtype.kind == "c":
        lost = values[values.imag != 0]
    elif dtype.kind == "f":
        with np.errstate(over="ignore"):
            is_infinite = np.isinf(values.astype(dtype))
        lost = values[is_infinite & np.isfinite(values)] if is_infinite.any() else ()
    else:
        limits = np.iinfo(dtype)
        # Python compares its ints and floats exactly. A fraction is cut off, and NaN fails.
        ends = (values.min().item(), values.max().item()) if values.size else ()
        lost = [end for end in ends if not limits.min - 1 < end < limits.max + 1]
    if len(lost):
        raise ValueError(
            f"Source {name!r} holds {lost[0]}, which {dtype} cannot hold. Cast to a wider dtype, "
            "clip the values first, or choose the sources with which_sources."
        )


def _without_wrapping(operation: Callable[[Any, Any], Any], values: Any, by: Any, name: str) -> Any:
    """Multiply or add, refusing integers that wrap around."""
    result = operation(values, by)
    if isinstance(getattr(result, "dtype", None), np.dtype) and result.dtype.kind in "iu":
        # A value that wraps is off by the dtype's whole range, far more than a float's error.
        error = abs(operation(values.astype(np.float64), by) - result)
        if result.size and error.max() > 2.0 ** (8 * result.dtype.itemsize - 1):
            raise ValueError(
                f"ScaleAndShift takes source {name!r} beyond what {result.dtype} can hold. Write "
                "scale as a float, or put Cast with a wider dtype before it."
            )
    return result


class Cast(ElementwiseTransformer):
    """Convert sources to a dtype. A value beyond its range raises `ValueError`.

    Floats are rounded to a narrower float, and lose their fraction in an integer.

    Parameters
    ----------
    data_stream, **kwargs
        As for `SourcewiseTransformer`; ``which_sources`` chooses the sources.
    dtype
        A NumPy dtype, or ``'floatX'`` for ``config.floatX``.
    """

    is_rowwise = True

    def __init__(self, data_stream: AbstractDataStream, dtype: DTypeLike, **kwargs: Any) -> None:
        super().__init__(data_stream, **kwargs)
        self.dtype = resolve_dtype(dtype)

    def transform_any_source(self, source_data: Any, source_name: str) -> Any:
        if type(source_data) is np.ndarray:
            if source_data.dtype.kind == self.dtype.kind == "f":
                # The cast itself notices an overflow, which spares a pass over the values.
                with contextlib.suppress(FloatingPointError), np.errstate(over="raise"):
                    return source_data.astype(self.dtype, copy=False)
            if not np.can_cast(source_data.dtype, self.dtype):
                _check_range(source_data, self.dtype, source_name)
            return source_data.astype(self.dtype, copy=False)
        if is_sparse(source_data):
            _check_range(source_data.tocsr().data, self.dtype, source_name)
            return source_data.astype(self.dtype)
        _check_range(to_numpy(source_data), self.dtype, source_name)
        return to_numpy(source_data, self.dtype)

    def _source_spec(self, spec: SourceSpec, name: str) -> SourceSpec:
        is_numeric = not isinstance(SourceSpec(self.dtype).dtype, type)
        if not is_numeric:
            return UNKNOWN
        categories = spec.categories if can_hold(self.dtype, len(spec.categories or ())) else None
        return replace(spec, dtype=self.dtype).with_names(categories, spec.var_names)


class ScaleAndShift(ElementwiseTransformer):
    """Compute ``value * scale + shift``, by NumPy's rules for dtypes and broadcasting.

    An integer that would wrap around raises `ValueError`.

    Parameters
    ----------
    data_stream, **kwargs
        As for `SourcewiseTransformer`; ``which_sources`` chooses the sources.
    scale, shift
        Numbers or arrays.
    """

    is_rowwise = True

    def __init__(
        self, data_stream: AbstractDataStream, scale: ArrayLike, shift: ArrayLike, **kwargs: Any
    ) -> None:
        super().__init__(data_stream, **kwargs)
        self.scale: Any = scale
        self.shift: Any = shift

    def transform_any_source(self, source_data: Any, source_name: str) -> Any:
        if type(source_data) is np.ndarray or not is_sparse(source_data):
            array = _example_array(self, source_data, source_name)
            if not is_masked(array) and (isinstance(self.scale, float) or array.dtype.kind == "f"):
                return array * self.scale + self.shift  # Nothing wraps, and NumPy adds in place.
            # A masked array's own operators would widen float32 to float64, against the spec.
            scaled = _without_wrapping(np.multiply, array, self.scale, source_name)
            return _without_wrapping(np.add, scaled, self.shift, source_name)
        if np.any(self.shift):
            raise ValueError(f"A shift would make the sparse source {source_name!r} dense.")
        return _without_wrapping(
            lambda rows, scale: rows.multiply(scale).tocsr(), source_data, self.scale, source_name
        )

    def _source_spec(self, spec: SourceSpec, name: str) -> SourceSpec:
        if spec.sparse:
            return replace(spec, dtype=None).with_names(var_names=spec.var_names)
        dtype = None
        if isinstance(spec.dtype, np.dtype):
            # An empty axis in front lets NumPy name the dtype with nothing to compute.
            rank = max(np.ndim(self.scale), np.ndim(self.shift))
            dtype = (np.empty((0,) + (1,) * rank, spec.dtype) * self.scale + self.shift).dtype
        factors = np.broadcast_shapes(np.shape(self.scale), np.shape(self.shift))
        if not factors:
            return replace(spec, dtype=dtype).with_names(var_names=spec.var_names)
        if spec.shape is None or len(factors) > len(spec.shape):
            return SourceSpec(dtype)
        padded = (1,) * (len(spec.shape) - len(factors)) + factors
        shape = tuple(own if new == 1 else new for own, new in zip(spec.shape, padded, strict=True))
        var_names = spec.var_names if shape[-1] == spec.shape[-1] else None
        return replace(spec, dtype=dtype, shape=shape).with_names(var_names=var_names)


class Flatten(SourcewiseTransformer):
    """Make each example a vector.

    Parameters
    ----------
    data_stream, **kwargs
        As for `SourcewiseTransformer`; ``which_sources`` chooses the sources.
    """

    stateless = True
    is_rowwise = True

    def __init__(self, data_stream: AbstractDataStream, **kwargs: Any) -> None:
        super().__init__(data_stream, **kwargs)

    def transform_source_example(self, source_example: Any, source_name: str) -> Any:
        if type(source_example) is not np.ndarray and is_sparse(source_example):
            return source_example
        return _example_array(self, source_example, source_name).flatten()

    def transform_source_batch(self, source_batch: Any, source_name: str) -> Any:
        if is_sparse(source_batch):
            return source_batch
        if isinstance(source_batch, list | tuple) and source_batch:
            source_batch = stack(source_batch)
        batch = to_numpy(source_batch)
        if is_object_array(batch) and batch.ndim == 1:
            return object_array([self.transform_source_example(e, source_name) for e in batch])
        return batch.reshape(len(batch), math.prod(batch.shape[1:]))

    def _source_spec(self, spec: SourceSpec, name: str) -> SourceSpec:
        sizes: Any = spec.shape
        shape: Shape = (math.prod(sizes) if is_fixed(spec.shape) else None,)
        labels = None if spec.axis_labels is None else ("feature",)
        if isinstance(spec.dtype, type):
            return SourceSpec(axis_labels=labels)
        # With no size known, (None,) would declare the source ragged, which it may not be.
        flat = replace(spec, shape=None if spec.shape is None else shape, axis_labels=labels)
        return flat.with_names(spec.categories, spec.var_names if shape == spec.shape else None)

    def _passed_labels(self, labels: Labels) -> Labels:
        def flat(axes: Any) -> Any:
            return axes if axes is None else (*axes[: self.stage_is_batched], "feature")

        chosen: Mapping[str, Any] = {n: flat(labels[n]) for n in self.which_sources if n in labels}
        return {**labels, **chosen}
