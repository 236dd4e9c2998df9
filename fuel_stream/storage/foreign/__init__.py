"""Arrays that other libraries wrote, behind one lazy, picklable interface."""

from fuel_stream.storage.foreign.base import ForeignArray
from fuel_stream.storage.foreign.hdf5 import HDF5Array
from fuel_stream.storage.foreign.hdf5_file import HDF5File
from fuel_stream.storage.foreign.wrapping import wrap

__all__ = ["ForeignArray", "HDF5Array", "HDF5File", "wrap"]
