"""What the tests of saving and replaying share."""

import os

import numpy as np
import pytest

from fuel_stream import PreprocessedDataset, preprocess_dataset
from fuel_stream.core.values import is_sparse
from fuel_stream.datasets import IterableDataset
from fuel_stream.streams import AbstractDataStream

SUFFIXES = (".h5", ".zarr", ".records")
# Set this to try every step of a save, and many more mutations. It takes some minutes.
THOROUGH = bool(os.environ.get("FUEL_STREAM_THOROUGH"))
every_format = pytest.mark.parametrize("suffix", SUFFIXES)
array_formats = pytest.mark.parametrize("suffix", [".h5", ".zarr"])


class Items(AbstractDataStream):
    """Yields the given items as they are, and declares nothing."""

    _transient = ("_rest",)

    def __init__(self, items, sources=("x",), batched=False):
        super().__init__()
        self.items, self.sources, self.produces_examples = items, sources, not batched

    def get_epoch_iterator(self, as_dict=False):
        self._rest = iter(self.items)
        return super().get_epoch_iterator(as_dict)

    def get_data(self, request=None):
        return next(self._rest)


def examples(values):
    return Items([(value,) for value in values])


def batches(values):
    return Items([(value,) for value in values], batched=True)


def declared(values, spec):
    return IterableDataset({"x": iter(values)}, spec={"x": spec}).stream()


def saved(stream, path, **options):
    """Save, check every byte, and open the store as another process would."""
    preprocess_dataset(stream, path, **options).verify()
    return PreprocessedDataset(path)


def ragged(values):
    return np.fromiter(values, object, len(values))


def assert_same(actual, expected):
    """Hold values equal in type, dtype, shape and every bit."""
    if is_sparse(expected):
        assert type(actual) is type(expected)
        assert_same(actual.toarray(), expected.toarray())
    elif isinstance(expected, list | tuple) or getattr(expected, "dtype", 0) == np.dtype(object):
        assert type(actual) is type(expected)
        assert len(actual) == len(expected)
        for got, wanted in zip(actual, expected, strict=True):
            assert_same(got, wanted)
    elif isinstance(expected, np.ndarray | np.generic):
        assert isinstance(actual, np.ndarray | np.generic)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if expected.dtype.names or expected.dtype.type is np.longdouble:
            assert np.array_equal(actual, expected)
        else:
            assert actual.tobytes() == expected.tobytes()
    else:
        assert type(actual) is type(expected)
        assert actual == expected
