"""The CIFAR100 dataset."""

from fuel_stream.datasets.named import NamedDataset
from fuel_stream.transformers.defaults import uint8_pixels_to_floatX


class CIFAR100(NamedDataset):
    """Small colour pictures in 100 classes, from ``cifar100.hdf5`` on the data path.

    `DataStream.default_stream` scales ``features`` to [0, 1].

    Parameters
    ----------
    which_sets
        Any of ``"train"`` and ``"test"``.
    **kwargs
        As for `H5PYDataset`, but `load_in_memory` is true by default.
    """

    filename = "cifar100.hdf5"
    default_transformers = uint8_pixels_to_floatX(("features",))
