"""The parts of a virtual HDF5 dataset. libhdf5 gives the fill value for one it cannot open."""

import os
from typing import Any

import numpy as np

from fuel_stream.core.open_files import make_room
from fuel_stream.exceptions import CorruptStoreError


class VirtualParts:
    """Checks each part once, before the first read of its rows; one with no bounds, before any."""

    def __init__(self, dataset: Any) -> None:
        self._dataset, self._layout = dataset, dataset.id.get_create_plist()
        count = self._layout.get_virtual_count()
        self._corners = [self._corners_of(part) for part in range(count)]
        rows = [(low[0], high[0]) if low else (-np.inf, np.inf) for low, high in self._corners]
        self._firsts, self._lasts = np.array(rows, float).reshape(-1, 2).T
        self._is_unchecked = np.ones(count, bool)

    def _corners_of(self, part: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Give the first and the last place that a part fills, or () if it has no bounds."""
        low, high = _bounds(self._layout.get_virtual_vspace(part))
        return (low, high) if _is_inside(high, self._dataset.shape) else ((), ())

    def check(self, key: Any = ...) -> None:
        """Raise if a part is missing between the first and the last row that `key` selects."""
        if not self._is_unchecked.any():
            return
        first, last = _span(key, self._dataset.shape)
        is_due = self._is_unchecked & (self._firsts <= last) & (self._lasts >= first)
        for part in np.flatnonzero(is_due).tolist():
            # Only closing the virtual dataset's own file closes the parts that libhdf5 holds.
            make_room(keep=0)
            self._check_part(part)
            if low := self._corners[part][0]:
                # Reading makes libhdf5 hold the part open, so that it cannot go missing later.
                self._dataset[low]
            self._is_unchecked[part] = False

    def _check_part(self, part: int) -> None:
        import h5py

        names = self._layout.get_virtual_filename(part), self._layout.get_virtual_dsetname(part)
        # A name with %b stands for as many parts as there are.
        if any("%b" in name.replace("%%", "") for name in names):
            return
        file_name, name = (name.replace("%%", "%") for name in names)
        file = self._dataset.file
        try:
            if file_name != ".":
                # With the same flags as libhdf5 uses, this fails only where it would.
                path, access = os.fsencode(self._find(file_name)), file.id.get_access_plist()
                file = h5py.File(h5py.h5f.open(path, file.id.get_intent(), access))
            source = file[name]
            # libhdf5 would read on into whatever follows in the file.
            if self._corners[part][0] and not _is_inside(self._last_taken(part), source.shape):
                raise ValueError(f"it has shrunk to the shape {source.shape}")
        except (OSError, KeyError, ValueError) as error:
            raise CorruptStoreError(
                f"The virtual dataset {self._dataset.name} in {self._dataset.file.filename} has a "
                f"part, {name} in {file_name}, that cannot be read: {error}. Put it back, or "
                "name its folder in HDF5_VDS_PREFIX."
            ) from error
        if source.is_virtual:
            VirtualParts(source).check()

    def _last_taken(self, part: int) -> tuple[int, ...]:
        import h5py

        space = self._layout.get_virtual_srcspace(part)
        return () if space.get_select_type() == h5py.h5s.SEL_ALL else _bounds(space)[1]

    def _find(self, name: str) -> str:
        """Look for a part's file in the places that the HDF5 manual lists, in their order."""
        own = self._dataset.file.filename
        prefix = os.fsdecode(self._dataset.id.get_access_plist().get_virtual_prefix())
        folders = [*os.environ.get("HDF5_VDS_PREFIX", "").split(os.pathsep), prefix]
        folders = [*filter(None, folders), os.path.dirname(own), ""]
        folders.append(os.path.dirname(os.path.realpath(own)))
        paths, relative = ([name], os.path.basename(name)) if os.path.isabs(name) else ([], name)
        for path in (*paths, *(os.path.join(folder, relative) for folder in folders)):
            if os.path.exists(path):
                return path
        raise FileNotFoundError("there is no such file")


def _bounds(space: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    try:
        low, high = space.get_select_bounds()
    except (RuntimeError, TypeError, ValueError):
        return (), ()
    return low, high


def _is_inside(place: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    return all(0 <= index < size for index, size in zip(place, shape, strict=False))


def _span(key: Any, shape: tuple[int, ...]) -> tuple[float, float]:
    """Give the first and the last row that a key selects."""
    rows = key[0] if isinstance(key, tuple) and key else key
    if shape and isinstance(rows, slice):
        rows = range(shape[0])[rows]
        return (rows[0], rows[-1]) if rows else (0, -1)
    if (rows := np.asarray(rows)).dtype.kind in "iu" and rows.size and rows.min() >= 0:
        return rows.min(), rows.max()
    return 0, np.inf
