"""Finds the variables and objects in which some code could keep state between items."""

import array
import contextlib
import functools
import itertools
import operator
import re
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence, Sized
from types import CellType, FunctionType, GeneratorType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from fuel_stream.core.compat import is_instance
from fuel_stream.core.values import mapped_root
from fuel_stream.fingerprint.arrays import content_digest
from fuel_stream.fingerprint.description import present_digest
from fuel_stream.fingerprint.generators import is_generator
from fuel_stream.fingerprint.hooks import attributes, users_attributes
from fuel_stream.fingerprint.objects import is_quiet
from fuel_stream.fingerprint.origins import is_foreign, is_users
from fuel_stream.fingerprint.scopes import MISSING, cell_value, is_users_function
from fuel_stream.fingerprint.walk import Reached, Walk

_MOST_GLANCES = 32
# What is larger is taken for data, unless the code is seen to write to it. Only its size counts.
_MOST_ITEMS = 1 << 16
_MOST_BYTES = 1 << 24
# The bytes of an array that take as long to compare as one item of a container.
_BYTES_PER_ITEM = 64
_TABLE_COST = 10_000


class Spot(NamedTuple):
    """A variable, or the contents of an object."""

    place: tuple[int, str | None]
    label: str
    # Whether the code can be seen to change it, or to hand it to other code, going by its name.
    is_written: bool
    is_lent: bool
    read: Callable[[], Any]
    # Reads only a size or an identity, and so is cheap enough for every item.
    glance: Callable[[], Any] | None = None
    # Puts back what `read` gave, where that is possible.
    write: Callable[[Any], object] | None = None
    # Gives what is kept there, to be described.
    value: Callable[[], Any] | None = None
    cost: int = 1


class Memory:
    """The spots that a survey has found. They are read by a glance, or in full.

    Parameters
    ----------
    survey
        A walk over the code.
    stage
        The stage that will hold this, which it must not keep alive.
    """

    def __init__(self, survey: Walk, stage: object) -> None:
        self.spots: list[Spot] = []
        glanced, self._variables = [], []
        for reached in survey.reached.values():
            if (spot := _spot(reached, survey, stage)) is None:
                continue
            self.spots.append(spot)
            # Most are functions, constants and tables in which the code only looks things up.
            is_lent = spot.is_lent or (reached.is_nested and not reached.key)
            may_change = spot.is_written or reached.owner == "library" or is_lent
            glanced += [spot] if spot.glance and may_change else []
            self._variables += [spot.read] if reached.key else []
        self.cost = sum(spot.cost for spot in self.spots)
        self.glanced = sorted(glanced, key=lambda spot: not spot.is_written)[:_MOST_GLANCES]
        self._glances: list[Any] = [spot.glance for spot in self.glanced]
        self._values = [read() for read in self._variables]

    def glance(self) -> list[Any]:
        return list(map(operator.call, self._glances))

    def read(self) -> list[Any]:
        return [spot.read() for spot in self.spots]

    @property
    def is_outdated(self) -> bool:
        """Whether a variable has been assigned since the survey, and so leads elsewhere."""
        return any(map(operator.is_not, map(operator.call, self._variables), self._values))


def is_same(old: Any, new: Any) -> bool:
    try:
        return old is new or bool(old == new)
    except Exception:  # Such as two arrays, which count as changed if they are not one object.
        return False


def changed_spots(spots: Sequence[Spot], old: list[Any], new: list[Any]) -> list[Spot]:
    if is_same(old, new):
        return []
    return [spot for spot, a, b in zip(spots, old, new, strict=True) if not is_same(a, b)]


def _name_of(reached: Reached) -> str:
    """Return the name that the code uses, from a label such as "module.f(default=)"."""
    return reached.key or re.split(r"[.(]", reached.label.rstrip("=)"))[-1]


def _spot(reached: Reached, survey: Walk, stage: object) -> Spot | None:
    holder, key, label, owner, _ = reached
    is_written = _name_of(reached) in survey.mentions.changed
    is_lent = key is None and _name_of(reached) in survey.mentions.lent
    new = functools.partial(Spot, (id(holder), key), label, is_written, is_lent)
    held = weakref.ref(holder) if holder is stage else lambda: holder
    if key is not None:
        parts = _variable(held, key, survey)
    else:
        parts = _container(holder, is_written) or _instance(held, survey.names)
    if parts is None:
        return None
    # What a library keeps in private would not go back with the rest.
    return new(**parts)._replace(write=None) if owner == "library" else new(**parts)


def _variable(held: Callable[[], Any], name: str, survey: Walk) -> dict[str, Any] | None:
    holder = held()
    read: Callable[[], Any]
    write: Callable[[Any], None]
    if type(holder) is dict:
        read = functools.partial(holder.get, name, MISSING)
        write = functools.partial(_set_item, holder, name)
    elif type(holder) is CellType:
        read = functools.partial(cell_value, holder)
        write = functools.partial(setattr, holder, "cell_contents")
    elif name in _names_that_matter(holder, survey.names):
        read = functools.partial(_attribute, held, name)
        write = functools.partial(_set_attribute, held, name)
    else:
        return None
    return {"read": read, "glance": read, "write": write, "value": read}


def _names_that_matter(holder: Any, read: set[str] | None) -> frozenset[str]:
    """Name the attributes that are not ours, a library's own, cached or only ever assigned."""
    cls: type = type(holder)
    if isinstance(holder, type):
        names = set(vars(holder))
    elif is_users(cls) or not is_foreign(cls):
        names = set(users_attributes(holder))
    else:
        names = {name for name in attributes(holder) if name[0] != "_"}
    is_plain = not any(is_foreign(base) for base in cls.__mro__[:-1] if base.__module__ != "abc")
    if read is not None and (is_plain or cls is SimpleNamespace):
        names &= read
    return frozenset(
        n for n in names if type(getattr(cls, n, None)) is not functools.cached_property
    )


def _attribute(held: Callable[[], Any], name: str) -> Any:
    holder = held()
    own = getattr(holder, "__dict__", None)
    return getattr(holder, name, MISSING) if own is None else own.get(name, MISSING)


def _set_item(holder: dict[str, Any], key: str, value: Any) -> None:
    holder.pop(key, None) if value is MISSING else holder.update({key: value})


def _set_attribute(held: Callable[[], Any], name: str, value: Any) -> None:
    delattr(held(), name) if value is MISSING else setattr(held(), name, value)


def _container(value: Any, is_written: bool) -> dict[str, Any] | None:
    cls: type = type(value)
    if issubclass(cls, (dict, list, set, deque)) and not is_quiet(cls):
        parts = {"read": value.__len__, "glance": value.__len__, "value": lambda: value}
        if is_written or len(value) <= _MOST_ITEMS:
            parts["read"] = functools.partial(_items, value)
            parts["write"] = functools.partial(_refill, value)
            parts["cost"] = 1 + len(value)
        return parts
    if cls in (np.ndarray, bytearray, array.array):
        size = value.nbytes if cls is np.ndarray else len(value)
        is_fixed = cls is np.ndarray and not (value.flags.writeable and mapped_root(value) is None)
        if is_fixed or not (is_written or size <= _MOST_BYTES):
            return None
        return {
            "read": functools.partial(_elements, value),
            "write": functools.partial(_overwrite, value) if size <= _MOST_BYTES else None,
            "value": lambda: value,
            "cost": 1 + size // _BYTES_PER_ITEM,
        }
    if is_instance(value, "torch", "Tensor") and not value.is_inference():
        # PyTorch counts each tensor's edits in place.
        return {"read": lambda: value._version, "value": lambda: value}
    if is_written and cls.__module__.startswith(("pandas", "scipy.sparse")) and is_quiet(cls):
        read = functools.partial(present_digest, value)
        return {"read": read, "value": lambda: value, "cost": _TABLE_COST + int(value.size)}
    if issubclass(cls, Iterator) and is_foreign(cls) and not is_quiet(cls):
        return dict.fromkeys(("read", "glance"), functools.partial(_position, value))
    return None


def _instance(held: Callable[[], Any], read: set[str] | None) -> dict[str, Any] | None:
    """Return the spot for an object's set of attributes, and for a library object's size."""
    value = held()
    cls: type = type(value)
    is_code = cls.__module__ in ("builtins", "functools") or isinstance(value, type)
    is_code = is_code and not is_users_function(value)
    is_ours = not is_users(cls) and not is_foreign(cls)
    if is_code or is_ours or is_generator(value) or is_quiet(cls) or not hasattr(value, "__dict__"):
        return None

    def names() -> _Names:
        found = _Names(_names_that_matter(held(), read))
        found.values = {name: _attribute(held, name) for name in sorted(found)}
        return found

    def put_back(old: _Names) -> None:
        for name in old ^ names():
            _set_attribute(held, name, old.values.get(name, MISSING))

    if is_foreign(cls) and cls not in (SimpleNamespace, FunctionType):
        return {"read": lambda: (names(), _size(held())), "value": held}
    return {"read": names, "write": put_back, "value": lambda: [*names().values.values()]}


class _Names(frozenset[str]):
    """An object's attributes, which compare by their names alone: each value has its own spot."""

    values: dict[str, Any]


def _size(value: Any) -> int | None:
    with contextlib.suppress(Exception):
        return len(value) if isinstance(value, Sized) else None
    return None


def _items(container: Any) -> tuple[Any, ...]:
    if isinstance(container, dict):
        return tuple(container), tuple(container.values())
    return (tuple(container),)


def _refill(container: Any, items: tuple[Any, ...]) -> None:
    container.clear()
    if isinstance(container, dict):
        for key, value in zip(*items, strict=True):
            container[key] = value
    else:
        (container.update if isinstance(container, set) else container.extend)(*items)


def _elements(value: Any) -> Any:
    if type(value) is not np.ndarray:
        return value[:]
    if value.dtype.hasobject:
        return tuple(value.flat)
    return value.tobytes() if value.nbytes <= _MOST_BYTES else content_digest(value)


def _overwrite(value: Any, elements: Any) -> None:
    if type(value) is not np.ndarray:
        value[:] = elements
    elif value.dtype.hasobject:
        for index, element in enumerate(elements):
            value.flat[index] = element
    else:
        value[...] = np.frombuffer(elements, value.dtype).reshape(value.shape)


def _position(iterator: Any) -> Any:
    if type(iterator) is GeneratorType:
        frame = iterator.gi_frame
        return frame and (frame.f_lasti, *frame.f_locals.values())
    if type(iterator) is itertools.count:
        return repr(iterator)
    # One that does not tell its place is taken to have moved.
    return operator.length_hint(iterator) if hasattr(iterator, "__length_hint__") else object()
