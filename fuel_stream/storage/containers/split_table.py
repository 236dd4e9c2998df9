"""The ``split`` attribute of an HDF5 file in Fuel's layout."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fuel_stream.core.values import Array

_FIELDS = ("split", "source", "start", "stop", "indices", "available", "comment")


def split_table(entries: Iterable[Sequence[Any]]) -> Array:
    """Lay out rows that have the table's fields, with names as bytes."""
    import h5py

    rows = [
        (*place, indices or h5py.Reference(), available, (comment or ".").encode())
        for *place, indices, available, comment in entries
    ]
    split_type, source_type, comment_type = (
        f"S{max(1, *(len(row[field]) for row in rows))}" for field in (0, 1, -1)
    )
    types = (split_type, source_type, "<i8", "<i8", h5py.ref_dtype, "?", comment_type)
    return np.array(rows, list(zip(_FIELDS, types, strict=True)))
