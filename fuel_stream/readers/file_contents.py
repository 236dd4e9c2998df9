"""Whole files, as an array of bytes objects."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fuel_stream.core.declarations import LEFT_OUT
from fuel_stream.core.rows import RowNumbers, row_array
from fuel_stream.core.spec import UNKNOWN, SourceSpec
from fuel_stream.core.values import Array, object_array
from fuel_stream.fingerprint.hooks import InputFiles
from fuel_stream.readers.base import ForeignArray


class FileContents(ForeignArray):
    """Row i is the content of file i; or None, if that is missing and `is_optional`."""

    def __init__(self, paths: Sequence[str], *, is_optional: bool = False) -> None:
        self.paths, self.is_optional = tuple(paths), is_optional
        self.shape, self.dtype = (len(self.paths),), np.dtype(object)

    def take(self, rows: RowNumbers, out: Array | None = None) -> Array:
        return object_array([self._content(self.paths[row]) for row in row_array(rows).tolist()])

    def select(self, rows: range | Array) -> "FileContents":
        return FileContents([self.paths[row] for row in rows], is_optional=self.is_optional)

    def example_spec(self) -> SourceSpec:
        return UNKNOWN if self.is_optional else SourceSpec(bytes, ())

    def _fingerprint(self) -> dict[str, Any]:
        return {"files": InputFiles(self.paths), "optional": self.is_optional or LEFT_OUT}

    def _content(self, path: str) -> bytes | None:
        try:
            with open(path, "rb", buffering=0) as file:
                return file.readall()
        except FileNotFoundError as error:
            if self.is_optional:
                return None
            if not path:
                error.add_note("The row names no file. To get None for it, pass optional=.")
            raise
