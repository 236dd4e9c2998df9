"""A function that draws from a global generator inside a library is treated as one seen to."""

import json
import os
import random
import threading
import time

import numpy as np
import pytest

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import IndexableDataset, JSONLinesDataset, WrappedDataset
from fuel_stream.schemes import ConstantScheme
from fuel_stream.transformers import Batch, Mapping, Parallel, Prefetch, SourcewiseMapping
from tests.parallel.pipelines import local_cluster

pytestmark = pytest.mark.filterwarnings("ignore:.* draws from")


@pytest.fixture(params=["numpy", "torch"])
def noisy(request):
    """A function whose draws do not show in its own code, as those of torchvision's do not."""
    if request.param == "torch":
        torch = pytest.importorskip("torch")
        layer = torch.nn.Dropout()
        return lambda x: int(layer(torch.arange(100.0)).sum())
    import pandas as pd

    numbers = pd.Series(np.arange(10_000))
    return lambda x: int(numbers.sample().iloc[0])


def seed():
    np.random.seed(0)
    random.seed(0)
    if torch := __import__("sys").modules.get("torch"):
        torch.manual_seed(0)


def rows():
    return IndexableDataset(np.arange(30)).stream()


def run(stream):
    seed()
    return np.ravel([value for value, *_ in stream]).tolist()


CHAINS = {
    "alone": lambda f: rows().pipe(SourcewiseMapping, f),
    "twice": lambda f: (
        rows().pipe(SourcewiseMapping, f).pipe(SourcewiseMapping, lambda x: x + f(x))
    ),
    "around a batch": lambda f: (
        Batch(rows().pipe(SourcewiseMapping, f), ConstantScheme(3))
        .pipe(SourcewiseMapping, np.negative)
        .pipe(SourcewiseMapping, lambda x: x + f(x))
    ),
}


@pytest.mark.parametrize("backend", ["process", "thread"])
@pytest.mark.parametrize("chain", CHAINS)
def test_workers_give_the_serial_draws(noisy, chain, backend, processes):
    executor = processes if backend == "process" else None
    stream = Parallel(CHAINS[chain](noisy), backend=backend, executor=executor)
    with pytest.warns(UserWarning, match="draws from the global generator.*RandomMapping"):
        assert run(stream) == run(CHAINS[chain](noisy))


@pytest.mark.parametrize("wrap", [lambda stream: stream, Prefetch])
@pytest.mark.parametrize("count", [1, 10])
def test_a_resumed_run_goes_on_with_the_serial_draws(noisy, count, wrap):
    seed()
    iterator = iter(wrap(CHAINS["alone"](noisy)))
    for _ in range(count):
        next(iterator)
    state, rest = json.dumps(iterator.state_dict()), list(iterator)
    seed()
    (iterator := iter(wrap(CHAINS["alone"](noisy)))).load_state_dict(json.loads(state))
    assert list(iterator) == rest


def test_a_later_function_is_not_blamed_for_the_draws(noisy):
    list(stream := CHAINS["alone"](noisy).pipe(Batch, ConstantScheme(3)).pipe(Mapping, tuple))
    assert stream.stateless


def test_an_update_rebuilds(noisy, tmp_path):
    def update():
        stream = JSONLinesDataset(tmp_path / "*.jsonl").stream().pipe(SourcewiseMapping, noisy)
        return preprocess_dataset(stream, tmp_path / "a.h5", if_exists="update").last_update

    for name in "ab":
        (tmp_path / f"{name}.jsonl").write_text(f'{{"n": "{name}"}}\n' * 3)
        assert update().kept == 0


class Jittered:
    def __init__(self, rng=None):
        self.rng, self.order = rng, np.random.permutation(20)

    def __len__(self):
        return 20

    def __getitem__(self, row):
        return self.rng.random() if self.rng else os.getpid()


def jittered(*rng):
    return WrappedDataset(Jittered(*rng), "x").stream()


def test_a_wrapped_dataset_that_holds_a_generator_repeats_no_draw(processes):
    stream = Parallel(jittered(random.Random(0)), executor=processes)
    assert run(stream) == run(jittered(random.Random(0)))


def test_nor_do_loader_workers_in_later_epochs():
    torch = pytest.importorskip("torch")
    from fuel_stream.pytorch import TorchStream

    items = TorchStream(jittered(np.random.default_rng(0)))
    loader = torch.utils.data.DataLoader(items, None, num_workers=2, multiprocessing_context="fork")
    assert len({float(x) for _ in range(3) for (x,) in loader}) == 60


def test_a_draw_in_a_constructor_costs_no_workers(processes):
    assert os.getpid() not in run(Parallel(jittered(), executor=processes))


def test_a_dask_workers_own_draws_are_not_blamed_on_a_function(tmp_path):
    def slow_pid(_):
        time.sleep(0.002)
        return os.getpid()

    def keep_drawing():
        threading.Thread(
            target=lambda: [time.sleep(random.random() / 1000) for _ in range(20_000)], daemon=True
        ).start()

    stream = SourcewiseMapping(IndexableDataset(list(range(100))).stream(), slow_pid)
    stream = SourcewiseMapping(stream, lambda pid: pid)
    with local_cluster(tmp_path, workers=1) as client:
        client.run(keep_drawing)
        saved = preprocess_dataset(stream, tmp_path / "a.h5", executor=client)
    assert os.getpid() not in [pid for (pid,) in saved.stream()]
