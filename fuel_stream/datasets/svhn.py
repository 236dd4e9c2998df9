"""The SVHN dataset."""

from collections.abc import Sequence
from typing import Any

from fuel_stream.datasets.named import NamedDataset
from fuel_stream.transformers.defaults import uint8_pixels_to_floatX


class SVHN(NamedDataset):
    """Street View house numbers, from ``svhn_format_N.hdf5`` on the data path.

    `DataStream.default_stream` scales ``features`` to [0, 1].

    Parameters
    ----------
    which_format
        1 for whole numbers with bounding boxes, 2 for cropped digits.
    which_sets
        Any of ``"train"``, ``"test"`` and ``"extra"``.
    **kwargs
        As for `H5PYDataset`.
    """

    filename = "svhn_format_{}.hdf5"
    default_transformers = uint8_pixels_to_floatX(("features",))

    def __init__(self, which_format: int, which_sets: Sequence[str], **kwargs: Any) -> None:
        self.which_format, self.filename = which_format, self.filename.format(which_format)
        super().__init__(which_sets, **{"load_in_memory": False, **kwargs})
