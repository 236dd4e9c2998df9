"""Keep bulky attributes out of pickles."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

_Class = TypeVar("_Class", bound=type)


class _Restored:
    """An attribute, kept as ``_name``, that the instance's ``load`` sets when it is missing."""

    _public_name = "do_not_pickle_attributes"

    def __init__(self, name: str) -> None:
        self.name, self.key = name, f"_{name}"

    def _fingerprint(self) -> dict[str, Any]:
        return {"name": self.name}

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        if self.key not in vars(instance):
            instance.load()
        if self.key not in vars(instance):
            raise ValueError(f"{type(instance).__name__}.load() must set {self.name!r}.")
        return vars(instance)[self.key]

    def __set__(self, instance: Any, value: Any) -> None:
        vars(instance)[self.key] = value


def do_not_pickle_attributes(*names: str) -> Callable[[_Class], _Class]:
    """Make a class decorator that leaves some attributes out of pickles and fingerprints.

    The class's ``load()`` must set them all. It is called when one is first used.

    Parameters
    ----------
    *names
        The attributes. None may hold an iterator, as loading it again would lose its place.
    """
    keys = tuple(f"_{name}" for name in names)

    def decorate(cls: Any) -> Any:
        if not hasattr(cls, "load"):
            raise ValueError(f"{cls.__name__} needs a load() method that sets {names}.")
        full_state = cls.__getstate__

        def __getstate__(self: Any) -> dict[str, Any]:
            state = full_state(self) or {}
            for name, key in zip(names, keys, strict=True):
                if isinstance(state.get(key), Iterator):
                    raise ValueError(
                        f"{cls.__name__}.{name} is an iterator, whose place load() cannot "
                        "restore. Keep it in an attribute that is pickled."
                    )
            return {key: value for key, value in state.items() if key not in keys}

        for name in names:
            # A property such as IndexableDataset.indexables stays, and finds ``_name`` restored.
            is_property = isinstance(getattr(cls, name, None), property)
            setattr(cls, f"_{name}" if is_property else name, _Restored(name))
        cls.__getstate__ = __getstate__
        # Descriptions leave these out.
        cls._transient = (*vars(cls).get("_transient", ()), *keys)
        return cls

    return decorate
