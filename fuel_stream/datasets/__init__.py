"""Where data comes from."""

from fuel_stream.datasets.base import Dataset
from fuel_stream.datasets.indexable import IndexableDataset
from fuel_stream.datasets.iterable import IterableDataset

__all__ = ["Dataset", "IndexableDataset", "IterableDataset"]
