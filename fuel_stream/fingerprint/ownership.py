"""Which of a class's attributes, arguments and hooks are ours, and which are the user's."""

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from opcode import opmap
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from fuel_stream.core.declarations import epoch_state_names, is_own_code, own_members

# The attributes in which our stages hold the streams that they read.
INPUTS = ("data_stream", "data_streams")
_STORE_ATTR, _EXTENDED_ARG = opmap["STORE_ATTR"], opmap["EXTENDED_ARG"]

Hook = Callable[[Any], dict[str, Any]]


class Ownership(NamedTuple):
    has_our_base: bool
    # The attributes that our bases declare or store.
    ours: frozenset[str]
    # The names given to `do_not_pickle_attributes`.
    unpickled: frozenset[str]
    not_users: frozenset[str]
    # Each argument of our constructors, with its default or else None.
    defaults: dict[str, Any]
    our_hook: Hook | None
    users_hook: Hook | None
    revision: int


@functools.lru_cache(maxsize=1024)
def ownership(cls: type) -> Ownership:
    bases = [base for base in cls.__mro__ if is_own_code(base)]
    others = [base for base in cls.__mro__[:-1] if base not in bases]
    state = epoch_state_names(cls)
    # What is assigned to a property of ours is on an instance only if a subclass has replaced it.
    properties = {n for base in bases for n, v in vars(base).items() if isinstance(v, property)}
    ours = state.union(*map(_declared, bases), *map(_stored, bases)) - properties
    # Subclasses written for Fuel assign the inputs and the iterators, which stay ours.
    shared = {name for base in others if bases for name in _stored(base)} - state - set(INPUTS)
    unpickled = frozenset(key for base in others for key in vars(base).get("_transient", ()))
    return Ownership(
        has_our_base=bool(bases),
        ours=ours,
        unpickled=frozenset(key.removeprefix("_") for key in unpickled),
        not_users=(ours - shared) | unpickled,
        defaults=_defaults(bases),
        our_hook=_hook(bases),
        users_hook=_hook(others),
        revision=1 + sum(vars(base).get("_revision", 1) - 1 for base in bases),
    )


def _hook(classes: Iterable[type]) -> Hook | None:
    hooks = (vars(cls).get("_fingerprint") for cls in classes)
    return next((hook for hook in hooks if type(hook) is FunctionType), None)


def _defaults(bases: Iterable[type]) -> dict[str, Any]:
    defaults: dict[str, Any] = {}
    unreachable: set[type] = set()
    for base in bases:
        if base not in unreachable and "__init__" in vars(base):
            _, *parameters = inspect.signature(vars(base)["__init__"]).parameters.values()
            named = [each for each in parameters if each.kind is not each.VAR_KEYWORD]
            for each in named:
                defaults.setdefault(each.name, None if each.default is each.empty else each.default)
            if len(named) == len(parameters):  # It takes no **kwargs to pass on.
                unreachable.update(base.__mro__)
    return defaults


@functools.lru_cache(maxsize=1024)
def _declared(cls: type) -> frozenset[str]:
    """Name a class's cached properties, and the attributes that it annotates."""
    members = vars(cls)
    cached = (name for name in members if isinstance(members[name], functools.cached_property))
    # A public one with a value, such as `stateless`, is a default for users to assign.
    annotated = (n for n in inspect.get_annotations(cls) if n.startswith("_") or n not in members)
    return frozenset([*cached, *annotated])


@functools.lru_cache(maxsize=1024)
def _stored(cls: type) -> frozenset[str]:
    """Name the attributes that a class's methods assign."""
    found: set[str] = set()
    for member in own_members(cls).values():
        if type(member) in (classmethod, staticmethod):
            member = member.__func__
        for function in (member.fget, member.fset) if type(member) is property else (member,):
            if type(function) is FunctionType and (
                code := getattr(inspect.unwrap(function), "__code__", None)
            ):
                found.update(_stores(code))
    return frozenset(found)


def _stores(code: CodeType) -> Iterator[str]:
    # `dis` is much slower, and a first batch may wait for this.
    high = 0
    for operation, low in zip(code.co_code[::2], code.co_code[1::2], strict=True):
        if operation == _STORE_ATTR:
            yield code.co_names[high | low]
        high = (high | low) << 8 if operation == _EXTENDED_ARG else 0
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from _stores(constant)
