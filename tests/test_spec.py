import dataclasses
import pickle

import numpy as np
import pytest
import scipy.sparse

from fuel_stream import SourceSpec
from fuel_stream.core.spec import spec_of_examples
from fuel_stream.core.values import object_array
from fuel_stream.datasets import IndexableDataset
from fuel_stream.exceptions import SpecError


def test_a_spec_is_a_frozen_value():
    spec = SourceSpec("f4", [None, np.int8(3)], ["time", "channel"])
    assert spec == SourceSpec(np.float32, (None, 3), ("time", "channel"))
    assert {spec} == {pickle.loads(pickle.dumps(spec))}
    with pytest.raises(dataclasses.FrozenInstanceError):
        spec.shape = ()


def test_an_unknown_dtype_is_not_float64():
    assert SourceSpec(None) != SourceSpec("float64")


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (("f4", 3), TypeError, r"\(3,\)"),
        (("f4", (-1,)), ValueError, "at least 0"),
        (("f4", (3,), ("batch", "feature")), SpecError, "leave out the batch axis"),
        (("float33",), TypeError, "float33"),
    ],
)
def test_a_malformed_spec_is_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        SourceSpec(*arguments)


@pytest.mark.parametrize(
    ("examples", "expected"),
    [
        (np.zeros((2, 3), "u1"), SourceSpec("u1", (3,))),
        (range(4), SourceSpec("i8", ())),
        ([[], [1, 2], [3]], SourceSpec("i8", (None,))),
        ([np.zeros((2, 4), "f4"), np.zeros((0, 4), "f4")], SourceSpec("f4", (None, 4))),
        (object_array([np.zeros(2), np.zeros(2)]), SourceSpec("f8", (None,))),
        (["a", "bc"], SourceSpec(str, ())),
        (np.array([b"a"]), SourceSpec(bytes, ())),
        ([1, 0.5], SourceSpec(None, ())),
        ([1, 2**63], SourceSpec(None, ())),
        ([[2**53 + 1, 0.5]], SourceSpec(object)),
        ([{"a": 1}, None], SourceSpec(object)),
        (np.ma.zeros(3), SourceSpec()),
        (scipy.sparse.csr_array((2, 5), dtype="f4"), SourceSpec("f4", (5,), sparse=True)),
        ([], SourceSpec()),
    ],
)
def test_examples_in_memory_are_described_without_guessing(examples, expected):
    assert spec_of_examples(examples) == expected


def test_a_spec_prints_as_a_table():
    sources = {"image": np.zeros((2, 4, 5), "u1"), "name": ["a", "b"]}
    dataset = IndexableDataset(sources, axis_labels={"image": ("batch", "y", "x")})
    assert str(dataset.spec).splitlines() == [
        "source  dtype  shape   axis labels",
        "image   uint8  (4, 5)  y, x",
        "name    str    ()",
    ]
