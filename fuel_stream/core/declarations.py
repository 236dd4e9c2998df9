"""Declarations hold for the data hooks that they were written beside, and for no others."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

_Method = TypeVar("_Method", bound=Callable[..., Any])
_Value = TypeVar("_Value")


class assignable(Generic[_Value]):
    """A property that gives way to an attribute of the same name, which a subclass may assign."""

    def __init__(self, compute: Callable[[Any], _Value]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> _Value:
        return self if instance is None else self._compute(instance)  # type: ignore[return-value]


def open_hook(method: _Method) -> _Method:
    """Mark a hook that subclasses are meant to fill in, so that doing so keeps declarations."""
    method.is_open_hook = True  # type: ignore[attr-defined]
    return method


def _is_open(method: Any) -> bool:
    return method is None or any(
        getattr(method, mark, False) for mark in ("is_open_hook", "__isabstractmethod__")
    )


class Declaring:
    """Resets a subclass's inherited declarations when it overrides a working data hook."""

    _data_hooks: tuple[str, ...] = ()
    _declarations: tuple[str, ...] = ()
    _reset_declarations: list[str]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        parent = next(base for base in cls.__mro__[1:] if issubclass(base, Declaring))
        inherited = {hook: getattr(parent, hook, None) for hook in cls._data_hooks}
        if all(_is_open(old) or getattr(cls, hook) is old for hook, old in inherited.items()):
            return
        own = cls.__mro__[: cls.__mro__.index(parent)]
        cls._reset_declarations = []
        for name in cls._declarations:
            providers = [base for base in cls.__mro__ if name in vars(base)]
            if providers and providers[0] not in own:
                setattr(cls, name, vars(providers[-1])[name])
                cls._reset_declarations.append(name)
