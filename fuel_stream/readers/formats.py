"""Tells a file that was given to the wrong reader, so that the error can name the right one."""

import re

HEAD_BYTES = 512

_FORMATS = {
    rb"(?s).{257}ustar(\x0000|  \0)": "a tar archive. Read it with TarDataset, or extract it",
    rb"PK\x03\x04": "a zip archive. Extract it first, or for an .npz file use "
    "IndexableDataset(dict(numpy.load(path)))",
    rb"PAR1\x15": "a Parquet file. Read it with ParquetDataset",
    rb"\x89HDF": "an HDF5 file that preprocess_dataset did not write. Use H5PYDataset if it has "
    "Fuel's layout, or else IndexableDataset over its h5py datasets",
}


def binary_format(head: bytes) -> str | None:
    """Say what a file is and how to read it, if its first bytes tell."""
    return next((what for mark, what in _FORMATS.items() if re.match(mark, head)), None)


def refuse_binary_format(path: str, head: bytes) -> None:
    if what := binary_format(head):
        raise ValueError(f"{path} is {what}.")
