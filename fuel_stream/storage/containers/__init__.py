"""The three formats. A container only places blocks, and says where they are."""

import pkgutil

from fuel_stream.storage.writing.container import Container

# Each is imported on first use, since h5py is slow to load.
_CLASSES = {"hdf5": "Hdf5Container", "zarr": "ZarrContainer", "records": "RecordsContainer"}


def container_for(format: str) -> Container:
    """Return the container that builds a format on this machine."""
    container: Container = pkgutil.resolve_name(f"{__name__}.{format}:{_CLASSES[format]}")()
    return container
