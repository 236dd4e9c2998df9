"""A pipeline that can be watched and stopped, for saves that name it by a fingerprint."""

import numpy as np

from fuel_stream.datasets import IndexableDataset
from fuel_stream.transformers import Mapping


class Stop(Exception):
    pass


def example(number):
    """64 bytes and a number. With `small_blocks`, 4 rows fill a block and 16 a shard."""
    return np.arange(16, dtype=np.float32) + 100 * int(number), np.int64(number)


def counting(numbers, watch=lambda number: None, make=example):
    def compute(item):
        watch(int(item[0]))
        return make(item[0])

    numbers = np.array(numbers)
    return IndexableDataset({"x": numbers, "y": numbers}).stream().pipe(Mapping, compute)


def stop_at(last):
    def watch(number):
        if number == last:
            raise Stop

    return watch


def assert_holds(saved, numbers):
    rows = zip(*saved[:], strict=True)
    assert [(x.tolist(), y) for x, y in rows] == [(x.tolist(), y) for x, y in map(example, numbers)]
