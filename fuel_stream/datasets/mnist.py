"""The MNIST dataset."""

from fuel_stream.datasets.named import NamedDataset
from fuel_stream.transformers.defaults import uint8_pixels_to_floatX


class MNIST(NamedDataset):
    """Handwritten digits, from ``mnist.hdf5`` on the data path.

    `DataStream.default_stream` scales ``features`` to [0, 1].

    Parameters
    ----------
    which_sets
        Any of ``"train"`` and ``"test"``.
    **kwargs
        As for `H5PYDataset`, but `load_in_memory` is true by default.
    """

    filename = "mnist.hdf5"
    default_transformers = uint8_pixels_to_floatX(("features",))
