"""A pandas column or table, read by position whatever its index."""

import sys
from collections.abc import Iterable
from dataclasses import replace
from datetime import time
from functools import cached_property
from typing import Any

import numpy as np

from fuel_stream.core.compat import is_instance
from fuel_stream.core.copying import copied
from fuel_stream.core.keys import as_named, name_keys, number_keys, scrambled
from fuel_stream.core.rows import RowNumbers, Rows, row_array
from fuel_stream.core.spec import SourceSpec, common_timezone, spec_of_examples
from fuel_stream.core.values import Array
from fuel_stream.readers.base import ForeignArray


class PandasArray(ForeignArray):
    """Converts only the rows that are asked for, always to the same dtype."""

    def __init__(self, data: Any) -> None:
        self._data, self.shape = data, data.shape
        columns = [data] if data.ndim == 1 else [column for _, column in data.items()]
        dtypes = {_numpy_dtype(column) for column in columns}
        if len(dtypes) != 1:
            raise ValueError(
                f"A DataFrame that is one source needs one dtype, but this has "
                f"{sorted(map(str, dtypes))}. Cast it with astype, or make each column a source."
            )
        (self.dtype,) = dtypes
        self._timezone = (
            common_timezone(map(_time_spec, columns)) if self.dtype.kind == "M" else None
        )
        # Other columns have the values of revision 1, so their stores stay current.
        extended = [
            c for c in columns if not isinstance(c.dtype, np.dtype) and c.dtype != "category"
        ]
        self._is_revised = self.dtype.kind in "fmM" and any(
            self.dtype.kind != "f" or column.hasnans for column in extended
        )

    def _fingerprint(self) -> dict[str, Any]:
        return super()._fingerprint() | {"revision": 2 if self._is_revised else None}

    @property
    def native(self) -> Any:
        return self._data

    def take(self, rows: RowNumbers, out: Array | None = None) -> Any:
        data, rows = self._data, row_array(rows)
        if data.ndim == 1 and isinstance(data.dtype, np.dtype):
            batch = data.to_numpy()[rows]
            return copied(batch, shares=True) if self.dtype.kind == "O" else batch
        if self._is_revised:
            some, gap = data.take(rows), np.array(None, self.dtype)[()]
            columns = [some] if data.ndim == 1 else [column for _, column in some.items()]
            arrays = [column.to_numpy(self.dtype, na_value=gap) for column in columns]
            return np.stack(arrays, 1).reshape(some.shape)
        # to_numpy alone would pass categories that have gaps through floats.
        return data.take(rows).astype(self.dtype).to_numpy(copy=True)

    def region(self, key: tuple[Any, ...]) -> Any:
        return Rows.region(self, key)

    def example_spec(self) -> SourceSpec:
        if self.dtype.kind != "O" or self.ndim != 1:
            return replace(super().example_spec(), timezone=self._timezone)
        column = self._data
        if column.dtype == object:
            return spec_of_examples(column.to_numpy())
        if column.hasnans:
            return SourceSpec(object)
        return spec_of_examples(self.take(np.arange(min(1, len(self)))))


class TableIndex:
    """The index of a pandas table, which tells its rows apart after filtering and sorting."""

    def __init__(self, index: Any) -> None:
        self._index = index

    @classmethod
    def of(cls, columns: Iterable[Any], rows: slice) -> "TableIndex | None":
        own = (c for c in columns if is_instance(c, "pandas", "Series", "DataFrame"))
        return next((cls(column.index[rows]) for column in own), None)

    def __len__(self) -> int:
        return len(self._index)

    @cached_property
    def keys(self) -> Array:
        index = self._index
        are_numbers = index.dtype.kind in "iu" and not (index.hasnans or (index < 0).any())
        keys = number_keys(index.to_numpy()) if are_numbers else name_keys(map(str, index))
        if index.is_unique:
            return keys
        # Tables that have been concatenated repeat their numbers.
        repeats = sys.modules["pandas"].Series(keys).groupby(keys).cumcount().to_numpy()
        return np.where(repeats, as_named(scrambled(keys + scrambled(number_keys(repeats)))), keys)


def _numpy_dtype(column: Any) -> np.dtype[Any]:
    dtype = column.dtype
    if isinstance(dtype, np.dtype):
        return dtype
    if dtype.name == "category":
        plain = _numpy_dtype(dtype.categories)
        return np.dtype(object) if column.hasnans or _zone(dtype.categories) else plain
    plain = np.dtype(getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", object)))
    if dtype.kind == "M" and hasattr(dtype, "tz"):
        plain = dtype.base
    # NumPy would turn a missing integer into NaN, and the others into floats.
    kinds = "fmM" if column.hasnans else "biufcmM"
    return plain if plain.kind in kinds and dtype.kind != "O" else np.dtype(object)


def _zone(column: Any) -> Any:
    return getattr(getattr(column.dtype, "pyarrow_dtype", column.dtype), "tz", None)


def _time_spec(column: Any) -> SourceSpec:
    """Describe a column of times by its zone, named as Arrow names it."""
    zone = _zone(column)
    if not isinstance(zone, str | None):
        # zoneinfo calls the name its key, and pytz its zone. Others are a fixed offset, or rules.
        name = getattr(zone, "key", None) or getattr(zone, "zone", None)
        zone = name or (time(tzinfo=zone).isoformat()[8:] if zone.utcoffset(None) else "UTC")
    return SourceSpec("M8", timezone=zone)
