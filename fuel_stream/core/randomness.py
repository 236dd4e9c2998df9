"""Keyed generators, and saving the state of ordinary ones."""

import base64
import random
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fuel_stream.config_parser import config
from fuel_stream.core.compat import is_instance
from fuel_stream.core.values import whole_number

# Stage 0 is the iteration scheme; seeded transformers count on from 1.
SCHEME_STAGE = 0


@dataclass(frozen=True)
class CarriedState:
    """What a stage or dataset carries from one item to the next, apart from its position."""

    # Those whose state can be saved and put back.
    generators: list[Any] = field(default_factory=list)
    # The generators that a user's function reaches, by name. A global one is None.
    outside: Sequence[tuple[str, Any]] = ()
    # What shows that there is more, as in "it was given stateful=True".
    remembers: str = ""
    # Of a dataset: the user's objects and functions that run when it is read.
    code: Sequence[Any] = ()
    # Whether it reads a one-shot iterator that has been read from.
    is_spent: bool = False
    # Whether it seeds the global generators for each item, which other threads would disturb.
    seeds_globals: bool = False
    # Whether its epochs never end, so that each depends on how far the one before was read.
    is_endless: bool = False

    @property
    def draws_globally(self) -> bool:
        return any(generator is None for _, generator in self.outside)


def carried_by(datasets: Iterable[Any]) -> CarriedState:
    """Give what a dataset carries that only reads others."""
    parts = [dataset.carried_state() for dataset in datasets]
    generators = [generator for part in parts for generator in part.generators]
    return CarriedState(generators, code=[code for part in parts for code in part.code])


def resolve_seed(seed: int | None) -> int:
    return whole_number(config.default_seed if seed is None else seed, "seed", 0)


def keyed_rng(
    seed: int, stage: int, epoch: int, position: int = 0, rank: int = 0
) -> "np.random.Generator":
    """Make the generator for one item, independent of those for any other key."""
    return np.random.Generator(np.random.PCG64(keyed_seed(seed, stage, epoch, position, rank)))


def keyed_seed(
    seed: int, stage: int, epoch: int, position: int, rank: int
) -> "np.random.SeedSequence":
    key = (stage, epoch, *divmod(position, 2**32), *([rank] if rank else []))
    return np.random.SeedSequence(seed, spawn_key=key)


def has_state(value: object) -> bool:
    """Tell a generator whose state can be saved."""
    kinds = (np.random.RandomState, np.random.Generator, random.Random)
    is_torchs = is_instance(value, "torch", "Generator")
    return is_torchs or (isinstance(value, kinds) and not isinstance(value, random.SystemRandom))


def generators_in(owner: object) -> list[Any]:
    """Find the random generators among an object's attributes."""
    # A list, since a thread that reads ahead may set an attribute meanwhile.
    values = list(getattr(owner, "__dict__", {}).values())
    return list(filter(has_state, map(_behind, values)))


def _behind(value: object) -> object:
    """Give the global generator for ``rng=numpy.random`` or ``rng=random``."""
    if value is np.random or value is random:
        return value.random.__self__
    return value


def get_states(generators: Iterable[Any]) -> list[Any]:
    """Give the generators' states in a form that JSON can hold."""
    return [_pack(_state(generator)) for generator in generators]


def set_states(generators: Iterable[Any], states: Iterable[Any]) -> None:
    for generator, packed in zip(generators, states, strict=True):
        state = _unpack(packed)
        if isinstance(generator, np.random.RandomState):
            generator.set_state(state)
        elif isinstance(generator, np.random.Generator):
            generator.bit_generator.state = state
        elif not isinstance(generator, random.Random):
            generator.set_state(sys.modules["torch"].from_numpy(state))
        else:
            generator.setstate((state["version"], tuple(state["key"].tolist()), state["gauss"]))


def _state(generator: Any) -> Any:
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if not isinstance(generator, random.Random):
        return generator.get_state().numpy()
    version, key, gauss = generator.getstate()
    return {"version": version, "key": np.array(key, np.uint32), "gauss": gauss}


def _pack(state: Any) -> Any:
    if isinstance(state, np.ndarray):
        return [state.dtype.str, base64.b64encode(state.tobytes()).decode()]
    if isinstance(state, dict):
        return {key: _pack(value) for key, value in state.items()}
    return state


def _unpack(state: Any) -> Any:
    if isinstance(state, list):
        return np.frombuffer(base64.b64decode(state[1]), state[0]).copy()
    if isinstance(state, dict):
        return {key: _unpack(value) for key, value in state.items()}
    return state
