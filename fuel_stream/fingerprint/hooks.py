"""What a class uses to say how its instances are described.

Attributes count unless they are annotated with a mark from `core.declarations`.
``_fingerprint()`` returns a dict that stands in for the attributes.
"""

import contextlib
import os
from dataclasses import dataclass
from types import MemberDescriptorType
from typing import Any

from fuel_stream.core.declarations import marked_names, transient_names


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


def attributes(obj: object) -> dict[str, Any]:
    """Return the instance attributes of `obj`, less the transient ones."""
    found: dict[str, Any] = {}
    kind: type = type(obj)
    transient = transient_names(kind)
    for cls in kind.__mro__:
        if "__slots__" in vars(cls):
            for name, member in vars(cls).items():
                if isinstance(member, MemberDescriptorType):
                    with contextlib.suppress(AttributeError):  # The slot is empty.
                        found[name] = member.__get__(obj)
    with contextlib.suppress(AttributeError):
        found.update(object.__getattribute__(obj, "__dict__"))
    return {name: value for name, value in found.items() if name not in transient}


def upstream(obj: object) -> dict[str, Any]:
    """Return the attributes that hold the inputs of a stage."""
    kind: type = type(obj)
    return {name: getattr(obj, name, None) for name in marked_names(kind, "upstream")}


def described(obj: Any, *, in_checkpoint: bool = False) -> dict[str, Any]:
    """Give the values that describe an instance of our class or the user's."""
    found = obj._fingerprint() if hasattr(type(obj), "_fingerprint") else attributes(obj)
    left_out = marked_names(type(obj), "not in checkpoints") if in_checkpoint else ()
    return {name: value for name, value in found.items() if name not in left_out}


def users_attributes(obj: object) -> dict[str, Any]:
    """Give the attributes of an instance that are not this library's own."""
    return attributes(obj)


def own_name(cls: type) -> str:
    """Give what one of our classes is called in a description."""
    return cls.__name__
