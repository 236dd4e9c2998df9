"""Driving a stream into a store."""

from fuel_stream.preprocess.api import preprocess_dataset

__all__ = ["preprocess_dataset"]
