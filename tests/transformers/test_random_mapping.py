"""`RandomMapping` over code that draws from generators of its own choosing."""

import itertools
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from time import sleep
from types import SimpleNamespace

import loky
import numpy as np
import pytest
from numpy.testing import assert_equal

from fuel_stream.datasets import IndexableDataset
from fuel_stream.transformers import Parallel, Prefetch, RandomMapping


def draws_globally(item, rng):
    return ([random.random(), random.gauss(), np.random.rand(), np.random.randn(), rng.random()],)


class HoldsGenerators:
    """As in albumentations, whose generators are made from fresh entropy."""

    def __init__(self):
        self.python, self.numpy = random.Random(), np.random.default_rng()
        self.legacy = np.random.RandomState()

    def __call__(self, item, rng):
        return ([self.python.random(), self.numpy.random(), self.legacy.rand()],)


def seed_everything(seed):
    random.seed(seed)
    np.random.seed(seed)


def seeds_by_hand(item, rng):
    seed_everything(int(rng.integers(2**31)))
    return ([random.random(), np.random.randn()],)


def mapped(function, **options):
    return RandomMapping(IndexableDataset(np.arange(12)).stream(), function, **options)


BUILDS = {
    "global": lambda: mapped(draws_globally, seed_globals=True),
    "held": lambda: mapped(HoldsGenerators(), seed_globals=True),
    "by hand": lambda: mapped(seeds_by_hand),
}


@pytest.fixture(scope="module")
def processes():
    with loky.ProcessPoolExecutor(2) as executor:
        yield executor


def check_workers_and_seeking(build, executor, caplog):
    serial, parallel = build(), Parallel(build(), executor=executor)
    expected = [list(serial), list(serial)]
    assert_equal([list(parallel), list(parallel)], expected)
    assert "stateless" in parallel.placements()[id(parallel.data_stream)]
    items, again = iter(build()), iter(build())
    list(itertools.islice(items, 5))
    again.load_state_dict(items.state_dict())
    assert_equal(list(again), expected[0][5:])
    assert "replaying" not in caplog.text
    return expected


@pytest.mark.parametrize("name", BUILDS)
def test_items_are_the_same_in_workers_and_after_seeking(name, processes, caplog):
    values = np.ravel(check_workers_and_seeking(BUILDS[name], processes, caplog))
    assert len(set(values)) == len(values)


def test_torchs_generator_is_seeded_and_put_back():
    torch = pytest.importorskip("torch")

    def augment(item, rng):
        return (torch.rand(1).item() + torch.empty(1).uniform_().item(),)

    def by_hand(item, rng):
        torch.manual_seed(int(rng.integers(2**31)))
        return augment(item, rng)

    before, stream = torch.get_rng_state(), mapped(augment, seed_globals=True)
    items = list(stream)
    assert torch.equal(torch.get_rng_state(), before)
    torch.rand(1)
    assert items == list(mapped(augment, seed_globals=True))
    assert len(set(items)) == 12
    assert [s.stateless for s in (stream, mapped(by_hand), mapped(augment))] == [True, True, False]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("library", ["torchvision.transforms", "albumentations"])
def test_real_library_gives_the_same_items_in_workers(library, caplog, monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
    t = pytest.importorskip(library)
    pixels = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)

    def build():
        if library == "albumentations":
            steps = t.Compose([t.RandomCrop(8, 8), t.OneOf([t.GaussNoise(), t.ColorJitter()])])
            return mapped(lambda item, rng: (steps(image=pixels)["image"],), seed_globals=True)
        steps = t.Compose([t.ToTensor(), t.RandomCrop(8), t.ColorJitter(0.5)])
        return mapped(lambda item, rng: (steps(pixels).numpy(),), seed_globals=True)

    with loky.ProcessPoolExecutor(1, env={"NO_ALBUMENTATIONS_UPDATE": "1"}) as executor:
        first, _ = check_workers_and_seeking(build, executor, caplog)
    assert len({item[0].tobytes() for item in first}) > 8


def test_generators_are_left_as_they_were_even_by_an_error():
    held = HoldsGenerators()

    def states():
        ours = held.python.getstate(), held.numpy.bit_generator.state, held.legacy.get_state()
        return random.getstate(), np.random.get_state(), ours

    def fails(item, rng):
        raise KeyError(draws_globally(item, rng), held(item, rng))

    np.random.randn()  # NumPy makes two at a time, and keeps the second.
    before = states()
    list(BUILDS["global"]())
    with pytest.raises(KeyError):
        list(mapped(fails, seed_globals=True))
    assert_equal(states(), before)


def test_draws_of_a_lazy_result_are_seeded_too():
    def lazy(item, rng):
        yield random.random()

    assert list(mapped(lazy, seed_globals=True)) == list(mapped(lazy, seed_globals=True))


def test_streams_on_two_threads_take_turns():
    def slow(item, rng):
        sleep(0.001)
        return (random.random(),)

    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(list, [mapped(slow, seed_globals=True) for _ in range(2)]))
    assert found == [list(mapped(slow, seed_globals=True))] * 2


@pytest.mark.parametrize("name", ["global", "by hand"])
def test_threads_are_refused_or_warned_of(name, processes):
    expected = list(BUILDS[name]())
    with pytest.warns(UserWarning, match="cannot run in threads.*Use processes"):
        assert list(Parallel(BUILDS[name](), backend="thread")) == expected
    with pytest.warns(UserWarning, match="read ahead on a thread"):
        list(Prefetch(BUILDS[name]()))
    assert list(Prefetch(Parallel(BUILDS[name](), executor=processes))) == expected


def seeds_only_one(item, rng):
    random.seed(rng.random())
    return (np.random.rand(),)


def seeds_once(item, rng):
    if item[0] == 0:
        np.random.seed(0)
    return (np.random.rand(),)


@pytest.mark.parametrize("function", [draws_globally, seeds_only_one, seeds_once])
def test_unseeded_draws_stay_out_of_workers_with_advice_that_fits(function):
    with pytest.warns(UserWarning, match="rules out workers.*seed_globals=True"):
        list(Parallel(mapped(function), backend="thread"))


def test_fresh_entropy_cannot_be_seeded():
    stream = mapped(lambda item, rng: (np.random.default_rng().random(),), seed_globals=True)
    assert not stream.stateless


def test_torch_that_is_imported_too_late_to_be_seeded_is_an_error(monkeypatch):
    def imports_torch(item, rng):
        sys.modules["torch"] = SimpleNamespace(default_generator=random.Random())
        return item

    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(RuntimeError, match="outside the function"):
        list(mapped(imports_torch, seed_globals=True))
