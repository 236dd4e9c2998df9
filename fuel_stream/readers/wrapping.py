"""Recognise an array by its library, without importing any."""

from typing import Any

import numpy as np

from fuel_stream.core.compat import is_instance
from fuel_stream.core.values import mapped_root
from fuel_stream.readers.hdf5 import HDF5Array
from fuel_stream.readers.hdf5_file import HDF5File
from fuel_stream.readers.memmap import MappedArray
from fuel_stream.readers.pandas import PandasArray
from fuel_stream.readers.zarr import ZarrArray


def wrap(value: Any) -> Any:
    """Give a `ForeignArray` for an h5py, zarr, memory-mapped or pandas array; else `value`."""
    if type(value) in (np.ndarray, np.memmap):
        return value if mapped_root(value) is None else MappedArray(value)
    if is_instance(value, "h5py", "Dataset"):
        if not value:
            raise ValueError("The h5py dataset's file is closed. Pass it while the file is open.")
        return HDF5Array(HDF5File(value.file), value.name)
    if is_instance(value, "zarr", "Array"):
        return ZarrArray(value)
    if is_instance(value, "pandas", "Series", "Index", "DataFrame"):
        return PandasArray(value)
    return value
