"""Driving a stream into a store."""

from fuel_stream.preprocess.api import preprocess_dataset
from fuel_stream.preprocess.preshuffle import preshuffle

__all__ = ["preprocess_dataset", "preshuffle"]
