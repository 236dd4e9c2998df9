"""The files that a user's function visibly reads or writes."""

import os
import re
from collections.abc import Iterator
from pathlib import PurePath
from types import MethodType
from typing import Any, Literal

from fuel_stream.fingerprint.nodes import Note
from fuel_stream.fingerprint.origins import origin
from fuel_stream.fingerprint.scopes import Scope, dotted_name, is_users_function
from fuel_stream.fingerprint.usage import Expression

_DEEPEST_CALL = 4
_WRITER = re.compile(r"save|write|dump|^to_?[a-z]+$|^touch$|FileHandler$|^basicConfig$")
_READER = re.compile(r"read|load|open|parse|memmap|^from_?[a-z]+$|File$|^connect$")
_MODE = re.compile(r"[rwax][bt+-]{0,2}")


def accessed_files(scope: Scope, depth: int = 0) -> Iterator[Note]:
    """Yield a note for each path that the function hands to something that reads or writes."""
    for call in scope.usage.calls:
        callee, *arguments = call.operands
        targets = scope.values(callee)
        helpers = [helper for target in targets if (helper := _helper(scope, call, target))]
        if helpers:
            for helper in helpers if depth < _DEEPEST_CALL else ():
                yield from accessed_files(helper, depth + 1)
        elif kind := _access(scope, call):
            places = [*callee.operands[:1], *arguments]
            paths = [found for place in places if (found := scope.paths(place))]
            # What follows the path in a call that writes is content, which may name an input.
            for found in paths if kind == "read" else _destination(scope, call):
                yield from (Note(kind, os.path.abspath(path)) for path in found if path)


def _destination(scope: Scope, call: Expression) -> list[list[str]]:
    callee, *arguments = call.operands
    name = scope.callee_name(call)
    if name in ("write", "writelines", "writerow", "writerows", "dumps"):
        return []
    if name in ("write_text", "write_bytes", "touch"):
        return [scope.paths(place) for place in callee.operands]
    if name == "open" and callee.operands and (paths := scope.paths(callee.operands[0])):
        return [paths]
    names = list(map(dotted_name, scope.values(callee)))
    object_first = name == "dump" or "torch.save" in names or "torch.serialization.save" in names
    return [scope.paths(place) for place in arguments[object_first:][:1]]


def _access(scope: Scope, call: Expression) -> Literal["read", "output"] | None:
    name = scope.callee_name(call)
    if _WRITER.search(name):
        return "output"
    if _READER.search(name):
        modes = [m for place in call.operands[1:] for m in scope.paths(place) if _MODE.fullmatch(m)]
        writes = any(use.value == "write" for use in scope.usage.attributes)
        # For HDF5 and zarr, "a" is a common way to open a file that is only read.
        if modes and all(
            mode[0] in "wx" or (mode[0] == "a" and name == "open") or ("+" in mode and writes)
            for mode in modes
        ):
            return "output"
        return "read"
    # A package that is given a file, and is not asked to write it, will read it.
    names = filter(None, map(dotted_name, scope.values(call.operands[0])))
    return "read" if any(origin(dotted).kind == "installed" for dotted in names) else None


def _helper(scope: Scope, call: Expression, target: Any) -> Scope | None:
    """Enter a call to a user's function or class, if it is given something that may be a path."""
    given = [scope.values(argument) for argument in call.operands[1:]]
    if type(target) is MethodType:
        target, given = target.__func__, [[target.__self__], *given]
    elif issubclass(type(target), type):
        target, given = target.__init__, [[], *given]
    elif callable(target) and not is_users_function(target):
        target = getattr(target, "__dict__", {}).get("__wrapped__")
    if not is_users_function(target):
        return None
    positional = len(given) - len(call.value)
    names = target.__code__.co_varnames[: min(positional, target.__code__.co_argcount)]
    arguments = dict(zip(names, given, strict=False))
    arguments.update(zip(call.value, given[positional:], strict=False))
    holders = (str, PurePath, list, tuple, dict)
    if any(issubclass(type(value), holders) for values in given for value in values):
        return Scope(target, arguments)
    return None
