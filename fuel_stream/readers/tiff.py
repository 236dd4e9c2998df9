"""One level of a TIFF or OME-TIFF file, read a tile at a time through tifffile."""

import os
import weakref
from typing import Any

import numpy as np

from fuel_stream.core.compat import is_instance, require
from fuel_stream.core.values import Array
from fuel_stream.fingerprint.hooks import InputFile
from fuel_stream.fingerprint.snapshot import check_before_saving
from fuel_stream.readers.base import ChunkedArray
from fuel_stream.readers.zarr import axis_names

_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def is_tiff(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(4) in _SIGNATURES


class TiffArray(ChunkedArray):
    """Unlike tifffile's own zarr array, it pickles as its path and is described by its files."""

    def __init__(self, path: str, series: int, level: int) -> None:
        self._path, self._series, self._level = os.path.abspath(path), series, level
        array = self._open()
        self.shape, self.dtype, self.chunks = array.shape, np.dtype(array.dtype), array.chunks
        self.axis_labels = axis_names(array)

    @classmethod
    def in_place_of(cls, array: Any) -> Any:
        """Reopen a zarr array that tifffile made of a file. Give any other value as it is."""
        store = array.store if is_instance(array, "zarr", "Array") else None
        if not is_instance(store, "tifffile.zarr", "ZarrTiffStore"):
            return array
        # The store has no public way to tell its file.
        levels = getattr(store, "_data", None)
        shown = levels[int(array.path or 0)] if levels else None
        if shown is None or shown.parent is None or not is_tiff(shown.parent.filehandle.path):
            return array
        for number, series in enumerate(shown.parent.series):
            for level, candidate in enumerate(series.levels):
                if candidate is shown:
                    own = cls(shown.parent.filehandle.path, number, level)
                    own.axis_labels = axis_names(array)
                    # Options of aszarr may have changed these.
                    is_same = (own.shape, own.native.fill_value) == (array.shape, array.fill_value)
                    return own if is_same else array
        return array

    def _open(self) -> Any:
        import zarr

        from fuel_stream.readers.tiff_store import TileStore

        file = require("tifffile", "tiff", "Reading a TIFF file in patches").TiffFile(self._path)
        try:
            series = file.series[self._series]
            if self._level >= len(series.levels):
                raise ValueError(
                    f"{self._path} has the levels 0 to {len(series.levels) - 1}, so level cannot "
                    f"be {self._level}. A dict for level leaves the images that it omits at 0."
                )
            store = TileStore(series.aszarr(level=self._level))
        except BaseException:
            file.close()
            raise
        weakref.finalize(store, file.close)
        self._file, self._array, self._pid = file, zarr.open(store, mode="r"), os.getpid()
        return self._array

    @property
    def native(self) -> Any:
        # A forked child would share the file's offset with its parent.
        if self._array is None or self._pid != os.getpid():
            array = self._open()
            self._check_unchanged(array.shape, array.dtype, self._path)
        return self._array

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_array": None, "_file": None}

    def _read_sorted(self, rows: Array) -> Any:
        return self.native.oindex[rows]

    def _opened_series(self) -> Any:
        _ = self.native
        return self._file.series[self._series]

    def pixel_sizes(self) -> list[tuple[float, str]]:
        """Give a pixel's size and its unit on each axis. Unless stated, level 0's is 1."""
        from xml.etree import ElementTree

        full, stated = self._opened_series(), {}
        if full.kind == "ome":
            images = ElementTree.fromstring(self._file.ome_metadata).findall(".//{*}Pixels")
            stated = images[self._series].attrib
        return [
            (
                float(stated.get(f"PhysicalSize{axis}", 1)) * full.sizes.get(name, size) / size,
                stated.get(f"PhysicalSize{axis}Unit", ""),
            )
            for axis, (name, size) in zip(
                full.levels[self._level].axes, full.levels[self._level].sizes.items(), strict=True
            )
        ]

    def _fingerprint(self) -> dict[str, Any]:
        check_before_saving(self, [self._path], lambda _: self._has_layout_of(self._open()))
        series, paths = self._opened_series(), {self._path}
        if series.is_multifile:
            paths |= {page.parent.filehandle.path for page in series.pages if page is not None}
        files = [InputFile(path) for path in sorted(paths)]
        return {"files": files, "series": self._series, "level": self._level}
