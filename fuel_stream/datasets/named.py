"""What the datasets that are known by name share."""

from collections.abc import Sequence
from typing import Any

from fuel_stream.datasets.hdf5 import H5PYDataset
from fuel_stream.utils import find_in_data_path


class NamedDataset(H5PYDataset):
    """An `H5PYDataset` over the file `filename` on ``config.data_path``, in memory by default."""

    filename: str

    def __init__(self, which_sets: Sequence[str], **kwargs: Any) -> None:
        kwargs.setdefault("load_in_memory", True)
        super().__init__(find_in_data_path(self.filename), which_sets, **kwargs)
