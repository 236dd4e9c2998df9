import pickle

import numpy as np
import pytest

from fuel_stream import config
from fuel_stream.schemes import (
    ConcatenatedScheme,
    ConstantScheme,
    SequentialExampleScheme,
    SequentialScheme,
    ShuffledExampleScheme,
    ShuffledScheme,
    cross_validation,
)


def epoch(scheme):
    return list(scheme.get_request_iterator())


def orders(indices, seed):
    """Yield what Fuel draws: each epoch, one shuffle of a list in the original order."""
    rng = np.random.RandomState(seed)
    while True:
        order = list(indices)
        rng.shuffle(order)
        yield order


@pytest.mark.parametrize(
    ("scheme", "requests"),
    [
        (ConstantScheme(4, num_examples=10), [4, 4, 2]),
        (ConstantScheme(4, num_examples=8), [4, 4]),
        (ConstantScheme(4, num_examples=0), []),
        (ConstantScheme(4, times=3), [4, 4, 4]),
        (SequentialScheme(5, 2), [[0, 1], [2, 3], [4]]),
        (SequentialScheme(np.array([9, 2, 9]), 2), [[9, 2], [9]]),
        (SequentialScheme(iter([9, 2, 9]), 5), [[9, 2, 9]]),
        (SequentialScheme(0, 2), []),
        (SequentialExampleScheme(np.int32(3)), [0, 1, 2]),
        (SequentialExampleScheme(range(9, 0, -4)), [9, 5, 1]),
        (
            ConcatenatedScheme([SequentialScheme(3, 2), SequentialScheme([7], 2)]),
            [[0, 1], [2], [7]],
        ),
    ],
)
def test_requests_are_plain_ints_and_repeat_each_epoch(scheme, requests):
    assert [repr(epoch(scheme)) for _ in range(2)] == [repr(requests)] * 2


def test_a_constant_scheme_with_no_limit_goes_on():
    requests = ConstantScheme(3).get_request_iterator()
    assert {next(requests) for _ in range(2000)} == {3}


@pytest.mark.parametrize("examples", [11, range(3, 40, 4), [5, 1, 5, 8, 0], np.arange(7)[::-1]])
def test_shuffled_schemes_draw_as_fuel_does(examples):
    singles = ShuffledExampleScheme(examples, np.random.RandomState(5))
    batches = ShuffledScheme(examples, 3, np.random.RandomState(5))
    ordered = ShuffledScheme(examples, 3, np.random.RandomState(5), sorted_indices=True)
    expected = orders(range(examples) if isinstance(examples, int) else examples, 5)
    for _ in range(3):
        order = next(expected)
        cut = [order[start : start + 3] for start in range(0, len(order), 3)]
        assert epoch(singles) == order
        assert epoch(batches) == cut
        assert epoch(ordered) == [sorted(batch) for batch in cut]


def test_the_default_generator_is_seeded_from_the_configuration(monkeypatch):
    assert epoch(ShuffledExampleScheme(10)) == [2, 9, 6, 4, 0, 3, 1, 7, 8, 5]
    monkeypatch.setattr(config._settings["default_seed"], "assigned", 8)
    assert epoch(ShuffledExampleScheme(10)) == next(orders(range(10), 8))


@pytest.mark.parametrize(
    "scheme",
    [
        ConstantScheme(2, num_examples=7),
        ConstantScheme(2, times=3),
        ShuffledScheme(7, 2),
        ConcatenatedScheme([ShuffledExampleScheme(3), SequentialExampleScheme(2)]),
    ],
)
def test_requests_pickle_mid_epoch(scheme):
    requests = scheme.get_request_iterator()
    next(requests)
    assert list(pickle.loads(pickle.dumps(requests))) == list(requests) != []


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: ConstantScheme(2, num_examples=4, times=2), ValueError, "not both"),
        (lambda: ConstantScheme(0), ValueError, "batch_size"),
        (lambda: SequentialScheme(4, 1.5), TypeError, "batch_size"),
        (lambda: SequentialScheme(float("nan"), 2), TypeError, "examples"),
        (lambda: ShuffledExampleScheme(-1), ValueError, "examples"),
        (lambda: ConcatenatedScheme([]), ValueError, "one or more"),
        (
            lambda: ConcatenatedScheme([ConstantScheme(2), SequentialExampleScheme(2)]),
            ValueError,
            "all request",
        ),
        (lambda: next(cross_validation(SequentialExampleScheme, 7, 2)), ValueError, "strict=False"),
        (lambda: next(cross_validation(SequentialExampleScheme, 7, 0, False)), ValueError, "folds"),
    ],
)
def test_bad_arguments_are_named(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_each_fold_is_held_out_once():
    folds = cross_validation(SequentialScheme, 6, 3, batch_size=3)
    assert [(epoch(train), epoch(valid)) for train, valid in folds] == [
        ([[2, 3, 4], [5]], [[0, 1]]),
        ([[0, 1, 4], [5]], [[2, 3]]),
        ([[0, 1, 2], [3]], [[4, 5]]),
    ]


def test_uneven_folds_come_with_their_sizes():
    folds = cross_validation(SequentialExampleScheme, 5, 2, strict=False)
    assert [(epoch(valid), size) for _, valid, size in folds] == [([0, 1], 2), ([2, 3, 4], 3)]
