import json
import random

import numpy as np
import pytest

from fuel_stream.core.randomness import get_states, keyed_rng, resolve_seed, set_states


def test_no_two_keys_give_the_same_draws():
    keys = [(*key, position) for key in np.ndindex(3, 3, 3) for position in (0, 1, 2**32)]
    assert len({keyed_rng(*key).random() for key in keys}) == len(keys)


def test_no_seed_means_the_default_and_a_bad_one_is_refused():
    assert resolve_seed(None) == 1
    with pytest.raises(ValueError, match="seed"):
        resolve_seed(-1)


@pytest.mark.parametrize(
    ("make", "method"),
    [
        (np.random.RandomState, "normal"),
        (np.random.default_rng, "normal"),
        (lambda seed: np.random.Generator(np.random.Philox(seed)), "normal"),
        (random.Random, "gauss"),
    ],
)
def test_a_generators_state_survives_json_with_its_spare_draw(make, method):
    first, second = make(1), make(2)
    getattr(first, method)(0, 1)
    set_states([second], json.loads(json.dumps(get_states([first]))))
    assert getattr(first, method)(0, 1) == getattr(second, method)(0, 1)
