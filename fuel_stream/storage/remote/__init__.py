"""Zarr stores in object storage, and on web servers."""
