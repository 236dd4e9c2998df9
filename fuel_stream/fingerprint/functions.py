"""Functions, classes and modules: the user's by their code and what it reaches, others by name."""

import dataclasses
import functools
import inspect
from collections.abc import Generator, Iterator
from enum import Enum
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from fuel_stream.core.declarations import own_members
from fuel_stream.fingerprint import libraries
from fuel_stream.fingerprint.bytecode import code_of
from fuel_stream.fingerprint.files import common_folder
from fuel_stream.fingerprint.generators import draws_globally, unseeded_calls
from fuel_stream.fingerprint.hooks import own_name
from fuel_stream.fingerprint.nodes import Node, Note, Steps, combine, concealed, digest, named
from fuel_stream.fingerprint.origins import class_name, is_foreign, is_users, origin, qualified
from fuel_stream.fingerprint.scopes import (
    MISSING,
    LibraryName,
    Scope,
    cell_value,
    cells,
    is_library,
    is_users_function,
)
from fuel_stream.fingerprint.syntax import code_digest
from fuel_stream.fingerprint.usage import usage
from fuel_stream.fingerprint.variables import TALLY_TYPES, fixed_variables, variables_read
from fuel_stream.fingerprint.walk import Walk

CONSTRUCTORS = {"__init__", "__new__", "__post_init__", "__setstate__"}
_IMMUTABLE = (type(None), int, float, complex, str, bytes, range, Enum, np.generic, np.dtype)
# What Python and its libraries note about a class or function, as against what it does.
_BOOKKEEPING = {
    *("__module__", "__name__", "__qualname__", "__doc__", "__firstlineno__", "__annotations__"),
    *("__static_attributes__", "__slotnames__", "__abstractmethods__", "_abc_impl", "__slots__"),
    *("__dataclass_fields__", "__dataclass_params__", "__orig_bases__", "__parameters__"),
    *("__type_params__", "__annotate_func__", "__annotations_cache__", "__signature__"),
    *("_value2member_map_", "__protocol_attrs__", "__classdictcell__", "pytestmark"),
}
_DATACLASS_METHODS = {
    *("__init__", "__repr__", "__eq__", "__hash__", "__lt__", "__le__", "__gt__", "__ge__"),
    *(
        "__setattr__",
        "__delattr__",
        "__getstate__",
        "__setstate__",
        "__replace__",
        "__match_args__",
    ),
}
_TUPLE_METHODS = {*_DATACLASS_METHODS, "__new__", "__getnewargs__", "_make", "_replace", "_asdict"}
_DATACLASS_OPTIONS = ("init", "repr", "eq", "order", "unsafe_hash", "frozen")
_FIELD_OPTIONS = (
    "name",
    "default",
    "default_factory",
    "init",
    "repr",
    "hash",
    "compare",
    "kw_only",
)
# All else that pydantic adds is compiled from these, and holds addresses.
_PYDANTIC_SETTINGS = {"__pydantic_fields__", "__pydantic_config__", "__pydantic_decorators__"}

Parts = Generator[Any, Node, list[Node]]


def describe_function(walk: Walk, function: FunctionType) -> Steps:
    code, module = code_of(function), function.__globals__.get("__name__")
    name = qualified(module, code.co_qualname)
    if not is_users_function(function):
        with walk.within(data=False, owner="nobody"):
            return (yield from _library_function(walk, function, name))
    scope, text = Scope(function), code_digest(code, with_docstrings=walk.reads_docstrings)
    walk.observe(scope.usage, constructor=code.co_name in CONSTRUCTORS)
    walk.mentions.functions[function] = None
    if scope.usage.keeps_state and code.co_name not in CONSTRUCTORS:
        walk.mentions.caches.append(function)
    called = {id(call.operands[0]) for call in scope.usage.all_calls}
    for load in scope.usage.loads:
        if load.value == "hash" and id(load) not in called:
            walk.mentions.hands_on_hash |= any(value is hash for value in scope.values(load))
    parts = [Node(text)]
    is_setup = code.co_name in CONSTRUCTORS or scope.usage.keeps_state
    with walk.within(data=False, owner="user"), walk.setting_up(is_setup):
        for call in unseeded_calls(scope) if walk.deep else ():
            walk.note_draw(call)
        for variable in variables_read(scope, name) if walk.deep else fixed_variables(scope, name):
            parts += yield from captured(walk, *variable)
        parts += yield from _members(walk, function, name)
    return combine(name, parts).noting([Note("fact", f"function {name}", text)])


def describe_class(walk: Walk, cls: type) -> Steps:
    name = class_name(cls)
    if not is_users(cls):
        return walk.library(cls.__module__, name) if is_foreign(cls) else Node(own_name(cls))
    if not walk.deep:
        call = next((vars(c)["__call__"] for c in cls.__mro__ if "__call__" in vars(c)), None)
        return combine(name, [(yield call)]) if is_users_function(call) else Node(name)
    with walk.within(data=False, owner="user"):
        parts = []
        for base in (*cls.__bases__, type(cls)):
            parts.append((yield base))
        parts += yield from _members(walk, cls, name)
        if "__dataclass_fields__" in vars(cls):
            parts.append(concealed((yield _dataclass_options(cls))))
    return combine(name, parts)


def _dataclass_options(cls: Any) -> tuple[Any, ...]:
    """Give all that a dataclass's methods are generated from, as each Python writes them anew."""
    fields = [
        tuple(
            "unset" if (value := getattr(field, option)) is dataclasses.MISSING else value
            for option in _FIELD_OPTIONS
        )
        for field in cls.__dataclass_fields__.values()
    ]
    return *fields, *(getattr(cls.__dataclass_params__, name) for name in _DATACLASS_OPTIONS)


def describe_module(walk: Walk, module: ModuleType | LibraryName) -> Steps:
    name = module.dotted if isinstance(module, LibraryName) else module.__name__
    if draws_globally(name):
        walk.note_draw(name)
    if isinstance(module, LibraryName) and walk.deep:
        is_set = origin(name).kind == "installed" and (module.is_imported or name[:5] == "absl.")
        if is_set and (value := libraries.setting(name)) is not None:
            return combine(name, [(yield value)])
    if isinstance(module, LibraryName) or origin(name).kind != "user" or not walk.deep:
        return walk.library(name, name)
    # The module is handed around whole, so any part of it may be used.
    parts = []
    for key, value in sorted(vars(module).items()):
        if not key.startswith("__"):
            parts += yield from captured(walk, vars(module), key, value, f"{name}.{key}")
    return combine(name, parts)


def captured(walk: Walk, holder: object, key: str, value: object, label: str) -> Parts:
    """Describe a value that code holds on to, as a list of one node or none."""
    if value is MISSING:
        walk.reach(holder, key, label)  # A call may yet assign it.
        return []
    if not walk.deep and not _is_fixed(value):
        return []
    node = yield from walk.variable(holder, key, value, label)
    if node is None:
        return []
    walk.hold([value])
    node = as_users(walk, node)
    notes = {
        note._replace(detail=label) if note.kind == "unknown" and not note.detail else note
        for note in node.notes
    }
    if not _is_code(value):
        notes.add(Note("fact", f"constant {label}", node.text))
    return [named(key, node._replace(notes=frozenset(notes)))]


def _is_fixed(value: Any) -> bool:
    """Tell whether a captured value is sure to stay as it is while a pipeline runs."""
    if type(value) in (tuple, frozenset):
        return all(issubclass(type(item), _IMMUTABLE) or _is_code(item) for item in value)
    return issubclass(type(value), _IMMUTABLE) or callable(value)


def as_users(walk: Walk, node: Node) -> Node:
    """Describe a value that the user's code holds, and whose files' names it can therefore use."""
    if lists := [files for files in node.files if len(files) > 1]:
        starts = ((paths, len(common_folder(paths))) for paths in lists)
        names = (f"{path[start:]}\0" for paths, start in starts for path in paths)
        return node._replace(text=digest([node.text, *names]))
    return concealed(node)


def methods(cls: type) -> Iterator[FunctionType]:
    """Yield the functions that one class defines for its instances, undecorated too."""
    for member in list(vars(cls).values()):
        for function in accessors(member) or (member,):
            seen = []
            while callable(function) and function not in seen:
                seen.append(function)
                if type(function) is FunctionType and function.__code__.co_argcount:
                    yield function
                function = getattr(function, "__dict__", {}).get("__wrapped__")


def accessors(member: Any) -> tuple[Any, ...]:
    """Give the functions behind a property."""
    if issubclass(type(member), property):
        return member.fget, member.fset, member.fdel
    return (member.func,) if type(member) is functools.cached_property else ()


def is_tally(walk: Walk, cls: type, name: str, value: object) -> bool:
    """Tell whether an attribute is one that the code only adds to."""
    if walk.in_data or name not in walk.tallies or type(value) not in TALLY_TYPES:
        return False
    inherited = (m for base in cls.__mro__ if not is_users(base) for m in methods(base))
    return not any(use.value == name for m in inherited for use in usage(code_of(m)).attributes)


def _is_code(value: object) -> bool:
    kinds = (FunctionType, type, ModuleType, LibraryName, property, staticmethod, classmethod)
    return issubclass(type(value), kinds)


def _members(walk: Walk, owner: Any, name: str) -> Parts:
    """Describe the attributes of a class or function."""
    parts = []
    cls = owner if isinstance(owner, type) else object
    # Libraries with classes of their own kind, such as pydantic, make prompts of docstrings.
    is_read = walk.reads_docstrings or origin(type(owner).__module__).kind == "installed"
    if is_read and walk.reads_content and isinstance(owner.__doc__, str):
        text = digest([inspect.cleandoc(owner.__doc__)])
        parts.append(Node(text).noting([Note("fact", f"docstring of {name}", text)]))
    for key, value in sorted(own_members(owner).items()):
        if (
            key not in _BOOKKEEPING
            and not _is_generated(owner, key, value)
            and (key in _PYDANTIC_SETTINGS or not key.startswith("__pydantic_"))
            and type(value) not in (GetSetDescriptorType, MemberDescriptorType)
            and not is_tally(walk, cls, key, value)
            and (walk.deep or _is_code(value))
        ):
            parts += yield from captured(walk, owner, key, value, f"{name}.{key}")
    return parts


def _is_generated(owner: Any, key: str, member: Any) -> bool:
    """Tell what Python adds to a dataclass, a named tuple or an enum, which differs by version."""
    if not isinstance(owner, type):
        return False
    function: Any = member.__func__ if type(member) in (staticmethod, classmethod) else member
    if is_users_function(function) and code_of(function).co_qualname.startswith(owner.__qualname__):
        return False
    if issubclass(owner, Enum):
        return key[0] == key[-1] == "_"
    if issubclass(owner, tuple) and "_fields" in vars(owner):
        return key in _TUPLE_METHODS or key in owner._fields  # type: ignore[attr-defined]
    return "__dataclass_fields__" in vars(owner) and key in _DATACLASS_METHODS


def _library_function(walk: Walk, function: FunctionType, name: str) -> Steps:
    """Describe a function by name, and by what it wraps if a decorator or factory made it."""
    parts = [walk.library(function.__globals__.get("__name__"), name)]
    wrapped = vars(function).get("__wrapped__")
    if wrapped is not None:
        parts.append((yield wrapped))
    if "registry" in vars(function):  # functools.singledispatch, whose closure holds a cache.
        parts.append((yield dict(vars(function)["registry"])))
    elif not is_library(function.__module__) or wrapped is None:
        for key, cell in cells(function).items():
            if (value := cell_value(cell)) is not MISSING and key != "__class__":
                parts += yield from captured(walk, cell, key, value, f"{name}.{key}")
    return parts[0] if len(parts) == 1 else combine("", parts)
