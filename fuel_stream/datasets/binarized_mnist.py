"""The BinarizedMNIST dataset."""

from fuel_stream.datasets.named import NamedDataset


class BinarizedMNIST(NamedDataset):
    """Handwritten digits in black and white, from ``binarized_mnist.hdf5`` on the data path.

    Parameters
    ----------
    which_sets
        Any of ``"train"``, ``"valid"`` and ``"test"``.
    **kwargs
        As for `H5PYDataset`, but `load_in_memory` is true by default.
    """

    filename = "binarized_mnist.hdf5"
