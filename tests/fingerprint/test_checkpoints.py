from pathlib import Path

import numpy as np
import pytest

from fuel_stream.fingerprint import InputFile, describe


class Stage:
    def __init__(self, setting):
        self.setting, self.position, self.buffer = setting, 0, {"rows": []}

    def step(self):
        self.position += 1
        self.buffer["rows"].append(self.position)


def identity(setting):
    return describe(Stage(setting), deep=False)


def adder(k):
    return lambda x: x + k


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (1, 2),
        ((1, "a"), (1, "b")),
        ([1, 2], [1, 3]),
        ([0] * 100, [0] * 101),
        (np.dtype("f4"), np.dtype("f8")),
        (np.zeros(3), np.ones(3)),
        (np.zeros(100), np.zeros(101)),
        (adder(1), adder(2)),
        (lambda x: x + 1, lambda x: x + 2),
    ],
)
def test_arguments_and_code_count(a, b):
    assert identity(a) != identity(b)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (np.zeros(100), np.ones(100)),
        ([0] * 100, [1] * 100),
        (adder([1]), adder([1, 2])),
        (Path("a"), Path("b")),
        (["/here/a.txt"], ["/there/a.txt"]),
        (InputFile(__file__), InputFile("elsewhere")),
        (np.random.RandomState(0), np.random.RandomState(1)),
        (iter([1]), iter([])),
    ],
)
def test_bulk_data_paths_and_state_do_not_count(a, b):
    assert identity(a) == identity(b)
    assert identity(a).unknown == ()


def test_package_versions_do_not_count():
    assert np.__version__ not in str(identity(np.sum))


def test_attributes_that_methods_change_do_not_count():
    stage = Stage(1)
    stage.step()
    assert describe(stage, deep=False) == identity(1)
