"""What happens to data on its way from a dataset."""

from fuel_stream.transformers.base import (
    AgnosticSourcewiseTransformer,
    AgnosticTransformer,
    ElementwiseTransformer,
    ExpectsAxisLabels,
    SourcewiseTransformer,
    Transformer,
)
from fuel_stream.transformers.batching import Batch, Unpack
from fuel_stream.transformers.elementwise import Cast, Flatten, ScaleAndShift
from fuel_stream.transformers.mapping import Filter, Mapping, SourcewiseMapping
from fuel_stream.transformers.padding import Padding
from fuel_stream.transformers.sources import FilterSources, Merge, Rename

__all__ = [
    "AgnosticSourcewiseTransformer",
    "AgnosticTransformer",
    "Batch",
    "Cast",
    "ElementwiseTransformer",
    "ExpectsAxisLabels",
    "Filter",
    "FilterSources",
    "Flatten",
    "Mapping",
    "Merge",
    "Padding",
    "Rename",
    "ScaleAndShift",
    "SourcewiseMapping",
    "SourcewiseTransformer",
    "Transformer",
    "Unpack",
]
