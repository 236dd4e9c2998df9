"""A dataset over a file that PyTables wrote."""

import os
import posixpath
from collections.abc import Sequence
from typing import Any

import numpy as np

from fuel_stream.core.declarations import left_out
from fuel_stream.core.values import Item, as_tuple
from fuel_stream.datasets.indexable import IndexableDataset
from fuel_stream.readers.pytables import TablesArray, TablesFile


class _BadRequestError(TypeError, ValueError):
    """Fuel raises ValueError for a request of the wrong type."""


class PytablesDataset(IndexableDataset):
    """Examples from the arrays in one group of a PyTables file. Needs the ``pytables`` extra.

    Parameters
    ----------
    path
        The file.
    sources
        The names to give the arrays.
    start, stop
        Use only these rows. Requests count from `start`.
    data_node
        The group that holds the arrays.
    sources_in_file
        The arrays' names in the file, where they differ from `sources`.
    **kwargs
        As for `Dataset`.
    """

    stateless = True
    takes_arrays = gives_copies = True
    stated_spec = IndexableDataset.stated_spec

    def __init__(
        self,
        path: str | os.PathLike[str],
        sources: Sequence[str],
        start: int = 0,
        stop: int | None = None,
        data_node: str = "Data",
        sources_in_file: Sequence[str] | None = None,
        **kwargs: Any,
    ) -> None:
        names = as_tuple(sources)
        self.sources_in_file = names if sources_in_file is None else as_tuple(sources_in_file)
        if len(names) != len(self.sources_in_file):
            raise ValueError(f"sources_in_file must have a name for each of {names}.")
        self.path, self.data_node, self._file = path, data_node, TablesFile(path)
        arrays = {
            name: TablesArray(self._file, posixpath.join("/", data_node, name_in_file))
            for name, name_in_file in zip(names, self.sources_in_file, strict=True)
        }
        super().__init__(arrays, start, stop, **kwargs)
        self._whole = list(arrays.values())
        if stop is None:
            self.stop = len(self._whole[0])

    def _fingerprint(self) -> dict[str, Any]:
        return super()._fingerprint() | left_out("path")

    @property
    def nodes(self) -> list[Any]:
        """The PyTables node of each source."""
        return [array.native for array in self._whole]

    def get_data(self, state: Any = None, request: Any = None) -> Item:
        is_known = isinstance(request, int | np.integer | slice | range | None)
        if isinstance(request, bool) or not (is_known or np.ndim(request) == 1):
            raise _BadRequestError(
                f"A request must be an int, a slice or a flat list of ints, not {request!r:.80}."
            )
        return super().get_data(state, request)

    def close_file(self) -> None:
        """Close the file. Reading opens it again."""
        self._file.release()
