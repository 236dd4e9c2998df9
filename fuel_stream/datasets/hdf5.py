"""A dataset over an HDF5 file in Fuel's layout."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fuel_stream.core.declarations import assignable, left_out
from fuel_stream.core.rows import Rows
from fuel_stream.core.values import Item, row_number, row_numbers
from fuel_stream.datasets.hdf5_store import read_contents
from fuel_stream.datasets.indexable import IndexableDataset
from fuel_stream.datasets.pytables import PytablesDataset
from fuel_stream.readers.loaded import LoadedArray
from fuel_stream.readers.splits import create_split_array
from fuel_stream.utils.subset import Subset, checked_indices, checked_slice

__all__ = ["H5PYDataset", "PytablesDataset"]


class H5PYDataset(IndexableDataset):
    """Examples from the splits of an HDF5 file that has a ``split`` attribute.

    Its sources are those that all the chosen splits have, sorted by name. It pickles as its path.
    An HDF5 store from `preprocess_dataset` is read by its manifest, with its checksums verified,
    so editing its splits or labels with h5py has no effect.

    Fuel's layout has a dataset at the root for each source, with axis labels in ``dims[i].label``,
    and the root attribute ``split``, which `create_split_array` makes from
    ``{split: {source: (start, stop[, indices_ref[, comment]])}}``. A ragged source is a 1-D
    variable-length dataset of flattened examples, with the scales ``shapes`` and ``shape_labels``
    on its first axis. The file stays open from the first read until `close`.

    Parameters
    ----------
    file_or_path
        A path, or an open `h5py.File`, which is left open.
    which_sets
        The splits, such as ``("train",)``. Several are united, in the file's order.
    subset
        A slice or list of positions within the splits. A list is sorted and made unique.
    load_in_memory
        Read the chosen examples at once.
    driver
        The h5py driver with which to open a path.
    sort_indices
        Has no effect: rows may be requested in any order.
    **kwargs
        As for `Dataset`.

    Attributes
    ----------
    vlen_sources : list of str
        The file's ragged sources. A batch of one is a 1-D object array.
    """

    stateless = True
    takes_arrays = gives_copies = True
    stated_spec = IndexableDataset.stated_spec
    _hdf5_file: Any

    create_split_array = staticmethod(create_split_array)
    """Make a file's ``split`` attribute from ``{split: {source: (start, stop)}}``."""

    def __init__(
        self,
        file_or_path: Any,
        which_sets: Sequence[str],
        subset: slice | Sequence[int] | None = None,
        load_in_memory: bool = False,
        driver: str | None = None,
        sort_indices: bool = True,
        **kwargs: Any,
    ) -> None:
        if isinstance(which_sets, str) or not (which_sets := tuple(which_sets or ())):
            example = which_sets or "train"
            raise ValueError(f"which_sets must be a tuple of splits, such as ({example!r},).")
        self.which_sets, self.load_in_memory = which_sets, load_in_memory
        self.driver, self.sort_indices = driver, sort_indices
        contents = read_contents(file_or_path, driver)
        self._hdf5_file = contents.file
        arrays = {
            name: contents.array(name, which_sets) for name in contents.shared_sources(which_sets)
        }
        self._subsets = {n: contents.rows(n, which_sets, len(array)) for n, array in arrays.items()}
        super().__init__(self._chosen_rows(arrays), **kwargs)
        if subset is not None:
            # A source that was not chosen may have another length, which the subset need not fit.
            alike = {n: s for n, s in self._subsets.items() if s.num_examples == self.num_examples}
            self._subsets = {name: Subset.subset_of(rows, subset) for name, rows in alike.items()}
            self._hold(self._chosen_rows(arrays))
        self.vlen_sources = contents.ragged_sources()
        if kwargs.get("axis_labels") is None:
            self._adopt_labels(contents.axis_labels(which_sets))
        if load_in_memory:
            self.indexables = [LoadedArray(self._indexables[name]) for name in self.sources]
        self.load()
        self._hdf5_file.release()

    def _fingerprint(self) -> dict[str, Any]:
        return super()._fingerprint() | left_out("file_or_path", "subset", "driver", "sort_indices")

    def _chosen_rows(self, arrays: dict[str, Rows]) -> dict[str, Rows]:
        return {name: arrays[name].select(subset.rows) for name, subset in self._subsets.items()}

    @assignable
    def path(self) -> str | None:
        """The file's absolute path; None if it exists only in memory."""
        path: str | None = self._hdf5_file.path
        return path

    @property
    def subsets(self) -> tuple[Subset, ...]:
        """The rows of the file that are used, for each of `sources`."""
        return tuple(self._subsets[name] for name in self.sources)

    @property
    def data_sources(self) -> tuple[Any, ...] | None:
        """The examples of each of `sources`; None unless they are in memory."""
        return tuple(self.indexables) if self.load_in_memory else None

    @data_sources.setter
    def data_sources(self, arrays: Sequence[Any]) -> None:
        self.indexables = list(arrays)

    def load(self) -> None:
        """Read the examples now, if they are to be in memory and are not yet."""
        _ = self.data_sources

    def get_data(self, state: Any = None, request: Any = None) -> Item:
        # Unlike Python's indexing, Fuel's requests are not clipped and never count from the end.
        if isinstance(request, slice):
            checked_slice(request, self.num_examples)
        elif isinstance(request, int | np.integer):
            if not 0 <= request < self.num_examples:
                checked_indices([request], self.num_examples)
        elif request is not None:
            request = checked_indices(request, self.num_examples)
        return super().get_data(state, request)

    def _read_request(self, request: Any) -> Item:
        # The file is left open, as the next index is likely to follow.
        if isinstance(request, int | np.integer):
            return self.get_data(self.open(), row_number(int(request), len(self)))
        return self.get_data(self.open(), row_numbers(request, len(self)).tolist())

    def close(self, state: Any = None) -> None:
        """Let go of the file, so that it can be written to. Reading opens it again."""
        self._hdf5_file.release()

    def reset(self, state: Any) -> Any:
        # Closing between epochs would throw away the table of chunks.
        return state if state is None else super().reset(state)

    @staticmethod
    def get_all_splits(h5file: Any) -> tuple[str, ...]:
        """Return the names of an open file's splits."""
        return tuple(read_contents(h5file).splits)

    @staticmethod
    def get_all_sources(h5file: Any) -> tuple[str, ...]:
        """Return the names of an open file's sources."""
        return read_contents(h5file).sources

    @staticmethod
    def get_provided_sources(h5file: Any, split: str) -> tuple[str, ...]:
        """Return the names of the sources that one split has."""
        return read_contents(h5file).splits.get(split, ())

    @staticmethod
    def get_vlen_sources(h5file: Any) -> list[str]:
        """Return the names of the sources whose examples differ in shape."""
        return read_contents(h5file).ragged_sources()

    @staticmethod
    def get_axis_labels(h5file: Any) -> dict[str, tuple[str, ...]]:
        """Return each source's axis labels, with ``""`` for an axis that has none."""
        contents = read_contents(h5file)
        return contents.axis_labels(tuple(contents.splits))
