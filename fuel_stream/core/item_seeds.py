"""Makes the generators of `keyed_rng` for a stream's items, several times as fast.

Most of a generator's cost is its `SeedSequence`. That hash, which NumPy promises never to change,
is computed here for many positions at once. A test compares the two.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISpawnableSeedSequence

from fuel_stream.core.randomness import keyed_seed
from fuel_stream.core.values import Array, ceil_div

_POSITIONS = 512


def item_rng(seed: int, stage: int, epoch: int, rank: int, position: int) -> np.random.Generator:
    states = _states(seed, stage, epoch, position // _POSITIONS, rank)
    own: Any = _Seed(states[position % _POSITIONS], (seed, stage, epoch, position, rank))
    return np.random.Generator(np.random.PCG64(own))


class _Seed(ISpawnableSeedSequence):
    """Holds what PCG64 asks of a `SeedSequence`, and makes the real one for anything else."""

    def __init__(self, state: Array, key: tuple[int, ...]) -> None:
        self._state, self._key = state, key

    @functools.cached_property
    def _real(self) -> np.random.SeedSequence:
        return keyed_seed(*self._key)

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Array:
        if n_words == len(self._state) and dtype is np.uint64:
            return self._state.copy()
        return self._real.generate_state(n_words, dtype)

    def spawn(self, n_children: int) -> Any:
        return self._real.spawn(n_children)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def __reduce__(self) -> Any:
        return self._real.__reduce__()


@functools.lru_cache(maxsize=64)
def _states(seed: int, stage: int, epoch: int, block: int, rank: int) -> Array:
    """Give four 64-bit words for each of a block of positions."""
    high, low = divmod(block * _POSITIONS, 2**32)
    shared = np.random.SeedSequence(seed, spawn_key=(stage, epoch, high))
    words = max(_words_in(seed), 4) + sum(map(_words_in, (stage, epoch, high)))
    factors = itertools.islice(_factors(0x43B0D7E5, 0x931E8875), 4 * words, None)
    pool = [np.full(_POSITIONS, word, np.uint32) for word in shared.pool]
    positions = np.arange(low, low + _POSITIONS).astype(np.uint32)
    for values in [positions, *[np.full_like(positions, rank)] * bool(rank)]:
        hashes = [_hashed(values, *next(factors)) for _ in pool]
        pool = [_folded(p * 0xCA01F9DD - h * 0x4973F715) for p, h in zip(pool, hashes, strict=True)]
    pairs = zip(pool * 2, _factors(0x8B51F9DD, 0x58F38DED), strict=False)
    halves = np.stack([_hashed(values, *pair) for values, pair in pairs], 1)
    return halves.astype("<u4").view("<u8").astype(np.uint64)


def _words_in(number: int) -> int:
    return max(ceil_div(int(number).bit_length(), 32), 1)


def _factors(factor: int, step: int) -> Iterator[tuple[int, int]]:
    while True:
        yield factor, (factor := factor * step % 2**32)


def _hashed(values: Array, mask: int, factor: int) -> Array:
    return _folded((values ^ mask) * factor)


def _folded(values: Array) -> Array:
    values ^= values >> 16
    return values
