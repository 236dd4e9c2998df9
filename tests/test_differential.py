"""Random chains of built-ins over odd data give the same items, however they are run.

A test's number is the seed of its chain. ``FUEL_STREAM_THOROUGH=1`` tries many more.
"""

import functools
import json
import pickle
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import loky
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from fuel_stream import PreprocessedDataset, preprocess_dataset
from fuel_stream import transformers as t
from tests.chains import Chain
from tests.stores import THOROUGH

SEEDS = range(1900 if THOROUGH else 57)
LAYOUTS = [(".records", None), (".h5", None), (".zarr", "zstd"), (".h5", "gzip"), (".zarr", None)]

pytestmark = pytest.mark.xdist_group("differential")


def frozen(value):
    """Give a value's type, dtype, shape and bits as they are now, in a form that compares."""
    if scipy.sparse.issparse(value):
        return "sparse", frozen(value.toarray())
    if isinstance(value, pd.Series):
        return "Series", frozen(value.to_numpy())
    if isinstance(value, dict):
        return {key: frozen(part) for key, part in value.items()}
    if isinstance(value, list | tuple | deque) or getattr(value, "dtype", 0) == np.dtype(object):
        return type(value).__name__, [frozen(part) for part in value]
    if isinstance(value, np.ndarray | np.generic):
        return str(value.dtype), value.shape, value.tobytes()
    return value


def read(items):
    return [frozen(item) for item in items]


def as_stored(value):
    """Like `frozen`, but a list or a Series of numbers counts as its array, as in a store."""
    is_numbers = isinstance(value, list | deque | pd.Series | int)
    return frozen(np.asarray(value) if is_numbers else value)


def examples_of(stream):
    """Give the examples of each item. A store keeps these, but not a batch's container."""

    def split(batch):
        if scipy.sparse.issparse(batch):
            return [as_stored(batch[[row]]) for row in range(batch.shape[0])]
        return [as_stored(example) for example in batch]

    convert = as_stored if stream.produces_examples else split
    return [[convert(value) for value in item] for item in stream]


@pytest.fixture(params=SEEDS)
def seed(request):
    return request.param


@pytest.fixture
def chain(seed):
    print(chain := Chain(seed))
    return chain


@functools.cache
def plain_epochs(seed):
    stream = Chain(seed).build(is_tame=True)
    return [read(stream) for _ in range(3)]


@pytest.fixture
def epochs(seed):
    return plain_epochs(seed)


@pytest.fixture(scope="module")
def processes():
    with loky.ProcessPoolExecutor(2) as executor:
        yield executor


def assert_yields(stream, epochs):
    with closing(stream):
        assert [read(stream) for _ in epochs] == epochs


def interrupted(stream, epochs, seed):
    """Give an iterator somewhere in the first two epochs, and what is still to come."""
    epoch = seed % 2
    position = seed // 2 % (len(epochs[epoch]) + 1)
    for _ in range(epoch):
        list(stream)
    iterator = stream.get_epoch_iterator()
    for _ in range(position):
        next(iterator)
    return iterator, [epochs[epoch][position:], epochs[epoch + 1]]


def somehow(stream, seed):
    """Read a stream plainly, prefetched or in threads."""
    if seed % 3 == 0:
        return stream
    return t.Prefetch(stream, 2) if seed % 3 == 1 else t.Parallel(stream, backend="thread")


def test_refilled_buffers_and_edits_in_place_change_nothing(chain, epochs):
    assert_yields(chain.build(), epochs)


def test_threads_change_nothing(chain, epochs):
    assert_yields(t.Parallel(chain.build(), 3, backend="thread"), epochs)


@pytest.mark.slow
def test_processes_change_nothing(chain, epochs, processes):
    assert_yields(t.Parallel(chain.build(), executor=processes), epochs[:2])


def test_prefetching_changes_nothing(chain, epochs):
    assert_yields(t.Prefetch(chain.build(), 3), epochs)


def test_a_restored_chain_continues(chain, epochs, seed):
    with closing(somehow(chain.build(), seed)) as stream:
        iterator, rest = interrupted(stream, epochs, seed)
        state = json.dumps(iterator.state_dict())
    with closing(somehow(chain.build(), seed // 3)) as stream:
        iterator = stream.get_epoch_iterator()
        iterator.load_state_dict(json.loads(state))
        assert [read(iterator), read(stream)] == rest


def test_an_unpickled_chain_continues(chain, epochs, seed):
    with closing(somehow(chain.build(), seed)) as stream:
        iterator, rest = interrupted(stream, epochs, seed)
        # Under earlier protocols, NumPy swaps the bytes of a big-endian array.
        iterator = pickle.loads(pickle.dumps(iterator, protocol=5))
    with closing(iterator.data_stream) as stream:
        assert [read(iterator), read(stream)] == rest


def test_a_store_replays_the_first_epoch(chain, seed, quick_path):
    suffix, compression = LAYOUTS[0 if chain.holds_objects else seed % len(LAYOUTS)]
    path = quick_path / f"saved{suffix}"
    with ThreadPoolExecutor(2) as threads:
        executor = threads if seed % 2 else None
        preprocess_dataset(chain.build(), path, compression=compression, executor=executor)
    replay = PreprocessedDataset(path, allow_pickle=True).stream()
    assert examples_of(replay) == examples_of(chain.build(is_tame=True))
