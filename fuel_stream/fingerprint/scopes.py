"""The values that the expressions in a function may have, worked out without calling it."""

import builtins
import contextlib
import importlib.util
import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from fuel_stream.fingerprint.bytecode import code_of
from fuel_stream.fingerprint.origins import origin
from fuel_stream.fingerprint.usage import Expression, usage

MISSING: Any = object()


@dataclass(frozen=True)
class LibraryName:
    """A dotted name in a library, which stands for its value so that nothing heavy is imported."""

    dotted: str
    is_imported: bool = False  # Already, and not only when the function runs.


def defaults(function: FunctionType) -> dict[str, Any]:
    code = function.__code__
    names = reversed(code.co_varnames[: code.co_argcount])
    positional = zip(names, reversed(function.__defaults__ or ()), strict=False)
    return {**dict(positional), **(function.__kwdefaults__ or {})}


def cells(function: FunctionType) -> dict[str, Any]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def cell_value(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def is_library(module: object) -> bool:
    return origin(module).kind in ("standard", "installed")


def is_users_function(value: object) -> bool:
    return type(value) is FunctionType and origin(value.__globals__.get("__name__")).kind == "user"


def dotted_name(value: object) -> str:
    """Give ``module.name`` for a library's function or class, and "" for anything else."""
    if isinstance(value, LibraryName):
        return value.dotted
    if inspect.isroutine(value) or isinstance(value, type):
        module = getattr(value, "__module__", None)
        if is_library(module):
            return f"{module}.{getattr(value, '__name__', '')}"
    return ""


class Scope:
    """A function, with the values that its variables have now."""

    def __init__(self, function: FunctionType) -> None:
        self.function = function
        self.usage = usage(code_of(function))
        self._defaults = defaults(function)
        self._known: dict[Expression, list[Any]] = {}

    def values(self, expression: Expression) -> list[Any]:
        """List the values that can be foreseen; there may be others."""
        if expression not in self._known:
            self._known[expression] = []  # A variable may be defined in terms of itself.
            found = self._evaluate(expression)
            self._known[expression] = [value for value in found if value is not MISSING]
        return self._known[expression]

    def imports(self, variable: str) -> Iterator[tuple[Any, tuple[str, ...]]]:
        """Yield (module, attributes) for each import in the function that binds a variable."""
        for source in self.usage.assigned.get(variable, ()):
            names: tuple[str, ...] = ()
            while source.kind == "attribute":
                names, source = (source.value, *names), source.operands[0]
            if source.kind == "import":
                yield from ((module, names) for module in self.values(source))

    def _evaluate(self, expression: Expression) -> list[Any]:
        kind, value, operands = expression.kind, expression.value, expression.operands
        if kind == "constant":
            return [value]
        if kind in ("global", "free", "local"):
            assigned = self.usage.assigned.get(value, ())
            return [*self._bound(kind, value), *(v for e in assigned for v in self.values(e))]
        if kind == "import":
            return [self._import(*value)]
        if kind == "attribute":
            return [_attribute(base, value) for base in self.values(operands[0])]
        if kind == "either":
            return [v for operand in operands for v in self.values(operand)]
        if kind == "item":
            return [v for base in self.values(operands[0]) for v in _items(base, operands[-1])]
        if kind == "call" and operands[0].value == "get" and len(operands) > 1:
            bases = [base for holder in operands[0].operands for base in self.values(holder)]
            return [v for base in bases for v in _items(base, operands[1])]
        return []

    def _bound(self, kind: str, name: str) -> list[Any]:
        if kind == "free":
            return [cell_value(cells(self.function)[name])]
        if kind == "global":
            return [self.function.__globals__.get(name, vars(builtins).get(name, MISSING))]
        return [self._defaults.get(name, MISSING)]

    def _import(self, name: str, level: int, names: tuple[str, ...] | None) -> Any:
        package = self.function.__globals__.get("__package__")
        with contextlib.suppress(ImportError):  # The function may well expect this.
            name = importlib.util.resolve_name("." * level + name, package)
            if is_library(name):
                return LibraryName(name if names else name.partition(".")[0])
            return __import__(name, fromlist=names or ())
        return MISSING


def _attribute(base: Any, name: str) -> Any:
    """Look up an attribute without running a property."""
    if type(base) is LibraryName:
        return LibraryName(f"{base.dotted}.{name}")
    if issubclass(type(base), ModuleType) and is_library(base.__name__):
        return LibraryName(f"{base.__name__}.{name}")
    if type(base) is str:
        return MISSING
    found = inspect.getattr_static(base, name, MISSING)
    if type(found) is staticmethod:
        return found.__func__
    if type(found) is classmethod:
        return MethodType(found.__func__, base)
    if type(found) is FunctionType and inspect.getattr_static(type(base), name, None) is found:
        return MethodType(found, base)
    if type(found) is MemberDescriptorType or type(found).__name__ == "_tuplegetter":
        return getattr(base, name, MISSING)
    return found


def _items(container: Any, key: Expression) -> list[Any]:
    cls = type(container)
    if issubclass(cls, dict):
        if key.kind == "constant":
            return [dict.get(container, key.value, MISSING)]
        return list(dict.values(container))
    if cls in (list, tuple) and key.kind == "constant" and type(key.value) is int:
        return list(container[key.value :][:1])
    if cls in (list, tuple, set, frozenset):
        return list(container)
    return []
