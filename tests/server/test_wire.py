import pickle

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from fuel_stream.core.values import object_array
from fuel_stream.server import wire
from fuel_stream.testing import _equal


def sent(value):
    return wire.decode(wire.encode((value,), ["x"]))[1][0]


@pytest.mark.parametrize(
    "value",
    [
        np.arange(6, dtype=">i2").reshape(2, 3).T,
        np.arange(9.0)[::-2],
        np.empty((0, 3), "float16"),
        np.array(True),
        np.array(["2020-01-01"], "datetime64[D]"),
        np.array([(1, [2.0, 3])], [("a", "u1"), ("b", "f4", 2)]),
        np.array(["a", "bé"]),
        "thrée\0",
        b"\0\xff\0",
        None,
        ["one", b"two"],
        [np.arange(2), np.arange(3)],
        {"a": np.arange(2), 3: "b"},
        object_array([np.arange(2), np.arange(2)]),
        object_array(["a", ""]),
        scipy.sparse.csr_array(np.eye(3, dtype="float32")),
    ],
    ids=lambda value: type(value).__name__,
)
def test_values_arrive_as_they_were(value):
    assert type(sent(value)) is type(value)
    assert _equal(sent(value), value)


def test_numbers_and_lists_of_them_arrive_as_writable_arrays():
    assert_array_equal(sent([[1, 2], [3, 4]]), np.array([[1, 2], [3, 4]]), strict=True)
    assert_array_equal(sent(0.5), np.array(0.5), strict=True)
    assert sent(np.arange(3)).flags.writeable


def test_mask_is_kept():
    assert sent(np.ma.array([1, 2], mask=[0, 1])).tolist() == [1, None]


@pytest.mark.parametrize("value", [{1, 2}, [object()], {(1,): 2}, np.ones(1, ml_dtypes.bfloat16)])
def test_what_would_need_a_pickle_is_refused(value):
    with pytest.raises(TypeError, match=r"Source 'x' holds .* cannot send"):
        sent(value)


@pytest.mark.parametrize(
    "frames",
    [
        [pickle.dumps([1])],
        [b'{"stop": true}'],
        [b'{"fuel_stream": 2}'],
        [b'{"fuel_stream": 1, "values": [["array", 1, "\'|O\'", [1]]]}', bytes(8)],
        [b'{"fuel_stream": 1, "values": [["array", 1, "\'<f8\'", [2]]]}', bytes(8)],
        [b'{"fuel_stream": 1, "values": [["bytes", 1]]}'],
    ],
)
def test_foreign_or_damaged_message_raises(frames):
    with pytest.raises(ValueError, match="could not be read"):
        wire.decode(frames)
