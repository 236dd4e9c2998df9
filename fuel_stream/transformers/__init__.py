"""What happens to data on its way from a dataset."""

from fuel_stream.transformers.arrays import Normalize, OneHot, Transpose
from fuel_stream.transformers.base import AgnosticTransformer, Transformer
from fuel_stream.transformers.batching import Batch, Unpack
from fuel_stream.transformers.cache import Cache
from fuel_stream.transformers.combining import Concatenate, Mix, Repeat, Take
from fuel_stream.transformers.elementwise import Cast, Flatten, ScaleAndShift
from fuel_stream.transformers.filtering import Filter
from fuel_stream.transformers.flat_mapping import FlatMapping
from fuel_stream.transformers.floats import ForceFloatX
from fuel_stream.transformers.joining import Merge
from fuel_stream.transformers.mapping import Mapping
from fuel_stream.transformers.padding import Padding
from fuel_stream.transformers.parallel import MultiProcessing, Parallel, Prefetch
from fuel_stream.transformers.random_mapping import RandomMapping
from fuel_stream.transformers.shuffling import Shuffle
from fuel_stream.transformers.skipping import SkipErrors
from fuel_stream.transformers.sorting import Bucket, SortMapping
from fuel_stream.transformers.sources import FilterSources, Rename
from fuel_stream.transformers.sourcewise import (
    AgnosticSourcewiseTransformer,
    ElementwiseTransformer,
    ExpectsAxisLabels,
    SourcewiseTransformer,
)
from fuel_stream.transformers.sourcewise_mapping import SourcewiseMapping

__all__ = [
    "AgnosticSourcewiseTransformer",
    "AgnosticTransformer",
    "Batch",
    "Bucket",
    "Cache",
    "Cast",
    "Concatenate",
    "ElementwiseTransformer",
    "ExpectsAxisLabels",
    "Filter",
    "FilterSources",
    "FlatMapping",
    "Flatten",
    "ForceFloatX",
    "Mapping",
    "Merge",
    "Mix",
    "MultiProcessing",
    "Normalize",
    "OneHot",
    "Padding",
    "Parallel",
    "Prefetch",
    "RandomMapping",
    "Rename",
    "Repeat",
    "ScaleAndShift",
    "Shuffle",
    "SkipErrors",
    "SortMapping",
    "SourcewiseMapping",
    "SourcewiseTransformer",
    "Take",
    "Transformer",
    "Transpose",
    "Unpack",
]
