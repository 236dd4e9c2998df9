"""A file's array, held in memory."""

from functools import cached_property
from typing import Any

from fuel_stream.core.rows import RowNumbers, Rows, row_array
from fuel_stream.core.spec import SourceSpec
from fuel_stream.core.values import Array
from fuel_stream.readers.base import ForeignArray, copy_rows


class LoadedArray(ForeignArray):
    """Reads all of another array on first use, and still pickles as that array does."""

    def __init__(self, array: Rows) -> None:
        self._array = array
        self.shape, self.dtype, self.axis_labels = array.shape, array.dtype, array.axis_labels

    @cached_property
    def native(self) -> Any:
        return self._array[:]

    def take(self, rows: RowNumbers, out: Array | None = None) -> Any:
        return copy_rows(self.native, row_array(rows))

    def example_spec(self) -> SourceSpec:
        return self._array.example_spec()

    def __reduce__(self) -> tuple[Any, ...]:
        return LoadedArray, (self._array,)

    def _fingerprint(self) -> dict[str, Any]:
        return {"array": self._array, "values": self.native}
