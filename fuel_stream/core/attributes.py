"""Members of `Dataset` whose names users may already have given to a source."""

from typing import Any, TypeVar, cast

_Member = TypeVar("_Member")


class _UnlessSource:
    def __init__(self, member: Any) -> None:
        self._member = member

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        has_source_attributes = hasattr(type(instance), "__getattr__")
        if has_source_attributes and self._name in vars(instance).get("_provides_sources", ()):
            raise AttributeError(self._name)  # Python then asks __getattr__.
        return self._member.__get__(instance, owner)


def unless_source(member: _Member) -> _Member:
    """Let a method or an `assignable` give way to a source of its name, if that is an attribute.

    A method is still reached through the class, as in ``Dataset.split(dataset, ...)``.
    """
    return cast(_Member, _UnlessSource(member))
