"""What a class uses to say how its instances are described.

``_transient`` lists attributes to leave out. ``_upstream`` lists those of them that the caller
describes separately; they still count when the instance is found inside another value.
``_not_in_checkpoints`` lists attributes that count only in a deep description.
``_fingerprint()`` returns a dict that stands in for the attributes.
"""

import contextlib
import os
from dataclasses import dataclass
from types import MemberDescriptorType
from typing import Any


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
    """Return the instance attributes of `obj`, less those its classes list in ``_transient``."""
    found: dict[str, Any] = {}
    transient: set[str] = set()
    for cls in type(obj).__mro__:
        transient.update(vars(cls).get("_transient", ()))
        if "__slots__" in vars(cls):
            for name, member in vars(cls).items():
                if isinstance(member, MemberDescriptorType):
                    with contextlib.suppress(AttributeError):  # The slot is empty.
                        found[name] = member.__get__(obj)
    with contextlib.suppress(AttributeError):
        found.update(object.__getattribute__(obj, "__dict__"))
    return {name: value for name, value in found.items() if name not in transient}


def upstream(obj: object) -> dict[str, Any]:
    """Return the attributes that the classes of `obj` list in ``_upstream``."""
    names = [name for cls in type(obj).__mro__ for name in vars(cls).get("_upstream", ())]
    return {name: getattr(obj, name, None) for name in names}
