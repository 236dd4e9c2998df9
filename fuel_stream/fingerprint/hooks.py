"""The values that describe an instance of our class, of a user's subclass, or of the user's own.

A dataset, stage or scheme of ours is its constructor's arguments, each read from the attribute of
its name. ``_fingerprint()`` adds values under public names, or replaces an argument's with another
or with `LEFT_OUT`. Any other class of ours has only that hook, and without one it is unknown. A
value counts unless it is the argument's default, or is None and has no default.

A class that users cannot name has a ``_public_name``. One whose results change raises its
``_revision``, which starts at 1. Attributes that our code does not store are the user's, and count.
"""

import contextlib
import os
from dataclasses import dataclass
from types import MemberDescriptorType
from typing import Any

from fuel_stream.core.declarations import LEFT_OUT, Declaring, is_own_code
from fuel_stream.fingerprint.ownership import INPUTS, ownership

# What these hold is described as it would be pickled.
_CONTAINERS = (tuple, list, dict)
_RANKS = frozenset({"rank", "world_size"})


@dataclass(frozen=True)
class InputFile:
    """A file, or a folder with all that is in it, that counts by content, wherever it lies.

    Parameters
    ----------
    path : str or path-like
        Where it lies. It need not exist.
    """

    path: str | os.PathLike[str]


@dataclass(frozen=True)
class InputFiles:
    """A list of `InputFile` at absolute, normalised paths, which is quick to describe when long."""

    paths: tuple[str, ...]


class NoPublicDescription(Exception):
    """An object of ours has nothing public to be compared by, so it is unknown."""


def attributes(obj: object) -> dict[str, Any]:
    """Give all the instance attributes of `obj`."""
    found: dict[str, Any] = {}
    for cls in type(obj).__mro__:
        if "__slots__" in vars(cls):
            for name, member in vars(cls).items():
                if isinstance(member, MemberDescriptorType):
                    with contextlib.suppress(AttributeError):  # The slot is empty.
                        found[name] = member.__get__(obj)
    with contextlib.suppress(AttributeError):
        found.update(object.__getattribute__(obj, "__dict__"))
    return found


def users_attributes(obj: object) -> dict[str, Any]:
    """Give the attributes that are not this library's own, less `do_not_pickle_attributes`."""
    cls: type = type(obj)
    if is_own_code(cls) and not issubclass(cls, Declaring):
        return {}  # Only datasets, stages and schemes heed what a user assigns to them.
    others = ownership(cls).not_users
    return {name: value for name, value in attributes(obj).items() if name not in others}


def upstream(obj: object) -> dict[str, Any]:
    """Give the attributes that hold the inputs of a stage."""
    cls: type = type(obj)
    return {name: getattr(obj, name, None) for name in INPUTS if name in ownership(cls).ours}


def described(obj: Any, *, in_checkpoint: bool = False) -> dict[str, Any]:
    """Give the values that describe an instance, by name. A stage's inputs are not among them."""
    cls: type = type(obj)
    owned = ownership(cls)
    theirs = dict(owned.users_hook(obj)) if owned.users_hook else users_attributes(obj)
    found = {}
    for name, value in public_values(obj).items():
        if value is LEFT_OUT or name in owned.unpickled:
            continue
        if name in theirs and (name in owned.ours or theirs[name] is value):
            del theirs[name]  # It is one attribute, which both have stored.
        if not _is_default(value, owned.defaults.get(name)):
            # The user's attribute keeps its name, by which the user's code is seen to use it.
            found[f"{name} argument" if name in theirs else name] = value
    if owned.revision > 1:
        found["(revision)"] = owned.revision
    left_out = _RANKS & owned.ours if in_checkpoint else ()
    return {name: value for name, value in (found | theirs).items() if name not in left_out}


def own_name(cls: type) -> str:
    """Give what one of our classes is called in a description."""
    container = next((base.__name__ for base in _CONTAINERS if issubclass(cls, base)), None)
    return container or str(getattr(cls, "_public_name", cls.__name__))


def public_values(obj: Any) -> dict[str, Any]:
    """Give the values that our own classes declare for an instance."""
    cls: type = type(obj)
    owned = ownership(cls)
    if not owned.has_our_base or issubclass(cls, _CONTAINERS):
        return {}
    if owned.our_hook is None or (is_own_code(cls) and own_name(cls).startswith("_")):
        raise NoPublicDescription(cls.__name__)
    values = dict(owned.our_hook(obj))
    if issubclass(cls, Declaring):
        for name in owned.defaults.keys() - values.keys() - owned.unpickled - set(INPUTS):
            values[name] = getattr(obj, name, LEFT_OUT)
            # A user's subclass need not call our constructor.
            if values[name] is LEFT_OUT and is_own_code(cls):
                raise NoPublicDescription(f"{cls.__name__} does not keep its {name}")
    return dict(sorted(values.items()))


def _is_default(value: Any, default: Any) -> bool:
    if type(value) is not type(default):
        return False
    if type(value) is tuple:
        return len(value) == len(default) and all(map(_is_default, value, default))
    return value is default or (type(value) in (int, float, str) and repr(value) == repr(default))
