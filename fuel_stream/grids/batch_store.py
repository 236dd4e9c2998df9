"""xarray batches in a store: one row for each batch, and one source for each variable.

A variable of numbers is stored as it is. One whose dimensions may change from batch to batch is
stored flat, and any other as JSON. A last source lists each batch's variables with their sizes.
"""

import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from fuel_stream.core.compat import require
from fuel_stream.core.spec import SourceSpec
from fuel_stream.core.values import Item
from fuel_stream.datasets import PreprocessedDataset
from fuel_stream.exceptions import SpecError, StoreError
from fuel_stream.grids.batch_dataset import (
    BatchDataset,
    XarrayBatches,
    fields_of,
    is_dataset,
    stacked_levels,
)
from fuel_stream.grids.tagged_json import decode, encode
from fuel_stream.preprocess import preprocess_dataset

_KEY = "xarray_batches"
_VERSION = 1
_SIZES = "__sizes__"


class BatchRows(BatchDataset):
    """The batches in the form in which they are stored, and the `schema` that rebuilds them."""

    _public_name = "BatchGenerator.to_zarr"

    def __init__(self, generator: XarrayBatches) -> None:
        super().__init__(generator)
        self.sources = self.provides_sources

    def _describe(self, first: Any, last: Any) -> dict[str, SourceSpec]:
        # Sorted, because xarray may list a file's variables in another order each time it opens
        # the file, and that must not keep a save from resuming.
        spec = dict(sorted(super()._describe(first, last).items()))
        fields, variables = fields_of(first), {}
        if _SIZES in spec:
            raise SpecError(f"The name {_SIZES!r} is reserved. Rename that variable.")
        for source in spec:
            name, variable, is_coord = fields[source]
            if not isinstance(variable.dtype, np.dtype) and variable.dtype.type is not str:
                raise SpecError(
                    f"Variable {name!r} has the pandas dtype {variable.dtype}, which cannot be "
                    "saved to zarr. Convert it to a NumPy dtype."
                )
            form = "plain"
            if spec[source].dtype is None:
                form, spec[source] = "json", SourceSpec(str, ())
            elif spec[source].shape is None:
                form, spec[source] = "flat", SourceSpec(variable.dtype, (None,))
            variables[source] = {
                "name": encode(name, "A name"),
                "attrs": encode(variable.attrs, f"An attribute of {name!r}"),
                "is_coord": is_coord,
                "is_index": is_coord and name in first.xindexes,
                "form": form,
            }
        self.schema: dict[str, Any] = {
            "variables": variables,
            "stacked": encode(stacked_levels(first), "A name"),
            "attrs": encode(first.attrs, "An attribute") if is_dataset(first) else None,
        }
        return spec | {_SIZES: SourceSpec(str, ())}

    def _example(self, row: int) -> Item:
        values: dict[str, Any] = {}
        sizes = {}
        for source, field in fields_of(self.generator[row].compute()).items():
            value = np.asarray(field.variable.values)
            form = self.schema["variables"][source]["form"]
            sizes[source] = encode(field.variable.dims, "A dimension"), value.shape
            if form == "json":
                values[source] = json.dumps(encode(value, f"Variable {field.name!r}"))
            else:
                values[source] = value.ravel() if form == "flat" else value
        values[_SIZES] = json.dumps(sizes)
        return tuple([values[source] for source in self.sources])


def save_batches(
    generator: XarrayBatches,
    path: str | os.PathLike[str],
    arguments: Mapping[str, Any],
    options: Mapping[str, Any],
) -> None:
    if options.get("if_exists") == "append":
        raise ValueError("Saved batches cannot be appended to. Save the others to another path.")
    rows = BatchRows(generator)
    schema = {"version": _VERSION, "arguments": encode(arguments, "A name"), **rows.schema}
    attrs = {**(options.get("attrs") or {}), _KEY: schema}
    preprocess_dataset(rows, save_path=path, format="zarr", **{**options, "attrs": attrs})


class BatchStore:
    """Rebuilds xarray objects from the rows of a store."""

    def __init__(
        self, path: str | os.PathLike[str], storage_options: Mapping[str, Any] | None
    ) -> None:
        require("xarray", "xarray", "BatchGenerator.from_zarr")
        self.store = PreprocessedDataset(path, storage_options=storage_options)
        if _KEY not in self.store.attrs:
            raise StoreError(
                f"{path} was not saved by BatchGenerator.to_zarr. Open it with PreprocessedDataset."
            )
        self._schema = self.store.attrs[_KEY]
        if self._schema["version"] > _VERSION:
            raise StoreError(f"{path} was saved by a newer fuel_stream. Upgrade to read it.")
        self.arguments: dict[str, Any] = decode(self._schema["arguments"])

    def batch(self, number: int) -> Any:
        import xarray as xr

        row = dict(zip(self.store.sources, self.store[number], strict=True))
        data: dict[Any, Any] = {}
        coords: dict[Any, Any] = {}
        indexed = []
        for source, (dims, shape) in json.loads(row[_SIZES]).items():
            about = self._schema["variables"][source]
            name, values = decode(about["name"]), row[source]
            values = decode(json.loads(values)) if about["form"] == "json" else values
            variable = xr.Variable(decode(dims), np.reshape(values, shape), decode(about["attrs"]))
            (coords if about["is_coord"] else data)[name] = variable
            if about["is_index"]:
                indexed.append(name)
        coords = _with_indexes(coords, indexed, decode(self._schema["stacked"]))
        if self._schema["attrs"] is not None:
            return xr.Dataset(data, coords, decode(self._schema["attrs"]))
        ((name, variable),) = data.items()
        return xr.DataArray(variable, coords, name=name)


def _with_indexes(variables: dict[Any, Any], indexed: list[Any], stacked: Mapping[Any, Any]) -> Any:
    """Make coordinates that have the indexes that they were saved with, and no others."""
    import pandas as pd
    import xarray as xr
    from xarray.indexes import PandasIndex, PandasMultiIndex

    indexes: dict[Any, Any] = {}

    def add(index: Any, names: list[Any]) -> None:
        made = index.create_variables({name: variables[name] for name in names})
        variables.update(made)
        indexes.update(dict.fromkeys(made, index))

    for dim, names in stacked.items():
        # Levels keep the order in which they appear, as after `stack`, so `unstack` agrees too.
        codes, levels = zip(
            *(pd.Index(variables[n].values).factorize() for n in names), strict=True
        )
        dtypes = {name: variables[name].dtype for name in names}
        add(PandasMultiIndex(pd.MultiIndex(levels, codes, names=names), dim, dtypes), names)
    for name in indexed:
        if name not in indexes:
            add(PandasIndex.from_variables({name: variables[name]}, options={}), [name])
    return xr.Coordinates(variables, indexes)
