import pickle

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fuel_stream.core.item_seeds import item_rng


@given(*(st.integers(0, 2**bits) for bits in (200, 6, 40, 12, 40)))
def test_an_items_generator_is_the_one_that_numpy_seeds(seed, stage, epoch, rank, position):
    key = (stage, epoch, *divmod(position, 2**32), *([rank] if rank else []))
    expected = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))
    rng = item_rng(seed, stage, epoch, rank, position)
    assert rng.bit_generator.state == expected.bit_generator.state
    assert rng.bit_generator.seed_seq.spawn_key == key
    assert rng.spawn(1)[0].random() == expected.spawn(1)[0].random()
    assert pickle.loads(pickle.dumps(rng)).spawn(1)[0].random() == expected.spawn(1)[0].random()
