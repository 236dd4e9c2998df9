"""The files that a user's function visibly reads or writes."""

import os
import re
from collections.abc import Iterator
from pathlib import PurePath
from types import MethodType
from typing import Any, Literal

from fuel_stream.fingerprint.files import is_data
from fuel_stream.fingerprint.nodes import Note
from fuel_stream.fingerprint.origins import origin
from fuel_stream.fingerprint.scopes import Scope, dotted_name, is_users_function
from fuel_stream.fingerprint.usage import Expression

_DEEPEST_CALL = 4
_WRITER = re.compile(
    r"save|write|dump|FileHandler$|^(touch|tofile|basicConfig)$"
    r"|^to_(csv|feather|hdf|json|netcdf|parquet|pickle|zarr)$"
)
_READER = re.compile(r"read|load|open|parse|memmap|^from_?[a-z]+$|File$|^connect$")
_MODE = re.compile(r"[rwax][bt+-]{0,2}")


def accessed_files(scope: Scope) -> list[Note]:
    """Note what a function writes, and the existing files that it only reads."""
    notes = set(_accesses(scope, 0))
    written = {note.subject for note in notes if note.kind == "output"}
    return [
        note
        for note in notes
        if note.kind == "output" or (note.subject not in written and is_data(note.subject))
    ]


def _accesses(scope: Scope, depth: int) -> Iterator[Note]:
    """Yield a note for each path that the function hands to something that reads or writes."""
    for call in scope.usage.calls:
        callee, *arguments = call.operands
        targets = scope.values(callee)
        helpers = [helper for target in targets if (helper := _helper(scope, call, target))]
        if helpers:
            for helper in helpers if depth < _DEEPEST_CALL else ():
                yield from _accesses(helper, depth + 1)
        elif (kind := _access(scope, call)) == "read":
            for place in (*callee.operands[:1], *arguments):
                yield from (Note(kind, os.path.abspath(path)) for path in scope.paths(place))
        # Of several paths that a call may write to, some may well be inputs.
        elif kind and len(paths := set(_destination(scope, call))) == 1:
            yield Note(kind, os.path.abspath(paths.pop()))


def _destination(scope: Scope, call: Expression) -> list[str]:
    """Give where a call writes. Its other arguments are content, which may name an input."""
    callee, *arguments = call.operands
    name = scope.callee_name(call)
    receiver = [path for place in callee.operands[:1] for path in scope.paths(place)]
    if name in ("write", "writelines", "writerow", "writerows", "dumps"):
        return []
    if receiver or name in ("write_text", "write_bytes", "touch"):
        return receiver
    names = list(map(dotted_name, scope.values(callee)))
    object_first = name == "dump" or "torch.save" in names or "torch.serialization.save" in names
    return [path for place in arguments[object_first:][:1] for path in scope.paths(place)]


def _access(scope: Scope, call: Expression) -> Literal["read", "output"] | None:
    name = scope.callee_name(call)
    if _WRITER.search(name) or (name == "open" and _has_write_flag(call)):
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


def _has_write_flag(expression: Expression) -> bool:
    """Look for the flags of ``os.open`` in a call."""
    return (expression.kind == "attribute" and expression.value in ("O_WRONLY", "O_APPEND")) or any(
        _has_write_flag(operand) for operand in expression.operands if operand.kind != "call"
    )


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
