"""Write files in Fuel's HDF5 layout."""

from fuel_stream.converters.base import fill_hdf5_file

__all__ = ["fill_hdf5_file"]
