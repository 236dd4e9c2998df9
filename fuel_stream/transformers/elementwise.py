"""Transformers that change an array's values, dtype or shape."""

import math
from collections.abc import Mapping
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


class Cast(ElementwiseTransformer):
    """Convert sources to a dtype.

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
            return source_data.astype(self.dtype, copy=False)
        if is_sparse(source_data):
            return source_data.astype(self.dtype)
        return to_numpy(source_data, self.dtype)

    def _source_spec(self, spec: SourceSpec, name: str) -> SourceSpec:
        is_numeric = not isinstance(SourceSpec(self.dtype).dtype, type)
        if not is_numeric:
            return UNKNOWN
        categories = spec.categories if can_hold(self.dtype, len(spec.categories or ())) else None
        return replace(spec, dtype=self.dtype).named(categories, spec.var_names)


class ScaleAndShift(ElementwiseTransformer):
    """Compute ``value * scale + shift``, by NumPy's rules for dtypes and broadcasting.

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
            if is_masked(array):
                # Its own operators would widen float32 to float64, against the spec.
                return np.add(np.multiply(array, self.scale), self.shift)
            return array * self.scale + self.shift
        if np.any(self.shift):
            raise ValueError(f"A shift would make the sparse source {source_name!r} dense.")
        return source_data.multiply(self.scale).tocsr()

    def _source_spec(self, spec: SourceSpec, name: str) -> SourceSpec:
        if spec.sparse:
            return replace(spec, dtype=None).named(var_names=spec.var_names)
        dtype = None
        if isinstance(spec.dtype, np.dtype):
            # An empty axis in front lets NumPy name the dtype with nothing to compute.
            rank = max(np.ndim(self.scale), np.ndim(self.shift))
            dtype = (np.empty((0,) + (1,) * rank, spec.dtype) * self.scale + self.shift).dtype
        factors = np.broadcast_shapes(np.shape(self.scale), np.shape(self.shift))
        if not factors:
            return replace(spec, dtype=dtype).named(var_names=spec.var_names)
        if spec.shape is None or len(factors) > len(spec.shape):
            return SourceSpec(dtype)
        padded = (1,) * (len(spec.shape) - len(factors)) + factors
        shape = tuple(own if new == 1 else new for own, new in zip(spec.shape, padded, strict=True))
        var_names = spec.var_names if shape[-1] == spec.shape[-1] else None
        return replace(spec, dtype=dtype, shape=shape).named(var_names=var_names)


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
        return flat.named(spec.categories, spec.var_names if shape == spec.shape else None)

    def _passed_labels(self, labels: Labels) -> Labels:
        def flat(axes: Any) -> Any:
            return axes if axes is None else (*axes[: self.stage_is_batched], "feature")

        chosen: Mapping[str, Any] = {n: flat(labels[n]) for n in self.which_sources if n in labels}
        return {**labels, **chosen}
