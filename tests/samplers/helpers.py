import json

import numpy as np

from fuel_stream.datasets import Dataset, IndexableDataset
from fuel_stream.samplers import LoadRequest, Sampler
from fuel_stream.streams import DataStream


class Recording(IndexableDataset):
    """Row i holds i. Keeps the rows of every read."""

    _transient = ("reads",)

    def __init__(self, rows):
        super().__init__(np.arange(rows))
        self.reads = []

    def get_data(self, state=None, request=None):
        self.reads.append(np.atleast_1d(request).tolist())
        return super().get_data(state, request)

    stateless = True
    takes_arrays = True


class ListsOnly(Dataset):
    """A dataset as written for Fuel."""

    provides_sources = ("double", "name")
    num_examples = 20

    def get_data(self, state=None, request=None):
        assert type(request) is list
        assert all(type(row) is int for row in request)
        return np.array(request) * 2, [f"row {row}" for row in request]


class Fixed(Sampler):
    def __init__(self, *loads):
        super().__init__()
        self.loads = loads

    def sample(self, rng):
        yield from self.loads


class Groups(Sampler):
    """Neighbouring rows in batches of the given sizes, shuffled, `per_load` batches to a read."""

    def __init__(self, sizes, per_load=3, seed=None):
        super().__init__(seed)
        self.sizes, self.per_load = tuple(sizes), per_load

    def sample(self, rng):
        edges = np.cumsum([0, *self.sizes])
        order = rng.permutation(len(self.sizes))
        for first in range(0, len(order), self.per_load):
            slices = [slice(edges[i], edges[i + 1]) for i in order[first : first + self.per_load]]
            stops = np.cumsum([run.stop - run.start for run in slices])
            yield LoadRequest(slices, np.split(np.arange(stops[-1]), stops[:-1]))


def epoch(sampler):
    """List the rows of each request in the sampler's next epoch."""
    return [np.atleast_1d(request).tolist() for request in sampler.get_request_iterator()]


def batches(items):
    return [np.atleast_1d(item[0]).tolist() for item in items]


def flat(lists):
    return [value for values in lists for value in values]


def over_rows(rows, sampler):
    return DataStream(IndexableDataset(np.arange(rows)), sampler)


def restored(stream, state):
    iterator = iter(stream)
    iterator.load_state_dict(json.loads(json.dumps(state)))
    return iterator
