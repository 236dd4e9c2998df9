"""Recognise random generators, and calls that draw from a global one."""

import random
import re
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from fuel_stream.fingerprint.scopes import Scope, dotted_name

_CONSTRUCTOR = re.compile(
    r"numpy\.random\.(.*\.)?"
    r"(default_rng|RandomState|SeedSequence|PCG64(DXSM)?|MT19937|Philox|SFC64)|random\.Random"
)
_GLOBAL_DRAW = re.compile(
    r"(numpy\.)?random(\.(?!default_rng|seed|[gs]et_?state|bit_generator|mtrand)[a-z][a-z_0-9]*)?"
    r"|random\.SystemRandom|(os|posix|nt)\.urandom|uuid\.uuid4|secrets\.(?!compare_digest)\w+"
    r"|torch\.(rand(n|int|perm)?(_like)?|normal|bernoulli|multinomial|poisson)"
    r"|torch\.nn\.functional\.dropout(\dd)?"
)
IN_CONSTRUCTOR = ", in __init__"
_DRAWING_METHODS = {"rvs", "uniform_", "normal_", "bernoulli_", "random_", "exponential_"}


def is_generator(value: object) -> bool:
    kinds = (random.Random, np.random.RandomState, np.random.Generator, np.random.BitGenerator)
    torch_kind = getattr(sys.modules.get("torch"), "Generator", ())
    return issubclass(type(value), (kinds, torch_kind))


def global_name(generator: object) -> str | None:
    """Name a generator whose state belongs to the process and not to the pipeline."""
    if generator is getattr(random.random, "__self__", None) or (
        isinstance(generator, random.SystemRandom)
    ):
        return "random"
    if generator is getattr(np.random.rand, "__self__", None):
        return "numpy.random"
    if generator is getattr(sys.modules.get("torch"), "default_generator", None):
        return "torch.default_generator"
    return None


def state(generator: Any) -> object:
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, np.random.BitGenerator):
        return generator.state
    return generator.get_state()


def draws_globally(dotted: str) -> bool:
    """Tell a global generator's module or function, apart from torch's, which may be given one."""
    return not dotted.startswith("torch") and bool(_GLOBAL_DRAW.fullmatch(dotted))


def module_of_draw(name: str) -> str | None:
    """Say whose global generator is behind a name from a survey. None is fresh entropy."""
    if name.endswith("()"):
        return "numpy.random" if name == "rvs()" else "torch"
    modules = (m for m in ("random", "numpy.random", "torch") if f"{name}.".startswith(f"{m}."))
    return None if name == "random.SystemRandom" else next(modules, None)


def unseeded_calls(scope: Scope) -> Iterator[str]:
    """Name the calls in a function that draw from a global generator or from fresh entropy."""
    for call in scope.usage.all_calls:
        callee, *arguments = call.operands
        if {"generator", "random_state"}.intersection(call.value):
            continue
        if callee.kind == "attribute" and callee.value in _DRAWING_METHODS:
            yield f"{callee.value}()"
        for dotted in map(dotted_name, scope.values(callee)):
            if _GLOBAL_DRAW.fullmatch(dotted):
                yield dotted
            elif _CONSTRUCTOR.fullmatch(dotted) and all(
                # A parameter that defaults to None may still be given a seed.
                seed.kind != "local" and [v is None for v in scope.values(seed)] == [True]
                for seed in arguments
            ):
                where = IN_CONSTRUCTOR if scope.function.__name__ == "__init__" else ""
                yield f"{dotted.rpartition('.')[2]}() without a seed{where}"
