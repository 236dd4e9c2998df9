"""What a class declares holds for the data hooks that it was written beside, and for no others."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, Generic, TypeAlias, TypeVar

from fuel_stream.core.pickles import OneVersion

_Member = TypeVar("_Member")
_Value = TypeVar("_Value")

# The annotation that does for a class attribute what `safe_default` does for a method.
SafeDefault: TypeAlias = Annotated[_Value, "safe default"]
# What a stage or sampler gathers as it runs, which `streams/cloning.py` resets in a copy.
EpochState: TypeAlias = Annotated[_Value, "epoch state"]
# What `_fingerprint()` gives for an argument that changes no result, or that another value covers.
LEFT_OUT: Any = object()


def left_out(*names: str) -> dict[str, Any]:
    return dict.fromkeys(names, LEFT_OUT)


class assignable(Generic[_Value]):
    """A property that gives way to an attribute of the same name, which a subclass may assign."""

    def __init__(self, compute: Callable[[Any], _Value]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def _fingerprint(self) -> dict[str, Any]:
        return {"property": self._compute}

    def __get__(self, instance: object, owner: type | None = None) -> _Value:
        return self if instance is None else self._compute(instance)  # type: ignore[return-value]


def _marking(*marks: str) -> Callable[[_Member], _Member]:
    def mark(method: _Member) -> _Member:
        vars(method)["fuel_stream_marks"] = marks
        return method

    return mark


# A working method that decides the items. Overriding it resets what the class had declared.
data_hook = _marking("data hook")
# A data hook that subclasses are meant to fill in. Doing so keeps the declarations.
open_hook = _marking("data hook", "open")
# A declaration that is true of any subclass, and so the one that others are reset to.
safe_default = _marking("safe default")


def _marks(member: Any) -> tuple[str, ...]:
    function = member.fget if isinstance(member, property) else member
    return vars(function).get("fuel_stream_marks", ()) if inspect.isfunction(function) else ()


def is_own_code(definition: Any) -> bool:
    """Tell a class or function of this library from a user's, which may do anything."""
    return str(getattr(definition, "__module__", "")).startswith("fuel_stream.")


def is_own_hook(method: Any) -> bool:
    """Tell one of our own data hooks from a subclass's."""
    return "data hook" in _marks(method)


def _annotated(cls: type, mark: str) -> list[str]:
    """List the attributes that one class annotates with a mark."""
    try:
        hints = inspect.get_annotations(cls)
    except NameError:  # From Python 3.14 on, a user's class may name what is never imported.
        return []
    return [name for name, hint in hints.items() if mark in getattr(hint, "__metadata__", ())]


@functools.lru_cache(maxsize=1024)
def epoch_state_names(cls: type) -> frozenset[str]:
    """Name the attributes that our bases of a class annotate as `EpochState`."""
    bases = filter(is_own_code, cls.__mro__)
    return frozenset(name for base in bases for name in _annotated(base, "epoch state"))


def _marked(cls: type, mark: str) -> dict[str, Any]:
    """Collect the members with a mark, each from the nearest class that gives it that mark."""
    found = {}
    for base in reversed(cls.__mro__):
        names = _annotated(base, mark)
        found.update({n: v for n, v in vars(base).items() if n in names or mark in _marks(v)})
    return found


def own_members(owner: Any) -> dict[str, Any]:
    """Give the attributes of a class or function, less the defaults that `Declaring` put there."""
    members = dict(vars(owner))
    added = members.pop("_reset_declarations", ())
    return {name: member for name, member in members.items() if name not in added}


class Declaring(OneVersion):
    """Resets a subclass's inherited declarations when it overrides a working data hook."""

    _reset_declarations: list[str]

    def _fingerprint(self) -> dict[str, Any]:
        """Give what a description needs beside the arguments. See `fingerprint/hooks.py`."""
        return {}

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        parent = next(base for base in cls.__mro__[1:] if issubclass(base, Declaring))
        inherited = {name: getattr(parent, name, None) for name in _marked(cls, "data hook")}
        if all(
            old is None or "open" in _marks(old) or getattr(cls, name) is old
            for name, old in inherited.items()
        ):
            return
        own = cls.__mro__[: cls.__mro__.index(parent)]
        defaults = _marked(cls, "safe default")
        cls._reset_declarations = [n for n in defaults if not any(n in vars(base) for base in own)]
        for name in cls._reset_declarations:
            setattr(cls, name, defaults[name])
