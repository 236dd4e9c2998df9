"""Other people's formats. Their arrays are lazy, picklable `Rows`."""

from fuel_stream.readers.base import ForeignArray
from fuel_stream.readers.hdf5 import HDF5Array
from fuel_stream.readers.hdf5_file import HDF5File
from fuel_stream.readers.wrapping import wrap

__all__ = ["ForeignArray", "HDF5Array", "HDF5File", "wrap"]
