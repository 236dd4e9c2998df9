"""The variables outside a function that it reads: defaults, closure cells and globals."""

import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from fuel_stream.fingerprint.bytecode import code_of
from fuel_stream.fingerprint.origins import is_users, qualified
from fuel_stream.fingerprint.scopes import (
    MISSING,
    LibraryName,
    Scope,
    cell_value,
    cells,
    defaults,
    is_library,
    is_users_function,
)
from fuel_stream.fingerprint.usage import Expression, usage

# Adding to one of these runs no code of the user's and returns nothing.
TALLY_TYPES = {int, float, list, dict, set, deque, Counter, defaultdict, OrderedDict, np.ndarray}
_BY_NAME = {"globals", "eval", "exec"}
_ARGUMENT_PARSERS = {"parse_args", "parse_known_args"}


class Variable(NamedTuple):
    holder: object  # With the key, it tells this variable from all others in the process.
    key: str
    value: Any
    label: str


def variables_read(scope: Scope, name: str) -> list[Variable]:
    """List what a function reads, leaving out what it only adds to. Some may be `MISSING`."""
    found: dict[tuple[str, str], Variable] = {}
    for load in scope.usage.loads:
        for start, imported in _starts(scope, load, name):
            variable, taken = _follow(start, (*imported, *load.attribute_names()))
            use = load
            for _ in range(taken - len(imported)):
                use = use.attribute or use
            is_tally = use.tally and type(variable.value) in TALLY_TYPES
            if not is_tally:
                variable = _as_command_line(variable, use)
                found.setdefault((start.label, variable.label), variable)
    if any(load.kind == "global" and load.value in _BY_NAME for load in scope.usage.loads):
        found |= {(each.label, each.label): each for each in _settings_and_code(scope.function)}
    if any(use.value in _ARGUMENT_PARSERS for use in scope.usage.attributes):
        found["", ""] = Variable(sys, "sys.argv", tuple(sys.argv[1:]), "sys.argv")
    # Pythons compile the same source into different orders.
    return [*_defaults(scope, name), *(found[key] for key in sorted(found))]


def _settings_and_code(function: FunctionType) -> Iterator[Variable]:
    """Yield the globals that a computed name is likely to stand for."""
    namespace = function.__globals__
    for key, value in namespace.items():
        is_code = is_users_function(value) or (isinstance(value, type) and is_users(value))
        if key[0] != "_" and (is_code or (key.isupper() and not isinstance(value, ModuleType))):
            yield Variable(namespace, key, value, qualified(namespace.get("__name__"), key))


def _as_command_line(variable: Variable, use: Expression) -> Variable:
    """Give what is read of ``sys.argv``; any other variable as it is."""
    value = variable.value
    if value is not sys.argv and not (
        type(value) is LibraryName and value.dotted[:8] == "sys.argv"
    ):
        return variable
    if use.key is not None and use.key.kind == "constant" and type(index := use.key.value) is int:
        label = f"sys.argv[{index}]"
        return Variable(sys, label, tuple(sys.argv[index:][:1]), label)
    # The script's own path says nothing of what it computes.
    return Variable(sys, "sys.argv", tuple(sys.argv[1:]), "sys.argv")


def fixed_variables(scope: Scope, name: str) -> list[Variable]:
    """List the defaults, and the cells that neither a function nor its siblings assign."""
    closure = cells(scope.function)
    siblings = [f for f in map(cell_value, closure.values()) if type(f) is FunctionType]
    assigned = {
        id(cell)
        for function in (scope.function, *siblings)
        for key, cell in cells(function).items()
        if key in usage(code_of(function)).assigned
    }
    fixed = [
        Variable(cell, key, cell_value(cell), f"{name}.{key}")
        for key, cell in closure.items()
        if id(cell) not in assigned
    ]
    return [*_defaults(scope, name), *fixed]


def _defaults(scope: Scope, name: str) -> list[Variable]:
    return [
        Variable(scope.function, f"default {key}", value, f"{name}({key}=)")
        for key, value in defaults(scope.function).items()
        if not (scope.usage.only_tallies(key) and type(value) in TALLY_TYPES)
    ]


def _starts(
    scope: Scope, load: Expression, name: str
) -> Iterator[tuple[Variable, tuple[str, ...]]]:
    """Yield what a name may stand for, with the attributes that an import took of it."""
    function, key = scope.function, load.value
    if key == "__class__":  # Only newer Pythons load it for super(). The class counts anyway.
        return
    if load.kind == "free":
        cell = cells(function)[key]
        yield Variable(cell, key, cell_value(cell), f"{name}.{key}"), ()
    elif load.kind == "global":
        namespace = function.__globals__
        label = qualified(namespace.get("__name__"), key)
        yield Variable(namespace, key, namespace.get(key, MISSING), label), ()
    for module, imported in scope.imports(key):
        yield Variable(function, key, module, f"import {key} {_module_name(module)}"), imported


def _follow(variable: Variable, names: tuple[str, ...]) -> tuple[Variable, int]:
    """Take attributes for as long as they are a module's, so that the rest of it does not count."""
    for taken, key in enumerate(names):
        module = variable.value
        if not (name := _module_name(module)):
            return variable, taken
        if is_library(name):
            dotted = ".".join([name, *names[taken:]])
            value = LibraryName(dotted, is_imported=type(module) is not LibraryName)
            return Variable(variable.holder, dotted, value, dotted), len(names)
        variable = Variable(vars(module), key, getattr(module, key, MISSING), qualified(name, key))
    return variable, len(names)


def _module_name(value: Any) -> str:
    if type(value) is LibraryName:
        return value.dotted
    return value.__name__ if issubclass(type(value), ModuleType) else ""
