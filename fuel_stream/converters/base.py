"""Arrays in memory, into a file that `H5PYDataset` reads."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fuel_stream.core.values import Array
from fuel_stream.readers.splits import create_split_array

__all__ = ["fill_hdf5_file"]


def fill_hdf5_file(h5file: Any, data: Iterable[Sequence[Any]]) -> None:
    """Write a dataset for each source, and the table of splits.

    Parameters
    ----------
    h5file
        An `h5py.File` that is open for writing.
    data
        Tuples of ``(split, source, array)``, each with an optional comment as a fourth part.

    Raises
    ------
    ValueError
        If a split's sources differ in length, or a source's splits in dtype or example shape.
        Nothing has then been written.
    """
    sources: dict[str, dict[str, Array]] = {}
    splits: dict[str, dict[str, tuple[Any, ...]]] = {}
    for split, source, values, *comment in data:
        parts = sources.setdefault(source, {})
        if split in parts:
            raise ValueError(f"Source {source!r} is given twice for the split {split!r}.")
        start = sum(map(len, parts.values()))
        parts[split] = array = _storable(values, f"Source {source!r} of the split {split!r}")
        splits.setdefault(split, {})[source] = (start, start + len(array), None, *comment)
    for split, entries in splits.items():
        lengths = {source: len(sources[source][split]) for source in entries}
        if len(set(lengths.values())) > 1:
            raise ValueError(f"The sources of the split {split!r} differ in length: {lengths}.")
    for source, parts in sources.items():
        kinds = {split: f"{array.dtype} {array.shape[1:]}" for split, array in parts.items()}
        if len(set(kinds.values())) > 1:
            raise ValueError(f"Source {source!r} needs one dtype and example shape, not {kinds}.")
        if source in h5file:
            raise ValueError(f"{h5file.filename} already has {source!r}. Write to a new file.")

    table = create_split_array(splits)
    for source, parts in sources.items():
        first = next(iter(parts.values()))
        shape = (sum(map(len, parts.values())), *first.shape[1:])
        dataset = h5file.create_dataset(source, shape, first.dtype)
        for split, array in parts.items():
            dataset[slice(*splits[split][source][:2])] = array
    h5file.attrs["split"] = table


def _storable(values: Any, where: str) -> Array:
    import h5py

    array = np.asarray(values)
    if not array.ndim:
        raise ValueError(f"{where} must be an array with a row for each example.")
    try:
        if np.ma.is_masked(values):
            raise TypeError("The mask would be lost.")
        h5py.h5t.py_create(array.dtype, logical=True)
    except TypeError as error:
        raise ValueError(
            f"{where}, of dtype {array.dtype}, does not fit in a plain HDF5 dataset: {error} "
            "preprocess_dataset saves text, ragged arrays and other objects."
        ) from error
    return array
