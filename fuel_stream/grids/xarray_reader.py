"""Loading the part of lazy xarray data that a batch covers."""

from collections.abc import Hashable, Mapping
from typing import Any, TypeAlias

import numpy as np

from fuel_stream.core.cache import BlockCache
from fuel_stream.grids.arrays import GridArray
from fuel_stream.grids.batch_dataset import is_dataset
from fuel_stream.grids.padding import padded_indices
from fuel_stream.grids.reader import PatchReader

Spans: TypeAlias = Mapping[Hashable, tuple[int, int]]


def select(data: Any, spans: Spans) -> Any:
    """Select without reading. Beyond the end of a dimension, the data is reflected."""
    selection: dict[Hashable, Any] = {}
    for dim, (start, stop) in spans.items():
        length = data.sizes[dim]
        selection[dim] = (
            slice(start, stop) if stop <= length else padded_indices(start, stop, length, "reflect")
        )
    return data.isel(selection)


class XarrayReader:
    """Loads selections, and caches the chunks that are large enough to hold a whole one.

    Parameters
    ----------
    data
        A Dataset or DataArray.
    typical
        The spans of one selection, for their lengths.
    """

    def __init__(self, data: Any, typical: Spans) -> None:
        self._data, cache = data, BlockCache()
        self._readers: dict[Hashable, tuple[list[Hashable], PatchReader]] = {}
        for name, array in (data if is_dataset(data) else {None: data}).items():
            dims = [dim for dim in typical if dim in array.dims]
            is_chunked = array.chunks or array.encoding.get("preferred_chunks")
            if not (dims and is_chunked and isinstance(array.dtype, np.dtype)):
                continue
            source = GridArray(array, f"Variable {name!r}")
            axes, extents = array.get_axis_num(dims), [typical[d][1] - typical[d][0] for d in dims]
            reader = PatchReader(source, axes, extents, "reflect", cache, name)
            # A selection that spans several chunks is better read by xarray, in one call.
            if (
                reader.is_cached
                and reader.on_cut_axes(reader.tile_shape, source.chunks) == source.chunks
            ):
                self._readers[name] = dims, reader

    def load(self, spans: Spans) -> Any:
        block = select(self._data, spans).copy(deep=False)
        for name, (dims, reader) in self._readers.items():
            variable = block.variables[name] if is_dataset(block) else block.variable
            variable.data = reader.read_one([spans[dim] for dim in dims])
        return block.load()
