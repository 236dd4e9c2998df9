"""A file's array, held in memory."""

from functools import cached_property
from typing import Any

from fuel_stream.core.rows import RowNumbers, Rows, row_array
from fuel_stream.core.spec import SourceSpec
from fuel_stream.core.values import Array
from fuel_stream.fingerprint import describe
from fuel_stream.fingerprint.snapshot import check_before_saving, stamps
from fuel_stream.readers.base import ForeignArray, copy_rows


class LoadedArray(ForeignArray):
    """Reads all of another array on first use, and still pickles as that array does."""

    def __init__(self, array: Rows) -> None:
        self._array = array
        # Of the files, when they were read.
        self._stamps: dict[str, bytes] = {}
        self.shape, self.dtype, self.axis_labels = array.shape, array.dtype, array.axis_labels

    @cached_property
    def native(self) -> Any:
        paths = [path for paths in describe(self._array, files=False).files for path in paths]
        self._stamps = dict(zip(paths, stamps(paths), strict=True))
        return self._array[:]

    def take(self, rows: RowNumbers, out: Array | None = None) -> Any:
        return copy_rows(self.native, row_array(rows))

    def example_spec(self) -> SourceSpec:
        return self._array.example_spec()

    def __reduce__(self) -> tuple[Any, ...]:
        return LoadedArray, (self._array,)

    def _is_current(self, path: str) -> bool:
        # While the file is as it was, values that differ from it are the user's own edits.
        if stamps([path]) == [self._stamps[path]]:
            return True
        return describe(self._array[:]).facts == describe(self.native).facts

    def _fingerprint(self) -> dict[str, Any]:
        values = self.native
        check_before_saving(self, list(self._stamps), self._is_current)
        return {"array": self._array, "values": values}
