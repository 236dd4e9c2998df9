"""Windows of xarray data, with the arguments and results of xbatcher."""

import itertools
import operator
import os
import warnings
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fuel_stream.core.compat import require
from fuel_stream.core.values import ceil_div
from fuel_stream.datasets.base import Dataset
from fuel_stream.grids.batch_dataset import BatchDataset, describe_xarray, is_dataset
from fuel_stream.grids.batch_store import BatchStore, save_batches
from fuel_stream.grids.grid import Axis, Edge, Grid, check_choice, per_axis
from fuel_stream.grids.xarray_reader import Spans, XarrayReader, select

_ARGUMENTS = ("input_dims", "input_overlap", "batch_dims", "concat_input_dims", "edge")


class BatchGenerator:
    """A sequence of batches cut from an xarray Dataset or DataArray, each read when asked for.

    Where two or more dimensions are not in `input_dims`, a batch has them stacked into one,
    called ``sample``.

    It differs from xbatcher 0.4 in three ways. A DataArray's windows are concatenated as a
    Dataset's are, without aligning them and filling in NaN. A batch that would hold no window is
    not counted. An overlap for an unknown dimension is an error.

    Parameters
    ----------
    ds
        The data. If it is lazy, it stays so.
    input_dims
        A window's length on each dimension that a model sees.
    input_overlap
        How far neighbouring windows overlap on each dimension.
    batch_dims
        A batch's length on other dimensions, such as time. With `concat_input_dims`, naming
        one of `input_dims` sets how long a span of its windows goes into one batch.
    concat_input_dims
        Join a batch's windows along ``input_batch``, and rename each dimension ``d`` of
        `input_dims` to ``d_input``. Otherwise, each window is a batch.
    preload_batch
        Load each batch. Otherwise, batches of a Dask array are Dask arrays.
    edge
        As for `PatchDataset`. ``"drop"`` is what xbatcher does, and ``"pad"`` reflects both data
        and coordinates.
    """

    def __init__(
        self,
        ds: Any,
        input_dims: Mapping[Any, int],
        input_overlap: Mapping[Any, int] | None = None,
        batch_dims: Mapping[Any, int] | None = None,
        concat_input_dims: bool = False,
        preload_batch: bool = True,
        *,
        edge: Edge = "drop",
    ) -> None:
        xr = require("xarray", "xarray", "BatchGenerator")
        if not isinstance(ds, xr.Dataset | xr.DataArray):
            raise TypeError(
                f"BatchGenerator needs an xarray Dataset or DataArray, not a {type(ds).__name__}. "
                "PatchDataset cuts other arrays."
            )
        check_choice(edge, Edge, "edge")
        self.ds, self.edge = ds, edge
        self.input_dims = per_axis(input_dims, "input_dims", ds.sizes, 1)
        self.input_overlap = per_axis(input_overlap, "input_overlap", ds.sizes, 0)
        self.batch_dims = per_axis(batch_dims, "batch_dims", ds.sizes, 1)
        self.concat_input_dims, self.preload_batch = bool(concat_input_dims), bool(preload_batch)

        sizes = {dim: n for dim, n in self.batch_dims.items() if dim not in self.input_dims}
        self._axes = {
            dim: Axis.checked(dim, ds.sizes[dim], size, self.input_overlap.get(dim, 0), edge)
            for dim, size in (sizes | self.input_dims).items()
        }
        if unused := [dim for dim in self.input_overlap if dim not in self._axes]:
            warnings.warn(
                f"input_overlap has no effect on {unused}, which stay whole.", stacklevel=2
            )
        shared = [dim for dim in self.batch_dims if dim in self.input_dims]
        if shared and not concat_input_dims:
            warnings.warn(
                f"{shared} are in both input_dims and batch_dims. Without concat_input_dims, "
                "their batch_dims have no effect.",
                stacklevel=2,
            )
        # Each box of this grid is a batch: on each axis, the range of its windows' numbers.
        self._groups = {dim: self._grouping(dim, bool(shared)) for dim in self._axes}
        self._batches = Grid(self._groups.values())
        self._loader = XarrayReader(ds, self._locate(0)[0] if len(self) else {})

    def _grouping(self, dim: Hashable, by_span: bool) -> Axis:
        """Group the windows along one dimension into batches."""
        axis = self._axes[dim]
        count, together = axis.count, 1
        if self.concat_input_dims and dim in self.input_dims:
            if axis.is_ragged:
                raise ValueError(
                    f'With edge="partial" the last window on {dim!r} is short, so it cannot be '
                    'concatenated with the others. Use edge="shift" or edge="pad".'
                )
            span = self.batch_dims.get(dim)
            together = max(1, count) if span is None else ceil_div(span, axis.step)
        if self.concat_input_dims and by_span and self.edge == "drop" and dim in self.batch_dims:
            spans = Axis.checked(dim, axis.length, self.batch_dims[dim], 0, "drop")
            count = min(count, spans.count * together)
        return Axis(count, together, together, "partial")

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[Any]:
        return (self[number] for number in range(len(self)))

    def __getitem__(self, index: int) -> Any:
        try:
            number = range(len(self))[operator.index(index)]
        except IndexError:
            raise IndexError(f"Batch {index} is out of range: there are {len(self)}.") from None
        return self._batch(number)

    def _batch(self, number: int) -> Any:
        spans, offsets = self._locate(number)
        block = self._loader.load(spans) if self.preload_batch else select(self.ds, spans)
        return self._stack_samples(block, offsets)

    def _zero_batch(self, number: int) -> Any:
        """Give a batch with zeros for its data, which is therefore not read."""

        def zeros(variable: Any) -> Any:
            if not isinstance(variable.dtype, np.dtype):
                return variable.data  # A pandas array, which is in memory anyway.
            return np.broadcast_to(np.zeros((), variable.dtype), variable.shape)

        spans, offsets = self._locate(number)
        block = select(self.ds, spans)
        data = (
            {name: zeros(array) for name, array in block.items()}
            if is_dataset(block)
            else zeros(block)
        )
        return self._stack_samples(block.copy(deep=False, data=data), offsets)

    def _overlaps(self) -> bool:
        """Tell whether two batches may hold the same values."""
        cut = [axis for dim, axis in self._axes.items() if self._groups[dim].count > 1]
        return any(axis.step < axis.size or axis.last_overlaps for axis in cut)

    def _locate(self, number: int) -> tuple[Spans, dict[Hashable, list[int]]]:
        """Give the span that a batch's windows cover, and where each of them starts in it."""
        spans, offsets = {}, {}
        for (dim, axis), numbers in zip(self._axes.items(), self._batches.box(number), strict=True):
            bounds = [axis.bounds(window) for window in range(*numbers)]
            spans[dim] = bounds[0][0], bounds[-1][0] + axis.extent(*bounds[-1])
            offsets[dim] = [start - bounds[0][0] for start, _ in bounds]
        return spans, offsets

    def _stack_samples(self, block: Any, offsets: Mapping[Hashable, list[int]]) -> Any:
        inputs = list(self.input_dims)
        if self.concat_input_dims:
            inputs = [f"{dim}_input" for dim in inputs]
            block = self._concatenated(
                block, offsets, dict(zip(self.input_dims, inputs, strict=True))
            )
        others = [dim for dim in block.sizes if dim not in inputs]
        return block.stack(sample=others).transpose("sample", *inputs) if len(others) > 1 else block

    def _concatenated(
        self, block: Any, offsets: Mapping[Hashable, list[int]], renamed: dict[Hashable, str]
    ) -> Any:
        import xarray as xr

        # The labels differ from window to window, so they can no longer be an index.
        labels = {
            dim: (new, block[dim].data, block[dim].attrs)
            for dim, new in renamed.items()
            if dim in block.coords
        }
        block = block.drop_vars(labels).rename(renamed).assign_coords(labels)
        cuts = [[slice(at, at + self._axes[dim].size) for at in offsets[dim]] for dim in renamed]
        windows = [
            block.isel(dict(zip(renamed.values(), cut, strict=True)))
            for cut in itertools.product(*cuts)
        ]
        options = {"data_vars": "all", "coords": "different", "compat": "equals", "join": "exact"}
        return xr.concat(windows, "input_batch", **options)

    def as_dataset(self, sources: Sequence[str] | None = None) -> Dataset:
        """Return an indexable dataset whose example `i` is batch `i`, as NumPy arrays.

        Parameters
        ----------
        sources
            The variables and coordinates to give. By default, the data variables; a DataArray
            without a name is called ``"data"``.
        """
        return BatchDataset(self, sources)

    def to_zarr(self, path: str | os.PathLike[str], **options: Any) -> "BatchGenerator":
        """Save every batch, as one row of each variable's array, and return them from there.

        Variables lose their ``encoding``, and pandas dtypes are refused.

        Parameters
        ----------
        path
            Where to save. A save that was cut short resumes, and a finished one is reused.
        **options
            For `preprocess_dataset`, such as `compression`, `workers` or `if_exists`.
        """
        save_batches(self, path, {name: getattr(self, name) for name in _ARGUMENTS}, options)
        return self.from_zarr(path, storage_options=options.get("storage_options"))

    @staticmethod
    def from_zarr(
        path: str | os.PathLike[str], *, storage_options: Mapping[str, Any] | None = None
    ) -> "BatchGenerator":
        """Open what `to_zarr` saved: the same batches and arguments, with `ds` set to None."""
        return _SavedGenerator(BatchStore(path, storage_options))

    def _fingerprint(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _ARGUMENTS} | describe_xarray(self.ds)


class _SavedGenerator(BatchGenerator):
    _public_name = "BatchGenerator.from_zarr"

    def __init__(self, saved: BatchStore) -> None:
        self.ds, self.preload_batch, self._saved = None, True, saved
        vars(self).update({name: saved.arguments[name] for name in _ARGUMENTS})

    def __len__(self) -> int:
        return len(self._saved.store)

    def _batch(self, number: int) -> Any:
        return self._saved.batch(number)

    _zero_batch = _batch

    def _overlaps(self) -> bool:
        # The lengths of the axes are not saved, so any last window may have been moved.
        return any(self.input_overlap.values()) or self.edge in ("shift", "pad")

    def _fingerprint(self) -> dict[str, Any]:
        return {"store": self._saved.store}
