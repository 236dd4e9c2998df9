"""Bringing floating-point arrays to the configured precision."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fuel_stream.config_parser import config
from fuel_stream.core.labels import Labels
from fuel_stream.core.spec import SourceSpec
from fuel_stream.core.values import is_object_array, is_sparse, leaf_types, object_array
from fuel_stream.streams import AbstractDataStream
from fuel_stream.streams.stage import stages
from fuel_stream.transformers.sourcewise import AgnosticSourcewiseTransformer

_EXAMPLES_SAMPLED = 100


def resolve_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    return np.dtype(config.floatX if isinstance(dtype, str) and dtype == "floatX" else dtype)


class ForceFloatX(AgnosticSourcewiseTransformer):
    """Convert NumPy floats to ``config.floatX``, also within a ragged batch.

    Everything else passes untouched, Python's own floats included: `Cast` converts those.

    Parameters
    ----------
    data_stream, **kwargs
        As for `SourcewiseTransformer`; ``which_sources`` chooses the sources.
    """

    stateless = True

    def __init__(self, data_stream: AbstractDataStream, **kwargs: Any) -> None:
        super().__init__(data_stream, **kwargs)
        self.dtype = resolve_dtype("floatX")

    def _fingerprint(self) -> dict[str, Any]:
        return super()._fingerprint() | {"dtype": self.dtype}

    def transform_any_source(self, source_data: Any, source_name: str) -> Any:
        if type(source_data) in (list, tuple):
            return type(source_data)(self.transform_any_source(v, source_name) for v in source_data)
        if is_object_array(source_data) and source_data.ndim == 1:
            return object_array([self.transform_any_source(v, source_name) for v in source_data])
        is_numpy = isinstance(source_data, np.ndarray | np.generic) or is_sparse(source_data)
        if is_numpy and source_data.dtype.kind == "f" and source_data.dtype != self.dtype:
            return source_data.astype(self.dtype)
        return source_data

    def _source_spec(self, spec: SourceSpec, name: str) -> SourceSpec:
        if not isinstance(spec.dtype, np.dtype) or spec.dtype.kind != "f":
            return spec
        # A spec calls Python's floats float64 too, and those would not be converted.
        is_unsure = spec.dtype == np.float64 != self.dtype and _reads_python_floats(self)
        cast = replace(spec, dtype=None if is_unsure else self.dtype)
        return cast.with_names(spec.categories, spec.var_names)

    def _passed_labels(self, labels: Labels) -> Labels:
        return labels


def _reads_python_floats(stream: AbstractDataStream) -> bool:
    datasets = [getattr(stage, "dataset", None) for stage in stages(stream)]
    return any(
        float in leaf_types(list(column[:_EXAMPLES_SAMPLED]))
        for dataset in datasets
        for column in getattr(dataset, "iterables", None) or getattr(dataset, "indexables", ())
        if type(column) in (list, tuple) or is_object_array(column)
    )
