"""Which of the generators that a function draws from are seeded anew for each item."""

import functools
import inspect
from typing import Any, NamedTuple

from fuel_stream.fingerprint.generators import IN_CONSTRUCTOR, module_of_draw
from fuel_stream.fingerprint.scopes import Scope, dotted_name, is_users_function

_SEEDS = {
    "random.seed": "random",
    "numpy.random.seed": "numpy.random",
    "numpy.random.mtrand.seed": "numpy.random",
    "torch.manual_seed": "torch",
    "torch.random.manual_seed": "torch",
    "torch.default_generator.manual_seed": "torch",
}


class Seeding(NamedTuple):
    # Whether the function seeds a global generator by itself.
    is_by_hand: bool
    # The generators that it holds, for its caller to seed.
    held: list[Any]
    # Those that nothing seeds, as a survey lists them.
    unseeded: list[tuple[str, Any]]


def seeding_of(function: Any, reached: list[tuple[str, Any]], caller_seeds: bool) -> Seeding:
    """Sort a function's generators. With `caller_seeds`, global and held ones get seeded."""
    by_hand = seeded_modules(function)
    held = [generator for _, generator in reached if generator is not None and caller_seeds]

    def is_seeded(name: str, generator: Any) -> bool:
        # What a constructor made is among those held.
        if generator is not None or name.endswith(IN_CONSTRUCTOR):
            return bool(held)
        module = module_of_draw(name)
        return module is not None and (caller_seeds or module in by_hand)

    return Seeding(bool(by_hand), held, [each for each in reached if not is_seeded(*each)])


def seeded_modules(function: Any, levels: int = 2) -> set[str]:
    """Name those that a callable, or a helper that it calls, seeds with a computed number."""
    while isinstance(function, functools.partial):
        function = function.func
    if not inspect.isroutine(function) and not isinstance(function, type):
        function = inspect.getattr_static(function, "__call__", None)
    if not levels or not is_users_function(function := getattr(function, "__func__", function)):
        return set()
    scope, found = Scope(function), set()
    for call in scope.usage.all_calls:
        callee, *arguments = call.operands
        # A fixed seed is likely to be set once, and not for each item.
        if all(seed.kind != "local" and scope.values(seed) for seed in arguments):
            continue
        for value in scope.values(callee):
            module = _SEEDS.get(dotted_name(value))
            found |= {module} if module else seeded_modules(value, levels - 1)
    return found
