import itertools

import numpy as np
import pytest

from fuel_stream.datasets import IndexableDataset
from fuel_stream.testing import assert_resumable
from fuel_stream.transformers import Transformer


class Numbering(Transformer):
    def __init__(self, data_stream):
        super().__init__(data_stream, produces_examples=True)
        self.seen = 0

    def transform_example(self, example):
        self.seen += 1
        return (self.seen,)


class FalselyStateless(Numbering):
    stateless, stateful = True, False


def test_a_false_declaration_is_caught_and_located():
    with pytest.raises(AssertionError, match="Restored after 1 items of epoch 0: the remainder"):
        assert_resumable(lambda: FalselyStateless(IndexableDataset([1, 2, 3]).stream()))


def test_a_build_that_differs_each_time_is_caught():
    dtypes = itertools.cycle(["int8", "int16"])
    with pytest.raises(AssertionError, match="second run"):
        assert_resumable(lambda: IndexableDataset(np.zeros(2, next(dtypes))).stream())


def test_nan_and_nested_values_equal_themselves():
    values = [float("nan"), {"a": [np.array([np.nan])]}, None, np.datetime64("NaT", "s")]
    assert_resumable(lambda: IndexableDataset(values).stream(3))


def test_a_difference_only_in_a_mask_is_caught():
    arrays = itertools.cycle(np.ma.masked_array([1, 1], mask) for mask in ([0, 1], [1, 0]))
    with pytest.raises(AssertionError, match="second run"):
        assert_resumable(lambda: IndexableDataset([{"x": next(arrays)}]).stream())
