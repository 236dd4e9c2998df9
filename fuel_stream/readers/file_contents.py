"""Whole files, as an array of bytes objects."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fuel_stream.core.rows import RowNumbers, row_array
from fuel_stream.core.spec import SourceSpec
from fuel_stream.core.values import Array, object_array
from fuel_stream.fingerprint.hooks import InputFiles
from fuel_stream.readers.base import ForeignArray


class FileContents(ForeignArray):
    """Row i is the content of file i."""

    def __init__(self, paths: Sequence[str]) -> None:
        self.paths = tuple(paths)
        self.shape, self.dtype = (len(self.paths),), np.dtype(object)

    def take(self, rows: RowNumbers, out: Array | None = None) -> Array:
        return object_array([_content(self.paths[row]) for row in row_array(rows).tolist()])

    def select(self, rows: range | Array) -> "FileContents":
        return FileContents([self.paths[row] for row in rows])

    def example_spec(self) -> SourceSpec:
        return SourceSpec(bytes, ())

    def _fingerprint(self) -> dict[str, Any]:
        return {"files": InputFiles(self.paths)}


def _content(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()
