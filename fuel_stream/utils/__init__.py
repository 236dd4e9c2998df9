"""Fuel's helpers for writing datasets."""

from fuel_stream.utils.data_path import find_in_data_path
from fuel_stream.utils.pickling import do_not_pickle_attributes
from fuel_stream.utils.subset import Subset

__all__ = ["Subset", "do_not_pickle_attributes", "find_in_data_path"]
