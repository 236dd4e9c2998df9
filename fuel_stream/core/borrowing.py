"""Using generators that belong to others, such as the global ones, and putting them back."""

import contextlib
import os
import pickle
import random
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

# Threads share the generators, and a cluster may run several tasks in one process.
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: globals().update(_lock=threading.RLock()))


def global_generators() -> dict[str, Any]:
    """Give the process's generators by module; PyTorch's, for the CPU, only if it is imported."""
    found = {"random": random, "numpy.random": np.random}
    if (generator := getattr(sys.modules.get("torch"), "default_generator", None)) is not None:
        found["torch"] = generator
    return found


def global_states() -> dict[str, bytes]:
    """Give the state of each global generator, in a form that can be compared."""
    # Another thread may have seeded them for one item, and will put them back.
    with _lock:
        states = {name: _state_of(each) for name, each in global_generators().items()}
    return {n: pickle.dumps(s.numpy() if hasattr(s, "numpy") else s) for n, s in states.items()}


def reseed(generator: Any, seed: int) -> None:
    """Seed a generator of Python's, NumPy's or PyTorch's, in place."""
    generator = _bits_of(generator)
    if isinstance(generator, np.random.BitGenerator):
        generator.state = type(generator)(seed).state
    elif hasattr(generator, "manual_seed"):
        generator.manual_seed(seed)
    else:
        generator.seed(seed)


def _bits_of(generator: Any) -> Any:
    return generator.bit_generator if isinstance(generator, np.random.Generator) else generator


def _state_of(generator: Any) -> Any:
    if isinstance(generator, np.random.BitGenerator):
        return generator.state
    if generator is np.random or isinstance(generator, np.random.RandomState):
        state = generator.get_state(legacy=False)
        if "key" in state["state"]:
            # NumPy reads it back number by number, which is several times as fast from a list.
            state["state"]["key"] = state["state"]["key"].tolist()
        return state
    return generator.getstate() if hasattr(generator, "getstate") else generator.get_state()


def _put_back(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.BitGenerator):
        generator.state = state
    elif hasattr(generator, "setstate"):
        generator.setstate(state)
    else:
        generator.set_state(state)


@contextlib.contextmanager
def put_back(generators: Iterable[Any]) -> Iterator[None]:
    """Leave generators as they were before the block."""
    states = [(each, _state_of(each)) for each in map(_bits_of, generators)]
    try:
        yield
    finally:
        for generator, state in states:
            _put_back(generator, state)


def sole_borrower() -> contextlib.AbstractContextManager[Any]:
    """Keep other threads that borrow generators waiting."""
    return _lock
