"""Compose a data stream, save it to a standard file once, replay it at memory-map speed."""

from fuel_stream import _compat as _compat
from fuel_stream.config_parser import config
from fuel_stream.datasets.preprocessed import PreprocessedDataset
from fuel_stream.preprocess import preprocess_dataset, preshuffle
from fuel_stream.spec import SourceSpec

__version__ = "0.1.0"

__all__ = ["PreprocessedDataset", "SourceSpec", "config", "preprocess_dataset", "preshuffle"]
