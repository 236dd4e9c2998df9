import numpy as np
import pytest

from fuel_stream.fingerprint import describe, running

TALLIES = [
    "calls = []\ndef f(x):\n calls.append(x)\n return x",
    "calls = []\nf = lambda x: calls.append(x) or x",
    "def f(x, calls=[]): calls.append(x)",
    "f = functools.partial(lambda calls, x: calls.append(x), [])",
    "f = [].append",
    "n = 0\ndef f(x):\n global n\n n += 1",
    "def make():\n n = 0\n def f(x):\n  nonlocal n\n  n = n + 1\n return f\nf = make()",
    "n = [0]\ndef f(x): n[0] += 1 if x else 2",
    "seen = {}\ndef f(x): seen[x] = seen.get(x, 0) + 1",
    "log = {'a': []}\ndef f(x): log['a'].append(x)",
    "def f(x): f.calls += 1\nf.calls = 0",
    "import helpers\ndef f(x): helpers.calls.append(x)",
    "import helpers\ndef f(x): helpers.n += 1",
    "def f(x):\n from helpers import calls\n calls.append(x)",
    "class C:\n def __init__(s): s.n = 0\n def __call__(s, x): s.n += 1\nf = C()",
    "class C:\n n = 0\n def __call__(s, x): C.n += 1\nf = C()",
    "class C:\n n = 0\n def __call__(s, x): s.n += 1\nf = C()",
    "import types\nstate = types.SimpleNamespace(n=0)\ndef f(x): state.n += 1",
    "@functools.lru_cache\ndef f(x): return x",
    "f = np.vectorize(lambda x: x, otypes=[int])",
]
STATE = [
    "memo = {}\ndef f(x):\n if x not in memo: memo[x] = x\n return memo[x]",
    "n = 0\ndef f(x):\n global n\n n += 1\n return n",
    "def make():\n n = 0\n def f(x):\n  nonlocal n\n  n += 1\n  return n\n return f\nf = make()",
    "def make(n):\n def g():\n  nonlocal n\n  n += 1\n return lambda x: g() or n\nf = make(0)",
    "rng = np.random.default_rng(0)\nf = lambda x: rng.random()",
    "import itertools\nc = itertools.count()\nf = lambda x: next(c)",
    "class C:\n def __call__(s, x): s.last = x\nf = C()",
    "class C:\n @functools.cached_property\n def t(s): return [1]\nc = C()\nf = lambda x: c.t",
    "model = None\ndef f(x):\n global model\n model = model or iter([])",
    "def f(x):\n global last\n last = x\n return last",
]


@pytest.mark.parametrize("deep", [True, False])
@pytest.mark.parametrize("source", TALLIES)
def test_what_the_code_only_adds_to_does_not_count(load, source, deep):
    function = load(source, helpers="calls = []\nn = 0").f
    before = describe(function, deep=deep)
    function(1)
    assert describe(function, deep=deep) == before


@pytest.mark.parametrize("source", STATE)
def test_what_runs_change_does_not_count_even_if_they_fail(load, source):
    function = load(source).f
    before = describe({"mapping": function})
    for item in range(3):
        with pytest.raises(ZeroDivisionError), running([{"mapping": function}]):
            _ = function(item), 1 / 0
        assert describe({"mapping": function}) == before


@pytest.mark.parametrize("source", STATE)
def test_state_does_not_count_in_a_checkpoint(load, source):
    function = load(source).f
    before = describe(function, deep=False)
    function(1)
    assert describe(function, deep=False) == before


@pytest.mark.parametrize(
    "edit",
    ["SCALE = 3", "table[0] = 5", "memo[1] = 9", "memo[7] = 0", "def helper(x): return -x"],
)
def test_an_edit_after_a_run_is_noticed(load, edit):
    module = load("""
        SCALE, table, memo = 2, np.zeros(2), {}
        def helper(x): return x
        def f(x): return memo.setdefault(x, helper(x) * SCALE + table[0])
    """)
    before = describe(module.f)
    with running([module.f]):
        module.f(1)
    assert describe(module.f) == before
    exec(edit, vars(module))
    assert describe(module.f) != before


def test_another_object_in_the_state_that_a_run_left_is_not_mistaken_for_it():
    def counter(n):
        def count():
            nonlocal n
            n += 1
            return n

        return count

    used = counter(0)
    with running([used]):
        used()
    assert describe(used) == describe(counter(0)) != describe(counter(1))


def test_a_rebuilt_pipeline_around_the_same_state_is_unchanged():
    def build(rng):
        return lambda x: x + rng.rand()

    rng = np.random.RandomState(0)
    first = build(rng)
    before = describe(first)
    with running([first]):
        first(0)
    assert describe(build(rng)) == before
