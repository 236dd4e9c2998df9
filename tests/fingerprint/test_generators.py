import pytest

from fuel_stream.fingerprint import survey


def reached_generators(function):
    return list(survey(function).generators.values())


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("f = lambda x: np.random.rand()", "numpy.random.rand"),
        ("f = lambda x: random.random()", "random.random"),
        ("from random import choice\nf = lambda x: choice(x)", "random.choice"),
        ("from numpy.random import normal as f", "numpy.random.normal"),
        ("f = functools.partial(np.random.normal, 0)", "numpy.random.normal"),
        ("def f(x):\n from random import gauss\n return gauss()", "random.gauss"),
        ("def f(x):\n import torch\n return torch.rand(1)", "torch.rand"),
        ("def f(x, rng=np.random): return rng.rand()", "numpy.random"),
        ("g = lambda: np.random.default_rng()\nf = lambda x: g()", "default_rng() without a seed"),
        ("f = lambda x: random.Random(None).random()", "Random() without a seed"),
    ],
)
def test_a_global_generator_is_named(load, source, name):
    if "torch" in source:
        pytest.importorskip("torch")
    found = reached_generators(load(source).f)
    assert (name, None) in found
    assert all(generator is None for _, generator in found)


@pytest.mark.parametrize(
    "source",
    [
        "f = lambda x: rng.random()",
        "f = (lambda r: lambda x: r.random())(rng)",
        "f = rng.permutation",
        "f = functools.partial(lambda x, r: r.random(), r=rng)",
        "class C:\n def __call__(s, x): return s.r.random()\nf = C()\nf.r = rng",
    ],
)
def test_a_captured_generator_is_returned(load, source):
    module = load(f"rng = np.random.default_rng(0)\n{source}")
    ((name, generator),) = reached_generators(module.f)
    assert name
    assert generator is module.rng


@pytest.mark.parametrize(
    "source",
    [
        "f = lambda x: np.random.default_rng(x).random()",
        "f = lambda x: np.random.RandomState(seed=3).rand()",
        "f = lambda x: np.random.Generator(np.random.PCG64(x[0])).random()",
        "f = lambda x: random.Random(1).random()",
        "f = lambda x, rng: rng.random()",
        "unused = random.Random(0)\nf = lambda x: np.sum(x)",
    ],
)
def test_a_generator_that_is_seeded_inside_or_passed_in_is_not(load, source):
    assert reached_generators(load(source).f) == []
