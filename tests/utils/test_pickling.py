import pickle

import pytest

from fuel_stream.fingerprint import describe
from fuel_stream.utils import do_not_pickle_attributes


@do_not_pickle_attributes("bulk", "forgotten")
class Lazy:
    def __init__(self, size):
        self.size = size

    def load(self):
        self.bulk = list(range(self.size))


def test_attribute_is_left_out_and_loaded_again():
    lazy = Lazy(1000)
    before = describe(lazy)
    assert lazy.bulk is lazy.bulk
    assert describe(lazy) == before
    assert len(pickle.dumps(lazy)) < 200
    assert pickle.loads(pickle.dumps(lazy)).bulk == list(range(1000))


def test_class_with_no_load_raises():
    with pytest.raises(ValueError, match="needs a load"):
        do_not_pickle_attributes("bulk")(type("Bare", (), {}))


def test_attribute_that_load_leaves_unset_raises():
    with pytest.raises(ValueError, match="must set 'forgotten'"):
        _ = Lazy(1).forgotten


def test_iterator_is_not_dropped_in_silence():
    lazy = Lazy(1)
    lazy.bulk = iter([1])
    with pytest.raises(ValueError, match="bulk is an iterator"):
        pickle.dumps(lazy)
