"""The Iris dataset."""

from fuel_stream.datasets.named import NamedDataset


class Iris(NamedDataset):
    """Measurements of three species of iris, from ``iris.hdf5`` on the data path.

    Parameters
    ----------
    which_sets
        The one split is ``"all"``.
    **kwargs
        As for `H5PYDataset`, but `load_in_memory` is true by default.
    """

    filename = "iris.hdf5"
