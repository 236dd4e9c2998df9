"""`Batch` and a save read in a tight loop, which must give what plain iteration does."""

import json
import random
import time
import tracemalloc

import numpy as np
import pytest

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import IndexableDataset, IterableDataset, JSONLinesDataset
from fuel_stream.schemes import ConstantScheme
from fuel_stream.transformers import Batch, Filter, FlatMapping, Mapping, RandomMapping, SkipErrors


def chain(seed, path, calls):
    draw = random.Random(seed)
    stream = draw.choice(
        [
            lambda: IndexableDataset({"n": np.arange(90)}).stream(shuffle=seed % 2 == 0),
            lambda: IterableDataset({"n": list(range(90))}).stream(),
            lambda: JSONLinesDataset(path / "*.jsonl").stream(),
        ]
    )()
    for number in range(draw.randint(1, 5)):
        stream = with_a_stage(stream, draw, lambda item, n=number: calls.append((n, int(item[0]))))
    return stream.pipe(SkipErrors) if draw.random() < 0.6 else stream


def with_a_stage(stream, draw, note):
    modulus, buffer = draw.randint(2, 40), np.zeros((), int)
    error = draw.choice([ValueError] * 4 + [KeyError, StopIteration])

    def fail(item):
        note(item)
        if item[0] % modulus == modulus - 1:
            raise error(int(item[0]))
        return item

    def refill(item):
        note(item)
        buffer[...] = item[0] + 1
        return (buffer,)

    kind, function = draw.choice(
        [
            (Mapping, fail),
            (Mapping, refill),
            (Filter, lambda item: note(item) or item[0] % modulus > 0),
            (FlatMapping, lambda item: note(item) or [(int(item[0]),)] * int(item[0] % 3)),
            (RandomMapping, lambda item, rng: note(item) or (item[0] + rng.integers(9),)),
            (SkipErrors, None),
        ]
    )
    return stream.pipe(kind, function, stateful=False) if function else stream.pipe(kind)


def trace(next_batch, examples, calls):
    """List each batch with its origins, and the cursor and the number of calls after it."""
    events = []
    try:
        while (batch := next_batch())[0]:
            events.append((*batch, len(calls), len(batch[0]) == 7 and examples.tell()))
    except StopIteration:
        pass
    except Exception as error:
        events.append((repr(error), getattr(error, "__notes__", None)))
    return events, calls, examples.data_stream.stage_failures()


@pytest.mark.parametrize("seeds", [range(n, n + 50) for n in (0, 50, 100)], ids=str)
def test_batch_does_what_reading_one_by_one_does(seeds, tmp_path):
    for number, rows in enumerate([range(50), range(0), range(50, 90)]):
        lines = ("{]" if n == 70 else json.dumps({"n": n}) for n in rows)
        (tmp_path / f"{number}.jsonl").write_text("\n".join(lines))

    def one_by_one(seed, calls):
        examples = iter(chain(seed, tmp_path, calls))

        def next_batch():
            values, origins = [], []
            for _, item in zip(range(7), examples, strict=False):
                values.append(int(item[0]))
                origins += [key for _, key in examples.origins]
            return values, origins

        return trace(next_batch, examples, calls)

    def in_a_loop(seed, calls):
        stream = chain(seed, tmp_path, calls).pipe(Batch, ConstantScheme(7))
        batches = iter(stream)

        def next_batch():
            return next(batches)[0].tolist(), [key for _, key in batches.origins]

        return trace(next_batch, stream.child_epoch_iterator, calls)

    for seed in seeds:
        assert in_a_loop(seed, []) == one_by_one(seed, []), seed


def test_rows_that_turn_huge_do_not_pile_up_in_a_save(tmp_path):
    def grow(item):
        if item[0] < 3000:
            return (np.ones(1, "u1"),)
        time.sleep(0.02)
        return (np.ones(2**21, "u1"),)

    stream = IndexableDataset(np.arange(3040)).stream().pipe(Mapping, grow)
    tracemalloc.start()
    try:
        preprocess_dataset(stream, tmp_path / "a.zarr")
        assert tracemalloc.get_traced_memory()[1] < 40 * 2**20
    finally:
        tracemalloc.stop()
