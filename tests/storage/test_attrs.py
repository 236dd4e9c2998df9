import functools

import numpy as np
import pytest

from fuel_stream import PreprocessedDataset, preprocess_dataset
from tests.stores import examples


def nested(levels, wrap):
    return functools.reduce(lambda inner, _: wrap(inner), range(levels), 0)


def circle():
    values = []
    values += [values, values]
    return values


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda: nested(40, lambda inner: [inner, inner]), "64 MiB"),
        (
            lambda: nested(40, lambda inner: {"a": inner, "b": (inner,) if inner == 0 else inner}),
            "64 MiB",
        ),
        (lambda: ["x" * 10**6] * 10**4, "64 MiB"),
        (lambda: np.broadcast_to(0, 10**12), "64 MiB"),
        (lambda: np.empty((10**12, 0)), "64 MiB"),
        (lambda: nested(63, lambda inner: [inner]), "64 levels"),
        (lambda: nested(5000, lambda inner: [inner]), "64 levels"),
        (circle, "64 levels"),
    ],
)
def test_attrs_past_a_limit_are_refused_without_being_spelled_out(tmp_path, make, problem):
    with pytest.raises(ValueError, match=problem):
        preprocess_dataset(examples([1]), tmp_path / "a.h5", attrs={"a": make()})


def test_shared_and_deep_attrs_within_the_limits_are_saved(tmp_path):
    attrs = {"shared": nested(8, lambda x: [x, x]), "deep": nested(62, lambda x: [x])}
    preprocess_dataset(examples([1]), tmp_path / "a.h5", attrs=attrs)
    assert PreprocessedDataset(tmp_path / "a.h5").attrs == attrs
