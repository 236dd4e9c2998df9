import collections
import datetime
import decimal
import json
import logging
import operator
import random
import socket
import sqlite3
import threading
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from tqdm import tqdm

from fuel_stream.fingerprint import describe, differences

BUILDERS = {
    "dtype": lambda n: np.zeros(4, ["i4", "f4"][n]),
    "shape": lambda n: np.zeros([(2, 3), (3, 2)][n]),
    "one element": lambda n: np.arange(5000) == 2500 + n,
    "no axes": lambda n: np.array(n),
    "no elements": lambda n: np.zeros((n, 0)),
    "dates": lambda n: np.array([n], "M8[s]"),
    "fields": lambda n: np.array([(1, n)], np.dtype("i1,i8", align=True)),
    "object fields": lambda n: np.array([(1, [n])], "i1,O"),
    "objects": lambda n: np.array([np.arange(n), "a"], object),
    "text": lambda n: np.array([str(n)], np.dtypes.StringDType()),
    "mask": lambda n: np.ma.array([1, 2], mask=[0, n]),
    "scalar type": lambda n: [np.float32(1), np.float64(1)][n],
    "number type": lambda n: [[1], [1.0]][n],
    "container type": lambda n: [[1], (1,)][n],
    "huge integer": lambda n: 10**5000 + n,
    "many strings": lambda n: [f"w{i}" for i in range(20_000)] + [str(n)],
    "many arrays": lambda n: [np.full(2, i * n) for i in range(200)],
    "key order": lambda n: dict(sorted({"a": 1, "b": 1}.items(), reverse=n)),
    "set": lambda n: {("a", n), None, "b"},
    "dict view": lambda n: {"a": n}.items(),
    "deque": lambda n: collections.deque([n]),
    "bytes": lambda n: bytearray(100) + bytes([n]),
    "slice": lambda n: slice(n),
    "date": lambda n: datetime.date(2020, 1, 1 + n),
    "decimal": lambda n: decimal.Decimal(n),
    "getter": lambda n: operator.itemgetter(n),
    "frame": lambda n: pd.DataFrame({"a": [1], "b": [str(n)]}),
    "index": lambda n: pd.Series([1], index=[n]),
    "categories": lambda n: pd.Series([str(n)], dtype="category"),
    "nullable": lambda n: pd.Series([2**60 + n, None], dtype="Int64"),
    "sparse": lambda n: scipy.sparse.csr_array(np.eye(3, k=n)),
    "data in a progress bar": lambda n: tqdm([n], disable=True),
    "RandomState": np.random.RandomState,
    "Generator": np.random.default_rng,
    "Random": random.Random,
}


@pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)
def test_values_count_by_content(build):
    value = build(0)
    first = describe(value)
    assert first.unknown == ()
    assert first == describe(value) == describe(build(0))
    assert differences(first.facts, describe(build(1)).facts)
    assert len(json.dumps(first.facts)) < 500


plain_values = st.recursive(
    st.none() | st.booleans() | st.integers(0, 2) | st.text("a,'[ ", max_size=3),
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text("ab"), inner),
    max_leaves=5,
)


@given(plain_values, plain_values)
def test_plain_values_differ_exactly_when_their_reprs_do(a, b):
    assert bool(differences(describe(a).facts, describe(b).facts)) == (repr(a) != repr(b))


def test_the_layout_of_an_array_in_memory_does_not_count():
    array = np.arange(24).reshape(4, 6)[:, ::2]
    assert describe(array) == describe(array.copy()) == describe(np.asfortranarray(array))


def test_torch_modules_count_by_their_weights():
    torch = pytest.importorskip("torch")

    def build():
        layer = torch.nn.Linear(2, 2, bias=False, dtype=torch.bfloat16)
        torch.nn.init.ones_(layer.weight)
        return torch.nn.Sequential(layer)

    model = build()
    before = describe(model)
    assert before.unknown == ()
    assert before == describe(build())
    model[0].weight.data[1, 1] = 2
    assert describe(model) != before


def test_nothing_is_consumed_or_drawn():
    rng, items = np.random.default_rng(0), (i for i in range(3))
    description = describe({"rng": rng, "items": items})
    assert description.unknown == ("items: a one-shot iterator (generator)",)
    assert list(items) == [0, 1, 2]
    assert rng.random() == np.random.default_rng(0).random()


@pytest.mark.parametrize(
    "connect",
    [socket.socket, lambda: sqlite3.connect(":memory:"), lambda: open(__file__)],  # noqa: SIM115
)
def test_a_captured_connection_is_unknown_and_named(connect):
    with closing(connect()) as handle:
        (line,) = describe(lambda: handle).unknown
    assert "handle is a" in line


def test_loggers_locks_and_progress_bars_do_not_count(tmp_path):
    with open(tmp_path / "log", "w") as log, tqdm(file=log, disable=True) as bar:
        value = [logging.getLogger("a"), threading.Lock(), threading.RLock(), bar, log]
        before = describe(value)
        with value[1]:
            print("text", file=log, flush=True)
            assert describe(value) == before
    assert before.unknown == ()


def test_global_generators_count_by_name():
    value = [np.random.rand, random.choice, np.random, np.random.rand.__self__]
    before = describe(value)
    np.random.rand(), random.random()
    assert describe(value) == before
    assert describe(np.random.rand) != describe(np.random.randn)


def test_cycles_and_deep_nesting_are_described():
    def build(leaf):
        value = innermost = [leaf]
        for _ in range(3000):
            value = [value]
        innermost.append(value)
        return value

    assert describe(build(1)) == describe(build(1)) != describe(build(2))
    assert describe(build(1)).unknown == ()


@pytest.mark.parametrize("deep", [True, False])
def test_an_object_that_raises_is_unknown(deep):
    class Odd:
        def _fingerprint(self):
            raise RuntimeError

        def __getattr__(self, name):
            raise RuntimeError

    assert bool(describe(Odd(), deep=deep).unknown) == deep
    assert bool(describe([Odd()], deep=deep).unknown) == deep


def test_differences_names_what_came_and_went():
    assert differences({"a": "1", "b": "2"}, {"b": "2", "c": "3"}) == [
        "a was removed",
        "c was added as 3",
    ]
